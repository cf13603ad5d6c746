import multiprocessing
import os
from dataclasses import replace
from pathlib import PureWindowsPath

import pytest

from nanochain._core.sqlite import DamagedDatabaseError, Database, ForeignDatabaseError, Schema, read_only_uri
from nanochain.errors import StoreError
from tests.support.forking import busy_threads, in_children, join_children, start_child

FIRST = Schema("tally", ["CREATE TABLE marks (n INT); CREATE INDEX by_n ON marks (n)"])
SECOND = replace(FIRST, migrations=[*FIRST.migrations, lambda db: db.execute("UPDATE marks SET n = n * 10")])


def add(database, *numbers):
    with database.transaction(write=True) as connection:
        for number in numbers:
            connection.execute("INSERT INTO marks VALUES (?)", [number])


def marks(database):
    return [number for (number,) in database.query("SELECT n FROM marks ORDER BY n")]


def test_an_exception_rolls_back_nested_transactions_too():
    database = Database(None, FIRST)
    with pytest.raises(KeyError), database.transaction(write=True):
        add(database, 1)
        raise KeyError
    assert marks(database) == []


def test_an_old_file_is_migrated_once_and_a_newer_one_is_refused(tmp_path):
    add(Database(tmp_path / "db", FIRST), 1)
    assert marks(Database(tmp_path / "db", SECOND)) == marks(Database(tmp_path / "db", SECOND)) == [10]
    with pytest.raises(StoreError, match=r"newer nanochain \(format 2\)"):
        marks(Database(tmp_path / "db", FIRST))


def test_an_old_file_in_a_read_only_folder_is_migrated_in_memory(tmp_path, monkeypatch):
    writer = Database(tmp_path / "db", FIRST)
    add(writer, 1)
    writer.close()
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Permissions do not bind root.
    for schema, expected in [(SECOND, [10]), (FIRST, [1])]:
        database = Database(tmp_path / "db", schema)
        assert marks(database) == expected
        with pytest.raises(StoreError, match="readonly"):
            add(database, 2)
    assert os.listdir(tmp_path) == ["db"]  # noqa: PTH208


def test_damaged_foreign_and_closed_files_get_their_own_errors(tmp_path):
    (tmp_path / "text").write_text("not a database" * 100)
    with pytest.raises(DamagedDatabaseError, match="tally"):
        marks(Database(tmp_path / "text", FIRST))
    database = Database(tmp_path / "db", FIRST)
    add(database, 1)
    with pytest.raises(ForeignDatabaseError):
        marks(Database(tmp_path / "db", replace(FIRST, application_id=7)))
    database.close()
    with pytest.raises(StoreError, match="closed"):
        marks(database)


def test_children_keep_every_write_after_the_parent_closes(tmp_path):
    database = Database(tmp_path / "db", FIRST)
    add(database, 0)
    connected, closed, written = (multiprocessing.Event() for _ in range(3))

    def write():
        add(database, 1)
        connected.set()
        closed.wait()
        add(database, *range(2, 21))

    def read():
        marks(database)
        written.wait()
        assert len(marks(database)) == 21

    writer, reader = start_child(write), start_child(read)
    connected.wait()
    database.close()
    closed.set()
    join_children(writer)
    written.set()
    join_children(reader)
    assert marks(Database(tmp_path / "db", FIRST)) == list(range(21))


@pytest.mark.parametrize("name", ["db", None])
def test_a_fork_during_another_threads_transaction(tmp_path, name):
    database = Database(name and tmp_path / name, FIRST)

    def check(_):
        add(database, 1, -1)
        assert sum(marks(database)) == 0

    with busy_threads(lambda: add(database, 1, -1)):
        in_children(check, 3)


def test_a_child_forked_inside_a_transaction_is_refused_and_harms_nothing(tmp_path):
    database = Database(tmp_path / "db", FIRST)

    def check(_):
        with pytest.raises(StoreError, match="forked in the middle"):
            marks(database)

    with database.transaction(write=True):
        add(database, 1)
        in_children(check)
    assert marks(database) == [1]


def test_many_processes_create_one_file_at_once(tmp_path):
    in_children(lambda number: add(Database(tmp_path / "db", FIRST), number), 6)
    assert marks(Database(tmp_path / "db", FIRST)) == list(range(6))


def test_the_uri_of_a_windows_share_names_no_host():
    uri = read_only_uri(PureWindowsPath(r"\\server\team share\a#1.db"))
    assert uri == "file:////server/team%20share/a%231.db?mode=ro&immutable=1"
