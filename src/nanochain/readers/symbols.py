"""The characters that symbol fonts draw in place of letters."""

import re

# Codes 0x20 to 0x7E, then 0xA0 to 0xFE. The pieces of tall brackets are given as plain brackets.
_SYMBOL_LOW = " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼"
_SYMBOL_HIGH = "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…|—↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑((([[[{{{| 〉∫⌠|⌡)))]]]}}}"

# Only the signs that carry meaning. The others serve as bullets.
_WINGDINGS = {
    0x20: " ",
    0x28: "☎",
    0x2A: "✉",
    0x43: "👍",
    0x44: "👎",
    0x4A: "☺",
    0x4B: "😐",
    0x4C: "☹",
    0x4E: "☠",
    0x6C: "●",
    0x6D: "○",
    0x6E: "■",
    0xA1: "○",
    0xA4: "◉",
    0xAB: "★",
    **dict.fromkeys([0x6F, 0x70, 0x71, 0x72, 0xA8], "☐"),
    0x78: "☒",
    0xFB: "✗",
    0xFC: "✓",
    0xFD: "☒",
    0xFE: "☑",
    **dict(zip(range(0x80, 0x96), "⓪①②③④⑤⑥⑦⑧⑨⑩⓿❶❷❸❹❺❻❼❽❾❿", strict=True)),
    **dict(zip(range(0xDF, 0xF5), "←→↑↓↖↗↙↘←→↑↓↖↗↙↘⇦⇨⇧⇩⇔⇕", strict=True)),
}
_WINGDINGS_2 = {
    0x20: " ",
    0x4F: "✗",
    0x50: "✓",
    0x51: "☒",
    0x52: "☑",
    0x53: "☒",
    0x54: "☒",
    0x2A: "☐",
    0x30: "☐",
    0x35: "☐",
    0xA3: "☐",
    0x98: "●",
    0x99: "○",
    0xA2: "■",
}
_WINGDINGS_3 = {0x20: " ", 0x21: "←", 0x22: "→", 0x23: "↑", 0x24: "↓", 0x70: "▲", 0x71: "▼"}
_WEBDINGS = {0x20: " ", 0x35: "▲", 0x36: "▼", 0x61: "✓", 0x63: "☐", 0x72: "✗"}
_FONTS = {
    "symbol": dict(enumerate(_SYMBOL_LOW, 0x20)) | dict(enumerate(_SYMBOL_HIGH, 0xA0)),
    "wingdings": _WINGDINGS,
    "wingdings 2": _WINGDINGS_2,
    "wingdings 3": _WINGDINGS_3,
    "webdings": _WEBDINGS,
}
_PRIVATE_USE = 0xF000  # Windows also keeps each code of a symbol font at this offset.


def is_symbol_font(font: str) -> bool:
    """Whether a font of this name draws signs in place of letters."""
    return font.lower() in _FONTS


def from_symbol_font(text: str, font: str) -> str:
    """The text as the font shows it: "m" in Symbol is "μ". Text in an ordinary font is unchanged."""
    signs = _FONTS.get(font.lower())
    if signs is None:
        return text
    shown = []
    for character in text:
        code = ord(character)
        if _PRIVATE_USE <= code <= _PRIVATE_USE + 0xFF:
            code -= _PRIVATE_USE
        if 0x20 <= code <= 0xFF:
            character = signs.get(code, "•")
        shown.append(character)
    return "".join(shown)


def from_private_use(text: str, font: str) -> str:
    """As from_symbol_font, where the font applies only to private-use characters among ordinary text."""
    return re.sub("[\uf020-\uf0ff]+", lambda signs: from_symbol_font(signs[0], font), text)
