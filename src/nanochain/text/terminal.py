"""Showing untrusted text on a terminal."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text without the control characters that could move the cursor, restyle or reorder a terminal."""
    return _CONTROLS.sub("", text)


def one_line(text: str) -> str:
    """The printable text on a single line, with each run of whitespace as one space."""
    return " ".join(printable(text).split())
