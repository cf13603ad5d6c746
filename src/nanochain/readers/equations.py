"""Equations on one line, such as "x=(-b±√(b^2-4ac))/(2a)", from Office's markup and from MathML."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from nanochain.readers.markup import Element, all_text, local_name

_ATOM = re.compile(r"\d+(?:[.,]\d+)?|[^\W\d_]{3,}|.", re.DOTALL)
_NUMERIC_FRACTION = re.compile(r"\d+/\d+")
_NO_BAR = re.compile(r"0(?:\.0+)?[a-z]*")
_ROWS = {"math", "mrow", "mstyle", "semantics"}
_PRIMES = "′″‴'°*†"
_INVISIBLE_OPERATORS = {0x2061: " ", 0x2062: "", 0x2063: ",", 0x2064: " ", 0x200B: ""}
_NOT_SHOWN = {"del", "moveFrom", "annotation", "annotation-xml", "mphantom", "none", "mprescripts"}


class _Fraction(str):
    """A fraction, which needs brackets if a factor touches it."""


class _Scripted(str):
    """Text that ends in a script or a function's name, which needs a space before a letter or a digit."""


def office_math(element: Element) -> str:
    """The text of an element of Office Math Markup."""
    name = local_name(element)
    if name == "t":
        return unicodedata.normalize("NFC", element.text or "").translate(_INVISIBLE_OPERATORS)
    if name in _NOT_SHOWN or name.endswith("Pr"):
        return ""
    children = [(local_name(child), office_math(child)) for child in element]
    parts = defaultdict(str, children)
    base = parts["e"]
    operands = [text for child, text in children if child == "e"]
    match name:
        case "f":
            return fraction(parts["num"], parts["den"], has_bar=_setting(element, "type") != "noBar")
        case "sSup" | "sSub" | "sSubSup":
            return _scripts(_base(base), parts["sub"], parts["sup"])
        case "sPre":
            return " " + _scripts("", parts["sub"], parts["sup"]) + " " + base
        case "limLow":
            return _scripts(_base(base), parts["lim"], "")
        case "limUpp":
            return _scripts(_base(base), "", parts["lim"])
        case "rad":
            return _root(base, parts["deg"])
        case "nary":
            return _scripts(_setting(element, "chr", "∫"), parts["sub"], parts["sup"]) + " " + base
        case "func":
            return _join([_Scripted(parts["fName"]), _enclosed(base)])
        case "d":
            inside = _setting(element, "sepChr", "|").join(operands)
            return _setting(element, "begChr", "(") + inside + _setting(element, "endChr", ")")
        case "acc":
            return _enclosed(base) + _setting(element, "chr", "\u0302")
        case "bar":
            return _enclosed(base) + "\u0305"
        case "mr":
            return ", ".join(operands)
        case "m" | "eqArr" | "oMathPara":
            return "; ".join(text for _, text in children if text)
    return _join(text for _, text in children)


def mathml(element: Element) -> str:
    """The text of an element of MathML."""
    name = local_name(element)
    if name in _NOT_SHOWN:
        return ""
    if name in ("mi", "mn", "mo", "ms", "mtext"):
        text = all_text(element).strip().translate(_INVISIBLE_OPERATORS)
        if name == "mtext":
            return f" {text} "
        return _Scripted(text) if name == "mi" and len(text) > 1 else text
    if name in _ROWS:
        return _join(map(mathml, _row_items(element)))
    children = [mathml(child) for child in element]
    first, second, third = [*children, "", "", ""][:3]
    match name:
        case "mfrac":
            return fraction(first, second, has_bar=not _NO_BAR.fullmatch(element.get("linethickness", "")))
        case "mover" if len(second) == 1 and not second.isalnum():
            return _enclosed(first) + second  # an accent
        case "msup" | "mover":
            return _scripts(_base(first), "", second)
        case "msub" | "munder" | "msubsup" | "munderover":
            return _scripts(_base(first), second, third)
        case "mmultiscripts":
            return _multiscripts(element, children)
        case "msqrt":
            return _root(_join(children), "")
        case "mroot":
            return _root(first, second)
        case "mfenced":
            return element.get("open", "(") + ", ".join(children) + element.get("close", ")")
        case "mtr":
            return ", ".join(children)
        case "mtable":
            return "; ".join(children)
    return _join(children)


def _row_items(row: Element) -> Iterator[Element]:
    """What stands side by side in a row. The edges of a row inside it are not shown."""
    for child in row:
        if local_name(child) in _ROWS:
            yield from _row_items(child)
        else:
            yield child


def _multiscripts(element: Element, children: list[str]) -> str:
    """A base, the scripts after it, then a marker and the scripts before it, as an isotope has."""
    marker = [*map(local_name, element), "mprescripts"].index("mprescripts")
    base, lower, upper = [*children[:marker], "", "", ""][:3]
    lower_before, upper_before = [*children[marker + 1 :], "", ""][:2]
    text = _scripts(_base(base), lower, upper)
    if lower_before or upper_before:
        return f" {_scripts('', lower_before, upper_before)} {text}"
    return text


def _setting(element: Element, name: str, default: str = "") -> str:
    """A property of an Office equation's element, such as its opening bracket."""
    for setting in element.iterfind(f"{{*}}{local_name(element)}Pr/{{*}}{name}"):
        return next(iter(setting.values()), "")
    return default


def _join(pieces: Iterable[str]) -> str:
    """Pieces in a row, kept apart where they would otherwise read as something else."""
    shown = [piece for piece in pieces if piece]
    if len(shown) == 1:
        return shown[0]
    text = ""
    for previous, piece, following in zip(["", *shown], shown, [*shown[1:], ""], strict=False):
        if isinstance(piece, _Fraction):
            if previous[-1:].isdigit() and _NUMERIC_FRACTION.fullmatch(piece):
                piece = " " + piece  # one and a half
            elif _is_factor(previous[-1:]) or _is_factor(following[:1]):
                piece = f"({piece})"
        if isinstance(previous, _Scripted) and piece[0].isalnum():
            text += " "
        text += piece
    return _Scripted(text) if shown and isinstance(shown[-1], _Scripted) else text


def _is_factor(character: str) -> bool:
    return character.isalnum() or character in ("(", ")", "√", "/", "÷")


def fraction(numerator: str, denominator: str, *, has_bar: bool = True) -> str:
    """A fraction on one line. With no bar, it is a binomial coefficient."""
    if not has_bar:
        return f"{numerator} choose {denominator}"
    return _Fraction(f"{_enclosed(numerator)}/{_enclosed(denominator)}")


def _root(radicand: str, degree: str) -> str:
    if degree.strip():
        return f"({radicand})^(1/{_enclosed(degree)})"
    return _Scripted("√" + _enclosed(radicand))


def _scripts(base: str, lower: str, upper: str) -> str:
    if lower:
        base += "_" + _enclosed(lower)
    if upper.strip(_PRIMES):
        upper = "^" + _enclosed(upper)
    return _Scripted(base + upper)


def _base(text: str) -> str:
    """What a script is attached to. Editors often put all the text before a script there, as in "5×10"."""
    return _enclosed(text) if isinstance(text, _Fraction) or "^" in text else text


def _enclosed(text: str) -> str:
    """The text in brackets, unless it is one number, one name or in brackets already."""
    text = text.strip()
    if not text or _ATOM.fullmatch(text) or _is_bracketed(text):
        return text
    return f"({text})"


def _is_bracketed(text: str) -> bool:
    depths = accumulate((character == "(") - (character == ")") for character in text[:-1])
    return text.endswith(")") and all(depths)
