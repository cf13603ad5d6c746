"""One PDF page: its text, whether it is a scan, and where its words stand."""

import re
from collections.abc import Callable
from dataclasses import replace

from pypdfium2 import PdfMatrix, PdfPage

from nanochain.loading.ocr import OCR_MARK, PICTURE_MARK, Word
from nanochain.readers.pdf.annotations import Annotations
from nanochain.readers.pdf.bidi import RIGHT_TO_LEFT, is_right_to_left, put_in_visual_order, to_written_order
from nanochain.readers.pdf.glyphs import Glyphs, map_symbol_fonts, mark_unknown_letters
from nanochain.readers.pdf.layout import drawn_lines, lay_out
from nanochain.readers.pdf.objects import Box, PageObjects, Rule, annotation_boxes
from nanochain.readers.pdf.segments import Segment, find_segments
from nanochain.readers.pdf.spelling import LINE_END_HYPHEN, UNREADABLE, plain_characters
from nanochain.readers.pdf.tables import by_lines
from nanochain.readers.pdf.visibility import Visibility
from nanochain.text.counting import word_pattern

_LONGEST_STAMP = 60  # characters: a page number, or "Scanned with ..."
_FEWEST_OUTLINED_LETTERS = 50
_LOGO_SHARE = 0.01  # of the page
_LOGO_SIDE = 72  # points
_SECTION_NUMBER = re.compile(r"(?:\w+ )?[\dA-Z][\d.]{0,5}[A-Z]?\.?")  # such as "2.1" or "Item 1A."


class Page:
    """What an open page shows. Places are given as if its text were upright.

    Attributes:
        segments: Its text, in the order it was drawn.
        is_scan: Whether it shows text that only OCR can read.
        is_incomplete: Whether its fonts leave out some letters.
        has_hidden_text: Whether text that does not show was left out.
    """

    def __init__(self, page: PdfPage, include_hidden: bool, annotations: Callable[[], Annotations] = Annotations):
        annotated = annotation_boxes(page)
        self._page = page
        self._annotations = annotations() if annotated else Annotations()
        self._turns_to_shown = page.get_rotation() // 90
        self._to_upright = PdfMatrix()
        page.set_rotation(0)  # Only the direction of the text itself matters.
        self._objects = PageObjects(page)
        with self._objects.outlining_text_without_glyphs():
            self._glyphs = Glyphs(page.get_textpage())
            turns = self._glyphs.quarter_turns()
            if turns:
                self._read_upright(turns)
        glyphs = self._glyphs
        map_symbol_fonts(glyphs, self._objects)

        self.segments: list[Segment] = []
        self.is_incomplete = self.has_hidden_text = self._is_right_to_left = self._is_ocr_layer = False
        self.is_scan = _is_garbled(glyphs)
        if self.is_scan:
            return
        self.is_incomplete = mark_unknown_letters(glyphs, self._objects)
        glyphs.attach_accents()
        glyphs.close_up_syllables(self._objects)
        if RIGHT_TO_LEFT.search(glyphs.unusual):
            put_in_visual_order(glyphs)
            self._is_right_to_left = is_right_to_left(glyphs.text)
        self._find_segments()
        visibility = Visibility(page, turns, self._objects, glyphs)
        hidden = visibility.hidden(self.segments, [self._to_upright.on_rect(*box) for box in annotated])
        if hidden and not include_hidden:
            self.has_hidden_text = True
            glyphs.replace(hidden)
            self._find_segments()
        self.is_scan = self._is_only_pictures()
        self._is_ocr_layer = visibility.is_ocr_layer

    def text(self) -> str:
        """The page's text, with its annotations. The segments lose their places among the glyphs."""
        segments = list(self.segments)
        for text, box in self._annotations.entries:
            _insert(segments, text, self._to_upright.on_rect(*box))
        objects = self._objects
        if self.is_scan or not self._is_ocr_layer:
            for box in objects.figures():
                _mark_picture(segments, box)
        text = lay_out(segments, objects.rules, objects.vertical_rules, self._is_right_to_left)
        text = plain_characters(text).strip()
        if self._is_ocr_layer and not self.is_scan:
            text = f"{OCR_MARK}\n{text}"
        return "\n".join([text, "", *self._annotations.lines]).strip()

    def words(self) -> list[Word]:
        """Each word twice: in the order of drawing, which suits prose, and line by line, which suits tables."""
        glyphs = self._glyphs
        boxes = {}
        drawn = []
        for match in word_pattern().finditer(glyphs.text if self.segments else ""):
            start, end = match.span()
            left, _, right, _ = boxes[start] = glyphs.box(start, end)
            text = plain_characters(to_written_order("".join(glyphs.chars[start:end]), self._is_right_to_left))
            drawn.append(Segment(text, left, right, glyphs.ys[start], glyphs.size(start), start=start))
        lines = [line[::-1] if self._is_right_to_left else line for line in by_lines(drawn)]
        return [Word(word.text, *self._as_shown(boxes[word.start])) for line in [drawn, *lines] for word in line]

    def paragraphs(self) -> list[tuple[Segment, bool]]:
        """Consecutive lines of one size and weight, each with whether it is bold. Rows of tables are left out."""
        paragraphs: list[tuple[Segment, bool]] = []
        for line in drawn_lines(self.segments):
            if len(line) > 2 or (len(line) == 2 and not _SECTION_NUMBER.fullmatch(line[0].text)):
                continue
            is_bold = self._glyphs.is_bold(line[0].start) and self._glyphs.is_bold(line[-1].end - 1)
            segment = replace(line[0], text=" ".join(part.text for part in line))
            above, was_bold = paragraphs[-1] if paragraphs else (segment, None)
            if (above.size, was_bold) == (segment.size, is_bold) and 0 < above.y - segment.y < 1.4 * segment.size:
                segment.text = f"{paragraphs.pop()[0].text} {segment.text}"
            paragraphs.append((segment, is_bold))
        return paragraphs

    def _read_upright(self, turns: int) -> None:
        """Turn all that is on the page for a moment, since PDFium finds lines and their order only in upright text."""
        box = self._objects.page_box
        self._turns_to_shown -= turns
        self._to_upright = PdfMatrix().rotate(90 * turns)
        self._objects.transform(self._to_upright, self._to_upright.on_rect(*box))
        self._objects = PageObjects(self._page)
        self._glyphs = Glyphs(self._page.get_textpage())
        self._objects.transform(PdfMatrix().rotate(-90 * turns), box)

    def _as_shown(self, box: Box) -> Box:
        """A box as the left, top, right and bottom of a Word."""
        page_left, page_bottom, page_right, page_top = self._objects.page_box
        width, height = page_right - page_left, page_top - page_bottom
        left, right = (box[0] - page_left) / width, (box[2] - page_left) / width
        top, bottom = (page_top - box[3]) / height, (page_top - box[1]) / height
        for _ in range(self._turns_to_shown % 4):
            left, top, right, bottom = 1 - bottom, left, 1 - top, right
        return left, top, right, bottom

    def _find_segments(self) -> None:
        boxes = [self._to_upright.on_rect(*box) for box in self._annotations.strikes]
        strikes = [Rule(0.55 * low + 0.45 * high, left, right) for left, low, right, high in boxes]
        self.segments = find_segments(self._glyphs, sorted(self._objects.rules + strikes), self._objects.vertical_rules)
        if RIGHT_TO_LEFT.search(self._glyphs.unusual):
            for segment in self.segments:
                segment.text = to_written_order(segment.text, self._is_right_to_left)

    def _is_only_pictures(self) -> bool:
        objects = self._objects
        if not self.segments:  # A logo on a blank page is not worth starting the OCR engine for.
            pictures = [shape.box for shape in objects.shapes if shape.is_picture]
            is_long = any(max(right - left, top - bottom) > _LOGO_SIDE for left, bottom, right, top in pictures)
            return is_long or objects.picture_share() > _LOGO_SHARE or len(objects.shapes) >= _FEWEST_OUTLINED_LETTERS
        if objects.picture_share() < 0.6:
            return False
        _, bottom, _, top = objects.page_box
        # A court or a signing service may stamp any amount of text on the margins of a scan.
        margin = 0.1 * (top - bottom)
        return sum(bottom + margin < y < top - margin for y in self._glyphs.ys) <= _LONGEST_STAMP


def _is_garbled(glyphs: Glyphs) -> bool:
    """Whether the page's fonts do not say which characters they draw."""
    sample = glyphs.text[:: len(glyphs.text) // 200 + 1]
    visible = "".join(sample.split())
    share = len(UNREADABLE.findall(visible)) / max(len(visible), 1)
    if share > 0.5:
        return True
    # PDFium then gives each glyph's number as a character. In some fonts that happens to be right.
    return (share > 0.05 or " " not in sample) and len(sample) > 20 and glyphs.unmapped_share() > 0.7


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


def _mark_picture(segments: list[Segment], box: Box) -> None:
    """Put a picture's mark before the line of the highest text that is in it or below it, such as its caption."""
    left, _, right, top = box
    below = [index for index, each in enumerate(segments) if each.y < top and each.left < right and each.right > left]
    index = max(below, key=lambda index: segments[index].y, default=len(segments))
    while 0 < index < len(segments) and (
        segments[index].joiner != "\n" or segments[index - 1].text.endswith(LINE_END_HYPHEN)
    ):
        index -= 1
    y = segments[min(index, len(segments) - 1)].y if segments else top
    segments.insert(index, Segment(PICTURE_MARK, left, right, y, size=0))
