"""Format 1 on each server, as the server's own client sees it. Later versions must go on opening these files."""

import json
from pathlib import Path

import numpy as np
import pytest

from nanochain.search.stores import staged
from nanochain.search.stores.base import FORMAT_VERSION
from nanochain.testing import FakeEmbedder
from nanochain.text.document import Document
from tests.support.databases import SERVERS
from tests.support.stores import found, on

FORMATS = Path(__file__).parents[2] / "fixtures" / "formats"
PREFIXES = {"written": "nanochain_written_dd7042e8", "restored": "nanochain_restored_075b1688"}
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
        tables = {part: f"{PREFIXES[name]}_{part}" for part in ("state", "documents", "passages")}
        for part, (columns, values) in (rows or {}).items():
            connection.execute(f"CREATE EXTENSION IF NOT EXISTS vector; CREATE TABLE {tables[part]} ({columns})")
            insert = f"INSERT INTO {tables[part]} SELECT * FROM json_populate_recordset(NULL::{tables[part]}, %s)"
            connection.execute(insert, [json.dumps(values)])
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
            rows = [(item, client.hget(f"{prefix}passage:{item}", "vector")) for item in run("VRANDMEMBER", key, 9)]
            return [["VADD", "FP32", v, item, "SETATTR", run("VGETATTR", key, item)] for item, v in sorted(rows)]

        for key, listed in (rows or {}).items():
            for command, *arguments in listed:
                run(command, prefix + key, *arguments)
        return {key.removeprefix(prefix): commands(key) for key in sorted(client.keys(f"{prefix}*"))}


def chroma(url, name, rows=None):
    import chromadb

    def dump(part):
        collection = client.get_collection(f"{PREFIXES[name]}_{part}", embedding_function=None)
        got = collection.get(include=["documents", "metadatas", "embeddings"])
        vectors = got["embeddings"] if part == "passages" else np.ones_like(got["embeddings"])  # Those mean nothing.
        columns = {column: got[column] for column in ("ids", "documents", "metadatas")}
        return [collection.configuration_json["hnsw"]["space"], columns | {"embeddings": vectors.round(6).tolist()}]

    with chromadb.HttpClient(url) as client:
        for part, (space, columns) in (rows or {}).items():
            options = {"configuration": {"hnsw": {"space": space}}, "embedding_function": None}
            client.create_collection(f"{PREFIXES[name]}_{part}", **options).add(**columns)
        return {part: dump(part) for part in ("state", "documents", "passages")}


CLIENTS = {"mongodb": mongodb, "postgres": postgres, "redis": redis, "chroma": chroma}


def pinned(kind, version):
    return json.loads((FORMATS / f"index-{version}.{kind}.json").read_bytes())


@on(*SERVERS)
def test_what_is_written_has_the_pinned_layout(place, monkeypatch):
    """If this fails, stored data has changed shape: raise FORMAT_VERSION, and pin the new layout beside the old."""
    monkeypatch.setattr(staged.secrets, "token_urlsafe", lambda size: "write")
    index = place.open(FakeEmbedder(dimensions=4), name="written")
    index.add_documents([Document("birds.pdf", TEXT, (0, 13))], ids=["k"], metadata={"year": 2020})
    assert CLIENTS[place.kind](place.location, "written") == pinned(place.kind, FORMAT_VERSION)


@on(*SERVERS)
def test_format_1_opens(place):
    CLIENTS[place.kind](place.location, "restored", pinned(place.kind, 1))
    index = place.open(FakeEmbedder(dimensions=4), name="restored", keyword_weight=1)
    best = index.search("heron", where={"year": {"$gte": 2020}, "source": "birds.pdf"})[0]
    assert (best.text, best.page, best.start, best.metadata) == ("Herons wade.", 2, 13, {"year": 2020})
    assert best.score == pytest.approx(1)
    assert index.query_documents("otters")["documents"] == [TEXT]
    index.add_documents(["Cats nap."], ids=["k"])
    assert (found(index, "cats"), index._store._count_passages()) == (["k"], 1)
