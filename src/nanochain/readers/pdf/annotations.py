"""What people add to a PDF, and its page text leaves out: form fields, ticks, notes and strike-outs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

from nanochain.readers.inline import tick_box
from nanochain.readers.pdf.objects import Box

_HIDDEN_FLAG = 1 << 1
_PASSWORD_FLAG = 1 << 13
_RADIO_FLAG = 1 << 15
_PUSH_BUTTON_FLAG = 1 << 16


@dataclass
class Annotations:
    """What was added to one page.

    Attributes:
        lines: Each field as "name: value", and each note, to follow the page's text.
        entries: Tick boxes, and the values of fields whose names say nothing, to put beside the printed text.
        strikes: The areas of text that is struck out.
    """

    lines: list[str] = field(default_factory=list)
    entries: list[tuple[str, Box]] = field(default_factory=list)
    strikes: list[Box] = field(default_factory=list)


@dataclass
class AnnotationReader:
    """Reads annotations with pypdf, since PDFium gives a field's value only inside its form-filling environment."""

    file: IO[bytes]
    name: str
    include_hidden: bool
    report: Callable[[str], None]

    def read(self, index: int) -> Annotations:
        """The annotations of one page."""
        found = Annotations()
        try:
            for reference in self._pages[index].annotations or ():
                self._add(reference.get_object(), found)
        except MemoryError:
            raise
        except Exception as error:  # The page's own text is still worth having.
            self.report(f"Some form fields and notes of {self.name} are left out, as they are damaged: {error}")
        found.lines = [line for line in dict.fromkeys(found.lines) if line]  # A group's buttons share one value.
        return found

    @cached_property
    def _pages(self) -> Any:
        from pypdf import PdfReader  # It is slow to import, and seldom needed.

        return PdfReader(self.file).pages

    def _add(self, annotation: Any, found: Annotations) -> None:
        if not isinstance(annotation, dict) or (kind := _get(annotation, "/Subtype")) in ("/Link", "/Popup"):
            return
        if int(_get(annotation, "/F") or 0) & _HIDDEN_FLAG and not self.include_hidden:
            if _text(_get(annotation, "/V") or _get(annotation, "/Contents")):
                self.report(f"Hidden form fields and notes of {self.name} are left out. Pass hidden=True to read them.")
        elif kind == "/Widget":
            _add_field(annotation, found)
        else:
            found.lines.append(_text(_get(annotation, "/Contents")))
            if kind == "/StrikeOut":
                points = _get(annotation, "/QuadPoints") or _get(annotation, "/Rect") or []
                found.strikes += [_box(points[start : start + 8]) for start in range(0, len(points), 8)]


def _add_field(widget: Any, found: Annotations) -> None:
    flags = int(_get(widget, "/Ff") or 0)
    if flags & (_PASSWORD_FLAG | _PUSH_BUTTON_FLAG):
        return
    description = _text(_get(widget, "/TU"))
    name = description or _text(_get(widget, "/T"))
    value = _shown_value(widget)
    box = _box(_get(widget, "/Rect"))
    if _get(widget, "/FT") == "/Btn":
        state = _text(_get(widget, "/AS") or _get(widget, "/V"))  # A group's value names the button that is on.
        own_states = _get(_get(widget, "/AP"), "/N")
        is_ticked = state not in ("", "Off") and ("/AS" in widget or not own_states or f"/{state}" in own_states)
        found.entries.append((tick_box(is_ticked), box))
        if flags & _RADIO_FLAG or ("/T" not in widget and "/Parent" in widget):  # one of a group of choices
            value = (value or state) if is_ticked else ""
        else:
            value = f"{tick_box(True)} {value or state}" if is_ticked else tick_box(False)
    elif value and not description and any(map(str.isdigit, name)):  # such as "f1_07[0]" or "Text3"
        found.entries.append((value, box))
    if value:
        found.lines.append(f"{name}: {value}")


def _shown_value(widget: Any) -> str:
    """A list stores a code for each choice, and a group of buttons may store a number."""
    value = _get(widget, "/V")
    options = [option.get_object() for option in _get(widget, "/Opt") or ()]
    shown = {_text(option[0]): _text(option[-1]) for option in options if isinstance(option, list) and option}
    if _get(widget, "/FT") == "/Btn":
        shown = {str(number): _text(option) for number, option in enumerate(options)}
    chosen = value if isinstance(value, list) else [value]
    return ", ".join(shown.get(_text(choice), _text(choice)) for choice in chosen)


def _get(annotation: Any, key: str) -> Any:
    value = annotation.get_inherited(key) if annotation else None
    return None if value is None else value.get_object()


def _box(points: Any) -> Box:
    numbers = [float(number.get_object()) for number in points or ()] or [0.0, 0.0]
    xs, ys = numbers[0::2], numbers[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def _text(value: Any) -> str:
    from pypdf.generic import NameObject, StreamObject, create_string_object

    if value is not None:
        value = value.get_object()
    if isinstance(value, StreamObject):
        value = create_string_object(value.get_data())
    if isinstance(value, NameObject):
        return value[1:]
    return " ".join(value.split()) if isinstance(value, str) else ""
