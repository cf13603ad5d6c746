"""Text that a PDF page holds but does not show.

There is one test: a character shows if the page looks different without it. Rendering costs several times as much as
reading, so only the text that is in doubt is tested, and most pages have none.
"""

import ctypes
import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from ctypes import byref, c_float, c_void_p
from functools import cached_property, partial
from itertools import compress, count
from operator import gt
from statistics import median
from typing import Any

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

BLACKED_OUT = "█"
_Layer = tuple[int, int]  # how many shapes cover a text object, and about how light it is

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
_mark = fast(raw.FPDFPageObj_GetMark, c_void_p)
_mark_name = fast(raw.FPDFPageObjMark_GetName)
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
        self._pictures_of = partial(_Pictures, page, turns, objects.page_box)
        self._objects = objects
        self._glyphs = glyphs
        self._invisible: set[int] = set()  # the text objects that ask not to be drawn

    def hidden(self, segments: list[Segment], annotations: list[Box]) -> dict[int, str]:
        """What to write in place of each character that does not show, by its position."""
        hidden: dict[int, str] = {}
        objects = self._objects
        left, bottom, right, top = objects.page_box
        for segment in segments:  # A line that only runs over the edge of the page is not hidden.
            size = segment.size
            is_on_page = segment.left < right and segment.right > left and bottom - size < segment.y < top + size
            is_minute = size < _SMALLEST_PRINT and segment.right - segment.left < len(segment.text)
            if size and (is_minute or not is_on_page):
                hidden.update(dict.fromkeys(range(segment.start, segment.end), ""))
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
        covers: Counter[int] = Counter()  # how many shapes are drawn over each text object
        is_clear = dict.fromkeys(pale, False)
        for shape, segment, texts in self._meetings(shapes, segments):
            covers.update(text for text in texts if self._order[text] < shape.texts_before)
            ground = _plain_colour(shape, segment)
            is_clear |= {text: bool(ground) and _contrast(text, ground) > _CLEAR_CONTRAST for text in texts}
        odd.update(covers)
        doubtful = odd.union(text for text in is_clear if not is_clear[text])
        return (self._unseen(doubtful, odd, covers) if doubtful else {}) | hidden

    @cached_property
    def _order(self) -> dict[int, int]:
        return defaultdict(int, zip(self._objects.texts, count()))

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

    def _meetings(self, shapes: list[Shape], segments: list[Segment]) -> Iterator[tuple[Shape, Segment, set[int]]]:
        """Where upright text meets a shape that is no pale ground, with its text objects there."""
        glyphs = self._glyphs
        upright = sorted((segment for segment in segments if segment.size), key=lambda segment: segment.y)
        heights = [segment.y for segment in upright]
        reach = 0.5 * max((segment.size for segment in upright), default=0)
        grounds: list[Box] = []
        for shape in shapes:
            is_pale = not shape.is_picture and min(fill_colour(shape.handle)) >= _DARKEST_PAPER
            if is_pale and any(area(overlap(box, shape.box)) > 0.5 * area(shape.box) for box in grounds):
                is_pale = False  # A panel on a dark ground changes which text shows there.
            is_pale = is_pale and is_filled(shape.handle)
            if is_pale and not shape.texts_before:
                continue
            left, bottom, right, top = shape.box
            row = upright[bisect_left(heights, bottom - reach) : bisect_left(heights, top)]
            met = [each for each in row if each.left < right - 1 and each.right > left + 1]
            met = [each for each in met if bottom < each.y + 0.4 * each.size and each.y + 0.2 * each.size < top]
            if not met or _is_hairline(shape):
                continue
            if not is_pale and len(grounds) < _MOST_GROUNDS:
                grounds.append(shape.box)
            for segment in met:
                if not is_pale or self._order[glyphs.text_object(segment.start)] < shape.texts_before:
                    positions = range(segment.start, segment.end)
                    inside = [position for position in positions if left - segment.size < glyphs.xs[position] < right]
                    yield shape, segment, set(filter(None, map(glyphs.text_object, inside)))

    def _is_most_of_a_scan(self, texts: set[int]) -> bool:
        sample = list(filter(None, self._glyphs.text_objects(len(self._glyphs.text) // 100 + 1)))
        return self._objects.picture_share() > 0.5 and 2 * sum(text in texts for text in sample) >= len(sample)

    def _unseen(self, doubtful: set[int], odd: set[int], covers: Counter[int]) -> dict[int, str]:
        glyphs = self._glyphs
        drawn_by = list(glyphs.text_objects())
        boxes = {
            position: _telling_part(glyphs, position, is_rough=drawn_by[position] in self._invisible)
            for position in compress(count(), map(doubtful.__contains__, drawn_by))
            if not glyphs.text[position].isspace()
        }
        if not boxes:
            return {}
        # A label on a bar must not vouch for the text beneath it, so each depth and colour is rendered apart.
        layers = dict.fromkeys(self._objects.texts if self._invisible else (), (-1, 0))  # Nor is it a scan's print.
        layers |= {text: (min(covers[text], 3), sum(fill_colour(c_void_p(text))) // 192) for text in doubtful}
        pictures = self._pictures_of(union(boxes.values()), layers)
        changes = {each: pictures.change(drawn_by[each], box, drawn_by[each] not in odd) for each, box in boxes.items()}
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

    def __init__(self, page: PdfPage, turns: int, page_box: Box, part: Box, layers: dict[int, _Layer]) -> None:
        left, bottom, right, top = overlap((part[0] - 9, part[1] - 9, part[2] + 9, part[3] + 9), page_box)
        if min(right - left, top - bottom) < max(right - left, top - bottom) / 1000 + 3:
            left, bottom, right, top = page_box
        self._scale = scale = min(_SCALE, _LONGEST_SIDE / max(right - left, top - bottom))
        margins = (left - page_box[0], bottom - page_box[1], page_box[2] - right, page_box[3] - top)
        crop = [(math.floor(margin * scale) - 0.001) / scale for margin in margins]  # whole pixels
        self._corner = (page_box[0] + crop[0], page_box[3] - crop[3])
        # In this order of bytes, Pillow needs no copy.
        self._draw = partial(page.render, scale, 90 * turns, crop, rev_byteorder=True, prefer_bgrx=True)
        self._layers = layers
        self._ground = self._render(None)
        self._rendered: dict[_Layer, Any] = {}

    def change(self, text: int, box: Box, is_plain: bool) -> int:
        """How much a text object changes the page within a box. Beyond the page's edge, it is taken to."""
        left, top, right, bottom = pixels = self._in_pixels(box)
        if not (0 <= left < right <= self._ground.width and 0 <= top < bottom <= self._ground.height):
            return 255
        if not is_plain and is_invisible(c_void_p(text)):  # It stands for the print in a picture, if there is any.
            return self.print_in(box)
        # Its colour is enough if nothing covers or alters it, and must do if its font is not on this machine.
        contrast = _contrast(text, self._ground.getpixel(((left + right) // 2, (top + bottom) // 2)))
        if (is_plain and contrast > _CLEAR_CONTRAST) or box[1] == box[3]:
            return contrast
        layer = self._layers[text]
        if layer not in self._rendered:
            from PIL import ImageChops

            self._rendered[layer] = ImageChops.difference(self._render(layer), self._ground)
        return int(max(most for _, most in self._rendered[layer].crop(pixels).getextrema()))

    def _render(self, shown: _Layer | None) -> Any:
        for text, layer in self._layers.items():
            _set_active(text, layer == shown)
        return self._draw().to_pil()

    def print_in(self, box: Box) -> int:
        """How much the ground varies within a box, as it does where a picture has print."""
        shades = self._shades(box)
        return (max(shades) - min(shades)) // 2

    def is_dark(self, box: Box) -> bool:
        return median(self._shades(box)) < 128

    def _shades(self, box: Box) -> bytes:
        return bytes(self._ground.crop(self._in_pixels(box)).convert("L").tobytes())

    def _in_pixels(self, box: Box) -> tuple[int, int, int, int]:
        (x, y), scale = self._corner, self._scale
        left, top = math.floor((box[0] - x) * scale), math.floor((y - box[3]) * scale)
        return left, top, math.floor((box[2] - x) * scale) + 1, math.floor((y - box[1]) * scale) + 1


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


def _contrast(text: int, ground: Sequence[int]) -> int:
    return max(abs(ink - paper) for ink, paper in zip(fill_colour(c_void_p(text)), ground, strict=False))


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
    clip_counts = map(_count_clips, map(_clip_path, handles))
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
    name = ctypes.create_string_buffer(6)  # in UTF-16. A longer one is not written.
    for index in range(_count_marks(handle := c_void_p(address))):
        _mark_name(c_void_p(_mark(handle, index)), name, ctypes.c_ulong(6), byref(ctypes.c_ulong()))
        if name.raw == b"O\0C\0\0\0":
            return True
    return False


def _plain_colour(shape: Shape, segment: Segment) -> list[int]:
    """The colour of a plain rectangle that lies behind all of a segment. Of any other shape, nothing."""
    left, bottom, right, top = shape.box
    is_behind = left < segment.left + 1 and segment.right - 1 < right and bottom < segment.y < top - 0.5 * segment.size
    is_plain = is_behind and shape.is_rectangle() and not _with_effects([shape.handle.value or 0], [shape.handle])
    return fill_colour(shape.handle) if is_plain else []


def _is_hairline(shape: Shape) -> bool:
    """Whether a shape is only a thin outline, as a table's border is."""
    if is_filled(shape.handle):
        return False
    path = ctypes.cast(shape.handle, raw.FPDF_PAGEOBJECT)
    raw.FPDFPageObj_GetStrokeWidth(path, width := c_float())
    raw.FPDFPageObj_GetMatrix(path, matrix := raw.FS_MATRIX())
    return bool(width.value * max(map(abs, (matrix.a, matrix.b, matrix.c, matrix.d))) <= 2)
