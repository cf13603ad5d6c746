"""A conversation as immutable data: how it changes, how two copies merge, and its saved format."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from nanochain._core.json_schema import describe_errors
from nanochain.errors import InputError
from nanochain.text.counting import count_words

FORMAT_VERSION = 1
KEPT_KEYS = 200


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
        keys = self.keys
        if key is not None:
            keys = (*keys, key)[-KEPT_KEYS:]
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
            saved = _validator().validate_python(data)
        except ValidationError as error:
            raise InputError(f"This saved memory is damaged ({describe_errors(error)}). Restore a copy.") from None

        times = saved.times + [0.0] * len(saved.messages)  # Messages that were added by hand have no time.
        turns = tuple(Turn(role, text, when) for (role, text), when in zip(saved.messages, times, strict=False))
        boundary = max(len(turns) - saved.buffered, 0)
        return cls(saved.summary, turns[:boundary], turns[boundary:], tuple(saved.keys))


def _words_in(turns: Sequence[Turn]) -> int:
    return sum(count_words(f"{turn.role}: {turn.text}") for turn in turns)


@dataclass
class _Saved:
    summary: str
    messages: list[tuple[str, str]]
    times: list[float]
    buffered: int
    keys: list[str] = field(default_factory=list)


@cache
def _validator() -> TypeAdapter[_Saved]:
    return TypeAdapter(_Saved)


def merge(base: Conversation, ours: Conversation, theirs: Conversation) -> Conversation:
    """Combine two conversations that grew from `base`. A message that either has deleted stays deleted."""
    deleted = set(base.turns) - set(ours.turns)
    not_new = set(base.turns + theirs.turns)
    turns = tuple(turn for turn in theirs.turns if turn not in deleted)
    turns += tuple(turn for turn in ours.turns if turn not in not_new)

    # Use the summary that covers most. Messages that only the other one covers go back into the buffer.
    preferred = (ours, theirs)
    if ours.summary == base.summary:  # They may have edited or cleared it.
        preferred = (theirs, ours)
    usable = [each for each in preferred if turns[: len(each.summarized)] == each.summarized]
    best = max(usable, key=lambda each: len(each.summarized), default=Conversation())
    keys = tuple(dict.fromkeys(theirs.keys + ours.keys))[-KEPT_KEYS:]
    return Conversation(best.summary, best.summarized, turns[len(best.summarized) :], keys)
