from concurrent.futures import ThreadPoolExecutor

import pytest
from pypdf.generic import ArrayObject, NameObject, NullObject, RectangleObject, TextStringObject

from nanochain import InputError, NanochainWarning, load_documents, load_files_from_path
from nanochain.loading.formats import InputFile
from nanochain.readers.pdf import read_headings
from tests.readers.pdfs import dictionary, make_pdf, placed, saved, stream


def by_columns(rows):
    cells = [(60 + 170 * x, 700 - 14 * y, text) for y, row in enumerate(rows) for x, text in enumerate(row)]
    return sorted(cells, key=lambda cell: cell[0])


def annotated(*annotations):
    writer = make_pdf("Cover", "Form")
    for annotation in annotations:
        annotation[NameObject("/Rect")] = RectangleObject([0, 0, 9, 9])
    writer.pages[1][NameObject("/Annots")] = ArrayObject([*map(writer._add_object, annotations), NullObject()])
    return saved(writer)


def field(name, value, **more):
    return dictionary(Subtype="Widget", T=TextStringObject(name), V=value, **more)


def test_pages_keep_their_numbers(write):
    [document] = load_documents(write("a.PDF", saved(make_pdf("one", "", "three\nfour"))))
    assert document.text.split() == ["one", "three", "four"]
    assert document.page_at(document.text.index("four")) == 3


@pytest.mark.parametrize(
    ("drawn", "text"),
    [
        ("oﬃce of 9 m²", "office of 9 m²"),
        ("in the gar-\nden today", "in the garden today"),
        ("in the gar\xad\nden today", "in the garden today"),
        ("THE GAR-\nDEN", "THE GARDEN"),
        ("a non-\nGAAP figure", "a non-GAAP figure"),
        ("long-term debt and long-\nterm loans", "long-term debt and long-term loans"),
        ("⽇本 😀", "日本 😀"),
    ],
)
def test_typography(text_of, drawn, text):
    assert text_of("a.pdf", saved(make_pdf(drawn))) == text


@pytest.mark.parametrize(
    "rows",
    [
        [["Item", "Price"], ["Bell", "4.50"], ["Rear light", "12.00"], ["Pump", "19.99"]],
        [[f"Part {letter}", f"Shelf {letter}", "in stock"] for letter in "ABCDEFGH"],
    ],
)
def test_a_table_drawn_by_columns_is_read_by_rows(text_of, rows):
    page = placed([*by_columns(rows), (60, 750, "Title"), (60, 100, "Footer")])
    assert text_of("a.pdf", saved(make_pdf(page))).splitlines() == ["Title", *map(" | ".join, rows), "Footer"]


def test_prose_beside_figures_stays_in_reading_order(text_of):
    cells = by_columns([[f"this is a line of prose {number}", f"{number}.50"] for number in range(5)])
    assert text_of("a.pdf", saved(make_pdf(placed(cells)))).splitlines() == [text for *_, text in cells]


@pytest.mark.parametrize("algorithm", ["RC4-128", "AES-128", "AES-256"])
def test_passwords(text_of, algorithm):
    def locked(user_password):
        writer = make_pdf("Secret plan")
        writer.add_annotation(0, field("Town", TextStringObject("Hull"), Rect=RectangleObject([0, 0, 9, 9])))
        writer.encrypt(user_password, "owner", algorithm=algorithm)
        return saved(writer)

    assert text_of("a.pdf", locked("")) == "Secret plan\n\nTown: Hull"
    with pytest.raises(InputError, match=r"a\.pdf: it needs a password"):
        text_of("a.pdf", locked("user"))


def test_form_fields_and_notes_join_their_page(write):
    group = dictionary(T=TextStringObject("Colour"), V="Red")
    data = annotated(
        field("f1", TextStringObject("Zoë"), TU=TextStringObject("First name")),
        field("Empty", TextStringObject("")),
        field("PIN", TextStringObject("1234"), Ff=1 << 13),
        field("Days", ArrayObject(map(TextStringObject, ["Mon", "Tue"]))),
        field("Story", stream(b"Long text")),
        *[dictionary(Subtype="Widget", Parent=group) for _ in range(2)],
        dictionary(Subtype="FreeText", Contents=TextStringObject("Approved")),
        dictionary(Subtype="Link"),
    )
    [document] = load_documents(write("a.pdf", data))
    assert document.text[slice(*document.page_span(2))] == (
        "Form\n\nFirst name: Zoë\nDays: Mon, Tue\nStory: Long text\nColour: Red\nApproved"
    )


def test_damaged_fields_leave_the_page_text(text_of):
    with pytest.warns(NanochainWarning, match=r"form fields and notes of a\.pdf"):
        assert text_of("a.pdf", annotated(field("A", "B", Ff="NotANumber"))) == "Cover\n\nForm"


def test_attached_files_are_reported(text_of):
    writer = make_pdf("Cover")
    writer.add_attachment("terms.txt", b"Terms")
    with pytest.warns(NanochainWarning, match=r"files attached to a\.pdf"):
        assert text_of("a.pdf", saved(writer)) == "Cover"


def test_threads(write):
    paths = [write(f"{number}.pdf", saved(make_pdf(*[f"file{number}"] * 30))) for number in range(4)] * 10
    with ThreadPoolExecutor(4) as pool:
        for [(name, text)] in pool.map(load_files_from_path, paths):
            assert text.split() == [f"file{name[0]}"] * 30


def set_in(size, y, text, font="F"):
    return f"BT /{font} {size} Tf 60 {y} Td ({text}) Tj ET ".encode()


BODY = b"".join(set_in(10, 600 - 12 * line, "The rent is due on the first day of each month.") for line in range(5))


@pytest.mark.parametrize(
    ("declared", "title"),
    [
        ("Annual report 2024", "Annual report 2024"),
        ("", "Acme Ltd – TRADE REGISTER"),
        ("TRADE REGISTER", "Acme Ltd – TRADE REGISTER"),
        ("Microsoft Word - draft 3", "Acme Ltd – TRADE REGISTER"),
        ("final copy.docx", "Acme Ltd – TRADE REGISTER"),
    ],
)
def test_the_title_is_the_declared_one_or_else_the_large_print(write, declared, title):
    writer = make_pdf(set_in(14, 760, "TRADE REGISTER") + set_in(20, 700, "Acme Ltd") + BODY)
    writer.add_metadata({"/Title": declared})
    assert [each.title for each in load_documents(write("a.pdf", saved(writer)))] == [title]


def test_headings_are_the_bookmarks_or_else_the_prominent_lines():
    header = set_in(14, 800, "Acme Ltd")
    pages = [set_in(18, 700, "Terms"), set_in(10, 700, "Rent", "B"), b"1 g " + set_in(18, 700, "") + b"0 g ", b""]
    writer = make_pdf(*[header + page + BODY for page in pages])
    writer.pages[1]["/Resources"]["/Font"].update(dictionary(B=dictionary(Subtype="Type1", BaseFont="Helvetica-Bold")))
    assert read_headings(InputFile(saved(writer), "a.pdf")) == [(1, 1, "Terms"), (2, 2, "Rent")]
    first = writer.add_outline_item(title="One", page_number=0)
    writer.add_outline_item(title="Two", page_number=1, parent=first)
    writer.add_outline_item(title="Four", page_number=3)
    assert read_headings(InputFile(saved(writer), "a.pdf")) == [(1, 1, "One"), (2, 2, "Two"), (4, 1, "Four")]
