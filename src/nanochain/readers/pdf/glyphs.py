"""The characters of a PDF page with their positions, mended where PDFium or a font gives the wrong one."""

import math
import re
import unicodedata
from array import array
from collections import Counter, deque
from collections.abc import Iterator
from ctypes import byref, c_double, c_void_p, create_string_buffer
from itertools import accumulate, compress, count, repeat, starmap
from operator import add

from pypdfium2 import PdfTextPage, raw

from nanochain.readers.inline import from_symbol_font, is_symbol_font
from nanochain.readers.pdf.objects import Box, PageObjects, call_for_each, fast, is_invisible, union
from nanochain.readers.pdf.spelling import LINE_END_HYPHEN, UNKNOWN, UNREADABLE, unusual_characters

_origin = fast(raw.FPDFText_GetCharOrigin, None)
_loose_box = fast(raw.FPDFText_GetLooseCharBox)
_tight_box = fast(raw.FPDFText_GetCharBox)
_has_map_error = fast(raw.FPDFText_HasUnicodeMapError)
_matrix = fast(raw.FPDFText_GetMatrix)
_font_size = fast(raw.FPDFText_GetFontSize, c_double)
_unicode = fast(raw.FPDFText_GetUnicode)
_is_generated = fast(raw.FPDFText_IsGenerated)
_is_hyphen = fast(raw.FPDFText_IsHyphen)
_text_object = fast(raw.FPDFText_GetTextObject, c_void_p)

# PDFium writes its results straight into these, and origins a batch at a time. The lock on PDFium guards them too.
_BATCH = 2048
_XS, _YS, _SIDES = (c_double * _BATCH)(), (c_double * _BATCH)(), (c_double * 4)()
_BOX, _MATRIX = raw.FS_RECTF(), raw.FS_MATRIX()
_BOX_SLOT, _MATRIX_SLOT = byref(_BOX), byref(_MATRIX)
_SIDE_SLOTS = [byref(_SIDES, 8 * slot) for slot in range(4)]
_X_SLOTS = [byref(_XS, 8 * slot) for slot in range(_BATCH)]
_Y_SLOTS = [byref(_YS, 8 * slot) for slot in range(_BATCH)]

_COMBINING_FORMS = dict(zip("`´ˆ˜¯ˉ˘˙¨˚˝ˇ¸˛", "\u0300\u0301\u0302\u0303\u0304\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328", strict=True))  # fmt: skip  # noqa: E501
_ACCENT = re.compile(f"[{''.join(_COMBINING_FORMS)}\u0338]")
_ACCENT_REACH = 4  # characters, since PDFium may put spaces and line breaks around an accent
_BOLD_FONT = re.compile(rb"(?i)bold|black|heavy|demi|-medi|-bd|CMBX")
_OTHER_SPACES = {*"\t\xa0\u202f\u2028\u2029\u3000", *map(chr, range(0x2000, 0x200B))}
_SOUTH_ASIAN = re.compile("[\u0900-\u109f\u1780-\u17ff]")
_SPACE_IN_SOUTH_ASIAN_TEXT = re.compile(rf" (?<={_SOUTH_ASIAN.pattern} )(?=(\S))")

_SAMPLES = 40  # of a page's spaces and letters, since each costs a call to PDFium
_INSIDE_WORD = re.compile(r"(?<=\S).\S")
_BEYOND_LATIN_1 = re.compile("[^\x00-\xff]")  # Up to there, a glyph's number is usually its character too.

# PDFium does not know the names that TeX gives these signs, so it gives the character at their place in the font.
_TEX_SYMBOLS = {
    **dict(zip("0345<=bcdehik", "′∋△▽ℜℑ⌊⌋⌈⌉⟨⟩‖", strict=True)),
    "6": "\u0338",  # the stroke that turns = into ≠
    "7": "",  # the tail of an arrow
}
_TEX_LARGE_SYMBOLS = {
    **dict(zip("PXQYRZHIS[T\\pqrs", "∑∑∏∏∫∫∮∮⋃⋃⋂⋂√√√√", strict=True)),
    **dict(zip('\x10\x11\x12\x13\x14\x15\x1a\x1b"#()*+hino', "()()[]{}[]{}⟨⟩[]{}", strict=True)),
    **dict.fromkeys("bcd", "ˆ"),
    **dict.fromkeys("efg", "˜"),
    **dict.fromkeys("z{|}", ""),  # the pieces of a brace under or over a formula
}
_TEX_FONTS = {
    **dict.fromkeys(["CMSY", "CMBSY", "LMMathSymbols"], _TEX_SYMBOLS),
    **dict.fromkeys(["CMEX", "LMMathExtension"], _TEX_LARGE_SYMBOLS),
}


class Glyphs:
    """A page's characters in PDFium's order, which is the order they were drawn in.

    Attributes:
        text: One character for each position, with PDFium's line breaks. It is for finding words and lines.
        unusual: The `unusual_characters` of the text, which show quickly whether a kind of mending is needed.
        chars: What to write for each position. It may be empty, or several characters.
        xs: The x of each position's origin.
        ys: The y of each position's baseline.
        indexes: PDFium's own index for each position.
    """

    def __init__(self, text_page: PdfTextPage) -> None:
        self._text_page = text_page
        self._handle = byref(text_page.raw.contents)
        length = text_page.count_chars()
        self.indexes = list(range(length))
        self.text = self._read_text(length)
        self.unusual = unusual_characters(self.text)
        for space in _OTHER_SPACES.intersection(self.unusual):
            self.text = self.text.replace(space, " ")
        self.chars = list(self.text)
        self.xs, self.ys = array("d"), array("d")
        for start in range(0, length, _BATCH):
            batch = self.indexes[start : start + _BATCH]
            deque(starmap(_origin, zip(repeat(self._handle), batch, _X_SLOTS, _Y_SLOTS)), maxlen=0)  # noqa: RUF058
            self.xs.frombytes(bytes(_XS))
            self.ys.frombytes(bytes(_YS))
        del self.xs[length:], self.ys[length:]

    def right(self, position: int) -> float:
        """Where a character ends."""
        _loose_box(self._handle, self.indexes[position], _BOX_SLOT)
        return float(_BOX.right)

    def box(self, start: int, end: int) -> Box:
        """The box of a word: as high as its line if it is upright, or else around its ink."""
        size = self.size(start)
        if size:
            return self.xs[start], self.ys[start] - 0.22 * size, self.right(end - 1), self.ys[start] + 0.85 * size
        return union(map(self.ink, range(start, end)))

    def ink(self, position: int) -> Box:
        """The box around what a character's glyph draws."""
        _tight_box(self._handle, self.indexes[position], *_SIDE_SLOTS)
        left, right, bottom, top = _SIDES[:]
        return left, bottom, right, top

    def is_bold(self, position: int) -> bool:
        """Whether the name of a character's font says that it is bold. Few files state a weight."""
        name = create_string_buffer(128)
        raw.FPDFText_GetFontInfo(self._text_page.raw, self.indexes[position], name, len(name), None)
        return _BOLD_FONT.search(name.value) is not None

    def centre(self, position: int) -> float:
        """The x of the middle of a character's ink."""
        left, _, right, _ = self.ink(position)
        return (left + right) / 2

    def size(self, position: int) -> float:
        """A character's font size on the page, or 0 if it is not upright."""
        index = self.indexes[position]
        _matrix(self._handle, index, _MATRIX_SLOT)
        font_size: float = _font_size(self._handle, index)
        if _MATRIX.a * font_size <= 5 * abs(_MATRIX.b * font_size):
            return 0
        size: float = abs(font_size * _MATRIX.d)
        if size < 2:  # A Type 3 font may have any scale of its own.
            _loose_box(self._handle, index, _BOX_SLOT)
            size = max(size, 1.4 * (_BOX.top - _BOX.bottom), 0.1)
        return size

    def is_invisible(self, position: int) -> bool:
        """Whether a character belongs to the text layer that OCR lays over a scan, whose positions are rough."""
        return is_invisible(c_void_p(self.text_object(position)))

    def quarter_turns(self) -> int:
        """By how many right angles most of the text is turned anticlockwise."""
        turns: Counter[int] = Counter()
        for position in self._sample(15):
            _matrix(self._handle, position, _MATRIX_SLOT)
            font_size = _font_size(self._handle, position)
            angle = math.atan2(_MATRIX.b * font_size, _MATRIX.a * font_size)
            if math.isfinite(angle):
                turns[round(angle / (math.pi / 2)) % 4] += 1
        return max(turns, key=turns.__getitem__, default=0)

    def unmapped_share(self) -> float:
        """About what share of the characters are in fonts that do not say which characters they are."""
        sample = self._sample(_SAMPLES)
        return sum(map(self.is_unmapped, sample)) / max(len(sample), 1)

    def is_unmapped(self, position: int) -> bool:
        """Whether the font does not say which character this is. PDFium then gives the glyph's number."""
        return bool(_has_map_error(self._handle, self.indexes[position]) == 1)

    def has_ink(self, position: int) -> bool:
        """Whether a character's glyph draws anything."""
        left, bottom, right, top = self.ink(position)
        return bool(top - bottom > 0.1 and min(right - left, top - bottom) > 0.1 * self.size(position) > 0)

    def text_object(self, position: int) -> int:
        """The text object that draws a character. It is 0 for a space that PDFium added."""
        return _text_object(self._handle, self.indexes[position]) or 0

    def text_objects(self, step: int = 1) -> Iterator[int]:
        """The `text_object` of each character, or of every so many."""
        return call_for_each(_text_object, self._handle, self.indexes[::step])

    def fonts(self, font_by_object: dict[int, int]) -> dict[int, int]:
        """The font at each position that one of these text objects draws."""
        pairs = enumerate(self.text_objects())
        return {position: font_by_object[each] for position, each in pairs if each in font_by_object}

    def replace(self, characters: dict[int, str]) -> None:
        """Put another character, or none, at each of these positions."""
        if not characters:
            return
        text = list(self.text)
        for position, char in characters.items():
            self.chars[position] = char
            text[position] = char[:1] or " "
        self.text = "".join(text)
        self.unusual = unusual_characters(self.text)
        if "" in characters.values():
            self.rearrange([position for position, char in enumerate(self.chars) if char])

    def attach_accents(self) -> None:
        """Join each accent that is drawn on its own to the letter under it, as TeX's "M¨uller" needs."""
        if not _ACCENT.search(self.unusual):
            return
        changes: dict[int, str] = {}
        for accent in _ACCENT.finditer(self.text):
            letter = self._letter_under(accent.start())
            if letter is not None:
                base = changes.get(letter, self.chars[letter]).replace("ı", "i").replace("ȷ", "j")
                changes[letter] = unicodedata.normalize("NFC", base + _COMBINING_FORMS.get(accent[0], accent[0]))
                changes |= dict.fromkeys(self._with_its_spaces(accent.start(), letter), "")
        self.replace(changes)

    def rearrange(self, positions: list[int]) -> None:
        """Keep only these positions, in this order."""
        self.text = "".join(map(self.text.__getitem__, positions))
        self.chars = list(map(self.chars.__getitem__, positions))
        self.xs = array("d", map(self.xs.__getitem__, positions))
        self.ys = array("d", map(self.ys.__getitem__, positions))
        self.indexes = list(map(self.indexes.__getitem__, positions))

    def add_space(self, after: int) -> int:
        """Make a new position that holds a space, for `rearrange` to put in its place."""
        self.text += " "
        self.chars.append(" ")
        self.xs.append(self.right(after))
        self.ys.append(self.ys[after])
        self.indexes.append(self.indexes[after])
        return len(self.chars) - 1

    def is_generated(self, position: int) -> bool:
        """Whether PDFium added this space or line break, rather than finding it in the file."""
        return bool(_is_generated(self._handle, self.indexes[position]) == 1)

    def find_spaces(self) -> list[int]:
        """The position of each space."""
        word_lengths = map(len, self.text.split(" "))
        return list(map(add, accumulate(word_lengths), count()))[:-1]

    def jumps(self, spaces: list[int]) -> set[int]:
        """The spaces that stand for a move of the pen, on a page whose words are parted by real spaces."""
        sample = spaces[:: len(spaces) // 20 + 1]
        if 4 * sum(map(self.is_generated, sample)) > 3 * len(sample):  # TeX, for one, draws no spaces.
            return set()
        indexes = map(self.indexes.__getitem__, spaces)
        return set(compress(spaces, call_for_each(_is_generated, self._handle, indexes)))

    def close_up_syllables(self, objects: PageObjects) -> None:
        """Drop the space that PDFium adds after a syllable of several glyphs, of which it measures only the first."""
        if not _SOUTH_ASIAN.search(self.unusual):
            return
        ink_ends = objects.ink_ends()
        spaces = []
        for match in _SPACE_IN_SOUTH_ASIAN_TEXT.finditer(self.text):
            space, xs = match.start(), self.xs
            is_syllable = xs[space - 1] == xs[space - 2] and self.is_generated(space)
            is_near = abs(xs[space + 1] - ink_ends.get(self.text_object(space + 1), 0)) < 0.15 * self.size(space - 1)
            if (is_syllable and is_near) or unicodedata.category(match[1]) == "Mn":  # No word starts with a mark.
                spaces.append(space)
        self.replace(dict.fromkeys(spaces, ""))

    def _read_text(self, length: int) -> str:
        text: str = self._text_page.get_text_range(errors="surrogatepass")
        if len(text) == length:
            return text
        # PDFium's text leaves out some characters and pairs others, so its positions would be out of step.
        codes = call_for_each(_unicode, self._handle, range(length))
        text = "".join([chr(code) if 0 < code <= 0x10FFFF else UNKNOWN for code in codes])
        return re.sub("\x02", lambda at: LINE_END_HYPHEN if _is_hyphen(self._handle, at.start()) else at[0], text)

    def _sample(self, size: int) -> list[int]:
        step = max(1, len(self.text) // size)
        return [position for position in range(0, len(self.text), step) if not self.text[position].isspace()]

    def _letter_under(self, accent: int) -> int | None:
        centre = self.centre(accent)
        size = self.size(accent)
        for distance in range(1, _ACCENT_REACH + 1):
            for position in (accent + distance, accent - distance):
                if not 0 <= position < len(self.text) or abs(self.ys[position] - self.ys[accent]) > 0.6 * size:
                    continue
                char = self.text[position]
                if char in _COMBINING_FORMS or not (char.isalpha() or unicodedata.category(char) == "Sm"):
                    continue
                if abs(self.centre(position) - centre) < 0.4 * (self.right(position) - self.xs[position]):
                    return position
        return None

    def _with_its_spaces(self, accent: int, letter: int) -> range:
        """The positions of an accent, and of the spaces that PDFium added only because of it."""
        start, end = accent, accent + 1
        while start > 1 and self.is_generated(start - 1):
            start -= 1
        while end < len(self.text) - 1 and self.is_generated(end):
            end += 1
        if start > 0 and end < len(self.text):
            gap = math.hypot(self.xs[end] - self.right(start - 1), (self.ys[end] - self.ys[start - 1]) / 2)
            if gap < 0.15 * self.size(letter):
                return range(start, end)
        return range(accent, end if accent < letter else accent + 1)


def map_symbol_fonts(glyphs: Glyphs, objects: PageObjects) -> None:
    """Give the signs that Symbol, Wingdings and TeX's fonts draw, in place of the characters that stand in."""
    families = {font: _family(name) for font, name in objects.font_names.items()}
    tex_fonts = {font: _TEX_FONTS.get(family.partition(" ")[0]) for font, family in families.items()}  # in any size
    fonts = {font for font, family in families.items() if is_symbol_font(family) or tex_fonts[font]}
    signs = {}
    for position, font in glyphs.fonts(objects.drawn_in(fonts)).items() if fonts else ():
        char, family = glyphs.text[position], families[font]
        if tex_signs := tex_fonts[font]:
            if char in tex_signs and glyphs.is_unmapped(position):
                signs[position] = tex_signs[char]
        # PDFium has often found the right sign already, and that must not be mapped again.
        elif not char.isspace() and not (family.lower() == "symbol" and char in "°±×÷¬µ·®©"):
            signs[position] = from_symbol_font(char, family)
    glyphs.replace(signs)


def mark_unknown_letters(glyphs: Glyphs, objects: PageObjects) -> bool:
    """Put UNKNOWN in place of each letter that its font plainly gives wrongly. Returns whether there is any.

    A font's character map cannot be checked against the shapes of its glyphs. But a map is certainly wrong if a
    glyph inside a word has ink and is called a space, a control code or nothing at all.
    """
    text = glyphs.text
    unreadable = [match.start() for match in UNREADABLE.finditer(text)] if UNREADABLE.search(glyphs.unusual) else []
    unknown = _in_fonts_without_a_map(glyphs, objects, unreadable)
    suspects = [each for each in [*unreadable, *_misnamed(glyphs)] if _is_visible_glyph(glyphs, each)]
    letters_beside = {each: text[each - 1 : each].isalpha() + text[each + 1 : each + 2].isalpha() for each in suspects}
    if 2 in letters_beside.values():
        unknown |= {position: UNKNOWN for position in suspects if letters_beside[position]}
    glyphs.replace(unknown)
    return bool(unknown)


def _in_fonts_without_a_map(glyphs: Glyphs, objects: PageObjects, unreadable: list[int]) -> dict[int, str]:
    """What to write for fonts whose glyph numbers stand in for letters. The gap between words gives them away."""
    inside_words = [position for position in unreadable if _INSIDE_WORD.match(glyphs.text, position)]
    gaps = [position for position in inside_words if glyphs.is_unmapped(position) and not glyphs.has_ink(position)]
    fonts = glyphs.fonts(objects.drawn_in(set(objects.font_names))) if gaps else {}
    without_a_map = {fonts.get(gap) for gap in gaps}
    unmapped = [position for position in fonts if fonts[position] in without_a_map and glyphs.is_unmapped(position)]
    return {position: UNKNOWN if glyphs.has_ink(position) else " " for position in unmapped}


def _misnamed(glyphs: Glyphs) -> Iterator[int]:
    """The spaces that have ink, and the letters that are only a glyph's number. A sample shows if there are any."""
    text = glyphs.text
    spaces = {text.find(" ", start) for start in range(0, len(text), len(text) // _SAMPLES + 1)} - {-1}
    if 0 < sum(map(glyphs.has_ink, spaces)) < max(len(spaces), 2):  # A font that lacks a space draws a box for each.
        yield from glyphs.find_spaces()
    if any(map(str.isalpha, glyphs.unusual)):
        letters = [match.start() for match in _BEYOND_LATIN_1.finditer(text) if match[0].isalpha()]
        # If most of a readable page is unmapped, its glyph numbers are characters.
        if any(map(glyphs.is_unmapped, letters[:: len(letters) // _SAMPLES + 1])) and glyphs.unmapped_share() <= 0.7:
            yield from filter(glyphs.is_unmapped, letters)


def _is_visible_glyph(glyphs: Glyphs, position: int) -> bool:
    if not glyphs.has_ink(position) or glyphs.is_invisible(position):
        return False
    # One glyph may stand for several characters, a space among them. They share an origin.
    return glyphs.xs[max(position - 1, 0) : position + 2].count(glyphs.xs[position]) == 1


def _family(font_name: str) -> str:
    """The family of "SymbolMT" is Symbol, and that of "Wingdings2-Regular" is Wingdings 2."""
    family = re.split("[-,]", font_name)[0].removesuffix("MT").strip()
    return re.sub(r" ?(\d+)$", r" \1", family)
