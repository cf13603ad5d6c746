"""Text that a PDF page holds but does not show.

There is one test: a character shows if the page looks different without it. Rendering costs several times as much as
reading, so only the text that is in doubt is tested, and most pages have none.
"""

import ctypes
import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from ctypes import byref, c_float, c_void_p
from itertools import compress, count
from operator import gt
from statistics import median
from typing import TYPE_CHECKING, Any

from pypdfium2 import PdfPage, raw

from nanochain.readers.pdf.glyphs import Glyphs
from nanochain.readers.pdf.objects import (
    Box,
    PageObjects,
    Shape,
    area,
    bounds,
    fast,
    fill_colour,
    is_filled,
    is_invisible,
    overlap,
    point_of,
    render_mode,
    union,
)
from nanochain.readers.pdf.segments import Segment

if TYPE_CHECKING:
    from PIL.Image import Image

BLACKED_OUT = "█"

# Shades run from 0 to 255.
_FAINTEST_CHANGE = 20
_CLEAR_CONTRAST = 50
_DARKEST_PAPER = 190
_PALEST_INK = _DARKEST_PAPER - _CLEAR_CONTRAST
_SCALE = 1.5  # pixels to a point
_LONGEST_SIDE = 2500  # pixels
_SMALLEST_PRINT = 1.5  # points, in the height of a line
# A page that draws its letters one at a time has thousands of text objects, so its styles are sampled.
_MOST_TEXT_OBJECTS = 300
_SAMPLING_STEP = 20  # characters
_MOST_GROUNDS = 50  # Those that hold panels are drawn first.
_PLAIN_MODES = {raw.FPDF_TEXTRENDERMODE_FILL, raw.FPDF_TEXTRENDERMODE_FILL_STROKE}
_WORD = re.compile(r"\S+")

_has_transparency = fast(raw.FPDFPageObj_HasTransparency)
_clip_path = fast(raw.FPDFPageObj_GetClipPath, c_void_p)
_count_clips = fast(raw.FPDFClipPath_CountPaths, takes=[c_void_p])
_count_marks = fast(raw.FPDFPageObj_CountMarks)
_content_id = fast(raw.FPDFPageObj_GetMarkedContentID)
_set_active = fast(raw.FPDFPageObj_SetIsActive, takes=[c_void_p, ctypes.c_int])


class Visibility:
    """Finds the characters of a page that do not show.

    Args:
        page: The page as it was stored, without its rotation.
        turns: How many right angles clockwise make it upright, as the other arguments are.
        objects: What is drawn on it.
        glyphs: Its characters.

    Attributes:
        is_ocr_layer: Whether the page turned out to be a scan, whose text another program's OCR has read.
    """

    def __init__(self, page: PdfPage, turns: int, objects: PageObjects, glyphs: Glyphs) -> None:
        self.is_ocr_layer = False
        self._page = page
        self._turns = turns
        self._objects = objects
        self._glyphs = glyphs
        self._invisible: set[int] = set()  # the text objects that ask not to be drawn

    def hidden(self, segments: list[Segment], annotations: list[Box]) -> dict[int, str]:
        """What to write in place of each character that does not show, by its position."""
        hidden: dict[int, str] = {}
        left, bottom, right, top = self._objects.page_box
        for segment in segments:  # A line that only runs over the edge of the page is not hidden.
            size = segment.size
            is_on_page = segment.left < right and segment.right > left and bottom - size < segment.y < top + size
            is_minute = size < _SMALLEST_PRINT and segment.right - segment.left < len(segment.text)
            if size and (is_minute or not is_on_page):
                hidden.update(dict.fromkeys(range(segment.start, segment.end), ""))
        doubtful = self._doubtful(segments, annotations)
        return (self._unseen(doubtful) if doubtful else {}) | hidden

    def _doubtful(self, segments: list[Segment], annotations: list[Box]) -> dict[int, int]:
        """The text objects that may not show, each with how many things are drawn over it."""
        objects = self._objects
        pale, odd = self._styles()
        shapes = objects.shapes
        if self._invisible and self._is_most_of_a_scan(self._invisible):
            self.is_ocr_layer = True  # It is in doubt only where something is drawn on the scan.
            pale, odd = pale - self._invisible, odd - self._invisible
            shapes = [shape for shape in shapes if objects.share_of_page(shape.box) < 0.5]
        shapes = shapes + [Shape(len(objects.texts), c_void_p(), box, is_picture=True) for box in annotations]
        for segment in segments if shapes else ():  # Sideways text is rare, so all of it is tested.
            if not segment.size:
                odd.update(filter(None, map(self._glyphs.text_object, range(segment.start, segment.end))))
        covers: Counter[int] = Counter()
        is_clear = dict.fromkeys(pale, False)
        for shape, segment, texts, is_over in self._meetings(shapes, segments):
            covers.update(compress(texts, is_over))
            ground = _plain_colour(shape, segment)
            for text in texts:
                is_clear[text] = bool(ground) and _contrast(fill_colour(c_void_p(text)), ground) > _CLEAR_CONTRAST
        unclear = [text for text in is_clear if not is_clear[text]]
        return dict.fromkeys([*odd, *unclear], 0) | covers

    def _styles(self) -> tuple[set[int], set[int]]:
        """The text objects that are pale, and those that may not show whatever their colour."""
        texts = self._objects.texts
        # PDFium does not tell whether a form is switched off. One that holds the whole page is not.
        in_forms = self._objects.texts_in_forms
        odd = set(in_forms) if len(in_forms) < 0.9 * len(texts) else set()
        if len(texts) > _MOST_TEXT_OBJECTS:
            sample = list(set(filter(None, self._glyphs.text_objects(_SAMPLING_STEP))))
            if not any(_styles(sample)):
                return set(), odd
        pale, with_effects = _styles(texts)
        self._invisible = {text for text in with_effects if is_invisible(c_void_p(text))}
        return pale, odd | with_effects

    def _meetings(
        self, shapes: list[Shape], segments: list[Segment]
    ) -> Iterator[tuple[Shape, Segment, list[int], list[bool]]]:
        """Where upright text meets a shape that is no pale ground: its objects there, and which are covered."""
        glyphs = self._glyphs
        upright = sorted((segment for segment in segments if segment.size), key=lambda segment: segment.y)
        heights = [segment.y for segment in upright]
        reach = 0.5 * max((segment.size for segment in upright), default=0)
        order: dict[int, int] = {}
        grounds: list[Box] = []
        for shape in shapes:
            is_pale = not shape.is_picture and min(fill_colour(shape.handle)) >= _DARKEST_PAPER
            if is_pale and any(area(overlap(box, shape.box)) > 0.5 * area(shape.box) for box in grounds):
                is_pale = False  # A panel on a dark ground changes which text shows there.
            if is_pale and not shape.texts_before and is_filled(shape.handle):
                continue
            left, bottom, right, top = shape.box
            row = upright[bisect_left(heights, bottom - reach) : bisect_left(heights, top)]
            met = [each for each in row if each.left < right - 1 and each.right > left + 1]
            met = [each for each in met if bottom < each.y + 0.4 * each.size and each.y + 0.2 * each.size < top]
            if not met or _is_hairline(shape):
                continue
            is_pale = is_pale and is_filled(shape.handle)
            if not is_pale and len(grounds) < _MOST_GROUNDS:
                grounds.append(shape.box)
            order = order or dict(zip(self._objects.texts, count()))
            for segment in met:
                if is_pale and order.get(glyphs.text_object(segment.start), 0) >= shape.texts_before:
                    continue
                positions = range(segment.start, segment.end)
                inside = [position for position in positions if left - segment.size < glyphs.xs[position] < right]
                texts = list(set(filter(None, map(glyphs.text_object, inside))))
                yield shape, segment, texts, [order.get(text, 0) < shape.texts_before for text in texts]

    def _is_most_of_a_scan(self, texts: set[int]) -> bool:
        sample = list(filter(None, self._glyphs.text_objects(len(self._glyphs.text) // 100 + 1)))
        return self._objects.picture_share() > 0.5 and 2 * sum(text in texts for text in sample) >= len(sample)

    def _unseen(self, doubtful: dict[int, int]) -> dict[int, str]:
        glyphs = self._glyphs
        drawn_by = list(glyphs.text_objects())
        boxes = {
            position: _telling_part(glyphs, position, is_rough=drawn_by[position] in self._invisible)
            for position in compress(count(), map(doubtful.__contains__, drawn_by))
            if not glyphs.text[position].isspace()
        }
        if not boxes:
            return {}
        if self._invisible:  # Other text must not be taken for the print that it stands for.
            doubtful = dict.fromkeys(self._objects.texts, 0) | doubtful
        layers = _layers(doubtful, [(drawn_by[position], box) for position, box in boxes.items()])
        pictures = _Pictures(self._page, self._turns, self._objects.page_box, union(boxes.values()), doubtful, layers)
        changes = {position: pictures.change(drawn_by[position], box) for position, box in boxes.items()}
        faint = {position for position in changes if changes[position] <= _FAINTEST_CHANGE}
        unseen = []
        for word in _WORD.finditer(glyphs.text if faint else ""):
            positions = faint.intersection(range(*word.span()))
            # Faint letters are kept if the rest of their word shows, since a part of a figure is a wrong figure.
            is_whole = len(positions) == len(word[0])
            unseen += [position for position in positions if is_whole or changes[position] <= _FAINTEST_CHANGE / 4]
        rough = {position: _telling_part(glyphs, position, is_rough=True) for position in unseen}
        if unseen and self._is_most_of_a_scan({drawn_by[position] for position in unseen}):
            self.is_ocr_layer = True  # Some programs put the text under the picture.
            unseen = [position for position in unseen if pictures.print_in(rough[position]) <= _FAINTEST_CHANGE]
        return {position: BLACKED_OUT if pictures.is_dark(rough[position]) else "" for position in unseen}


class _Pictures:
    """An area of a page without its doubtful text, and what each layer of that text changes there."""

    def __init__(
        self, page: PdfPage, turns: int, page_box: Box, part: Box, doubtful: Iterable[int], layers: list[list[int]]
    ) -> None:
        from PIL import ImageChops

        left, bottom, right, top = overlap((part[0] - 9, part[1] - 9, part[2] + 9, part[3] + 9), page_box)
        if min(right - left, top - bottom) < max(right - left, top - bottom) / 1000 + 3:
            left, bottom, right, top = page_box
        self._scale = scale = min(_SCALE, _LONGEST_SIDE / max(right - left, top - bottom))
        margins = (left - page_box[0], bottom - page_box[1], page_box[2] - right, page_box[3] - top)
        crop = [(math.floor(margin * scale) - 0.001) / scale for margin in margins]  # whole pixels
        self._corner = (page_box[0] + crop[0], page_box[3] - crop[3])

        def render(shown: list[int]) -> "Image":
            for text in doubtful:
                _set_active(text, False)
            for text in shown:
                _set_active(text, True)
            # In this order of bytes, Pillow needs no copy.
            picture: Image = page.render(scale, 90 * turns, crop, rev_byteorder=True, prefer_bgrx=True).to_pil()
            return picture

        self._ground = render([])
        self._changes: dict[int, Image] = {}
        for texts in layers:
            self._changes.update(dict.fromkeys(texts, ImageChops.difference(render(texts), self._ground)))

    def change(self, text: int, box: Box) -> int:
        """How much a text object changes the page within a box. Beyond the page's edge, it is taken to."""
        left, top, right, bottom = pixels = self._in_pixels(box)
        if not (0 <= left < right <= self._ground.width and 0 <= top < bottom <= self._ground.height):
            return 255
        if text not in self._changes:  # It is invisible, and stands for the print in a picture if there is any.
            return self.print_in(box)
        if box[1] == box[3]:  # The character's font is not on this machine, so its colour must do.
            return _contrast(self._ground.crop(pixels).tobytes(), fill_colour(c_void_p(text)))
        extrema: Any = self._changes[text].crop(pixels).getextrema()
        return int(max(most for _, most in extrema))

    def print_in(self, box: Box) -> int:
        """How much the ground varies within a box, as it does where a picture has print."""
        shades = self._shades(box)
        return (max(shades) - min(shades)) // 2

    def is_dark(self, box: Box) -> bool:
        return median(self._shades(box)) < 128

    def _shades(self, box: Box) -> bytes:
        return self._ground.crop(self._in_pixels(box)).convert("L").tobytes()

    def _in_pixels(self, box: Box) -> tuple[int, int, int, int]:
        (x, y), scale = self._corner, self._scale
        left, top = math.floor((box[0] - x) * scale), math.floor((y - box[3]) * scale)
        return left, top, math.floor((box[2] - x) * scale) + 1, math.floor((y - box[1]) * scale) + 1


def _layers(covers: dict[int, int], letters: list[tuple[int, Box]]) -> list[list[int]]:
    """The text objects that can be rendered together. A label on a bar must not vouch for the text beneath it.

    So text of another colour, or under another number of shapes, is rendered apart if the two touch.
    """
    groups = defaultdict(list)
    for text, box in letters:
        if not is_invisible(handle := c_void_p(text)):
            groups[min(covers[text], 3), *(shade > 127 for shade in fill_colour(handle))].append((text, box))
    layers: list[tuple[set[tuple[int, int]], list[int]]] = []  # each with the squares of the page that it touches
    for group in groups.values():
        squares = {(int(x / 8), int(y / 8)) for _, box in group for x in box[::2] for y in box[1::2]}
        layer = next((layer for layer in layers if squares.isdisjoint(layer[0])), None)
        if layer is None:
            layers.append(layer := (set(), []))
        layer[0].update(squares)
        layer[1].extend(text for text, _ in group)
    return [texts for _, texts in layers]


def _telling_part(glyphs: Glyphs, position: int, is_rough: bool) -> Box:
    """Where a character would show. A bar may leave the tips of letters bare, and OCR places them only roughly."""
    left, bottom, right, top = glyphs.ink(position)
    if is_rough or top - bottom < 0.01:
        x, y, size = glyphs.xs[position], glyphs.ys[position], glyphs.size(position)
        if is_rough:
            return x, y, max(glyphs.right(position), x + 0.5 * size), y + 0.7 * size
        return x + 0.5 * size, y + 0.3 * size, x + 0.5 * size, y + 0.3 * size
    char = glyphs.text[position]
    tip = (top - bottom) / 3 if char.isalnum() and char < "\u0530" else 0  # Later scripts have letters in parts.
    return left, bottom + tip, right, top - tip


def _contrast(first: Sequence[int], second: Sequence[int]) -> int:
    return max(abs(one - other) for one, other in zip(first, second, strict=False))


def _styles(texts: list[int]) -> tuple[set[int], set[int]]:
    """Which text objects are pale, and which are not plainly filled or have effects."""
    handles = list(map(c_void_p, texts))
    shades = map(min, map(fill_colour, handles))
    pale = {text for text, shade in zip(texts, shades, strict=True) if shade > _PALEST_INK}
    unfilled = compress(texts, [mode not in _PLAIN_MODES for mode in map(render_mode, handles)])
    return pale, _with_effects(texts, handles).union(unfilled)


def _with_effects(addresses: list[int], handles: list[c_void_p]) -> set[int]:
    """The objects that are transparent, cut off by a clip, or on a layer that may be switched off."""
    found = set(compress(addresses, map(_has_transparency, handles)))
    clip_counts = list(map(_count_clips, map(_clip_path, handles)))
    if max(clip_counts, default=0) > 0:
        found.update(each for each, clips in zip(addresses, clip_counts, strict=True) if clips > 0 and _is_cut(each))
    mark_counts = list(map(_count_marks, handles))
    if any(mark_counts):  # Most marks only tag an object for screen readers, and those have a number.
        is_tagged = [number >= 0 for number in map(_content_id, handles)]
        found.update(filter(_is_on_a_layer, compress(addresses, map(gt, mark_counts, is_tagged))))
    return found


def _is_cut(address: int) -> bool:
    """Whether a clip may take more than the edges off an object."""
    left, bottom, right, top = bounds(c_void_p(address))
    edge = min(right - left, top - bottom, 9) / 3
    clip = raw.FPDFPageObj_GetClipPath(ctypes.cast(address, raw.FPDF_PAGEOBJECT))
    for path in range(raw.FPDFClipPath_CountPaths(clip)):
        if raw.FPDFClipPath_CountPathSegments(clip, path) not in (4, 5):
            return True
        corners = [point_of(raw.FPDFClipPath_GetPathSegment(clip, path, index)) for index in (0, 2)]
        (x0, x1), (y0, y1) = map(sorted, zip(*corners, strict=True))
        if max(x0 - left, y0 - bottom, right - x1, top - y1) > edge:
            return True
    return False


def _is_on_a_layer(address: int) -> bool:
    page_object = ctypes.cast(address, raw.FPDF_PAGEOBJECT)
    for index in range(_count_marks(page_object)):
        name = (ctypes.c_ushort * 3)()  # A longer name is not written.
        raw.FPDFPageObjMark_GetName(raw.FPDFPageObj_GetMark(page_object, index), name, 6, byref(ctypes.c_ulong()))
        if bytes(name).decode("utf-16-le") == "OC\0":
            return True
    return False


def _plain_colour(shape: Shape, segment: Segment) -> list[int]:
    """The colour of a plain rectangle that lies behind all of a segment. Of any other shape, nothing."""
    left, bottom, right, top = shape.box
    is_behind = left < segment.left + 1 and segment.right - 1 < right and bottom < segment.y < top - 0.5 * segment.size
    if not is_behind or not shape.is_rectangle() or _with_effects([shape.handle.value or 0], [shape.handle]):
        return []
    return fill_colour(shape.handle)


def _is_hairline(shape: Shape) -> bool:
    """Whether a shape is only a thin outline, as a table's border is."""
    if is_filled(shape.handle):
        return False
    path = ctypes.cast(shape.handle, raw.FPDF_PAGEOBJECT)
    raw.FPDFPageObj_GetStrokeWidth(path, width := c_float())
    raw.FPDFPageObj_GetMatrix(path, matrix := raw.FS_MATRIX())
    return bool(width.value * max(map(abs, (matrix.a, matrix.b, matrix.c, matrix.d))) <= 2)
