"""SQL over the tables of an index: each CSV file and sheet, and the list of the files.

An index holds no cells. When a table is first needed, its original is read into the user's cache, under the digest of
its bytes. So this works on any store. DuckDB runs only in worker processes: see `storing` and `sql`.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cache, partial
from heapq import nlargest
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nanochain._core.files import cache_folder
from nanochain.errors import InputError, ToolError, warn
from nanochain.loading.formats import READER_VERSION, extension, is_table
from nanochain.loading.reading import run_in_worker, worker_limits
from nanochain.loading.workers import Limits, WorkerError
from nanochain.search.passage import Passage, counted
from nanochain.text.cleaning import clean_text, one_line
from nanochain.text.document import MORE_ROWS

if TYPE_CHECKING:
    from nanochain.loading.originals import Original
    from nanochain.search.stores.base import Record

QUERY_TABLES = (
    "Run one DuckDB SELECT, to count, add up or list exactly. Each CSV file and sheet is a table, named in double "
    'quotes: "sales/2026.csv", "plan.xlsx/Budget". The table files has source, title, pages, modified, and for a mail '
    "date (UTC), sender and recipients."
)
FILES_COLUMNS = {
    "source": "VARCHAR",
    "title": "VARCHAR",
    "pages": "INTEGER",
    "modified": "TIMESTAMP",
    "date": "TIMESTAMP",
    "sender": "VARCHAR",
    "recipients": "VARCHAR",
}
QUERY_LIMITS = Limits(seconds=20, memory_bytes=2_000_000_000)
MAX_SQL_CHARS = 4000
RESULT_CHARS = 7000
CACHE_VERSION = 2
CATALOGUE = "tables.json"
UNUSED_SECONDS = 30 * 24 * 3600
_MOST_WORDS = 12
_MOST_LISTED = 20
_MOST_SAMPLES = 2
_SCORE = attrgetter("score")


@dataclass
class Column:
    """A column of a stored table.

    Attributes:
        name: Its heading, made unique.
        cell: The stored column that holds its cells as they are written.
        type: Its type in SQL.
        sql: The expression that gives its values.
        values: Its range or some of its values, for a model.
        unit: The currency or unit of its figures.
        notes: What anyone who uses it must know.
        has_misfits: Some of its cells do not fit its type.
    """

    name: str
    cell: str
    type: str
    sql: str
    values: str
    unit: str = ""
    notes: list[str] = field(default_factory=list)
    has_misfits: bool = False


@dataclass
class StoredTable:
    """A table in the cache.

    Attributes:
        path: Its Parquet file.
        sheet: The sheet that it is on, in a workbook.
        rows: How many rows a query sees.
        columns: Its columns.
        total_rows: The numbers of the stored rows that sum up others, which a query does not see.
        notes: What anyone who uses it must know.
        name: Its name in SQL. This depends on the index, and so is not stored.
    """

    path: str
    sheet: str | None
    rows: int
    columns: list[Column]
    total_rows: list[int]
    notes: list[str]
    name: str = ""


def literal(text: str) -> str:
    """A text as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def query_tables(records: Sequence[Record], sql: str) -> Passage:
    """Run a model's query over these documents, which are all that it can learn of.

    Raises:
        ToolError: With what the model should change.
    """
    sql = clean_text(sql).strip()
    if len(sql) > MAX_SQL_CHARS:
        raise ToolError(f"A query is at most {MAX_SQL_CHARS:,} characters.")
    names, defined = _in_worker("check_query", sql)
    tables: dict[str, StoredTable] = {}
    owners: dict[str, Record] = {}
    others = set()
    for name in {name.lower(): name for name in names if name.lower() != "files"}.values():
        record = _record_named(name, records)
        if record is None and name.lower() in defined:
            others.add(name)
        elif record is None:
            raise _no_such_table(name, [record.source for record in records if is_table(record.source)])
        else:
            tables[name], owners[name] = _table_named(name, record), record
    has_files = "files" in map(str.lower, names)
    files = json.dumps(list(map(_file_row, records))) if has_files else ""

    notes = [note for name, table in tables.items() for note in _notes(table, owners[name], sql, len(tables) > 1)]
    try:
        result = _in_worker("run_query", sql, tables, files, others)
    except ToolError as error:
        descriptions = [_describe(table, RESULT_CHARS // 2 // len(tables)) for table in tables.values()]
        raise ToolError("\n".join([str(error), *descriptions])) from None
    used = [f"{identifier(table.name)} ({counted(table.rows, 'row')})" for table in tables.values()]
    used += [f"files ({counted(len(records), 'row')})"] * has_files
    lines = [f"SQL: {' '.join(sql.split()) if '--' not in sql else sql}"]
    if used:
        lines.append(f"Over {', '.join(used)}")
    text = "\n".join([*lines, *result, *(f"Note: {note}"[:400] for note in notes[:_MOST_LISTED])])

    sources = list(dict.fromkeys(record.source for record in owners.values()))
    passage = Passage(text, ", ".join(sources) or ("files" if has_files else "SQL"), score=1.0, context=text, sql=sql)
    if len(tables) == 1:
        [(name, table)] = tables.items()
        passage.sheet, passage.metadata = table.sheet, dict(owners[name].metadata)
    return passage


def describe_tables(records: Sequence[Record], max_chars: int = 2500) -> list[Passage]:
    """A passage for each of these files whose tables can be queried, with their names, sizes and columns."""
    records = [record for record in records if is_table(record.source)]
    passages = []
    for record in records:
        try:
            tables = _tables_of(record)
        except ToolError:
            continue
        largest = sorted(tables, key=lambda table: -table.rows)[:_MOST_LISTED]
        share = max(max_chars // len(records), 600) // max(len(largest), 1)
        lines = [_describe(table, share) for table in tables if table in largest]
        if len(tables) > len(largest):
            lines.append(f"The file has {len(tables) - len(largest)} smaller tables too.")
        if lines:
            passages.append(_passage("\n".join(lines), record, tables[0].sheet if len(tables) == 1 else None))
    return passages


def find_rows(records: Sequence[Record], words: Sequence[str], limit: int = 5) -> list[Passage]:
    """The rows of these files that best match some words, each as a passage.

    Where over `limit` rows of a table match equally well, one passage has the first of them, and says there are more.
    """
    bare_words = (re.sub(r"^\W+|\W+$|['’]s\W*$|\\.*", "", word) for word in words)
    words = [word for word in dict.fromkeys(bare_words) if word][:_MOST_WORDS]
    if not words:
        return []
    stems = {word: _stem(word) for word in words}
    rows, samples = [], []
    for record in records:
        try:
            for table in _tables_of(record):
                matches = _in_worker("match_words", table, stems, limit + 1)
                if len(matches) > limit:
                    text = "\n".join([*(row for _, row in matches[:limit]), MORE_ROWS])
                    samples.append(_passage(text, record, table.sheet, matches[0][0]))
                else:
                    rows += [_passage(row, record, table.sheet, score) for score, row in matches]
        except ToolError as error:
            warn(f"Only the first rows of {one_line(record.source)} were searched. {error}")
    return nlargest(limit, rows + nlargest(_MOST_SAMPLES, samples, key=_SCORE), key=_SCORE)


def _stem(word: str) -> str:
    """A word without its ending. Its term will not do, as that may be spelt otherwise, or lack its accents."""
    from nanochain.search.keywords import terms_of  # A worker needs this module, but not numpy.

    terms = terms_of(word)
    return word[: len(terms[0].removesuffix("i"))] if len(terms) == 1 else word


def find_in_rows(record: Record, text: str, regex: bool, limit: int) -> tuple[int, list[Passage]]:
    """How many rows of a file hold a text or match a pattern, in any letter case, and the first few of them."""
    total, found = 0, []
    for table in _tables_of(record):
        count, rows = _in_worker("match_text", table, clean_text(text), regex, limit)
        total += count
        found += [_passage(row, record, table.sheet) for row in rows]
    return total, found[:limit]


def _passage(text: str, record: Record, sheet: str | None, score: float = 1.0) -> Passage:
    return Passage(text, record.source, None, 0, 0, score, dict(record.metadata), text, record.id, sheet=sheet)


def _record_named(name: str, records: Sequence[Record]) -> Record | None:
    """The file that a table's name begins with, in its own letter case if there is one."""
    pattern = re.compile(r"$|/| #\d+$")
    begun = [record for record in records if name.lower().startswith(record.source.lower())]
    owners = [record for record in begun if pattern.match(name, len(record.source)) and is_table(record.source)]
    return max(owners, key=lambda record: (len(record.source), name.startswith(record.source)), default=None)


def _table_named(name: str, record: Record) -> StoredTable:
    tables = _tables_of(record)
    for table in tables:  # A workbook's only sheet need not be named.
        if name.lower() == table.name.lower() or (name.lower() == record.source.lower() and len(tables) == 1):
            return table
    raise _no_such_table(name, [table.name for table in tables])


def _no_such_table(name: str, names: list[str]) -> ToolError:
    closest = names if len(names) <= _MOST_LISTED else get_close_matches(name, names, _MOST_LISTED, cutoff=0)
    listed = ", ".join([*map(identifier, closest), "files"]) + ", …" * (len(names) > len(closest))
    return ToolError(f"There is no table {identifier(name[:200])}. Choose from: {listed}.")


def _file_row(record: Record) -> dict[str, object]:
    mail = record.mail or {}
    modified = None if record.modified is None else datetime.fromtimestamp(int(record.modified), UTC).isoformat()
    date = mail.get("date") and datetime.fromisoformat(mail["date"]).astimezone(UTC).isoformat()
    recipients = ", ".join(mail.get("recipients", ())) or None
    values = [record.source, record.title, record.pages, modified, date, mail.get("sender"), recipients]
    return dict(zip(FILES_COLUMNS, values, strict=True))


def _describe(table: StoredTable, max_chars: int) -> str:
    """A table's name, size, columns and notes. Where room is short, the values go first, and then the last columns."""
    opening = f"Table {identifier(table.name)}, {counted(table.rows, 'row')}. Columns:"
    notes = table.notes + [f"{identifier(column.name)}: {note}" for column in table.columns for note in column.notes]
    names = [f"{identifier(each.name)} {each.type}" + f" in {each.unit}" * bool(each.unit) for each in table.columns]
    lines = [f"- {name}: {column.values or 'empty'}" for name, column in zip(names, table.columns, strict=True)]
    text = "\n".join([opening, *lines, *(f"Note: {note}" for note in notes)])
    if len(text) <= max_chars:
        return text
    text = f"{opening} {', '.join(names)}"
    if len(text) > max(max_chars, len(opening) + 200):
        text = text[: max(max_chars, len(opening) + 200)].rpartition(', "')[0] or opening
        text += f", … ({len(names)} in all: see DESCRIBE)"
    return text


def _notes(table: StoredTable, record: Record, sql: str, names_table: bool) -> list[str]:
    """What is to be said with a result: about its table, and about the columns that the query may use."""
    uses_all = re.search(r"(?i)(?:select|distinct|,|\.)\s*\*|columns\s*\(|^\s*(?:from|summarize|describe)\b", sql)
    notes = list(table.notes)
    for column in table.columns:
        if uses_all or re.search(rf"(?i)(?<!\w){re.escape(identifier(column.name)[1:-1])}(?!\w)", sql):
            notes += [f"{identifier(column.name)} is in {column.unit}."] * bool(column.unit)
            notes += [f"{identifier(column.name)}: {note}" for note in column.notes]
    beside = [other for other in _tables_of(record) if other.sheet == table.sheet and other.name != table.name]
    if beside:
        listed = ", ".join(f"{identifier(other.name)} ({counted(other.rows, 'row')})" for other in beside[:5])
        notes.append(f"Other tables stand beside this one, and are not part of it: {listed}.")
    if record.stale:
        notes.append("The file has a newer version that could not be read.")
    return [f"{identifier(table.name)}: {note}" if names_table else note for note in notes]


def _in_worker(function: str, *arguments: object) -> Any:
    """Call a function of `sql` with an empty folder as its last argument."""
    with tempfile.TemporaryDirectory(dir=_cache(), prefix="partial-", ignore_cleanup_errors=True) as scratch:
        try:
            return run_in_worker(partial(_call, "sql", function, *arguments, Path(scratch)), QUERY_LIMITS)
        except WorkerError as error:
            raise ToolError(f"The query was stopped: {str(error).replace('its reader', 'DuckDB')}.") from None


def _call(module: str, function: str, *arguments: object) -> Any:
    """Naming a function this way leaves the import of DuckDB to the worker."""
    return getattr(import_module(f"{__name__}.{module}"), function)(*arguments)


def _tables_of(record: Record) -> list[StoredTable]:
    """A file's tables with their names, from the cache, which is filled if need be."""
    from nanochain.search.folders import original_of

    original = original_of(record)
    if original is None:
        raise ToolError(f"{one_line(record.source)} was added as text, so it cannot be queried. Read it instead.")
    key = [CACHE_VERSION, READER_VERSION, original.digest, original.member, original.encoding, original.hidden]
    folder = _cache() / hashlib.sha256(json.dumps([*key, extension(original.name)]).encode()).hexdigest()[:32]
    if _read_catalogue(folder) is None:
        _fill(folder, original)
    tables = _read_catalogue(folder) or []
    for sheet in {table.sheet for table in tables}:
        # The plain name goes to the first table that is not much smaller than the largest. The others are numbered.
        group = [table for table in tables if table.sheet == sheet]
        most = max(map(_size, group))
        main = next(table for table in group if 3 * _size(table) >= most)
        main.name = record.source if sheet is None else f"{record.source}/{sheet}"
        for number, table in enumerate([table for table in group if table is not main], 2):
            table.name = f"{main.name} #{number}"
    return tables


def _size(table: StoredTable) -> float:
    """Its cells. Those with no heading count for little, as they may be a preamble such as "Exported | 1 May"."""
    return table.rows * sum(0.1 if re.fullmatch(r"column\d+", column.name) else 1 for column in table.columns)


def _read_catalogue(folder: Path) -> list[StoredTable] | None:
    """The tables in a folder of the cache, or None if it is missing or damaged."""
    try:
        tables = [StoredTable(**fields) for fields in json.loads((folder / CATALOGUE).read_bytes())]
        for table in tables:
            table.path = str((folder / table.path).resolve(strict=True))
            table.columns = [Column(**fields) for fields in table.columns]  # type: ignore[arg-type]
        (folder / CATALOGUE).touch()  # Its time is when it was last used.
    except (OSError, ValueError, TypeError):
        return None
    return tables


def _fill(folder: Path, original: Original) -> None:
    """Read a file's tables into a folder of the cache, which appears whole or not at all."""
    _prune(folder.parent, original)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-", ignore_cleanup_errors=True) as scratch:
        new = Path(scratch, "tables")
        try:
            new.mkdir()
            size = Path(original.path).stat().st_size if Path(original.path).exists() else 0
            seconds, memory = worker_limits(size, is_container=bool(original.member))
            limits = Limits(2 * seconds, memory + QUERY_LIMITS.memory_bytes)
            original.run(partial(_call, "storing", "store_tables", new), limits)
            (new / "origin.json").write_text(json.dumps([original.path, original.digest]), encoding="utf-8")
        except (InputError, OSError) as error:
            raise ToolError(f"Cannot query {one_line(original.source)}. {str(error).replace(scratch, '')}") from None
        if _read_catalogue(folder) is None:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # Another process was first.
                new.rename(folder)


def _prune(root: Path, changed: Original) -> None:
    """Delete the tables of files that are gone or replaced, since they hold those files' data, and unused ones."""
    for folder in root.iterdir():
        with suppress(OSError, ValueError):
            if folder.name.startswith("partial-"):
                is_stale = time.time() - folder.stat().st_mtime > 24 * 3600  # left by a process that was killed
            else:
                path, digest = json.loads((folder / "origin.json").read_bytes())
                is_stale = not Path(path).exists() or (path == changed.path and digest != changed.digest)
                is_stale |= time.time() - (folder / CATALOGUE).stat().st_mtime > UNUSED_SECONDS
            if is_stale:
                shutil.rmtree(folder)


def _cache() -> Path:
    """The folder of stored tables, or one that ends with this process if the user's cache cannot be written."""
    folder = cache_folder().resolve() / "tables"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return Path(_temporary_cache().name).resolve()


@cache
def _temporary_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="nanochain-", ignore_cleanup_errors=True)
