"""What is drawn on a PDF page: its fonts, thin lines and pictures."""

import ctypes
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from ctypes import byref, c_float, c_int, c_uint, c_void_p
from itertools import compress, repeat, starmap
from operator import not_
from typing import Any, NamedTuple

from pypdfium2 import PdfMatrix, PdfPage, raw

_THICKEST_RULE = 4.0  # points; PDFium counts a stroke's width twice
_UNPRINTED_ANNOTATIONS = {raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_UNKNOWN}
_TALLEST_BAR = 200  # points
_DARKEST_GREY = 64  # of 255

# PDFium writes red, green, blue and alpha into this. The lock on PDFium guards it too.
_COLOUR = (c_uint * 4)()
_COLOUR_SLOTS = [byref(_COLOUR, 4 * slot) for slot in range(4)]

Box = tuple[float, float, float, float]  # left, bottom, right, top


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
_object_type = fast(raw.FPDFPageObj_GetType, takes=[c_void_p])
_bounds = fast(raw.FPDFPageObj_GetBounds)
_fill_colour = fast(raw.FPDFPageObj_GetFillColor)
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


class PageObjects:
    """One pass over a page's objects, those in nested forms included. Fonts and objects are known by address.

    Attributes:
        page_box: The part of the page that a viewer shows.
        rules: The thin horizontal lines, from the bottom up.
        vertical_rules: The thin vertical lines, from left to right.
        font_names: The name of each font.
        picture_area: The area that pictures cover, counting overlaps twice.
        longest_picture_side: The longest side of any picture.
        shape_count: How many other paths are drawn.
        dark_bars: Those of them that have a dark fill, and might black out text.
    """

    def __init__(self, page: PdfPage) -> None:
        self.page_box: Box = page.get_bbox()
        self.rules: list[Rule] = []
        self.vertical_rules: list[VerticalRule] = []
        self.picture_area = 0.0
        self.longest_picture_side = 0.0
        self.shape_count = 0
        self.dark_bars: list[Box] = []
        self._objects: list[int] = []
        self._fonts: list[int | None] = []
        indexes = range(raw.FPDFPage_CountObjects(page.raw))
        self._top_level = list(call_for_each(_page_object, byref(page.raw.contents), indexes))
        self._visit(self._top_level, None)
        self.rules.sort()
        self.vertical_rules.sort()
        self.font_names = {font: _font_name(font) for font in set(self._fonts) if font}

    def drawn_in(self, fonts: set[int]) -> dict[int, int]:
        """The font of each text object that is in one of these fonts."""
        pairs = zip(self._objects, self._fonts, strict=True)
        return {text_object: font for text_object, font in pairs if font and font in fonts}

    def ink_ends(self) -> dict[int, float]:
        """For each text object, where the last visible one before it ends."""
        ends = {}
        end = 0.0
        left, bottom, right, top = c_float(), c_float(), c_float(), c_float()
        for address in compress(self._objects, self._fonts):
            ends[address] = end
            _bounds(c_void_p(address), byref(left), byref(bottom), byref(right), byref(top))
            if right.value - left.value > 0.1:
                end = right.value
        return ends

    def transform(self, matrix: PdfMatrix) -> None:
        """Move every object of the page, in memory only."""
        for address in self._top_level:
            raw.FPDFPageObj_Transform(ctypes.cast(address, raw.FPDF_PAGEOBJECT), *matrix.get())

    def reveal_text_without_glyphs(self) -> None:
        """Make PDFium extract Chinese, Japanese and Korean text whose font is neither embedded nor installed.

        It skips a text object of no width, as one character without a glyph is. An outline gives it a width.
        """
        missing = {font for font in self.font_names if _is_cjk_and_not_embedded(font)}
        if not missing:
            return
        for address in self.drawn_in(missing):
            text_object = ctypes.cast(address, raw.FPDF_PAGEOBJECT)
            raw.FPDFTextObj_SetTextRenderMode(text_object, raw.FPDF_TEXTRENDERMODE_FILL_STROKE)
            raw.FPDFPageObj_SetStrokeWidth(text_object, 0.1)
            raw.FPDFPageObj_Transform(text_object, 1, 0, 0, 1, 0, 0)  # This makes PDFium measure it again.

    def _visit(self, objects: list[int], to_page: PdfMatrix | None) -> None:
        fonts = list(starmap(_font_of, zip(objects)))  # noqa: RUF058 - None for anything but text
        self._objects += objects
        self._fonts += fonts
        sides = [c_float() for _ in range(4)]
        pointers = [byref(side) for side in sides]
        for address in compress(objects, map(not_, fonts)):
            kind = _object_type(address)
            if kind == raw.FPDF_PAGEOBJ_FORM:
                self._visit_form(ctypes.cast(address, raw.FPDF_PAGEOBJECT), to_page)
                continue
            _bounds(c_void_p(address), *pointers)
            left, bottom, right, top = sides[0].value, sides[1].value, sides[2].value, sides[3].value
            if to_page:
                left, bottom, right, top = to_page.on_rect(left, bottom, right, top)
            if kind == raw.FPDF_PAGEOBJ_IMAGE:  # A scan may be stored as many thin strips.
                self.picture_area += (right - left) * (top - bottom)
                self.longest_picture_side = max(self.longest_picture_side, right - left, top - bottom)
            if top - bottom <= _THICKEST_RULE:
                if right - left > 1.5 * (top - bottom):
                    self.rules.append(Rule((top + bottom) / 2, left, right))
            elif right - left <= _THICKEST_RULE and top - bottom > 2 * _THICKEST_RULE:
                self.vertical_rules.append(VerticalRule((left + right) / 2, bottom, top))
            elif kind != raw.FPDF_PAGEOBJ_IMAGE:
                self.shape_count += 1
                is_bar = min(right - left, top - bottom) > 6 and top - bottom < _TALLEST_BAR
                if is_bar and has_dark_fill(c_void_p(address)) and _is_filled(address):
                    self.dark_bars.append((left, bottom, right, top))

    def _visit_form(self, form: Any, to_page: PdfMatrix | None) -> None:
        own = raw.FS_MATRIX()
        raw.FPDFPageObj_GetMatrix(form, own)
        matrix = PdfMatrix.from_raw(own)
        if to_page:
            matrix = matrix.multiply(to_page)
        self._visit(list(call_for_each(_form_object, form, range(raw.FPDFFormObj_CountObjects(form)))), matrix)


def annotation_boxes(page: PdfPage) -> list[Box]:
    """Where each of the page's annotations is, but for links and pop-up windows, which add nothing to it."""
    boxes = []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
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


def is_dark(shade: int) -> bool:
    """Whether a shade from 0 to 255 is black, or nearly."""
    return shade < _DARKEST_GREY


def has_dark_fill(page_object: object) -> bool:
    """Whether the colour that would fill an object is dark."""
    return bool(_fill_colour(page_object, *_COLOUR_SLOTS)) and is_dark(max(_COLOUR[:3]))


def _is_filled(path: int) -> bool:
    fill_mode, is_stroked = c_int(), c_int()
    raw.FPDFPath_GetDrawMode(ctypes.cast(path, raw.FPDF_PAGEOBJECT), fill_mode, is_stroked)
    return bool(fill_mode.value != raw.FPDF_FILLMODE_NONE)


def _font_name(font: int) -> str:
    name = ctypes.create_string_buffer(128)
    raw.FPDFFont_GetBaseFontName(ctypes.cast(font, raw.FPDF_FONT), name, len(name))
    return name.value.decode(errors="replace").rpartition("+")[2]  # without the tag of a subset


def _is_cjk_and_not_embedded(address: int) -> bool:
    font = ctypes.cast(address, raw.FPDF_FONT)
    if raw.FPDFFont_GetIsEmbedded(font):
        return False
    width = c_float()
    raw.FPDFFont_GetGlyphWidth(font, ord("中"), 1, width)
    return width.value > 0.9  # An ideograph is as wide as the font is high.
