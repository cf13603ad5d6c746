"""A file's tables to Parquet files, with a description of each. This runs in a worker process."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import duckdb

from nanochain.loading.formats import InputFile, is_workbook
from nanochain.loading.keys import holds_key
from nanochain.readers.tables import sheet_tables
from nanochain.readers.tables.delimited import Delimited
from nanochain.readers.tables.grid import Row
from nanochain.readers.tables.headers import Table
from nanochain.search.tables import CATALOGUE, StoredTable, literal
from nanochain.search.tables.columns import choose_column, find_totals, suggest_readings
from nanochain.search.tables.sql import connect, rows_sql

SAMPLE_ROWS = 2000
MOST_TABLES = 200  # in one file
MOST_COLUMNS = 1000
_BLOCK_CHARS = 1 << 20
_CLOSING_LINES = 50  # Totals and notes lie among the last lines of a file.
_LONGEST_LINE = 8_000_000


def store_tables(folder: Path, file: InputFile) -> None:
    """Fill an empty folder with a Parquet file for each of a file's tables, and their catalogue."""
    notes: list[str] = []
    with connect(folder) as database:
        writer = _Writer(database, folder)
        if is_workbook(file.name) and not _is_plain_table(file):
            from nanochain.readers.office import read_tables

            for table in islice(read_tables(file), MOST_TABLES):
                writer.add(table)
        elif not writer.add_long_csv(file):
            delimited = Delimited(file)
            with delimited.text:
                for table in islice(_tables_of(delimited.rows()), MOST_TABLES):
                    writer.add(table, delimited.separator)
    if len(writer.tables) == MOST_TABLES:
        notes.append(f"Only the first {MOST_TABLES} tables of its file can be queried.")
    for stored in writer.tables:
        stored.notes += notes
    catalogue = {"holds_key": writer.has_key, "tables": [] if writer.has_key else list(map(asdict, writer.tables))}
    for path in folder.glob("*.csv" if not writer.has_key else "*.*"):
        path.unlink()
    (folder / CATALOGUE).write_text(json.dumps(catalogue), encoding="utf-8")


def _is_plain_table(file: InputFile) -> bool:
    from nanochain.readers.office import is_plain_table

    return is_plain_table(file)


def _tables_of(rows: Iterator[Row]) -> Iterator[Table]:
    return (part for part in sheet_tables(rows, is_csv=True) if isinstance(part, Table))


class _Writer:
    """The readers' rows reach DuckDB as CSV files of one plain form, so that no table is ever whole in memory."""

    def __init__(self, database: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self.tables: list[StoredTable] = []
        self.has_key = False
        self._database = database
        self._folder = folder

    def add(self, table: Table, separator: str = "") -> None:
        rows = (row.cells for row in table.rows if isinstance(row, Row))
        sample = list(islice(rows, SAMPLE_ROWS))
        parts = [self._save("opening", iter(sample)), self._save("rest", rows)]
        self._store(table, sample, parts, separator)

    def add_long_csv(self, file: InputFile) -> bool:
        """Store a long file several times faster, or return False if it is not one regular table.

        Our reader takes the opening and the closing rows. DuckDB parses those between, and refuses any irregular one.
        """
        delimited = Delimited(file)
        with delimited.text:
            opening = list(islice(delimited.rows(), SAMPLE_ROWS))
            if len(opening) < SAMPLE_ROWS or not delimited.is_between_rows or len(delimited.separator.encode()) > 1:
                return False
            closing_lines = self._copy_middle(delimited)
        if closing_lines is None:
            return False
        closing = list(delimited.rows(closing_lines))
        found = [(table, list(table.rows)) for table in _tables_of(iter([*opening, *closing]))]
        table, rows = max(found, key=lambda pair: len(pair[1]), default=(None, []))
        cut = next((place for place, row in enumerate(rows, 1) if row is opening[-1]), 0)
        if table is None or not cut:
            return False
        sample, last = ([row.cells for row in part if isinstance(row, Row)] for part in (rows[:cut], rows[cut:]))
        middle = (self._folder / "middle.csv", delimited.width)
        for other, other_rows in found:
            other.rows = other_rows
            if other is not table:
                self.add(other, delimited.separator)
                continue
            parts = [self._save("opening", iter(sample)), middle, self._save("rest", iter(last))]
            try:
                self._store(table, sample, parts, delimited.separator)
            except duckdb.InvalidInputException:
                self.tables.clear()
                return False
        return True

    def _copy_middle(self, delimited: Delimited) -> list[str] | None:
        """Copy the rest of a file as UTF-8, but for its last lines, which are returned. None if it has a gap."""
        held = ""
        with (self._folder / "middle.csv").open("w", encoding="utf-8", newline="") as copy:
            while block := delimited.text.read(_BLOCK_CHARS):
                text = held + block
                middle = text.rsplit("\n", _CLOSING_LINES)[0] if text.count("\n") > _CLOSING_LINES else ""
                if middle.count('"') % 2:  # The cut would fall inside a cell.
                    middle = middle[: max(middle.rfind("\n", 0, middle.rfind('"')), 0)]
                held = text[len(middle) + bool(middle) :]
                if "\n\n" in middle or middle.startswith("\n") or "\0" in middle or len(held) > _LONGEST_LINE:
                    return None
                self.has_key = self.has_key or holds_key(middle)
                copy.write(middle + "\n" * bool(middle))
        return re.findall(r".*\n|.+", held)

    def _save(self, name: str, rows: Iterator[list[str]]) -> tuple[Path, int]:
        """Write rows to a file, and return it with the length of the longest."""
        path = self._folder / f"{name}.csv"
        width = 0
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            while batch := [cells[:MOST_COLUMNS] for cells in islice(rows, SAMPLE_ROWS)]:
                width = max(width, *map(len, batch))
                self.has_key = self.has_key or holds_key("\n".join(map(" | ".join, batch)))
                writer.writerows(batch)
        return path, width

    def _store(self, table: Table, sample: list[list[str]], parts: list[tuple[Path, int]], separator: str) -> None:
        if not sample:
            return
        width = min(max(len(table.headings), *(width for _, width in parts)), MOST_COLUMNS)
        headings = (table.headings + [""] * width)[:width]
        samples = [[row[column] for row in sample if column < len(row)] for column in range(width)]
        readings = suggest_readings(samples, separator)
        cells = [f"c{column}" for column in range(width)]
        values = [
            f"{reading.sql} AS {cell}_{number}"
            for cell, options in zip(cells, readings, strict=True)
            for number, reading in enumerate(options)
        ]
        scans = [_scan(path, part_width, width, separator) for path, part_width in parts if path.stat().st_size]
        path = self._folder / f"{len(self.tables)}.parquet"
        self._database.execute(
            f"COPY (SELECT {', '.join(['*', *values])} FROM ({' UNION ALL '.join(scans)})) TO {literal(str(path))}"
        )

        # Rows that our reader would not give: empty ones, and the header again.
        is_header = " AND ".join(
            f"coalesce({cell}, '') = {literal(name)}" for cell, name in zip(cells, headings, strict=True)
        )
        self._view(path, [])
        is_empty = f"coalesce({', '.join(cells)}, NULL) IS NULL"
        skipped = [
            row
            for (row,) in self._database.execute(f"SELECT row FROM cells WHERE {is_empty} OR ({is_header})").fetchall()
        ]
        self._view(path, skipped)
        totals = find_totals(self._database, readings)
        self._view(path, skipped + totals.rows)

        count, *filled = self._database.execute("SELECT count(*), count(COLUMNS('^c\\d+$')) FROM cells").fetchall()[0]
        names = _unique_names(headings)
        columns = [
            choose_column(self._database, column, names[column], readings[column])
            for column in range(width)
            if headings[column] or filled[column]
        ]
        notes = totals.notes
        if table.doubtful_row is not None:
            row = " | ".join(filter(None, table.doubtful_row.cells))[:100]
            notes.append(f"The row {literal(row)} may be the header of another table, whose rows are counted here.")
        if width == MOST_COLUMNS:
            notes.append(f"Only the first {MOST_COLUMNS:,} columns are read.")
        if columns:
            self.tables.append(StoredTable(path.name, table.sheet, count, columns, skipped, totals.rows, notes))

    def _view(self, path: Path, without: list[int]) -> None:
        self._database.execute(f"CREATE OR REPLACE TEMP VIEW cells AS {rows_sql(path, without)}")


def _scan(path: Path, own_width: int, width: int, separator: str) -> str:
    """SQL for the cells of a file that `_Writer` wrote, with NULL for an empty one."""
    names = [f"c{column}" for column in range(own_width)]
    if path.stem == "middle":  # Its cells are as the user's file has them.
        options = f"delim = {literal(separator)}, strict_mode = true"
        cells = [
            f"""nullif(CASE WHEN regexp_matches({name}, '^ | $|  |[\\t\\n\\x{{a0}}\\x{{202f}}]')
            THEN trim(regexp_replace({name}, '[\\s\\x{{a0}}\\x{{202f}}]+', ' ', 'g')) ELSE {name} END, '')"""
            for name in names
        ]
    else:
        options = "delim = ',', null_padding = true"
        cells = [f"nullif({name}, '')" for name in names]
    cells += ["NULL::VARCHAR"] * (width - own_width)
    selected = ", ".join(f"{cell} AS c{column}" for column, cell in enumerate(cells[:width]))
    types = ", ".join(f"{name}: 'VARCHAR'" for name in names)
    return (
        f"SELECT {selected} FROM read_csv({literal(str(path))}, columns = {{{types}}}, header = false, "
        f"""auto_detect = false, quote = '"', escape = '"', max_line_size = {_LONGEST_LINE}, """
        f"buffer_size = {_LONGEST_LINE}, {options})"
    )


def _unique_names(headings: list[str]) -> list[str]:
    """SQL needs a name for each column, and tells no letter cases apart."""
    names: dict[str, str] = {}
    for number, heading in enumerate(headings, 1):
        name = base = heading or f"column{number}"
        copies = 1
        while name.lower() in names:
            copies += 1
            name = f"{base}_{copies}"
        names[name.lower()] = name
    return list(names.values())
