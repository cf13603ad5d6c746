"""Web pages, with the little of CSS that changes what they say: what is hidden, struck out, raised or set apart."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, tostring

from lxml import etree

from nanochain.loading.decoding import markup_charset
from nanochain.loading.formats import Details, InputFile
from nanochain.readers import inline
from nanochain.readers.equations import mathml
from nanochain.readers.flow import BOLD_WEIGHTS, LOWERED, PLAIN, RAISED, HiddenContent, Paragraph, Style
from nanochain.readers.markup import integer
from nanochain.readers.numbering import FORMATS_BY_EXAMPLE, bullet, format_number
from nanochain.readers.tables import format_cells
from nanochain.readers.tables.grid import Cell
from nanochain.text.cleaning import clean_text

_NOT_CONTENT = {"script", "style", "template", "svg", "iframe", "rt", "rp", "datalist", "xml"}
_HEADINGS = {f"h{level}": inline.heading(level) for level in range(1, 7)}
_PARAGRAPHS = (
    "address article aside blockquote details dl fieldset figure footer form header hr main nav ol p pre "
    "section table title ul"
)
_LINES = "br button caption center dd dialog div dt figcaption legend li noscript summary td textarea th thead tr"
_NEWLINES = dict.fromkeys(_LINES.split(), 1) | dict.fromkeys([*_PARAGRAPHS.split(), *_HEADINGS], 2)
_SCRIPTS = {"sup": RAISED, "super": RAISED, "sub": LOWERED}
_STYLED_TAGS = {"sup", "sub", "s", "strike", "del", "b", "strong", "font"}
_LIST_STYLES = {"lower-alpha": "a", "upper-alpha": "A", "lower-roman": "i", "upper-roman": "I"}
_MAX_SCRIPT_DEPTH = 5
_MAX_LIST_INDENT = 8
_MAX_QUOTE_DEPTH = 8
_SIZEABLE_PIXELS = 100
_SELF_CLOSING = re.compile(r"<(title|script|style|textarea|iframe)\b[^<>]*/>")  # XHTML allows these, HTML does not.
_XHTML_PREFIX = re.compile(r"""xmlns:([\w-]+)=["']http://www\.w3\.org/1999/xhtml["']""")

_DECLARATION = re.compile(
    r"(?<![-\w])(display|visibility|text-decoration|vertical-align|font-weight|font-family|list-style|width|height)"
    r"(?:-line|-type)?\s*:\s*([^;!]*)",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->|@(?:import|charset|namespace)[^;{}]*;", re.DOTALL)
_BLOCK_EDGE = re.compile(r"([^{}]*+)([{}]|\Z)")
_SIMPLE_SELECTOR = re.compile(r"[a-z0-9]*[.#][-\w]+")
_NAME = re.compile(r"[.#][-\w]+")
_BOXES = {"block", "flex", "grid", "list-item", "table", "table-row", "table-cell"}
_ROWS_OF_BOXES = {"flex", "inline-flex", "grid", "inline-grid"}

# The writing of an element, which yields that of each child in turn. Pages can nest too deeply for recursion.
_Writing = Iterator["_Writing"]


def read(file: InputFile) -> str:
    with HiddenContent(file) as hidden:
        return html_to_text(file.text(markup_charset(file.data)), hidden, details=file.details)


def html_to_text(
    html: str,
    hidden: HiddenContent | None = None,
    stylesheets: Iterable[str] = (),
    *,
    is_mail: bool = False,
    details: Details | None = None,
    tables: list[list[list[Cell]]] | None = None,
) -> str:
    """A page's text, with Markdown headings and one line for each list item and table row.

    Args:
        html: The page.
        hidden: Decides about hidden text. Without it, hidden text is left out.
        stylesheets: The CSS that the page links to.
        is_mail: Quoted lines start with ">", as in a plain mail, so that they do not read as the sender's words.
        details: Takes the page's title.
        tables: Takes the rows of each table.
    """
    for prefix in set(_XHTML_PREFIX.findall(html, 0, 4096)):  # To an HTML parser, <h:p> is not <p>.
        html = html.replace(f"<{prefix}:", "<").replace(f"</{prefix}:", "</")
    builder: Any = _TreeBuilder()
    page: Element = builder.start("page", {})  # one root, since text may follow </html>
    parser = etree.HTMLParser(target=builder, encoding="utf-8", huge_tree=True)
    parser.feed(_SELF_CLOSING.sub("", clean_text(html)).encode() or b" ")
    parser.close()

    stylesheet = _Stylesheet([*stylesheets, *(style.text or "" for style in page.iter("style"))])
    for element in page.iter():
        if element.tag in _NOT_CONTENT:
            element.text = None
            del element[:]
    if details:
        details.title = page.findtext(".//title", "")
    return _PageWriter(hidden, stylesheet, is_mail, [] if tables is None else tables).write(page)


class _TreeBuilder(TreeBuilder):
    """lxml's own tree silently drops whatever is nested too deeply."""

    def start(self, tag: Any, attributes: Mapping[Any, Any]) -> Element:
        return super().start(tag, dict(attributes))


@dataclass
class _Text:
    """The finished lines of a page or a table cell. Line ends wait for text, so that empty elements leave no trace."""

    pieces: list[str] = field(default_factory=list)
    newlines: int = 0
    is_bold: bool = True

    def add(self, line: str, quote_depth: int) -> None:
        if quote_depth:
            line = indent(line, ">" * min(quote_depth, _MAX_QUOTE_DEPTH) + " ")
        if self.pieces:
            self.pieces.append("\n" * max(1, self.newlines))
        self.pieces.append(line)
        self.newlines = 0


class _Numbering:
    """The labels of the items in an <ol>."""

    def __init__(self, element: Element, properties: Mapping[str, str]) -> None:
        example = element.get("type") or "1"
        for word in properties.get("list-style", "").replace("latin", "alpha").split():
            example = _LIST_STYLES.get(word, example)
        self._format = FORMATS_BY_EXAMPLE.get(example, "decimal")
        self._step = -1 if "reversed" in element.attrib else 1
        self._next = integer(element.get("start"), len(element.findall("li")) if self._step < 0 else 1)

    def label(self, item: Element) -> str:
        number = integer(item.get("value"), self._next)
        self._next = number + self._step
        return format_number(number, self._format) + ". "


class _Context(NamedTuple):
    """What an element inherits from those around it."""

    text: _Text
    style: Style = PLAIN
    rows: list[list[Cell]] | None = None  # of the innermost table
    numbering: _Numbering | None = None
    list_depth: int = 0
    quote_depth: int = 0
    is_preformatted: bool = False
    in_figure: bool = False


@dataclass
class _PageWriter:
    """Writes a page's text. `html_to_text` describes the arguments."""

    hidden: HiddenContent | None
    stylesheet: "_Stylesheet"
    is_mail: bool
    tables: list[list[list[Cell]]]
    _paragraph: Paragraph = field(default_factory=lambda: Paragraph(None))
    _prefix: str = ""  # the paragraph's heading mark or list label
    _last_ended: str = ""  # the tag that ended last, if no text has come since

    def write(self, page: Element) -> str:
        context = _Context(_Text())
        unfinished = [self._content(page, {}, context)]
        while unfinished:
            if child := next(unfinished[-1], None):
                unfinished.append(child)
            else:
                unfinished.pop()
        self._end_line(context, 0)
        return "".join(context.text.pieces)

    def _content(self, element: Element, properties: Mapping[str, str], context: _Context) -> _Writing:
        self._add(element.text, context)
        for child in element:
            yield self._element(child, properties, context)
            self._add(child.tail, context)

    def _add(self, text: str | None, context: _Context) -> None:
        if text:
            self._paragraph.add(text, context.style)
            self._last_ended = ""

    def _element(self, element: Element, parent: Mapping[str, str], context: _Context) -> _Writing:
        tag = element.tag
        properties = self.stylesheet.properties(tag, element.attrib)
        if properties or tag in _STYLED_TAGS:
            context = context._replace(style=_restyle(context.style, element, properties))
        if self._is_left_out(element, properties):
            if tag in ("td", "th") and properties.get("visibility") in ("hidden", "collapse"):
                self._add_cell(Cell(""), context)  # It still takes up its column.
            return
        if tag.rpartition(":")[2] == "math":
            for part in element.iter():
                part.tag = part.tag.rpartition(":")[2]
                part.attrib = {name: value for name, value in part.items() if name.isalpha()}
            self._paragraph.add_equation(mathml(next(etree.HTML(tostring(element)).iter("math"))))
        elif tag in _NEWLINES:
            yield from self._block(element, properties, context)
        elif tag in ("img", "svg"):
            self._paragraph.add_apart(_picture(tag, element.attrib | properties, context.in_figure))
        elif tag in ("input", "select"):
            self._paragraph.add_apart(_form_value(element))
        else:
            is_box = properties.get("layout") in _BOXES or parent.get("layout") in _ROWS_OF_BOXES
            gap = " " if is_box and not context.style.script else ""  # A box does not run into the text beside it.
            # The links of a menu are set apart by style alone.
            self._paragraph.add(" " if tag == self._last_ended == "a" else gap)
            yield from self._content(element, properties, context)
            self._paragraph.add(gap)
        if self._last_ended != "math":
            self._last_ended = element.tag

    def _is_left_out(self, element: Element, properties: Mapping[str, str]) -> bool:
        if self._last_ended == "math" and element.get("aria-hidden") == "true":
            return True  # the same equation again, drawn glyph by glyph
        if self.is_mail and element.tag == "title":
            return True  # No mail program shows it.
        is_hidden = _hides(properties) or element.get("hidden", "until-found") != "until-found"
        if not is_hidden or element.tag in ("html", "body"):  # A script shows those once the page has loaded.
            return False
        if self.hidden and any(map(str.strip, element.itertext())):
            return self.hidden.leaves_out("some text")
        return self.hidden is None or not self.hidden.is_read

    def _block(self, element: Element, properties: Mapping[str, str], outer: _Context) -> _Writing:
        tag = element.tag
        newlines = 1 if tag in ("ul", "ol") and outer.list_depth else _NEWLINES[tag]
        self._end_line(outer, newlines)
        inner = self._begin_block(element, properties, outer)
        yield from self._content(element, properties, inner)
        self._end_line(inner, newlines)
        if tag == "li" or tag in _HEADINGS:
            self._prefix = ""
        elif tag in ("td", "th"):
            columns = max(1, integer(element.get("colspan"), 1))
            rows = integer(element.get("rowspan"), 1) or sys.maxsize  # 0 spans all the rows below.
            self._add_cell(Cell("".join(inner.text.pieces), columns, rows, tag == "th", inner.text.is_bold), outer)
        elif tag == "table" and inner.rows:
            self.tables.append(inner.rows)
            if text := format_cells(inner.rows):
                outer.text.add(text, outer.quote_depth)
                self._end_line(outer, newlines)

    def _begin_block(self, element: Element, properties: Mapping[str, str], outer: _Context) -> _Context:
        """The context for what the block holds."""
        match element.tag:
            case "td" | "th":
                return _Context(_Text(), outer.style, outer.rows, is_preformatted=outer.is_preformatted)
            case "table":
                return outer._replace(rows=[])
            case "thead":
                for cell in element.iterfind("tr/td"):
                    cell.tag = "th"
            case "figure":
                return outer._replace(in_figure=True)
            case "pre":
                return outer._replace(is_preformatted=True)
            case "blockquote" if self.is_mail:
                return outer._replace(quote_depth=outer.quote_depth + 1)
            case "ul" | "ol":
                numbering = _Numbering(element, properties) if element.tag == "ol" else None
                return outer._replace(numbering=numbering, list_depth=outer.list_depth + 1)
            case "li" if outer.numbering:
                self._prefix = outer.numbering.label(element)
            case "li":
                self._prefix = bullet(depth=min(max(0, outer.list_depth - 1), _MAX_LIST_INDENT))
            case "tr" if outer.rows is not None:
                outer.rows.append([])
            case tag if tag in _HEADINGS:
                self._prefix = _HEADINGS[tag] + self._prefix.lstrip(" -")
        return outer

    def _add_cell(self, cell: Cell, context: _Context) -> None:
        if context.rows is None:
            self._paragraph.add_apart(cell.text)
        elif context.rows:
            context.rows[-1].append(cell)
        else:
            context.rows.append([cell])

    def _end_line(self, context: _Context, newlines: int) -> None:
        text = context.text
        for block in self._paragraph.finish():
            if context.is_preformatted:
                line = self._paragraph.text().strip("\r\n").rstrip()
            else:
                line = " ".join(block.text.split())
            text.add(self._prefix + line, context.quote_depth)
            text.is_bold = text.is_bold and block.is_bold
            self._prefix = ""
        self._paragraph = Paragraph(None)
        text.newlines = max(text.newlines, newlines)


def _picture(tag: str, attributes: Mapping[str, str], in_figure: bool) -> str:
    """A picture without a description is marked, unless it is small or an empty `alt` calls it decoration."""
    sizes = [integer(attributes.get(side, "").removesuffix("px"), -1) for side in ("width", "height")]
    sizes = [size for size in sizes if size >= 0]
    is_content = in_figure or (tag == "img" and attributes.get("alt") != "")
    is_sizeable = min(sizes) >= _SIZEABLE_PIXELS if sizes else is_content
    return inline.picture(attributes.get("alt", "")) or (inline.PICTURE if is_sizeable else "")


def _restyle(style: Style, element: Element, properties: Mapping[str, str]) -> Style:
    tag = element.tag
    script = _SCRIPTS.get(tag, "")
    if tag not in _NEWLINES and not script:
        script = _SCRIPTS.get(properties.get("vertical-align", ""), "")
    fonts = properties.get("font-family") or element.get("face") or style.font
    return Style(
        script=(style.script + script)[:_MAX_SCRIPT_DEPTH],
        is_struck=style.is_struck
        or tag in ("s", "strike", "del")
        or "line-through" in properties.get("text-decoration", ""),
        is_bold=style.is_bold or tag in ("b", "strong") or properties.get("font-weight") in BOLD_WEIGHTS,
        font=fonts.partition(",")[0].strip("'\" "),
    )


def _form_value(element: Element) -> str:
    if element.tag == "select":
        chosen = element.findall(".//option[@selected]") or element.findall(".//option")[:1]
        return ", ".join(option.text or "" for option in chosen)
    kind = element.get("type", "text").lower()
    if kind in ("checkbox", "radio"):
        return inline.tick_box("checked" in element.attrib)
    if kind in ("hidden", "password", "submit", "reset", "button", "image", "file"):
        return ""
    return element.get("value", "")


class _Stylesheet:
    """The rules that select by one class or id. Others would need the whole of a browser's logic."""

    def __init__(self, sheets: Iterable[str]) -> None:
        self._rules: dict[str, dict[str, str]] = defaultdict(dict)
        self._sometimes_shown: set[str] = set()
        for css in sheets:
            open_blocks: list[str] = []
            for text, edge in _BLOCK_EDGE.findall(_COMMENT.sub("", css)):
                if edge == "{":
                    open_blocks.append(text)
                elif open_blocks:
                    self._add_rule(open_blocks.pop(), _parse_declarations(text), is_conditional=bool(open_blocks))

    def _add_rule(self, selectors: str, properties: dict[str, str], is_conditional: bool) -> None:
        if ("display" in properties or "visibility" in properties) and not _hides(properties):
            self._sometimes_shown.update(_NAME.findall(selectors))
        if is_conditional or not properties:
            return
        for selector in map(str.strip, selectors.split(",")):
            if _SIMPLE_SELECTOR.fullmatch(selector):
                self._rules[selector].update(properties)

    def properties(self, tag: str, attributes: Mapping[str, str]) -> dict[str, str]:
        """The properties of an element. One that any rule might show, such as a tab, is not hidden."""
        properties: dict[str, str] = {}
        if self._rules:
            names = [*(f".{name}" for name in attributes.get("class", "").split()), "#" + attributes.get("id", "")]
            for name in names:
                properties.update(self._rules.get(name, {}))
                properties.update(self._rules.get(tag + name, {}))
            if properties and not self._sometimes_shown.isdisjoint(names):
                properties.pop("display", None)
                properties.pop("visibility", None)
        if "style" in attributes:
            properties.update(_parse_declarations(attributes["style"]))
        return properties


def _parse_declarations(text: str) -> dict[str, str]:
    """The properties that matter in a rule or a style attribute."""
    properties = {name.lower(): value.strip().lower() for name, value in _DECLARATION.findall(text)}
    if properties.get("display", "none") != "none":
        properties["layout"] = properties["display"]  # It holds even where rules disagree on what is shown.
    return properties


def _hides(properties: Mapping[str, str]) -> bool:
    """Whether these properties hide an element."""
    return properties.get("display") == "none" or properties.get("visibility") in ("hidden", "collapse")
