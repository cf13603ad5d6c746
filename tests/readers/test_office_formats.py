"""The same document, deck and workbook read alike in every format that they can be saved in."""

import pytest

from nanochain import NanochainWarning, load_documents
from tests.readers.office_samples import NUMBER_FORMATS, sample, unzipped, zipped

pytestmark = pytest.mark.usefixtures("in_process")

PRICES = """Item | Price / Net | Price / Gross
Item: Bell | Price / Net: 4 | Price / Gross: 5
Item: Pump | Price / Gross: 12"""

DOCUMENT = [
    "# Terms",
    "Dose: 10^6 cells",
    "Drink H₂O",
    "Pay in ~~30~~60 days",
    "Give 5 μg",
    "Age ≥ 18",
    "Take 1/2 tablet",
    "Our offer is 90.",
    "Keep six keys",
    "Größe, цена, 価格",
    "Smoker: ☐ Yes ☒ No",
    "Plan: Gold",
    *["4. Rent", "4.1 It is due monthly", "(a) by transfer", "An aside", "5. Repairs"],
    *["6. Notice", "## Annex", "Goods | Bells\nSizes | In mm; 1 \\| 2; 3 \\| 4\nCarrier | Post"],
    *["The fee is 25[^1]", "[^1]: Before tax."],
    PRICES,
    *["Signed in May", "Comment by Legal: Check the date"],
    "[Picture: A site map]",
    *["Paid in full", "Call first"],
    "Draft only",
]
DECK = [
    "# Options\n\nRent\n\nCosts 40\n\nBuy\n\nCosts 900\n\nNotes: Speak slowly\n\nComment by Legal: Check the date",
    "",
    "# Figures\n\nDose: 10^6 in ~~30~~60 days\n\n1. Mix\n2. Stir\n\n[Picture: A site map]",
    f"# Prices\n\n{PRICES}",
]
WORKBOOK = [
    "# Units",
    "Real | Franc | Weight | Share | Day | Postcode\n"
    "Real: R$ 12 | Franc: CHF 7 | Weight: 2.5 kg | Share: 7.5% | Day: 2024-02-01 | Postcode: 00501",
    *["# Prices", f"Spring list\n{PRICES}", "Cell C5, in the row of Bell. Comment by Legal: Check the price"],
    *["# Marks and staff", "Role | Desk\nRole: Clerk | Desk: 1\nRole: Buyer | Desk: 2"],
    *["# Marks", "Dose: 10^6\n~~Cancelled order~~ | ~~Old price~~"],
    *["# Formats", "\n".join(text for _, _, text in NUMBER_FORMATS)],
]
# What LibreOffice does not save in the old formats, or saves as an object.
DIFFERENCES = {
    "doc": {"1/2": "[unread equation]", "\n\n[Picture: A site map]": ""},
    "rtf": {"☐": "", "☒": ""},
    "ppt": {"~~": "", "\n\n[Picture: A site map]": ""},
    "xls": {" by Legal": ""},
    "ods": {" by Legal": "", "True": "TRUE"},
}


def expected(blocks, extension):
    text = "\n\n".join(blocks)
    for original, saved in DIFFERENCES.get(extension, {}).items():
        text = text.replace(original, saved)
    return text


@pytest.mark.filterwarnings("ignore:.*embedded objects")
@pytest.mark.parametrize("extension", ["docx", "doc", "rtf", "odt"])
def test_a_document(text_of, extension):
    with pytest.warns(NanochainWarning, match=r"hidden in a\.\w+: some text\. Pass hidden=True"):
        assert text_of(f"a.{extension}", sample(extension)) == expected(DOCUMENT, extension)


@pytest.mark.parametrize("extension", ["pptx", "ppt", "odp"])
def test_a_deck(write, extension):
    with pytest.warns(NanochainWarning, match="hidden in .*: some shapes, slide 2"):
        [deck] = load_documents(write(f"a.{extension}", sample(extension)))
    assert deck.text == expected(DECK, extension)
    assert deck.page_at(deck.text.index("Figures")) == 3


@pytest.mark.parametrize("extension", ["xlsx", "xls", "ods"])
def test_a_workbook(text_of, extension):
    with pytest.warns(NanochainWarning) as warnings:
        assert text_of(f"a.{extension}", sample(extension)) == expected(WORKBOOK, extension)
    for hidden in ["column B of sheet 'Marks and staff'", "some rows of sheet 'Marks'", "some cells", "'Margins'"]:
        assert hidden in str(warnings[0].message)


@pytest.mark.parametrize(
    ("extension", "phrases"),
    [
        *[(extension, ["We would accept 70."]) for extension in ["docx", "doc", "rtf", "odt"]],
        *[(extension, ["# Layoffs", "Our limit is 500"]) for extension in ["pptx", "ppt", "odp"]],
        *[
            (extension, ["Salary: 42000", "Old offer", "777", "We would accept 70."])
            for extension in ["xlsx", "xls", "ods"]
        ],
    ],
)
def test_hidden_content_is_read_on_request(text_of, recwarn, extension, phrases):
    text = text_of(f"a.{extension}", sample(extension), hidden=True)
    assert all(phrase in text for phrase in phrases)
    assert not any("hidden" in str(warning.message) for warning in recwarn)


# LibreOffice saves no hidden text box or group in most formats, so these edits hide one.
@pytest.mark.filterwarnings("ignore:.*embedded objects")
@pytest.mark.parametrize(
    ("extension", "part", "shown", "hidden", "phrase"),
    [
        ("docx", "word/document.xml", b"position:absolute;", b"visibility: hidden;", "Paid in full"),
        ("odt", "content.xml", b'draw:name="Frame1"', b'draw:display="none"', "Paid in full"),
        ("rtf", "", rb"{\sp{\sn shapeType}{\sv 202}}", rb"{\sp{\sn fHidden}{\sv 1}}", "Paid in full"),
        ("doc", "", bytes.fromhex("bf0300000080"), bytes.fromhex("bf0302000280"), "Call first"),
        ("ppt", "", bytes.fromhex("060000007f0000010001"), bytes.fromhex("06000000bf0302000200"), "Pump"),
    ],
    ids=["docx", "odt", "rtf", "doc", "a group in ppt"],
)
def test_a_hidden_shape_is_left_out(text_of, extension, part, shown, hidden, phrase):
    data = sample(extension)
    if part:
        parts = unzipped(data)
        data = zipped(parts | {part: parts[part].replace(shown, hidden, 1)})
    else:
        data = data.replace(shown, hidden, 1)
    with pytest.warns(NanochainWarning, match="some shapes"):
        text = text_of(f"a.{extension}", data)
    assert phrase not in text
    assert ("Paid in full" in text) != ("Call first" in text) or extension == "ppt"
    assert phrase in text_of(f"a.{extension}", data, hidden=True)


def test_an_equation_that_is_an_object_is_reported(text_of):
    with pytest.warns(NanochainWarning, match=r"a\.doc has equations that are embedded objects"):
        text_of("a.doc", sample("doc"), hidden=True)


@pytest.mark.parametrize(("extension", "name"), [("docx", "a.doc"), ("rtf", "a.doc"), ("xls", "a.xlsx")])
def test_the_content_chooses_the_reader(text_of, extension, name):
    data = sample(extension)
    assert text_of(name, data, hidden=True) == text_of(f"a.{extension}", data, hidden=True)
