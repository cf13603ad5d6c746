"""Writes without transactions, and the replica that follows them. MongoDB and Chroma share this code."""

import random
import sys
import time
from itertools import product

import pytest

from nanochain.errors import StoreError
from nanochain.search.filters import parse_where
from nanochain.search.stores.base import PassageRange, Query
from nanochain.search.stores.replicated import log
from nanochain.search.stores.sqlite import SqliteStore
from nanochain.store_tests.contract import CAT, DOG, entry_of, ids_found, key_of, vector_of
from tests.support.stores import failing, on

both = on("mongodb", "chroma")
quickest = on("mongodb")


def stored_rows(store):
    if hasattr(store, "passages"):
        return store.passages.count_documents({})
    return store._embedded.count() + store._pending.count()


def version(store):
    with store._current() as replica:
        return replica.version


def leftovers(store):
    """The rows, blobs and notes on the server that the index does not use."""
    position, used = version(store)
    rows = stored_rows(store) - sum(record.passages for record in store.list_records())
    blobs = store._values.all("blob").keys() - {key for ref in [position.manifest, *used] for key in ref.rows()}
    return rows + len(blobs) + len(store._values.all("note"))


def a_day_passes(monkeypatch):
    later = time.time() + log.ABANDONED_SECONDS + 1
    monkeypatch.setattr(log.time, "time", lambda: later)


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
    monkeypatch.setattr(dying._store._log, "append", failing(SystemExit()))
    with pytest.raises(SystemExit):  # Its 310 passages would take every place in a search.
        dying.add_documents(["cat"] * 310, ids=["k", *map(str, range(309))])
    assert texts(other) == ["an old cat", "a dog"]
    other.add_documents(["a new cat"], ids=["k"])
    assert stored_rows(other._store) == 312  # For all that is known, the first writer is still at work.

    a_day_passes(monkeypatch)
    other.delete_documents(["dog"])
    assert (leftovers(other._store), texts(other)) == (0, ["a new cat"])


@quickest
def test_a_writer_that_dies_at_any_step_leaves_one_whole_version(place, monkeypatch):
    old, new, reader = entry_of("k", ["cat ", "cat"]), entry_of("k", ["dog"]), place.store()
    dying, outcomes = place.store(), []
    for steps in range(9):
        reader.write([old, entry_of("gone", ["emu"])])
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            allowed = iter(range(steps))

            def mortal(method, allowed=allowed):
                return lambda *arguments: method(*arguments) if next(allowed, None) is not None else sys.exit()

            for owner, name in (
                (dying, "_put_rows"),
                (dying, "_drop_rows"),
                *product([dying._values], ["add", "drop"]),
            ):
                patch.setattr(owner, name, mortal(getattr(owner, name)))
            dying.write([new])
            sys.exit()
        winner = new if reader.records(["k"]) == {"k": new.record} else old
        outcomes.append(winner is new)
        with monkeypatch.context() as patch:
            a_day_passes(patch)
            reader.delete(["gone"])
        assert reader.read([PassageRange(winner.record.revision)]) == [list(winner.passages)]
        assert (reader.list_records(), leftovers(reader)) == ([winner.record], 0)
    assert outcomes == [False] * 5 + [True] * 4


@quickest
def test_an_entry_that_the_server_takes_after_the_writer_gave_up_is_whole(place, monkeypatch):
    index, late = place.open(), []
    index.add_documents(["an old cat"], ids=["k"])
    add = index._store._values.add

    def timing_out(kind, values):
        if kind == "log":
            late.append(values)
            raise TimeoutError
        add(kind, values)

    monkeypatch.setattr(index._store._values, "add", timing_out)
    with pytest.raises(StoreError, match="TimeoutError"):
        index.add_documents(["a new cat"], ids=["k"])
    add("log", *late)
    assert texts(place.open()) == ["a new cat"]


@quickest
def test_a_write_that_is_held_up_is_dropped(place, monkeypatch):
    index = place.open()
    index.add_documents(["old"], ids=["k"])
    monkeypatch.setattr(log, "WRITE_SECONDS", -1)
    with pytest.raises(StoreError, match="held up"):
        index.add_documents(["new"], ids=["k"])
    assert texts(index, "new") == ["old"]


@quickest
def test_rows_that_the_server_takes_after_the_writer_gave_up_are_cleared_away(place, monkeypatch):
    store, other, late = place.store(), place.store(), []
    monkeypatch.setattr(store, "_put_rows", lambda rows: late.extend(rows) or sys.exit())
    with pytest.raises(SystemExit):
        store.write([entry_of("k", ["cat"])])
    other._put_rows(late)
    a_day_passes(monkeypatch)
    other.write([entry_of("other", ["dog"])])
    assert (other.count(), leftovers(other)) == (1, 0)


@quickest
@pytest.mark.parametrize("step", ["end", "append", "clear_away"])
@pytest.mark.parametrize("exists", [False, True])
def test_overlapping_writes_lose_nothing_and_leave_one_copy(place, monkeypatch, step, exists):
    first, second = place.open(), place.open()
    if exists:
        first.add_documents(["old cat", "old a", "old b"], ids=["k", "a", "b"])
    before(monkeypatch, first._store._log, step, lambda: second.add_documents(["second cat", "b"], ids=["k", "b"]))
    first.add_documents(["first cat", "a"], ids=["k", "a"])
    winner = "second cat" if step == "clear_away" else "first cat"
    assert (sorted(texts(first)), sorted(texts(second))) == (["a", "b", winner],) * 2
    assert leftovers(first._store) == 0


@both
def test_of_two_writers_that_add_the_same_entry_the_later_tries_again(place, monkeypatch):
    first, second = place.store(), place.store()
    first.write([entry_of("a", ["cat"])])
    add, rivals = first._values.add, [entry_of("b", ["cat"])]

    def overtaken(kind, values):
        if kind == "log" and rivals:
            second.write([rivals.pop()])
        add(kind, values)

    monkeypatch.setattr(first._values, "add", overtaken)
    first.write([entry_of("c", ["cat"])])
    assert (ids_found(second, Query(None, {CAT: 1}, None, 5)), leftovers(second)) == (["a", "b", "c"], 0)


@quickest
def test_a_writer_that_the_log_has_left_behind_does_not_claim_success(place, monkeypatch):
    monkeypatch.setattr(log, "KEPT_ENTRIES", 2)
    monkeypatch.setattr(log, "TRIM_EVERY", 2)
    slow, quick = place.store(), place.store()
    slow.write([entry_of("first", ["cat"])])
    add = slow._values.add

    def stalling(kind, values):
        for number in range(5 * (kind == "log")):
            quick.write([entry_of(str(number), ["cat"])])
        add(kind, values)

    monkeypatch.setattr(slow._values, "add", stalling)
    with pytest.raises(StoreError, match="held up"):
        slow.write([entry_of("late", ["cat"])])
    assert (slow.count(), quick.count(), place.store().count()) == (6, 6, 6)
    assert len(quick._values.all("log")) == 3


@both
@pytest.mark.parametrize("where", [None, {"source": {"$in": ["k", "other"]}}])
def test_a_document_replaced_during_a_search_is_still_found(place, monkeypatch, where):
    reader, writer, other = place.store(), place.store(), entry_of("other", ["dog"])
    writer.write([entry_of("k", ["old"]), other])
    new = entry_of("k", ["new"])
    before(monkeypatch, reader, "_nearest", lambda: writer.write([new]))
    found = reader.candidates(Query(vector_of("cat"), {}, parse_where(where), 5))
    assert {each.revision for each in found} == {new.record.revision, other.record.revision}


@both
def test_a_vector_for_a_document_that_was_just_deleted_leaves_nothing(place, monkeypatch):
    store, entry = place.store(), entry_of("k", ["cat"], lazy=True)
    store.write([entry])
    before(monkeypatch, store, "_put_vectors", lambda: place.store().delete(["k"]))
    store.add_vectors({key_of(entry): vector_of("cat")})
    assert stored_rows(store) == 0


@quickest
def test_any_writes_give_what_an_index_in_memory_gives(place, monkeypatch):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 3000)
    monkeypatch.setattr(log, "MOST_SMALL_SEGMENTS", 2)
    monkeypatch.setattr(log, "PART_BYTES", 200)
    monkeypatch.setattr(log, "REFS_AT_ONCE", 3)
    clients, exact, draw = [place.store(), place.store()], SqliteStore(None, "exact", "fake"), random.Random(0)
    queries = [Query(vector_of("cat"), {CAT: 1, DOG: 2}, parse_where(w), 99) for w in (None, {"n": {"$gt": 4}})]

    def seen(store):
        found = [sorted(each._replace(similarity=0) for each in store.candidates(query)) for query in queries]
        return found, store.statistics([CAT, DOG]), sorted(store.list_records(), key=lambda record: record.id)

    for _ in range(20):
        ids, writer = list(map(str, draw.sample(range(30), draw.choice([1, 1, 3, 20])))), draw.choice(clients)
        if draw.random() < 0.3:
            assert sorted(writer.delete(ids)) == sorted(exact.delete(ids))
        else:
            words = ["cat\ndog ", "dog dog ", "", "emu "]
            entries = [entry_of(id, draw.choices(words, k=draw.randint(1, 3)), n=draw.randrange(9)) for id in ids]
            for store in (writer, exact):
                store.write(entries)
        assert seen(draw.choice(clients)) == seen(exact)
    assert (seen(place.store()), leftovers(writer)) == (seen(exact), 0)
    exact.close()


@quickest
def test_small_writes_are_merged_and_a_reader_reads_only_new_segments(place, monkeypatch):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 4000)
    monkeypatch.setattr(log, "MOST_SMALL_SEGMENTS", 2)
    writer, reader = place.store(), place.store()
    for number in range(16):
        writer.write([entry_of(str(number), ["cat"])])
    before = version(reader).segments
    assert 2 <= len(before) <= 4
    monkeypatch.setattr(log, "MOST_SMALL_SEGMENTS", 9)
    writer.delete(["0"])
    after = version(reader).segments
    assert sum(before.get(ref) is segment for ref, segment in after.items()) == len(before) - 1


@both
def test_nothing_of_a_deleted_document_stays_in_a_segment(place):
    store = place.store()
    store.write([entry_of("secret", ["cat"]), entry_of("kept", ["dog"])])
    store.delete(["secret"])
    stored = store._log._blobs(list(version(store).segments))
    ids = [document.id for blob in stored.values() for document in log.decode(blob).documents.values()]
    assert (ids, leftovers(store)) == (["kept"], 0)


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
def test_a_segment_that_is_replaced_while_loading_or_lost(place, monkeypatch):
    writer, reader, new = place.store(), place.store(), entry_of("k", ["new"])
    writer.write([entry_of("k", ["old"])])
    before(monkeypatch, reader._log, "_blobs", lambda: writer.write([new]))
    assert reader.list_records() == [new.record]

    writer._values.drop("blob", [key for ref in version(writer).segments for key in ref.rows()])
    with pytest.raises(StoreError, match="lost part of the index"):
        place.store().list_records()
