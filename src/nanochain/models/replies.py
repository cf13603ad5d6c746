"""Judging a reply: whether the model finished, and whether what it wrote can be used."""

from nanochain.errors import ModelError
from nanochain.messages import Reply
from nanochain.models.providers.refusals import FILTERED

# The reasons that are known to mean success. Any other may mean that the reply is only a part.
_FINISHED = {"stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"}
_FINISHED |= {"end", "complete", "completed"}
_TOKEN_LIMIT = {"length", "max_tokens", "max_output_tokens"}
_CONTEXT_FULL = {"model_length", "model_context_window_exceeded"}
_FILTERED = {"content_filter", "refusal", "safety", "recitation", "prohibited_content", "sensitive"}


class UnusableReplyError(ModelError):
    """The reply is empty, or was cut off at its token limit."""

    reply: Reply


def is_finished(reply: Reply) -> bool:
    """Whether the model ended the reply itself."""
    return reply.finish_reason.lower() in _FINISHED


def standard_finish_reason(reply: Reply) -> str:
    """Return "stop", "tool_calls" or "length", whatever the provider calls these.

    Raises:
        ModelError: The reply ended for any other reason.
    """
    reason = (reply.finish_reason or "stop").lower()
    if reason in _FINISHED and reply.message.tool_calls:
        return "tool_calls"
    if reason in _FINISHED:
        return "stop"
    if reason in _TOKEN_LIMIT:
        return "length"
    if reason.partition(":")[0] in _FILTERED:
        error = ModelError(FILTERED)
        error.status = 400
    elif reason in _CONTEXT_FULL:
        error = ModelError(f"The reply was cut off when the model's context filled up ({reason}). Send less text.")
        error.status = 400
    else:
        error = ModelError(f"The reply was cut off, with the finish reason {reason[:50]!r}. Try again.")
    error.usage = reply.usage
    raise error


def require_usable(reply: Reply, *, may_be_cut: bool) -> None:
    """Raise ModelError if the reply is empty, or if it was cut off and may not be."""
    if reply.cut_off and (reply.is_empty or not may_be_cut):
        error = UnusableReplyError(
            "The reply was cut off at the model's length limit, which counts its reasoning too. "
            "Raise max_tokens, or send less text."
        )
    elif reply.is_empty:
        error = UnusableReplyError("The model gave an empty reply. Try again, reword the prompt, or use another model.")
    else:
        return
    error.reply = reply
    error.usage = reply.usage
    raise error
