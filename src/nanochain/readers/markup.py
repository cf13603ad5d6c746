"""Parsing XML safely, and the zip packages of XML that office files and e-books are."""

import posixpath
import re
from io import BytesIO
from typing import NamedTuple
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree

from nanochain.errors import InputError
from nanochain.loading.formats import InputFile

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_MARKUP_BYTES = 250_000_000  # Parsed XML takes about ten times its size in memory.

Element = etree._Element
RELATIONSHIP = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"

# Strict Open XML is the ordinary format under other namespaces.
_STRICT_NAMESPACE = re.compile(rb"""(?<==["'])http://purl\.oclc\.org/ooxml/(\w+)/""")
_ORDINARY_NAMESPACE = rb"http://schemas.openxmlformats.org/\1/2006/"


def parse_xml(data: bytes, *, recover: bool = False) -> Element:
    """The root of an XML document. Nothing outside the document is ever opened."""
    parser = etree.XMLParser(resolve_entities="internal", remove_comments=True, remove_pis=True, recover=recover)
    return etree.fromstring(data, parser)


def local_name(element: Element) -> str:
    """An element's tag without its namespace."""
    return str(element.tag).rpartition("}")[2]


def attribute(parent: Element | None, path: str, name: str, default: str = "") -> str:
    """An attribute of the first element at a path, or the default if any of them is missing."""
    element = None if parent is None else parent.find(path)
    return default if element is None else element.get(name, default)


def integer(text: str | None, default: int = 0) -> int:
    """A whole number from an attribute, or the default if it is missing or is no number."""
    try:
        return int(text or "")
    except ValueError:
        return default


def is_true(text: str | None) -> bool:
    """Whether an attribute is switched on."""
    return text in ("1", "true", "on")


def all_text(element: Element) -> str:
    """All the text inside an element."""
    return etree.tostring(element, method="text", encoding="unicode", with_tail=False)


def needs_password(file: InputFile) -> InputError:
    """The error for an encrypted file."""
    return InputError(f"Cannot read {file.name}: it needs a password. Save a copy without one.")


class Link(NamedTuple):
    """A relationship between two parts of an Open XML package, such as a "slide" and its path."""

    kind: str
    path: str


class Package:
    """A zip file of parts. Names match in any letter case, and a link to a missing part is no error."""

    def __init__(self, file: InputFile) -> None:
        self._zip = ZipFile(BytesIO(file.data))
        self._entries = {entry.filename.replace("\\", "/").lower(): entry for entry in self._zip.infolist()}
        # zipfile holds each entry to its stated size.
        unpacked = sum(entry.file_size for entry in self._entries.values())
        markup = sum(entry.file_size for path, entry in self._entries.items() if path.endswith((".xml", ".rels")))
        for size, limit, what in [(unpacked, MAX_UNPACKED_BYTES, "in all"), (markup, MAX_MARKUP_BYTES, "of XML")]:
            if size > limit:
                raise InputError(f"{file.name} unpacks to over the limit of {limit // 10**6} MB {what}. Split it.")

    def __contains__(self, path: str) -> bool:
        return path.lower() in self._entries

    def has_pictures(self) -> bool:
        """Whether the document has any pictures in it."""
        return any("media/" in path or path.startswith("pictures/") for path in self._entries)

    def read(self, path: str) -> bytes:
        """The bytes of a part."""
        return self._zip.read(self._entries[path.lower()])

    def markup(self, path: str) -> bytes:
        """The bytes of an XML part, in the ordinary namespaces."""
        data = self.read(path)
        return _STRICT_NAMESPACE.sub(_ORDINARY_NAMESPACE, data) if b"purl.oclc.org/ooxml" in data else data

    def xml(self, path: str) -> Element:
        """The root of an XML part."""
        return parse_xml(self.markup(path))

    def resolve(self, part: str, target: str) -> str:
        """The path of the part that another one refers to."""
        path = posixpath.join("/", posixpath.dirname(part), target.replace("\\", "/"))
        path = posixpath.normpath(path).lstrip("/")
        return path if path in self else unquote(path)

    def links(self, part: str) -> dict[str, Link]:
        """A part's links to other parts that exist, by their ids. The package's own are those of the part ""."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        if listing not in self:
            return {}
        links = {}
        for link in parse_xml(self.read(listing), recover=True):
            path = self.resolve(part, link.get("Target", ""))
            if link.get("TargetMode") != "External" and path in self:
                links[link.get("Id", "")] = Link(link.get("Type", "").rpartition("/")[2], path)
        return links

    def linked(self, part: str, *kinds: str) -> list[str]:
        """The paths of the parts of these kinds that a part links to."""
        return [link.path for link in self.links(part).values() if link.kind in kinds]

    def linked_xml(self, part: str, *kinds: str) -> Element:
        """The root of the first part of these kinds that a part links to, or an empty element if there is none."""
        for path in self.linked(part, *kinds):
            return self.xml(path)
        return etree.Element("missing")
