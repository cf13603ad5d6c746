"""What people type onto a PDF, and page text leaves out: form fields, text boxes and notes."""

from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

from pypdf import PdfReader
from pypdf.generic import DictionaryObject, NameObject, StreamObject, create_string_object

_PASSWORD_FLAG = 1 << 13


def typed_text(data: bytes, name: str, page_indexes: list[int], report: Callable[[str], None]) -> dict[int, str]:
    """The lines to add to each of these pages."""
    try:
        pages = PdfReader(BytesIO(data)).pages
        # The buttons of one group each repeat their field's value.
        return {index: "\n".join(dict.fromkeys(_lines(pages[index]))) for index in page_indexes}
    except Exception as error:  # The page text is still worth having.
        message = f"The form fields and notes of {name} are left out, as they are damaged: {error}"
        report(message)
        return {}


def _lines(page: Any) -> Iterator[str]:
    for reference in page.annotations or ():
        annotation = reference.get_object()
        if not isinstance(annotation, DictionaryObject):
            continue
        if annotation.get("/Subtype") == "/Widget":
            value = _text(annotation.get_inherited("/V"))
            if value and not int(annotation.get_inherited("/Ff") or 0) & _PASSWORD_FLAG:
                yield f"{_text(annotation.get_inherited('/TU') or annotation.get_inherited('/T'))}: {value}"
        elif annotation.get("/Subtype") in ("/FreeText", "/Text") and "/Contents" in annotation:
            yield _text(annotation["/Contents"])


def _text(value: Any) -> str:
    value = value.get_object() if value is not None else None
    if isinstance(value, StreamObject):
        value = create_string_object(value.get_data())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, NameObject):
        return value[1:]
    return " ".join(value.split()) if isinstance(value, str) else ""
