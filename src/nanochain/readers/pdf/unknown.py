"""Words in which a PDF's font does not give every letter, and completing them from what OCR read."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from nanochain.readers.pdf.characters import UNKNOWN

_WORD = re.compile(r"[^\s|]+")
_LONGEST_LIGATURE = 3  # letters
_MOST_GAPS = 6  # in one word, since each multiplies the time that matching takes


def suits_local_ocr(page: str) -> bool:
    """Whether a page is mostly in the Latin alphabet. The fault is commonest in scripts that local OCR lacks."""
    letters = list(filter(str.isalpha, page))
    return 2 * sum(map(str.isascii, letters)) >= len(letters)


def fill_unknown_letters(page: str, reading: str) -> str:
    """The page with each incomplete word replaced by the one at its place in the reading, if that one fits it."""
    words = list(_WORD.finditer(page))
    read_words = _WORD.findall(reading)
    matcher = SequenceMatcher(None, [word[0] for word in words], read_words)
    parts = []
    done = 0
    for _, first, last, first_read, last_read in matcher.get_opcodes():
        block = words[first:last]
        filled = _filled([word[0] for word in block], read_words[first_read:last_read])
        for word, text in zip(block, filled, strict=True):
            parts += [page[done : word.start()], text]
            done = word.end()
    return "".join(parts) + page[done:]


def _filled(words: list[str], read_words: list[str]) -> Iterator[str]:
    if len(words) == len(read_words):
        for word, read in zip(words, read_words, strict=True):
            # A first letter that is given as a space leaves no mark, since PDFium merges it with the space before it.
            lacks_start = word.isalpha() and read.isalpha() and _fits(UNKNOWN + word, read)
            yield read if lacks_start or _fits(word, read) else word
        return
    unused = iter(read_words)
    for word in words:
        if UNKNOWN in word:
            word = next((read for read in unused if _fits(word, read)), word)
        yield word


def _fits(word: str, candidate: str) -> bool:
    def gap(unknown: re.Match[str]) -> str:
        return f".{{{len(unknown[0])},{len(unknown[0]) + _LONGEST_LIGATURE - 1}}}"

    pattern, gaps = re.subn(f"{UNKNOWN}+", gap, re.escape(word))
    return gaps <= _MOST_GAPS and re.fullmatch(pattern, candidate) is not None
