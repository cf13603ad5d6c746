"""The three ways to measure a chunk: characters, words and tokens."""

import operator
import re
from typing import Protocol

from nanochain.errors import InputError, NanochainError
from nanochain.text.counting import WORD, word_pattern


class Unit(Protocol):
    """Measures distances in one text."""

    def forward(self, start: int, count: int, /) -> int:
        """The offset `count` units after `start`. It may lie past the end of the text."""

    def back(self, start: int, end: int, count: int) -> int:
        """The offset `count` units before `end`. It may lie before `start`."""


class Characters:
    forward = staticmethod(operator.add)

    def back(self, start: int, end: int, count: int) -> int:
        return end - count


class Words:
    def __init__(self, text: str) -> None:
        self._text = text

    def forward(self, start: int, count: int) -> int:
        count = min(count, len(self._text))
        words = re.compile(rf"(?:\s*+{WORD}){{0,{count}}}+").match(self._text, start)
        assert words is not None  # The pattern also matches no words at all.
        return words.end()

    def back(self, start: int, end: int, count: int) -> int:
        words = list(word_pattern().finditer(self._text, start, end))
        return words[max(0, len(words) - count)].start()


class Tokens:
    def __init__(self, text: str, tokenizer: str) -> None:
        import tiktoken

        self._text = text
        try:
            self._encoding = tiktoken.get_encoding(tokenizer)
        except ValueError as error:
            known = ", ".join(tiktoken.list_encoding_names())
            raise InputError(f"Cannot load the tokenizer {tokenizer!r}. Choose from: {known}.") from error
        except OSError as error:
            raise NanochainError(
                f"tiktoken could not download its {tokenizer} table. Connect once, point TIKTOKEN_CACHE_DIR "
                "at a copy, or split with unit='words'."
            ) from error

    def forward(self, start: int, count: int) -> int:
        span = 6 * count
        while True:
            tokens = self._encode(start, start + span)
            if len(tokens) > count:
                return start + self._length(tokens[:count])
            if start + span >= len(self._text):
                return len(self._text)
            span *= 2

    def back(self, start: int, end: int, count: int) -> int:
        return end - self._length(self._encode(start, end)[-count:])

    def count(self, start: int, end: int) -> int:
        return len(self._encode(start, end))

    def _encode(self, start: int, end: int) -> list[int]:
        return self._encoding.encode_ordinary(self._text[start:end])

    def _length(self, tokens: list[int]) -> int:
        """How many whole characters the tokens hold: one character can take several tokens."""
        return len(self._encoding.decode(tokens, errors="ignore"))
