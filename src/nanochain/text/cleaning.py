"""Making untrusted text safe to store, to show on a terminal and to put in a prompt."""

import re
import unicodedata

from nanochain.errors import CONTROL_CHARACTERS, printable

_SURROGATE = re.compile("[\ud800-\udfff]")
# The labels that set passages, notes and the question apart, compared without case, spaces or punctuation.
_LABEL = re.compile(r"passage\d|question:|foundagain|furthermatches|likeliestfiles")
_IGNORED = re.compile(r"[^\w:]|_")


def clean_text(text: str) -> str:
    """The text without NULs, and with U+FFFD for each lone surrogate. Any other text is returned without a copy."""
    text = text.replace("\x00", "")
    if text.isascii() or not _SURROGATE.search(text):
        return text
    # The round trip also joins the two halves of a pair into their one character.
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def escaped(name: str) -> str:
    """A name on one line, with each control character written out, so that names that differ in them stay apart."""
    if name.isprintable():
        return name
    return re.sub(f"[\t\n]|{CONTROL_CHARACTERS.pattern}", lambda control: f"%{ord(control[0]):02X}", name)


def one_line(text: str) -> str:
    """The printable text on a single line, with each run of whitespace as one space."""
    return " ".join(printable(text).split())


def as_data(text: str) -> str:
    """The text unchanged or, if any line could pass for one of a prompt's own labels, as a block quotation."""
    lines = text.splitlines()
    for line in lines:
        if _LABEL.match(_IGNORED.sub("", unicodedata.normalize("NFKC", line)).casefold()):
            return "\n".join(f"> {each}" for each in lines)
    return text
