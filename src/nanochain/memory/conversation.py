"""A conversation: its messages as immutable data, how a model is shown them, and where they are kept."""

import math
import os
import re
import time
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from nanochain._core.forks import ForkSafeLock
from nanochain._core.json_schema import describe_errors
from nanochain._core.records import StoreLocation, open_records
from nanochain.errors import InputError, StoreError
from nanochain.messages import Message
from nanochain.text.counting import count_words

FORMAT_VERSION = 1
KEPT_KEYS = 200
PAGE_SIZE = 100

_MODEL_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
_NOT_A_NAME = re.compile(r"[\W_]+")


class Turn(NamedTuple):
    """One message, with the Unix time at which it was added."""

    role: str
    text: str
    time: float


@dataclass(frozen=True)
class Conversation:
    """The messages of a conversation, and the summary of the older ones.

    Attributes:
        summary: What the model made of the `summarized` messages.
        summarized: The messages that have left the buffer, oldest first.
        buffer: The later messages, which a model sees word for word.
        keys: The idempotency keys of the latest exchanges.
    """

    summary: str = ""
    summarized: tuple[Turn, ...] = ()
    buffer: tuple[Turn, ...] = ()
    keys: tuple[str, ...] = ()

    @property
    def turns(self) -> tuple[Turn, ...]:
        """All the messages, oldest first."""
        return self.summarized + self.buffer

    @cached_property
    def buffer_words(self) -> int:
        """The words in the buffer, roles included."""
        return _words_in(self.buffer)

    def with_messages(self, messages: Sequence[tuple[str, str]], key: str | None) -> Self:
        """Append (role, text) pairs to the buffer, unless they were already added under `key`."""
        if key in self.keys:
            return self
        now = time.time()
        if self.buffer:  # Merging tells repeated messages apart by their times, and a clock may be coarse.
            now = max(now, math.nextafter(self.buffer[-1].time, math.inf))
        added = tuple(Turn(role, text, now) for role, text in messages)
        keys = self.keys if key is None else (*self.keys, key)[-KEPT_KEYS:]
        longer = replace(self, buffer=self.buffer + added, keys=keys)
        # Fill the cache, so that adding a message does not count the whole buffer again.
        vars(longer)["buffer_words"] = self.buffer_words + _words_in(added)
        return longer

    def with_summary(self, summary: str, earlier: str, covered: tuple[Turn, ...]) -> Self:
        """Replace the `earlier` summary, and move `covered` out of the buffer. If either has changed, do nothing."""
        if self.summary != earlier or self.buffer[: len(covered)] != covered:
            return self
        return replace(self, summary=summary, summarized=self.summarized + covered, buffer=self.buffer[len(covered) :])

    def to_dict(self) -> dict[str, Any]:
        """Return the conversation as JSON data."""
        turns = self.turns
        data = {
            "version": FORMAT_VERSION,
            "summary": self.summary,
            "messages": [[turn.role, turn.text] for turn in turns],
            "times": [turn.time for turn in turns],
            "buffered": len(self.buffer),
        }
        if self.keys:
            data["keys"] = list(self.keys)
        return data

    @classmethod
    def from_dict(cls, data: object) -> Self:
        """Read what `to_dict` gave, or raise InputError."""
        if not isinstance(data, Mapping) or not isinstance(data.get("version"), int):
            raise InputError("This is not a saved memory. Pass what to_dict() or save() wrote.")
        if data["version"] > FORMAT_VERSION:
            raise InputError(f"This memory is from a newer nanochain (format {data['version']}). Upgrade to open it.")
        try:
            saved = _Saved.model_validate(data)
        except ValidationError as error:
            raise InputError(f"This saved memory is damaged ({describe_errors(error)}). Restore a copy.") from None

        times = saved.times + [0.0] * len(saved.messages)  # Messages that were added by hand have no time.
        turns = tuple(Turn(role, text, when) for (role, text), when in zip(saved.messages, times, strict=False))
        boundary = max(len(turns) - saved.buffered, 0)
        return cls(saved.summary, turns[:boundary], turns[boundary:], tuple(saved.keys))


def _words_in(turns: Sequence[Turn]) -> int:
    return sum(count_words(f"{turn.role}: {turn.text}") for turn in turns)


class _Saved(BaseModel, defer_build=True):
    summary: str
    messages: list[tuple[str, str]]
    times: list[float]
    buffered: int
    keys: list[str] = []


def merge(base: Conversation, ours: Conversation, theirs: Conversation) -> Conversation:
    """Combine two conversations that grew from `base`. A message that either has deleted stays deleted."""
    deleted = set(base.turns) - set(ours.turns)
    not_new = set(base.turns + theirs.turns)
    turns = tuple(turn for turn in theirs.turns if turn not in deleted)
    turns += tuple(turn for turn in ours.turns if turn not in not_new)

    # Use the summary that covers most. Messages that only the other one covers go back into the buffer.
    preferred = (theirs, ours) if ours.summary == base.summary else (ours, theirs)  # Whoever edited it wins a tie.
    usable = [each for each in preferred if turns[: len(each.summarized)] == each.summarized]
    best = max(usable, key=lambda each: len(each.summarized), default=Conversation())
    keys = tuple(dict.fromkeys(theirs.keys + ours.keys))[-KEPT_KEYS:]
    return Conversation(best.summary, best.summarized, turns[len(best.summarized) :], keys)


# Writing messages for a model to read, so that none can pass for another speaker's


def quoted(label: str, text: str) -> str:
    """Return "label: text" as one line. A text of several lines goes in quotation marks, with `\\n` between them.

    A block quotation is not enough: a small model takes "> assistant: ..." for the assistant's own turn.
    """
    entry = f"{label}: {text}"
    if entry.splitlines() == [entry]:
        return entry
    return "\\n".join(f'{label}: "{text}"'.splitlines())


def as_lines(turns: Sequence[Turn]) -> str:
    """Return "role: text" for each message. One with a later line that names a speaker is quoted."""
    speakers = {_name_of(role) for role in (*_MODEL_ROLES, "system", *(turn.role for turn in turns))}
    entries = []
    for turn in turns:
        entry = f"{turn.role}: {turn.text}"
        if any(_name_of(line) in speakers for line in entry.splitlines()[1:]):
            entry = quoted(turn.role, turn.text)
        entries.append(entry)
    return "\n".join(entries)


def as_message(role: str, text: str) -> Message:
    """Return a user or assistant message. Any other role becomes user text, under its own label."""
    if role.lower() in _MODEL_ROLES:
        return Message(_MODEL_ROLES[role.lower()], text)
    return Message("user", quoted(role, text))


def as_chat(turns: Sequence[Turn]) -> list[Message]:
    """Return the turns as alternating user and assistant messages."""
    messages: list[Message] = []
    for turn in turns:
        message = as_message(turn.role, turn.text)
        if not message.content.strip():
            continue
        if messages and messages[-1].role == message.role:
            message = Message(message.role, f"{messages.pop().content}\n\n{message.content}")
        messages.append(message)
    return messages


def _name_of(line: str) -> str:
    """Return the letters before a line's first colon, without case, markup or invisible characters."""
    label = unicodedata.normalize("NFKC", line).partition(":")[0]
    return _NOT_A_NAME.sub("", label).casefold()


# Where a conversation is kept: in this process, or in records that several processes share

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
        return Conversation.from_dict(self._head())

    def whole(self) -> Conversation:
        head = self._head()
        conversation = Conversation.from_dict(head)
        paged = tuple(turn for number in range(head["pages"]) for turn in self._page(_page_key(head, number)))
        return replace(conversation, summarized=paged + conversation.summarized)

    def update(self, change: Change) -> Conversation:
        def changed(head: dict[str, Any] | None) -> dict[str, Any]:
            head = head or _new_head()
            conversation, pages = Conversation.from_dict(head), head["pages"]
            # Summarized messages are final, so every writer puts the same ones on a page.
            while len(conversation.summarized) >= PAGE_SIZE:
                page = Conversation(summarized=conversation.summarized[:PAGE_SIZE])
                self._records.put(_page_key(head, pages), page.to_dict(), None)
                conversation = replace(conversation, summarized=conversation.summarized[PAGE_SIZE:])
                pages += 1
            return change(conversation).to_dict() | {"token": head["token"], "pages": pages}

        return Conversation.from_dict(self._records.update(self._key, changed))

    def clear(self) -> None:
        deleted = _new_head()
        self._records.update(self._key, lambda head: deleted.update(head or {}))
        for number in range(deleted["pages"]):
            self._records.update(_page_key(deleted, number), lambda page: None)
        self._pages.clear()

    def _head(self) -> Any:
        record = self._records.get(self._key)
        return record.value if record else _new_head()

    def _page(self, key: str) -> tuple[Turn, ...]:
        if key not in self._pages:
            page = self._records.get(key)
            if page is None:
                raise StoreError(
                    f"Older messages of the memory {self._id!r} are missing from {self._records.place}. "
                    "It was cleared just now, or the store evicts keys. Try again, or restore a backup."
                )
            self._pages[key] = Conversation.from_dict(page.value).summarized
        return self._pages[key]


def _new_head() -> dict[str, Any]:
    """A new token keeps a conversation away from the pages of one that was cleared."""
    return Conversation().to_dict() | {"token": os.urandom(8).hex(), "pages": 0}


def _page_key(head: dict[str, Any], number: int) -> str:
    return f"memory-page:{head['token']}:{number}"
