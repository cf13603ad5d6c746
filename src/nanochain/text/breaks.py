"""Choosing where a chunk ends.

Headings and paragraphs are found in one pass each. Sentences and words are sought backwards from the size limit,
so most of them are never looked at.
"""

import re
import unicodedata
from bisect import bisect_right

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
# A table's row is a unit, whatever sentences its cells hold: cut after the last one, or else before it.
_LAST_ROW = re.compile(r"(?s)(?>.*\|)(?:[^\n]*+\n)|.*\n(?=[^\n]*\|)").match
_LAST_GAP = re.compile(r"(?s).*[\s，、；\u200b\u0f0b](?<![\xa0\u202f])").match


class Breaks:
    """The places where one text may be cut, asked for from its start to its end."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._has_tables = "|" in text
        headings = list(filter(None, [_FIRST_HEADINGS.match(text)]))
        if "#" in text:
            headings += _LATER_HEADINGS.finditer(text, headings[0].end() if headings else 0)
        self._sections = [0, *map(re.Match.start, headings)] if headings else []
        self._bodies = [0, *map(re.Match.end, headings)]
        # Found as they are needed, so that each stretch of text is fetched from memory only once.
        self._gaps = map(re.Match.start, _BLANK_LINES.finditer(text))
        self._gap = self._next_gap = 0

    def last(self, fresh: int, limit: int) -> int:
        """The best offset in (fresh, limit] at which to end a chunk. `limit` is short of the text's end."""
        low = fresh
        if self._sections:
            section = bisect_right(self._sections, limit) - 1
            if self._sections[section] > fresh:
                return self._sections[section]
            if fresh < self._bodies[section] < limit:
                low = self._bodies[section]  # A heading stays with the text below it.
        gap, following = self._gap, self._next_gap
        while following <= limit:
            gap, following = following, next(self._gaps, len(self._text))
            self._gap, self._next_gap = gap, following
        middle = (low + limit + 1) // 2
        if not low < gap <= limit:
            gap = 0
        # A short chunk is worth it only if that keeps the next paragraph whole.
        elif gap >= middle or following - gap - 2 <= limit - fresh:
            return gap
        return (
            self._after_sentence(middle, limit)
            or max(gap, self._after_sentence(low + 1, min(middle + 3, limit)))
            or max(0, self._text.rfind("\n", low + 1, limit + 1))
            or self._after_word(fresh, limit)
        )

    def _after_sentence(self, low: int, limit: int) -> int:
        text = self._text
        if self._has_tables and text.find("|", low, limit) > 0 and (row := _LAST_ROW(text, low, limit + 1)):
            return row.end() - 1
        found = _LAST_SENTENCE(text, low - 1, limit + 1)
        return found.end() - 1 if found else 0

    def _after_word(self, fresh: int, limit: int) -> int:
        text = self._text
        if found := _LAST_GAP(text, fresh, limit + 1):
            return min(found.end(), limit)
        # Not even one word fits. Part no letter from its accent, and no joined emoji.
        for cut in range(limit, max(fresh, limit - 16), -1):
            if unicodedata.category(text[cut])[0] != "M" and "\u200d" not in text[cut - 1 : cut + 1]:
                return cut
        return limit
