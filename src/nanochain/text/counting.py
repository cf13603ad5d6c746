"""Counting words and estimating tokens, in any script and with nothing to download."""

import re
import string
from functools import cache

# Scripts written without spaces. A Chinese or Japanese character counts as a word, as in word processors.
_IDEOGRAPHS = (
    "\u3005-\u3007\u3041-\u3096\u30a1-\u30fa\u3105-\u312f\u3400-\u4dbf\u4e00-\u9fff\ua000-\ua48c"
    "\uf900-\ufaff\uff66-\uff9d\U00020000-\U000323af"
)
# Thai, Lao, Tibetan, Burmese and Khmer words average about four letters, not counting their marks.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
_MARKS = "\u0e30-\u0e3a\u0e47-\u0e4e\u0eb0-\u0ebc\u0ec8-\u0ece\u0f71-\u0f84\u0f8d-\u0fbc\u102b-\u103e\u17b4-\u17d3"
_TRAILING = "\u3001\u3002\u3099-\u309e\u30fb-\u30fe\uff9e\uff9f\ufe00-\ufe0f，．！？：；）」』】》〉”’…,.!?:;)"
_UNSPACED_LETTER = f"[{_IDEOGRAPHS}{_UNSPACED}]"
WORD = (
    f"(?:[^\\s{_IDEOGRAPHS}{_UNSPACED}]++|[{_IDEOGRAPHS}][{_TRAILING}]{{0,4}}+"
    f"|(?:[{_UNSPACED}][{_MARKS}]{{0,4}}+){{1,4}}+)"
)

# Each UTF-8 byte's kind: a lower-case letter, a digit, part of a non-ASCII character, or else itself.
_BYTE_KINDS = bytes.maketrans(
    (string.ascii_lowercase + string.digits).encode() + bytes(range(128, 256)), b"a" * 26 + b"0" * 10 + b"u" * 128
)


@cache
def word_pattern() -> re.Pattern[str]:
    """Matches one word. Compiled on first use, as its ranges take several milliseconds."""
    return re.compile(WORD)


def has_unspaced_script(text: str) -> bool:
    """Whether any of the text is in a script that puts no spaces between words, such as Chinese or Thai."""
    return not text.isascii() and re.search(_UNSPACED_LETTER, text) is not None


def count_words(text: str) -> int:
    """Whitespace-separated words, plus an equivalent for scripts that are written without spaces."""
    if has_unspaced_script(text):
        return len(word_pattern().findall(text))
    return len(text.split())


def estimate_tokens(text: str) -> int:
    """A token count for budgets, which errs on the high side for prose, code, JSON and other scripts."""
    kinds = text.encode(errors="replace").translate(_BYTE_KINDS)
    letters_and_spaces = kinds.count(b"a") + kinds.count(b" ")
    non_ascii = kinds.count(b"u")
    others = len(kinds) - letters_and_spaces - non_ascii
    spaces_before_digits = kinds.count(b" 0")  # A space joins the word after it, but not a number.
    twelfths_of_a_token = 3 * letters_and_spaces + 7 * non_ascii + 11 * others + 10 * spaces_before_digits
    return (twelfths_of_a_token + 11) // 12
