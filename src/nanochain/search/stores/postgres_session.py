"""Pooled connections to PostgreSQL, and statements that name an index's tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nanochain._core.postgres import Connection

Rows = list[tuple[Any, ...]]
Values = Sequence[object] | Mapping[str, object] | None


class Session:
    """A connection, in whose statements a # before a name stands for the index's prefix."""

    def __init__(self, connection: Connection, prefix: str) -> None:
        self.connection = connection
        self._prefix = prefix

    def run(self, statements: str, values: Values = None) -> None:
        """Run statements. There may be several if they take no values."""
        self.connection.execute(self._sql(statements), values)

    def rows(self, query: str, values: Values = None) -> Rows:
        """Run one statement, and return its rows."""
        return self.connection.execute(self._sql(query), values, binary=True).fetchall()

    def value(self, query: str, values: Values = None) -> Any:
        """Run one statement, and return the first value of its first row."""
        return self.rows(query, values)[0][0]

    def copy(self, table: str, types: str, rows: Iterable[Sequence[object]]) -> None:
        """Add rows in bulk. `types` names the type in which each column is sent, with spaces between."""
        with self.connection.cursor().copy(self._sql(f"COPY #{table} FROM STDIN (FORMAT binary)")) as copy:
            copy.set_types(types.split())
            for row in rows:
                copy.write_row(row)

    def _sql(self, statement: str) -> bytes:
        return re.sub(r"#(?=[a-z])", self._prefix, statement).encode()
