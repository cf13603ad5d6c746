"""What people add to a PDF, and its page text leaves out: form fields, ticks, notes and strike-outs."""

from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from pypdf import PdfReader
from pypdf.generic import DictionaryObject, NameObject, StreamObject, create_string_object

from nanochain.readers.inline import tick_box
from nanochain.readers.pdf.objects import Box

_HIDDEN_FLAG = 1 << 1
_PASSWORD_FLAG = 1 << 13
_RADIO_FLAG = 1 << 15
_PUSH_BUTTON_FLAG = 1 << 16


class Entry(NamedTuple):
    """A tick or a value, to be put beside the printed text that it answers."""

    text: str
    box: Box


@dataclass
class Annotations:
    """What was added to one page.

    Attributes:
        lines: Each field as "name: value", and each note, to follow the page's text.
        entries: Tick boxes, and the values of fields whose names say nothing.
        strikes: The areas of text that is struck out.
        hidden_count: How many hidden fields and notes with text were left out.
    """

    lines: list[str] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    strikes: list[Box] = field(default_factory=list)
    hidden_count: int = 0


class AnnotationReader:
    """Reads annotations with pypdf, since PDFium gives a field's value only inside its form-filling environment."""

    def __init__(self, file: IO[bytes], include_hidden: bool) -> None:
        self._pages = PdfReader(file).pages
        self._include_hidden = include_hidden

    def read(self, index: int) -> Annotations:
        """The annotations of one page."""
        found = Annotations()
        for reference in self._pages[index].annotations or ():
            annotation = reference.get_object()
            if not isinstance(annotation, DictionaryObject):
                continue
            if int(_get(annotation, "/F") or 0) & _HIDDEN_FLAG and not self._include_hidden:
                found.hidden_count += bool(_text(_inherited(annotation, "/V") or _get(annotation, "/Contents")))
            elif annotation.get("/Subtype") == "/Widget":
                _add_field(annotation, found)
            else:
                _add_markup(annotation, found)
        found.lines = [line for line in dict.fromkeys(found.lines) if line]  # A group's buttons share one value.
        return found


def _add_markup(annotation: DictionaryObject, found: Annotations) -> None:
    kind = annotation.get("/Subtype")
    if kind == "/StrikeOut":
        points = _get(annotation, "/QuadPoints") or []
        boxes = [_box(points[start : start + 8]) for start in range(0, len(points) - 7, 8)]
        found.strikes += boxes or [_box(_get(annotation, "/Rect"))]
    if kind not in ("/Link", "/Popup"):
        found.lines.append(_text(_get(annotation, "/Contents")))


def _add_field(widget: DictionaryObject, found: Annotations) -> None:
    flags = int(_inherited(widget, "/Ff") or 0)
    if flags & (_PASSWORD_FLAG | _PUSH_BUTTON_FLAG):
        return
    description = _text(_inherited(widget, "/TU"))
    name = description or _text(_inherited(widget, "/T"))
    value = _shown_value(widget)
    box = _box(_get(widget, "/Rect"))
    if _inherited(widget, "/FT") == "/Btn":
        state = _text(_get(widget, "/AS")) or _own_state(widget, _text(_inherited(widget, "/V")))
        is_ticked = state not in ("", "Off")
        found.entries.append(Entry(tick_box(is_ticked), box))
        if flags & _RADIO_FLAG or ("/T" not in widget and "/Parent" in widget):  # one of a group of choices
            value = (value or state) if is_ticked else ""
        elif is_ticked:
            value = f"{tick_box(True)} {value or state}"
        else:
            value = tick_box(False)
    elif value and not description and any(map(str.isdigit, name)):  # such as "f1_07[0]" or "Text3"
        found.entries.append(Entry(value, box))
    if value:
        found.lines.append(f"{name}: {value}")


def _own_state(button: DictionaryObject, field_value: str) -> str:
    """A group's value names the button that is on."""
    appearances = _get(_get(button, "/AP") or {}, "/N")
    if appearances and f"/{field_value}" not in appearances:
        return "Off"
    return field_value


def _shown_value(widget: DictionaryObject) -> str:
    """A list stores a code for each choice, and a group of buttons may store a number."""
    value = _inherited(widget, "/V")
    options = [option.get_object() for option in _inherited(widget, "/Opt") or ()]
    shown = {_text(option[0]): _text(option[-1]) for option in options if isinstance(option, list) and option}
    if isinstance(value, NameObject):
        shown = {str(number): _text(option) for number, option in enumerate(options)}
    chosen = value if isinstance(value, list) else [value]
    return ", ".join(shown.get(_text(choice), _text(choice)) for choice in chosen)


def _get(dictionary: Any, key: str) -> Any:
    value = dictionary.get(key)
    if value is None:
        return None
    return value.get_object()


def _inherited(widget: DictionaryObject, key: str) -> Any:
    value = widget.get_inherited(key)
    if value is None:
        return None
    return value.get_object()


def _box(points: Any) -> Box:
    numbers = [float(number.get_object()) for number in points or ()] or [0.0, 0.0]
    xs, ys = numbers[0::2], numbers[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def _text(value: Any) -> str:
    if value is not None:
        value = value.get_object()
    if isinstance(value, StreamObject):
        value = create_string_object(value.get_data())
    if isinstance(value, NameObject):
        return value[1:]
    if isinstance(value, str):
        return " ".join(value.split())
    return ""
