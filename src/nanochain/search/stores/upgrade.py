"""Converting an index from format 1, on each kind of store. The terms are worked out again, and the vectors are kept.

Other clients may be doing the same, and any of them may die midway. So a store without transactions first gets the
new format, which stops older clients from writing, and the mark "upgrading", which tells the next client to go on.
"""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING, cast

import numpy as np

from nanochain._core.batches import batches_by_weight
from nanochain._core.lease import Lease, keep_renewing, new_lease
from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.indexing import make_entry
from nanochain.search.stores.base import FORMAT_VERSION, Entry, Record, StoredPassage
from nanochain.search.stores.database_server import ServerStore, safe_name, short_key
from nanochain.search.stores.replicated import ReplicatedStore, number_of
from nanochain.search.stores.replicated.log import new_name
from nanochain.search.stores.sqlite import insert_documents

if TYPE_CHECKING:
    from nanochain.search.stores.chroma_server import ChromaStore
    from nanochain.search.stores.mongodb import MongoStore
    from nanochain.search.stores.postgres import PostgresStore
    from nanochain.search.stores.redis import RedisStore

UPGRADED_AT_ONCE = 2000  # passages
POLL_SECONDS = 0.2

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
    scheme = store._address.scheme
    if scheme.startswith("postgres"):
        _upgrade_postgres(cast("PostgresStore", store))
    elif scheme.startswith("redis"):
        _upgrade_redis(cast("RedisStore", store))
    elif scheme.startswith("mongodb"):
        _upgrade_mongodb(cast("MongoStore", store))
    else:
        _upgrade_chroma(cast("ChromaStore", store))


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


def _upgrade_postgres(store: "PostgresStore") -> None:
    from nanochain.search.stores.postgres import tables

    query = """SELECT CASE number WHEN 0 THEN record END, revision, vector_send(embedding), number, start, page, text
        FROM #old_documents JOIN #old_passages USING (revision) WHERE revision = ANY(%s) ORDER BY revision, number"""
    with store._transaction() as session:
        session.run("LOCK #state")
        if session.value("SELECT identity FROM #state")["format"] == FORMAT_VERSION:
            return
        session.run(f"{_SET_FORMAT_1_ASIDE}; {tables.TABLES}")
        documents = session.rows("SELECT revision, pieces FROM #old_documents")
        for batch in batches_by_weight(documents, lambda document: document[1], UPGRADED_AT_ONCE):
            entries = []
            for _, group in groupby(session.rows(query, [[revision for revision, _ in batch]]), lambda row: row[1]):
                rows = list(group)
                passages = [StoredPassage(*row[3:]) for row in rows]
                entries.append(_entry(rows[0][0], passages, [tables.unpack_vector(row[2]) for row in rows]))
            tables.insert_documents(session, entries)
            for root in _roots(entries):
                tables.save_folder(session, root, {})
        for (grant,) in session.rows(_GRANTS):
            session.connection.execute(grant)
        session.run("DROP TABLE #old_documents, #old_passages")
        session.run("UPDATE #state SET identity = identity || %s::jsonb", [json.dumps({"format": FORMAT_VERSION})])
    store._maintain(sum(passages for _, passages in documents))


def _upgrade_redis(store: "RedisStore") -> None:
    """The script that writes a document also strikes it from the old records, so each is converted once."""
    redis, old = store._redis, store._root

    def unlink(*patterns: str) -> None:
        for pattern in patterns:
            for keys in batches_by_weight(redis.scan_iter(old + pattern, 10_000), lambda _: 1, 1000):
                redis.unlink(*keys)

    redis.hset(f"{old}identity", mapping={"format": FORMAT_VERSION, "upgrading": 1})
    unlink("term:*", "vectors")  # These are not needed, and make room.
    for id, record in redis.hscan_iter(f"{old}records", count=100):
        _, _, copy, size = json.loads(redis.hget(f"{old}heads:id", id) or "[0, 0, 0, 1]")
        with redis.pipeline(transaction=False) as pipeline:
            for number in range(size):
                pipeline.hmget(f"{old}passage:{copy}.{number}", "piece", "vector")
            rows = pipeline.execute()
        if not redis.hexists(f"{old}records", id):  # Another client has converted it.
            continue
        passages = [StoredPassage(*json.loads(passage)) for passage, _ in rows]
        entry = _entry(record, passages, [np.frombuffer(vector, dtype="<f4") for _, vector in rows])
        for root in _roots([entry]):
            redis.hsetnx(f"{store._prefix}folders", short_key(root), json.dumps([root, {}]))
        store._write([entry], unconverted=f"{old}records")
    unlink("passage:*", "document:*", "heads:*", "root*", "notes", "totals")
    redis.hdel(f"{old}identity", "upgrading")


def _upgrade_mongodb(store: "MongoStore") -> None:
    """The old records stay as a list of ids, with any fields that other programs have added."""
    from nanochain.search.stores.mongodb import OURS, decoded_vector, find_rows, passage_in

    fields = ("copy", "record", "revision", "pieces", "root")
    is_old = {field: {"$exists": True} for field in fields}

    def entries(converted: set[str]) -> Iterator[Entry]:
        for head in store.collection.find(is_old, batch_size=100).sort("_id"):
            if head["_id"] not in converted:
                keys = [f"{head['copy']}.{number}" for number in range(head["pieces"])]
                found = {row["_id"]: row for row in find_rows(store.passages, keys)}
                vectors = [decoded_vector(found[key]["embedding"]) for key in keys]
                yield _entry(head["record"], [passage_in(found[key]) for key in keys], vectors)

    with _upgrade_lease(store) as token:
        if not store._needs_upgrade():
            return
        store._state.update_one({"_id": "identity"}, {"$set": {"format": FORMAT_VERSION, "upgrading": True}})
        _write_all(store, entries(set(store._replica.current().by_id)), token)
        store.collection.update_many(is_old, {"$set": OURS, "$unset": dict.fromkeys(fields, 1)})
        for name in store.passages.index_information().keys() & {"terms_1", "document_1", "tags_1"}:
            store.passages.drop_index(name)
        for name in store.collection.index_information().keys() & {"revision_1", "copy_1", "root_1"}:
            store.collection.drop_index(name)
        store.passages.delete_many({"terms": {"$exists": True}})
        store._state.delete_many({"busy_until": {"$exists": True}})
        store._state.update_one({"_id": "identity"}, {"$set": {"upgrading": False}})


def _upgrade_chroma(store: "ChromaStore") -> None:
    from nanochain.search.stores.chroma_server import MOST_ROWS, ChromaRow

    names = [f"{safe_name(store._name)}_{part}" for part in ("documents", "passages")]

    def passage(key: str, document: str) -> StoredPassage:
        """The first line held the passage's terms, its start, and its page or a dash."""
        header, _, text = document.partition("\n")
        _, start, page = header.split(" ")
        return StoredPassage(number_of(key), int(start), None if page == "-" else int(page), text)

    def entries(converted: set[str]) -> Iterator[Entry]:
        documents, passages = map(store._server.find_collection, names)
        if documents is None or passages is None:
            return
        for batch in batches_by_weight(documents.scan(), lambda _: 1, MOST_ROWS):
            rows = {document: row for document, row in batch if json.loads(row["record"])["id"] not in converted}
            sizes = {document: json.loads(head)[3] for document, head in documents.get(list(rows), "documents").items()}
            for group in batches_by_weight(rows, sizes.__getitem__, MOST_ROWS):
                listed = [[f"{rows[each]['copy']}.{number}" for number in range(sizes[each])] for each in group]
                wanted = [key for keys in listed for key in keys]
                texts, stored = passages.get(wanted, "documents"), passages.get(wanted, "embeddings")
                for document, keys in zip(group, listed, strict=True):
                    vectors = [np.array(stored[key], dtype=np.float32) for key in keys]
                    yield _entry(rows[document]["record"], [passage(key, texts[key]) for key in keys], vectors)

    def set_identity(**values: object) -> None:
        store._state.write("upsert", [ChromaRow(name, {"value": value}) for name, value in values.items()])

    with _upgrade_lease(store) as token:
        if not store._needs_upgrade():
            return
        set_identity(upgrading=True, format=FORMAT_VERSION)
        _write_all(store, entries(set(store._replica.current().by_id)), token)
        for name in names:
            store._server.request("DELETE", f"collections/{name}", missing_ok=True)
        store._state.delete([id for id, _ in store._state.scan({"note": True})])
        set_identity(upgrading=False)


@contextmanager
def _upgrade_lease(store: ReplicatedStore) -> Iterator[str]:
    """Wait until no other client is upgrading the index, and keep the others waiting. Gives the lease's token."""
    token = new_name()

    def renew() -> None:
        if _lease(store).token == token:
            store._values.put("upgrade", "lease", json.dumps(new_lease(token)).encode())

    while True:
        store._values.add("upgrade", {"lease": json.dumps(new_lease(token)).encode()})
        lease = _lease(store)
        if lease.token == token:
            break
        if lease.token and not lease.is_live():
            store._values.drop("upgrade", ["lease"])
        time.sleep(POLL_SECONDS)
    released = keep_renewing(renew)
    try:
        yield token
    finally:
        released.set()
        if _lease(store).token == token:
            store._values.drop("upgrade", ["lease"])


def _lease(store: ReplicatedStore) -> Lease:
    stored = store._values.get("upgrade", ["lease"])
    return Lease(*json.loads(stored["lease"])) if stored else Lease("", "", 0, 0)


def _write_all(store: ReplicatedStore, entries: Iterator[Entry], token: str) -> None:
    for batch in batches_by_weight(entries, lambda entry: len(entry.passages), UPGRADED_AT_ONCE):
        if _lease(store).token != token:
            raise StoreError(f"Another client has taken over upgrading the index at {store.place}. Try again.")
        for root in _roots(batch):
            store.save_folder(root, {})
        store.write(batch)
