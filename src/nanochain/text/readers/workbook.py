"""Excel workbooks. Each sheet is a section under its name."""

import re
import warnings
from contextlib import closing
from datetime import datetime, time
from io import BytesIO
from typing import Any
from zipfile import ZipFile

from nanochain.errors import NanochainWarning, needs_extra
from nanochain.text.readers.archives import checked_archive
from nanochain.text.readers.tables import labelled_rows

_UNCALCULATED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_CURRENCY = re.compile(r"(?<!\[)\$|[€£¥₹₩]")  # "[$" opens a locale, and is no dollar.


def read(data: bytes, name: str, encoding: str | None) -> str:
    with needs_extra("office", f"Reading {name}"):
        import openpyxl
    sections = []
    archive = checked_archive(data, name)
    with closing(openpyxl.load_workbook(archive, read_only=True, data_only=True, keep_links=False)) as book:
        sheet: Any
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
            if text := labelled_rows(([_shown(cell) for cell in row] for row in sheet.iter_rows()), name):
                sections.append(f"# {sheet.title}\n\n{text}")
    if _has_uncalculated_formulas(data):
        message = f"{name} has formulas with no saved result, which are left out. Open it and save it again."
        warnings.warn(message, NanochainWarning, stacklevel=2)
    return "\n\n".join(sections)


def _shown(cell: Any) -> str:
    """The value with the meaning that its format gives it, though never rounded."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time.min:
        return value.date().isoformat()
    if type(value) not in (int, float):
        return str(value)
    pattern = cell.number_format
    if "%" in pattern and "%" in re.sub(r'"[^"]*"|\\.', "", pattern):
        return f"{value * 100:.15g}%"
    if isinstance(value, int) and not pattern.strip("0"):
        return str(value).zfill(len(pattern))
    currency = _CURRENCY.search(pattern)
    return (currency[0] if currency else "") + (str(value) if isinstance(value, int) else f"{value:.15g}")


def _has_uncalculated_formulas(data: bytes) -> bool:
    """Scripts write formulas without results. A formula whose result is an empty text has the type "str"."""
    with ZipFile(BytesIO(data)) as archive:
        sheets = (archive.read(part) for part in archive.namelist() if part.startswith("xl/worksheets/sheet"))
        return any(
            b't="str"' not in xml[xml.rfind(b"<c ", 0, formula.start()) : formula.start()]
            for xml in sheets
            for formula in _UNCALCULATED.finditer(xml)
        )
