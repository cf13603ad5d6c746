"""Text to chunks and to sentences, in any script."""

import operator
import re
import unicodedata
from bisect import bisect_left, bisect_right
from itertools import pairwise
from numbers import Integral
from typing import Literal, NamedTuple

from nanochain.errors import InputError, NanochainError, refuse_langchain
from nanochain.text.counting import WORD, has_unspaced_script, word_pattern

_VISIBLE = re.compile(r"\S").search
_LAST_VISIBLE = re.compile(r"(?s).*\S").match
_WORD_START = re.compile(r"(?<=\s)\S").search
_new_tuple = tuple.__new__  # twice as fast as calling a NamedTuple

_HEADINGS = r"(?:#{1,6}[ \t][^\n]*+\s*+)++"
_FIRST_HEADINGS = re.compile(rf"\s*+{_HEADINGS}")
_LATER_HEADINGS = re.compile(rf"\n{_HEADINGS}")
_BLANK_LINES = re.compile(r"\n[ \t\r]*+\n\s*+")

_CLOSERS = r"""["'”’»)\]]{0,2}+"""
_NOT_ABBREVIATED = r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs|No)\.)(?<!\b(?:Mrs|Fig|e\.g|i\.e)\.)(?<!\n\d\.)"
_FULL_STOP = rf"\.(?={_CLOSERS}\s){_NOT_ABBREVIATED}{_CLOSERS}"
_OTHER_STOP = rf"[!?…।؟۔։።]{_CLOSERS}(?=\s)|[。！？။។][」』”’）]{{0,2}}+(?=[^。！？])"
_SENTENCE_END = f"{_FULL_STOP}|{_OTHER_STOP}"

# The greedy `.*` finds a pattern's last match, and does so fastest when one fixed character follows it.
# A sentence that ends its line comes first, as in a PDF that is all that marks the end of a paragraph.
# Each match takes one character more than the sentence.
_LAST_SENTENCE = re.compile(
    rf"(?s).*\n(?<=[.!?。！？\r]\n)(?<![^.!?。！？]\r\n)|.*{_FULL_STOP}.|.*(?:{_OTHER_STOP})."
).match
# A table's row stays whole, whatever sentences its cells hold: cut after the last row, or else before it.
_LAST_ROW = re.compile(r"(?s)(?>.*\|)(?:[^\n]*+\n)|.*\n(?=[^\n]*\|)").match
_LAST_SPACE = re.compile(r"(?s).*[\s，、；\u200b\u0f0b](?<![\xa0\u202f])").match

_LIST_MARKER = r"(?:[-*•▪◦☐☒]|\(?(?:\d{1,3}|[a-z])[.)])[ \t]"
# A heading or a table row is a line of its own, and is not cut.
_WHOLE_LINE = r"^(?P<line>#{1,6}[ \t][^\n]*+|(?:[^\n|]*+(?<![^ \n])\|)[^\n]*+)"
_BOUNDARY = re.compile(
    rf"{_WHOLE_LINE}|(?P<stop>{_SENTENCE_END})|\n[ \t\r]*+\n|\n(?=[ \t]*+{_LIST_MARKER})|\Z", re.MULTILINE
)
_NEXT_WORD = re.compile(r"[ \t]*+\n?[ \t]*+(\w)")
_NUMBERING = re.compile(r"\s*+(?:#+ )?(?:\d{1,3}\.)*+(?:[a-z]\.)?")

_FENCE_LINE = re.compile(r"(?:[ \t>]*+(?P<fence>```+|~~~+))?(?P<rest>.*)")  # It matches any line.
_LINE = re.compile(r"\n(?P<blank>(?:[ \t\r]*+\n)*+)(?P<indent>[ \t]*+)")
# A line that belongs to the statement above it, and one that belongs to the definition below it.
_CONTINUATION = re.compile(r"[{})\]]|</|(?:end|else|elif|elsif|except|catch|finally|fi|done|esac)\b")
_PREAMBLE = re.compile(r"[ \t]*+(?:[@#*]|//|/\*|--|\[\w.*\][ \t\r]*\n|template\b)")
_DEFINITION = re.compile(r"\n(?=[acdefp])(?:export |pub |public |async )*+(?:def|class|function|func|fn) .*[:{]\r?\n")
_SAMPLE_CHARS = 3000  # in which a definition shows that a text is source code


class Chunk(NamedTuple):
    """A piece of a longer text.

    Attributes:
        text: The piece itself, equal to `whole[start:end]`.
        start: The offset of its first character.
        end: The offset after its last character.
    """

    text: str
    start: int
    end: int


def split_text(
    text: str,
    size: int,
    overlap: int = 0,
    *,
    unit: Literal["chars", "words", "tokens"] = "chars",
    tokenizer: str = "o200k_base",
    code: bool | None = None,
) -> list[Chunk]:
    """Cut a text into chunks, at headings, then paragraphs, sentences and words.

    Only whitespace between chunks is left out. A fenced code block that fits in a chunk is never cut.

    Args:
        text: The text to cut.
        size: The most units in a chunk.
        overlap: The most units that a chunk repeats from the one before.
        unit: What `size` and `overlap` count.
        tokenizer: The tiktoken encoding that counts for `unit="tokens"`.
        code: Whether the text is source code, to be cut at definitions. By default, True if it defines a function
            or a class near its start, outside a fenced block.

    Returns:
        The chunks in order. Each has `text`, `start` and `end`.

    Raises:
        InputError: If `size` is less than 1, or `overlap` is not less than `size`.
    """
    _check_sizes(text, "size", size, overlap)
    if unit not in ("chars", "words", "tokens"):
        raise InputError(f"unit must be 'chars', 'words' or 'tokens', not {unit!r}.")
    if unit == "tokens":
        return _Splitter(text, size, overlap, _Tokens(text, tokenizer)).split(code)
    return _Splitter(text, size, overlap, _Words(text) if unit == "words" else _Characters()).split(code)


def text_splitter(text: str, n_words: int = 500, overlap: int | None = None) -> list[str]:
    """Cut a text into windows of words, joined by single spaces. A text that fits is returned unchanged.

    Args:
        text: The text to cut.
        n_words: The most words in a window.
        overlap: How many words a window repeats from the one before. By default 50, or a tenth of `n_words` if
            that is less.

    Returns:
        The windows in order.

    Raises:
        InputError: If `n_words` is less than 1, or `overlap` is not less than `n_words`.
    """
    _check_sizes(text, "n_words", n_words, overlap or 0)
    if overlap is None:
        overlap = min(50, n_words // 10)
    words, gap = text.split(), " "
    if has_unspaced_script(text):
        words, gap = re.findall(rf"\s*+{WORD}", " ".join(words)), ""  # each with any space before it
    if len(words) <= n_words:
        return [text] if words else []
    firsts = range(0, len(words) - overlap, n_words - overlap)
    return [gap.join(words[first : first + n_words]).lstrip() for first in firsts]


def split_sentences(text: str) -> list[Chunk]:
    """Cut a text into sentences.

    A sentence ends at the full stop of any script, at a blank line, and before a list item. A heading or a table
    row counts as one sentence. A line that is merely wrapped does not end one.

    Args:
        text: The text to cut.

    Returns:
        The sentences without the whitespace around them. Each has `text`, `start` and `end`.
    """
    cuts = [0]
    for boundary in _BOUNDARY.finditer(text):
        if boundary["line"]:
            cuts.append(boundary.start())
        elif boundary["stop"] and _continues(text, cuts[-1], boundary):
            continue
        cuts.append(boundary.end())

    sentences = []
    for start, end in pairwise(cuts):
        if sentence := text[start:end].strip():
            first = text.index(sentence[0], start)
            sentences.append(Chunk(sentence, first, first + len(sentence)))
    return sentences


def _continues(text: str, start: int, stop: re.Match[str]) -> bool:
    """Whether a stop only ends a list number, or an abbreviation or quotation in mid-sentence."""
    if _NUMBERING.fullmatch(text, start, stop.end()):
        return True
    following = _NEXT_WORD.match(text, stop.end())
    if following is None or not following[1].islower():
        return False
    # Someone who writes no capitals starts the next sentence without one too. Georgian has none.
    opening = text[start : start + 80].lstrip()[:1]
    return not opening.islower()


def _check_sizes(text: object, name: str, size: int, overlap: int) -> None:
    if not isinstance(text, str):
        refuse_langchain(text)
        raise InputError(f"The text must be a str, not {type(text).__name__}. For a Document, pass its .text.")
    if not (isinstance(size, Integral) and isinstance(overlap, Integral) and 0 <= overlap < size):
        raise InputError(
            f"{name} must be a whole number of at least 1, and overlap one from 0 to less than {name}, "
            f"not {size!r} and {overlap!r}."
        )


class _Splitter:
    """Cuts one text into chunks.

    Headings and paragraphs are found in one pass each. Sentences and words are searched for backwards from the size
    limit, so most of them are never looked at.

    Each method that finds a cut takes `first`, the first offset that no chunk holds yet, and `limit`, where the chunk
    is full. It returns an offset after `first` and at most `limit`, which is before the end of the text.
    """

    def __init__(self, text: str, size: int, overlap: int, unit: "_Characters | _Words | _Tokens") -> None:
        self._text = text
        self._size = size
        self._overlap = overlap
        self._unit = unit
        self._has_tables = "|" in text
        self._fences = _fenced_blocks(text)
        headings = [heading for heading in _headings(text) if not self._fence_around(heading[0])]
        self._heading_starts = [start for start, _ in headings]
        self._heading_ends = [end for _, end in headings]
        # Found as they are needed, so that each stretch of text is fetched from memory only once.
        self._paragraph_ends = map(re.Match.start, _BLANK_LINES.finditer(text))
        self._paragraph_end = 0
        self._next_paragraph_end = 0

    def split(self, code: bool | None) -> list[Chunk]:
        text = self._text
        size = self._size
        visible = _LAST_VISIBLE(text)
        text_end = visible.end() if visible else 0
        find_cut = self._cut_around_fences if self._fences else self._cut_in_prose
        if code or (code is None and not self._fences and _DEFINITION.search("\n" + text[:_SAMPLE_CHARS])):
            find_cut = self._cut_in_code
        forward = self._unit.forward
        # Cut short, a text can take more tokens than it did as part of a longer one.
        must_recount = isinstance(self._unit, _Tokens)

        chunks = []
        start = end = 0
        while end < text_end:
            first = end  # the first character that no chunk holds yet
            while text[first].isspace():
                first += 1
            start = self._overlap_start(start, end, first) if self._overlap and end else first
            limit = forward(start, size)
            while True:
                if limit <= first:  # The overlap leaves no room for anything new.
                    if start == first:
                        raise InputError(f"{text[first]!r} alone takes over {size} tokens. Use a larger size.")
                    start = first
                    limit = forward(first, size)
                    continue
                if limit >= text_end:
                    piece = text[start:text_end]
                else:
                    piece = text[start : find_cut(first, limit)].rstrip()
                end = start + len(piece)
                if not must_recount or self._fits(start, end):
                    break
                limit = end - 1
            chunks.append(_new_tuple(Chunk, (piece, start, end)))
        return chunks

    def _fits(self, start: int, end: int) -> bool:
        if isinstance(self._unit, _Tokens):
            return len(self._unit.encode(start, end)) <= self._size
        return self._unit.forward(start, self._size) >= end

    def _fence_around(self, offset: int) -> tuple[int, int] | None:
        """The start and end of the fenced block that a cut at this offset would divide."""
        earlier = bisect_left(self._fences, (offset, 0))
        if earlier and offset < self._fences[earlier - 1][1]:
            return self._fences[earlier - 1]
        return None

    def _overlap_start(self, start: int, end: int, first: int) -> int:
        """Where the chunk after text[start:end] begins: at the start of a word, unless a word was cut."""
        text = self._text
        earliest = max(self._unit.back(start, end, self._overlap), start + 1)
        # Give up overlap rather than cut a word or a fenced block that fits in a chunk.
        if isinstance(self._unit, _Characters):
            word = word_pattern().match(text, first, first + self._size + 1)
            if word and len(word[0]) <= self._size:
                earliest = max(earliest, word.end() - self._size)
        block = self._fence_around(first + 1)
        if block and block[0] == first and not self._fits(earliest, block[1]):
            return first
        block = self._fence_around(earliest)
        if block and block[1] <= end:
            earliest = block[1]  # The end of a block, without its opening fence, would read as the start of one.

        if earliest >= end:
            return first
        if has_unspaced_script(text[earliest]):
            return earliest
        found = _WORD_START(text, earliest, end)
        if found is None and end == first:
            found = _VISIBLE(text, earliest, end)
        return found.start() if found else first

    def _cut_in_code(self, first: int, limit: int) -> int:
        """Cut before a definition, or else at a line or a word."""
        return _last_code_break(self._text, first, limit) or self._after_word(first, limit)

    def _cut_around_fences(self, first: int, limit: int) -> int:
        """Cut as in prose, but not inside a fenced block that fits in a chunk."""
        cut = self._cut_in_prose(first, limit)
        block = self._fence_around(cut)
        if block is None:
            return cut
        start, end = block
        if end <= limit:
            return end
        if start > first and self._fits(start, end):
            return start
        return _last_code_break(self._text, max(first, start), limit) or cut

    def _cut_in_prose(self, first: int, limit: int) -> int:
        """Cut before a heading, or else after a paragraph, a table row or sentence, a line or a word."""
        low = first
        if self._heading_starts and self._heading_starts[0] <= limit:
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
        found = found or _LAST_SENTENCE(text, low - 1, limit + 1)
        return found.end() - 1 if found else 0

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


def _headings(text: str) -> list[tuple[int, int]]:
    """The start and end of each run of Markdown headings, with the whitespace after it."""
    if "#" not in text:
        return []
    opening = _FIRST_HEADINGS.match(text)
    later = _LATER_HEADINGS.finditer(text, opening.end() if opening else 0)
    return [heading.span() for heading in [opening, *later] if heading]


def _fenced_blocks(text: str) -> list[tuple[int, int]]:
    """The start and end of each fenced code block of a Markdown text. A fence that is never closed opens none."""
    lines = {}
    for mark in "`~":  # Searching for one character is far faster than a pattern on a long text.
        position = text.find(mark)
        while position >= 0 and (line := _FENCE_LINE.match(text, text.rfind("\n", 0, position) + 1)):
            if line["fence"]:
                lines[line.start()] = line
            position = text.find(mark, line.end())

    blocks = []
    opening = None
    for _, line in sorted(lines.items()):
        if opening is None and "`" not in line["rest"]:
            opening = line
        elif opening and line["fence"].startswith(opening["fence"]) and not line["rest"].strip():
            blocks.append((opening.start("fence"), line.end("fence")))
            opening = None
    return blocks


def _last_code_break(text: str, first: int, limit: int) -> int:
    """The end of a line, after `first` and at most `limit`, where the least indented block begins. 0 if none does.

    Indentation decides, so any language works. A definition stays with its comments, decorators and closing bracket.
    """
    candidates = []
    line_start = first
    line = _LINE.match(text, max(first, text.find("\n", first, limit + 1)))
    while line:
        follows_blank = bool(line["blank"])
        has_preamble = not follows_blank and _PREAMBLE.match(text, line_start) is not None
        is_attached = has_preamble or _CONTINUATION.match(text, line.end()) is not None
        indent = len(line["indent"].expandtabs(4))
        candidates.append((not is_attached, -indent, follows_blank, line.start()))
        line_start = line.end()
        line_end = text.find("\n", line_start, limit + 1)
        line = _LINE.match(text, line_end) if line_end >= 0 else None
    return max(candidates)[-1] if candidates else 0


# Each unit measures distances in one text. `forward` gives the offset `count` units after `start`, and `back` the
# offset `count` units before `end`. Either may lie outside the text.


class _Characters:
    forward = staticmethod(operator.add)

    def back(self, start: int, end: int, count: int) -> int:
        return end - count


class _Words:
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


class _Tokens:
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
            tokens = self.encode(start, start + span)
            if len(tokens) > count:
                return start + self._length(tokens[:count])
            if start + span >= len(self._text):
                return len(self._text)
            span *= 2

    def back(self, start: int, end: int, count: int) -> int:
        return end - self._length(self.encode(start, end)[-count:])

    def encode(self, start: int, end: int) -> list[int]:
        return self._encoding.encode_ordinary(self._text[start:end])

    def _length(self, tokens: list[int]) -> int:
        """How many whole characters the tokens hold: one character can take several tokens."""
        return len(self._encoding.decode(tokens, errors="ignore"))
