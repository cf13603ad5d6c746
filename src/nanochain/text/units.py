"""The three ways to measure a chunk: characters, words and tokens."""

import operator
import re
from typing import Protocol

from nanochain.errors import InputError, NanochainError
from nanochain.text.counting import WORD, word_pattern


class Ruler(Protocol):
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
        words = re.compile(rf"(?:\s*+{WORD}){{0,{min(count, len(self._text))}}}+").match(self._text, start)
        return words.end() if words else start

    def back(self, start: int, end: int, count: int) -> int:
        return list(word_pattern().finditer(self._text, start, end))[-count:][0].start()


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
        while len(tokens := self._encode(start, start + span)) <= count:
            if start + span >= len(self._text):
                return len(self._text)
            span *= 2
        return start + self._length(tokens[:count])

    def back(self, start: int, end: int, count: int) -> int:
        return end - self._length(self._encode(start, end)[-count:])

    def count(self, start: int, end: int) -> int:
        return len(self._encode(start, end))

    def _encode(self, start: int, end: int) -> list[int]:
        return self._encoding.encode_ordinary(self._text[start:end])

    def _length(self, tokens: list[int]) -> int:
        """How many whole characters the tokens hold: one character can take several tokens."""
        return len(self._encoding.decode(tokens, errors="ignore"))
