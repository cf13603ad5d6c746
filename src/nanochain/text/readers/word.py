"""Word documents.

python-docx opens the file. The text is taken from its XML, as its paragraphs leave out tracked insertions,
content controls, text boxes, equations and footnotes.
"""

import re
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml

from nanochain.text.readers.archives import checked_archive
from nanochain.text.readers.tables import table_row

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_TEXT = {f"{_W}t", "{http://schemas.openxmlformats.org/officeDocument/2006/math}t"}
_SIGNS = {f"{_W}tab": "\t", f"{_W}ptab": "\t", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-"}
_INLINE = {*_TEXT, *_SIGNS, f"{_W}txbxContent"}
_BLOCKS = {f"{_W}p", f"{_W}tbl"}
# Deleted text, formatting, pronunciation guides, and the second copy of a text box for older programs.
_LEFT_OUT = {
    *(_W + tag for tag in ("del", "moveFrom", "pPr", "rPr", "rt")),
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
}
_SIDE_PARTS = ("footnotes", "endnotes", "comments", "header", "footer")


def read(data: bytes, name: str, encoding: str | None) -> str:
    document = docx.Document(checked_archive(data, name))
    prefixes = {style.style_id: _style_prefix(style.name or "") for style in document.styles}
    blocks = list(_blocks(document.element.body, prefixes))
    for kind in _SIDE_PARTS:
        links = (link for link in document.part.rels.values() if link.reltype.endswith(f"/{kind}"))
        parts = (parse_xml(link.target_part.blob) for link in links)
        blocks += dict.fromkeys(block for part in parts for block in _blocks(part, prefixes))
    return "\n\n".join(blocks)


def _style_prefix(style_name: str) -> str:
    """Built-in styles are stored under their English names, whatever the language of the program."""
    if heading := re.fullmatch(r"title|heading ([1-9])", style_name.lower()):
        return "#" * min(int(heading[1] or 1), 6) + " "
    return "- " if style_name.lower().startswith(("list bullet", "list number")) else ""


def _nearest(parent: Any, tags: set[str]) -> Iterator[Any]:
    """The descendants with these tags, through any wrappers but not inside one another."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _LEFT_OUT:
            yield from _nearest(child, tags)


def _blocks(parent: Any, prefixes: dict[str, str]) -> Iterator[str]:
    for block in _nearest(parent, _BLOCKS):
        if text := _paragraph(block, prefixes) if block.tag == f"{_W}p" else _table(block):
            yield text


def _paragraph(paragraph: Any, prefixes: dict[str, str]) -> str:
    text = "".join(map(_inline, _nearest(paragraph, _INLINE))).strip()
    properties = paragraph.find(f"{_W}pPr")
    if not text or properties is None:
        return text
    settings = {setting.tag: setting.get(f"{_W}val") for setting in properties}
    outline = settings.get(f"{_W}outlineLvl")
    if outline in tuple("012345"):
        return f"{'#' * (int(outline) + 1)} {text}"
    return (prefixes.get(settings.get(f"{_W}pStyle", "")) or ("- " if f"{_W}numPr" in settings else "")) + text


def _inline(element: Any) -> str:
    if element.tag in _TEXT:
        return element.text or ""
    return _SIGNS.get(element.tag) or "\n" + "\n".join(_blocks(element, {})) + "\n"


def _table(table: Any) -> str:
    lines = []
    above: dict[int, str] = {}
    for row in _nearest(table, {f"{_W}tr"}):
        cells: list[str] = []
        for cell in _nearest(row, {f"{_W}tc"}):
            # A cell that is merged downwards applies to each of its rows.
            carried = above.get(len(cells), "")[:200] if cell.vMerge == "continue" else ""
            cells += [" ".join(_blocks(cell, {})) or carried, *[""] * (min(cell.grid_span, 64) - 1)]
        above = dict(enumerate(cells))
        lines.append(table_row(cells))
    return "\n".join(filter(None, lines))
