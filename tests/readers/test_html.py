import pytest

from nanochain import NanochainWarning, load_documents

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<title>T</title><h2>A <b>b</b>ig\n one</h2><p>x &amp; y<br>z", "T\n\n## A big one\n\nx & y\nz"),
        ("a<script>no()</script><style>p{}</style><!-- no --><svg><g>no</g></svg>b", "ab"),
        ("<ul><li>one<li><p>two</p></ul><h1></h1>end", "- one\n\n- two\n\nend"),
        ("<table><tr><th>A<th>B<th>C<tr><td><p>1</p><p>2</p><td><td>3</table>", "A | B | C\nA: 1; 2 | C: 3"),
        ("<style>.row{display:flex}</style><p class=row><b>Qty 2</b><b>5.00</b>10<sup>6</sup>", "Qty 2 5.00 10^6"),
        ("Room 1<span style='display:block'>2 beds</span>4<span>0</span> m", "Room 1 2 beds 40 m"),
        ("<table><tr><th>A<th>B<tr><td><td>3</table>", "A | B\nB: 3"),
        ("<pre>if x:\n    <b>go</b>()</pre>after", "if x:\n    go()\n\nafter"),
        ("<a>Docs</a><a>Blog</a> <img alt='A map'>10<sup>3</sup>", "Docs Blog [Picture: A map] 10^3"),
        ('<?xml version="1.0" encoding="utf-8"?><p>naïve</p>', "naïve"),
        ('<meta charset="windows-1252"><p>café</p>'.encode("cp1252"), "café"),
        ("<html><body>in</body></html><p>after the end", "in\n\nafter the end"),
        pytest.param("<div>" * 5000 + "deep" + "</div>" * 5000 + "end", "deep\nend", id="deep"),
        ("Pay in <del>30</del><ins>60</ins> days, H<sub>2</sub>O, C<sub>d</sub>", "Pay in ~~30~~60 days, H₂O, C_d"),
        ('<style>.old{text-decoration:line-through}</style><b class="old">9</b>7', "~~9~~7"),
        ("<math><mn>2</mn><mrow><mfrac><mn>3</mn><mn>4</mn></mfrac><mo>+</mo><mi>x</mi></mrow></math>", "2 3/4+x"),
        ("<math><mmultiscripts><mi>C</mi><mprescripts/><mn>6</mn><mn>14</mn></mmultiscripts></math>", "_6^14 C"),
        ("<math><mfrac linethickness=0><mn>5</mn><mn>2</mn></mfrac></math>", "5 choose 2"),
        ("x<sup>2</sup>y, 2<sup>n+1</sup>, Acme<sup>®</sup>", "x^2 y, 2^(n+1), Acme®"),
        ("<ol reversed><li>Oil<ol reversed type=a><li>x<li>y</ol><li>Bell</ol>", "2. Oil\nb. x\na. y\n1. Bell"),
        ("<noscript>Call us</noscript><dialog open>Saved</dialog>", "Call us\nSaved"),
        ("<ol reversed start=2 style='list-style: upper-roman'><li>two<li>one</ol>", "II. two\nI. one"),
        ('5 <font face="Symbol">m</font>g', "5 μg"),
        ("<ol type=a start=3><li>one<li value=9>two</ol>", "c. one\ni. two"),
        ("<input type=checkbox checked>Yes <select><option>A<option selected>B</select>", "☒ Yes B"),
        ("<table><tr><th>Name<td>Ann<tr><th>Age<td>34<tr><th>Size<td>9</table>", "Name | Ann\nAge | 34\nSize | 9"),
        ("<table><tr><th><th><tr><td><td></table>after", "after"),
        ("<b class=old>9</b>7<style>.old{text-decoration:line-through}</style>", "~~9~~7"),
        ("<m:math {x><m:msup><m:mi>x</m:mi><m:mn>2</m:mn></m:msup></m:math>", "x^2"),
        ("", ""),
    ],
)
def test_text(text_of, html, text):
    assert text_of("a.html", html) == text


def test_a_layout_table_keeps_its_paragraphs(text_of):
    paragraph = "word " * 70 + "end."
    assert text_of("a.htm", f"<table><tr><td><p>{paragraph}<p>Next</table>") == f"{paragraph}\n\nNext"


@pytest.mark.parametrize("rows", [2, 0])
def test_values_stay_in_their_columns_across_spans(text_of, rows):
    head = "<tr><th rowspan=2>Item<th colspan=2>Price<tr><th>Net<th>Gross"
    body = f"<tr><td rowspan={rows}>Bell<td>4<td>5<tr><td colspan=2>6"
    assert text_of("a.html", f"<table>{head}{body}</table>").splitlines()[1:] == [
        "Item: Bell | Price / Net: 4 | Price / Gross: 5",
        "Item: Bell | Price / Net & Price / Gross: 6",
    ]


@pytest.mark.parametrize(
    "hiding", ["hidden", 'style="display: none"', 'style="visibility: collapse"', 'class="secret"']
)
def test_hidden_text_is_left_out_and_reported(text_of, hiding):
    page = f"<style>.secret{{visibility:hidden}}</style><p>Shown<p {hiding}>Unseen"
    with pytest.warns(NanochainWarning, match="hidden=True"):
        assert text_of("a.html", page) == "Shown"
    assert text_of("a.html", page, hidden=True) == "Shown\n\nUnseen"


@pytest.mark.parametrize(
    ("picture", "mark"),
    [
        ("<img src=chart.png>", "[Picture] "),
        ("<img alt=chart.png width=600 height=400>", "[Picture] "),
        ("<img alt='' style='width: 600px'>", "[Picture] "),
        ("<svg width=600 height=400><path/></svg>", "[Picture] "),
        ("<img alt='Sales by year' width=16>", "[Picture: Sales by year] "),
        ("<img width=1 height=1>", ""),
        ("<img width=600 height=2>", ""),
        ("<img alt=''>", ""),
        ("<svg><path/></svg>", ""),
    ],
)
def test_a_sizeable_picture_leaves_a_mark(text_of, picture, mark):
    assert text_of("a.html", f"<p>See {picture} here") == f"See {mark}here"


def test_the_title_is_data_too(write):
    [page] = load_documents(write("a.html", "<title>Opening\n hours</title><svg><title>Logo</title></svg>"))
    assert page.title == "Opening hours"
