"""Text to chunks."""

import re
from collections.abc import Callable
from operator import index
from typing import Literal, NamedTuple

from nanochain.errors import InputError
from nanochain.text.breaks import Breaks
from nanochain.text.code_blocks import FencedBlocks, looks_like_code
from nanochain.text.counting import has_unspaced_script, word_pattern
from nanochain.text.units import Characters, Tokens, Unit, Words

_VISIBLE = re.compile(r"\S").search
_LAST_VISIBLE = re.compile(r"(?s).*\S").match
_WORD_START = re.compile(r"(?<=\s)\S").search
_new_tuple = tuple.__new__  # twice as fast as calling a NamedTuple


class Chunk(NamedTuple):
    """A piece of a longer text.

    Attributes:
        text: The piece itself, equal to `whole[start:end]`.
        start: The offset of its first character.
        end: The offset after its last character.
    """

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
    code: bool | None = None,
) -> list[Chunk]:
    """Cut a text into chunks, at headings, then paragraphs, sentences and words.

    Only whitespace between chunks is left out. A fenced code block that fits in a chunk is never cut.

    Args:
        text: The text to cut.
        size: The most units in a chunk.
        overlap: The most units that a chunk repeats from the one before.
        unit: What `size` and `overlap` count.
        tokenizer: The tiktoken encoding that counts for `unit="tokens"`.
        code: Whether the text is source code, to be cut at definitions. By default, True if it defines a function
            or a class near its start, outside a fenced block.

    Returns:
        The chunks in order. Each has `text`, `start` and `end`.

    Raises:
        InputError: If `size` is less than 1, or `overlap` is not less than `size`.
    """
    _check_sizes(text, "size", size, overlap)
    return _Splitter(text, size, overlap, _make_unit(text, unit, tokenizer)).split(code)


def text_splitter(text: str, n_words: int = 500, overlap: int | None = None) -> list[str]:
    """Cut a text into windows of words, joined by single spaces. A text that fits is returned unchanged.

    Args:
        text: The text to cut.
        n_words: The most words in a window.
        overlap: How many words a window repeats from the one before. By default 50, or a tenth of `n_words` if
            that is less.

    Returns:
        The windows in order.

    Raises:
        InputError: If `n_words` is less than 1, or `overlap` is not less than `n_words`.
    """
    _check_sizes(text, "n_words", n_words, overlap or 0)
    if overlap is None:
        overlap = min(50, n_words // 10)
    is_unspaced = has_unspaced_script(text)
    if is_unspaced:
        words = re.findall(rf"\s*+{word_pattern().pattern}", text.rstrip())  # each with the space before it
    else:
        words = text.split()
    if not words:
        return []
    if len(words) <= n_words:
        return [text]

    windows = []
    for first in range(0, len(words) - overlap, n_words - overlap):
        window = words[first : first + n_words]
        if is_unspaced:
            window = "".join(window).split()
        windows.append(" ".join(window))
    return windows


def _check_sizes(text: object, name: str, size: int, overlap: int) -> None:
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


def _make_unit(text: str, unit: str, tokenizer: str) -> Unit:
    match unit:
        case "chars":
            return Characters()
        case "words":
            return Words(text)
        case "tokens":
            return Tokens(text, tokenizer)
    raise InputError(f"unit must be 'chars', 'words' or 'tokens', not {unit!r}.")


class _Splitter:
    """Cuts one text into chunks."""

    def __init__(self, text: str, size: int, overlap: int, unit: Unit) -> None:
        self._text = text
        self._size = size
        self._overlap = overlap
        self._unit = unit
        self._fences = FencedBlocks(text)

    def split(self, code: bool | None) -> list[Chunk]:
        text = self._text
        size = self._size
        visible = _LAST_VISIBLE(text)
        if visible is None:
            return []
        text_end = visible.end()
        find_break = self._choose_breaks(code)
        forward = self._unit.forward
        # Cut short, a text can take more tokens than it did as part of a longer one.
        must_recount = isinstance(self._unit, Tokens)

        chunks = []
        start = end = 0
        while end < text_end:
            first = end  # the first character that no chunk holds yet
            while text[first].isspace():
                first += 1
            if self._overlap and end:
                start = self._overlap_start(start, end, first)
            else:
                start = first
            limit = forward(start, size)
            while True:
                if limit <= first:  # The overlap leaves no room for anything new.
                    if start == first:
                        raise InputError(f"{text[first]!r} alone takes over {size} tokens. Use a larger size.")
                    start = first
                    limit = forward(first, size)
                    continue
                if limit >= text_end:
                    piece = text[start:text_end]
                else:
                    piece = text[start : find_break(first, limit)].rstrip()
                end = start + len(piece)
                if not must_recount or self._fits(start, end):
                    break
                limit = end - 1
            chunks.append(_new_tuple(Chunk, (piece, start, end)))
        return chunks

    def _choose_breaks(self, code: bool | None) -> Callable[[int, int], int]:
        breaks = Breaks(self._text, self._fences, self._fits)
        if code is None:
            code = not self._fences.spans and looks_like_code(self._text)
        if code:
            return breaks.in_code
        if self._fences.spans:
            return breaks.around_fences
        return breaks.in_prose

    def _fits(self, start: int, end: int) -> bool:
        if isinstance(self._unit, Tokens):
            return self._unit.count(start, end) <= self._size
        return self._unit.forward(start, self._size) >= end

    def _overlap_start(self, start: int, end: int, first: int) -> int:
        """Where the chunk after text[start:end] begins: at the start of a word, unless a word was cut."""
        text = self._text
        earliest = max(self._unit.back(start, end, self._overlap), start + 1)
        # Give up overlap rather than cut a word or a fenced block that fits in a chunk.
        if isinstance(self._unit, Characters):
            word = word_pattern().match(text, first, first + self._size + 1)
            if word and len(word[0]) <= self._size:
                earliest = max(earliest, word.end() - self._size)
        block = self._fences.around(first + 1)
        if block and block[0] == first and not self._fits(earliest, block[1]):
            return first
        block = self._fences.around(earliest)
        if block and block[1] <= end:
            earliest = block[1]  # The end of a block, without its opening fence, would read as the start of one.

        if earliest >= end:
            return first
        if has_unspaced_script(text[earliest]):
            return earliest
        found = _WORD_START(text, earliest, end)
        if found is None and end == first:
            found = _VISIBLE(text, earliest, end)
        if found is None:
            return first
        return found.start()
