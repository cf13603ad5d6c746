"""Where source code may be cut, and where it lies in Markdown. Indentation decides, so any language works."""

import re
from bisect import bisect_left

_FENCE = re.compile(r"```+|~~~+")
_LINE = re.compile(r"\n(?P<blank>(?:[ \t\r]*+\n)*+)(?P<indent>[ \t]*+)")
# A line that belongs to the statement above it, and one that belongs to the definition below it.
_CONTINUATION = re.compile(r"[{})\]]|</|(?:end|else|elif|elsif|except|catch|finally|fi|done|esac)\b")
_PREAMBLE = re.compile(r"[ \t]*+(?:[@#*]|//|/\*|--|\[\w.*\][ \t\r]*\n|template\b)")
_DEFINITION = re.compile(r"\n(?=[acdefp])(?:export |pub |public |async )*+(?:def|class|function|func|fn) .*[:{]\r?\n")
_SAMPLE_CHARS = 3000


class FencedBlocks:
    """The fenced code blocks of a Markdown text. A fence that is never closed opens none."""

    def __init__(self, text: str) -> None:
        self.spans: list[tuple[int, int]] = []
        opening = ""
        start = 0
        for position in _fence_positions(text):
            fence = _FENCE.match(text, position)
            line_end = text.find("\n", position)
            if line_end < 0:
                line_end = len(text)
            assert fence is not None
            language = text[fence.end() : line_end].strip()
            if not opening and "`" not in language:
                opening = fence[0]
                start = position
            elif opening and fence[0].startswith(opening) and not language:
                self.spans.append((start, fence.end()))
                opening = ""

    def around(self, offset: int) -> tuple[int, int] | None:
        """The start and end of the block that a cut at this offset would divide."""
        earlier = bisect_left(self.spans, (offset, 0))
        if earlier and offset < self.spans[earlier - 1][1]:
            return self.spans[earlier - 1]
        return None


def _fence_positions(text: str) -> list[int]:
    """Where lines open with a fence. Searching for one character is far faster than a pattern on a long text."""
    positions = []
    for mark in "`~":
        position = text.find(mark)
        while position >= 0:
            if text.startswith(mark * 3, position):
                line_start = text.rfind("\n", 0, position) + 1
                if not text[line_start:position].strip(" \t>"):
                    positions.append(position)
            line_end = text.find("\n", position)
            if line_end < 0:
                break
            position = text.find(mark, line_end)
    return sorted(positions)


def looks_like_code(text: str) -> bool:
    """Whether a text opens like a source file, with a definition at the left margin."""
    return _DEFINITION.search("\n" + text[:_SAMPLE_CHARS]) is not None


def last_code_break(text: str, first: int, limit: int) -> int:
    """The end of a line, after `first` and at most `limit`, where the least indented block begins. 0 if none does.

    A definition stays with its comments, its decorators and its closing bracket.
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
        if line_end < 0:
            break
        line = _LINE.match(text, line_end)
    if not candidates:
        return 0
    return max(candidates)[-1]
