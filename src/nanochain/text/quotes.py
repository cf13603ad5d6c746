"""Finding a quotation in a text, however either is spaced, wrapped or punctuated by its typesetter."""

import re
import unicodedata
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

Span = tuple[int, int]

# What a faithful copy may add or drop: spacing, a table's bars, emphasis, and the hyphen of a word that was wrapped.
_PIECE = re.compile(r"[^\s|*_`\u00ad\u200b-\u200f\ufeff]+")
_WORD_HYPHEN = re.compile(r"-(?=[^\W\d]|$)(?<=[^\W\d]-)")
_ALIKE = str.maketrans(dict.fromkeys('‘’‚“”„«»"', "'") | dict.fromkeys("‐‑‒–—−", "-"))
_OMISSION = re.compile(r"\[?(?:…|\.{3})\]?")
_INSIDE_NUMBER = re.compile(r"(?<=\d)[.,]?\d|(?<=\d[.,])\d")


class QuoteFinder:
    """Finds quotations in one text. Letter case, spacing, and the style of quotation marks and dashes do not count.

    Args:
        text: The text to search.
    """

    def __init__(self, text: str) -> None:
        self.text = text

    def find(self, quote: str) -> list[Span]:
        """Where the quotation is: a start and an end for each of its parts, which "…" separates. Empty if absent."""
        whole = self._find_part(quote, 0)
        if whole is not None:
            return [whole]
        spans: list[Span] = []
        position = 0
        for part in _OMISSION.split(quote):
            part = part.strip(" \n\"'“”.,;")
            if not part:
                continue
            span = self._find_part(part, position)
            if span is None:
                return []
            spans.append(span)
            position = span[1]
        return spans

    def _find_part(self, part: str, earliest: int) -> Span | None:
        if not part.strip():
            return None
        start = self.text.find(part.strip(), earliest)
        if start >= 0 and self._is_whole(start, start + len(part.strip())):
            return start, start + len(part.strip())

        wanted = "".join(map(_comparable, _PIECE.findall(part)))
        found = self._compared.find(wanted)
        while wanted and found >= 0:
            start, end = self._position(found), self._position(found + len(wanted) - 1) + 1
            if start >= earliest and self._is_whole(start, end):
                return start, end
            found = self._compared.find(wanted, found + 1)
        return None

    def _is_whole(self, start: int, end: int) -> bool:
        """Whether the span cuts no number in two, as "5 days" would in "45 days"."""
        return not _INSIDE_NUMBER.match(self.text, start) and not _INSIDE_NUMBER.match(self.text, end)

    @cached_property
    def _pieces(self) -> list[re.Match[str]]:
        return list(_PIECE.finditer(self.text))

    @cached_property
    def _compared_pieces(self) -> list[str]:
        return [_comparable(piece[0]) for piece in self._pieces]

    @cached_property
    def _compared(self) -> str:
        return "".join(self._compared_pieces)

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate(map(len, self._compared_pieces), initial=0))

    def _position(self, compared: int) -> int:
        """The position in the text of a character of its comparable form."""
        number = bisect_right(self._offsets, compared) - 1
        piece = self._pieces[number]
        within = compared - self._offsets[number]
        lengths = range(1, len(piece[0]) + 1)
        return piece.start() + bisect_right(lengths, within, key=lambda length: len(_comparable(piece[0][:length])))


def _comparable(piece: str) -> str:
    if piece.isascii() and piece.isalnum():
        return piece.lower()
    return _WORD_HYPHEN.sub("", unicodedata.normalize("NFKD", piece).translate(_ALIKE).casefold())
