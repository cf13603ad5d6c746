"""Word's fields, which are alike in .docx, .doc and RTF files: a code that is not shown, then its result."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from nanochain.readers import inline
from nanochain.readers.office.embedded import object_mark
from nanochain.readers.symbols import from_symbol_font

NOT_CHOSEN = 25
_TICK_BOX = 1
_DROP_DOWN = 2
_SYMBOL = re.compile(r'SYMBOL\s+(\d{1,5})\b(?:.*\\f\s*"([^"]*)")?', re.IGNORECASE)
_PAGE_NUMBER = re.compile(r"\s*(?:NUM)?PAGES?\b", re.IGNORECASE)  # Its stored result is that of just one page.
_FRACTION = re.compile(r"\\f\s*\(([^(),;]*)[,;]([^(),;]*)\)", re.IGNORECASE)
_PRONUNCIATION_GUIDE = re.compile(r"\\o\\a\w\(\\s\\up ?\d+\([^()]*\)[,;]([^()]*)\)")  # above the text itself


@dataclass
class _Field:
    form_value: str
    code: str = ""
    is_in_code: bool = True
    has_result: bool = False


class Fields:
    """Follows the fields that are open at the current position. They may nest, and may span paragraphs."""

    def __init__(self) -> None:
        self._open: list[_Field] = []

    def begin(self, form_value: str = "") -> None:
        """Open a field. `form_value` is its tick box or its choice, if it is part of a form."""
        self._open.append(_Field(form_value))

    def set_form_value(self, form_value: str) -> None:
        """Give the open field its tick box or its choice."""
        if self._open:
            self._open[-1].form_value = form_value

    def separate(self) -> None:
        """End the code of the open field, and start its result."""
        if self._open:
            self._open[-1].is_in_code = False

    def end(self) -> str:
        """Close a field, and return the text that it shows without having stored it."""
        if not self._open:
            return ""
        field = self._open.pop()
        if field.has_result:
            return ""
        return self.shown(field.form_value or _text_of_code(field.code.strip()))

    def shown(self, text: str) -> str:
        """Take the next text of the document. Returns it, or "" if it is part of a code."""
        for field in self._open:
            if field.is_in_code:
                field.code += text
                return ""
        if self._open and text:
            if self._open[-1].form_value or _PAGE_NUMBER.match(self._open[-1].code):
                return ""
            self._open[-1].has_result = True
        return text


def form_value(kind: int, chosen: int, default: int, choices: Iterable[str]) -> str:
    """The tick box or the choice of a form field, from the numbers that .doc and RTF files both store."""
    if chosen == NOT_CHOSEN:
        chosen = default
    if kind == _TICK_BOX:
        return inline.tick_box(chosen == 1)
    if kind == _DROP_DOWN:
        return dict(enumerate(choices)).get(chosen, "")
    return ""


def _text_of_code(code: str) -> str:
    """Symbols, buttons and the oldest kind of equation are drawn from their code."""
    symbol = _SYMBOL.match(code)
    if symbol:
        return from_symbol_font(chr(int(symbol[1])), symbol[2] or "")
    keyword, _, arguments = code.partition(" ")
    if keyword.upper() == "EQ":
        guided = _PRONUNCIATION_GUIDE.search(arguments)
        if guided:
            return guided[1]
        return " " + _FRACTION.sub(_fraction, arguments.strip())
    if keyword.upper() == "EMBED":
        return object_mark(arguments)
    if keyword.upper() == "MACROBUTTON":
        return arguments.strip().partition(" ")[2]
    return ""


def _fraction(match: re.Match[str]) -> str:
    numerator, denominator = match[1].strip(), match[2].strip()
    if numerator.isalnum() and denominator.isalnum():
        return f"{numerator}/{denominator}"
    return f"({numerator})/({denominator})"
