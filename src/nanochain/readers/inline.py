"""How type, signs and objects that carry meaning are written as plain text, the same way in every format."""

import re
from functools import cache

_ORDINAL_ENDING = re.compile(r"st|nd|rd|th|er|re|ème")
_SIMPLE_SCRIPT = re.compile(r"[-+−]?\w+[-+−]?|.")
_IMAGE_FILE = re.compile(r".*\.(?:png|jpe?g|gif|bmp|tiff?|[ew]mf|svg|webp)(?:@\S+)?", re.IGNORECASE)
_SUBSCRIPTS = str.maketrans("0123456789+-−=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ")
_SELF_EVIDENT = re.compile(r"[®™©℠°*†‡]|TM|\[.*\]")  # The last is a reference, as in "[12]".

# What each font draws, in runs of signs from a first code. Those that carry no meaning serve as bullets.
# The pieces of Symbol's tall brackets are given as plain brackets.
_SIGN_RUNS = {
    "symbol": {
        0x21: "!∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
        0xA0: "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…|—↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑((([[[{{{| 〉∫⌠|⌡)))]]]}}}",
    },
    "wingdings": {
        0x28: "☎•✉",
        0x43: "👍👎•••••☺😐☹•☠",
        0x6C: "●○■☐☐☐☐•••••☒",
        0x80: "⓪①②③④⑤⑥⑦⑧⑨⑩⓿❶❷❸❹❺❻❼❽❾❿",
        0xA1: "○••◉•••☐••★",
        0xDF: "←→↑↓↖↗↙↘←→↑↓↖↗↙↘⇦⇨⇧⇩⇔⇕••••••✗✓☒☑",
    },
    "wingdings 2": {0x2A: "☐•••••☐••••☐", 0x4F: "✗✓☒☑☒☒", 0x98: "●○", 0xA2: "■☐"},
    "wingdings 3": {0x21: "←→↑↓", 0x70: "▲▼"},
    "webdings": {0x35: "▲▼", 0x61: "✓•☐", 0x72: "✗"},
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
    if _SELF_EVIDENT.fullmatch(core) or (before[-1:].isdigit() and _ORDINAL_ENDING.fullmatch(core)):
        return text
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
    return "☒" if is_ticked else "☐"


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
    return "#" * min(level, 6) + " " if level > 0 else ""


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
    return font.lower() in _SIGN_RUNS


def from_symbol_font(text: str, font: str) -> str:
    """The text as the font shows it: "m" in Symbol is "μ". Text in an ordinary font is unchanged."""
    return text.translate(_signs(font.lower())) if is_symbol_font(font) else text


@cache
def _signs(font: str) -> dict[int, str]:
    signs = {0x20: " "} | dict.fromkeys(range(0x21, 0x100), "•")
    for first, run in _SIGN_RUNS[font].items():
        signs.update(enumerate(run, first))
    return signs | {_PRIVATE_USE + code: sign for code, sign in signs.items()}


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
