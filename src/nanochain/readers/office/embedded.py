"""Objects that other programs embed in a document. Only those programs can draw them, so a mark takes their place."""

import re

from nanochain.loading.input_file import InputFile

EQUATION = "[unread equation]"
_OBJECT = "[unread object]"
_PICTURE_PROGRAM = re.compile(r"picture|pbrush|paint|photo|image|static|clipart", re.IGNORECASE)


def object_mark(program: str) -> str:
    """The mark for an object of a program such as "Equation.3" or "Excel.Sheet.12". A picture needs none."""
    if "equation" in program.lower() or "math" in program.lower():
        return EQUATION
    if _PICTURE_PROGRAM.search(program):
        return ""
    return _OBJECT


def report_unread_objects(file: InputFile, content: str | list[str]) -> None:
    """Tell the user if a file's text, or any of its pages, has such marks."""
    text = content
    if isinstance(content, list):
        text = "".join(content)
    if EQUATION in text:
        file.report(
            f"{file.name} has equations that are embedded objects, which read as {EQUATION}. "
            "Convert them to Office equations, and save the file as .docx or .pptx."
        )
    if _OBJECT in text:
        file.report(
            f"{file.name} has embedded objects, such as worksheets, which read as {_OBJECT}. "
            "Save each as a file of its own, or save the document as a PDF."
        )
