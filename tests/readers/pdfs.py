"""Small PDFs for tests, written with pypdf."""

from io import BytesIO

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject, NumberObject, RectangleObject


def dictionary(**entries):
    def value(entry):
        if type(entry) is str:
            return NameObject(f"/{entry}")
        return NumberObject(entry) if type(entry) is int else entry

    return DictionaryObject({NameObject(f"/{key}"): value(entry) for key, entry in entries.items()})


def stream(content):
    result = DecodedStreamObject()
    result.set_data(content)
    return result


PICTURE = b"q 200 0 0 200 50 500 cm BI /W 1 /H 1 /CS /G /BPC 8 ID \x80 EI Q"


def make_pdf(*pages):
    """Each page is a text in any script, or bytes that are its content stream."""
    writer = PdfWriter()
    unusual = sorted({char for page in pages if isinstance(page, str) for char in page if not char.isascii()})
    codes = {char: 0xC0 + number for number, char in enumerate(unusual)}
    font = dictionary(Type="Font", Subtype="Type1", BaseFont="Helvetica", Encoding="WinAnsiEncoding")
    if codes:
        pairs = " ".join(f"<{code:02x}> <{char.encode('utf-16-be').hex()}>" for char, code in codes.items())
        mapping = stream(f"begincmap {len(codes)} beginbfchar {pairs} endbfchar endcmap".encode())
        font[NameObject("/ToUnicode")] = writer._add_object(mapping)
    for content in pages:
        if isinstance(content, str):
            lines = (bytes(codes.get(char, ord(char)) for char in line) for line in content.split("\n"))
            shown = " ".join(f"<{line.hex()}> Tj T*" for line in lines)
            content = f"BT /F 12 Tf 17 TL 60 760 Td {shown} ET".encode()
        page = writer.add_blank_page(595, 842)
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
        page.replace_contents(stream(content))
    return writer


def saved(writer):
    writer.write(buffer := BytesIO())
    return buffer.getvalue()


def placed(cells):
    """A page that draws each (x, y, text) in the order given."""
    return " ".join(f"BT /F 10 Tf {x} {y} Td ({text}) Tj ET" for x, y, text in cells).encode()


def typeset(*flowables):
    """A PDF that ReportLab lays out. A string is a paragraph in its markup."""
    from reportlab.platypus import Paragraph, SimpleDocTemplate

    SimpleDocTemplate(buffer := BytesIO()).build([Paragraph(each) if type(each) is str else each for each in flowables])
    return buffer.getvalue()


def nested_forms(depth):
    """A tiny PDF in which each form draws the next ten times."""
    writer = make_pdf(b"/X Do")
    resources = writer.pages[0]["/Resources"]
    inner = dictionary(Font=resources["/Font"])
    content = b"BT /F 9 Tf (x) Tj ET"
    for _ in range(depth):
        form = stream(content)
        form.update(dictionary(Subtype="Form", BBox=RectangleObject([0, 0, 9, 9]), Resources=inner))
        inner = dictionary(XObject=dictionary(X=writer._add_object(form)))
        content = b"/X Do " * 10
    resources.update(inner)
    return saved(writer)


def with_q_given_as(char):
    """A PDF whose font draws a q, and says that it is this character."""
    writer = make_pdf(placed([(60, 700, "We require a quote for the work"), (60, 680, "by the end of May")]))
    mapping = stream(f"begincmap 1 beginbfchar <71> <{ord(char):04x}> endbfchar endcmap".encode())
    writer.pages[0]["/Resources"]["/Font"]["/F"][NameObject("/ToUnicode")] = writer._add_object(mapping)
    return saved(writer)
