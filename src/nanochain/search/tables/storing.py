"""A file's tables to Parquet files, with a description of each. This runs in a worker process.

The readers' rows reach DuckDB as CSV files of one plain form, so that no table is ever whole in memory.
"""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path

import duckdb

from nanochain.errors import InputError
from nanochain.loading.formats import InputFile, is_workbook
from nanochain.loading.keys import holds_key
from nanochain.readers.tables.delimited import Delimited
from nanochain.readers.tables.grid import Row
from nanochain.readers.tables.headers import Table
from nanochain.search.tables import CATALOGUE, StoredTable, literal
from nanochain.search.tables.columns import choose_column, find_totals, suggest_readings
from nanochain.search.tables.sql import connect, rows_sql

SAMPLE_ROWS = 2000
MOST_TABLES = 200  # in one file
MOST_COLUMNS = 2000
_BLOCK_CHARS = 1 << 20
_CLOSING_LINES = 50  # Totals and notes lie among the last lines of a file.
_LONGEST_LINE = 8_000_000
_MOST_NOTES = 3


@dataclass
class _Middle:
    """The middle of a long CSV file, which DuckDB parses several times faster than our reader, if it is regular."""

    path: Path
    width: int
    follows: Row | None  # the row before it, until it has its place in a table


def store_tables(folder: Path, file: InputFile) -> None:
    """Fill an empty folder with a Parquet file for each of a file's tables, and their catalogue."""
    if is_workbook(file.name):
        from nanochain.readers.office import read_tables

        stored = _store_all(folder, read_tables(file))
    else:
        stored = _store_long_csv(folder, file)
        if not stored:
            with Delimited(file) as delimited:
                stored = _store_all(folder, delimited.tables(delimited.rows()))
    for path in folder.glob("*.csv"):
        path.unlink()
    (folder / CATALOGUE).write_text(json.dumps(list(map(asdict, stored))), encoding="utf-8")


def _store_long_csv(folder: Path, file: InputFile) -> list[StoredTable]:
    """Have our reader take only the opening and the closing rows. Gives nothing for a short or irregular file."""
    with Delimited(file) as delimited:
        opening = list(islice(delimited.rows(), SAMPLE_ROWS))
        if len(opening) < SAMPLE_ROWS or delimited.read_ahead:
            return []
        middle = _Middle(folder / "middle.csv", delimited.width, opening[-1])
        held = ""
        with middle.path.open("w", encoding="utf-8", newline="") as copy:
            while block := delimited.text.read(_BLOCK_CHARS):
                held += block
                lines, *closing = held.rsplit("\n", _CLOSING_LINES)
                while closing and lines.count('"') % 2:  # The cut would fall inside a cell.
                    lines += "\n" + closing.pop(0)
                if "\n\n" in "\n" + lines or "\0" in lines or len(held) > _LONGEST_LINE:
                    return []
                if closing:
                    copy.write(_without_key(lines) + "\n")
                    held = "\n".join(closing)
        rows = chain(opening, delimited.rows(re.findall(r".*\n|.+", held)))
        with suppress(duckdb.InvalidInputException):
            stored = _store_all(folder, delimited.tables(rows), middle)
            if middle.follows is None:
                return stored
    return []


def _store_all(folder: Path, tables: Iterable[Table], middle: _Middle | None = None) -> list[StoredTable]:
    stored: list[StoredTable] = []
    lone_rows: list[Row] = []
    with connect(folder) as database:
        for table in tables:
            if len(table.sample) < 2 and not table.headings:
                lone_rows += table.sample
                continue
            if len(stored) == MOST_TABLES:
                raise InputError(f"It has over the limit of {MOST_TABLES} tables. Split it.")
            stored.append(_store(database, folder / f"{len(stored)}.parquet", table, middle))
        if lone_rows and not stored:  # an export with a header and no rows
            stored.append(_store(database, folder / "0.parquet", Table(lone_rows[-1].cells, []), None))
    return stored


def _store(database: duckdb.DuckDBPyConnection, path: Path, table: Table, middle: _Middle | None) -> StoredTable:
    lone_cells: list[str] = []  # titles and notes

    def own_rows() -> Iterator[Row]:
        for row in table.rows:
            if isinstance(row, Row):
                yield row
            elif len(lone_cells) < _MOST_NOTES:
                lone_cells.append(literal(row[:100]))

    rows = own_rows()
    sample = list(islice(rows, SAMPLE_ROWS))
    cut = next((place for place, row in enumerate(sample, 1) if middle and row is middle.follows), 0)
    opening, rest = path.with_name("opening.csv"), path.with_name("rest.csv")
    width = max(_write(opening, iter(sample[:cut])), _write(rest, chain(sample[cut:], rows)), len(table.headings), 1)
    scans = [_scan(opening, width), _scan(rest, width)]
    if middle and cut:
        scans.insert(1, _scan(middle.path, middle.width, table.separator))
        middle.follows = None

    headings = table.headings + [""] * (width - len(table.headings))
    readings = suggest_readings([[row.cell(column) for row in sample] for column in range(width)], table.separator)
    values = ["*"]
    for column, options in enumerate(readings):
        values += [f"{reading.sql} AS c{column}_{number}" for number, reading in enumerate(options)]
    is_header = " AND ".join(f"coalesce(c{column}, '') = {literal(name)}" for column, name in enumerate(headings))
    has_text = " OR ".join(f"c{column} IS NOT NULL" for column in range(width))
    database.execute(
        f"COPY (SELECT {', '.join(values)} FROM ({' UNION ALL BY NAME '.join(scans)}) "
        f"WHERE ({has_text}) AND NOT ({is_header})) TO {literal(str(path))}"
    )

    database.execute(f"CREATE OR REPLACE VIEW cells AS {rows_sql(path)}")
    total_rows, notes = find_totals(database, readings)
    database.execute(f"CREATE OR REPLACE VIEW cells AS {rows_sql(path, total_rows)}")
    [(count, *filled)] = database.execute(r"SELECT count(*), count(COLUMNS('^c\d+$')) FROM cells").fetchall()
    columns = [
        choose_column(database, column, name, readings[column])
        for column, name in enumerate(_unique_names(headings))
        if headings[column] or filled[column]
    ]
    if table.title:
        notes.append(f"Its title is {literal(table.title[:200])}.")
    if lone_cells:
        notes.append(f"Lines such as {', '.join(lone_cells)} are read as notes, and are no rows.")
    if table.doubtful_row is not None:
        row = " | ".join(filter(None, table.doubtful_row.cells))[:100]
        notes.append(f"The row {literal(row)} may be the header of another table, whose rows are counted here.")
    return StoredTable(path.name, table.sheet, count, columns, total_rows, notes)


def _write(path: Path, rows: Iterator[Row]) -> int:
    """Write rows to a file, and return the length of the longest."""
    width = 0
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        while batch := [row.cells for row in islice(rows, SAMPLE_ROWS)]:
            width = max(width, *map(len, batch))
            if width > MOST_COLUMNS:
                raise InputError(f"A table has over the limit of {MOST_COLUMNS:,} columns.")
            _without_key("\n".join(map(" | ".join, batch)))
            csv.writer(file, lineterminator="\n").writerows(batch)
    return width


def _without_key(text: str) -> str:
    """Only the opening of a large table was searched for keys when it was indexed."""
    if holds_key(text):
        raise InputError("It seems to hold a key or a password.")
    return text


def _scan(path: Path, width: int, own_separator: str = "") -> str:
    """SQL for the cells of a file, with NULL for an empty one. A file with its own separator is as the user's was."""
    names = [f"c{column}" for column in range(width)]
    cell, options = "{0}", "delim = ',', null_padding = true"
    if own_separator:
        tidied = "trim(regexp_replace({0}, '[\\s\xa0\u202f]+', ' ', 'g'))"
        cell = f"IF(regexp_matches({{0}}, '^ | $|  |[\\t\\n\xa0\u202f]'), {tidied}, {{0}})"
        options = f"delim = {literal(own_separator)}, strict_mode = true"
    cells = ", ".join(f"nullif({cell.format(name)}, '') AS {name}" for name in names)
    return (
        f"SELECT {cells} FROM read_csv({literal(str(path))}, columns = {dict.fromkeys(names, 'VARCHAR')}, {options}, "
        f"""header = false, auto_detect = false, quote = '"', escape = '"', buffer_size = {_LONGEST_LINE})"""
    )


def _unique_names(headings: list[str]) -> list[str]:
    """SQL needs a name for each column, and tells no letter cases apart."""
    names: dict[str, str] = {}
    for number, heading in enumerate(headings, 1):
        name = heading or f"column{number}"
        while name.lower() in names:
            name += f"_{number}"
        names[name.lower()] = name
    return list(names.values())
