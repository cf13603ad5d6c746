"""The `Provider` protocol, and the one form in which `ChatModel` calls any provider."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

from nanochain._core.effects import StreamSteps, call, driver_is_async, run_sync, settle, wait
from nanochain.errors import InputError, refuse_langchain
from nanochain.messages import Call, Message, Reply, Request
from nanochain.models.prices import list_price


@runtime_checkable
class Provider(Protocol):
    """Anything that answers a request. Pass one as `ChatModel(name, provider=...)`, or as any `model=`.

    Only `complete` is required. `ChatModel` adds caching, typed output, stop sequences, fallback and spans.
    It also uses these methods if they exist:

    - `async acomplete(request)`, in async code. Without it, `complete` runs in a thread.
    - `stream(request)` and `astream(request)`, generators that yield each piece of text and then, if there are
      tool calls or usage to report, the whole `Reply`. Without them, a stream gives the text in one piece.
    """

    def complete(self, request: Request) -> Reply:
        """Return the model's reply. `Reply(Message("assistant", text))` is enough.

        Raises:
            ContextOverflowError: The request is too long. Callers then send less.
            ModelError: Any other failure. A `fallback=` then takes over.
        """


@dataclass
class Identity:
    """What tells one provider's replies from another's in a shared cache.

    Attributes:
        server: Its address, or the name of its class. After a space come those of any models that it wraps.
        is_chosen: Whether the caller named the server, so that a replay must not use another's replies.
        headers: The headers that it is sent, by their names in lower case.
        wrapped: The names and settings of the models that it wraps.
    """

    server: str
    is_chosen: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    wrapped: list[object] = field(default_factory=list)


class BaseProvider(ABC):
    """A provider written as one generator, which serves sync, async and streamed calls."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._untagged_reasoners: Counter[str] = Counter()

    @abstractmethod
    def send(self, request: Request, stream: bool, calls: list[Call]) -> StreamSteps[str, Reply]:
        """Return the reply, yielding its text on the way if `stream` is set. Add any HTTP request to `calls`."""

    def identity(self) -> Identity:
        """What tells this provider's replies from another's in a shared cache."""
        return Identity(self._name)

    def vendor(self) -> str:
        """What spans call this provider."""
        return self._name.rpartition(".")[2]

    def untagged_reasoners(self) -> Counter[str]:
        """Its models that reason without an opening tag, and how many plain replies would make us forget that."""
        return self._untagged_reasoners

    def complete(self, request: Request) -> Reply:
        """Return the reply to one request."""
        return run_sync(self.send(request, False, []))


class CustomProvider(BaseProvider):
    """Calls a user's provider through the best of the methods that it has."""

    def __init__(self, provider: Provider) -> None:
        if isinstance(provider, type) or not isinstance(provider, Provider):
            refuse_langchain(provider)
            raise InputError(f"A provider is an object with a complete(request) method, not {provider!r:.80}.")
        super().__init__(type(provider).__qualname__)
        self._provider: Any = provider

    def send(self, request: Request, stream: bool, calls: list[Call]) -> StreamSteps[str, Reply]:
        provider = self._provider
        is_async = yield from driver_is_async()
        if stream and is_async and hasattr(provider, "astream"):
            reply = yield from _follow(aiter(provider.astream(request)), is_async=True)
        elif stream and hasattr(provider, "stream"):
            reply = yield from _follow(iter(provider.stream(request)), is_async=False)
        elif is_async and hasattr(provider, "acomplete"):
            reply = yield from call(partial(provider.acomplete, request))
        else:
            reply = yield from call(partial(provider.complete, request))
        if not (isinstance(reply, Reply) and isinstance(reply.message, Message)):
            raise InputError(f'{self.vendor()} must return Reply(Message("assistant", text)), not {reply!r:.80}.')
        usage = reply.usage
        if usage.total_tokens and usage.cost is None:
            reply = replace(reply, usage=replace(usage, cost=partial(list_price, usage, [request.model], None, {})))
        return reply


def held_models(provider: object) -> list[Any]:
    """What a user's provider wraps: the providers in its attributes or their lists, and what it calls a model."""
    names = {"name", "model", "model_name", "model_id", *getattr(provider, "__slots__", ())}
    held: list[Any] = []
    for name in sorted(names.union(getattr(provider, "__dict__", ()))):
        value = getattr(provider, name, None)
        if isinstance(value, str) and re.search("name|model|deployment", name):
            held.append(value)
        items = value if isinstance(value, list | tuple) else [value]
        held += [item for item in items if hasattr(type(item), "complete")]
    return held


def _follow(items: Any, is_async: bool) -> StreamSteps[str, Any]:
    """Yield the text of a provider's stream. Return its Reply, or one made from the text if it gives none."""

    def read() -> Any:
        try:
            return next(items)
        except StopIteration as end:
            return end.value  # A generator may return its Reply instead of yielding it.

    async def read_async() -> Any:
        return await anext(items, None)

    pieces = []
    try:
        while isinstance(item := (yield from call(read_async if is_async else read)), str):
            pieces.append(item)
            yield item
    finally:
        if hasattr(items, "aclose"):
            yield from settle(items.aclose())
        # A cancelled task leaves its thread inside the generator, which then cannot be closed.
        elif hasattr(items, "close") and not getattr(items, "gi_running", False):
            yield from wait(items.close)
    return Reply(Message("assistant", "".join(pieces))) if item is None else item
