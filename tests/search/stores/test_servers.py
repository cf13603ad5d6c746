"""What is particular to each server."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle

import httpx2
import numpy as np
import pytest

from nanochain._core import postgres
from nanochain._core.address import Address
from nanochain.errors import InputError, NanochainWarning, StoreError
from nanochain.search.stores import chroma_server, database_server, redis
from nanochain.search.stores import postgres as postgres_store
from nanochain.search.stores.base import Query
from nanochain.search.stores.mongodb import MongoStore
from nanochain.store_tests.contract import entry_of, ids_found, key_of, vector_of
from nanochain.testing import FakeEmbedder
from tests.support.databases import SERVERS
from tests.support.stores import failing, found, on


def add_pumps(index, count, first=0):
    numbers = range(first, first + count)
    texts = [f"Pump fault E{number:04} in zone{'abcde'[number % 5]}." for number in numbers]
    index.add_documents(texts, ids=map(str, numbers), metadata=[{"n": n, "odd": n % 2} for n in numbers])


def sql(index, query):
    with index._store._session() as session:
        return session.rows(query)


@on(*SERVERS)
def test_a_large_index_gives_the_same_best_results(place, monkeypatch):
    """With the thresholds lowered, vector indexes and the skipping of common terms take part."""
    for module in (postgres_store, redis):
        monkeypatch.setattr(module, "EXACT_PASSAGES", 50)
    monkeypatch.setattr(chroma_server, "OWN_QUERY_IDS", 150)
    monkeypatch.setattr(database_server, "POSTINGS_PER_CANDIDATE", 2)
    index, exact = place.open(), place.open(store=None)
    for each in (index, exact):
        add_pumps(each, 100)
        add_pumps(each, 300, first=100)
    filters = [None, {"odd": 1}, {"n": 321}, {"n": {"$gte": 300}}, {"$or": [{"n": {"$lt": 5}}, {"n": 321}]}]
    for where in filters:
        [(id, score)] = exact.rank_documents("pump E0321 zonea zoneb", 1, where=where)
        assert index.rank_documents("pump E0321 zonea zoneb", 1, where=where) == [(id, pytest.approx(score, abs=1e-3))]
    assert sorted(found(index, "pump", where=filters[-1])) == ["0", "1", "2", "3", "321", "4"]
    assert len(found(index, "pump", 1000)) == 400


@on("postgres", "redis")
def test_among_many_passages_with_one_word_those_that_use_it_most_are_found(place):
    index = place.open()
    texts = [f"pump{' filler' * 9} n{number}" for number in range(60)]
    texts[30] = "pump pump pump filler"
    index.add_documents(texts, ids=map(str, range(60)))
    [term] = index._parse("pump").terms
    assert ids_found(index._store, Query(None, {term: 1}, None, 1)) == ["30"]


@on("postgres")
def test_postgres_searches_through_a_vector_index_that_follows_its_size(place, monkeypatch):
    monkeypatch.setattr(postgres_store, "EXACT_PASSAGES", 50)
    monkeypatch.setattr(postgres, "POOL_SIZE", 1)  # A connection reports only its own scans at once.
    index = place.open()
    options = "SELECT reloptions FROM pg_class WHERE relname = '#vectors'"
    add_pumps(index, 100)
    assert sql(index, options) == [(["lists=10"],)]
    add_pumps(index, 400, first=100)
    assert sql(index, options) == [(["lists=22"],)]
    assert found(index, "E0007", 1) == ["7"]
    sql(index, "SELECT pg_stat_force_next_flush()")
    assert sql(index, "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = '#vectors'") == [(1,)]

    monkeypatch.setattr(postgres_store, "REBUILD_GROWTH", 1)
    monkeypatch.setattr(postgres_store, "MOST_LISTS", 0)
    with pytest.warns(NanochainWarning, match="Cannot build a vector index"):
        add_pumps(index, 1, first=500)
    assert (len(index), sql(index, options)) == (501, [(["lists=22"],)])


@on("postgres")
@pytest.mark.parametrize(("offset", "uses_signs"), [(0, True), (30, False)])
def test_postgres_indexes_only_the_signs_of_vectors_if_that_finds_neighbours(place, monkeypatch, offset, uses_signs):
    monkeypatch.setattr(postgres_store, "EXACT_PASSAGES", 100)
    random = np.random.default_rng(0)
    vectors = random.normal(size=(200, 128)).repeat(2, axis=0) + 0.2 * random.normal(size=(400, 128)) + offset
    vectors = list((vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32))
    index = place.open()
    index._store.write([replace(entry_of("k", ["cat"] * 400), vectors=vectors)])
    [(definition,)] = sql(index, "SELECT pg_get_indexdef('#vectors'::regclass)")
    assert ("bit_hamming_ops" in definition) == uses_signs
    if uses_signs:
        assert sorted(each.number for each in index._store.candidates(Query(vectors[6], {}, None, 2))) == [6, 7]


@on("postgres")
def test_postgres_rolls_back_a_failed_write(place, monkeypatch):
    index = place.open()
    index.add_documents(["old"], ids=["k"])
    monkeypatch.setattr(postgres_store, "pack_terms", lambda terms: b"not an array")
    with pytest.raises(StoreError):
        index.add_documents(["new"], ids=["k"])
    assert index.query_documents("new")["documents"] == ["old"]


@on("postgres")
def test_postgres_serves_a_user_who_may_only_read(place):
    owner = place.open()
    owner.add_documents(["cat"], ids=["k"])
    with owner._store._session() as session:
        session.run("CREATE USER reader IN ROLE pg_read_all_data")
    reader = place.open(store=place.location.replace("postgres@", "reader@"))
    assert found(reader, "cat") == ["k"]
    with pytest.raises(StoreError, match="permission denied"):
        reader.add_documents(["dog"])


@on("postgres")
def test_postgres_serves_more_threads_than_its_pool_has_connections(place, monkeypatch):
    monkeypatch.setattr(postgres, "POOL_SIZE", 1)
    index = place.open()
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(len, [index] * 6)) == [0] * 6


@on("postgres")
def test_a_locked_postgres_index_is_searched_and_a_write_gives_up(place, monkeypatch):
    index, admin = place.open(), place.store()
    index.add_documents(["cat"], ids=["k"])
    monkeypatch.setattr("nanochain.search.stores.postgres.REPLY_SECONDS", 0.1)
    with admin._transaction() as session:
        session.run("SELECT FROM #state FOR UPDATE")
        assert found(index, "cat") == ["k"]
        with pytest.raises(StoreError, match="lock timeout"):
            index.add_documents(["dog"])


@on("redis")
def test_a_full_redis_refuses_writes_but_searches_and_deletes(place):
    index = place.open()
    index.add_documents(["cat", "dog"], ids=["cat", "dog"])
    index._store._redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(StoreError, match="memory"):
            index.add_documents(["bird"], ids=["cat"])
        assert index.query_documents("cat")["documents"] == ["cat", "dog"]
        assert index.delete_documents(["cat", "dog"]) == 2
    finally:
        index._store._redis.config_set("maxmemory", 0)
    left = {key.decode().rpartition(":")[2] for key in index._store._redis.scan_iter(f"*{place.name}*", 10_000)}
    assert left == {"identity", "totals"}


@on("redis")
def test_vectors_that_a_dead_writer_left_are_indexed_by_the_next_client(place, monkeypatch):
    dying = place.store()
    monkeypatch.setattr(dying, "_index_vectors", failing(SystemExit()))
    with pytest.raises(SystemExit):
        dying.write([entry_of("k", ["cat"])])
    assert ids_found(place.store(), Query(vector_of("cat"), {}, None, 5)) == ["k"]


@on("redis")
def test_an_emptied_server_gets_its_identity_back(place):
    index = place.open()
    index.add_documents(["cat"])
    index._store._redis.flushdb()
    assert index.search("cat") == []
    index.add_documents(["dog"])
    with pytest.raises(StoreError, match="built with the embedder 'fake'"):
        place.open(FakeEmbedder("other"))


@on("redis")
def test_redis_takes_an_escaped_password(place):
    place.open()._store._redis.execute_command("ACL", "SETUSER", "ann", "on", ">p@ss/w0rd", "~nanochain:*", "+@all")
    index = place.open(store=place.location.replace("//", "//ann:p%40ss%2Fw0rd@"))
    index.add_documents(["cat"], ids=["k"])
    assert found(index, "cat") == ["k"]


@on("mongodb", "redis")
def test_a_wrong_password_is_not_shown(place):
    url = place.location.replace("//", "//nobody:hunter2@")
    with pytest.raises(StoreError, match=r"Authentication failed|invalid username-password") as caught:
        place.open(store=url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@on("mongodb")
def test_mongodb_options_and_a_collection_shared_with_another_program(place):
    store = MongoStore(place.location, "unused", "fake", database="shop", collection=place.name)
    store.collection.insert_one({"_id": "theirs", "name": "theirs", "embedding": [0.5]})
    index = place.open(store=store)
    index.add_documents(["cat"], ids=["k"])
    assert (store.collection.full_name, store.database.client) == (f"shop.{place.name}", store.client)
    assert (len(index), [record.id for record in store.list_records()], store.delete(["theirs"])) == (1, ["k"], [])
    assert store.collection.distinct("_id") == ["k", "theirs"]
    assert (store.delete(["k"]), store.collection.distinct("_id")) == (["k"], ["theirs"])


@on("mongodb")
def test_mongodb_leaves_alone_a_collection_with_the_name_of_the_index(place):
    index = place.open(store=f"{place.location}/shop?readPreference=secondary", name="documents")
    theirs = index._store.client.shop.documents
    theirs.insert_one({"_id": "k", "title": "theirs"})
    index.add_documents(["cat"], ids=["k"])
    assert (index._store.collection.full_name, found(index, "cat")) == ("shop.nanochain:documents", ["k"])
    assert list(theirs.find()) == [{"_id": "k", "title": "theirs"}]
    assert index._store.passages.read_preference.name == "Primary"


@on("mongodb")
def test_the_vectors_that_mongodb_keeps_in_memory_follow_other_writers(place):
    writer, reader = place.store(), place.store()

    def nearest(*words):
        return [id for word in words for id in ids_found(reader, Query(vector_of(word), {}, None, 1))]

    lazy = entry_of("emu", ["emu"], lazy=True)
    writer.write([entry_of("cat", ["cat"]), entry_of("dog", ["dog"]), lazy])
    assert nearest("cat", "dog") == ["cat", "dog"]
    writer.add_vectors({key_of(lazy): vector_of("emu")})
    writer.write([entry_of("cat", ["fox"])])
    assert nearest("emu", "fox") == ["emu", "cat"]


@on("mongodb")
def test_mongodb_reads_vectors_that_are_stored_as_arrays(place):
    store = place.store()
    store.write([entry_of("k", ["cat"])])
    store.passages.update_many({}, {"$set": {"embedding": vector_of("dog").tolist()}})
    [found] = store.candidates(Query(vector_of("dog"), {}, None, 1))
    assert found.similarity == pytest.approx(1)


@on("chroma")
def test_passages_that_chromas_graph_misses_are_still_found(place, monkeypatch):
    index = place.open()
    index.add_documents(["a cat", "a dog", "a fish"])
    expected = dict(index.rank_documents("a cat", 3))
    nearest = chroma_server.Collection.nearest
    monkeypatch.setattr(chroma_server.Collection, "nearest", lambda self, vector, *_: nearest(self, vector, 1))
    assert dict(index.rank_documents("a cat", 3)) == pytest.approx(expected, abs=1e-5)


@on("chroma")
def test_chroma_lists_every_row_though_earlier_ones_are_deleted_meanwhile(place, monkeypatch):
    monkeypatch.setattr(chroma_server, "MOST_ROWS", 4)
    collection, ids = place.store()._pending, [f"{number:02}" for number in range(14)]
    collection.write("add", [chroma_server.ChromaRow(id, {"n": 1}) for id in ids])
    rows = collection.scan()
    listed = [next(rows)[0] for _ in range(7)]
    collection.delete(ids[:5])
    assert listed + [id for id, _ in rows] == ids


@on("chroma")
def test_a_first_chroma_search_reads_many_documents_in_a_few_requests(place, chroma_requests):
    add_pumps(place.open(), 1000)
    index = place.open()
    chroma_requests.clear()
    assert found(index, "E0777", 1) == ["777"]
    assert len(chroma_requests) <= 11


@on("chroma")
def test_a_chroma_search_takes_the_same_few_requests_for_any_query(place, chroma_requests):
    index = place.open()
    add_pumps(index, 150)
    index.search("pump")
    counts = []
    for query in ("fault", " ".join(f"E{number:04} zonea" for number in range(50))):
        chroma_requests.clear()
        index.search(query)
        counts.append(len(chroma_requests))
    assert counts[0] == counts[1] < 10


@on("chroma")
def test_chroma_is_asked_again_when_it_says_too_many_requests(place, monkeypatch):
    request, statuses, pauses = httpx2.Client.request, cycle([429, 429, None]), []

    def limited(self, *arguments, **options):
        if status := next(statuses):
            return httpx2.Response(status, headers={"Retry-After": "2"}, json={"error": "RateLimitError"})
        return request(self, *arguments, **options)

    monkeypatch.setattr(httpx2.Client, "request", limited)
    monkeypatch.setattr(chroma_server.time, "sleep", pauses.append)
    index = place.open()
    index.add_documents(["cat"], ids=["k"])
    assert (found(index, "cat"), set(pauses)) == (["k"], {2})
    monkeypatch.setattr(chroma_server, "RATE_LIMIT_SECONDS", 1)
    with pytest.raises(StoreError, match=r"429.*RateLimitError"):
        len(index)


@on("chroma")
def test_chroma_options(place):
    import chromadb

    settings = chromadb.HttpClient(place.location).get_settings()
    chromadb.AdminClient(settings).create_database("shop")
    index = place.open(store=f"{place.location.replace('//', '//ann:p%40ss@')}/?database=shop&token=t0ken")
    index.add_documents(["cat"])
    assert (len(index), len(place.open())) == (1, 0)
    headers = index._store._server._client().headers
    assert (headers["authorization"], headers["x-chroma-token"]) == ("Basic YW5uOnBAc3M=", "t0ken")
    with pytest.raises(InputError, match="not 'colour'"):
        place.open(store=f"{place.location}?colour=red")
    with pytest.raises(StoreError, match="absent"):
        place.open(store=f"{place.location}?database=absent")


def test_an_address_hides_credentials_wherever_they_are():
    address = Address("MongoDB://ann:p%40ssword@one:1,[::1]:2/shop?tlsCertificateKeyFilePassword=sesame&journal=false")
    assert (address.shown, address.url[:14]) == ("mongodb://one:1,[::1]:2/shop", "mongodb://ann:")
    assert address.secrets.redact("p@ssword p%40ssword sesame") == "[redacted] [redacted] [redacted]"
    assert address.unless_set(Journal=True, w=1) == {"w": 1}
