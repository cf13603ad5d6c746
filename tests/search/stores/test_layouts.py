"""Each format on each server, as the server's own client sees it. Later versions must go on opening these files."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from nanochain.errors import StoreError
from nanochain.search.stores import postgres as postgres_store
from nanochain.search.stores.base import FORMAT_VERSION
from nanochain.search.stores.database_server import safe_name, short_key
from nanochain.search.stores.replicated import log
from nanochain.testing import FakeEmbedder
from nanochain.text.document import Document
from tests.support.databases import SERVERS
from tests.support.stores import failing, found, on

FORMATS = Path(__file__).parents[2] / "fixtures" / "formats"
TEXT = "Otters swim.\nHerons wade."


def mongodb(url, name, rows=None):
    from bson import json_util
    from pymongo import MongoClient

    with MongoClient(url) as client:
        collections = {part: client.nanochain[f"nanochain:{name}{part}"] for part in ("", ":passages", ":state")}
        for part, documents in (rows or {}).items():
            collections[part].insert_many(json_util.loads(json.dumps(documents)))
        return {part: json.loads(json_util.dumps(each.find().sort("_id"))) for part, each in collections.items()}


def postgres(url, name, rows=None):
    import psycopg

    with psycopg.connect(url) as connection:
        prefix = f"{safe_name(name)}_"
        for part, (columns, values) in (rows or {}).items():
            connection.execute(f"CREATE EXTENSION IF NOT EXISTS vector; CREATE TABLE {prefix}{part} ({columns})")
            insert = f"INSERT INTO {prefix}{part} SELECT * FROM json_populate_recordset(NULL::{prefix}{part}, %s)"
            connection.execute(insert, [json.dumps(values)])
        listed = connection.execute("SELECT tablename FROM pg_tables WHERE starts_with(tablename, %s)", [prefix])
        tables = {table.removeprefix(prefix): table for (table,) in listed}
        dump = """SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum),
            (SELECT json_agg(t) FROM {0} t) FROM pg_attribute WHERE attrelid = '{0}'::regclass AND attnum > 0"""
        return {part: list(connection.execute(dump.format(table)).fetchone()) for part, table in tables.items()}


def redis(url, name, rows=None):
    from redis import Redis

    prefix = f"nanochain:{{{name}}}:"
    with Redis.from_url(url, decode_responses=True, encoding="latin-1", protocol=2) as client:
        run = client.execute_command

        def commands(key):
            """Those that would make the key, without its name."""
            if client.type(key) == "hash":
                return [["HSET", *item] for item in sorted(client.hgetall(key).items())]
            if client.type(key) == "set":
                return [["SADD", *sorted(client.smembers(key))]]
            passages = key.removesuffix("vectors") + "passage"
            rows = [(item, client.hget(f"{passages}:{item}", "vector")) for item in run("VRANDMEMBER", key, 9)]
            return [["VADD", "FP32", v, item, "SETATTR", run("VGETATTR", key, item)] for item, v in sorted(rows)]

        for key, listed in (rows or {}).items():
            for command, *arguments in listed:
                run(command, prefix + key, *arguments)
        return {key.removeprefix(prefix): commands(key) for key in sorted(client.keys(f"{prefix}*"))}


def chroma(url, name, rows=None):
    import chromadb

    def dump(part):
        collection = client.get_collection(f"{safe_name(name)}_{part}", embedding_function=None)
        got = collection.get(include=["documents", "metadatas", "embeddings"])
        vectors = got["embeddings"] if part in ("passages", "embedded") else np.ones_like(got["embeddings"])
        columns = {column: got[column] for column in ("ids", "documents", "metadatas")}
        return [collection.configuration_json["hnsw"]["space"], columns | {"embeddings": vectors.round(6).tolist()}]

    with chromadb.HttpClient(url) as client:
        for part, (space, columns) in (rows or {}).items():
            options = {"configuration": {"hnsw": {"space": space}}, "embedding_function": None}
            collection = client.create_collection(f"{safe_name(name)}_{part}", **options)
            if columns["ids"]:
                collection.add(**columns)
        names = [collection.name.rpartition("_") for collection in client.list_collections()]
        return {part: dump(part) for prefix, _, part in names if prefix == safe_name(name)}


CLIENTS = {"mongodb": mongodb, "postgres": postgres, "redis": redis, "chroma": chroma}


def pinned(kind, version):
    return json.loads((FORMATS / f"index-{version}.{kind}.json").read_bytes())


def restore(place, version):
    CLIENTS[place.kind](place.location, place.name, pinned(place.kind, version))


def open_index(place):
    return place.open(FakeEmbedder(dimensions=4))


def check_birds(index):
    best = index.search("heron", where={"year": {"$gte": 2020}, "source": "birds.pdf"})[0]
    assert (best.text, best.page, best.start, best.metadata) == ("Herons wade.", 2, 13, {"year": 2020})
    assert index.query_documents("otters")["documents"] == [TEXT]
    assert (index.list_documents()[0].name, index.read_page("birds.pdf", 1).text) == ("birds", "Otters swim.")
    assert index.embedder.embedded == ["heron", "otters"]  # The passages kept their vectors.


@on(*SERVERS)
def test_what_is_written_has_the_pinned_layout(place, monkeypatch, tmp_path):
    """If this fails, stored data has changed shape: raise FORMAT_VERSION, and pin the new layout beside the old."""
    names = iter("abcdefgh")
    monkeypatch.setattr(log.secrets, "token_urlsafe", lambda size: next(names))
    index = open_index(place)
    index.add_documents([Document("birds.pdf", TEXT, (0, 13))], ids=["k"], metadata={"year": 2020})
    index._store.save_folder("/birds", {})
    stored = CLIENTS[place.kind](place.location, place.name)
    actual = tmp_path / f"index-{FORMAT_VERSION}.{place.kind}.json"
    actual.write_text(json.dumps(stored, indent=1, sort_keys=True) + "\n")
    assert stored == pinned(place.kind, FORMAT_VERSION), f"The new layout is in {actual}."


@on(*SERVERS)
def test_format_1_is_upgraded_by_clients_that_open_it_at_once(place):
    restore(place, 1)
    with ThreadPoolExecutor(2) as pool:
        indexes = list(pool.map(open_index, [place] * 2))
    for index in indexes:
        check_birds(index)
    index.add_documents(["Cats nap."], ids=["k"])
    assert found(open_index(place), "cats") == ["k"]
    assert "Otters" not in json.dumps(CLIENTS[place.kind](place.location, place.name))


@on(*SERVERS)
def test_an_upgrade_that_was_cut_short_is_finished(place, monkeypatch):
    from nanochain.search.stores.redis import RedisStore

    restore(place, 1)
    with monkeypatch.context() as dying:
        dying.setattr(postgres_store, "_count", failing(SystemExit()))
        dying.setattr(RedisStore, "_index_vectors", failing(SystemExit()))
        dying.setattr(log.ChangeLog, "clear_away", failing(SystemExit()))
        with pytest.raises(SystemExit):
            open_index(place)
    check_birds(open_index(place))


@on("mongodb")
def test_an_upgrade_is_taken_over_from_a_client_that_has_fallen_silent(place):
    rows = pinned("mongodb", 1)
    rows[""][0]["description"] = "Added by another program."
    rows[":state"].append({"_id": f"lease:{short_key('')}", "value": json.dumps(["silent", "elsewhere", 1, 0])})
    mongodb(place.location, place.name, rows)
    index = open_index(place)
    check_birds(index)
    assert index._store.collection.find_one("k")["description"] == "Added by another program."


@on("postgres")
def test_an_upgrade_keeps_other_users_rights(place):
    import psycopg

    restore(place, 1)
    tables = ", ".join(f"{safe_name(place.name)}_{part}" for part in ("state", "documents", "passages"))
    with psycopg.connect(place.location) as connection:
        connection.execute(f"CREATE USER guest; GRANT SELECT ON {tables} TO guest")
    open_index(place)
    check_birds(place.open(FakeEmbedder(dimensions=4), store=place.location.replace("postgres@", "guest@")))


@on(*SERVERS)
def test_another_embedder_does_not_upgrade_it(place):
    restore(place, 1)
    with pytest.raises(StoreError, match="built with the embedder 'fake'"):
        place.open(FakeEmbedder("other"))
    stored = CLIENTS[place.kind](place.location, place.name)
    assert {part: stored[part] for part in pinned(place.kind, 1)} == pinned(place.kind, 1)
