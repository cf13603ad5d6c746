"""The binary container of Office 97-2003 and Outlook, and the records that its drawings are made of."""

import struct
from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple

import olefile

from nanochain.readers.inline import picture

_CONTAINER = 0xF
GROUP = 0xF003  # kinds of record
SHAPE = 0xF004
_FLAGS_PROPERTY = 0x3BF
_HIDDEN = 0x20002  # the flag, and the bit that says it is in use
_PROPERTY_TABLES = (0xF00B, 0xF122)
_IMAGE_PROPERTY = 0x104
_DESCRIPTION_PROPERTY = 0x381


class CompoundFile:
    """Named streams of bytes, in folders."""

    def __init__(self, data: bytes) -> None:
        self._file = olefile.OleFileIO(BytesIO(data))

    def __contains__(self, path: str) -> bool:
        return bool(self._file.exists(path))

    def read(self, path: str) -> bytes:
        """A stream's bytes, or none if it is missing."""
        return bytes(self._file.openstream(path).read()) if path in self else b""


class Cursor:
    """Reads little-endian values one after another."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position

    def take(self, count: int) -> bytes:
        """The next bytes."""
        self.position += count
        return self.data[self.position - count : self.position]

    def number(self, size: int) -> int:
        """The next unsigned number of this many bytes. It is 0 past the end."""
        return int.from_bytes(self.take(size), "little")

    def items(self, size: int, unit: int = 1) -> Iterator[bytes]:
        """The remaining items. Each follows its length, a number of `size` bytes that counts `unit` bytes."""
        while self.has_more():
            yield self.take(unit * self.number(size))

    def has_more(self) -> bool:
        """Whether any bytes are left."""
        return self.position < len(self.data)


def number_at(data: bytes, position: int, size: int) -> int:
    """An unsigned little-endian number. It is 0 past the end."""
    return int.from_bytes(data[position : position + size], "little")


def utf16(data: bytes) -> str:
    """UTF-16 text, up to any NUL that ends it."""
    return data.decode("utf-16-le", "replace").rstrip("\0")


def code_units(data: bytes) -> str:
    """UTF-16 text with one character for every two bytes, as offsets count. clean_text later joins the pairs."""
    return "".join(map(chr, struct.unpack_from(f"<{len(data) // 2}H", data)))


class Record(NamedTuple):
    """A record of a drawing or a deck. A container's data is more records."""

    kind: int
    instance: int
    is_container: bool
    data: bytes

    def children(self) -> list["Record"]:
        """The records directly inside this one."""
        return list(records(self.data))

    def find_all(self, kind: int) -> Iterator["Record"]:
        """The records of a kind, at any depth."""
        for child in records(self.data):
            if child.kind == kind:
                yield child
            elif child.is_container:
                yield from child.find_all(kind)

    def find(self, kind: int) -> "Record":
        """The first record of a kind at any depth, or an empty one."""
        return next(self.find_all(kind), MISSING)


MISSING = Record(0, 0, False, b"")


def records(data: bytes, position: int = 0) -> Iterator[Record]:
    """The records that follow one another from a position."""
    while position + 8 <= len(data):
        flags, kind, size = struct.unpack_from("<HHI", data, position)
        position += 8 + size
        yield Record(kind, flags >> 4, flags & 0xF == _CONTAINER, data[position - size : position])


def shape_properties(shape: Record) -> dict[int, bytes]:
    """A shape's properties by number. Long values, such as texts, are stored after the table of short ones."""
    properties = {}
    for table in shape.children():
        if table.kind not in _PROPERTY_TABLES:
            continue
        entries = Cursor(table.data)
        long_values = Cursor(table.data, 6 * table.instance)
        for _ in range(table.instance):
            key = entries.number(2)
            value = entries.take(4)
            if key & 0x8000:
                value = long_values.take(number_at(value, 0, 4))
            properties[key & 0x3FFF] = value
    return properties


def picture_of(shape: Record, width: float, height: float) -> str:
    """The mark of a shape of this size in inches, if it has a description or an image."""
    properties = shape_properties(shape)
    size = (width, height) if _IMAGE_PROPERTY in properties else ()
    return picture(utf16(properties.get(_DESCRIPTION_PROPERTY, b"")), *size)


def is_hidden_shape(shape: Record) -> bool:
    """Whether a shape is hidden. A group is hidden if its first shape is."""
    flags = number_at(shape_properties(shape).get(_FLAGS_PROPERTY, b""), 0, 4)
    return flags & _HIDDEN == _HIDDEN
