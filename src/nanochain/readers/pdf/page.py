"""One PDF page to text."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, NamedTuple

from pypdfium2 import PdfMatrix, PdfPage

from nanochain.readers.pdf.bidi import RIGHT_TO_LEFT, is_right_to_left, put_in_visual_order, to_written_order
from nanochain.readers.pdf.characters import plain_characters, unreadable_share
from nanochain.readers.pdf.fonts import map_symbol_fonts, mark_unknown_letters
from nanochain.readers.pdf.glyphs import Glyphs
from nanochain.readers.pdf.hidden import find_hidden
from nanochain.readers.pdf.layout import lay_out
from nanochain.readers.pdf.objects import Box, PageObjects, Rule
from nanochain.readers.pdf.runs import Segment
from nanochain.readers.pdf.segments import find_segments

if TYPE_CHECKING:
    from nanochain.readers.pdf.annotations import Annotations

_LONGEST_STAMP = 60  # characters: a page number, or "Scanned with ..."
_FEWEST_OUTLINED_LETTERS = 50
_LOGO_SHARE = 0.01  # of the page
_LOGO_SIDE = 72  # points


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
