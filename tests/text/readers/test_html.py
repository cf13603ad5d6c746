import pytest


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<title>T</title><h2>A <b>b</b>ig\n one</h2><p>x &amp; y<br>z", "T\n\n## A big one\n\nx & y\nz"),
        ("a<script>no()</script><style>p{}</style><!-- no --><svg><g>no</g></svg>b", "ab"),
        ("<ul><li>one<li><p>two</p></ul><h1></h1>end", "- one\n\n- two\n\nend"),
        ("<table><tr><th>A<th>B<th>C<tr><td><p>1</p><p>2</p><td><td>3</table>", "A | B | C\nA: 1 2 | C: 3"),
        ("<table><tr><th>A<th>B<tr><td><td>3</table>", "A | B\nB: 3"),
        ("<pre>if x:\n    <b>go</b>()</pre>after", "if x:\n    go()\n\nafter"),
        ("<a>Docs</a><a>Blog</a> <img alt='A map'>10<sup>3</sup>", "Docs Blog [Picture: A map] 10^3"),
        ('<?xml version="1.0" encoding="utf-8"?><p>naïve</p>', "naïve"),
        ('<meta charset="windows-1252"><p>café</p>'.encode("cp1252"), "café"),
        ("<html><body>in</body></html><p>after the end", "in\n\nafter the end"),
        pytest.param("<div>" * 5000 + "deep" + "</div>" * 5000 + "end", "deep\nend", id="deep"),
        ("", ""),
    ],
)
def test_text(text_of, html, text):
    assert text_of("a.html", html) == text


def test_a_layout_table_keeps_its_paragraphs(text_of):
    paragraph = "word " * 70 + "end."
    assert text_of("a.htm", f"<table><tr><td><p>{paragraph}<p>Next</table>") == f"{paragraph}\n\nNext"
