"""What is particular to the stores on servers."""

import time
import traceback

import numpy as np
import pytest

from nanochain._core.address import Address
from nanochain.errors import InputError, NanochainWarning, StoreError
from nanochain.search.stores import chroma_server, postgres, redis, server, staged
from nanochain.search.stores.mongodb import MongoStore
from nanochain.testing import FakeEmbedder
from tests.support.databases import SERVERS
from tests.support.stores import found, on

staging = on("mongodb", "redis", "chroma")


def failing(error):
    def fail(*arguments):
        raise error

    return fail


def add_pumps(index, count, first=0):
    numbers = range(first, first + count)
    texts = [f"Pump fault E{number:04} in zone{'abcde'[number % 5]}." for number in numbers]
    index.add_documents(texts, ids=map(str, numbers), metadata=[{"n": n, "odd": n % 2} for n in numbers])


@staging
def test_a_writer_that_dies_changes_nothing_and_is_cleared_up_after(place, monkeypatch):
    dying, other = place.open(), place.open()
    dying.add_documents(["an old cat", "a dog"], ids=["k", "dog"])
    monkeypatch.setattr(dying._store, "_put_heads", failing(SystemExit()))
    with pytest.raises(SystemExit):  # Its 250 passages would take every place in a search.
        dying.add_documents(["cat"] * 250, ids=["k", *map(str, range(249))])
    assert other.query_documents("cat")["documents"] == ["an old cat", "a dog"]
    other.add_documents(["a new cat"], ids=["k"])
    assert other._store._count_passages() == 252  # For all that is known, the first writer is still at work.

    later = time.time() + staged.ABANDONED_SECONDS + 1
    monkeypatch.setattr(staged.time, "time", lambda: later)
    other.delete_documents(["dog"])
    assert (other._store._count_passages(), other._store._notes()) == (1, [])
    assert other.query_documents("cat")["documents"] == ["a new cat"]


@staging
def test_a_write_that_is_held_up_is_dropped(place, monkeypatch):
    index = place.open()
    index.add_documents(["old"], ids=["k"])
    monkeypatch.setattr(staged, "WRITE_SECONDS", -1)
    with pytest.raises(StoreError, match="held up"):
        index.add_documents(["new"], ids=["k"])
    assert (index.query_documents("new")["documents"], index._store._count_passages()) == (["old"], 1)


@staging
def test_a_document_replaced_during_a_search_is_still_found(place, monkeypatch):
    reader, writer = place.open(), place.open()
    writer.add_documents(["old cat"], ids=["k"])
    hits = reader._store._hits

    def overtaken(*arguments):
        before = hits(*arguments)
        writer.add_documents(["new cat"], ids=["k"])
        return before

    monkeypatch.setattr(reader._store, "_hits", overtaken)
    assert reader.query_documents("cat")["documents"] == ["new cat"]


@on(*SERVERS)
def test_a_large_index_gives_the_same_best_results(place, monkeypatch):
    """With the thresholds lowered, vector indexes, cached counts and the skipping of common terms all take part."""
    for module in (postgres, redis):
        monkeypatch.setattr(module, "EXACT_PASSAGES", 50)
    for name, value in {"SAMPLE": 100, "COMMON": 100, "POSTINGS_PER_CANDIDATE": 2}.items():
        monkeypatch.setattr(server, name, value)
    monkeypatch.setattr(chroma_server, "REQUEST_CHARS", 500_000)
    index, exact = place.open(), place.open(store=None)
    for each in (index, exact):
        add_pumps(each, 100)
        add_pumps(each, 500, first=100)
    filters = [None, {"odd": 1}, {"n": 321}, {"n": {"$gte": 300}}, {"$or": [{"n": {"$lt": 5}}, {"n": 321}]}]
    for where in filters:
        [(id, score)] = exact.rank_documents("pump E0321 zonea zoneb", 1, where=where)
        assert index.rank_documents("pump E0321 zonea zoneb", 1, where=where) == [(id, pytest.approx(score, abs=1e-3))]
    assert sorted(found(index, "pump", where=filters[-1])) == ["0", "1", "2", "3", "321", "4"]
    assert len(found(index, "pump", 1000)) == 600


@on("postgres")
def test_postgres_searches_through_a_vector_index_that_follows_its_size(place, monkeypatch):
    monkeypatch.setattr(postgres, "EXACT_PASSAGES", 50)
    index = place.open()
    options = "SELECT reloptions FROM pg_class WHERE relname = '#vectors'"
    add_pumps(index, 100)
    assert index._store._tables.rows(options) == [(["lists=10"],)]
    add_pumps(index, 400, first=100)
    assert index._store._tables.rows(options) == [(["lists=22"],)]
    assert found(index, "E0007", 1) == ["7"]
    index._store._tables.rows("SELECT pg_stat_force_next_flush()")
    assert index._store._tables.rows("SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = '#vectors'") == [
        (1,)
    ]

    monkeypatch.setattr(postgres, "REBUILD_GROWTH", 1)
    monkeypatch.setattr(postgres, "MOST_LISTS", 0)
    with pytest.warns(NanochainWarning, match="Cannot build a vector index"):
        add_pumps(index, 1, first=500)
    assert (len(index), index._store._tables.rows(options)) == (501, [(["lists=22"],)])


@on("postgres")
def test_postgres_rolls_back_a_failed_write(place, monkeypatch):
    index = place.open()
    index.add_documents(["old"], ids=["k"])
    monkeypatch.setattr(postgres, "_passages", lambda entry: [("too few columns",)])
    with pytest.raises(StoreError):
        index.add_documents(["new"], ids=["k"])
    assert index.query_documents("new")["documents"] == ["old"]


@on("postgres")
def test_postgres_serves_a_user_who_may_only_read(place):
    owner = place.open()
    owner.add_documents(["cat"], ids=["k"])
    owner._store._tables.rows("CREATE USER reader IN ROLE pg_read_all_data")
    reader = place.open(store=place.location.replace("postgres@", "reader@"))
    assert found(reader, "cat") == ["k"]
    with pytest.raises(StoreError, match="permission denied"):
        reader.add_documents(["dog"])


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
def test_mongodb_before_similarity_operators_and_after_an_upgrade(place):
    old, new = place.open(), place.open()
    old._store._has_similarity = False
    old.add_documents(["a black cat", "a dog"], ids=["cat", "dog"])
    assert isinstance(old._store.passages.find_one()["embedding"], list)
    assert dict(old.rank_documents("a cat", 2)) == pytest.approx(dict(new.rank_documents("a cat", 2)))
    revision = new._store.records(["dog"])["dog"].revision
    assert np.allclose(new._store.vectors(revision), FakeEmbedder().embed(["a dog"]))


@on("chroma")
def test_passages_that_chromas_graph_misses_are_still_found(place, monkeypatch):
    index = place.open()
    index.add_documents(["a cat", "a dog", "a fish"])
    expected = dict(index.rank_documents("a cat", 3))
    query = index._store._passages.query
    monkeypatch.setattr(index._store._passages, "query", lambda vector, **how: query(vector, **how | {"n_results": 1}))
    assert dict(index.rank_documents("a cat", 3)) == pytest.approx(expected, abs=1e-5)


@on("chroma")
def test_chroma_options(place):
    import chromadb

    settings = chromadb.HttpClient(place.location).get_settings()
    chromadb.AdminClient(settings).create_database("shop")
    index = place.open(store=f"{place.location.replace('//', '//ann:p%40ss@')}/?database=shop&token=t0ken")
    index.add_documents(["cat"])
    assert (len(index), len(place.open())) == (1, 0)
    headers = index._store._client._server.get_request_headers()
    assert (headers["authorization"], headers["x-chroma-token"]) == ("Basic YW5uOnBAc3M=", "t0ken")
    with pytest.raises(InputError, match="not 'colour'"):
        place.open(store=f"{place.location}?colour=red")


def test_an_address_hides_credentials_wherever_they_are():
    address = Address("MongoDB://ann:p%40ssword@one:1,[::1]:2/shop?tlsCertificateKeyFilePassword=sesame&journal=false")
    assert (address.shown, address.url[:14]) == ("mongodb://one:1,[::1]:2/shop", "mongodb://ann:")
    assert address.secrets.redact("p@ssword p%40ssword sesame") == "[redacted] [redacted] [redacted]"
    assert address.unless_set(Journal=True, w=1) == {"w": 1}
