"""Web pages."""

import re
from typing import Any

from lxml import etree

from nanochain.text.cleaning import clean_text
from nanochain.text.decoding import decode

_UNSEEN = {"script", "style", "template", "svg", "iframe", "rt", "rp", "datalist"}
_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_PARAGRAPHS = (
    "address article aside blockquote details dl fieldset figure footer form header hr main nav ol p pre "
    "section table title ul"
)
_LINES = "br button caption center dd div dt figcaption legend li option summary tr"
_NEWLINES = dict.fromkeys(_LINES.split(), 1) | dict.fromkeys([*_PARAGRAPHS.split(), *_HEADINGS], 2)
_PREFIXES = _HEADINGS | {"li": "- "}
_SPACES = re.compile(r"\s+")


def read(data: bytes, name: str, encoding: str | None) -> str:
    return html_to_text(decode(data, name, encoding))


def html_to_text(html: str) -> str:
    """A page's text, with Markdown headings and one line for each list item and table row."""
    writer: Any = _Writer()
    # Events, not a tree: the tree builder silently drops whatever is nested too deeply.
    parser = etree.HTMLParser(target=writer, encoding="utf-8", huge_tree=True)
    parser.feed(clean_text(html).encode() or b" ")
    parser.close()
    return "".join(writer.pieces)


class _Writer:
    """Separators are held back until text follows, so that empty elements leave no trace."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._unseen = self._preformatted = self._newlines = 0
        self._prefix = self._gap = ""
        self._cells: list[int] = []  # how many cells each open table row has had
        self._link_ended_at = -1
        self._in_cell = 0  # the length of the open cell so far

    def start(self, tag: str, attrib: dict[str, str]) -> None:
        if self._unseen or tag in _UNSEEN:
            self._unseen += 1
            return
        self._separate(tag)
        self._preformatted += tag == "pre"
        if tag == "tr":
            self._cells.append(0)
        elif tag in ("td", "th") and self._cells:
            if self._cells[-1]:
                self._gap = self._gap.rstrip() + " | "
            self._cells[-1] += 1
            self._in_cell = 0
        elif tag in _PREFIXES and not self._cells:
            self._prefix = _PREFIXES[tag]
        elif tag == "a" and self._link_ended_at == len(self.pieces):
            self._gap = self._gap or " "  # The links of a menu are set apart by style alone.
        elif tag == "img" and attrib.get("alt"):
            self.data(f" {attrib['alt']} ")
        elif tag == "sup" and self.pieces and self.pieces[-1][-1].isdigit():
            self._gap = self._gap or "^"  # 10<sup>3</sup> is not 103.

    def end(self, tag: str) -> None:
        if self._unseen:
            self._unseen -= 1
            return
        self._preformatted -= tag == "pre"
        if tag == "tr" and self._cells:
            self._cells.pop()
        if tag in _PREFIXES:
            self._prefix = ""
        if tag == "a":
            self._link_ended_at = len(self.pieces)
        if tag == "sup" and self._gap == "^":
            self._gap = ""
        self._separate(tag)

    def data(self, data: str) -> None:
        if self._unseen:
            return
        text = data if self._preformatted else _SPACES.sub(" ", data)
        if text.startswith(" ") and not self._preformatted:
            self._gap = self._gap or " "
        if not (words := text if self._preformatted else text.strip()):
            return
        if self._newlines or not self.pieces:
            self._gap = ("\n" * self._newlines if self.pieces else "") + self._gap.lstrip(" ^")
        self.pieces.append(self._gap + self._prefix + words)
        self._in_cell += len(words)
        self._newlines, self._prefix, self._gap = 0, "", " " if words[-1] != text[-1] else ""

    def close(self) -> None:
        """lxml calls this at the end of the page."""

    def _separate(self, tag: str) -> None:
        if tag not in _NEWLINES:
            return
        # A row stays on one line, unless its cell is so long that the table must be the page's layout.
        if self._cells and tag != "tr" and self._in_cell < 300:
            self._gap = self._gap or " "
        else:
            self._newlines = max(self._newlines, _NEWLINES[tag])
            self._gap = ""
