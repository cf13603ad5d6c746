"""Stand-ins for a model and an embedder, for tests that need no network."""

import re
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from nanochain._core.effects import Steps
from nanochain.messages import Call, Message, Reply, Request, ToolCall, Usage
from nanochain.models.chat import ChatModel, describe, tidied
from nanochain.models.providers.wire import Json
from nanochain.text.counting import count_words

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Scripted = str | ToolCall | Sequence[ToolCall] | Reply | BaseException


class FakeModel(ChatModel):
    """Gives its scripted replies in order, and records each request in `.requests`.

    A reply is a text, a call, a list of calls, a Reply, an exception to raise, or a function from the request
    to one of those. One request too many fails, and so does leaving a `with` block with replies unused.
    """

    def __init__(self, replies: Iterable[Scripted | Callable[[Request], Scripted]] = (), **options: Any) -> None:
        super().__init__("fake", **options)
        self.requests: list[Request] = []
        self._replies = deque([replies] if isinstance(replies, str) else replies)
        self._lock = threading.Lock()

    @staticmethod
    def call(name: str, /, **arguments: Any) -> ToolCall:
        """A scripted tool call."""
        return ToolCall("", name, arguments)

    def assert_finished(self) -> None:
        if self._replies:
            raise AssertionError(f"FakeModel has {len(self._replies)} unused replies: {list(self._replies)!r}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.assert_finished()

    def _send(self, request: Request, settings: Json, stream: bool) -> Steps[Reply]:
        with self._lock:
            self.requests.append(replace(request, messages=list(request.messages)))
            number = len(self.requests)
            if not self._replies:
                raise AssertionError(f"FakeModel has no reply for request {number}: {request.messages[-1]!r}")
            scripted = self._replies.popleft()
        reply = _as_reply(scripted(request) if callable(scripted) else scripted, request, number)
        if stream:
            yield from re.findall(r"\s*\S+|\s+", reply.text)
        reply = tidied(reply, request.stop)
        yield from self._report(Call(describe(request, settings), None, reply, 0.0))
        return reply


def _as_reply(scripted: Scripted, request: Request, number: int) -> Reply:
    if isinstance(scripted, BaseException):
        raise scripted
    if isinstance(scripted, Reply):
        return scripted
    read = sum(count_words(message.content) for message in request.messages)
    if isinstance(scripted, str):
        return Reply(Message("assistant", scripted), Usage(read, count_words(scripted)))
    calls = [scripted] if isinstance(scripted, ToolCall) else scripted
    named = tuple(replace(call, id=call.id or f"call_{number}_{n}") for n, call in enumerate(calls))
    return Reply(Message("assistant", "", named), Usage(read, len(calls)), "tool_calls")


class FakeEmbedder:
    """Hashes words into a vector, so texts that share words are near. `.embedded` lists every text."""

    def __init__(self, name: str = "fake", *, dimensions: int = 256, max_tokens: int = 256) -> None:
        self.name = name
        self.dimensions = dimensions
        self.max_tokens = max_tokens
        self.embedded: list[str] = []

    def embed(self, texts: Sequence[str]) -> "NDArray[np.float32]":
        import numpy as np

        self.embedded += texts
        vectors = np.zeros((len(texts), self.dimensions), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall(r"\w+", text.lower()):
                vector[zlib.crc32(word.encode()) % self.dimensions] += 1
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        return vectors


call = FakeModel.call
