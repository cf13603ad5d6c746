"""The syntax of RTF: groups in braces, which hold control words, text and other groups."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nanochain.loading.decoding import codec_of_code_page

_TOKEN = re.compile(
    rb"\\(?P<word>[a-zA-Z]+)(?P<number>-?\d{1,10})? ?|\\'(?P<hex>[0-9a-fA-F]{2})|\\(?P<sign>.)"
    rb"|(?P<brace>[{}])|(?P<text>[^\\{}]+)",
    re.DOTALL,
)
_SIGNS = {b"~": "\xa0", b"_": "-"}
# The code page of each character set that a font can name.
_CODE_PAGES = {
    0: 1252,
    77: 10000,
    128: 932,
    129: 949,
    134: 936,
    136: 950,
    161: 1253,
    162: 1254,
    163: 1258,
    177: 1255,
    178: 1256,
    186: 1257,
    204: 1251,
    222: 874,
    238: 1250,
    254: 437,
}
SIGN_WORDS = {
    "line": "\n",
    "page": "\n",
    "tab": "\t",
    "emdash": "—",
    "endash": "–",
    "bullet": "•",
    "lquote": "‘",
    "rquote": "’",
    "ldblquote": "“",
    "rdblquote": "”",
    "emspace": " ",
    "enspace": " ",
}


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
        """Its first control word."""
        if self.items and isinstance(self.items[0], Word):
            return self.items[0].name
        return ""

    def words(self) -> dict[str, int]:
        """The control words directly inside it."""
        return dict(item for item in self.items if isinstance(item, Word))

    def find_all(self, name: str) -> Iterator["Group"]:
        """The groups of this name at any depth."""
        for item in self.items:
            if isinstance(item, Group) and item.name == name:
                yield item
            elif isinstance(item, Group):
                yield from item.find_all(name)

    def text(self, encoding: str) -> str:
        """The text directly inside it."""
        return "".join(decode_text(item, encoding) for item in self.items if isinstance(item, bytearray | str))


def decode_text(text: bytearray | str, encoding: str) -> str:
    """One of a group's texts."""
    if isinstance(text, str):
        return text
    return text.decode(encoding, "replace")


def default_encoding(root: Group) -> str:
    """The encoding of text whose font names none."""
    return codec_of_code_page(root.words().get("ansicpg", 0)) or "cp1252"


def read_fonts(root: Group) -> dict[int, tuple[str, str]]:
    """The name and the encoding of each of a document's fonts, by its number."""
    fonts: dict[int, tuple[str, str]] = {}
    for table in root.find_all("fonttbl"):
        _add_fonts(table, default_encoding(root), fonts)
    return fonts


def _add_fonts(table: Group, default: str, fonts: dict[int, tuple[str, str]]) -> None:
    number = 0
    encoding = default
    for item in table.items:
        if isinstance(item, Group) and not item.is_optional:
            _add_fonts(item, default, fonts)
        elif isinstance(item, Word) and item.name == "f":
            number = item.number
            encoding = default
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
        if token["brace"] == b"{":
            open_groups.append(Group(fallback_length=group.fallback_length))
            group.items.append(open_groups[-1])
            to_skip = 0
        elif token["brace"]:
            if len(open_groups) > 1:
                open_groups.pop()
            to_skip = 0
        elif token["word"]:
            word = Word(token["word"].decode(), int(token["number"] or 1))
            to_skip = 0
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
        _add_bytes(group, text[to_skip:])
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


def _add_bytes(group: Group, text: bytes) -> None:
    """Neighbouring bytes are joined, since one character may take several."""
    if not text:
        return
    if group.items and isinstance(group.items[-1], bytearray):
        group.items[-1] += text
    else:
        group.items.append(bytearray(text))
