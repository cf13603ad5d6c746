"""Text to chunks."""

import re
from operator import index
from typing import Literal, NamedTuple

from nanochain.errors import InputError
from nanochain.text.breaks import Breaks
from nanochain.text.counting import has_unspaced_script, word_pattern
from nanochain.text.units import Characters, Ruler, Tokens, Words

_VISIBLE = re.compile(r"\S").search
_LAST_VISIBLE = re.compile(r"(?s).*\S").match
_WORD_START = re.compile(r"(?<=\s)\S").search
_new = tuple.__new__  # twice as fast as calling a NamedTuple


class Chunk(NamedTuple):
    """A piece of a text: `text == whole[start:end]`."""

    text: str
    start: int
    end: int


def split_text(
    text: str,
    size: int,
    overlap: int = 0,
    *,
    unit: Literal["chars", "words", "tokens"] = "chars",
    tokenizer: str = "o200k_base",
) -> list[Chunk]:
    """Cut a text into chunks of at most `size` units, at headings, paragraphs, sentences, then words.

    Each chunk repeats up to `overlap` units of the one before. Only whitespace between chunks is left out.
    `tokenizer` names the tiktoken encoding that counts for `unit="tokens"`.
    """
    _check(text, "size", size, overlap)
    return _chunks(text, size, overlap, _ruler(text, unit, tokenizer))


def text_splitter(text: str, n_words: int = 500, overlap: int | None = None) -> list[str]:
    """Cut a text into windows of `n_words` words, joined by single spaces. A text that fits is untouched.

    `overlap` defaults to 50, or a tenth of `n_words` if that is less.
    """
    _check(text, "n_words", n_words, overlap or 0)
    if overlap is None:
        overlap = min(50, n_words // 10)
    unspaced = has_unspaced_script(text)
    words = re.findall(rf"\s*+{word_pattern().pattern}", text.rstrip()) if unspaced else text.split()
    if len(words) <= n_words:
        return [text] if words else []
    windows = (words[first : first + n_words] for first in range(0, len(words) - overlap, n_words - overlap))
    return [" ".join("".join(window).split() if unspaced else window) for window in windows]


def _check(text: object, name: str, size: int, overlap: int) -> None:
    if not isinstance(text, str):
        raise InputError(f"The text must be a str, not {type(text).__name__}. For a Document, pass its .text.")
    try:
        size, overlap = index(size), index(overlap)
    except TypeError:
        raise InputError(f"{name} and overlap must be whole numbers, not {size!r} and {overlap!r}.") from None
    if size < 1:
        raise InputError(f"{name} must be at least 1, not {size}.")
    if not 0 <= overlap < size:
        raise InputError(f"overlap must be from 0 to {size - 1}, less than {name}, not {overlap}.")


def _ruler(text: str, unit: str, tokenizer: str) -> Ruler:
    match unit:
        case "chars":
            return Characters()
        case "words":
            return Words(text)
        case "tokens":
            return Tokens(text, tokenizer)
    raise InputError(f"unit must be 'chars', 'words' or 'tokens', not {unit!r}.")


def _chunks(text: str, size: int, overlap: int, ruler: Ruler) -> list[Chunk]:
    chunks = []
    stop = last.end() if (last := _LAST_VISIBLE(text)) else 0
    forward, last_break = ruler.forward, Breaks(text).last
    recount = ruler.count if isinstance(ruler, Tokens) else None
    start = end = 0
    while end < stop:
        fresh = end  # the first character that no chunk holds yet
        while text[fresh].isspace():
            fresh += 1
        start = _overlap_start(text, start, end, fresh, size, overlap, ruler) if overlap and end else fresh
        limit = forward(start, size)
        while True:
            if limit <= fresh:  # The overlap leaves no room for anything new.
                if start == fresh:
                    raise InputError(f"{text[fresh]!r} alone takes over {size} tokens. Use a larger size.")
                start, limit = fresh, forward(fresh, size)
                continue
            piece = text[start : stop if limit >= stop else last_break(fresh, limit)].rstrip()
            end = start + len(piece)
            # Cut short, a text can take more tokens than it did as part of a longer one.
            if not recount or recount(start, end) <= size:
                break
            limit = end - 1
        chunks.append(_new(Chunk, (piece, start, end)))
    return chunks


def _overlap_start(text: str, start: int, end: int, fresh: int, size: int, overlap: int, ruler: Ruler) -> int:
    """Where the chunk after text[start:end] begins: at the start of a word, unless a word was cut."""
    earliest = max(ruler.back(start, end, overlap), start + 1)
    # Give up overlap rather than cut a word that fits in a chunk.
    if isinstance(ruler, Characters) and (word := word_pattern().match(text, fresh, fresh + size + 1)):
        earliest = max(earliest, word.end() - size) if len(word[0]) <= size else earliest
    if earliest >= end:
        return fresh
    if has_unspaced_script(text[earliest]):
        return earliest
    found = _WORD_START(text, earliest, end) or (_VISIBLE(text, earliest, end) if end == fresh else None)
    return found.start() if found else fresh
