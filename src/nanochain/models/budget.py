"""Keeping requests within limits: a token budget, and what the model takes."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from nanochain._core.effects import StreamSteps
from nanochain.errors import ContextOverflowError, ModelError, ToolsRefusedError
from nanochain.messages import Message, Reply, Request, Usage
from nanochain.models.chat import merged_settings
from nanochain.models.providers.codec import LENGTH_SETTINGS
from nanochain.text.counting import estimate_tokens

T = TypeVar("T")
Item = TypeVar("Item")
Send = Callable[[Request], StreamSteps[Item, Reply]]

_MESSAGE_TOKENS = 8  # The role and the separators around a message.
_CALL_TOKENS = 40  # Many servers write a call as JSON, with its id, and repeat the id beside the result.
_ATTACHMENT_TOKENS = 1600  # About the most that one image costs.
_MAX_CORRECTION = 2
_SHORTEST_REPLY_TOKENS = 16  # OpenAI refuses a lower limit.
_LONGEST_REPLY_TOKENS = 128_000  # No model writes more, so a higher limit need not be sent.


class OverBudget(Exception):
    """The token budget does not cover another request."""


@dataclass
class LastRequest:
    """The size of the latest request, from which the next is predicted."""

    estimated_tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class TokenMeter:
    """Measures the requests of one conversation, on the high side. Each message and tool is measured only once.

    Args:
        last: The conversation's latest request. It is updated in place, so that saved state has it.

    Attributes:
        reply_was_limited: Whether the budget set the length limit of the latest request.
    """

    def __init__(self, last: LastRequest) -> None:
        self.reply_was_limited = False
        self._last = last
        self._longest_reply = _LONGEST_REPLY_TOKENS
        self._sizes: dict[int, tuple[object, int]] = {}  # By id. Holding the object keeps its id from being reused.

    def request_tokens(self, request: Request) -> int:
        """Estimate the tokens that a model reads for this request."""
        total = 0
        for message in request.messages:
            if id(message) not in self._sizes:
                self._sizes[id(message)] = (message, message_tokens(message))
            total += self._sizes[id(message)][1]
        for tool in request.tools:
            if id(tool) not in self._sizes:
                self._sizes[id(tool)] = (tool, estimate_tokens(json.dumps(tool.definition(), ensure_ascii=False)))
            total += self._sizes[id(tool)][1]
        return total

    def usage_of(self, request: Request, reply: Reply) -> Usage:
        """The reply's usage, or an estimate if the server reports none."""
        if reply.usage.total_tokens or reply.cached:
            return reply.usage
        return Usage(self.request_tokens(request), message_tokens(reply.message))

    def send_within(
        self, tokens_left: int, request: Request, model_settings: Mapping[str, Any], send: Send[Item]
    ) -> StreamSteps[Item, Reply]:
        """Send the request, with its reply limited to what the budget leaves.

        Raises:
            OverBudget: There is no room for a reply as long as the last one, so nothing was sent.
        """
        last = self._last
        estimate = self.request_tokens(request)
        room = tokens_left - _predicted_input_tokens(estimate, last)  # for the reply
        if room < max(last.output_tokens, _SHORTEST_REPLY_TOKENS):
            raise OverBudget
        # What the server has not seen yet, and may count as more than the estimate
        uncounted = max(estimate - last.estimated_tokens, 0) if last.input_tokens else estimate
        room = max(room - uncounted // 2, room // 2, _SHORTEST_REPLY_TOKENS)

        settings = merged_settings(model_settings, request.settings)
        limits = [settings[name] for name in LENGTH_SETTINGS & settings.keys()]
        self.reply_was_limited = room < min([*limits, self._longest_reply])
        if self.reply_was_limited:
            reply = yield from self._send_with_limit(room, request, send)
        else:
            reply = yield from send(request)
        last.estimated_tokens = estimate
        last.input_tokens = reply.usage.input_tokens
        last.output_tokens = reply.usage.output_tokens
        return reply

    def _send_with_limit(self, limit: int, request: Request, send: Send[Item]) -> StreamSteps[Item, Reply]:
        try:
            return (yield from send(replace(request, budget_limit=limit)))
        except ModelError as error:
            if error.status not in (400, 422) or isinstance(error, ToolsRefusedError):
                raise
            if isinstance(error, ContextOverflowError) and error.usage.total_tokens:
                raise
        # Servers refuse a limit above their own. If that was the cause, their own limit is within the budget.
        self.reply_was_limited = False
        reply = yield from send(request)
        self._longest_reply = limit // 2
        return reply


def fit_context(
    attempt: Callable[[], StreamSteps[Item, T]],
    shrink: Callable[[ContextOverflowError], bool],
    drop_tools: Callable[[], bool] | None = None,
) -> StreamSteps[Item, T]:
    """Repeat a model call, with less each time, until the model takes it.

    Args:
        attempt: Builds the request from the caller's current state and sends it.
        shrink: Makes that state smaller, by about half, and records what was left out for the user to see.
            It returns False if nothing more can go. The error's `usage` is what the failed try used.
        drop_tools: Changes that state to do without native tool calls, or returns False if it cannot.

    Raises:
        ContextOverflowError: Even the smallest request does not fit.
        ToolsRefusedError: The server refuses tools, and the caller cannot do without them.
    """
    while True:
        try:
            return (yield from attempt())
        except ContextOverflowError as error:
            if not shrink(error):
                raise
        except ToolsRefusedError:
            if drop_tools is None or not drop_tools():
                raise


def message_tokens(message: Message) -> int:
    """Estimate the tokens in one message."""
    total = _MESSAGE_TOKENS + estimate_tokens(message.content) + _ATTACHMENT_TOKENS * len(message.attachments)
    for call in message.tool_calls:
        total += _CALL_TOKENS + estimate_tokens(call.name + json.dumps(call.arguments, ensure_ascii=False))
    return total


def _predicted_input_tokens(estimated_tokens: int, last: LastRequest) -> int:
    """Correct a request's estimate by what the server counted for the one before."""
    if not last.input_tokens:
        return estimated_tokens
    added = estimated_tokens - last.estimated_tokens
    if added < 0:
        return max(estimated_tokens, last.input_tokens + added)
    correction = min(max(last.input_tokens / last.estimated_tokens, 1), _MAX_CORRECTION)
    return last.input_tokens + round(added * correction)
