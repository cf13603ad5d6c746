"""An answer or an extracted table as HTML, for a notebook or for one file that needs no network.

There is no script in it, and all text from a document or a model is escaped. Its colours are mixed from the page's
own text colour, so that it suits a light or a dark theme.
"""

import base64
import os
import re
import secrets
from collections.abc import Sequence
from html import escape
from itertools import groupby, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nanochain._core.threads import in_threads
from nanochain.errors import InputError, NanochainError
from nanochain.loading.formats import is_source_code
from nanochain.search.passage import Passage, context_html, marked_html
from nanochain.text.cleaning import clean_text, one_line
from nanochain.text.figures import Figure, HeldFigures, figures_in

if TYPE_CHECKING:
    from nanochain.answer.asking import Answer
    from nanochain.answer.extraction import Row, Table

NOTEBOOK_PAGES = 8  # Each picture takes a moment to draw, and is saved with the notebook.
NOTEBOOK_ROWS = 30
DRAWING_THREADS = 4

_STYLE = """<style>
.nanochain { --line: color-mix(in srgb, currentColor 16%, transparent); --tint: #8888880f; --marker: #ffd43b55;
  --faint: color-mix(in srgb, currentColor 66%, transparent); --accent: color-mix(in srgb, #2f7bf6 75%, currentColor);
  font: 15px/1.55 system-ui, sans-serif; overflow-wrap: anywhere; }
.nanochain.nc-answer { max-width: 50rem; }
.nanochain p, .nanochain ul, .nanochain ol { margin: 0 0 .7em; }
.nanochain .nc-text { font-size: 1.1em; margin-bottom: 1.1em; overflow-x: auto; }
.nanochain .nc-text :is(h1, h2, h3, h4, h5, h6) { font-size: 1.05em; margin: 1em 0 .4em; }
.nanochain a.nc-mark { color: var(--accent); font-size: .8em; font-weight: 600; text-decoration: none; }
.nanochain .nc-unverified { text-decoration: underline dotted #d9890b 2px; text-underline-offset: 4px; }
.nanochain .nc-note { color: var(--faint); font-size: .9em; }
.nanochain .nc-source { border: 1px solid var(--line); border-radius: 10px; background: var(--tint);
  padding: .8em 1em; margin: .8em 0; }
.nanochain .nc-source:target { border-color: var(--accent); }
.nanochain .nc-place { font-weight: 600; }
.nanochain .nc-place span { color: var(--accent); margin-right: .3em; }
.nanochain blockquote, .nanochain pre { margin: .6em 0; padding: 0 0 0 .8em; border: 0; color: inherit;
  border-left: 3px solid var(--line); background: none; overflow: auto; }
.nanochain pre { white-space: pre-wrap; font: .85em/1.5 ui-monospace, monospace; }
.nanochain mark { background: var(--marker); color: inherit; border-radius: 3px; padding: 0 1px; }
.nanochain summary, .nanochain button { color: var(--accent); font: inherit; font-size: .88em; cursor: pointer; }
.nanochain summary { display: list-item; width: fit-content; }
.nanochain button { display: block; background: none; border: 0; padding: 0; white-space: nowrap; }
.nanochain img { display: block; max-width: 100%; margin: .6em 0; border: 1px solid var(--line); border-radius: 4px; }
.nanochain .nc-scroll { overflow-x: auto; }
.nanochain table { border-collapse: collapse; table-layout: auto; margin: .3em 0 .7em; font-size: .95em; color: inherit;
  font-variant-numeric: tabular-nums; overflow-wrap: normal; max-width: 90rem; }
.nanochain table tbody tr:nth-child(n) { background: none; }
.nanochain table :is(th, td) { text-align: start !important; vertical-align: top; padding: .35em 1.2em .35em 0; }
.nanochain table tr + tr > *, .nanochain table thead + tbody tr > * { border-top: 1px solid var(--line); }
.nanochain table th { color: var(--faint); font-weight: 600; }
.nanochain [popover] { width: min(52rem, 86vw); max-height: 88vh; padding: 1em 1.3em; border: 1px solid var(--line);
  border-radius: 10px; color: inherit; background: var(--jp-layout-color0, var(--vscode-editor-background, Canvas)); }
.nanochain [popover]::backdrop { background: #0008; }
.nanochain [popover] button { float: right; }
</style>"""
_PAGE = """<!doctype html>
<html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ width: fit-content; min-width: min(50rem, 100% - 2rem); max-width: calc(100% - 2rem); margin: 2rem auto; }}
body > h1 {{ font: 600 1.35rem/1.35 system-ui, sans-serif; max-width: 50rem; overflow-wrap: anywhere; }}
</style>
<body>
<h1 dir="auto">{title}</h1>
{body}
</body>
</html>
"""


def save(path: str | os.PathLike[str], title: str, body: str) -> Path:
    """Write a whole page around the HTML of an answer or a table."""
    return write_text(path, _PAGE.format(title=escape(title), body=body))


def write_text(path: str | os.PathLike[str], text: str) -> Path:
    """Write a file that the user has asked for, in UTF-8, with its line ends as they are."""
    file = Path(path).expanduser()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Check that no other program has it open.") from None
    return file


def answer_html(answer: "Answer[Any]", most_pages: int | None = None) -> str:
    """The answer, and a card for each citation with its quotes and, on a click, its highlighted page."""
    anchor = f"nc-{secrets.token_hex(4)}"  # A notebook shows several answers on one page.
    figures = [figure for figure in figures_in(answer.text) if not figure.is_plain or figure.precision > 4]
    parts = [f'<div class="nc-text" dir="auto">{_text_html(answer, anchor)}</div>', _note(answer.caution())]
    if answer.citations and not answer.marked:
        parts.append(_note("The model marked no source. These are the likeliest of those that it was shown."))

    pictures = _pictures(answer.citations, most_pages)
    for number, (passage, picture) in enumerate(zip_longest(answer.citations, pictures), 1):
        card = f'<div class="nc-place"><span>[{number}]</span> {escape(passage.place)}</div>'
        is_quoted = passage.quotes and not passage.sql
        card += _quotes_html(passage, figures) if is_quoted else context_html(passage)
        if picture:
            card += f"<details><summary>Show the page</summary>{picture}</details>"
        if is_quoted:
            card += f"<details><summary>Show the text around it</summary>{context_html(passage)}</details>"
        parts.append(f'<div class="nc-source" id="{anchor}-{number}">{card}</div>')
    return _wrapped("nc-answer", [*parts, *map(_note, answer.notices)])


def table_html(table: "Table[Any]", most_rows: int | None = None, most_pages: int | None = None) -> str:
    """A row for each file. Under each value, a button opens its quotes and its highlighted page."""
    anchor = f"nc-{secrets.token_hex(4)}"
    opened: list[Passage] = []
    rows = zip(table[:most_rows], table.to_dicts(), strict=False)
    lines = [_row_html(row, {name: data[name] for name in table.fields}, anchor, opened) for row, data in rows]
    headings = "".join(f"<th>{escape(name)}</th>" for name in ["File", *table.fields])
    grid = f"<table><thead><tr>{headings}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    parts = [f'<div class="nc-scroll">{grid}</div>']
    if len(lines) < len(table):
        parts.append(_note(f"These are the first {len(lines)} rows. save() writes them all."))
    parts += map(_note, [table.summary(), *table.notices])

    for number, (passage, picture) in enumerate(zip_longest(opened, _pictures(opened, most_pages))):
        parts.append(
            f'<div popover id="{anchor}-{number}"><button popovertarget="{anchor}-{number}">Close</button>'
            f'<div class="nc-place">{escape(passage.place)}</div>'
            f"{_quotes_html(passage, [])}{picture or context_html(passage)}</div>"
        )
    return _wrapped("nc-table", parts)


def _row_html(row: "Row[Any]", values: dict[str, Any], anchor: str, opened: list[Passage]) -> str:
    """One file's cells. The passages that their buttons open are appended to `opened`."""
    cells = [f"<td>{escape(row.source)}</td>"]
    if row.error:
        return f'<tr>{cells[0]}<td colspan="{len(values)}" class="nc-note">{escape(row.error)}</td></tr>'
    for name, value in values.items():
        cell = escape(cell_text(value)) or '<span class="nc-note">not stated</span>'
        if name in row.unverified:
            cell = f'<span class="nc-unverified">{cell}</span><div class="nc-note">unverified</div>'
        if name in row.citations:
            label = place_in_file(row.citations[name]).partition(",")[0] or "quote"
            cell += f'<button popovertarget="{anchor}-{len(opened)}">{escape(label)}</button>'
            opened.append(row.citations[name])
        cells.append(f'<td dir="auto">{cell}</td>')
    return f"<tr>{''.join(cells)}</tr>"


def cell_text(value: object) -> str:
    """JSON data as the text of one cell."""
    if isinstance(value, list):
        return "; ".join(map(cell_text, value))
    if isinstance(value, dict):
        return ", ".join(f"{name}: {cell_text(each)}" for name, each in value.items() if each is not None)
    return "" if value is None else str(value)


def place_in_file(passage: Passage) -> str:
    """A passage's place without its file's name, such as "page 3"."""
    return passage.place.removeprefix(one_line(passage.source)).removeprefix(", ")


def _wrapped(kind: str, parts: Sequence[str]) -> str:
    # The last two classes keep a notebook from reading dollar signs as mathematics.
    return clean_text(f'{_STYLE}<div class="nanochain {kind} tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>')


def _note(text: str) -> str:
    return f'<p class="nc-note">{escape(text)}</p>' if text else ""


def _text_html(answer: "Answer[Any]", anchor: str) -> str:
    """The answer's Markdown, without links, pictures or HTML, and with its marks and unverified figures set off."""
    from markdown_it import MarkdownIt

    special = {
        f"[{number}]": f'<a class="nc-mark" href="#{anchor}-{number}" title="{escape(passage.place)}">[{number}]</a>'
        for number, passage in enumerate(answer.citations, 1)
    }
    special |= {text: f'<span class="nc-unverified">{escape(text)}</span>' for text in answer.unverified}
    figures = "|".join(map(re.escape, sorted(answer.unverified, key=len, reverse=True))) or "(?!)"
    pieces = re.compile(rf"(\[\d+\]|(?<![\d.,])(?:{figures})(?![.,]?\d))")

    def write_text(_: Any, tokens: Any, position: int, *rest: Any) -> str:
        return "".join(special.get(piece) or escape(piece) for piece in pieces.split(tokens[position].content))

    def write_emphasis(renderer: Any, tokens: Any, position: int, *rest: Any) -> Any:
        markup = tokens[position].markup
        return markup if "_" in markup else renderer.renderToken(tokens, position, *rest)  # As in __init__.py

    markdown = MarkdownIt("zero", {"breaks": True})
    markdown.enable(["backticks", "emphasis", "fence", "heading", "list", "newline", "table"])
    markdown.add_render_rule("text", write_text)
    for rule in ("em_open", "em_close", "strong_open", "strong_close"):
        markdown.add_render_rule(rule, write_emphasis)
    return str(markdown.render(answer.text))


def _quotes_html(passage: Passage, figures: Sequence[Figure]) -> str:
    """A passage's quotes, with rows set as a table under their header, and with the answer's figures marked."""
    if is_source_code(passage.source):
        return "".join(f"<pre>{escape(quote)}</pre>" for quote in passage.quotes)
    parts = []
    for bars, group in groupby(passage.quotes, key=lambda quote: "\n" not in quote and quote.count("|")):
        quotes = list(group)
        if bars and len(quotes) > 1:
            rows = ["".join(f"<td>{_marked(cell, figures)}</td>" for cell in quote.split("|")) for quote in quotes]
            parts.append(f'<blockquote dir="auto"><table><tr>{"</tr><tr>".join(rows)}</tr></table></blockquote>')
        else:
            parts += [f'<blockquote dir="auto">{_marked(quote, figures)}</blockquote>' for quote in quotes]
    return "".join(parts)


def _marked(text: str, figures: Sequence[Figure]) -> str:
    used = [held for held in figures_in(text) if any(map(HeldFigures(held.text, set()).match, figures))]
    return marked_html(text, [(held.start, held.start + len(held.text)) for held in used])


def _pictures(passages: Sequence[Passage], most: int | None) -> list[str]:
    """For each of the first passages, its highlighted page, or why there is none, or "" if it has no pages."""
    from nanochain.readers.image import has_page_images

    def draw(passage: Passage) -> str:
        if not passage.original or not has_page_images(passage.source):
            return ""
        try:
            png = base64.b64encode(passage.image()).decode()
        except NanochainError as error:
            return _note(str(error))
        return f'<img alt="{escape(passage.place)}" src="data:image/png;base64,{png}">'

    return in_threads(draw, passages[:most], DRAWING_THREADS)
