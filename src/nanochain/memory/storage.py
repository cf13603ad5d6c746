"""Where a conversation is kept: in this process, or in records that several processes share."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nanochain._core.forks import ForkSafeLock
from nanochain._core.records import StoreLocation, open_records
from nanochain.errors import StoreError
from nanochain.memory.conversation import Conversation, Turn

PAGE_SIZE = 100

Change = Callable[[Conversation], Conversation]


class LocalStorage:
    """Keeps a conversation in this process."""

    def __init__(self, conversation: Conversation | None = None) -> None:
        self._conversation = conversation or Conversation()
        self._lock = ForkSafeLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalStorage, (self._conversation,)

    def recent(self) -> Conversation:
        """Return the conversation, perhaps without its oldest summarized messages."""
        return self._conversation

    def whole(self) -> Conversation:
        """Return the conversation with every message."""
        return self._conversation

    def update(self, change: Change) -> Conversation:
        """Atomically replace `recent()` with what `change` makes of it, and return that."""
        with self._lock:
            self._conversation = change(self._conversation)
            return self._conversation

    def clear(self) -> None:
        """Delete the conversation."""
        self.update(lambda conversation: Conversation())


class SharedStorage:
    """Keeps a conversation in shared records, with the methods of `LocalStorage`.

    One record holds the summary and the recent messages. Older messages move to pages that never change,
    so that an exchange costs the same however long the conversation is.
    """

    def __init__(self, store: StoreLocation, id: str) -> None:
        self._records = open_records(store)
        self._store = store
        self._id = id
        self._key = f"memory:{id}"
        self._pages: dict[str, tuple[Turn, ...]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedStorage, (self._store, self._id)

    def recent(self) -> Conversation:
        return _conversation_in(self._read(self._key))

    def whole(self) -> Conversation:
        head = self._read(self._key)
        conversation = _conversation_in(head)
        paged = tuple(turn for key in _page_keys(head) for turn in self._page(key))
        return replace(conversation, summarized=paged + conversation.summarized)

    def update(self, change: Change) -> Conversation:
        def changed(head: dict[str, Any] | None) -> dict[str, Any]:
            conversation = _conversation_in(head)
            if head is None:  # A new token keeps this conversation away from the pages of one that was cleared.
                head = {"token": os.urandom(8).hex(), "pages": 0}
            pages = head["pages"]
            # Summarized messages are final, so every writer puts the same ones on a page.
            while len(conversation.summarized) >= PAGE_SIZE:
                page = Conversation(summarized=conversation.summarized[:PAGE_SIZE])
                self._records.put(_page_key(head, pages), page.to_dict(), None)
                conversation = replace(conversation, summarized=conversation.summarized[PAGE_SIZE:])
                pages += 1
            return change(conversation).to_dict() | {"token": head["token"], "pages": pages}

        return _conversation_in(self._records.update(self._key, changed))

    def clear(self) -> None:
        page_keys: list[str] = []
        self._records.update(self._key, lambda head: page_keys.extend(_page_keys(head)))
        for key in page_keys:
            self._records.update(key, lambda page: None)
        self._pages.clear()

    def _read(self, key: str) -> Any:
        record = self._records.get(key)
        if record is None:
            return None
        return record.value

    def _page(self, key: str) -> tuple[Turn, ...]:
        if key not in self._pages:
            page = self._read(key)
            if page is None:
                raise StoreError(
                    f"Older messages of the memory {self._id!r} are missing from {self._records.place}. "
                    "It was cleared just now, or the store evicts keys. Try again, or restore a backup."
                )
            self._pages[key] = _conversation_in(page).summarized
        return self._pages[key]


def _conversation_in(value: dict[str, Any] | None) -> Conversation:
    if value is None:
        return Conversation()
    return Conversation.from_dict(value)


def _page_key(head: dict[str, Any], number: int) -> str:
    return f"memory-page:{head['token']}:{number}"


def _page_keys(head: dict[str, Any] | None) -> list[str]:
    if head is None:
        return []
    return [_page_key(head, number) for number in range(head["pages"])]
