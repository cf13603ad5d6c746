import pytest

from nanochain import NanochainWarning
from tests.readers.office_samples import zipped

pytestmark = pytest.mark.usefixtures("in_process")

NAMESPACES = {name: name for name in ["office", "text", "table", "form"]} | {"draw": "drawing", "svg": "svg-compatible"}
DECLARATIONS = " ".join(
    f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for prefix, name in NAMESPACES.items()
)


def package(kind, content):
    body = f"<office:body><office:{kind}>{content}</office:{kind}></office:body>"
    return zipped({"content.xml": f"<office:document-content {DECLARATIONS}>{body}</office:document-content>"})


def row(*texts, settings=""):
    cells = "".join(f"<table:table-cell><text:p>{text}</text:p></table:table-cell>" for text in texts)
    return f"<table:table-row {settings}>{cells}</table:table-row>"


def shape(text, top):
    return f'<draw:rect svg:x="0cm" svg:y="{top}" svg:width="5cm" svg:height="1cm"><text:p>{text}</text:p></draw:rect>'


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ('<text:p>a<text:s text:c="2"/>b<text:line-break/>c</text:p>', "a  b\nc"),
        (
            "<text:p>a<draw:frame><draw:text-box><text:p>Boxed</text:p></draw:text-box></draw:frame></text:p>",
            "a\nBoxed",
        ),
        (
            '<office:forms><form:checkbox form:id="a" form:label="Paid" form:current-state="checked"/></office:forms>'
            '<text:p><draw:control draw:control="a"/></text:p>',
            "☒ Paid",
        ),
        (
            f"<draw:frame><draw:object><chart><table:table>{row('', 'Sales')}{row('May', 5)}</table:table></chart>"
            "</draw:object></draw:frame>",
            "| Sales\nMay | Sales: 5",
        ),
    ],
    ids=["spaces", "a text box", "a tick box", "a chart"],
)
def test_a_document(text_of, content, text):
    assert text_of("a.odt", package("text", content)) == text


def test_grouped_shapes_are_read_from_the_top(text_of):
    group = f"<draw:g>{shape('Third', '4in')}{shape('Second', '5cm')}</draw:g>"
    page = f"<draw:page>{group}{shape('First', '1cm')}</draw:page>"
    assert text_of("a.odp", package("presentation", page)) == "First\n\nSecond\n\nThird"


def test_repeated_and_hidden_rows(text_of):
    rows = row("Bell", 4, settings='table:number-rows-repeated="2"') + row(
        "Oil", 3, settings='table:visibility="collapse"'
    )
    rows += '<table:table-row table:number-rows-repeated="1048000"><table:table-cell/></table:table-row>'
    with pytest.warns(NanochainWarning, match="some rows of sheet 'A'"):
        text = text_of("a.ods", package("spreadsheet", f'<table:table table:name="A">{rows}</table:table>'))
    assert text == "# A\n\nBell | 4\nBell | 4"


def test_a_shape_that_libreoffice_hides_is_left_out(text_of):
    hidden = '<draw:rect xmlns:o="http://openoffice.org/2010/draw" o:display="none"><text:p>Draft</text:p></draw:rect>'
    with pytest.warns(NanochainWarning, match="some shapes"):
        assert (
            text_of("a.odp", package("presentation", f"<draw:page>{hidden}{shape('Plan', '1cm')}</draw:page>"))
            == "Plan"
        )


def test_a_line_through_that_has_only_a_type_strikes_out(text_of):
    style = (
        '<office:automatic-styles xmlns:s="urn:oasis:names:tc:opendocument:xmlns:style:1.0"><s:style s:name="T1">'
        '<s:text-properties s:text-line-through-type="single"/></s:style></office:automatic-styles>'
    )
    body = '<office:text><text:p><text:span text:style-name="T1">30</text:span>60</text:p></office:text>'
    content = (
        f"<office:document-content {DECLARATIONS}>{style}<office:body>{body}</office:body></office:document-content>"
    )
    assert text_of("a.odt", zipped({"content.xml": content})) == "~~30~~60"
