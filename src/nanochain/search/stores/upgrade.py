"""Converting an index from format 1, on each kind of store. The terms are worked out again, and the vectors are kept.

Other clients may be doing the same, and any of them may die midway. So a store without transactions first gets the
new format, which stops older clients from writing, and the mark "upgrading", which tells the next client to go on.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from typing import Any

import numpy as np

from nanochain._core.batches import batches_by_weight
from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.indexing import make_entry
from nanochain.search.stores.base import FORMAT_VERSION, Entry, Record, StoredPassage
from nanochain.search.stores.database_server import Json, ServerStore, batches, safe_name
from nanochain.search.stores.sqlite import insert_documents

UPGRADED_AT_ONCE = 2000  # passages

_SET_FORMAT_1_ASIDE = """
DROP INDEX IF EXISTS #roots, #tags, #terms, #vectors;
ALTER TABLE #documents RENAME TO #old_documents;
ALTER TABLE #passages RENAME TO #old_passages
"""
# The tables are new, so they get the rights that were granted on those that they replace.
_GRANTS = """
SELECT format('GRANT %s ON #documents, #passages, #keywords, #frequencies, #folders TO %s', privilege_type,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM pg_class, aclexplode(relacl) WHERE oid = '#old_passages'::regclass
"""


def upgrade_sqlite(connection: sqlite3.Connection) -> None:
    """Move the documents from the tables `old_documents` and `pieces`, inside the schema's migration."""
    query = "SELECT number, start, page, text, vector FROM pieces WHERE document = ? ORDER BY number"
    for key, record in connection.execute("SELECT key, record FROM old_documents ORDER BY key").fetchall():
        rows = connection.execute(query, (key,)).fetchall()
        connection.execute("DELETE FROM pieces WHERE document = ?", (key,))  # Frees room for the new rows.
        passages = [StoredPassage(*row[:4]) for row in rows]
        insert_documents(connection, [_entry(record, passages, [np.frombuffer(row[4], dtype="<f4") for row in rows])])
    connection.execute("INSERT INTO folders SELECT DISTINCT root, '{}' FROM documents WHERE root != ''")


def upgrade_server(store: ServerStore) -> None:
    """Convert the index that a store has just connected to."""
    readers = {"redis": _old_redis, "mongodb": _old_mongodb, "http": _old_chroma}
    for scheme, read_old in readers.items():
        if store._address.scheme.startswith(scheme):
            return _upgrade_in_steps(store, read_old)
    return _upgrade_postgres(store)


def _upgrade_in_steps(store: Any, read_old: Callable[[Any, set[str]], AbstractContextManager[Iterator[Entry]]]) -> None:
    """`read_old` lends the documents whose ids are not among those given, and afterwards removes the old layout."""
    with store.lock_folder("") as is_held:  # No folder has this root.
        if not store._needs_upgrade():
            return
        store._identity({"upgrading": True, "format": FORMAT_VERSION}, overwrite=True)
        with read_old(store, {record.id for record in store.list_records()}) as entries:
            for batch in batches_by_weight(entries, lambda entry: len(entry.passages), UPGRADED_AT_ONCE):
                if not is_held():
                    raise StoreError(f"Another client has taken over upgrading the index at {store.place}. Try again.")
                for root in _roots(batch):
                    store.save_folder(root, {})
                store.write(batch)
        store._identity({"upgrading": False}, overwrite=True)


def _entry(record: str, passages: Sequence[StoredPassage], vectors: Sequence[Vectors]) -> Entry:
    fields = json.loads(record)
    fields["name"] = fields.pop("title", "")
    stamp = fields.get("file_stamp", "").split()  # the size, and two times in nanoseconds
    if stamp:
        fields["modified"] = int(stamp[1]) / 1e9
    return make_entry(Record(**fields), passages, vectors)


def _roots(entries: Sequence[Entry]) -> set[str]:
    """Format 1 kept no state for a folder. It gets an empty one, which its next sync fills in."""
    return {entry.record.root for entry in entries} - {""}


def _upgrade_postgres(store: Any) -> None:
    from nanochain.search.stores import postgres

    query = """SELECT CASE number WHEN 0 THEN record END, revision, vector_send(embedding), number, start, page, text
        FROM #old_documents JOIN #old_passages USING (revision) WHERE revision = ANY(%s) ORDER BY revision, number"""
    with store._transaction() as session:
        session.run("LOCK #state")
        if session.value("SELECT identity FROM #state")["format"] == FORMAT_VERSION:
            return
        session.run(f"{_SET_FORMAT_1_ASIDE}; {postgres.TABLES}")
        documents = session.rows("SELECT revision, pieces FROM #old_documents")
        for batch in batches_by_weight(documents, lambda document: document[1], UPGRADED_AT_ONCE):
            entries = []
            for _, group in groupby(session.rows(query, [[revision for revision, _ in batch]]), lambda row: row[1]):
                rows = list(group)
                passages = [StoredPassage(*row[3:]) for row in rows]
                entries.append(_entry(rows[0][0], passages, [postgres.unpack_vector(row[2]) for row in rows]))
            postgres.insert_documents(session, entries)
            for root in _roots(entries):
                postgres.save_folder(session, root, {})
        for (grant,) in session.rows(_GRANTS):
            session.connection.execute(grant)
        session.run("DROP TABLE #old_documents, #old_passages")
        session.run("UPDATE #state SET identity = identity || %s::jsonb", [json.dumps({"format": FORMAT_VERSION})])
    store._maintain(sum(passages for _, passages in documents))


@contextmanager
def _old_redis(store: Any, converted: set[str]) -> Iterator[Iterator[Entry]]:
    redis, old = store._redis, store._root

    def unlink(*patterns: str) -> None:
        for pattern in patterns:
            for keys in batches(list(redis.scan_iter(old + pattern, 10_000))):
                redis.unlink(*keys)

    def entry(id: bytes) -> Entry:
        _, _, copy, size = json.loads(redis.hget(f"{old}heads:id", id))
        rows = [redis.hmget(f"{old}passage:{copy}.{number}", "piece", "vector") for number in range(size)]
        passages = [StoredPassage(*json.loads(passage)) for passage, _ in rows]
        return _entry(redis.hget(f"{old}records", id), passages, [np.frombuffer(row[1], dtype="<f4") for row in rows])

    unlink("term:*", "vectors")  # These are not needed, and make room.
    yield (entry(id) for id in redis.hkeys(f"{old}records") if id.decode() not in converted)
    unlink("records", "passage:*", "document:*", "heads:*", "root*", "notes", "totals")


@contextmanager
def _old_mongodb(store: Any, converted: set[str]) -> Iterator[Iterator[Entry]]:
    """The old records stay as a list of ids, with any fields that other programs have added."""
    from nanochain.search.stores.mongodb import OURS

    def entry(head: Json) -> Entry:
        keys = [f"{head['copy']}.{number}" for number in range(head["pieces"])]
        passages, vectors = store._get_passages(keys), store._get_vectors(keys)
        return _entry(head["record"], [passages[key] for key in keys], [vectors[key] for key in keys])

    fields = ("copy", "record", "revision", "pieces", "root")
    is_old = {field: {"$exists": True} for field in fields}
    heads = store.collection.find(is_old, batch_size=100).sort("_id")
    yield (entry(head) for head in heads if head["_id"] not in converted)
    store.collection.update_many(is_old, {"$set": OURS, "$unset": dict.fromkeys(fields, 1)})
    for name in store.passages.index_information().keys() & {"terms_1", "document_1", "tags_1"}:
        store.passages.drop_index(name)
    for name in store.collection.index_information().keys() & {"revision_1", "copy_1", "root_1"}:
        store.collection.drop_index(name)
    store.passages.delete_many({"terms": {"$exists": True}})
    store._state.delete_many({"busy_until": {"$exists": True}})


@contextmanager
def _old_chroma(store: Any, converted: set[str]) -> Iterator[Iterator[Entry]]:
    names = [f"{safe_name(store._name)}_{part}" for part in ("documents", "passages")]
    documents, pieces = map(store._server.find_collection, names)

    def entry(document: str, head: Json) -> Entry:
        size = json.loads(documents.get([document], "documents")[document])[3]
        keys = [f"{head['copy']}.{number}" for number in range(size)]
        texts, vectors = pieces.get(keys, "documents"), pieces.get(keys, "embeddings")
        passages = []
        for number, key in enumerate(keys):
            header, _, text = texts[key].partition("\n")  # its terms, its start, and its page or a dash
            _, start, page = header.split(" ")
            passages.append(StoredPassage(number, int(start), None if page == "-" else int(page), text))
        return _entry(head["record"], passages, [np.array(vectors[key], dtype=np.float32) for key in keys])

    heads = documents.scan() if documents and pieces else ()
    yield (entry(document, head) for document, head in heads if json.loads(head["record"])["id"] not in converted)
    for name in names:
        store._server.request("DELETE", f"collections/{name}", missing_ok=True)
    store._state.delete([id for id, _ in store._state.scan({"note": True})])
