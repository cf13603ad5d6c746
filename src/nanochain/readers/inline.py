"""How type that carries meaning is written as plain text, the same way in every format."""

import re

_ORDINAL_ENDING = re.compile(r"st|nd|rd|th|er|re|ème")
_SIMPLE_SCRIPT = re.compile(r"[-+−]?\w+[-+−]?|.")
_IMAGE_FILE = re.compile(r".*\.(?:png|jpe?g|gif|bmp|tiff?|[ew]mf|svg|webp)(?:@\S+)?", re.IGNORECASE)
_SUBSCRIPTS = str.maketrans("0123456789+-−=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ")
_SELF_EVIDENT = {"®", "™", "©", "℠", "°", "*", "†", "‡", "TM"}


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


def picture(description: str) -> str:
    """A picture, as its description. Nothing if it has none, or only the name of its file."""
    description = " ".join(description.split())
    if not description or _IMAGE_FILE.fullmatch(description):
        return ""
    return f"[Picture: {description}]"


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
