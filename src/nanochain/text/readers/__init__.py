"""One module for each format, imported when a file of that format is met.

Each has `read(data, name, encoding)`, which gives the text, or a list of texts if the format has pages.
"""

from nanochain.errors import InputError
from nanochain.text.folders import extension

READERS = {
    ".pdf": "pdf",
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".mdx", ".rst"], "plain"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **dict.fromkeys([".csv", ".tsv"], "delimited"),
    ".docx": "word",
    ".pptx": "slides",
    **dict.fromkeys([".xlsx", ".xlsm"], "workbook"),
}
_SAVE_AS = {
    **dict.fromkeys([".doc", ".odt", ".rtf", ".pages"], ".docx"),
    **dict.fromkeys([".ppt", ".odp", ".key"], ".pptx"),
    **dict.fromkeys([".xls", ".xlsb", ".ods", ".numbers"], ".xlsx"),
}


def why_unsupported(name: str) -> str:
    instead = _SAVE_AS.get(extension(name), ".pdf or .txt")
    return f"Cannot read {name}: its type is not supported. Save it as {instead}."


class NoTextError(InputError):
    """The file is sound, but holds only pictures."""
