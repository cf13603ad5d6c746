"""The SQLite file that holds a whole index: records, text, terms and vectors."""

import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Tagged
from nanochain.search.stores.base import (
    FORMAT_VERSION,
    Entry,
    Piece,
    Record,
    Span,
    check_dimensions,
    check_identity,
)

BUSY_SECONDS = 120
ROWS_AT_ONCE = 4096

Keys = NDArray[np.int64]

# Keys only grow, so a reader catches up by asking for the pieces after the last one that it saw.
_SCHEMA = """
CREATE TABLE state (embedder TEXT, uid TEXT, dimensions INT, documents INT, pieces INT, last_piece INT,
    removals INT);
CREATE TABLE documents (key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, revision TEXT UNIQUE,
    root TEXT, record TEXT);
CREATE INDEX documents_by_root ON documents (root);
CREATE TABLE pieces (key INTEGER PRIMARY KEY, document INT, number INT, start INT, page INT, terms BLOB,
    vector BLOB, text TEXT);
CREATE INDEX pieces_by_document ON pieces (document, number);
CREATE TABLE fields (name TEXT, number REAL, document INT, PRIMARY KEY (name, number, document)) WITHOUT ROWID
"""
_LISTED = "IN (SELECT value FROM json_each(?))"


class DamagedIndexError(StoreError):
    """The file is not a whole SQLite database."""


class State(NamedTuple):
    embedder: str
    uid: str  # Tells this ledger from another that is later made at the same path.
    dimensions: int
    documents: int
    pieces: int
    last_piece: int
    removals: int


def term_hashes(terms: Sequence[str]) -> NDArray[np.uint32]:
    return np.fromiter(map(zlib.crc32, map(str.encode, terms)), dtype="<u4", count=len(terms))


def as_vectors(blobs: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(blobs), dtype="<f4").reshape(len(blobs), -1 if blobs else 0)


class Ledger:
    """Each method is one transaction, or part of the one that its caller has opened."""

    def __init__(self, path: Path | None, embedder: str) -> None:
        self.place = str(path.parent) if path else "this process's memory"
        self._path = path
        self._embedder = embedder
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._opened: object = None
        self._depth = 0
        self._closed = False
        self.state()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock, self._clear_errors():
            outermost = not self._depth
            connection = self._connect() if outermost or not self._connection else self._connection
            self._depth += 1
            try:
                if outermost:
                    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                if outermost:
                    connection.commit()
            finally:
                self._depth -= 1
                if outermost:
                    connection.rollback()

    def state(self) -> State:
        return State(*self._all("SELECT * FROM state")[0])

    def latest_state(self) -> State:
        """The state now, which may be newer than what an open transaction sees."""
        return Ledger(self._path, self._embedder).state()

    def count(self) -> int:
        return self.state().documents

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        rows = self._all(f"SELECT id, record FROM documents WHERE id {_LISTED}", _json(ids))
        return {id: Record(**json.loads(record)) for id, record in rows}

    def list_records(self, root: str | None = None) -> list[Record]:
        test, values = ("", ()) if root is None else ("WHERE root = ?", (root,))
        rows = self._all(f"SELECT record FROM documents {test} ORDER BY key", *values)
        return [Record(**json.loads(record)) for (record,) in rows]

    def write(self, entries: Sequence[Entry]) -> None:
        # Analysed first, so that other writers do not wait for it.
        terms = [[term_hashes(entry.terms(piece)).tobytes() for piece in entry.pieces] for entry in entries]
        with self.transaction(write=True) as database:
            self.delete([entry.record.id for entry in entries])
            for entry, hashes in zip(entries, terms, strict=True):
                self._insert(database, entry, hashes)

    def delete(self, ids: Sequence[str]) -> list[str]:
        with self.transaction(write=True) as database:
            records = self.records(ids)
            for id, record in records.items():
                [(key,)] = self._all("SELECT key FROM documents WHERE id = ?", id)
                database.execute("DELETE FROM documents WHERE key = ?", (key,))
                database.executemany(
                    "DELETE FROM fields WHERE name = ? AND number = ? AND document = ?", _fields(record, key)
                )
                gone = database.execute("DELETE FROM pieces WHERE document = ?", (key,)).rowcount
                database.execute(
                    """UPDATE state SET documents = documents - 1, pieces = pieces - ?,
                    removals = removals + 1""",
                    (gone,),
                )
        return list(records)

    def read(self, spans: Sequence[Span]) -> list[list[Piece]]:
        query = """SELECT number, start, page, text FROM documents JOIN pieces ON document = documents.key
            WHERE revision = ? AND number BETWEEN ? AND ? ORDER BY number"""
        with self.transaction() as database:
            return [list(map(Piece._make, database.execute(query, span))) for span in spans]

    def vectors(self, revision: str) -> Vectors:
        query = """SELECT vector FROM documents JOIN pieces ON document = documents.key
            WHERE revision = ? ORDER BY number"""
        return as_vectors([vector for (vector,) in self._all(query, revision)])

    def vectors_at(self, keys: Keys) -> Vectors:
        """The vectors of these pieces, whose keys are in rising order."""
        query = f"SELECT vector FROM pieces WHERE key {_LISTED} ORDER BY key"
        return as_vectors([vector for (vector,) in self._all(query, _json(keys.tolist()))])

    def pieces_after(self, key: int, columns: str) -> Iterator[list[tuple[Any, ...]]]:
        """The later pieces in batches, each batch as a list of columns that begins with the keys."""
        query = f"SELECT key, {columns} FROM pieces WHERE key > ? ORDER BY key LIMIT {ROWS_AT_ONCE}"
        while rows := self._all(query, key):
            key = rows[-1][0]
            yield list(zip(*rows, strict=True))

    def names(self, documents: Keys) -> dict[int, tuple[str, str]]:
        """The id and revision of each of these documents."""
        query = f"SELECT key, id, revision FROM documents WHERE key {_LISTED}"
        return {key: (id, revision) for key, id, revision in self._all(query, _json(documents.tolist()))}

    def documents(self, test: Tagged | Compared | None = None) -> Keys:
        """The keys of all documents, or of those that have one of the tags or pass the comparison."""
        select = "SELECT group_concat(document) FROM fields WHERE name"
        match test:
            case Tagged(tags):
                rows = self._all(f"{select} {_LISTED}", _json(tags))
            case Compared(key, operator, value):
                rows = self._all(f"{select} = ? AND number {operator} ?", key, value)
            case None:
                rows = self._all("SELECT group_concat(key) FROM documents")
        return np.fromstring(rows[0][0] or "", dtype=np.int64, sep=",")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._connection:
                self._connection.close()

    def __del__(self) -> None:
        if self._connection:
            self._connection.close()

    def _insert(self, database: sqlite3.Connection, entry: Entry, terms: list[bytes]) -> None:
        record, state, dimensions = entry.record, self.state(), entry.vectors.shape[1]
        check_dimensions(self.place, state.dimensions or dimensions, dimensions)
        key = database.execute(
            "INSERT INTO documents VALUES (NULL, ?, ?, ?, ?)",
            (record.id, record.revision, record.root, json.dumps(vars(record))),
        ).lastrowid
        database.executemany("INSERT INTO fields VALUES (?, ?, ?)", _fields(record, key))
        vectors = entry.vectors.astype("<f4", copy=False)
        database.executemany(
            "INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (state.last_piece + 1 + number, key, number, start, page, hashes, vector.tobytes(), text)
                for (number, start, page, text), hashes, vector in zip(entry.pieces, terms, vectors, strict=True)
            ),
        )
        database.execute(
            """UPDATE state SET dimensions = :size, documents = documents + 1, pieces = pieces + :added,
            last_piece = last_piece + :added""",
            {"size": dimensions, "added": len(terms)},
        )

    def _all(self, query: str, *values: object) -> list[Any]:
        with self.transaction() as database:
            return database.execute(query, values).fetchall()

    def _connect(self) -> sqlite3.Connection:
        """The connection, made anew after a fork or if the file was deleted or replaced."""
        if self._closed:
            raise StoreError("This index is closed. Open it again with vectorIndex(store=...).")
        if self._connection and self._opened == self._identity():
            return self._connection
        if self._connection:
            self._connection.close()
            self._connection = None
        connection = sqlite3.connect(
            self._address(), timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA journal_size_limit = 32000000")
            version = _version(connection) or self._create(connection)
            known = version <= FORMAT_VERSION
            embedder = connection.execute("SELECT embedder FROM state").fetchone()[0] if known else ""
            check_identity(self.place, version, embedder, self._embedder)
        except BaseException:
            connection.close()
            raise
        self._connection, self._opened = connection, self._identity()
        return connection

    def _address(self) -> str:
        if not self._path:
            return ":memory:"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite cannot make its side files in a read-only folder, such as one shipped in an image.
        frozen = not os.access(self._path.parent, os.W_OK) and not Path(f"{self._path}-wal").exists()
        return self._path.as_uri() + ("?mode=ro&immutable=1" if frozen else "")

    def _identity(self) -> object:
        try:
            return self._path and (os.getpid(), self._path.stat().st_ino)
        except FileNotFoundError:
            return None

    def _create(self, connection: sqlite3.Connection) -> int:
        if self._path:
            from filelock import FileLock

            with FileLock(f"{self._path}.lock"):  # SQLite does not wait its turn to change the journal mode.
                connection.execute("PRAGMA page_size = 8192")
                connection.execute("PRAGMA journal_mode = WAL")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if not _version(connection):
                for statement in _SCHEMA.split(";"):
                    connection.execute(statement)
                identity = (self._embedder, os.urandom(8).hex())
                connection.execute("INSERT INTO state VALUES (?, ?, 0, 0, 0, 0, 0)", identity)
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        return _version(connection)

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise DamagedIndexError(
                    f"The index {self._path} is damaged ({error}). Restore it from a backup, "
                    "or delete it and add the documents again."
                ) from error
            raise StoreError(
                f"Cannot use the index at {self.place}: {error}. What was stored before is intact. Check "
                "that it is a folder that you can write to, and that the disk is not full."
            ) from error


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _fields(record: Record, key: int | None) -> list[tuple[str, float, int | None]]:
    return [(name, number, key) for name, number in {**dict.fromkeys(record.tags, 0), **record.numbers}.items()]


def _json(values: Sequence[object]) -> str:
    return json.dumps(list(values), ensure_ascii=False)
