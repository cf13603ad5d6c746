"""Noticing that a server cut a long prompt and answered anyway, as Ollama does.

The only sign is a count of input tokens far below the fewest that the prompt could have.
"""

import re

from nanochain.errors import ContextOverflowError
from nanochain.messages import Request, Usage

# No context is smaller than this, so a lower count is a placeholder or leaves out cached tokens.
MIN_CONTEXT_TOKENS = 500
_CHARACTERS_PER_TOKEN = 4.2  # in ordinary prose
_MARGIN = 0.8
# A prompt no longer than this is never taken to have been cut.
NEVER_CUT_CHARACTERS = int(MIN_CONTEXT_TOKENS * _CHARACTERS_PER_TOKEN / _MARGIN)
# Tokenizers first split text into pieces like these, and no token spans two. Chinese and Japanese have no spaces,
# and take at least a token for every two characters. Other scripts but Latin take one for every six.
_PIECE = re.compile(r"[\u3040-\u9fff]{1,2}|[\u0370-\u1dff]{1,6}|[^\w\s]?[^\W\d\u3040-\u9fff]+|\d{1,3}|[^\w\s]+")


def characters_in(request: Request) -> int:
    """The length of the prompt's text."""
    return sum([len(message.content) for message in request.messages])


def require_whole_prompt(request: Request, characters: int, usage: Usage, server: str) -> None:
    """Raise ContextOverflowError if the server read much less than the request's `characters`."""
    read = usage.input_tokens
    if usage.cached_tokens > read:  # Some gateways count the two apart.
        read += usage.cached_tokens
    if read < MIN_CONTEXT_TOKENS or characters <= NEVER_CUT_CHARACTERS:
        return
    # Gateways estimate tokens from characters, and so count too few in figures or Chinese. They seldom give a
    # round number, as a server that cuts does.
    if read >= _MARGIN * characters / _CHARACTERS_PER_TOKEN and not _is_a_context_size(read):
        return
    if read >= _MARGIN * sum(len(_PIECE.findall(message.content)) for message in request.messages):
        return
    error = ContextOverflowError(
        f"{server} cut the prompt: it read only {read:,} tokens of {characters:,} characters. Send less text, or "
        "raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH). If it only miscounts, pass "
        "detect_truncation=False."
    )
    error.usage = usage
    raise error


def _is_a_context_size(tokens: int) -> bool:
    """Whether the count is within a few tokens of a multiple of 1,024."""
    return abs(tokens - 1024 * round(tokens / 1024)) <= 4
