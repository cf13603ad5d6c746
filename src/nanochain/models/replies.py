"""Reading a reply: whether the model finished, which calls are whole, and which text is meant for the reader.

That text comes after any reasoning, and before any stop sequence.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nanochain.messages import Reply, Request, ToolCall
from nanochain.models.providers import vendors
from nanochain.models.providers.codec import Codec, reached_limit
from nanochain.models.providers.refusals import FILTER_ADVICE, model_error

CUT_CALL = "The reply was cut off at its length limit, so this call may be incomplete and was not run."
SHOWED_REASONING = (
    "reasons without an opening tag, so this stream showed its reasoning. Later ones will not. "
    "To prevent it, turn on the server's reasoning parser."
)
_OPENINGS = ("<think>", "<thinking>", "<reasoning>", "<thought>", "[THINK]")
_CLOSING = re.compile(r"</(?:think|thinking|reasoning|thought)>|\[/THINK\]")
_PLAIN_REPLIES_TO_FORGET = 3  # Any model can be led to write a closing tag once.
_LONGEST_TAG = len("</reasoning>")
# Some chat templates write the opening tag themselves. A tag in code, quotes or mid-sentence is only a mention.
_BARE_CLOSING = re.compile(r"(?<![ `'\"])</think>|</think>(?=[ \t]*(?:\r?\n|$))")


def cleaned(reply: Reply, request: Request, reasoners: Counter[str]) -> Reply:
    """A provider's reply without reasoning, cut at the first stop sequence, with sound calls and a standard reason.

    A stream cannot tell reasoning that has no opening tag from an answer until it ends. So `reasoners` learns here
    which models have lately written such reasoning.

    Raises:
        ModelError: The reply ended for a reason that is not known to mean success or the token limit.
    """
    message = reply.message
    text, stopped = visible_text(message.content, request.stop)
    finish_reason = "stop"
    if message.tool_calls or not stopped:
        finish_reason = _standard_finish_reason(reply, request)
    if _untagged_reasoning_end(message.content):
        reasoners[request.model] = _PLAIN_REPLIES_TO_FORGET
    elif reasoners[request.model] and finish_reason == "length" and "</think>" not in message.content:
        text = ""  # It never got to the answer.
    elif reasoners[request.model] and text.strip():
        reasoners[request.model] -= 1
    if text != message.content:
        message = replace(message, content=text)
        if not message.tool_calls:  # The provider's own copy holds the uncut text.
            message = replace(message, provider_data={})
    ids = {call.id for call in message.tool_calls if call.id}
    if len(ids) < len(message.tool_calls):  # Two calls with one id would share an approval and a result.
        codec = Codec(request, "")
        calls = [replace(call, id=codec.unique_id(call.id)) for call in message.tool_calls]
        message = replace(message, tool_calls=calls)
    if finish_reason == "length" and message.tool_calls:
        # A server may close a cut call with only its finished arguments, so even a valid one cannot be trusted.
        # An earlier call is whole, unless the calls were streamed side by side and it has no arguments yet.
        *earlier, last = message.tool_calls
        calls = [call if call.arguments else replace(call, problem=CUT_CALL) for call in earlier]
        message = replace(message, tool_calls=[*calls, ToolCall(last.id, last.name, {}, CUT_CALL)])
    model = reply.model or request.model
    return Reply(message, reply.usage, finish_reason, model=model, cached=reply.cached, notices=reply.notices)


def _standard_finish_reason(reply: Reply, request: Request) -> str:
    """Return "stop", "tool_calls" or "length", whatever the provider calls these."""
    reason = (reply.finish_reason or "stop").lower()
    if reason in vendors.TOKEN_LIMIT:
        return "length"
    if reason in vendors.FINISHED and not reply.message.tool_calls:
        return "stop"
    if reason in vendors.FINISHED:
        # Some servers say "tool_calls" whenever there is a call, and a stop sequence can end one too.
        if reason == "stop_sequence" or reached_limit(request, reply.usage):
            return "length"
        return "tool_calls"

    if reason.partition(":")[0] in vendors.FILTERED:
        raise model_error(FILTER_ADVICE, 400, reply.usage)
    if reason in vendors.CONTEXT_FULL:
        message = f"The reply was cut off when the model's context filled up ({reason}). Send less text."
        raise model_error(message, 400, reply.usage)
    message = f"The reply was cut off, with the finish reason {reason[:50]!r}. Try again."
    if reason in vendors.MISSED_SCHEMA:
        message = f"The model could not fit its reply to the schema ({reason}). Try a simpler type."
    raise model_error(message, usage=reply.usage)


def require_usable(reply: Reply, *, may_be_cut: bool) -> None:
    """Raise ModelError if the reply is empty, or if it was cut off and may not be."""
    if reply.cut_off and (reply.is_empty or not may_be_cut):
        problem = "The reply was cut off at the model's length limit, which counts its reasoning too."
        raise model_error(f"{problem} Raise max_tokens, or send less text.", usage=reply.usage)
    if reply.is_empty:
        advice = "Try again, reword the prompt, or use another model."
        raise model_error(f"The model gave an empty reply. {advice}", usage=reply.usage)


class VisibleText:
    """Filters a reply piece by piece, holding back only what might turn out to be a tag or a stop sequence.

    Args:
        stop: The stop sequences.
        starts_in_reasoning: Whether the model is known to reason without an opening tag.

    Attributes:
        state: "untagged", "starting", "reasoning", "after reasoning", "answering" or "stopped".
    """

    def __init__(self, stop: Sequence[str], starts_in_reasoning: bool = False) -> None:
        self.state = "untagged" if starts_in_reasoning else "starting"
        self._stop = stop
        self._held = ""
        self._untagged: list[str] = []

    def add(self, piece: str) -> str:
        """Take the next piece, and return the text that can now be shown."""
        if self.state == "untagged":
            self._untagged.append(piece)
            if "</think>" not in "".join(self._untagged[-_LONGEST_TAG:]):
                return ""
            text = "".join(self._untagged)
            end = _untagged_reasoning_end(f"{text}.")  # The stream's end is not yet a line's end.
            if not end and not text.lstrip().startswith(_OPENINGS):
                return ""
            self.state, piece = "after reasoning", text[end:]
        self._held += piece
        while self.state not in ("answering", "stopped"):
            if self.state == "reasoning":
                closing = _CLOSING.search(self._held)
                if closing is None:
                    self._held = self._held[-_LONGEST_TAG:]
                    return ""
                self.state, self._held = "after reasoning", self._held[closing.end() :]
            start = self._held.lstrip()
            if start.startswith(_OPENINGS):
                self.state = "reasoning"
            elif any(tag.startswith(start) for tag in _OPENINGS):
                return ""
            else:
                if self.state == "after reasoning":
                    self._held = start
                self.state = "answering"
        return self.end(hold=max(map(len, self._stop), default=1) - 1)

    def end(self, hold: int = 0) -> str:
        """Return the text that was held back, but for its last `hold` characters, which may start a stop sequence."""
        if self.state in ("reasoning", "stopped"):
            self._held = ""
        text = self._held
        end = max(len(text) - hold, 0)
        self._held = text[end:]
        for stop in self._stop:
            position = text.find(stop)
            if 0 <= position < end:
                self.state, end = "stopped", position
        return text[:end]


def _untagged_reasoning_end(text: str) -> int:
    """Where reasoning that has no opening tag ends, or 0 if the text has none."""
    closing = "</think>" in text and _BARE_CLOSING.search(text)
    if not closing:
        return 0
    before = text[: closing.start()]
    if "<think>" in before or before.count("`") % 2 == 1:
        return 0
    return closing.end()


def visible_text(text: str, stop: Sequence[str]) -> tuple[str, bool]:
    """The visible part of a whole reply, and whether a stop sequence ended it."""
    end = _untagged_reasoning_end(text)
    if end:
        text = text[end:].lstrip()
    visible = VisibleText(stop)
    return visible.add(text) + visible.end(), visible.state == "stopped"
