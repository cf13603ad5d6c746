"""Office files. The content chooses the reader, since programs save web pages as .doc and plain tables as .xls."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from nanochain.errors import InputError
from nanochain.loading.decoding import markup_charset
from nanochain.loading.formats import InputFile, NoTextError, extension
from nanochain.readers.flow import HiddenContent
from nanochain.readers.inline import EQUATION, OBJECT, PICTURE
from nanochain.readers.markup import Package, needs_password
from nanochain.readers.office.sheets import Sheet, format_workbook, workbook_tables
from nanochain.readers.tables import delimited, sheet_tables
from nanochain.readers.tables.grid import Cell, place_cells
from nanochain.readers.tables.headers import Table

_ZIP = b"PK"
_COMPOUND_FILE = bytes.fromhex("d0cf11e0")
_EXCEL_4 = (b"\x09\x00", b"\x09\x02", b"\x09\x04")
_OLD_FORMATS = {
    (b"\xdb\xa5", b"\x9b\xa5", b"\x9c\xa5"): "from Word 2 or earlier",
    (b"\x31\xbe", b"\x32\xbe"): "from Word for DOS or Windows Write",
    (b"\xfe\x37", b"\xfe\x34", b"\xfe\x32"): "from Word 5 for the Macintosh or earlier",
    (b"\xffWPC",): "from WordPerfect",
    (b"\0\0\x02\0", b"\0\0\x1a\0"): "from Lotus 1-2-3",
    (b"\xed\xde\xad\x0b", b"\x0b\xad\xde\xed"): "from PowerPoint 3 or earlier",
}
_ROOT_ELEMENT = re.compile(rb"<(?:\w+:)?(document|workbook|presentation)[\s>]")
_UNREAD = {
    EQUATION: ("equations that are embedded objects", "Convert them to Office equations, and save as .docx or .pptx."),
    OBJECT: ("embedded objects, such as worksheets", "Save each as a file of its own, or save the document as a PDF."),
}
_DISGUISES = {
    "rtf": rb"{\\rtf",
    "pdf": rb"%PDF",
    "excel xml": rb"(?=<).*<(?:\w+:)?Workbook\b",
    "word xml": rb"(?=<).*<\w+:(?:wordDocument|package)\s",
    "html": rb"(?=<).*<(?:!doctype html|html|body|table|div|p)[\s>]",
    "web archive": rb"(?:.*\n)?MIME-Version:",
    "other xml": rb"<",
}

Content = str | list[str] | Iterator[Sheet]  # a text, pages or sheets


def read(file: InputFile) -> str | list[str]:
    content = read_by_content(file)
    text = "".join(content)
    for mark, (what, remedy) in _UNREAD.items():
        if mark in text:
            file.report(f"{file.name} has {what}, which read as {mark}. {remedy}")
    return content


def read_by_content(file: InputFile) -> str | list[str]:
    """The text or the pages of a file, whatever its name."""
    content = _open(file)
    if isinstance(content, Iterator):
        content = format_workbook(content, abridge=file.abridge_tables)
    has_only_pictures = not "".join(content).replace(PICTURE, "").strip()
    if has_only_pictures and (any(content) or (file.data.startswith(_ZIP) and Package(file).has_pictures())):
        raise NoTextError(f"{file.name} holds only pictures. Save it as a PDF, whose pages can be read with OCR.")
    return content


def read_tables(file: InputFile) -> Iterator[Table]:
    """The tables of a workbook as data, even if it is CSV or a web page under a workbook's name."""
    from nanochain.readers import html

    disguise = _disguise(file)
    if disguise == "csv":
        with delimited.Delimited(file) as opened:
            yield from opened.tables(opened.rows())
    elif disguise == "html":
        found: list[list[list[Cell]]] = []
        html.html_to_text(file.text(markup_charset(file.data)), HiddenContent(file), tables=found)
        yield from (part for cells in found for part in sheet_tables(place_cells(cells)) if isinstance(part, Table))
    elif isinstance(content := _open(file), Iterator):
        yield from workbook_tables(content)


def _open(file: InputFile) -> Content:
    if file.data.startswith(_ZIP):
        return _read_package(file)
    if file.data.startswith((_COMPOUND_FILE, *_EXCEL_4)):
        return _read_binary(file)
    for signatures, origin in _OLD_FORMATS.items():
        if file.data.startswith(signatures):
            raise _too_old(file, origin)
    return _read_text_in_disguise(file)


def _read_package(file: InputFile) -> Content:
    from nanochain.readers.office import opendocument, slides, word, workbook

    package = Package(file)
    if "content.xml" in package:
        return opendocument.read_opendocument(file, package)
    readers: dict[bytes, Callable[[InputFile, Package, str], Content]] = {
        b"document": word.read_word,
        b"workbook": workbook.read_workbook,
        b"presentation": slides.read_slides,
    }
    for part in package.linked("", "officeDocument")[:1]:
        root = _ROOT_ELEMENT.search(package.read(part)[:4096].replace(b"\0", b""))
        if root:
            return readers[root[1]](file, package, part)
        if part.endswith(".bin"):
            raise InputError(f"Cannot read {file.name}: it is a binary workbook (.xlsb). Save it as .xlsx.")
    raise _unknown_format(file)


def _read_binary(file: InputFile) -> Content:
    from nanochain.readers.compound import CompoundFile
    from nanochain.readers.office import legacy_slides, legacy_word, legacy_workbook

    if file.data.startswith(_EXCEL_4):
        return legacy_workbook.read_legacy_workbook(file)
    streams = CompoundFile(file.data)
    if "EncryptedPackage" in streams:
        raise needs_password(file)
    if "WordDocument" in streams:
        return legacy_word.read_legacy_word(file, streams)
    if "PP40" in streams or ("PersistentStorage Directory" in streams and legacy_slides.DUAL_STORAGE not in streams):
        raise _too_old(file, "from PowerPoint 4" if "PP40" in streams else "from PowerPoint 95")
    if "MatOST" in streams or "NativeContent_MAIN" in streams:
        raise _too_old(file, "from Works or Quattro Pro")
    if "PowerPoint Document" in streams:
        return legacy_slides.read_legacy_slides(file, streams)
    if "Workbook" in streams or "Book" in streams:
        return legacy_workbook.read_legacy_workbook(file)
    raise _unknown_format(file)


def _disguise(file: InputFile) -> str:
    """The format of a file that is text under an Office name, or "" for any other."""
    opening = file.data[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if file.data.startswith((_ZIP, _COMPOUND_FILE, *_EXCEL_4)):
        return ""
    for name, pattern in _DISGUISES.items():
        if re.match(pattern, opening, re.IGNORECASE | re.DOTALL):
            return name
    return {".xls": "csv", ".doc": "plain", ".rtf": "plain"}.get(extension(file.name), "")


def _read_text_in_disguise(file: InputFile) -> Content:
    from nanochain.readers import html, mail, plain
    from nanochain.readers.office import rtf, word, xml_workbook

    readers: dict[str, Callable[[InputFile], Content]] = {
        "rtf": rtf.read_rtf,
        "excel xml": xml_workbook.read_xml_workbook,
        "word xml": lambda file: _read_package(replace(file, content=word.xml_as_docx(file.data))),
        "html": html.read,
        "web archive": mail.read_web_archive,
        "csv": delimited.read,
        "plain": plain.read,
    }
    disguise = _disguise(file)
    if disguise == "pdf":
        raise InputError(f"Cannot read {file.name}: it is a PDF. Give it the extension .pdf.")
    if disguise not in readers:
        raise _unknown_format(file)
    return readers[disguise](file)


def _too_old(file: InputFile, origin: str) -> InputError:
    return InputError(f"Cannot read {file.name}: it is in an old format, {origin}. Save it as .docx, .xlsx or .pptx.")


def _unknown_format(file: InputFile) -> InputError:
    if not file.data:
        return InputError(f"Cannot read {file.name}: it has 0 bytes. Copy or download it again.")
    return InputError(f"Cannot read {file.name}: it is damaged, or not an office file. Open it and save it again.")
