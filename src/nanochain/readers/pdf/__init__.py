"""PDF files, read by PDFium a range of pages at a time, so that several workers can share one file."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pypdfium2 import PdfDocument, PdfiumError, PdfPage, raw

from nanochain._core.forks import ForkSafeLock
from nanochain.errors import InputError
from nanochain.readers.pdf.hyphens import LINE_END_HYPHEN, PROBABLY_TYPED_HYPHEN
from nanochain.readers.pdf.page import read_page

if TYPE_CHECKING:
    from PIL.Image import Image

    from nanochain.readers.pdf.annotations import AnnotationReader, Annotations

MAX_PAGES = 50_000

_PDFIUM = ForkSafeLock()  # PDFium is not thread-safe, even across files. This matters where there are no workers.
_WITHOUT_TEXT = {raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_UNKNOWN}
# Browsers and word processors, which break no words unless they are told to.
_KEEPS_WORDS_WHOLE = re.compile("Skia|Microsoft|Office|Qt|WeasyPrint")
_MAX_SCALE = 200 / 72  # 200 dots an inch


class PdfPart(NamedTuple):
    """The text of some pages. `Parsed` describes the other fields."""

    pages: list[str]
    scans: list[int]
    incomplete: list[int]
    page_count: int


def read_pages(
    content: Path | bytes, name: str, indexes: range, hidden: bool, report: Callable[[str], None]
) -> PdfPart:
    """Read those of these pages that exist.

    Args:
        content: The file's path or bytes.
        name: The file's source, for messages.
        indexes: The pages, counted from 0.
        hidden: Whether to read hidden text, form fields and notes.
        report: Takes a sentence about something that was left out.
    """
    with _open(content, name) as pdf, closing(_LazyAnnotations(content, name, hidden, report)) as annotations:
        part = PdfPart([], [], [], len(pdf))
        if part.page_count > MAX_PAGES:
            raise InputError(f"{name} has over the limit of {MAX_PAGES:,} pages. Split the file.")
        if indexes.start == 0 and pdf.count_attachments():
            report(f"The files attached to {name} are left out. Save them beside it to read them.")
        keeps_words_whole = _KEEPS_WORDS_WHOLE.search(_producer(pdf)) is not None
        for index in range(indexes.start, min(indexes.stop, part.page_count)):
            try:
                page = pdf[index]
            except PdfiumError:
                if part.page_count == 1:
                    raise
                report(f"Page {index + 1} of {name} is left out, as it is damaged.")
                part.pages.append("")
                continue
            with closing(page):
                text, is_scan, is_incomplete, has_hidden_text = read_page(page, annotations.read(page, index), hidden)
            if has_hidden_text:
                report(f"Text of {name} that is off the page or blacked out is left out. Pass hidden=True to read it.")
            if keeps_words_whole:
                text = text.replace(LINE_END_HYPHEN, PROBABLY_TYPED_HYPHEN)
            part.pages.append(text)
            if is_scan:
                part.scans.append(index)
            if is_incomplete:
                part.incomplete.append(index)
    return part


def render_page(content: Path | bytes, name: str, index: int, longest_side: int) -> "Image":
    """A picture of one page, at most this many pixels wide and high."""
    with _open(content, name) as pdf, closing(pdf[index]) as page:
        scale = min(longest_side / max(page.get_size()), _MAX_SCALE)
        picture: Image = page.render(scale=scale).to_pil().convert("RGB")
    return picture


@contextmanager
def _open(content: Path | bytes, name: str) -> Iterator[PdfDocument]:
    with _PDFIUM:
        try:
            pdf = PdfDocument(content)
        except PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise InputError(f"Cannot read {name}: it needs a password. Save a copy without one.") from None
            if error.err_code == raw.FPDF_ERR_FILE:
                raise InputError(f"Cannot open {name}. Check its permissions.") from None
            raise InputError(f"Cannot read {name}: it is damaged, or not a PDF. Open it and save it again.") from None
        with pdf:
            if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
                raise InputError(f"Cannot read {name}: it is an XFA form. Print it to PDF from Adobe Reader.")
            yield pdf


class _LazyAnnotations:
    """Opens the file with pypdf only once a page has annotations, which few do."""

    def __init__(self, content: Path | bytes, name: str, hidden: bool, report: Callable[[str], None]) -> None:
        self._content = content
        self._name = name
        self._hidden = hidden
        self._report = report
        self._files = ExitStack()
        self._reader: AnnotationReader | None = None

    def read(self, page: PdfPage, index: int) -> "Annotations | None":
        kinds = {_annotation_kind(page, number) for number in range(raw.FPDFPage_GetAnnotCount(page))}
        if kinds <= _WITHOUT_TEXT:
            return None
        try:
            annotations = self._open().read(index)
        except MemoryError:
            raise
        except Exception as error:  # The page's own text is still worth having.
            self._report(f"Some form fields and notes of {self._name} are left out, as they are damaged: {error}")
            return None
        if annotations.hidden_count:
            self._report(f"Hidden form fields and notes of {self._name} are left out. Pass hidden=True to read them.")
        return annotations

    def close(self) -> None:
        self._files.close()

    def _open(self) -> "AnnotationReader":
        from nanochain.readers.pdf.annotations import AnnotationReader

        if self._reader is None:
            file = BytesIO(self._content) if isinstance(self._content, bytes) else self._content.open("rb")
            self._reader = AnnotationReader(self._files.enter_context(file), self._hidden)
        return self._reader


def _producer(pdf: PdfDocument) -> str:
    try:
        return str(pdf.get_metadata_value("Producer"))
    except UnicodeError:
        return ""


def _annotation_kind(page: PdfPage, index: int) -> int:
    annotation = raw.FPDFPage_GetAnnot(page, index)
    kind: int = raw.FPDFAnnot_GetSubtype(annotation)
    raw.FPDFPage_CloseAnnot(annotation)
    return kind
