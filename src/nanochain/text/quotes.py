"""Quotations: the sentences and table rows that a text offers, and finding a copy of one in it."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

from nanochain.text.figures import figures_in, stated_scales
from nanochain.text.splitting import split_sentences

Span = tuple[int, int]

LONGEST_HEADING_CHARS = 120
SHORTEST_WRAPPED_CHARS = 40
HEADER_LINES = 3
SHORT_QUOTE_CHARS = 12  # So few letters may turn up inside other words by chance.

_LINE = re.compile(r"^[^\S\n]*(.*\S|)", re.MULTILINE)
_CELL_BAR = re.compile(r"(?:^| )\|(?: |$)")
_LABELLED_CELL = re.compile(r"\| [^|]+: \S")  # As in "Item: Helmet | Price: £45"
_FIGURE_CELL = re.compile(r"[-–—$€£¥()%\d,.]+")
_DATE_AT_END = re.compile(r"\w \d\d?, \d{4}$")
_FOOTNOTE = re.compile(r"\^\S+")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")

# What a faithful copy may add or drop: spacing, a table's bars, emphasis, and the hyphen of a word that was wrapped.
_PIECE = re.compile(r"([^\s|*_`\u00ad\u200b-\u200f\ufeff]+)")
_WORD_HYPHEN = re.compile(r"-(?=[^\W\d]|$)(?<=[^\W\d]-)")
_ALIKE = str.maketrans(dict.fromkeys('‘’‚“”„«»"', "'") | dict.fromkeys("‐‑‒–—−", "-") | {"⟦": "[", "⟧": "]"})
_OMISSION = re.compile(r"\[?(?:…|\.{3})\]?")
_INSIDE_WORD = re.compile(r"(?<=[A-Za-z])[a-z]")
_INSIDE_NUMBER = re.compile(r"(?<=\d)[.,]?\d|(?<=\d[.,])\d")


class Sentence(NamedTuple):
    """A sentence or a table row, word for word.

    Attributes:
        text: Its text, with any line breaks.
        start: Its position in the whole text.
        label: For a row of figures, the words before them. Otherwise empty.
        header: For a row, the lines above it that give its unit and say what its columns are.
    """

    text: str
    start: int
    label: str = ""
    header: "tuple[Sentence, ...]" = ()

    @property
    def end(self) -> int:
        """The position after its last character."""
        return self.start + len(self.text)


def quotable_sentences(text: str) -> list[Sentence]:
    """The sentences and table rows of a text. A question, or a line such as "Fees:", goes with what follows it."""
    found: list[Sentence] = []
    unit: list[Sentence] = []
    header: list[Sentence] = []
    follows_row = False
    for start, end in _unwrapped_lines(text):
        line = text[start:end]
        is_row = _is_row(line)
        if is_row:
            row = Sentence(line, start, _row_label(line))
            continues_header = follows_row and header[-1:] == found[-1:] and len(header) < HEADER_LINES
            if (not follows_row or found[-1].label) and _names_columns(line):
                header = [row]
            elif continues_header and _YEAR.search(line) and _names_columns(line):
                header.append(row)
            elif not _LABELLED_CELL.search(line):
                row = row._replace(header=(*unit, *header))
            if header[-1:] == [row] and stated_scales(line):
                unit = []
            found.append(row)
        else:
            if line.endswith("."):  # Prose ends a table. A section's title, such as "Current assets", does not.
                header = []
            elif len(line) < LONGEST_HEADING_CHARS and stated_scales(line):
                unit = [Sentence(line, start)]
            for sentence in split_sentences(line):
                first = found.pop().start if found and _leads_in(found[-1]) else start + sentence.start
                found.append(Sentence(text[first : start + sentence.end], first))
        follows_row = is_row
    return found


def _leads_in(sentence: Sentence) -> bool:
    return sentence.text.endswith(("?", "？", "؟", ":", "：")) and len(sentence.text) < LONGEST_HEADING_CHARS


def _unwrapped_lines(text: str) -> Iterator[Span]:
    """The lines that are not blank, with those that were only wrapped at the margin joined up again."""
    lines = list(_LINE.finditer(text))
    margin = max(0.7 * max(len(line[1]) for line in lines), SHORTEST_WRAPPED_CHARS)
    start = None
    for line, following in zip(lines, [*(line[1] for line in lines[1:]), ""], strict=True):
        if line[1] and start is None:
            start = line.start(1)
        if start is not None and not _is_wrapped(line[1], following, margin):
            yield start, line.end(1)
            start = None


def _is_wrapped(line: str, following: str, margin: float) -> bool:
    if not following or line.startswith("#") or _is_row(line) or _is_row(following):
        return False
    return following[0].islower() or (len(line) > margin and following[0] not in "#-*•")


def _is_row(line: str) -> bool:
    is_years = len(line) < LONGEST_HEADING_CHARS and len(_YEAR.findall(line)) == len(line.split()) > 1
    return is_years or bool(_CELL_BAR.search(line) or _row_label(line))


def _row_label(line: str) -> str:
    """What comes before the figures, if the line ends in two or more."""
    if line.endswith((".", ",")) or _DATE_AT_END.search(line[-12:]):
        return ""
    words = line.replace("|", " ").split()
    figures = 0
    while words and _FIGURE_CELL.fullmatch(words[-1]):
        figures += any(character.isdigit() for character in words.pop())
    return " ".join(words) if figures >= 2 else ""


def _names_columns(row: str) -> bool:
    """Whether a row has words, dates or years where the others have amounts."""
    cells = _FOOTNOTE.sub("", row.split("|", 1)[-1])
    if _LABELLED_CELL.search(row) or not any(character.isalnum() for character in cells):
        return False
    numbers = [figure for figure in figures_in(cells) if figure.values and not _YEAR.fullmatch(figure.digits)]
    has_names = _YEAR.search(cells) or (any(character.isalpha() for character in cells) and not _row_label(row))
    return bool(has_names) and all(figure.is_plain and figure.parts[0] <= 31 for figure in numbers)


class QuoteFinder:
    """Finds quotations in one text. Letter case, spacing, and the style of quotation marks and dashes do not count.

    Args:
        text: The text to search.
    """

    def __init__(self, text: str) -> None:
        self.text = text

    def find(self, quote: str) -> list[Span]:
        """Where the quotation is: a start and an end for each of its parts, which "…" separates. Empty if absent."""
        if whole := self._find_part(quote.strip(), 0):
            return [whole]
        spans: list[Span] = []
        for part in filter(None, (part.strip(" \n\"'“”.,;") for part in _OMISSION.split(quote))):
            span = self._find_part(part, spans[-1][1] if spans else 0)
            if span is None:
                return []
            spans.append(span)
        return spans

    def _find_part(self, part: str, earliest: int) -> Span | None:
        start = self.text.find(part, earliest)
        if part and start >= 0 and self._is_whole(start, start + len(part)):
            return start, start + len(part)

        wanted = "".join(map(_comparable, _PIECE.findall(part)))
        compared = self._compared[0]
        found = compared.find(wanted)
        while wanted and found >= 0:
            start, end = self._position(found), self._position(found + len(wanted) - 1) + 1
            if start >= earliest and self._is_whole(start, end):
                return start, end
            found = compared.find(wanted, found + 1)
        return None

    def _is_whole(self, start: int, end: int) -> bool:
        """Whether the span cuts no number, as "5 days" would in "45 days", nor a word if it is short."""
        cuts = [_INSIDE_NUMBER] if end - start > SHORT_QUOTE_CHARS else [_INSIDE_NUMBER, _INSIDE_WORD]
        return not any(cut.match(self.text, start) or cut.match(self.text, end) for cut in cuts)

    @cached_property
    def _compared(self) -> tuple[str, list[int], list[int]]:
        """The text's comparable form, where each piece starts in that, and where the text's gaps and pieces end."""
        parts = _PIECE.split(self.text)  # Gaps and pieces, in turn
        pieces = list(map(_comparable, parts[1::2]))
        return "".join(pieces), list(accumulate(map(len, pieces), initial=0)), list(accumulate(map(len, parts)))

    def _position(self, compared: int) -> int:
        """The position in the text of a character of its comparable form."""
        _, starts, ends = self._compared
        number = bisect_right(starts, compared) - 1
        start, end = ends[2 * number : 2 * number + 2]
        within = compared - starts[number]
        cuts = range(start + 1, end + 1)
        return start + bisect_right(cuts, within, key=lambda cut: len(_comparable(self.text[start:cut])))


@lru_cache(maxsize=8192)
def _comparable(piece: str) -> str:
    return _WORD_HYPHEN.sub("", unicodedata.normalize("NFKD", piece).translate(_ALIKE).casefold())
