"""Running SQL over stored tables. This runs in a worker process, which holds it to its limits of time and memory.

A model's query is confined in three ways: it must parse as one SELECT that names only tables and harmless functions,
its database holds only the tables that it names, and DuckDB may open no file but theirs.
"""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb

from nanochain.errors import ToolError
from nanochain.search.passage import counted
from nanochain.search.tables import FILES_COLUMNS, RESULT_CHARS, Column, StoredTable, identifier, literal
from nanochain.text.cleaning import one_line

_TABLE_FUNCTIONS = {"range", "generate_series", "unnest"}
_REVEALING_FUNCTION = re.compile(r"current_setting|getenv|pg_.*|duckdb_.*|json_serialize_.*|write_log|sleep.*")
_ONE_SELECT = "Only one SELECT can run. PIVOT needs its values listed with IN (...)."
_LONGEST_CELL = 2000
_MOST_ROWS = 200
_SHORTEST_STEM = 4
_PUNCTUATION = r"[:space:][:punct:]\xa0-\xbf\x{2000}-\x{20cf}،"  # Unicode's classes compile slowly.


def connect(scratch: Path, memory: str = "400MB") -> duckdb.DuckDBPyConnection:
    """An empty database that downloads nothing, and keeps in `scratch` what does not fit its memory."""
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "threads": min(os.cpu_count() or 1, 4),
        "memory_limit": memory,
        "temp_directory": str(scratch / "spilled"),
        "max_temp_directory_size": "4GB",
    }
    return duckdb.connect(config=config)


def rows_sql(path: Path | str, without: Sequence[int] = ()) -> str:
    """SQL for the stored cells of a table, with the number of each row, and without the rows of some numbers."""
    rows = f"SELECT *, file_row_number AS row FROM read_parquet({literal(str(path))})"
    if without:
        rows += f" WHERE file_row_number NOT IN (SELECT unnest({list(without)}))"
    return rows


def check_query(sql: str, scratch: Path) -> tuple[list[str], set[str]]:
    """Refuse anything but one SELECT over tables. Returns the tables that it names, and those it defines with WITH."""
    with connect(scratch) as database:
        [(tree,)] = database.execute(f"SELECT json_serialize_sql({literal(sql)})").fetchall()
    parsed = json.loads(tree)
    if parsed["error"] and parsed["error_type"] == "parser":
        raise ToolError(f"The SQL is not valid: {parsed['error_message']}. Put names in double quotes.")
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise ToolError(_ONE_SELECT)
    names: list[str] = []
    defined: set[str] = set()
    for node in _nodes(parsed):
        kind = node.get("type")
        defined.update(entry["key"].lower() for entry in node.get("cte_map", {}).get("map", []))
        if kind == "BASE_TABLE":
            if len(node["qualified_name"]["path"]) > 1:
                name = ".".join(node["qualified_name"]["path"])
                raise ToolError(f'There is no table {name}. Put the whole name of a file in double quotes: "a.csv".')
            names.append(node["table_name"])
        elif kind == "SHOW_REF" and not node.get("query"):
            raise ToolError("The table `files` lists the files. DESCRIBE gives the columns of one table.")
        elif kind == "TABLE_FUNCTION" and node["function"]["function_name"].lower() not in _TABLE_FUNCTIONS:
            raise ToolError(f"{node['function']['function_name']}() is not allowed. Name a table in double quotes.")
        elif _REVEALING_FUNCTION.fullmatch(str(node.get("function_name")).lower()):
            raise ToolError(f"{node['function_name']}() is not allowed.")
        elif str(kind).endswith(("INSERT_QUERY_NODE", "UPDATE_QUERY_NODE", "DELETE_QUERY_NODE")):
            raise ToolError(_ONE_SELECT)
    return names, defined


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    for node in waiting:
        if isinstance(node, dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node


def run_query(sql: str, tables: dict[str, StoredTable], files: str, others: set[str], scratch: Path) -> list[str]:
    """Run a query that `check_query` has passed, and give the lines of its result.

    Args:
        sql: The query.
        tables: The stored tables, by the names that it uses.
        files: The rows of the table `files`, as JSON.
        others: The other names that it uses. They must not reach DuckDB's own views of those names.
        scratch: An empty folder.
    """
    with connect(scratch, memory="1200MB") as database:
        for name in others:
            database.execute(f"CREATE VIEW {identifier(name)} AS SELECT 1 AS nothing WHERE false")
        if files:
            rows = f"unnest(from_json({literal(files)}, {literal(json.dumps([FILES_COLUMNS]))}), recursive := true)"
            database.execute(f"CREATE TABLE files AS SELECT {rows}")
        for name, table in tables.items():
            columns = [f"{column.sql} AS {identifier(column.name)}" for column in table.columns]
            with_misfits = [column for column in table.columns if column.has_misfits]
            columns += [f"{column.cell} AS {identifier(column.name + ' (as written)')}" for column in with_misfits]
            rows = rows_sql(table.path, table.total_rows)
            database.execute(f"CREATE VIEW {identifier(name)} AS SELECT {', '.join(columns)} FROM ({rows})")
        database.execute(f"SET allowed_paths = [{', '.join(literal(table.path) for table in tables.values())}]")
        database.execute("SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true")
        try:
            return _result_lines(database.sql(sql))
        except duckdb.OutOfMemoryException:
            raise ToolError("The query needs over its limit of memory. Aggregate or filter earlier.") from None
        except duckdb.Error as error:
            message = str(error).partition("\n\nLINE")[0]
            for folder in {str(scratch), *(str(Path(table.path).parent) for table in tables.values())}:
                message = message.replace(folder, "")
            raise ToolError(message[:1000]) from None


def _result_lines(relation: duckdb.DuckDBPyRelation) -> list[str]:
    kinds = list(map(str, relation.types))
    cells = ", ".join(f"left(#{number}::VARCHAR, {_LONGEST_CELL + 1})" for number in range(1, len(kinds) + 1))
    rows = relation.limit(_MOST_ROWS + 1).project(cells).fetchall()
    count = len(rows)
    if count > _MOST_ROWS:
        [(count,)] = relation.aggregate("count(*)").fetchall()

    lines = [" | ".join(map(one_line, relation.columns))[: RESULT_CHARS // 4]]
    room = RESULT_CHARS - len(lines[0])
    for row in rows[:_MOST_ROWS]:
        line = " | ".join(map(_cell_text, row, kinds))
        if len(line) > room and len(lines) > 1:
            break
        lines.append(line if len(line) <= room else line[:room] + "…")
        room -= len(line) + 1
    shown = len(lines) - 1
    cut = f", of which only the first {shown} are shown" if shown < count else ""
    return [f"Result: {counted(count, 'row')}{cut}.", *lines]


def _cell_text(text: str | None, kind: str) -> str:
    if text is None:
        return "NULL"
    if kind in ("DOUBLE", "FLOAT") and math.isfinite(float(text)) and 1e-9 < abs(float(text)) < 1e21:
        text = f"{Decimal(f'{float(text):.14g}'):f}"  # without the noise in the last digits
    if re.fullmatch(r"DOUBLE|FLOAT|DECIMAL\(.*\)", kind) and re.fullmatch(r"-?\d+\.\d+", text):
        return text.rstrip("0").removesuffix(".")
    return " ".join(text[:_LONGEST_CELL].replace("|", "\\|").split()) + "…" * (len(text) > _LONGEST_CELL)


def match_words(table: StoredTable, words: dict[str, str], limit: int, scratch: Path) -> list[tuple[float, str]]:
    """The rows that best match some words, which come with their stems. Each row follows its share of their weight.

    A word weighs more the rarer it is in its column, so order 12 comes before the many rows with a quantity of 12.
    """
    texts = [column for column in table.columns if column.type == "VARCHAR" or column.has_misfits]
    pairs = [(word, column) for word in words for column in (table.columns if re.search(r"\d", word) else texts)]
    if not pairs:
        return []
    tests = [_holds_word(column, word, words[word]) for word, column in pairs]
    lowered = ", ".join(f"lower({column.cell}) AS {column.cell}_lower" for column in table.columns)
    rows = f"SELECT *, {lowered} FROM ({rows_sql(table.path)})"
    with connect(scratch) as database:
        [counts] = database.execute(f"SELECT {', '.join(map('count_if({})'.format, tests))} FROM ({rows})").fetchall()
        weights: dict[str, dict[str, float]] = defaultdict(dict)
        for (word, column), test, count in zip(pairs, tests, counts, strict=True):
            if count:
                is_named = any(other.lower() in column.name.lower() for other in words if len(other) > 2)
                weights[word][test] = math.log((table.rows + 1) / count) * (1 + 0.1 * is_named)
        if not weights:
            return []
        score = " + ".join(
            f"greatest({', '.join(f'IF({test}, {weight}::DOUBLE, 0)' for test, weight in options.items())})"
            for options in weights.values()
        )
        ranked = f"SELECT {score} AS score, {_cells(table)} FROM ({rows}) WHERE score > 0 ORDER BY score DESC, row"
        best = database.execute(f"{ranked} LIMIT {limit}").fetchall()
    # A word that no row holds counts a little against them all.
    whole = sum(max(options.values()) for options in weights.values()) + len(words) - len(weights)
    return [(score / whole, _row_text(table, cells)) for score, *cells in best if score > 0.92 * best[0][0]]


def _holds_word(column: Column, word: str, stem: str) -> str:
    """SQL for whether a cell has a word, with any ending. The pattern is tried only on cells that hold its letters."""
    if word.isdecimal() and column.type in ("BIGINT", "DECIMAL", "DOUBLE") and not column.has_misfits:
        return f"{column.cell}_0 = {float(word[:30])}"
    edge = f"[{_PUNCTUATION}]" if max(word) < "\u0e00" else "."  # Later scripts put no spaces between words.
    ending = ""
    if word.isalpha() and len(stem) >= _SHORTEST_STEM:
        word, ending = stem, f"[^0-9{_PUNCTUATION}]{{0,{len(word) - len(stem) + 3}}}"
    elif word.isalpha() and len(word) > 2:
        word, ending = word.removesuffix("s"), "s?"
    pattern = literal(rf"(?i)(?:^|{edge})\Q{word}\E{ending}(?:$|{edge})")
    holds = f"contains({column.cell}_lower, lower({literal(word)}))"
    return f"IF({holds}, regexp_matches({column.cell}, {pattern}), false)"


def match_text(table: StoredTable, text: str, regex: bool, limit: int, scratch: Path) -> tuple[int, list[str]]:
    """The number of rows with a cell that holds a text or matches a pattern, and the first few of them."""
    options = literal("i" if regex else "il")
    test = " OR ".join(f"regexp_matches({column.cell}, {literal(text)}, {options})" for column in table.columns)
    rows = f"FROM ({rows_sql(table.path)}) WHERE {test}"
    with connect(scratch) as database:
        try:
            [(count,)] = database.execute(f"SELECT count(*) {rows}").fetchall()
        except duckdb.Error as error:
            raise ToolError(f"The pattern cannot be used on a large table: {str(error)[:200]}") from None
        first = database.execute(f"SELECT {_cells(table)} {rows} ORDER BY row LIMIT {limit}").fetchall()
    return count, [_row_text(table, cells) for cells in first]


def _cells(table: StoredTable) -> str:
    return ", ".join(f"left({column.cell}, {_LONGEST_CELL})" for column in table.columns)


def _row_text(table: StoredTable, cells: Sequence[str | None]) -> str:
    return " | ".join(f"{column.name}: {cell}" for column, cell in zip(table.columns, cells, strict=True) if cell)
