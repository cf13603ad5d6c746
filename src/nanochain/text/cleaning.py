"""Making text safe to hash, store and send."""


def clean_text(text: str) -> str:
    """The text without NULs, and with U+FFFD for each lone surrogate. Any other text is unchanged."""
    text = text.replace("\x00", "")
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        # The round trip also joins the two halves of a pair into their one character.
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text
