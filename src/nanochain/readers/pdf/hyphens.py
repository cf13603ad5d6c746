"""Words that a PDF breaks over two lines: "gar-den" loses its hyphen, and "long-term" keeps it."""

import re
from collections import Counter

LINE_END_HYPHEN = "\ufffe"  # PDFium's mark for a hyphen at the end of a line
PROBABLY_TYPED_HYPHEN = "\ufdd0"  # the same, in a file from a program that seldom breaks words

_HYPHEN_AND_TAIL = re.compile(LINE_END_HYPHEN + r"([^\W_]*)")
_LAST_WORD = re.compile(r"[\w-]*\Z")
_WORD = re.compile(r"\w+(?:-\w+)*")

# The last resort, for a word that the document has nowhere else. These hardly ever start or end an unbroken word.
_COMPOUND_HEADS = {"all", "cross", "full", "half", "high", "long", "non", "quasi", "self", "short", "third", "well"}
_COMPOUND_TAILS = {"based", "driven", "free", "known", "level", "owned", "related", "scale", "specific", "term"}
_ENDINGS = {"er", "est", "ing", "ish", "ly", "ness", "es", "sense"}


def join_broken_words(pages: list[str]) -> list[str]:
    """Decide on each hyphen at a line's end, by how the rest of the document spells its words."""
    are_typed = any(PROBABLY_TYPED_HYPHEN in page for page in pages)
    pages = [page.replace(PROBABLY_TYPED_HYPHEN, LINE_END_HYPHEN) for page in pages]
    if not any(LINE_END_HYPHEN in page for page in pages):
        return pages
    speller = _Speller(pages, are_typed)

    def join(match: re.Match[str]) -> str:
        if speller.is_one_word(_head(match), match[1]):
            return match[1]
        return "-" + match[1]

    return [_HYPHEN_AND_TAIL.sub(join, page) for page in pages]


class _Speller:
    def __init__(self, pages: list[str], are_typed: bool) -> None:
        tokens: set[str] = set()
        for page in pages:
            tokens.update(page.split())
        unbroken = " ".join(token for token in tokens if LINE_END_HYPHEN not in token)
        self._words: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        for word in set(_WORD.findall(unbroken.lower())):
            parts = word.split("-")
            self._words.update(parts)
            if len(parts) > 1:
                self._pairs.update(zip(parts, parts[1:], strict=False))  # noqa: RUF007
        self._heads = {head for head, _ in self._pairs}
        breaks = [(_head(match), match[1]) for page in pages for match in _HYPHEN_AND_TAIL.finditer(page)]
        verdicts = Counter(self._as_spelt_elsewhere(head, tail) for head, tail in breaks)
        breaks_words = verdicts[True] > 0 and 10 * verdicts[True] >= verdicts[False]
        has_shown_it = verdicts[False] > 1 or len(self._words) > 1000
        self._keeps_words_whole = not breaks_words and (are_typed or has_shown_it)

    def is_one_word(self, head: str, tail: str) -> bool:
        is_one_case = tail[:1].islower() or (head.isupper() and tail[:1].isupper())
        if not is_one_case or not head[-1:].isalpha():
            return False
        verdict = self._as_spelt_elsewhere(head, tail)
        if verdict is not None:
            return verdict
        head = head.rpartition("-")[2].lower()
        tail = tail.lower()
        if tail in _ENDINGS:
            return True
        if len(head) == 1 or head in _COMPOUND_HEADS or tail in _COMPOUND_TAILS:
            return False
        if self._keeps_words_whole:
            return False
        are_both_words = head in self._words and tail in self._words
        return not (are_both_words and len(tail) > 3 and (head in self._heads or len(head) > 3))

    def _as_spelt_elsewhere(self, head: str, tail: str) -> bool | None:
        """True if the document has them as one word, False if with a hyphen, None if it has neither."""
        head = head.rpartition("-")[2].lower()
        tail = tail.lower()
        if (head, tail) in self._pairs:
            return False
        if head + tail in self._words:
            return True
        return None


def _head(hyphen: re.Match[str]) -> str:
    word = _LAST_WORD.search(hyphen.string, max(0, hyphen.start() - 30), hyphen.start())
    return word[0] if word else ""
