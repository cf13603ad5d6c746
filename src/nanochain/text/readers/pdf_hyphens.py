"""Words that a PDF breaks over two lines."""

import re

_LINE_END_HYPHEN = "\ufffe"  # PDFium's mark where it joined two lines
_HYPHEN_AND_TAIL = re.compile(r"\ufffe(\w*)")
_LAST_WORD = re.compile(r"\w*\Z")
_COMPOUND_TAIL = re.compile(r"-(?=(\w+))")


def join_broken_words(texts: list[str]) -> list[str]:
    """Drop the hyphen of "gar-den", but not of "non-GAAP", or of a pair that is hyphenated elsewhere."""
    if not any(_LINE_END_HYPHEN in text for text in texts):
        return texts
    compounds = {_pair(match) for text in texts for match in _COMPOUND_TAIL.finditer(text)}

    def join(match: re.Match[str]) -> str:
        head, tail = _head(match), match[1]
        one_word = tail[:1].islower() or (head.isupper() and tail[:1].isupper())
        return tail if one_word and _pair(match) not in compounds else "-" + tail

    return [_HYPHEN_AND_TAIL.sub(join, text) for text in texts]


def _head(hyphen: re.Match[str]) -> str:
    word = _LAST_WORD.search(hyphen.string, max(0, hyphen.start() - 30), hyphen.start())
    return word[0] if word else ""


def _pair(hyphen: re.Match[str]) -> tuple[str, str]:
    return _head(hyphen).lower(), hyphen[1].lower()
