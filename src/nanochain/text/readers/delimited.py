"""CSV and TSV."""

import csv
import re
from collections import Counter, deque
from io import StringIO
from itertools import islice
from typing import Any

from nanochain.text.cleaning import clean_text
from nanochain.text.readers import plain
from nanochain.text.readers.tables import labelled_rows


def read(data: bytes, name: str, encoding: str | None) -> str:
    text = clean_text(plain.read(data, name, encoding))
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name the separator
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max("\t;,|", key=lambda candidate: _regularity(text[:100_000], candidate))
    quoting: Any = csv.QUOTE_NONE if _has_unclosed_quote(text, separator) else csv.QUOTE_MINIMAL
    return labelled_rows(csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True, quoting=quoting), name)


def _has_unclosed_quote(text: str, separator: str) -> bool:
    """Such a file was written without quoting. Read as if with it, one cell would swallow every later row."""
    if '"' not in text:
        return False
    [last_row] = deque(csv.reader(StringIO(f"{text}\nend"), delimiter=separator, skipinitialspace=True), maxlen=1)
    return last_row != ["end"]


def _regularity(sample: str, separator: str) -> int:
    """How many of the first rows this separator cuts into the same number of cells.

    csv.Sniffer gives up on a title above the header, and on decimal commas.
    """
    rows = islice(csv.reader(StringIO(sample), delimiter=separator, skipinitialspace=True), 100)
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
