"""Choosing the piece of a text to show when there is no room for all of it."""

import re
from bisect import bisect_right

from nanochain.search.keywords import language_of, terms_of
from nanochain.search.outline import table_header

GAP = "[…]"
PAGE_TOP_CHARS = 250

_WORD = re.compile(r"\S{1,20}")  # A script without spaces is taken in short runs.


def excerpt(text: str, start: int, end: int, chars: int, keep_top: bool) -> tuple[str, int, int]:
    """Widen a span to whole lines, and choose the earlier lines without which it cannot be understood.

    Args:
        text: A page, or the text around the span.
        start: Where the span starts.
        end: Where it ends. It is at most `chars` long.
        chars: The most characters in the result.
        keep_top: Whether the text's first lines matter, as those of a page do: they hold its title and units.

    Returns:
        The earlier lines, each group followed by a `GAP`, and the start and end of the wider span.
    """
    spare = chars - (end - start)
    first, last = _widened(text, start, end, spare)
    groups = []
    if first and keep_top:
        groups.append(text[: min(PAGE_TOP_CHARS, spare // 2)].rpartition("\n")[0])
    # Making room for the header moves the first line, which may take the span into a table.
    first, _ = _widened(text, start, end, spare - len("".join(groups)))
    header = table_header(text, first) or table_header(text, start)
    if header and header not in "".join(groups):
        groups.append(header)
    head = "".join(f"{group}\n{GAP}\n" for group in groups if group)
    if len(head) > spare:
        head = f"{header}\n{GAP}\n" if header and len(header) + len(GAP) + 2 <= spare else ""
    first, last = _widened(text, start, end, spare - len(head))
    if header and header in text[first:last]:
        head = head.removesuffix(f"{header}\n{GAP}\n")
    return head, first, last


def best_window(text: str, query: str, chars: int) -> tuple[int, int]:
    """The span of at most `chars` that holds most of the query's words, or else the text's beginning."""
    language = language_of(text)
    wanted = set(terms_of(query, language))
    matches = []
    for word in _WORD.finditer(text if wanted else ""):
        terms = wanted.intersection(terms_of(word[0], language))
        if terms:
            matches.append((word.start(), word.end(), terms))

    ends = [end for _, end, _ in matches]
    best, span = (0, 0), (0, 0)
    for number, (start, _, _) in enumerate(matches):
        inside = matches[number : bisect_right(ends, start + chars)]
        if inside:
            end = inside[-1][1]
            merit = len(set().union(*(terms for _, _, terms in inside))), start - end
            if merit > best:
                best, span = merit, (start, end)

    # What a match says usually follows its words, so most of the spare room goes after them.
    start, end = span
    first = max(0, min(start - (chars - (end - start)) // 3, len(text) - chars))
    return _at_breaks(text, first, start, end, first + chars, " ")


def _widened(text: str, start: int, end: int, spare: int) -> tuple[int, int]:
    """What comes before a passage explains it best, so that gets most of the spare room."""
    chars = end - start + spare
    first = max(0, min(start - spare * 3 // 4, len(text) - chars))
    return _at_breaks(text, first, start, end, first + chars, "\n ")


def _at_breaks(text: str, first: int, start: int, end: int, last: int, breaks: str) -> tuple[int, int]:
    """Narrow `first:last` towards `start:end`, so that each edge is at the first kind of break that it can reach."""
    if first > 0:
        found = [text.find(mark, first - 1, start) for mark in breaks]
        first = next((position + 1 for position in found if position >= 0), first)
    if last < len(text):
        found = [text.rfind(mark, end, last + 1) for mark in breaks]
        last = next((position for position in found if position >= 0), last)
    return first, min(last, len(text))
