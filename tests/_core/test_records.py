import os
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nanochain._core.records import open_records
from nanochain.errors import InputError, StoreError
from tests.support.databases import free_port, running
from tests.support.forking import busy_threads, in_children
from tests.support.shared_state import SHARED_STORES, location


@pytest.fixture(params=SHARED_STORES)
def records(request, tmp_path):
    return open_records(location(request.param, tmp_path))


@pytest.fixture
def key():
    return f"test:{uuid.uuid4()}"


def test_a_write_needs_the_version_that_was_read(records, key):
    assert records.get(key) is None
    first = records.put(key, {"n": 1}, None)
    assert records.put(key, {"n": 2}, None) is None
    second = records.put(key, {"n": 3}, first)
    assert records.put(key, {"n": 4}, first) is None
    assert not records.delete(key, first)
    assert records.get(key) == ({"n": 3}, second)
    assert records.delete(key, second)
    records.put(key, {"n": 5}, None)
    assert records.put(key, {"n": 6}, first) is None


def test_any_text_can_be_a_key_or_a_value(records, key):
    texts = ["a\x00b", "a\ud83d", "%00", "é", "É", "x" * 9000, "x" * 9001, "'; --"]
    for text in texts:
        assert records.put(key + text, text, None)
    assert [records.get(key + text).value for text in texts] == texts


def test_no_update_is_lost_among_children_forked_while_a_thread_reads(records, key):
    def count(_):
        for _ in range(15):
            records.update(key, lambda total: total + 1)

    records.put(key, 0, None)
    with busy_threads(lambda: records.get(key)):
        in_children(count, 3)
    assert records.get(key).value == 45
    records.update(key, lambda total: None)
    assert records.get(key) is None


@pytest.mark.xdist_group("postgres")
def test_a_dropped_connection_is_replaced_before_a_write(key):
    import psycopg

    url = running("postgres").url
    records = open_records(f"{url}?application_name=dropped")
    version = records.put(key, 1, None)
    with psycopg.connect(url) as admin:
        admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'dropped'")
    assert records.put(key, 2, version)


@pytest.mark.parametrize("scheme", ["postgresql", "redis"])
@pytest.mark.parametrize("options", ["", "?nonsense=1"])
def test_an_error_names_the_server_and_never_the_password(scheme, options):
    port, password = free_port(), "hunter2"
    with pytest.raises(StoreError, match=f"127.0.0.1:{port}") as caught:
        open_records(f"{scheme}://ann:{password}@127.0.0.1:{port}/0{options}").get("k")
    assert password not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("store", ["mongodb://127.0.0.1", "", 7])
def test_other_locations_are_refused(store):
    with pytest.raises(InputError, match="postgresql://"):
        open_records(store)


def test_the_default_is_a_private_file_made_on_first_use():
    records, file = open_records(), Path(os.environ["NANOCHAIN_CACHE"], "records.sqlite3")
    assert not file.exists()
    records.put("k", 1, None)
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_log_grows_with_its_record_and_only_for_its_owner(records, key):
    first = records.put(key, "head", None, append=[1, {"é": None}])
    second = records.put(key, "head", first, append=[3], durable=False)
    assert records.put(key, "late", first, append=["late"], clear_log=True) is None
    records.update(key, lambda value: value + "s")
    assert (records.log(key), list(records.values(key))) == ([1, {"é": None}, 3], ["heads"])
    assert not records.delete(key, second)

    third = records.put(key, "head", records.get(key).version, append=[4], clear_log=True)
    assert (records.log(key), len(records._backend.keys(f"#{key}"))) == ([4], 1)
    assert records.delete(key, third)
    assert (records.log(key), records._backend.keys(f"#{key}")) == ([], [])


@pytest.mark.xdist_group("postgres")
def test_locked_rows_hold_up_only_their_own_writers_and_not_for_ever(key, monkeypatch):
    import psycopg

    url = running("postgres").url
    records = open_records(url)
    locked = {f"{key}:{number}": records.put(f"{key}:{number}", 0, None) for number in range(12)}
    with ThreadPoolExecutor(len(locked)) as threads, psycopg.connect(url) as admin:
        admin.execute("SELECT FROM nanochain_records_v1 WHERE key = ANY(%s) FOR UPDATE", [list(locked)])
        waiting = [threads.submit(records.put, name, 1, version) for name, version in locked.items()]
        for count in range(1, 30):
            assert records.update(key, lambda total: (total or 0) + 1) == count
        assert not any(write.done() for write in waiting)
        admin.rollback()
        assert all(write.result() for write in waiting)

        admin.execute("LOCK nanochain_records_v1")
        monkeypatch.setattr("nanochain._core.records.postgres.WAIT_SECONDS", 0.1)
        with pytest.raises(StoreError, match="locked"):
            records.get(key)
