"""PDF files, read by PDFium a range of pages at a time, so that several workers can share one file."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from io import BytesIO
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from pypdfium2 import PdfDocument, PdfiumError, PdfPage, raw

from nanochain._core.forks import ForkSafeLock
from nanochain.errors import InputError
from nanochain.loading.formats import InputFile
from nanochain.readers.pdf.annotations import AnnotationReader
from nanochain.readers.pdf.page import Page
from nanochain.readers.pdf.segments import Segment
from nanochain.readers.pdf.spelling import LINE_END_HYPHEN, PROBABLY_TYPED_HYPHEN, plain_characters

MAX_PAGES = 50_000
MAX_HEADINGS = 10_000

_PDFIUM = ForkSafeLock()  # PDFium is not thread-safe, even across files. This matters where there are no workers.
# Browsers and word processors, which break no words unless they are told to.
_KEEPS_WORDS_WHOLE = re.compile("Skia|Microsoft|Office|Qt|WeasyPrint")
# What programs put in place of a title: one word, a file's name, or their own.
_DEFAULT_TITLE = re.compile(r"^\S*$|\.[a-z]{3,4}\b|^Microsoft \w+ - |^PowerPoint|^Untitled")
_LARGER = 1.08  # times the size of the body text
_LONGEST_HEADING = 120  # characters


class PdfPart(NamedTuple):
    """The text of some pages, and the file's title if they include the first. `Parsed` describes the other fields."""

    pages: list[str]
    scans: list[int]
    incomplete: list[int]
    page_count: int
    title: str


class Heading(NamedTuple):
    """A heading or a bookmark. Pages and levels count from 1."""

    page: int
    level: int
    text: str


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
    pages, scans, incomplete = [], [], []
    title = ""
    file = BytesIO(content) if isinstance(content, bytes) else content.open("rb")
    with file, open_pdf(content, name) as pdf:
        annotations = AnnotationReader(file, name, hidden, report)
        if indexes.start == 0 and pdf.count_attachments():
            report(f"The files attached to {name} are left out. Save them beside it to read them.")
        keeps_words_whole = _KEEPS_WORDS_WHOLE.search(_metadata(pdf, "Producer")) is not None
        for index, source in _each_page(pdf, indexes):
            if source is None:
                report(f"Page {index + 1} of {name} is left out, as it is damaged.")
                pages.append("")
                continue
            page = Page(source, hidden, partial(annotations.read, index))
            if page.has_hidden_text:
                report(f"Text of {name} that does not show on the page is left out. Pass hidden=True to read it.")
            if index == 0:
                title = _title(_metadata(pdf, "Title"), page.segments)
            text = page.text()
            pages.append(text.replace(LINE_END_HYPHEN, PROBABLY_TYPED_HYPHEN) if keeps_words_whole else text)
            if page.is_scan:
                scans.append(index)
            elif page.is_incomplete:
                incomplete.append(index)
        return PdfPart(pages, scans, incomplete, len(pdf), title)


def read_headings(file: InputFile) -> list[Heading]:
    """A PDF's bookmarks, or else the lines that are set larger or bolder than its body text."""
    with open_pdf(file.data, file.name) as pdf:
        bookmarks = []
        for bookmark in islice(pdf.get_toc(), MAX_HEADINGS):
            target = bookmark.get_dest()
            index = target.get_index() if target else None
            if index is not None:
                bookmarks.append(Heading(index + 1, bookmark.level + 1, _one_line(bookmark.get_title())))
        return bookmarks or _prominent_lines(pdf, file.options.hidden)[:MAX_HEADINGS]


@contextmanager
def open_pdf(content: Path | bytes, name: str) -> Iterator[PdfDocument]:
    """The open file, for this thread alone."""
    with _PDFIUM:
        try:
            pdf = PdfDocument(content)
        except PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise InputError(f"Cannot read {name}: it needs a password. Save a copy without one.") from None
            raise InputError(f"Cannot read {name}: it is damaged, or not a PDF. Open it and save it again.") from None
        with pdf:
            if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
                raise InputError(f"Cannot read {name}: it is an XFA form. Print it to PDF from Adobe Reader.")
            if len(pdf) > MAX_PAGES:
                raise InputError(f"{name} has over the limit of {MAX_PAGES:,} pages. Split the file.")
            yield pdf


def _each_page(pdf: PdfDocument, indexes: range) -> Iterator[tuple[int, PdfPage | None]]:
    """Each page with its index, open until the next is taken. None stands for a damaged page."""
    for index in range(len(pdf))[indexes.start : indexes.stop]:
        try:
            page = pdf[index]
        except PdfiumError:
            if len(pdf) == 1:
                raise
            yield index, None
            continue
        with closing(page):
            yield index, page


def _title(declared: str, first_page: list[Segment]) -> str:
    """The title in a file's properties, or else the large print of its first page, largest first."""
    declared = _one_line(declared)
    opening = _one_line(" ".join(segment.text for segment in first_page[:9]))
    if not _DEFAULT_TITLE.search(declared) and not opening.startswith(declared):  # Some programs copy the first lines.
        return declared
    body_size = _body_size(first_page)
    large = [segment for segment in first_page if segment.size > _LARGER * body_size and len(segment.text) > 2]
    large.sort(key=_size, reverse=True)
    lines = [" ".join(segment.text for segment in group) for _, group in groupby(large, _size)]
    return _one_line(" – ".join(lines[:2]))[:_LONGEST_HEADING]


def _prominent_lines(pdf: PdfDocument, include_hidden: bool) -> list[Heading]:
    lines = []
    for index, source in _each_page(pdf, range(len(pdf))):
        if source is not None:
            lines += [(index + 1, line, is_bold) for line, is_bold in Page(source, include_hidden).paragraphs()]
    body_size = _body_size(line for _, line, _ in lines)
    repeats = Counter(line.text for _, line, _ in lines)  # A line on page after page is a running header.
    found = [
        (page, line)
        for page, line, is_bold in lines
        if line.size > _LARGER * body_size or (is_bold and _size(line) >= body_size)
        if len(line.text) <= _LONGEST_HEADING and line.text[0].isalnum() and repeats[line.text] <= 3
        if sum(map(str.isalpha, line.text)) > 1
    ]
    levels = sorted({round(line.size) for _, line in found}, reverse=True)
    return [Heading(page, min(levels.index(round(line.size)) + 1, 4), _one_line(line.text)) for page, line in found]


def _body_size(segments: Iterable[Segment]) -> float:
    """The size that most characters are set in."""
    sizes: Counter[float] = Counter()
    for segment in segments:
        sizes[_size(segment)] += len(segment.text)
    return max(sizes, key=sizes.__getitem__, default=0)


def _size(segment: Segment) -> float:
    return round(segment.size, 1)


def _one_line(text: str) -> str:
    return " ".join(plain_characters(text.replace(LINE_END_HYPHEN, "-")).split())


def _metadata(pdf: PdfDocument, key: str) -> str:
    try:
        return str(pdf.get_metadata_value(key))
    except UnicodeError:
        return ""
