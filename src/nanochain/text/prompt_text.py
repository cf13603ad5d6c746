"""Putting a document's text in a prompt, so that it cannot pass for one of the prompt's own labels."""

import re
import unicodedata

# The labels that set passages, notes and the question apart, compared without case, spaces or punctuation.
_LABEL = re.compile(r"passage\d|question:|foundagain|furthermatches|likeliestfiles")
_IGNORED = re.compile(r"[^\w:]|_")


def as_data(text: str) -> str:
    """The text unchanged or, if any line starts like a label, as a block quotation."""
    lines = text.splitlines()
    if any(_starts_like_a_label(line) for line in lines):
        return "\n".join(f"> {line}" for line in lines)
    return text


def _starts_like_a_label(line: str) -> bool:
    letters = _IGNORED.sub("", unicodedata.normalize("NFKC", line))
    return _LABEL.match(letters.casefold()) is not None
