import pytest

from nanochain import InputError, NanochainWarning
from tests.readers.office_samples import zipped

pytestmark = pytest.mark.usefixtures("in_process")

BOOK = {
    "META-INF/container.xml": '<container><rootfile full-path="book/content.opf"/></container>',
    "book/content.opf": """<package><title>Repairs</title>
        <item id="a" href="a.xhtml"/><item id="b" href="part%20b.xhtml"/><item id="c" href="book.css"/>
        <spine><itemref idref="b"/><itemref idref="a"/></spine></package>""",
    "book/a.xhtml": '<html><head><title/></head><p>10<span class="up">6</span></p></html>',
    "book/part b.xhtml": "<html><h1>Café</h1></html>",
    "book/book.css": ".up { vertical-align: super }",
}


def test_chapters_come_in_the_order_of_the_book(text_of):
    assert text_of("a.epub", zipped(BOOK)) == "Repairs\n\n# Café\n\n10^6"


def test_a_missing_chapter_is_reported(text_of):
    parts = {name: content for name, content in BOOK.items() if name != "book/a.xhtml"}
    with pytest.warns(NanochainWarning, match=r"book/a\.xhtml"):
        assert text_of("a.epub", zipped(parts)) == "Repairs\n\n# Café"


def test_a_protected_book_is_refused(text_of):
    encryption = {"META-INF/encryption.xml": '<encryption><CipherReference URI="book/a.xhtml"/></encryption>'}
    with pytest.raises(InputError, match="copy-protected"):
        text_of("a.epub", zipped(BOOK | encryption))


def test_xhtml_with_a_prefix_reads_like_any_other(text_of):
    chapter = """<h:html xmlns:h="http://www.w3.org/1999/xhtml"><h:head><h:style>p { margin: 0 }</h:style></h:head>
        <h:body><h:p>One</h:p><h:div hidden=""/><h:p>Two</h:p></h:body></h:html>"""
    assert text_of("a.epub", zipped(BOOK | {"book/a.xhtml": chapter})) == "Repairs\n\n# Café\n\nOne\n\nTwo"
