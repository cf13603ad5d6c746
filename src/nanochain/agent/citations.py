"""Checking a model's citation marks, such as [3], against the passages that it was shown."""

import re
from collections.abc import Callable, Sequence

from nanochain.search.passage import Passage

_NUMBERS = r"\d{1,3}(?: ?[,;–-] ?\d{1,3}){0,20}"
_TOKEN = re.compile(
    rf"(?P<space> ?)[\[【](?P<label>\^|passages? |sources? )?(?P<numbers>{_NUMBERS})[\]】]|`+|\n|[\[\]]", re.IGNORECASE
)
# The end of a stream's text that may be half a mark, or a mark whose meaning depends on what follows.
_UNFINISHED = re.compile(r"(?: ?[\[【]\^?[A-Za-z]{0,8}[\d,;– -]{0,130}(?:[\]】] ?)?| |`+)\Z")
_RANGE = re.compile(r"(\d+)(?: ?[–-] ?(\d+))?")
_NAME = re.compile(r"[A-Za-z_]\w*(?:\[\d+\])*\Z")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_LOOK_BACK_CHARS = 40
_NEAR_MISS = 10  # A mark that a model invents is seldom further than this past the last passage's number.


class CitationChecker:
    """Renumbers citation marks in order of first use, and drops those that name no passage shown.

    Other bracketed numbers, such as a list of ports or an index in code, are left as they are.

    Args:
        shown: The passages that the model has seen. The first is number 1.
        question: The user's question, whose bracketed numbers the model may repeat.
        remove_marks: Remove the marks of a text that has been checked, instead of renumbering them.
        number_for: Gives a cited passage its new number, instead of its place in the order of first use.
    """

    def __init__(
        self,
        shown: Sequence[Passage],
        question: str = "",
        *,
        remove_marks: bool = False,
        number_for: Callable[[Passage], int] | None = None,
    ) -> None:
        self._shown = shown
        self._question = question
        self._remove_marks = remove_marks
        self._number_for = number_for
        self._new_numbers: dict[int, int] = {}
        self._held = ""
        self._before = ""  # The end of the text that has been checked.
        self._backticks = 0  # How many opened the code that the text is in.
        self._open_brackets = 0

    @property
    def cited(self) -> list[Passage]:
        """The passages cited so far. The mark [1] in the checked text stands for the first."""
        return [self._shown[number - 1] for number in self._new_numbers]

    def check(self, text: str) -> str:
        """Check a whole text."""
        return self.feed(text) + self.finish()

    def check_json(self, text: str) -> str:
        """Check only the strings of a JSON text, since its lists of numbers are data."""
        return _JSON_STRING.sub(lambda string: self.check(string[0]), text)

    def feed(self, piece: str) -> str:
        """Take the next piece of a stream, and return the checked text that is now safe to show."""
        text = self._held + piece
        unfinished = _UNFINISHED.search(text)
        if unfinished:
            return self._check_until(text, unfinished.start())
        return self._check_until(text, len(text))

    def finish(self) -> str:
        """End a stream, and return the text that was held back."""
        rest = self._check_until(self._held, len(self._held))
        self._before = ""
        self._backticks = self._open_brackets = 0
        return rest

    def _check_until(self, text: str, end: int) -> str:
        parts = []
        position = 0
        for token in _TOKEN.finditer(text, 0, end):
            parts.append(text[position : token.start()])
            position = token.end()
            if token["numbers"]:
                before = self._before + text[max(token.start() - _LOOK_BACK_CHARS, 0) : token.start()]
                parts.append(self._checked(token, before[-_LOOK_BACK_CHARS:], text[position : position + 2]))
            else:
                self._follow_nesting(token[0])
                parts.append(token[0])
        parts.append(text[position:end])
        self._before = (self._before + text[:end])[-_LOOK_BACK_CHARS:]
        self._held = text[end:]
        return "".join(parts)

    def _follow_nesting(self, token: str) -> None:
        if token == "\n":
            self._open_brackets = 0
            if self._backticks < 3:  # Only a fenced block runs past its line.
                self._backticks = 0
        elif token == "[":
            self._open_brackets += 1
        elif token == "]":
            self._open_brackets = max(self._open_brackets - 1, 0)
        elif self._backticks:
            self._backticks = 0
        else:
            self._backticks = len(token)

    def _checked(self, token: re.Match[str], before: str, after: str) -> str:
        numbers = _expand_ranges(token["numbers"])
        if self._backticks or not self._is_citation(token, numbers, before, after):
            return token[0]
        marks = []
        for number in dict.fromkeys(numbers):
            if self._was_shown(number):
                new_number = self._new_numbers.setdefault(number, len(self._new_numbers) + 1)
                if self._number_for is not None:
                    new_number = self._number_for(self._shown[number - 1])
                marks.append(f"[{new_number}]")
        if marks and self._remove_marks:
            return ""
        if self._remove_marks:  # The text was checked before, so what names no passage is data.
            return token[0]
        if not marks:
            return ""
        return token["space"] + "".join(marks)

    def _is_citation(self, token: re.Match[str], numbers: list[int], before: str, after: str) -> bool:
        if token["label"]:
            return True
        is_link = after.startswith("(")
        is_nested = self._open_brackets > 0 and before.rstrip().endswith(("[", ","))
        if is_link or is_nested or before.endswith("=") or 0 in numbers or not numbers:
            return False

        brackets = token[0].strip()
        all_shown = all(self._was_shown(number) for number in numbers)
        name = _NAME.search(before + token["space"])
        if name and (not all_shown or after == " =" or self._is_in_sources(name[0] + brackets)):
            return False  # An index, as in row[2].
        if len(numbers) > 1:
            has_its_own_mark = after == " ["
            has_repeats = len(set(numbers)) < len(numbers)
            if has_its_own_mark or has_repeats or self._is_in_sources(brackets):
                return False
            unknown = [number for number in numbers if not self._was_shown(number)]
            is_mid_sentence = after.startswith(" ") and after[1:].isalnum()
            if unknown and (is_mid_sentence or unknown == numbers):
                return False
            return all(self._looks_invented(number) for number in unknown)
        if all_shown:
            return True

        # One number that names no passage: an invented mark, unless the sources account for it.
        is_far = numbers[0] > len(self._shown) + _NEAR_MISS
        if is_far and after == " [":  # A figure, followed by its own mark.
            return False
        if is_far or after == " [":
            return not self._is_in_sources(token["numbers"])
        return not self._is_in_sources(brackets)

    def _was_shown(self, number: int) -> bool:
        return 1 <= number <= len(self._shown)

    def _looks_invented(self, number: int) -> bool:
        """Whether a number beside a real mark, as in [1, 9], is too small and too new to be data."""
        return number <= len(self._shown) + 2 * _NEAR_MISS and not self._is_in_sources(str(number))

    def _is_in_sources(self, text: str) -> bool:
        """Whether the question or a passage has this text, however it is spaced, and not within a longer number."""
        pattern = r"\s*".join(re.escape(part) for part in re.findall(r"\w+|\S", text))
        if text.isdigit():
            pattern = rf"(?<!\d){pattern}(?!\d)"
        sources = [self._question, *(passage.context for passage in self._shown)]
        return any(re.search(pattern, source) for source in sources)


def without_marks(text: str, cited: Sequence[Passage]) -> str:
    """A checked text without its citation marks, which mean nothing in a later turn."""
    if not cited:
        return text
    return CitationChecker(cited, remove_marks=True).check(text)


def _expand_ranges(written: str) -> list[int]:
    """The numbers that a text such as "1, 3-5" names."""
    numbers: list[int] = []
    for first, last in _RANGE.findall(written):
        numbers += range(int(first), int(last or first) + 1)
    return numbers
