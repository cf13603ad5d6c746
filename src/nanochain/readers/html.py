"""Web pages, with the little of CSS that changes what they say: what is hidden, struck out, raised or set apart."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

from lxml import etree

from nanochain.loading.decoding import markup_charset
from nanochain.loading.formats import Details, InputFile
from nanochain.readers import inline
from nanochain.readers.equations import mathml
from nanochain.readers.flow import BOLD_WEIGHTS, LOWERED, PLAIN, RAISED, HiddenContent, Paragraph, Style
from nanochain.readers.markup import Element, integer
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
_LINES = "br button caption center dd dialog div dt figcaption legend li noscript summary td textarea th tr"
_NEWLINES = dict.fromkeys(_LINES.split(), 1) | dict.fromkeys([*_PARAGRAPHS.split(), *_HEADINGS], 2)
_SCRIPTS = {"sup": RAISED, "sub": LOWERED}
_STYLED_TAGS = {"sup", "sub", "s", "strike", "del", "b", "strong", "font"}
_LIST_STYLES = {
    **dict.fromkeys(["lower-alpha", "lower-latin"], "a"),
    **dict.fromkeys(["upper-alpha", "upper-latin"], "A"),
    "lower-roman": "i",
    "upper-roman": "I",
}
_XML_CONTROLS = re.compile("[\x00-\x1f\ufffe\uffff]")
_NUMBER_TO_COME = "\0"  # which no page holds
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
    stylesheet = _Stylesheet()
    for text in stylesheets:
        stylesheet.add(text)
    writer: Any = _PageWriter(hidden, stylesheet, is_mail)
    # Events, not a tree: the tree builder silently drops whatever is nested too deeply.
    parser = etree.HTMLParser(target=writer, encoding="utf-8", huge_tree=True)
    parser.feed(_SELF_CLOSING.sub("", clean_text(html)).encode() or b" ")
    text = str(parser.close())
    if details:
        details.title = writer.title
    if tables is not None:
        tables += writer.tables
    return text


@dataclass
class _Text:
    """The finished lines of a page or a table cell. Line ends wait for text, so that empty elements leave no trace."""

    pieces: list[str] = field(default_factory=list)
    newlines: int = 0
    is_bold: bool = True
    quote_depth: int = 0

    def add(self, line: str) -> None:
        if self.quote_depth:
            line = indent(line, ">" * min(self.quote_depth, _MAX_QUOTE_DEPTH) + " ")
        if self.pieces:
            self.pieces.append("\n" * max(1, self.newlines))
        self.pieces.append(line)
        self.newlines = 0


@dataclass
class _List:
    number_format: str
    next_number: int | None  # None if the list counts down from its length, which is known only at its end
    step: int = 1
    first_piece: int = 0  # where it starts in its text


@dataclass(slots=True)
class _OpenElement:
    tag: str
    attributes: Mapping[str, str]
    outer_style: Style
    properties: Mapping[str, str]
    stands_apart: bool = False


class _PageWriter:
    """Takes the parser's events, and writes the page's text."""

    def __init__(self, hidden: HiddenContent | None, stylesheet: "_Stylesheet", is_mail: bool) -> None:
        self.title = ""
        self.tables: list[list[list[Cell]]] = []
        self._is_mail = is_mail
        self._hidden = hidden
        self._stylesheet = stylesheet
        self._open: list[_OpenElement] = []
        self._style = PLAIN
        self._paragraph = Paragraph(None)
        self._prefix = ""
        self._texts = [_Text()]  # the page, then each open cell
        self._tables: list[list[list[Cell]]] = []
        self._lists: list[_List] = []
        self._preformatted = 0
        self._in_table_head = False
        self._last_ended = ""  # the tag that ended last, if no text has come since
        self._skipped: list[str] = []  # the open tags inside an element that is left out
        self._css: list[str] = []
        self._subtree: list[Element] = []  # the open elements of an equation or a menu, which are read whole

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag == "svg" and not self._skipped and "hidden" not in attributes:
            self._add_picture({**attributes, "alt": ""})
        if self._skipped or tag in _NOT_CONTENT:
            self._skipped.append(tag)
            return
        if self._subtree or tag in ("math", "select") or tag.endswith(":math"):
            self._start_in_subtree(tag, attributes)
            return
        properties = self._stylesheet.properties(tag, attributes)
        if self._is_left_out(tag, attributes, properties):
            if tag in ("td", "th") and properties.get("visibility") in ("hidden", "collapse"):
                self._add_cell(Cell(""))  # It still takes up its column.
            self._skipped.append(tag)
            return
        parent_properties = self._open[-1].properties if self._open else {}
        element = _OpenElement(tag, attributes, self._style, properties)
        self._open.append(element)
        if properties or tag in _STYLED_TAGS:
            self._style = _restyle(self._style, tag, attributes, properties)
        if tag in _NEWLINES:
            self._end_line(tag)
            self._start_block(tag, attributes, properties)
        else:
            if not self._style.script and _stands_apart(properties, parent_properties):
                element.stands_apart = True
                self._paragraph.add(" ")
            self._start_inline(tag, attributes)

    def _is_left_out(self, tag: str, attributes: Mapping[str, str], properties: Mapping[str, str]) -> bool:
        if self._last_ended == "math" and attributes.get("aria-hidden") == "true":
            return True  # the same equation again, drawn glyph by glyph
        is_hidden = _hides(properties) or attributes.get("hidden", "until-found") != "until-found"
        if not is_hidden or tag in ("html", "body"):  # A script shows those once the page has loaded.
            return False
        return self._hidden is None or not self._hidden.is_read

    def _start_block(self, tag: str, attributes: Mapping[str, str], properties: Mapping[str, str]) -> None:
        if tag in _HEADINGS:
            self._prefix = _HEADINGS[tag] + self._prefix.lstrip(" -")
        elif tag == "pre":
            self._preformatted += 1
        elif tag == "blockquote" and self._is_mail:
            self._texts[-1].quote_depth += 1
        elif tag == "ul":
            self._lists.append(_List("bullet", 1))
        elif tag == "ol":
            self._lists.append(_ordered_list(attributes, properties))
            self._lists[-1].first_piece = len(self._texts[-1].pieces)
        elif tag == "li":
            self._prefix = self._item_label(attributes)
        elif tag == "table":
            self._tables.append([])
        elif tag == "tr" and self._tables:
            self._tables[-1].append([])
        elif tag in ("td", "th"):
            self._texts.append(_Text())

    def _start_inline(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag == "a" and self._last_ended == "a":
            self._paragraph.add(" ")  # The links of a menu are set apart by style alone.
        elif tag == "img":
            self._add_picture({**attributes, **self._open[-1].properties})
        elif tag == "input":
            self._paragraph.add_apart(_input_value(attributes))
        elif tag == "thead":
            self._in_table_head = True

    def _add_picture(self, attributes: Mapping[str, str]) -> None:
        """A picture without a description is marked, unless it is small or an empty `alt` calls it decoration."""
        sizes = [integer(attributes.get(side, "").removesuffix("px"), -1) for side in ("width", "height")]
        sizes = [size for size in sizes if size >= 0]
        is_figure = any(element.tag == "figure" for element in self._open[-3:])
        is_sizeable = min(sizes) >= _SIZEABLE_PIXELS if sizes else is_figure or attributes.get("alt") != ""
        mark = inline.picture(attributes.get("alt", ""))
        if is_sizeable or ":" in mark:
            self._paragraph.add_apart(mark or "[Picture]")

    def _item_label(self, attributes: Mapping[str, str]) -> str:
        if not self._lists or self._lists[-1].number_format == "bullet":
            return bullet(depth=min(len(self._lists[1:]), _MAX_LIST_INDENT))
        numbered = self._lists[-1]
        if numbered.next_number is None:
            return _NUMBER_TO_COME + ". "
        number = integer(attributes.get("value"), numbered.next_number)
        numbered.next_number = number + numbered.step
        return format_number(number, numbered.number_format) + ". "

    def end(self, tag: str) -> None:
        if self._skipped:
            if self._skipped.pop() == "style":
                self._stylesheet.add("".join(self._css))
                self._css.clear()
            return
        if self._subtree:
            self._end_in_subtree()
            return
        if not self._open:
            return
        element = self._open.pop()
        self._style = element.outer_style
        if self._last_ended != "math":
            self._last_ended = tag
        if tag == "title":
            self.title = self.title or self._paragraph.text()
            if self._is_mail:  # No mail program shows it.
                self._paragraph = Paragraph(None)
        if tag in _NEWLINES:
            self._end_line(tag)
            self._end_block(element)
        elif tag == "thead":
            self._in_table_head = False
        elif element.stands_apart:
            self._paragraph.add(" ")

    def _end_block(self, element: _OpenElement) -> None:
        tag = element.tag
        if tag == "li" or tag in _HEADINGS:
            self._prefix = ""
        elif tag == "pre":
            self._preformatted -= 1
        elif tag == "blockquote" and self._is_mail:
            self._texts[-1].quote_depth -= 1
        elif tag in ("ul", "ol"):
            ended = self._lists.pop()
            if ended.next_number is None:
                _count_down(self._texts[-1].pieces, ended)
        elif tag in ("td", "th"):
            content = self._texts.pop()
            columns = max(1, integer(element.attributes.get("colspan"), 1))
            rows = integer(element.attributes.get("rowspan"), 1) or sys.maxsize  # 0 spans all the rows below.
            is_header = tag == "th" or self._in_table_head
            self._add_cell(Cell("".join(content.pieces), columns, rows, is_header, content.is_bold))
        elif tag == "table":
            self.tables.append(self._tables.pop())
            text = format_cells(self.tables[-1])
            if text:
                self._texts[-1].add(text)
                self._end_line(tag)

    def _add_cell(self, cell: Cell) -> None:
        if not self._tables:
            self._paragraph.add_apart(cell.text)
            return
        if not self._tables[-1]:
            self._tables[-1].append([])
        self._tables[-1][-1].append(cell)

    def data(self, text: str) -> None:
        if self._skipped:
            if self._skipped[-1] == "style":
                self._css.append(text)
            elif self._hidden and not text.isspace() and _NOT_CONTENT.isdisjoint(self._skipped[:100]):
                self._hidden.leaves_out("some text")
        elif self._subtree:
            self._subtree[-1].text = (self._subtree[-1].text or "") + _XML_CONTROLS.sub(" ", text)
        else:
            self._paragraph.add(text, self._style)
            self._last_ended = ""

    def close(self) -> str:
        self._end_line("p")
        return "".join(self._texts[0].pieces)

    def _end_line(self, tag: str) -> None:
        target = self._texts[-1]
        for block in self._paragraph.finish():
            if self._preformatted:
                line = self._paragraph.text().strip("\r\n").rstrip()
            else:
                line = " ".join(block.text.split())
            target.add(self._prefix + line)
            target.is_bold = target.is_bold and block.is_bold
            self._prefix = ""
        self._paragraph = Paragraph(None)
        newlines = _NEWLINES[tag]
        if tag in ("ul", "ol") and any(element.tag == "li" for element in self._open[-2:]):
            newlines = 1
        target.newlines = max(target.newlines, newlines)

    def _start_in_subtree(self, tag: str, attributes: Mapping[str, str]) -> None:
        name = re.sub(r"[^a-z-]", "", tag.rpartition(":")[2]).lstrip("-") or "unknown"
        element = etree.Element(name)
        for key in ("open", "close", "linethickness", "selected"):
            if key in attributes:
                element.set(key, _XML_CONTROLS.sub(" ", attributes[key]))
        if self._subtree:
            self._subtree[-1].append(element)
        self._subtree.append(element)

    def _end_in_subtree(self) -> None:
        element = self._subtree.pop()
        if self._subtree:
            return
        if element.tag == "math":
            self._paragraph.add_equation(mathml(element))
            self._last_ended = "math"
        else:
            chosen = element.findall(".//option[@selected]") or element.findall(".//option")[:1]
            self._paragraph.add_apart(", ".join(option.text or "" for option in chosen))


def _restyle(style: Style, tag: str, attributes: Mapping[str, str], properties: Mapping[str, str]) -> Style:
    script = _SCRIPTS.get(tag, "")
    if tag not in _NEWLINES and not script:
        script = _SCRIPTS.get(properties.get("vertical-align", "").replace("super", "sup"), "")
    is_struck = tag in ("s", "strike", "del") or "line-through" in properties.get("text-decoration", "")
    is_bold = tag in ("b", "strong") or properties.get("font-weight") in BOLD_WEIGHTS
    fonts = properties.get("font-family") or attributes.get("face") or style.font
    return Style(
        script=(style.script + script)[:_MAX_SCRIPT_DEPTH],
        is_struck=style.is_struck or is_struck,
        is_bold=style.is_bold or is_bold,
        font=fonts.partition(",")[0].strip("'\" "),
    )


def _ordered_list(attributes: Mapping[str, str], properties: Mapping[str, str]) -> _List:
    example = attributes.get("type") or "1"
    for word in properties.get("list-style", "").split():
        example = _LIST_STYLES.get(word, example)
    number_format = FORMATS_BY_EXAMPLE.get(example, "decimal")
    if "reversed" not in attributes:
        return _List(number_format, integer(attributes.get("start"), 1))
    if "start" not in attributes:
        return _List(number_format, None)
    return _List(number_format, integer(attributes["start"], 1), step=-1)


def _count_down(pieces: list[str], ended: _List) -> None:
    waiting = [index for index in range(ended.first_piece, len(pieces)) if _NUMBER_TO_COME in pieces[index]]
    for number, index in enumerate(reversed(waiting), 1):
        pieces[index] = pieces[index].replace(_NUMBER_TO_COME, format_number(number, ended.number_format))


def _input_value(attributes: Mapping[str, str]) -> str:
    kind = attributes.get("type", "text").lower()
    if kind in ("checkbox", "radio"):
        return inline.tick_box("checked" in attributes)
    if kind in ("hidden", "password", "submit", "reset", "button", "image", "file"):
        return ""
    return attributes.get("value", "")


class _Stylesheet:
    """The rules that select by one class or id. Others would need the whole of a browser's logic."""

    def __init__(self) -> None:
        self._rules: dict[str, dict[str, str]] = defaultdict(dict)
        self._sometimes_shown: set[str] = set()

    def add(self, css: str) -> None:
        """Add the rules of a stylesheet."""
        open_blocks: list[str] = []
        for text, edge in _BLOCK_EDGE.findall(_COMMENT.sub("", css)):
            if edge == "{":
                open_blocks.append(text)
            elif open_blocks:
                selectors = open_blocks.pop()
                self._add_rule(selectors, _parse_declarations(text), is_conditional=bool(open_blocks))

    def _add_rule(self, selectors: str, properties: dict[str, str], is_conditional: bool) -> None:
        if not properties:
            return
        if ("display" in properties or "visibility" in properties) and not _hides(properties):
            self._sometimes_shown.update(_NAME.findall(selectors))
        if is_conditional:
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


def _stands_apart(properties: Mapping[str, str], parent: Mapping[str, str]) -> bool:
    """Whether an inline element is laid out as a box of its own, and so does not run into the text beside it."""
    return properties.get("layout") in _BOXES or parent.get("layout") in _ROWS_OF_BOXES
