"""Office files. The content chooses the reader, since programs save web pages as .doc and plain tables as .xls."""

import re
from collections.abc import Callable

from nanochain.errors import InputError
from nanochain.loading.formats import InputFile, NoTextError
from nanochain.readers.inline import EQUATION, OBJECT
from nanochain.readers.markup import Package, needs_password

_ZIP = b"PK"
_COMPOUND_FILE = bytes.fromhex("d0cf11e0")
_EXCEL_4 = (b"\x09\x00", b"\x09\x02", b"\x09\x04")
_ROOT_ELEMENT = re.compile(rb"<(?:\w+:)?(document|workbook|presentation)[\s>]")
_MAIL_HEADER = re.compile(rb"^MIME-Version:", re.IGNORECASE | re.MULTILINE)
_HTML = re.compile(rb"<(?:!doctype html|html|body|table|div|p)[\s>]", re.IGNORECASE)


def read(file: InputFile) -> str | list[str]:
    content = read_by_content(file)
    _report_unread_objects(file, content)
    return content


def read_by_content(file: InputFile) -> str | list[str]:
    """The text or the pages of a file, whatever its name."""
    if file.data.startswith(_ZIP):
        return _read_package(file)
    if file.data.startswith(_COMPOUND_FILE):
        return _read_compound_file(file)
    if file.data.startswith(_EXCEL_4):
        from nanochain.readers.office.legacy_workbook import read_legacy_workbook

        return read_legacy_workbook(file)
    return _read_text_in_disguise(file)


def _read_package(file: InputFile) -> str | list[str]:
    from nanochain.readers.office import opendocument, slides, word, workbook

    package = Package(file)
    content: str | list[str] | None = None
    if "content.xml" in package:
        content = opendocument.read_opendocument(file, package)
    readers: dict[bytes, Callable[[InputFile, Package, str], str | list[str]]] = {
        b"document": word.read_word,
        b"workbook": workbook.read_workbook,
        b"presentation": slides.read_slides,
    }
    for part in package.linked("", "officeDocument")[:1]:
        root = _ROOT_ELEMENT.search(package.read(part)[:4096].replace(b"\0", b""))
        if root:
            content = readers[root[1]](file, package, part)
    if content is None:
        raise _unknown_format(file)
    if not any(content) and package.has_pictures():
        raise NoTextError(f"{file.name} holds only pictures. Save it as a PDF, whose pages can be read with OCR.")
    return content


def _read_compound_file(file: InputFile) -> str | list[str]:
    from nanochain.readers.compound import CompoundFile

    streams = CompoundFile(file.data)
    if "EncryptedPackage" in streams:
        raise needs_password(file)
    if "WordDocument" in streams:
        from nanochain.readers.office.legacy_word import read_legacy_word

        return read_legacy_word(file, streams)
    if "PowerPoint Document" in streams:
        from nanochain.readers.office.legacy_slides import read_legacy_slides

        return read_legacy_slides(file, streams)
    if "Workbook" in streams or "Book" in streams:
        from nanochain.readers.office.legacy_workbook import read_legacy_workbook

        return read_legacy_workbook(file)
    raise _unknown_format(file)


def _read_text_in_disguise(file: InputFile) -> str:
    from nanochain.readers import html, mail, plain
    from nanochain.readers.office import rtf, xml_workbook
    from nanochain.readers.tables import delimited

    opening = file.data[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if opening.startswith(b"{\\rtf"):
        return rtf.read_rtf(file)
    if opening.startswith(b"<") and b"<Workbook" in opening:
        return xml_workbook.read_xml_workbook(file)
    if opening.startswith(b"<") and _HTML.search(opening):
        return html.read(file)
    if _MAIL_HEADER.search(opening):
        return mail.read_web_archive(file)
    if not opening.startswith((b"<", b"%PDF")):
        if file.name.lower().endswith(".xls"):
            return delimited.read(file)
        if file.name.lower().endswith((".doc", ".rtf")):
            return plain.read(file)
    raise _unknown_format(file)


def _unknown_format(file: InputFile) -> InputError:
    if not file.data:
        return InputError(f"Cannot read {file.name}: it has 0 bytes. Copy or download it again.")
    return InputError(f"Cannot read {file.name}: it is damaged, or not an office file. Open it and save it again.")


def _report_unread_objects(file: InputFile, content: str | list[str]) -> None:
    """Tell the user if a file has the marks of objects that only other programs can draw."""
    text = content
    if isinstance(content, list):
        text = "".join(content)
    if EQUATION in text:
        file.report(
            f"{file.name} has equations that are embedded objects, which read as {EQUATION}. "
            "Convert them to Office equations, and save the file as .docx or .pptx."
        )
    if OBJECT in text:
        file.report(
            f"{file.name} has embedded objects, such as worksheets, which read as {OBJECT}. "
            "Save each as a file of its own, or save the document as a PDF."
        )
