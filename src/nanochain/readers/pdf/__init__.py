"""PDF files, read by PDFium a range of pages at a time, so that several workers can share one file."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pypdfium2 import PdfDocument, PdfiumError, PdfMatrix, PdfPage, raw

from nanochain._core.forks import ForkSafeLock
from nanochain.errors import InputError
from nanochain.readers.pdf.bidi import RIGHT_TO_LEFT, is_right_to_left, put_in_visual_order, to_written_order
from nanochain.readers.pdf.glyphs import Glyphs, map_symbol_fonts, mark_unknown_letters
from nanochain.readers.pdf.layout import lay_out
from nanochain.readers.pdf.objects import Box, PageObjects, Rule
from nanochain.readers.pdf.segments import Segment, find_segments
from nanochain.readers.pdf.spelling import LINE_END_HYPHEN, PROBABLY_TYPED_HYPHEN, plain_characters, unreadable_share
from nanochain.readers.pdf.visibility import find_hidden

if TYPE_CHECKING:
    from PIL.Image import Image

    from nanochain.readers.pdf.annotations import AnnotationReader, Annotations

MAX_PAGES = 50_000

_PDFIUM = ForkSafeLock()  # PDFium is not thread-safe, even across files. This matters where there are no workers.
_WITHOUT_TEXT = {raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_UNKNOWN}
# Browsers and word processors, which break no words unless they are told to.
_KEEPS_WORDS_WHOLE = re.compile("Skia|Microsoft|Office|Qt|WeasyPrint")
_MAX_SCALE = 200 / 72  # 200 dots an inch

_LONGEST_STAMP = 60  # characters: a page number, or "Scanned with ..."
_FEWEST_OUTLINED_LETTERS = 50
_LOGO_SHARE = 0.01  # of the page
_LOGO_SIDE = 72  # points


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


class PageText(NamedTuple):
    """A page's text.

    Attributes:
        text: What was read.
        is_scan: Whether the page shows text that only OCR can read.
        is_incomplete: Whether its fonts leave out some letters.
        has_hidden_text: Whether text that cannot be seen was left out.
    """

    text: str
    is_scan: bool
    is_incomplete: bool
    has_hidden_text: bool


def read_page(page: PdfPage, annotations: "Annotations | None", include_hidden: bool) -> PageText:
    """The text of a page, with its annotations. The page is changed in memory."""
    if page.get_rotation():
        page.set_rotation(0)  # Only the direction of the text itself matters.
    objects = PageObjects(page)
    objects.reveal_text_without_glyphs()
    with ExitStack() as stack:
        glyphs = Glyphs(stack.enter_context(closing(page.get_textpage())))
        to_upright = PdfMatrix()
        turns = glyphs.quarter_turns()
        if turns:
            to_upright = _turn_upright(page, objects, turns)
            objects = PageObjects(page)
            glyphs = Glyphs(stack.enter_context(closing(page.get_textpage())))
        map_symbol_fonts(glyphs, objects)
        is_garbled = _is_garbled(glyphs)
        text = ""
        is_incomplete = False
        hidden: dict[int, str] = {}
        if not is_garbled:
            is_incomplete = mark_unknown_letters(glyphs, objects)
            _mend(glyphs, objects)
            rules = _rules_and_strikes(objects, annotations, to_upright)
            segments = find_segments(glyphs, rules, objects.vertical_rules)
            if not include_hidden:
                hidden = find_hidden(page, glyphs, objects, segments)
            if hidden:
                glyphs.replace(hidden)
                segments = find_segments(glyphs, rules, objects.vertical_rules)
            text = _text_of(segments, glyphs, objects, annotations, to_upright)
    is_scan = is_garbled or _is_scan(text, glyphs, page, objects)
    if annotations and annotations.lines:
        text = "\n".join([text, "", *annotations.lines]).strip()
    return PageText(text, is_scan, is_incomplete and not is_scan, bool(hidden))


def _turn_upright(page: PdfPage, objects: PageObjects, turns: int) -> PdfMatrix:
    """Turn all that is on the page, since PDFium finds lines and their order only in upright text."""
    matrix = PdfMatrix().rotate(90 * turns)
    box = matrix.on_rect(*page.get_bbox())
    objects.transform(matrix)
    page.set_mediabox(*box)
    page.set_cropbox(*box)
    return matrix


def _is_garbled(glyphs: Glyphs) -> bool:
    """Whether the page's fonts do not say which characters they draw."""
    step = len(glyphs.chars) // 200 + 1
    sample = "".join(glyphs.chars[::step])
    share = unreadable_share(sample)
    if share > 0.5:
        return True
    # PDFium then gives each glyph's number as a character. In some fonts that happens to be right.
    return (share > 0.05 or " " not in sample) and len(sample) > 20 and glyphs.unmapped_share() > 0.7


def _rules_and_strikes(objects: PageObjects, annotations: "Annotations | None", to_upright: PdfMatrix) -> list[Rule]:
    if not annotations or not annotations.strikes:
        return objects.rules
    boxes = [to_upright.on_rect(*box) for box in annotations.strikes]
    return sorted(objects.rules + [Rule(0.55 * bottom + 0.45 * top, left, right) for left, bottom, right, top in boxes])


def _text_of(
    segments: list[Segment],
    glyphs: Glyphs,
    objects: PageObjects,
    annotations: "Annotations | None",
    to_upright: PdfMatrix,
) -> str:
    right_to_left = False
    if RIGHT_TO_LEFT.search(glyphs.unusual):
        right_to_left = is_right_to_left(glyphs.text)
        for segment in segments:
            segment.text = to_written_order(segment.text, right_to_left)
    for entry in annotations.entries if annotations else ():
        _insert(segments, entry.text, to_upright.on_rect(*entry.box))
    return plain_characters(lay_out(segments, objects.rules, objects.vertical_rules, right_to_left)).strip()


def _mend(glyphs: Glyphs, objects: PageObjects) -> None:
    glyphs.attach_accents()
    glyphs.close_up_syllables(objects)
    if RIGHT_TO_LEFT.search(glyphs.unusual):
        put_in_visual_order(glyphs)


def _insert(segments: list[Segment], text: str, box: Box) -> None:
    """Put a field's text beside the nearest printed text on its line, if there is any."""
    left, bottom, right, top = box
    line = [index for index, segment in enumerate(segments) if bottom - 0.3 * segment.size <= segment.y < top]
    if not line:
        return
    index = min(line, key=lambda index: max(segments[index].left - right, left - segments[index].right))
    neighbour = segments[index]
    entry = Segment(text, left, right, neighbour.y, neighbour.size, " ")
    if left + right < neighbour.left + neighbour.right:
        entry.joiner, neighbour.joiner = neighbour.joiner, " "
        segments.insert(index, entry)
    else:
        segments.insert(index + 1, entry)


def _is_scan(text: str, glyphs: Glyphs, page: PdfPage, objects: PageObjects) -> bool:
    if not text and objects.shape_count >= _FEWEST_OUTLINED_LETTERS:
        return True
    if not objects.picture_area:
        return False
    left, bottom, right, top = page.get_bbox()
    covered = objects.picture_area / max((right - left) * (top - bottom), 1)
    if not text:  # A logo on a blank page is not worth starting the OCR engine for.
        return covered > _LOGO_SHARE or objects.longest_picture_side > _LOGO_SIDE
    if covered < 0.6:
        return False
    # A court or a signing service may stamp any amount of text on the margins of a scan.
    margin = 0.1 * (top - bottom)
    return sum(bottom + margin < y < top - margin for y in glyphs.ys) <= _LONGEST_STAMP
