"""Making text safe to hash, store and send."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def clean_text(text: str) -> str:
    """The text without NULs, and with U+FFFD for each lone surrogate. Any other text is returned without a copy."""
    text = text.replace("\x00", "")
    if text.isascii() or not _SURROGATE.search(text):
        return text
    # The round trip also joins the two halves of a pair into their one character.
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
