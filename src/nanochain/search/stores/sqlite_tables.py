"""The SQLite file that holds a whole index: its tables, their migration, and the statements that change them."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nanochain._core.sqlite import Schema
from nanochain.models.embedder import Vectors
from nanochain.search.filters import document_numbers, document_tags
from nanochain.search.indexing import upgrade_entry
from nanochain.search.stores.base import Entry, Record, StoredPassage, record_json

LOGGED_REMOVALS = 20_000  # A reader that is further behind than this loads the index again.
LISTED = "IN (SELECT value FROM json_each(?))"

Keys = NDArray[np.int64]

_FORMAT_1 = """
CREATE TABLE state (embedder TEXT, uid TEXT, dimensions INT, documents INT, pieces INT, last_piece INT, removals INT);
CREATE TABLE documents (key INTEGER PRIMARY KEY, record TEXT);
CREATE TABLE pieces (document INT, number INT, start INT, page INT, vector BLOB, text TEXT);
CREATE TABLE fields (name TEXT)
"""
# A document's key is that of its first passage, and its other passages follow. Keys are never used again,
# so a reader catches up by asking for the rows after the last ones that it saw.
_FORMAT_2 = """
CREATE TABLE state (embedder TEXT, uid TEXT, dimensions INT, documents INT, passages INT, last_passage INT,
    last_vector INT, last_removal INT);
CREATE TABLE documents (key INTEGER PRIMARY KEY, id TEXT UNIQUE, revision TEXT UNIQUE, root TEXT, passages INT,
    record TEXT);
CREATE INDEX documents_in_folder ON documents (root);
CREATE TABLE passages (key INTEGER PRIMARY KEY, start INT, page INT, text TEXT);
CREATE TABLE terms (document INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE vectors (key INTEGER PRIMARY KEY, passage INT UNIQUE, vector BLOB);
CREATE TABLE fields (name TEXT, document INT, number REAL, PRIMARY KEY (name, document)) WITHOUT ROWID;
CREATE TABLE removals (key INTEGER PRIMARY KEY, document INT);
CREATE TABLE folders (root TEXT PRIMARY KEY, state TEXT)
"""


class State(NamedTuple):
    """The one row of the table `state`. Every write changes it."""

    embedder: str
    uid: str  # Tells this file from another that is later made at the same path.
    dimensions: int
    documents: int
    passages: int
    last_passage: int
    last_vector: int
    last_removal: int


def schema_for(embedder: str) -> Schema:
    """The schema of an index. A new file records this embedder's name."""

    def create_format_2(connection: sqlite3.Connection) -> None:
        (earlier,) = connection.execute("SELECT embedder FROM state").fetchone() or (embedder,)
        for statement in ("DROP TABLE state", "DROP TABLE fields", "ALTER TABLE documents RENAME TO old_documents"):
            connection.execute(statement)
        for statement in _FORMAT_2.split(";"):
            connection.execute(statement)
        connection.execute("INSERT INTO state VALUES (?, ?, 0, 0, 0, 0, 0, 0)", (earlier, os.urandom(8).hex()))
        _move_format_1_documents(connection)

    return Schema("index", [_FORMAT_1, create_format_2], pragmas=["page_size = 8192", "secure_delete = ON"])


def read_state(connection: sqlite3.Connection) -> State:
    return State(*connection.execute("SELECT * FROM state").fetchone())


def insert_documents(connection: sqlite3.Connection, entries: Sequence[Entry]) -> None:
    """Add documents whose ids are not in the file."""
    documents, terms, fields, passages = [], [], [], []
    vectors: dict[int, Vectors] = {}
    key = read_state(connection).last_passage + 1
    for entry in entries:
        record = entry.record
        documents.append((key, record.id, record.revision, record.root, len(entry.passages), record_json(record)))
        terms.append((key, entry.terms.to_bytes()))
        fields += [(name, key, number) for name, number in _fields(record).items()]
        for passage, vector in zip(entry.passages, entry.vectors, strict=True):
            passages.append((key, passage.start, passage.page, passage.text))
            if vector is not None:
                vectors[key] = vector
            key += 1
    connection.executemany("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?)", documents)
    connection.executemany("INSERT INTO terms VALUES (?, ?)", terms)
    connection.executemany("INSERT INTO fields VALUES (?, ?, ?)", fields)
    connection.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", passages)
    connection.execute(
        "UPDATE state SET documents = documents + ?, passages = passages + ?, last_passage = ?",
        (len(documents), len(passages), key - 1),
    )
    insert_vectors(connection, vectors)


def insert_vectors(connection: sqlite3.Connection, vectors: Mapping[int, Vectors]) -> None:
    """Add the vectors of those passages, given by key, that have none."""
    if not vectors:
        return
    first = read_state(connection).last_vector + 1
    rows = [
        (key, passage, vector.astype("<f4", copy=False).tobytes())
        for key, (passage, vector) in enumerate(vectors.items(), first)
    ]
    connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", rows)
    dimensions = len(next(iter(vectors.values())))
    connection.execute("UPDATE state SET dimensions = ?, last_vector = last_vector + ?", (dimensions, len(rows)))


def delete_documents(connection: sqlite3.Connection, ids: Iterable[str]) -> list[str]:
    """Remove documents, and return the ids of those that existed."""
    query = f"SELECT key, passages, id, record FROM documents WHERE id {LISTED}"
    found = connection.execute(query, (as_json(ids),)).fetchall()
    if not found:
        return []
    keys = [(key,) for key, *_ in found]
    ranges = [(key, key + passages - 1) for key, passages, *_ in found]
    fields = [(name, key) for key, _, _, record in found for name in _fields(Record(**json.loads(record)))]
    connection.executemany("DELETE FROM documents WHERE key = ?", keys)
    connection.executemany("DELETE FROM terms WHERE document = ?", keys)
    connection.executemany("DELETE FROM fields WHERE name = ? AND document = ?", fields)
    connection.executemany("DELETE FROM passages WHERE key BETWEEN ? AND ?", ranges)
    connection.executemany("DELETE FROM vectors WHERE passage BETWEEN ? AND ?", ranges)
    connection.executemany("INSERT INTO removals VALUES (NULL, ?)", keys)
    connection.execute(
        "UPDATE state SET documents = documents - ?1, passages = passages - ?2, last_removal = last_removal + ?1",
        (len(found), sum(passages for _, passages, *_ in found)),
    )
    connection.execute("DELETE FROM removals WHERE key <= (SELECT last_removal FROM state) - ?", (LOGGED_REMOVALS,))
    return [id for _, _, id, _ in found]


def as_vectors(blobs: Sequence[bytes], dimensions: int) -> Vectors:
    """Stored vectors as the rows of an array."""
    return np.frombuffer(b"".join(blobs), dtype="<f4").reshape(len(blobs), dimensions)


def as_json(values: Iterable[object]) -> str:
    """The value for the `?` in `LISTED`."""
    return json.dumps(list(values), ensure_ascii=False)


def _fields(record: Record) -> dict[str, float]:
    return dict.fromkeys(document_tags(record), 0.0) | document_numbers(record)


def _move_format_1_documents(connection: sqlite3.Connection) -> None:
    """The terms are worked out again from the text. The vectors are kept."""
    query = "SELECT number, start, page, text, vector FROM pieces WHERE document = ? ORDER BY number"
    for key, record in connection.execute("SELECT key, record FROM old_documents ORDER BY key").fetchall():
        rows = connection.execute(query, (key,)).fetchall()
        connection.execute("DELETE FROM pieces WHERE document = ?", (key,))  # Frees room for the new rows.
        passages = [StoredPassage(*row[:4]) for row in rows]
        vectors = [np.frombuffer(row[4], dtype="<f4") for row in rows]
        insert_documents(connection, [upgrade_entry(json.loads(record), passages, vectors)])
    connection.execute("INSERT INTO folders SELECT DISTINCT root, '{}' FROM documents WHERE root != ''")
    connection.execute("DROP TABLE old_documents")
    connection.execute("DROP TABLE pieces")
