"""Reading while others write. A search asks its store several times, and a document may be replaced in between."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from nanochain.errors import warn
from nanochain.search.stores.base import Store
from nanochain.search.stores.sqlite import SqliteStore

ATTEMPTS = 8

T = TypeVar("T")


class ReplacedError(Exception):
    """A writer has replaced or deleted the document with this id since the search came upon it."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id


def retried(store: Store, attempt: Callable[[set[str]], T], forget: Callable[[], None]) -> T:
    """Repeat a read until no document that it needs is replaced meanwhile.

    Args:
        store: What is being read.
        attempt: The read. It gets the ids of documents to leave out, because they change faster than they can be read.
        forget: Drops what the reader has cached.
    """
    left_out: set[str] = set()
    failures = 0
    while True:
        isolation: AbstractContextManager[object] = nullcontext()
        if failures and isinstance(store, SqliteStore):  # Not at first, as it keeps this process's threads waiting.
            isolation = store.snapshot()
        try:
            with isolation:
                return attempt(left_out)
        except ReplacedError as error:
            forget()
            failures += 1
            if failures >= ATTEMPTS:
                left_out.add(error.id)
                warn(f"The document {error.id!r:.200} was replaced again and again during a search, which left it out.")
