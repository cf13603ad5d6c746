"""Mending what a PDF's fonts say of their glyphs: signs that are given as letters, and letters that are not given."""

import re

from nanochain.readers.pdf.characters import UNKNOWN, UNREADABLE
from nanochain.readers.pdf.glyphs import Glyphs
from nanochain.readers.pdf.objects import PageObjects
from nanochain.readers.symbols import from_symbol_font, is_symbol_font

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


def map_symbol_fonts(glyphs: Glyphs, objects: PageObjects) -> None:
    """Give the signs that Symbol, Wingdings and TeX's fonts draw, in place of the characters that stand in."""
    families = {font: _family(name) for font, name in objects.font_names.items()}
    fonts = {font for font, family in families.items() if is_symbol_font(family) or _tex_signs(family)}
    if not fonts:
        return
    signs = {}
    for position, font in glyphs.fonts(objects.drawn_in(fonts)).items():
        char = glyphs.text[position]
        tex_signs = _tex_signs(families[font])
        if char in tex_signs and glyphs.is_unmapped(position):
            signs[position] = tex_signs[char]
        elif not tex_signs and not char.isspace():
            signs[position] = _symbol(char, families[font])
    glyphs.replace(signs)


def mark_unknown_letters(glyphs: Glyphs, objects: PageObjects) -> bool:
    """Put UNKNOWN in place of each letter that its font plainly gives wrongly. Returns whether there is any.

    A font's character map cannot be checked against the shapes of its glyphs. But a map is certainly wrong if a
    glyph inside a word has ink and is called a space, a control code or nothing at all.
    """
    text = glyphs.text
    unreadable = []
    if UNREADABLE.search(glyphs.unusual):
        unreadable = [match.start() for match in UNREADABLE.finditer(text)]
    unknown = _in_fonts_without_a_map(glyphs, objects, unreadable)
    suspects = unreadable + _spaces_with_ink(glyphs) + _unmapped_letters(glyphs)
    wrong = [position for position in suspects if _is_visible_glyph(glyphs, position)]
    if any(_letters_beside(text, position) == 2 for position in wrong):
        unknown |= {position: UNKNOWN for position in wrong if _letters_beside(text, position)}
    glyphs.replace(unknown)
    return bool(unknown)


def _in_fonts_without_a_map(glyphs: Glyphs, objects: PageObjects, unreadable: list[int]) -> dict[int, str]:
    """What to write for fonts whose glyph numbers stand in for letters. The gap between words gives them away."""
    inside_words = [position for position in unreadable if _INSIDE_WORD.match(glyphs.text, position)]
    gaps = [position for position in inside_words if glyphs.is_unmapped(position) and not glyphs.has_ink(position)]
    if not gaps:
        return {}
    fonts = glyphs.fonts(objects.drawn_in(set(objects.font_names)))
    without_a_map = {fonts.get(gap) for gap in gaps}
    written = {}
    for position, font in fonts.items():
        if font in without_a_map and glyphs.is_unmapped(position):
            written[position] = UNKNOWN if glyphs.has_ink(position) else " "
    return written


def _spaces_with_ink(glyphs: Glyphs) -> list[int]:
    starts = range(0, len(glyphs.text), len(glyphs.text) // _SAMPLES + 1)
    sample = {glyphs.text.find(" ", start) for start in starts} - {-1}
    inked = sum(map(glyphs.has_ink, sample))
    if not inked or inked == len(sample) > 1:  # A font that lacks a space draws a box for each.
        return []
    return list(filter(glyphs.has_ink, glyphs.find_spaces()))


def _unmapped_letters(glyphs: Glyphs) -> list[int]:
    if not any(map(str.isalpha, glyphs.unusual)):
        return []
    letters = [match.start() for match in _BEYOND_LATIN_1.finditer(glyphs.text) if match[0].isalpha()]
    if not any(map(glyphs.is_unmapped, letters[:: len(letters) // _SAMPLES + 1])):
        return []
    if glyphs.unmapped_share() > 0.7:  # The whole page was found readable, so its glyph numbers are characters.
        return []
    return list(filter(glyphs.is_unmapped, letters))


def _is_visible_glyph(glyphs: Glyphs, position: int) -> bool:
    if not glyphs.has_ink(position) or glyphs.is_invisible(position):
        return False
    # One glyph may stand for several characters, a space among them. They share an origin.
    return glyphs.xs[max(position - 1, 0) : position + 2].count(glyphs.xs[position]) == 1


def _letters_beside(text: str, position: int) -> int:
    return text[position - 1 : position].isalpha() + text[position + 1 : position + 2].isalpha()


def _family(font_name: str) -> str:
    """The family of "SymbolMT" is Symbol, and that of "Wingdings2-Regular" is Wingdings 2."""
    family = re.split("[-,]", font_name)[0].removesuffix("MT").strip()
    return re.sub(r" ?(\d+)$", r" \1", family)


def _tex_signs(family: str) -> dict[str, str]:
    return _TEX_FONTS.get(family.partition(" ")[0], {})  # The number in its name is a size.


def _symbol(char: str, family: str) -> str:
    """PDFium has often found the right sign already, and that must not be mapped again."""
    if family.lower() == "symbol" and char in "°±×÷¬µ·®©":
        return char
    return from_symbol_font(char, family)
