"""Rich Text Format: groups in braces, which hold control words, text and other groups.

Tracked changes read as accepted.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lxml import etree

from nanochain.loading.decoding import codec_of_code_page
from nanochain.loading.formats import InputFile
from nanochain.readers import flow, inline
from nanochain.readers.equations import office_math
from nanochain.readers.flow import LOWERED, PLAIN, RAISED, Block, HiddenContent, Notes, Style, join_blocks
from nanochain.readers.markup import Element
from nanochain.readers.numbering import bullet
from nanochain.readers.office import word_common
from nanochain.readers.office.word_common import NOT_CHOSEN, TWIPS, BlockStream, CellLayout, Fields
from nanochain.text.cleaning import clean_text

_TOKEN = re.compile(
    rb"\\(?P<word>[a-zA-Z]+)(?P<number>-?\d{1,10})? ?|\\'(?P<hex>[0-9a-fA-F]{2})|\\(?P<sign>.)"
    rb"|(?P<brace>[{}])|(?P<text>[^\\{}]+)",
    re.DOTALL,
)
_MORE_MARKUP = re.compile(rb"\s*(?:\\[a-z]|\{\\)")
_SIGNS = {b"~": "\xa0", b"_": "-"}
# The code page of each character set that a font can name.
_CODE_PAGES = {0: 1252, 161: 1253, 162: 1254, 163: 1258, 177: 1255, 178: 1256, 186: 1257, 204: 1251, 238: 1250}
_CODE_PAGES |= {128: 932, 129: 949, 134: 936, 136: 950, 222: 874, 77: 10000, 254: 437}  # East Asia, Macintosh and DOS
_SIGN_WORDS = {"line": "\n", "page": "\n", "tab": "\t", "emspace": " ", "enspace": " ", "emdash": "—", "endash": "–"}
_SIGN_WORDS |= {"bullet": "•", "lquote": "‘", "rquote": "’", "ldblquote": "“", "rdblquote": "”"}
_SWITCHES = {"b": "is_bold", "v": "is_hidden", "strike": "is_struck", "striked": "is_struck"}
_SCRIPTS = {"super": RAISED, "sub": LOWERED, "nosupersub": ""}
_MARGINS = {side + pages for side in ("header", "footer") for pages in ("", "l", "r", "f")}
_HEADER_TABLES = {"fonttbl", "colortbl", "stylesheet", "info", "listtable", "listoverridetable", "filetbl", "revtbl"}
_FONT_WORDS = {"fcharset", "fnil", "froman", "fswiss", "fmodern", "fscript", "fdecor", "ftech", "fbidi"}
_NOT_CONTENT = {*_HEADER_TABLES, "nonshppict", "nonesttables", "xe", "tc"}
_PICTURES = {"mmathPict", "shppict", "nonshppict", "pict"}  # An equation has one for programs that cannot draw it.
_KNOWN_OPTIONAL = {"shppict", "nesttableprops", "ud", "do", "dptxbxtext"}
_HTML_SIGNS = _SIGN_WORDS | {"par": "\n"}


class Word(NamedTuple):
    """A control word. A switch without a number is on."""

    name: str
    number: int = 1


@dataclass
class Group:
    """A group. Its text is a str where the file gives Unicode, and else bytes in the encoding of the font."""

    items: list["Group | Word | bytearray | str"] = field(default_factory=list)
    is_optional: bool = False  # A reader that does not know its name must skip it.
    fallback_length: int = 1  # how many characters follow each Unicode one, for older readers

    @property
    def name(self) -> str:
        """Its first control word, or else that of a header table, which some programs put after others."""
        for item in self.items:
            if isinstance(item, Word) and item.name in _HEADER_TABLES:
                return item.name
            if not isinstance(item, Word) and not (isinstance(item, bytearray) and item.isspace()):
                break
        return self.items[0].name if self.items and isinstance(self.items[0], Word) else ""

    def words(self) -> dict[str, int]:
        """The control words directly inside it."""
        return dict(item for item in self.items if isinstance(item, Word))

    def groups(self) -> list["Group"]:
        """The groups directly inside it."""
        return [item for item in self.items if isinstance(item, Group)]

    def find_all(self, name: str) -> Iterator["Group"]:
        """The groups of this name at any depth."""
        for group in self.groups():
            yield from [group] if group.name == name else group.find_all(name)

    def text_of(self, name: str, encoding: str = "latin-1") -> str:
        """The text of the groups of this name."""
        return "".join(group.text(encoding) for group in self.find_all(name))

    def text(self, encoding: str) -> str:
        """The text directly inside it."""
        return "".join(_decode(item, encoding) for item in self.items if isinstance(item, bytearray | str))


def _decode(text: bytearray | str, encoding: str) -> str:
    return text if isinstance(text, str) else text.decode(encoding, "replace")


def _read_fonts(root: Group) -> tuple[str, dict[int, tuple[str, str]]]:
    """The encoding of text whose font names none, then the name and the encoding of each font, by its number."""
    default = codec_of_code_page(root.words().get("ansicpg", 0)) or "cp1252"
    fonts: dict[int, tuple[str, str]] = {}
    for table in root.find_all("fonttbl"):
        _add_fonts(table, default, fonts)
    return default, fonts


def _add_fonts(table: Group, default: str, fonts: dict[int, tuple[str, str]]) -> None:
    number, encoding = 0, default
    for item in table.items:
        if isinstance(item, Group) and not item.is_optional:
            _add_fonts(item, default, fonts)
        elif isinstance(item, Word) and item.name == "f":
            number, encoding = item.number, default
        elif isinstance(item, Word) and item.name == "fcharset":
            encoding = codec_of_code_page(_CODE_PAGES.get(item.number, 0)) or default
        elif isinstance(item, bytearray) and item.strip():
            fonts.setdefault(number, (item.decode("latin-1").strip("; "), encoding))


def parse_rtf(data: bytes) -> Group:
    """The document's outermost group."""
    open_groups = [Group()]
    to_skip = 0
    token = _TOKEN.search(data, data.index(b"{") + 1)
    while token:
        group = open_groups[-1]
        position = token.end()
        text = b""
        if token["brace"] or token["word"]:
            to_skip = 0
        if token["brace"] == b"{":
            open_groups.append(Group(fallback_length=group.fallback_length))
            group.items.append(open_groups[-1])
        elif token["brace"]:
            if len(open_groups) > 1:
                open_groups.pop()
            elif not _MORE_MARKUP.match(data, position):
                break  # What follows the document is no part of it, unless a stray brace closed it early.
        elif token["word"]:
            word = Word(token["word"].decode(), int(token["number"] or 1))
            if word.name == "u":
                group.items.append(chr(word.number % 0x10000))
                to_skip = group.fallback_length
            elif word.name == "uc":
                group.fallback_length = max(0, word.number)
            elif word.name == "bin":
                position += max(0, word.number)
            else:
                group.items.append(word)
        elif token["sign"]:
            text = _add_sign(group, token["sign"])
        elif token["hex"]:
            text = bytes.fromhex(token["hex"].decode())
        else:
            text = token["text"].translate(None, b"\r\n\0")
        if text[to_skip:] and group.items and isinstance(group.items[-1], bytearray):
            group.items[-1] += text[to_skip:]  # One character may take several bytes.
        elif text[to_skip:]:
            group.items.append(bytearray(text[to_skip:]))
        to_skip = max(0, to_skip - len(text))
        token = _TOKEN.search(data, position)
    return open_groups[0]


def _add_sign(group: Group, sign: bytes) -> bytes:
    """Take the character after a backslash. Returns it if it is only escaped text."""
    if sign in b"\\{}":
        return sign
    if sign == b"*":
        group.is_optional = group.is_optional or not group.items
    elif sign in b"\r\n":
        group.items.append(Word("par"))
    elif sign in _SIGNS:
        group.items.append(_SIGNS[sign])
    return b""


@dataclass
class _State:
    """The settings that end with their group."""

    encoding: str
    style: Style = PLAIN
    is_deleted: bool = False
    in_table: bool = False
    heading_level: int = 0


def read_rtf(file: InputFile) -> str:
    """The text of a document."""
    with HiddenContent(file) as hidden:
        return _Document(parse_rtf(file.data), hidden).read()


class _Document:
    def __init__(self, root: Group, hidden: HiddenContent) -> None:
        self._root = root
        self._hidden = hidden
        self._fields = Fields()
        self._notes = Notes()
        self._stream = BlockStream(hidden, self._notes)
        self._margins: list[Block] = []
        self._label = ""  # the number or bullet of the current paragraph
        self._author = ""  # of the next comment
        self._row: list[CellLayout] = []
        self._row_words: dict[str, int] = {}  # the settings of the row, and of its next cell

        self._encoding, self._fonts = _read_fonts(root)
        self._default_font = root.words().get("deff", 0)
        self._heading_levels = {}
        for stylesheet in root.find_all("stylesheet"):
            for style in stylesheet.find_all("s"):
                self._heading_levels[style.words()["s"]] = word_common.heading_level(style.text("latin-1").strip("; "))

    def read(self) -> str:
        """The body, with each note after its paragraph, then the headers and footers."""
        state = _State(self._encoding)
        self._set_font(state, self._default_font)
        self._add_items(self._root, state)
        return flow.format_document(self._stream.finish(), self._margins)

    def _set_font(self, state: _State, number: int) -> None:
        name, state.encoding = self._fonts.get(number, ("", self._encoding))
        state.style = state.style._replace(font=name)
        if inline.is_symbol_font(name):
            state.encoding = "latin-1"

    def _add_items(self, group: Group, outer: _State) -> None:
        state = replace(outer)
        for item in group.items:
            if isinstance(item, Group):
                self._add_group(item, state)
            elif isinstance(item, Word):
                self._change_state(item, state)
                self._add_mark(item, state)
            else:
                self._add_text(_decode(item, state.encoding), state)

    def _add_text(self, text: str, state: _State) -> None:
        if not state.is_deleted:
            self._stream.paragraph.add(self._fields.shown(text), state.style)

    def _change_state(self, word: Word, state: _State) -> None:
        name, number = word
        if name in _SWITCHES:
            state.style = state.style._replace(**{_SWITCHES[name]: bool(number)})  # type: ignore[arg-type]
        elif name in _SCRIPTS:
            state.style = state.style._replace(script=_SCRIPTS[name])
        elif name == "f":
            self._set_font(state, number)
        elif name in ("deleted", "mvf"):
            state.is_deleted = bool(number)
        elif name == "plain":
            state.style = PLAIN
            state.is_deleted = False
            self._set_font(state, self._default_font)
        elif name == "pard":
            state.in_table = False
            state.heading_level = 0
        elif name == "intbl":
            state.in_table = True
        elif name == "s":
            state.heading_level = self._heading_levels.get(number, 0)
        elif name == "outlinelevel" and number < 9:
            state.heading_level = number + 1

    def _add_mark(self, word: Word, state: _State) -> None:
        """Act on a word that stands for a sign, ends a paragraph, or lays out a table."""
        name, number = word
        if name in _SIGN_WORDS:
            self._add_text(_SIGN_WORDS[name], replace(state, style=state.style._replace(font="")))
        elif name in ("par", "sect") and not state.is_deleted:
            self._stream.end_paragraph(self._take_prefix(state), in_table=state.in_table)
        elif name in ("nestcell", "nestrow"):
            self._stream.end_inner_cell(ends_row=name == "nestrow")
        elif name == "cell":
            self._stream.end_cell(self._take_prefix(state))
        elif name == "row":
            self._stream.end_row(self._row, is_header="trhdr" in self._row_words)
        elif name == "trowd":
            self._row, self._row_words = [], {}
        elif name in ("trleft", "trhdr", "clmrg", "clvmrg"):
            self._row_words[name] = number
        elif name == "cellx":
            words = self._row_words
            merges = bool(words.pop("clmrg", 0)), bool(words.pop("clvmrg", 0))
            self._row.append(CellLayout(words.get("trleft", 0), number, *merges))
            words["trleft"] = number

    def _take_prefix(self, state: _State) -> str:
        label, self._label = self._label, ""
        return inline.heading(state.heading_level) + label

    def _add_group(self, group: Group, state: _State) -> None:
        name = group.name
        if name in ("listtext", "pntext"):
            self._label = _list_label(join_blocks(self._blocks(group, state)))
        elif name in _MARGINS:
            self._margins += self._blocks(group, _State(self._encoding))
        elif name == "field":
            self._fields.begin(_form_value(group, state.encoding))
            self._add_items(group, state)
            self._add_text(self._fields.end(), replace(state, style=Style(is_hidden=state.style.is_hidden)))
        elif name == "fldinst":
            self._add_items(group, state)
            self._fields.separate()
        elif name == "atnauthor":
            self._author = group.text(self._encoding).strip()
        elif name == "annotation":
            self._notes.add_comment(self._author, self._blocks(group, _State(self._encoding)))
        elif name == "upr":  # the same text twice, the second time in Unicode
            for unicode_text in group.find_all("ud"):
                self._add_items(unicode_text, state)
        elif name in ("footnote", "mmath", "shp", "shpgrp", "pict", "object"):
            if not state.is_deleted and self._stream.paragraph.shows(state.style):
                self._add_object(group, state)
        elif name == "f" and not _FONT_WORDS.isdisjoint(group.words()) and group.text("latin-1").strip().endswith(";"):
            return  # a font that is declared outside the font table
        elif name in _KNOWN_OPTIONAL or not (group.is_optional or name in _NOT_CONTENT):
            self._add_items(group, state)

    def _add_object(self, group: Group, state: _State) -> None:
        paragraph = self._stream.paragraph
        if group.name == "footnote":
            kind = "endnote" if "ftnalt" in group.words() else "footnote"
            paragraph.add(self._notes.add_note(kind, self._blocks(group, _State(self._encoding))))
        elif group.name == "mmath":
            equation = office_math(_math_element(group, etree.Element("math"), self._encoding))
            paragraph.add_equation(equation.strip() or inline.EQUATION)
        elif group.name == "object":
            paragraph.add(inline.object_mark(group.text_of("objclass")))
        else:
            self._add_shape(group)

    def _add_shape(self, shape: Group, outer_size: tuple[float, ...] = ()) -> None:
        """Add the descriptions and the text boxes of a shape, and of any shapes inside it."""
        parts = shape.groups()
        settings = {part.text_of("sn"): part.text_of("sv", self._encoding) for part in parts if part.name == "sp"}
        if settings.get("fHidden") == "1" and self._hidden.leaves_out("some shapes"):
            return
        paragraph = self._stream.paragraph
        size = outer_size or _picture_size(shape, has_image="pib" in settings)
        if any(part.name == "picprop" for part in parts):  # That group has the description.
            self._add_shape(next(shape.find_all("picprop")), size)
            return
        paragraph.add_apart(inline.picture(settings.get("wzDescription", ""), *size))
        for part in parts:
            if part.name == "shptxt":
                paragraph.add_apart(join_blocks(self._blocks(part, _State(self._encoding)), "\n"), "\n")
            elif part.name not in ("sp", "shprslt"):  # The second repeats the shape for older programs.
                self._add_shape(part)

    def _blocks(self, group: Group, state: _State) -> list[Block]:
        """The blocks of a group that stands apart from the text around it."""
        outer = self._stream, self._label, self._fields
        self._stream, self._label, self._fields = BlockStream(self._hidden), "", Fields()
        self._add_items(group, state)
        blocks = self._stream.finish()
        self._stream, self._label, self._fields = outer
        return blocks


def _picture_size(shape: Group, *, has_image: bool) -> tuple[float, ...]:
    """The width and height in inches of a picture, or nothing for any other shape."""
    words = shape.words()
    if shape.name == "pict":
        sides = [("picwgoal", "picscalex"), ("pichgoal", "picscaley")]
        return tuple(words.get(length, 0) * words.get(scale, 100) / 100 / TWIPS for length, scale in sides)
    sides = [("shpleft", "shpright"), ("shptop", "shpbottom")] if has_image else []
    return tuple((words.get(end, 0) - words.get(start, 0)) / TWIPS for start, end in sides)


def _list_label(text: str) -> str:
    """RTF stores each item's label as it is shown."""
    if len(text) > 1 or (text.isalnum() and text != "o"):
        return text + " "
    return bullet(text)


def _form_value(field: Group, encoding: str) -> str:
    for form in field.find_all("formfield"):
        settings = form.words()
        for inner in form.groups():
            settings |= inner.words()
        chosen, default = settings.get("ffres", NOT_CHOSEN), settings.get("ffdefres", 0)
        choices = (entry.text(encoding) for entry in form.find_all("ffl"))
        return word_common.form_value(settings.get("fftype", 0), chosen, default, choices)
    return ""


def _math_element(group: Group, element: Element, encoding: str) -> Element:
    """Fill an element with the Office Math Markup that a group spells, in which `\\mnum` is <num>."""
    for item in group.items:
        if isinstance(item, bytearray | str):
            text = clean_text(_decode(item, encoding))
            etree.SubElement(element, "t").text = text
            element.set("val", text.strip())
        elif isinstance(item, Group) and item.name not in _PICTURES:
            names = [name for name in item.words() if name.startswith("m") and len(name) > 1]
            _math_element(item, etree.SubElement(element, names[0][1:]) if names else element, encoding)
    return element


def unwrap_html(rtf: bytes) -> str:
    """The HTML that Outlook wraps in RTF when it stores a mail's body ([MS-OXRTFEX]), or "" if there is none."""
    if b"\\fromhtml" not in rtf[:200]:
        return ""
    root = parse_rtf(rtf)
    default, fonts = _read_fonts(root)

    def pieces(group: Group, encoding: str, is_only_for_rtf: bool) -> Iterator[str]:
        for item in group.items:
            if isinstance(item, Group):
                if item.name == "htmltag":
                    yield from pieces(item, default, is_only_for_rtf=False)
                elif not item.is_optional and item.name not in _HEADER_TABLES:
                    yield from pieces(item, encoding, is_only_for_rtf)
            elif not isinstance(item, Word):
                if not is_only_for_rtf:
                    yield _decode(item, encoding)
            elif item.name == "htmlrtf":
                is_only_for_rtf = bool(item.number)
            elif item.name == "f":
                _, encoding = fonts.get(item.number, ("", default))
            elif not is_only_for_rtf:
                yield _HTML_SIGNS.get(item.name, "")

    return clean_text("".join(pieces(root, default, is_only_for_rtf=False)))
