import docx
import pytest

from tests.readers.office_samples import add_paragraph, saved

pytestmark = pytest.mark.usefixtures("in_process")


def office(tag, **parts):
    """An element of Office's markup. A part that is not markup is a run of text."""
    content = ""
    for name, part in parts.items():
        if not part.startswith("<"):
            part = run(part)
        content += f"<m:{name}>{part}</m:{name}>"
    return f"<m:{tag}>{content}</m:{tag}>"


def run(text):
    return f"<m:r><m:t>{text}</m:t></m:r>"


HALF = office("f", num="1", den="2")


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        (run("1") + HALF, "1 1/2"),
        (HALF + run("x"), "(1/2)x"),
        (office("f", num="a+b", den="2c"), "(a+b)/(2c)"),
        (office("sSup", e="x", sup="n+1") + run("y"), "x^(n+1) y"),
        (office("sSup", e=HALF, sup="2"), "(1/2)^2"),
        (office("sSubSup", e="x", sub="i", sup="2"), "x_i^2"),
        (office("rad", deg="", e="b-4"), "√(b-4)"),
        (office("rad", deg="3", e="x"), "(x)^(1/3)"),
        (office("nary", naryPr='<m:chr m:val="∑"/>', sub="i=1", sup="n", e="i"), "∑_(i=1)^n i"),
        (office("func", fName="sin", e="2x"), "sin(2x)"),
        (office("func", fName=office("limLow", e="lim", lim="n→∞"), e="a"), "lim_(n→∞) a"),
        (office("d", dPr='<m:begChr m:val="["/>', e="0,1"), "[0,1)"),
        (office("bar", e="x"), "x\u0305"),
    ],
    ids=lambda value: value[:12],
)
def test_word_equations_keep_their_structure(text_of, markup, text):
    document = docx.Document()
    add_paragraph(document, f"<m:oMath>{markup}</m:oMath>")
    assert text_of("a.docx", saved(document)) == text


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<mfrac><mn>1</mn><mrow><mi>x</mi><mo>+</mo><mn>1</mn></mrow></mfrac>", "1/(x+1)"),
        ("<msup><mn>10</mn><mn>6</mn></msup>", "10^6"),
        ("<mrow><mn>2</mn><msub><mi>a</mi><mi>n</mi></msub></mrow><mi>cos</mi><mi>x</mi>", "2a_n cos x"),
        ("<msqrt><mi>x</mi></msqrt><annotation>sqrt x</annotation>", "√x"),
        ("<mfenced><mtable><mtr><mn>1</mn><mn>2</mn></mtr><mtr><mn>3</mn></mtr></mtable></mfenced>", "(1, 2; 3)"),
    ],
)
def test_mathml_keeps_its_structure(text_of, markup, text):
    assert text_of("a.html", f"<math>{markup}</math>") == text
