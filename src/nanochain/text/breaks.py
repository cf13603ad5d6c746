"""Choosing where a chunk ends.

Headings and paragraphs are found in one pass each. Sentences and words are searched for backwards from the size
limit, so most of them are never looked at.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable

from nanochain.text.code_blocks import FencedBlocks, last_code_break

_HEADINGS = r"(?:#{1,6}[ \t][^\n]*+\s*+)++"
_FIRST_HEADINGS = re.compile(rf"\s*+{_HEADINGS}")
_LATER_HEADINGS = re.compile(rf"\n{_HEADINGS}")
_BLANK_LINES = re.compile(r"\n[ \t\r]*+\n\s*+")

_CLOSERS = r"""["'”’»)\]]{0,2}+"""
_NOT_ABBREVIATED = r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs|No)\.)(?<!\b(?:Mrs|Fig|e\.g|i\.e)\.)(?<!\n\d\.)"
_FULL_STOP = rf"\.(?={_CLOSERS}\s){_NOT_ABBREVIATED}{_CLOSERS}"
_OTHER_STOP = rf"[!?…।؟۔։።]{_CLOSERS}(?=\s)|[。！？။។][」』”’）]{{0,2}}+(?=[^。！？])"
SENTENCE_END = f"{_FULL_STOP}|{_OTHER_STOP}"

# The greedy `.*` finds a pattern's last match, and does so fastest when one fixed character follows it.
# A sentence that ends its line comes first, as in a PDF that is all that marks the end of a paragraph.
# Each match takes one character more than the sentence.
_LAST_SENTENCE = re.compile(
    rf"(?s).*\n(?<=[.!?。！？\r]\n)(?<![^.!?。！？]\r\n)|.*{_FULL_STOP}.|.*(?:{_OTHER_STOP})."
).match
# A table's row stays whole, whatever sentences its cells hold: cut after the last row, or else before it.
_LAST_ROW = re.compile(r"(?s)(?>.*\|)(?:[^\n]*+\n)|.*\n(?=[^\n]*\|)").match
_LAST_SPACE = re.compile(r"(?s).*[\s，、；\u200b\u0f0b](?<![\xa0\u202f])").match


class Breaks:
    """Finds the best place for each cut in one text. The cuts must be asked for in order.

    Each public method takes `first`, the first offset that no chunk holds yet, and `limit`, where the chunk is
    full. It returns an offset after `first` and at most `limit`, which is before the end of the text.
    """

    def __init__(self, text: str, fences: FencedBlocks, fits: Callable[[int, int], bool]) -> None:
        self._text = text
        self._fences = fences
        self._fits = fits
        self._has_tables = "|" in text
        headings = _find_headings(text)
        if fences.spans:
            headings = [heading for heading in headings if not fences.around(heading.start())]
        self._heading_starts = [0, *map(re.Match.start, headings)]
        self._heading_ends = [0, *map(re.Match.end, headings)]
        self._has_headings = bool(headings)
        # Found as they are needed, so that each stretch of text is fetched from memory only once.
        self._paragraph_ends = map(re.Match.start, _BLANK_LINES.finditer(text))
        self._paragraph_end = 0
        self._next_paragraph_end = 0

    def in_code(self, first: int, limit: int) -> int:
        """Cut before a definition, or else at a line or a word."""
        return last_code_break(self._text, first, limit) or self._after_word(first, limit)

    def around_fences(self, first: int, limit: int) -> int:
        """Cut as in prose, but not inside a fenced block that fits in a chunk."""
        cut = self.in_prose(first, limit)
        block = self._fences.around(cut)
        if block is None:
            return cut
        start, end = block
        if end <= limit:
            return end
        if start > first and self._fits(start, end):
            return start
        return last_code_break(self._text, max(first, start), limit) or cut

    def in_prose(self, first: int, limit: int) -> int:
        """Cut before a heading, or else after a paragraph, a table row or sentence, a line or a word."""
        low = first
        if self._has_headings:
            heading = bisect_right(self._heading_starts, limit) - 1
            if self._heading_starts[heading] > first:
                return self._heading_starts[heading]
            if first < self._heading_ends[heading] < limit:
                low = self._heading_ends[heading]  # A heading stays with the text below it.

        while self._next_paragraph_end <= limit:
            self._paragraph_end = self._next_paragraph_end
            self._next_paragraph_end = next(self._paragraph_ends, len(self._text))
        paragraph_end = self._paragraph_end
        middle = (low + limit + 1) // 2
        if not low < paragraph_end <= limit:
            paragraph_end = 0
        elif paragraph_end >= middle:
            return paragraph_end
        elif self._next_paragraph_end - paragraph_end - 2 <= limit - first:
            return paragraph_end  # A short chunk is worth it if that keeps the next paragraph whole.

        return (
            self._after_sentence(middle, limit)
            or max(paragraph_end, self._after_sentence(low + 1, min(middle + 3, limit)))
            or max(0, self._text.rfind("\n", low + 1, limit + 1))
            or self._after_word(first, limit)
        )

    def _after_sentence(self, low: int, limit: int) -> int:
        """The end of the last table row or sentence, or 0 if there is none."""
        text = self._text
        found = None
        if self._has_tables and text.find("|", low, limit) > 0:
            found = _LAST_ROW(text, low, limit + 1)
        if found is None:
            found = _LAST_SENTENCE(text, low - 1, limit + 1)
        if found is None:
            return 0
        return found.end() - 1

    def _after_word(self, first: int, limit: int) -> int:
        text = self._text
        space = _LAST_SPACE(text, first, limit + 1)
        if space:
            return min(space.end(), limit)
        # Not even one word fits. Keep a letter with its accents, and a joined emoji whole.
        for cut in range(limit, max(first, limit - 16), -1):
            is_accent = unicodedata.category(text[cut]).startswith("M")
            if not is_accent and "\u200d" not in text[cut - 1 : cut + 1]:
                return cut
        return limit


def _find_headings(text: str) -> list[re.Match[str]]:
    """Each run of Markdown headings, with the whitespace after it."""
    if "#" not in text:
        return []
    opening = _FIRST_HEADINGS.match(text)
    if opening is None:
        return list(_LATER_HEADINGS.finditer(text))
    return [opening, *_LATER_HEADINGS.finditer(text, opening.end())]
