"""Stand-ins for a model and an embedder, for tests that need no network."""

import re
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from nanochain._core.effects import Steps, StreamSteps
from nanochain.messages import Call, Message, Prompt, Reply, Request, ToolCall, Usage
from nanochain.models.batch import Batch
from nanochain.models.chat import ChatModel
from nanochain.models.providers.base import BaseProvider
from nanochain.text.counting import count_words

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Scripted = str | ToolCall | Sequence[ToolCall] | Reply | BaseException


class FakeModel(ChatModel):
    """Gives its scripted replies in order. One request too many fails, as does leaving a `with` block too early.

    Args:
        replies: Each is a text, a call, a list of calls, a Reply, an exception to raise, or a function from the
            request to one of those.
        **options: Any options of `ChatModel`, such as `cache` or `fallback`.

    Attributes:
        requests: Each `Request` that it was sent.
    """

    def __init__(self, replies: Iterable[Scripted | Callable[[Request], Scripted]] = (), **options: Any) -> None:
        if isinstance(replies, str):
            replies = [replies]
        self._script = _Script(replies)
        self.requests = self._script.requests
        super().__init__(options.pop("name", "fake"), provider=self._script, **options)

    @staticmethod
    def call(name: str, /, **arguments: Any) -> ToolCall:
        """A scripted call of the tool `name`, with these arguments."""
        return ToolCall("", name, arguments)

    def assert_finished(self) -> None:
        """Fail if any replies are unused."""
        unused = list(self._script.replies)
        if unused:
            raise AssertionError(f"FakeModel has {len(unused)} unused replies: {unused!r}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.assert_finished()

    def _map(self, prompts: Iterable[Prompt], concurrency: int, options: dict[str, Any]) -> Steps[Batch[Any]]:
        if not all(map(callable, self._script.replies)):  # Fixed replies must meet the prompts in order.
            concurrency = min(concurrency, 1)
        return super()._map(prompts, concurrency, options)


class _Script(BaseProvider):
    """FakeModel's provider."""

    def __init__(self, replies: Iterable[Scripted | Callable[[Request], Scripted]]) -> None:
        super().__init__("fake")
        self.replies = deque(replies)
        self.requests: list[Request] = []
        self._lock = threading.Lock()

    def send(self, request: Request, stream: bool, calls: list[Call]) -> StreamSteps[str, Reply]:
        with self._lock:
            self.requests.append(replace(request, messages=list(request.messages)))
            number = len(self.requests)
            if not self.replies:
                raise AssertionError(f"FakeModel has no reply for request {number}: {request.messages[-1]!r}")
            scripted = self.replies.popleft()
        if callable(scripted):
            scripted = scripted(request)
        reply = _as_reply(scripted, request, number)
        if stream:
            yield from re.findall(r"\s*\S+|\s+", reply.text)
        return reply


def _as_reply(scripted: Scripted, request: Request, number: int) -> Reply:
    if isinstance(scripted, BaseException):
        raise scripted
    if isinstance(scripted, Reply):
        return scripted
    read = sum(count_words(message.content) for message in request.messages)
    if isinstance(scripted, str):
        return Reply(Message("assistant", scripted), Usage(read, count_words(scripted)))
    if isinstance(scripted, ToolCall):
        scripted = [scripted]
    calls = tuple(replace(call, id=call.id or f"call_{number}_{index}") for index, call in enumerate(scripted))
    return Reply(Message("assistant", "", calls), Usage(read, len(calls)), "tool_calls")


class FakeEmbedder:
    """Hashes words into a vector, so texts that share words are near.

    Args:
        name: What an index records as its embedder.
        dimensions: The length of a vector.
        max_tokens: The longest text that it claims to read.

    Attributes:
        embedded: Every text that it was given.
    """

    def __init__(self, name: str = "fake", *, dimensions: int = 256, max_tokens: int = 256) -> None:
        self.name = name
        self.dimensions = dimensions
        self.max_tokens = max_tokens
        self.embedded: list[str] = []

    def embed(self, texts: Sequence[str]) -> "NDArray[np.float32]":
        """Return one unit vector for each of the `texts`."""
        import numpy as np

        self.embedded += texts
        vectors = np.zeros((len(texts), self.dimensions), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall(r"\w+", text.lower()):
                vector[zlib.crc32(word.encode()) % self.dimensions] += 1
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        return vectors


call = FakeModel.call
