"""What is drawn on a PDF page besides its characters: fonts, thin lines, shapes and pictures."""

import ctypes
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_uint, c_void_p
from itertools import compress, pairwise, repeat, starmap
from typing import Any, NamedTuple

from pypdfium2 import PdfMatrix, PdfPage, raw

Box = tuple[float, float, float, float]  # left, bottom, right, top

# Lengths are in points.
_THICKEST_RULE = 4.0  # PDFium counts a stroke's width twice.
_SMALLEST_FIGURE_SIDE = 45
_SMALLEST_FIGURE_SHARE = 0.02  # of the page
_NEAR = 30  # Shapes this near each other are parts of one figure.
_MOST_PARTS_OF_FIGURES = 500  # on a page; of more, a sample shows where they are
_UNPRINTED_ANNOTATIONS = {raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_UNKNOWN}

# PDFium writes its results into these. The lock on PDFium guards them too.
_COLOUR = (c_uint * 4)()
_COLOUR_SLOTS = [byref(_COLOUR, 4 * slot) for slot in range(4)]
_SIDES = (c_float * 4)()
_SIDE_SLOTS = [byref(_SIDES, 4 * slot) for slot in range(4)]


def fast(function: Any, returns: Any = c_int, takes: Any = None) -> Callable[..., Any]:
    """A PDFium function without pypdfium2's checks of argument types, which cost more than the call itself.

    A page needs a call for each character and each object. Pointers must be passed as ctypes objects,
    unless `takes` declares them.
    """
    unchecked = ctypes.PYFUNCTYPE(returns)(ctypes.cast(function, c_void_p).value or 0)
    unchecked.argtypes = takes
    return unchecked


def call_for_each(function: Callable[..., Any], parent: object, indexes: Iterable[int]) -> Iterator[Any]:
    """The result of `function(parent, index)` for each index. Unlike `map`, `zip` reuses one tuple of arguments."""
    return starmap(function, zip(repeat(parent), indexes))  # noqa: RUF058


_page_object = fast(raw.FPDFPage_GetObject, c_void_p)
_form_object = fast(raw.FPDFFormObj_GetObject, c_void_p)
_object_type = fast(raw.FPDFPageObj_GetType)
_bounds = fast(raw.FPDFPageObj_GetBounds)
_fill_colour = fast(raw.FPDFPageObj_GetFillColor)
render_mode = fast(raw.FPDFTextObj_GetTextRenderMode)
_draw_mode = fast(raw.FPDFPath_GetDrawMode)
_count_segments = fast(raw.FPDFPath_CountSegments)
_font_of = fast(raw.FPDFTextObj_GetFont, c_void_p, takes=[c_void_p])


class Rule(NamedTuple):
    """A thin horizontal line, which may strike out text or be the bar of a fraction."""

    y: float
    left: float
    right: float


class VerticalRule(NamedTuple):
    """A thin vertical line, which may be the border between two cells."""

    x: float
    bottom: float
    top: float


class Shape(NamedTuple):
    """A picture, or a path that is no thin line. It is drawn over the first `texts_before` text objects."""

    texts_before: int
    handle: c_void_p
    box: Box
    is_picture: bool

    def is_rectangle(self) -> bool:
        """Whether it is a filled path of four sides, which nearly always is one."""
        return _count_segments(self.handle) in (4, 5) and is_filled(self.handle)


class PageObjects:
    """One pass over a page's objects, those in nested forms included. Fonts and objects are known by address.

    Attributes:
        page_box: The part of the page that a viewer shows.
        rules: The thin horizontal lines, from the bottom up.
        vertical_rules: The thin vertical lines, from left to right.
        shapes: The pictures and the other paths, in the order of drawing.
        texts: The text objects, in the order of drawing.
        texts_in_forms: Those of them that are inside a form, which is a drawing within the page.
        font_names: The name of each font.
    """

    def __init__(self, page: PdfPage) -> None:
        self.page_box: Box = page.get_bbox()
        self.rules: list[Rule] = []
        self.vertical_rules: list[VerticalRule] = []
        self.shapes: list[Shape] = []
        self.texts: list[int] = []
        self.texts_in_forms: list[int] = []
        self._page = page
        self._fonts: list[int] = []
        indexes = range(raw.FPDFPage_CountObjects(page.raw))
        self._top_level = list(call_for_each(_page_object, byref(page.raw.contents), indexes))
        self._visit(self._top_level, None)
        self.rules.sort()
        self.vertical_rules.sort()
        self.font_names = {font: _font_name(font) for font in set(self._fonts)}

    def share_of_page(self, box: Box) -> float:
        """How much of the page a box covers."""
        return area(overlap(box, self.page_box)) / max(area(self.page_box), 1)

    def picture_share(self) -> float:
        """How much of the page its pictures cover, counting overlaps twice. A scan may be stored as many strips."""
        return sum(self.share_of_page(shape.box) for shape in self.shapes if shape.is_picture)

    def figures(self) -> list[Box]:
        """Where the sizeable pictures and drawings are. The shading and borders of a table are no drawing."""
        shapes = self.shapes[:: len(self.shapes) // _MOST_PARTS_OF_FIGURES + 1]
        parts = [(shape.box, 3) for shape in shapes if shape.is_picture]
        parts += [(box, 3) for box in _bar_charts(shapes)]
        parts += [(shape.box, _slants(shape.handle)) for shape in shapes if not shape.is_rectangle()]
        figures: list[tuple[Box, int]] = []  # each with the evidence for it
        for box, evidence in (part for part in parts if part[1]):
            near = [other for other in figures if _are_near(other[0], box, _NEAR)]
            figures = [other for other in figures if other not in near]
            figures.append((union([box, *(other[0] for other in near)]), evidence + sum(other[1] for other in near)))
        return [
            box
            for box, evidence in figures
            if evidence >= 3 and self.share_of_page(box) >= _SMALLEST_FIGURE_SHARE
            if min(box[2] - box[0], box[3] - box[1]) >= _SMALLEST_FIGURE_SIDE
        ]

    def drawn_in(self, fonts: set[int]) -> dict[int, int]:
        """The font of each text object that is in one of these fonts."""
        return {text: font for text, font in zip(self.texts, self._fonts, strict=True) if font in fonts}

    def ink_ends(self) -> dict[int, float]:
        """For each text object, where the last visible one before it ends."""
        ends = [0.0]
        for left, _, right, _ in map(bounds, map(c_void_p, self.texts)):
            ends.append(right if right - left > 0.1 else ends[-1])
        return dict(zip(self.texts, ends, strict=False))

    def transform(self, matrix: PdfMatrix, page_box: Box) -> None:
        """Move every object of the page and its edges, in memory only."""
        self._page.set_mediabox(*page_box)
        self._page.set_cropbox(*page_box)
        for address in self._top_level:
            raw.FPDFPageObj_Transform(ctypes.cast(address, raw.FPDF_PAGEOBJECT), *matrix.get())

    @contextmanager
    def outlining_text_without_glyphs(self) -> Iterator[None]:
        """Make PDFium extract Chinese, Japanese and Korean text whose font is neither embedded nor installed.

        It skips a text object of no width, as one character without a glyph is. An outline gives it a width.
        """
        missing = {font for font in self.font_names if _is_cjk_and_not_embedded(font)}
        texts = [ctypes.cast(address, raw.FPDF_PAGEOBJECT) for address in self.drawn_in(missing)] if missing else []
        modes = list(map(raw.FPDFTextObj_GetTextRenderMode, texts))
        for text in texts:
            raw.FPDFTextObj_SetTextRenderMode(text, raw.FPDF_TEXTRENDERMODE_FILL_STROKE)
            raw.FPDFPageObj_SetStrokeWidth(text, 0.1)
            raw.FPDFPageObj_Transform(text, 1, 0, 0, 1, 0, 0)  # This makes PDFium measure it again.
        yield
        for text, mode in zip(texts, modes, strict=True):
            raw.FPDFTextObj_SetTextRenderMode(text, mode)

    def _visit(self, objects: list[int], to_page: PdfMatrix | None) -> None:
        fonts = list(starmap(_font_of, zip(objects)))  # noqa: RUF058 - None for anything but text
        if to_page:
            self.texts_in_forms += compress(objects, fonts)
        start = 0
        fonts.append(None)
        while start < len(objects):  # Searching and slicing take no step of Python for each of thousands of letters.
            end = fonts.index(None, start)
            self.texts += objects[start:end]
            self._fonts += fonts[start:end]
            if end < len(objects):
                self._add(c_void_p(objects[end]), to_page)
            start = end + 1

    def _add(self, handle: c_void_p, to_page: PdfMatrix | None) -> None:
        kind = _object_type(handle)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            form = ctypes.cast(handle, raw.FPDF_PAGEOBJECT)
            raw.FPDFPageObj_GetMatrix(form, own := raw.FS_MATRIX())
            inside = call_for_each(_form_object, form, range(raw.FPDFFormObj_CountObjects(form)))
            self._visit(list(inside), PdfMatrix.from_raw(own).multiply(to_page or PdfMatrix()))
            return
        left, bottom, right, top = to_page.on_rect(*bounds(handle)) if to_page else bounds(handle)
        is_flat = top - bottom <= _THICKEST_RULE
        is_narrow = right - left <= _THICKEST_RULE and top - bottom > 2 * _THICKEST_RULE
        if is_flat and right - left > 1.5 * (top - bottom):
            self.rules.append(Rule((top + bottom) / 2, left, right))
        elif is_narrow:
            self.vertical_rules.append(VerticalRule((left + right) / 2, bottom, top))
        is_picture = kind == raw.FPDF_PAGEOBJ_IMAGE
        if is_picture or not (is_flat or is_narrow):
            self.shapes.append(Shape(len(self.texts), handle, (left, bottom, right, top), is_picture))


def annotation_boxes(page: PdfPage) -> list[Box]:
    """Where each of the page's annotations is, but for links and pop-up windows, which add nothing to it."""
    boxes = []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page.raw, index)
        if raw.FPDFAnnot_GetSubtype(annotation) not in _UNPRINTED_ANNOTATIONS:
            raw.FPDFAnnot_GetRect(annotation, rect := raw.FS_RECTF())
            (left, right), (bottom, top) = sorted([rect.left, rect.right]), sorted([rect.bottom, rect.top])
            boxes.append((left, bottom, right, top))
        raw.FPDFPage_CloseAnnot(annotation)
    return boxes


def rules_between(rules: list[VerticalRule], left: float, right: float, y: float) -> list[float]:
    """The x of each vertical rule that passes between two points at one height."""
    first = bisect_left(rules, (left,))
    last = bisect_left(rules, (right,), first)
    return [rule.x for rule in rules[first:last] if rule.bottom <= y <= rule.top]


def overlap(first: Box, second: Box) -> Box:
    """What two boxes share. If nothing, its sides are the wrong way round."""
    return max(first[0], second[0]), max(first[1], second[1]), min(first[2], second[2]), min(first[3], second[3])


def union(boxes: Iterable[Box]) -> Box:
    """The box around some boxes."""
    lefts, bottoms, rights, tops = zip(*boxes, strict=True)
    return min(lefts), min(bottoms), max(rights), max(tops)


def bounds(handle: c_void_p) -> list[float]:
    """The sides of the box around an object."""
    _bounds(handle, *_SIDE_SLOTS)
    return _SIDES[:]


def point_of(segment: object) -> tuple[float, float]:
    """Where a segment of a path ends."""
    raw.FPDFPathSegment_GetPoint(segment, x := c_float(), y := c_float())
    return x.value, y.value


def fill_colour(handle: c_void_p) -> list[int]:
    """The red, green and blue, from 0 to 255, that would fill an object. White if PDFium does not know."""
    return _COLOUR[:3] if _fill_colour(handle, *_COLOUR_SLOTS) else [255, 255, 255]


def is_invisible(text: c_void_p) -> bool:
    """Whether a text object asks not to be drawn, as OCR's text over a scan does."""
    mode = render_mode(text)
    is_clear = mode == raw.FPDF_TEXTRENDERMODE_FILL and _fill_colour(text, *_COLOUR_SLOTS) and not _COLOUR[3]
    return bool(is_clear or mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE)


def is_filled(path: c_void_p) -> bool:
    """Whether a path is more than an outline. Any other object counts as filled."""
    return not _draw_mode(path, *_COLOUR_SLOTS[:2]) or _COLOUR[0] != raw.FPDF_FILLMODE_NONE


def area(box: Box) -> float:
    """The area of a box, or 0 if its sides are the wrong way round."""
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _slants(handle: c_void_p) -> int:
    """0 for level and upright lines, 1 for a path such as an arrow or a rounded box, and 3 for a graph's line."""
    path = ctypes.cast(handle, raw.FPDF_PAGEOBJECT)
    segments = [raw.FPDFPath_GetPathSegment(path, index) for index in range(min(_count_segments(handle), 30))]
    points = [(*point_of(segment), raw.FPDFPathSegment_GetType(segment)) for segment in segments]
    slanted = [kind for (x0, y0, _), (x1, y1, kind) in pairwise(points) if abs(x1 - x0) > 0.01 < abs(y1 - y0)]
    if slanted.count(raw.FPDF_SEGMENT_LINETO) > 1 or slanted.count(raw.FPDF_SEGMENT_BEZIERTO) > 12:
        return 3
    return int(len(slanted) > slanted.count(raw.FPDF_SEGMENT_MOVETO))


def _bar_charts(shapes: list[Shape]) -> Iterator[Box]:
    """The box around each set of bars: shapes of one thickness that stand apart on one base, and differ in length."""
    for base, side in ((1, 0), (0, 1)):  # upright bars, then level ones
        sets = defaultdict(list)
        for shape in shapes:
            sets[round(shape.box[base]), round(shape.box[side + 2] - shape.box[side])].append(shape)
        for bars in sets.values():
            if len(bars) < 3 or len({round(bar.box[base + 2]) for bar in bars}) < max(3, len(bars) / 2):
                continue
            bars = [bar for bar in bars if min(fill_colour(bar.handle)) < 230]
            if len(bars) >= 3 and not any(_is_a_cell(bar, shapes) for bar in bars[1:-1]):
                yield union(bar.box for bar in bars)


def _is_a_cell(shape: Shape, shapes: list[Shape]) -> bool:
    """Whether a shape touches another of its colour, as the shaded cells of a table do."""
    touching = [other for other in shapes if other is not shape and _are_near(other.box, shape.box, 0.5)]
    return fill_colour(shape.handle) in [fill_colour(other.handle) for other in touching if is_filled(other.handle)]


def _are_near(first: Box, second: Box, reach: float) -> bool:
    left, bottom, right, top = overlap(first, second)
    return max(left - right, bottom - top) < reach


def _font_name(font: int) -> str:
    name = ctypes.create_string_buffer(128)
    raw.FPDFFont_GetBaseFontName(ctypes.cast(font, raw.FPDF_FONT), name, len(name))
    return name.value.decode(errors="replace").rpartition("+")[2]  # without the tag of a subset


def _is_cjk_and_not_embedded(address: int) -> bool:
    font = ctypes.cast(address, raw.FPDF_FONT)
    if raw.FPDFFont_GetIsEmbedded(font):
        return False
    raw.FPDFFont_GetGlyphWidth(font, ord("中"), 1, width := c_float())
    return width.value > 0.9  # An ideograph is as wide as the font is high.
