"""Every occurrence of some words or of a regular expression, in any letter case.

A worker process imports this module, so it stays light.
"""

import re
from collections.abc import Sequence
from functools import partial

from nanochain.errors import ToolError

MAX_PATTERN_CHARS = 1000
REGEX_SECONDS = 3  # for a few megabytes of text
REGEX_MEMORY_BYTES = 1 << 30

Span = tuple[int, int]

_PLAIN_SIGNS = {"ς": "σ", "’": "'", "‘": "'", "“": '"', "”": '"', "‑": "-", "–": "-"}


def find_all(wanted: str, texts: Sequence[str], is_regex: bool) -> list[list[Span]]:
    """Where each text holds what is wanted. Any spacing or line break matches a space of plain words.

    Raises:
        ToolError: What is wanted is blank, too long, or not a regular expression that runs in good time.
    """
    from nanochain.search.keywords import plain_letters

    if not wanted.strip() or len(wanted) > MAX_PATTERN_CHARS:
        raise ToolError(f"The text to find must have 1 to {MAX_PATTERN_CHARS:,} characters.")
    wanted, texts = plain_letters(wanted), list(map(plain_letters, texts))
    if not is_regex:
        words = [re.escape(word) for word in _folded(wanted).replace("ß", "ss").split()]
        return _spans(r"\s+".join(words).replace("ss", "(?:ss|ß)"), 0, list(map(_folded, texts)))

    from nanochain.loading.reading import run_in_worker
    from nanochain.loading.workers import Limits, WorkerError

    # Nothing can interrupt a match that backtracks for ever, but a worker can be killed.
    search = partial(_spans, wanted, re.IGNORECASE | re.MULTILINE, texts)
    try:
        return run_in_worker(search, Limits(REGEX_SECONDS, REGEX_MEMORY_BYTES))
    except WorkerError:
        raise ToolError("That regular expression takes too long. Use a simpler one, without nested repeats.") from None


def _folded(text: str) -> str:
    """The text in lower case and with plain quotation marks, and of the same length."""
    text = text.lower()
    for sign, plain in _PLAIN_SIGNS.items():
        text = text.replace(sign, plain)
    return text


def _spans(pattern: str, flags: int, texts: Sequence[str]) -> list[list[Span]]:
    try:
        compiled = re.compile(pattern, flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise ToolError(f"That is not a valid regular expression ({error}). Mend it, or leave out regex.") from None
    return [[match.span() for match in compiled.finditer(text) if match[0]] for text in texts]
