"""Predicting what a request will cost, so that a run stays within its `token_budget`."""

import json

from nanochain.agent.state import LastRequest
from nanochain.messages import Message, Request
from nanochain.text.counting import estimate_tokens

_MESSAGE_TOKENS = 8  # The role and the separators around a message.
_CALL_TOKENS = 40  # Many servers write a call as JSON, with its id, and repeat the id beside the result.
_ATTACHMENT_TOKENS = 1600  # About the most that one image costs.
_MAX_CORRECTION = 2


class OverBudget(Exception):
    """The token budget does not cover another request."""


class TokenEstimator:
    """Estimates token counts, on the high side. It measures each message and tool of a run only once."""

    def __init__(self) -> None:
        self._sizes: dict[int, tuple[object, int]] = {}  # By id. Holding the object keeps its id from being reused.

    def request_tokens(self, request: Request) -> int:
        """The tokens that a model reads for this request."""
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


def message_tokens(message: Message) -> int:
    """Estimate the tokens in one message."""
    total = _MESSAGE_TOKENS + estimate_tokens(message.content) + _ATTACHMENT_TOKENS * len(message.attachments)
    for call in message.tool_calls:
        total += _CALL_TOKENS + estimate_tokens(call.name + json.dumps(call.arguments, ensure_ascii=False))
    return total


def predict_input_tokens(estimated_tokens: int, last: LastRequest) -> int:
    """Correct a request's estimate by what the server counted for the one before."""
    if not last.input_tokens:
        return estimated_tokens
    added = estimated_tokens - last.estimated_tokens
    if added < 0:
        return max(estimated_tokens, last.input_tokens + added)
    correction = min(max(last.input_tokens / last.estimated_tokens, 1), _MAX_CORRECTION)
    return last.input_tokens + round(added * correction)
