"""Choosing where a chunk ends.

Every search runs backwards from the size limit and stops at its first hit, so most text is never looked at.
"""

import re
import unicodedata

_HEADING = re.compile(r"#{1,6}[ \t]").match
_BLANK_LINE = re.compile(r"\n[ \t\r]*+\n").search
_STOP = r"""[.!?…।؟۔։።]["'”’»)\]]{0,2}"""
_NOT_ABBREVIATED = r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs|No)\.)(?<!\b(?:Mrs|Fig|e\.g|i\.e)\.)(?<!\n\d\.)"
SENTENCE_END = rf"{_STOP}{_NOT_ABBREVIATED}\s|[。！？။។][」』”’）]{{0,2}}+(?=[^。！？])"
# The greedy `.*` makes each pattern find its last match.
_LAST_BLANK_LINE = re.compile(r"(?s:.*)\n[ \t\r]*+\n").match
_LAST_LINE_ENDING_SENTENCE = re.compile(r"(?s:.*)\n(?:(?<=[.!?。！？]\n)|(?<=[.!?。！？]\r\n))").match
_LAST_SENTENCE = re.compile(f"(?s:.*)(?:{SENTENCE_END})").match
_LAST_GAP = re.compile(r"(?s:.*)[\s，、；\u200b\u0f0b](?<![\xa0\u202f])").match


def last_break(text: str, fresh: int, limit: int) -> int:
    """The best offset in (fresh, limit] at which to end a chunk, or 0 if only a word can be cut."""
    heading = text.rfind("#", fresh, limit + 3)
    if heading > 0 and (cut := _before_last_heading(text, fresh, heading)):
        return cut
    middle = (fresh + limit) // 2
    return (
        _after_paragraph(text, fresh, middle, limit)
        or _after_sentence_or_line(text, middle, limit)
        or _after_sentence_or_line(text, fresh + 1, limit)
        or _after_word(text, fresh, limit)
    )


def _before_last_heading(text: str, fresh: int, last_mark: int) -> int:
    cut = text.rfind("\n#", fresh, last_mark + 1)
    while cut > 0 and not _HEADING(text, cut + 1):
        cut = text.rfind("\n#", fresh, cut)
    return _above_headings(text, fresh, cut) if cut > 0 else 0


def _above_headings(text: str, fresh: int, cut: int) -> int:
    """Move a break above the headings just before it, which belong with what follows."""
    while cut > fresh:
        while text[cut - 1].isspace():
            cut -= 1
        line = text.rfind("\n", fresh, cut) + 1 or fresh
        if not _HEADING(text, line):
            return cut
        cut = line
    return 0


def _after_paragraph(text: str, fresh: int, middle: int, limit: int) -> int:
    if not (blank := _LAST_BLANK_LINE(text, fresh, limit + 2)):
        return 0
    cut = blank.end()
    # A short chunk is worth it only if that keeps the next paragraph whole.
    reach = cut + limit - fresh
    if cut < middle and reach < len(text) and not _BLANK_LINE(text, cut, reach + 2):
        return 0
    return _above_headings(text, fresh, cut)


def _after_sentence_or_line(text: str, low: int, limit: int) -> int:
    line = text.rfind("\n", low, limit + 1)
    if line > 0:
        if text.find(" | ", text.rfind("\n", low, line) + 1 or low, limit) > 0:
            return line  # A table's row is a unit, whatever sentences its cells hold.
        if found := _LAST_LINE_ENDING_SENTENCE(text, low, limit + 1):
            return found.end() - 1
    if found := _LAST_SENTENCE(text, low, limit + 1):
        return min(found.end(), limit)
    return max(line, 0)


def _after_word(text: str, fresh: int, limit: int) -> int:
    if text[limit].isspace():
        return limit
    found = _LAST_GAP(text, fresh, limit)
    return found.end() if found else 0


def between_characters(text: str, fresh: int, limit: int) -> int:
    """The last offset up to `limit` that parts no letter from its accent, and no joined emoji."""
    for cut in range(limit, max(fresh, limit - 16), -1):
        if unicodedata.category(text[cut])[0] != "M" and "\u200d" not in text[cut - 1 : cut + 1]:
            return cut
    return limit
