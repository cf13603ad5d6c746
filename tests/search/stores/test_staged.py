"""Writes without transactions, and the replica that follows them. MongoDB and Chroma share this code."""

import time

import pytest

from nanochain.errors import StoreError
from nanochain.search.stores import change_log, replica, staged
from nanochain.search.stores.base import Query
from nanochain.store_tests.contract import CAT, entry_of, ids_found, key_of, vector_of
from tests.support.stores import failing, on

both = on("mongodb", "chroma")
quickest = on("mongodb")


def stored_rows(store):
    if hasattr(store, "passages"):
        return store.passages.count_documents({})
    return store._embedded.count() + store._pending.count()


def texts(index, query="cat"):
    return index.query_documents(query)["documents"]


def before(monkeypatch, store, method, interruption):
    """Run `interruption` once, just before the store next calls this method."""
    original = getattr(store, method)

    def interrupted(*arguments):
        monkeypatch.setattr(store, method, original)
        interruption()
        return original(*arguments)

    monkeypatch.setattr(store, method, interrupted)


@both
def test_a_writer_that_dies_changes_nothing_and_is_cleared_up_after(place, monkeypatch):
    dying, other = place.open(), place.open()
    dying.add_documents(["an old cat", "a dog"], ids=["k", "dog"])
    monkeypatch.setattr(dying._store, "_put_heads", failing(SystemExit()))
    with pytest.raises(SystemExit):  # Its 310 passages would take every place in a search.
        dying.add_documents(["cat"] * 310, ids=["k", *map(str, range(309))])
    assert texts(other) == ["an old cat", "a dog"]
    other.add_documents(["a new cat"], ids=["k"])
    assert stored_rows(other._store) == 312  # For all that is known, the first writer is still at work.

    later = time.time() + staged.ABANDONED_SECONDS + 1
    monkeypatch.setattr(staged.time, "time", lambda: later)
    other.delete_documents(["dog"])
    assert (stored_rows(other._store), other._store._log.open_writes(), texts(other)) == (1, {}, ["a new cat"])


@quickest
def test_a_change_that_never_reached_the_log_is_seen_soon(place, monkeypatch):
    dying, reader = place.open(), place.open()
    dying.add_documents(["an old cat"], ids=["k"])
    assert texts(reader) == ["an old cat"]
    monkeypatch.setattr(dying._store, "_finish", failing(SystemExit()))
    with pytest.raises(SystemExit):
        dying.add_documents(["a new cat"], ids=["k"])
    assert texts(reader) in (["an old cat"], ["a new cat"])
    assert reader.search("cat")[0].text == "a new cat"


@quickest
def test_a_deletion_that_never_reached_the_log_is_seen_soon(place, monkeypatch):
    dying, reader = place.store(), place.store()
    dying.write([entry_of("k", ["cat"])])
    assert len(reader.list_records()) == 1
    monkeypatch.setattr(dying, "_finish", failing(SystemExit()))
    with pytest.raises(SystemExit):
        dying.delete(["k"])
    monkeypatch.setattr(replica, "OPEN_WRITES_SECONDS", -1)
    assert reader.list_records() == []


@quickest
def test_a_write_that_is_held_up_is_dropped(place, monkeypatch):
    index = place.open()
    index.add_documents(["old"], ids=["k"])
    monkeypatch.setattr(staged, "WRITE_SECONDS", -1)
    with pytest.raises(StoreError, match="held up"):
        index.add_documents(["new"], ids=["k"])
    assert (texts(index, "new"), stored_rows(index._store)) == (["old"], 1)


@quickest
@pytest.mark.parametrize("step", ["_put_rows", "_put_heads", "_finish", "_clear_away"])
@pytest.mark.parametrize("exists", [False, True])
def test_overlapping_writes_leave_one_copy(place, monkeypatch, step, exists):
    first, second = place.open(), place.open()
    if exists:
        first.add_documents(["old cat"], ids=["k"])
    before(monkeypatch, first._store, step, lambda: second.add_documents(["second cat"], ids=["k"]))
    first.add_documents(["first cat"], ids=["k"])
    winner = "first cat" if step.startswith("_put") else "second cat"
    assert (texts(first), texts(second), stored_rows(first._store)) == ([winner], [winner], 1)


@both
def test_a_document_replaced_during_a_search_is_still_found(place, monkeypatch):
    reader, writer = place.store(), place.store()
    writer.write([entry_of("k", ["old"])])
    new = entry_of("k", ["new"])
    before(monkeypatch, reader, "_nearest", lambda: writer.write([new]))
    assert [each.revision for each in reader.candidates(Query(vector_of("cat"), {}, None, 5))] == [new.record.revision]


@both
def test_a_vector_for_a_document_that_was_just_deleted_leaves_nothing(place, monkeypatch):
    store, entry = place.store(), entry_of("k", ["cat"], lazy=True)
    store.write([entry])
    before(monkeypatch, store, "_put_vectors", lambda: place.store().delete(["k"]))
    store.add_vectors({key_of(entry): vector_of("cat")})
    assert stored_rows(store) == 0


@quickest
def test_a_reader_reads_only_what_changed_until_it_falls_behind_the_log(place, monkeypatch):
    monkeypatch.setattr(change_log, "KEPT_CHANGES", 8)
    monkeypatch.setattr(change_log, "TRIM_EVERY", 4)
    writer, reader = place.store(), place.store()
    writer.write([entry_of("first", ["cat"])])
    snapshot = reader._replica.current()
    for count, is_reloaded in ((6, False), (20, True)):
        for number in range(count):
            writer.write([entry_of(str(number), ["cat"])])
        assert len(ids_found(reader, Query(None, {CAT: 1}, None, 50))) == count + 1
        assert (reader._replica.current() is not snapshot) == is_reloaded
    assert len(writer._values.all("change")) <= len(writer._values.all("log")) <= 12


@quickest
def test_a_reader_notices_that_the_index_was_dropped_and_made_again(place):
    store = place.store()
    store.write([entry_of("old", ["cat"])])
    assert len(store.list_records()) == 1
    for collection in (store.collection, store.passages, store._state):
        collection.drop()
    place.store().write([entry_of("new", ["cat"])])
    assert [record.id for record in store.list_records()] == ["new"]


@quickest
def test_long_terms_that_are_replaced_while_loading_or_lost(place, monkeypatch):
    monkeypatch.setattr(staged, "HEAD_TERM_BYTES", 0)
    writer, reader = place.store(), place.store()
    writer.write([entry_of("k", ["old"])])
    new, heads = entry_of("k", ["new"]), list(reader._all_heads())
    monkeypatch.setattr(reader._replica, "_all_heads", lambda: writer.write([new]) or heads)
    assert reader.list_records() == [new.record]

    [part] = writer._values.all("terms")
    writer._values.drop("terms", [part])
    with pytest.raises(StoreError, match="lost part of 'k'"):
        place.store().list_records()
