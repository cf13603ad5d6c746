"""Sending the library's own requests through the `complete` of a ChatModel subclass, so that none bypasses it."""

from contextvars import ContextVar
from typing import Any

from nanochain._core.effects import StreamSteps, wait
from nanochain.messages import Reply, Request
from nanochain.models.completion import Exchange
from nanochain.models.replies import UnusableReplyError
from nanochain.models.settings import with_budget_limit

_running: ContextVar[object] = ContextVar("running_override", default=None)


def overrides(model: object, base: type, method: str) -> bool:
    """Whether the model's class, or a patch on the model itself, replaces a method of `base`."""
    return method in vars(model) or getattr(type(model), method) is not getattr(base, method)


def call_override(
    model: Any, base: type, request: Request, stream: bool, exchange: Exchange
) -> StreamSteps[str, Reply]:
    """Get the reply from `model.complete`. It may change the text, so a stream gets that in one piece."""
    if _running.get() is model:  # The override itself asked, as through `self.stream`.
        return (yield from exchange(request, stream))
    options = dict(with_budget_limit(request).settings)
    if request.tools:
        options["tools"] = list(request.tools)
    if request.stop:
        options["stop"] = list(request.stop)

    def complete() -> Reply:
        token = _running.set(model)
        try:
            reply: Reply = model.complete(list(request.messages), **options)
        finally:
            _running.reset(token)
        return reply

    async def acomplete() -> Reply:
        token = _running.set(model)
        try:
            reply: Reply = await model.acomplete(list(request.messages), **options)
        finally:
            _running.reset(token)
        return reply

    steps = wait(complete)
    if overrides(model, base, "acomplete"):
        steps = wait(complete, acomplete)
    try:
        reply = yield from steps
    except UnusableReplyError as error:  # The caller decides what to do with an empty or cut reply.
        reply = error.reply
    if stream and reply.text:
        yield reply.text
    return reply
