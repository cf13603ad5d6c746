"""How type, signs and objects that carry meaning are written as plain text, the same way in every format."""

import re

_ORDINAL_ENDING = re.compile(r"st|nd|rd|th|er|re|ème")
_SIMPLE_SCRIPT = re.compile(r"[-+−]?\w+[-+−]?|.")
_IMAGE_FILE = re.compile(r".*\.(?:png|jpe?g|gif|bmp|tiff?|[ew]mf|svg|webp)(?:@\S+)?", re.IGNORECASE)
_SUBSCRIPTS = str.maketrans("0123456789+-−=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ")
_SELF_EVIDENT = {"®", "™", "©", "℠", "°", "*", "†", "‡", "TM"}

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

PICTURE = "[Picture]"
EQUATION = "[unread equation]"
OBJECT = "[unread object]"
_PICTURE_PROGRAM = re.compile(r"picture|pbrush|paint|photo|image|static|clipart", re.IGNORECASE)


def raised(text: str, before: str = "") -> str:
    """Superscript: a raised 6 is "^6", and a raised n+1 is "^(n+1)".

    Args:
        text: The raised text.
        before: The text that it follows, if known. The ending of an ordinal, as in "1st", needs no mark.
    """
    core = text.strip()
    if core in _SELF_EVIDENT or (before[-1:].isdigit() and _ORDINAL_ENDING.fullmatch(core)):
        return text
    if core.startswith("[") and core.endswith("]"):
        return text  # a reference, as in "[12]"
    return _script("^", text)


def lowered(text: str) -> str:
    """Subscript: a lowered 2 is "₂", so that a search for CO2 finds CO₂. Without such characters, it is "_b"."""
    core = text.strip()
    if all(ord(character) in _SUBSCRIPTS for character in core):
        return text.translate(_SUBSCRIPTS)
    return _script("_", text)


def struck(text: str) -> str:
    """Struck-out text, as in Markdown: "~~30~~"."""
    return _wrap(text, "~~", "~~")


def tick_box(is_ticked: bool) -> str:
    """A box on a form."""
    if is_ticked:
        return "☒"
    return "☐"


def picture(description: str, width: float = 0, height: float = 0) -> str:
    """A picture, with its description. One that has none leaves a mark if it is larger, in inches, than an icon."""
    description = " ".join(description.split())
    if description and not _IMAGE_FILE.fullmatch(description):
        return f"[Picture: {description}]"
    if min(width, height) >= 0.5 and width * height >= 0.99:
        return PICTURE
    return ""


def comment(author: str, text: str) -> str:
    """A comment in the margin."""
    text = " ".join(text.split())
    if not text:
        return ""
    if author:
        return f"Comment by {author}: {text}"
    return f"Comment: {text}"


def heading(level: int) -> str:
    """The Markdown mark that opens a heading. The highest level is 1, and 0 is no heading."""
    if level < 1:
        return ""
    return "#" * min(level, 6) + " "


def _script(sign: str, text: str) -> str:
    if _SIMPLE_SCRIPT.fullmatch(text.strip()):
        return _wrap(text, sign, "")
    return _wrap(text, f"{sign}(", ")")


def _wrap(text: str, opening: str, closing: str) -> str:
    """Spaces at either end stay outside the marks."""
    core = text.strip()
    if not core:
        return text
    return text.replace(core, opening + core + closing, 1)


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


def object_mark(program: str) -> str:
    """The mark for an object of a program such as "Equation.3" or "Excel.Sheet.12", which only it can draw."""
    if "equation" in program.lower() or "math" in program.lower():
        return EQUATION
    if _PICTURE_PROGRAM.search(program):
        return PICTURE
    return OBJECT
