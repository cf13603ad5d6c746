import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from nanochain import InputError, NanochainWarning
from tests.readers.office_samples import add_paragraph, run, saved

pytestmark = pytest.mark.usefixtures("in_process")


def add_list(document, number_format, starts):
    """Define one list, and an instance of it for each start. The ids count from 90."""
    numbering = document.part.numbering_part.element
    level = f'<w:lvl w:ilvl="0"><w:start w:val="1"/><w:numFmt w:val="{number_format}"/><w:lvlText w:val="%1)"/></w:lvl>'
    numbering.insert(0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{level}</w:abstractNum>'))
    for list_id, start in enumerate(starts, 90):
        content = '<w:abstractNumId w:val="90"/>'
        if start:
            content += f'<w:lvlOverride w:ilvl="0"><w:startOverride w:val="{start}"/></w:lvlOverride>'
        numbering.append(parse_xml(f'<w:num {nsdecls("w")} w:numId="{list_id}">{content}</w:num>'))


def add_item(document, list_id, text, mark=""):
    add_paragraph(document, f'<w:pPr><w:numPr><w:numId w:val="{list_id}"/></w:numPr>{mark}</w:pPr>{text}')


@pytest.mark.parametrize(
    ("number_format", "start", "label"),
    [
        ("upperRoman", 14, "XIV"),
        ("lowerRoman", 4, "iv"),
        ("lowerLetter", 28, "bb"),
        ("decimalZero", 7, "07"),
        ("ordinal", 22, "22nd"),
        ("ordinal", 111, "111th"),
        ("ordinalText", 40, "Fortieth"),
        ("ordinalText", 21, "Twenty-first"),
        ("cardinalText", 12, "Twelve"),
        ("chineseCounting", 21, "二十一"),
    ],
)
def test_numbers_are_written_as_word_shows_them(text_of, number_format, start, label):
    document = docx.Document()
    add_list(document, number_format, [start])
    add_item(document, 90, run("Rent"))
    assert text_of("a.docx", saved(document)) == f"{label}) Rent"


def test_a_list_resumes_until_it_is_restarted_and_skips_a_deleted_item(text_of):
    document = docx.Document()
    add_list(document, "decimal", [None, None, 1])
    add_item(document, 90, run("One"))
    add_item(document, 90, "<w:del><w:r><w:delText>Gone</w:delText></w:r></w:del>", mark="<w:rPr><w:del/></w:rPr>")
    add_item(document, 91, run("Two"))
    add_item(document, 92, run("Again"))
    assert text_of("a.docx", saved(document)) == "1) One\n\n2) Two\n\n1) Again"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (run("3", "<w:dstrike/>") + run("0", "<w:strike/>") + run("60"), "~~30~~60"),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FC"/></w:r>', "✓"),
        (r'<w:fldSimple w:instr="SYMBOL 177 \f &quot;Symbol&quot;"/>', "±"),
        (f'<w:fldSimple w:instr="PAGEREF top">{run("7")}</w:fldSimple>', "7"),
        (f"<w:r><w:ruby><w:rt>{run('とう')}</w:rt><w:rubyBase>{run('東')}</w:rubyBase></w:ruby></w:r>", "東"),
        (
            f'<w:sdt {nsdecls("w14")}><w:sdtPr><w14:checkbox><w14:checked w14:val="1"/></w14:checkbox></w:sdtPr>'
            f"<w:sdtContent>{run('x')}</w:sdtContent></w:sdt>",
            "☒",
        ),
    ],
    ids=["struck in two runs", "a tick", "a symbol field", "a page reference", "ruby", "a tick box"],
)
def test_a_paragraph(text_of, content, text):
    document = docx.Document()
    add_paragraph(document, content)
    assert text_of("a.docx", saved(document)) == text


def test_a_character_style_hides_text(text_of):
    document = docx.Document()
    document.styles.add_style("Secret", docx.enum.style.WD_STYLE_TYPE.CHARACTER).font.hidden = True
    document.add_paragraph("Shown").add_run("Unseen", "Secret")
    with pytest.warns(NanochainWarning, match="hidden"):
        assert text_of("a.docx", saved(document)) == "Shown"


def test_a_row_that_starts_late_keeps_its_columns(text_of):
    document = docx.Document()
    table = document.add_table(3, 3)
    for row, texts in zip(table.rows, [["Item", "In", "Out"], ["Rent", "1", "2"], ["", "", "9"]], strict=True):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text
    late = table.rows[2]._tr
    for cell in late.tc_lst[:2]:
        late.remove(cell)
    late.get_or_add_trPr().append(parse_xml(f'<w:gridBefore {nsdecls("w")} w:val="2"/>'))
    assert text_of("a.docx", saved(document)).splitlines()[1:] == ["Rent | In: 1 | Out: 2", "Out: 9"]


def test_the_prompt_of_an_empty_field_is_not_its_answer(text_of):
    document = docx.Document()
    for settings, content in [("<w:showingPlcHdr/>", run("e.g. ") + run("30 days")), ("", run("60 days"))]:
        field = f"<w:sdt><w:sdtPr>{settings}</w:sdtPr><w:sdtContent>{content}</w:sdtContent></w:sdt>"
        add_paragraph(document, run("Notice: ") + field)
    assert text_of("a.docx", saved(document)) == "Notice: [Not filled in: e.g. 30 days]\n\nNotice: 60 days"


@pytest.mark.parametrize(("restart", "numbers"), [(0, "a b c"), (1, "a b a"), (2, "a a a")])
def test_a_level_restarts_only_after_the_levels_that_it_names(text_of, restart, numbers):
    level = '<w:lvl w:ilvl="{}"><w:start w:val="1"/><w:numFmt w:val="{}"/>{}<w:lvlText w:val="%{}"/></w:lvl>'
    levels = level.format(0, "decimal", "", 1) + level.format(1, "decimal", "", 2)
    levels += level.format(2, "lowerLetter", f'<w:lvlRestart w:val="{restart}"/>', 3)
    document = docx.Document()
    numbering = document.part.numbering_part.element
    numbering.insert(0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{levels}</w:abstractNum>'))
    numbering.append(parse_xml(f'<w:num {nsdecls("w")} w:numId="90"><w:abstractNumId w:val="90"/></w:num>'))
    for depth in (0, 1, 2, 1, 2, 0, 1, 2):
        position = f'<w:ilvl w:val="{depth}"/><w:numId w:val="90"/>'
        add_paragraph(document, f"<w:pPr><w:numPr>{position}</w:numPr></w:pPr>{run('-')}")
    assert " ".join(filter(str.isalpha, text_of("a.docx", saved(document)))) == numbers


def test_word_2003_xml(text_of):
    content = f"""<?xml version="1.0"?><?mso-application progid="Word.Document"?>
    <w:wordDocument xmlns:w="http://schemas.microsoft.com/office/word/2003/wordml" xmlns:wx="urn:hints">
    <w:lists><w:listDef w:listDefId="0"><w:lvl w:ilvl="0"><w:start w:val="3"/><w:nfc w:val="4"/>
    <w:lvlText w:val="(%1)"/></w:lvl></w:listDef><w:list w:ilfo="1"><w:ilst w:val="0"/></w:list></w:lists>
    <w:body><wx:sect><w:p><w:pPr><w:listPr><w:ilvl w:val="0"/><w:ilfo w:val="1"/></w:listPr></w:pPr>{run("Rent")}
    <w:r><w:footnote><w:p>{run("Monthly.")}</w:p></w:footnote></w:r></w:p></wx:sect></w:body></w:wordDocument>"""
    assert text_of("a.doc", content) == "(c) Rent[^1]\n\n[^1]: Monthly."


@pytest.mark.parametrize(
    ("start", "cause"), [(b"\xdb\xa5\x2d\0", "Word 2"), (b"\xffWPC", "WordPerfect"), (b"%PDF-1.4", "it is a PDF")]
)
def test_a_refusal_names_the_real_format(text_of, start, cause):
    with pytest.raises(InputError, match=cause):
        text_of("a.doc", start + b"\x80" * 100)
