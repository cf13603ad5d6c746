"""Citations: numbering the passages that a model is shown, checking its marks, and finding what supports them."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property
from itertools import chain
from typing import TYPE_CHECKING

from nanochain.search.passage import Passage, Passages, prompt_text
from nanochain.text.figures import Figure, HeldFigures, Match, distinct_figures, stated_scales
from nanochain.text.quotes import Sentence, quotable_sentences
from nanochain.text.splitting import split_sentences

if TYPE_CHECKING:
    from nanochain.agent.run import RunState, Step

SENTENCES_PER_CLAIM = 3  # besides those that hold its figures
SUPPORTING_SHARE = 0.2  # A further sentence is quoted if it adds this much of a claim's words, by their rarity.
COARSE_DIGITS = 2  # Some number on a page converts to any figure this short, so its words must agree too.

_OPEN, _CLOSE = r"\[【［〔", r"\]】］〕"
_LABEL = r"\^|\#|(?:passages?|sources?|docs?|documents?|refs?)[.:]?\ ?"
# Where in the passage, such as "†L1-L3" or ", p. 4"
_PLACE = rf"†[^{_OPEN}{_CLOSE}\n;]*|[,:，]\ ?(?!{_LABEL})(?:[^\W\d]|§)(?:[^\W\d]|[ .,§])*+\d[\w .,–-]*"
_ITEM = rf"(\d{{1,3}})(?:\ ?[–-]\ ?(\d{{1,3}}))?({_PLACE})?"
_ITEMS = rf"{_ITEM}(?:(?:\ ?[,;，；、،]\ ?|\ and\ )(?:{_LABEL})?{_ITEM}){{0,20}}"
_MARK = rf"(?P<space>\ ?)(?P<twice>\[)?[{_OPEN}](?P<label>{_LABEL})?(?P<items>{_ITEMS})[{_CLOSE}](?(twice)\])"
_TOKEN = re.compile(rf"{_MARK}|`+|\n|[\[\]]", re.IGNORECASE)
_EACH_ITEM = re.compile(_ITEM, re.IGNORECASE)
# The end of a stream's text that may be half a mark, or marks whose meaning depends on what follows.
_UNFINISHED = re.compile(rf"(?:(?: ?\[?[{_OPEN}][^{_OPEN}{_CLOSE}\n]{{0,130}}+[{_CLOSE}]{{0,2}}){{1,2}} ?| |`+)\Z")
_NEXT_MARK = re.compile(r" ?\[(\d{1,3})\]")
_NAME = re.compile(r"[A-Za-z_]\w*(?:\[\d+\])*\Z")
_LAST_WORD = re.compile(r"\w+[.,]? \Z")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_CHECKED_MARKS = re.compile(r"(?:\[\d{1,3}\] ?)+")
_LIST_NUMBER = re.compile(r"^[ \t#*]*\d{1,3}[.)](?= )", re.MULTILINE)
_AFTER_LETTER = re.compile(r"(?:(?<=[A-Za-z])|(?<=[A-Za-z]-))\d")
_LOOK_BACK_CHARS = 40
_NEAR_MISS = 10  # A mark that a model invents is seldom further than this past the last passage's number.

# Holds the number of a passage that the model can no longer read, so that a search may show it again.
_PLACEHOLDER = Passage("", "", page=-1)


class CitationChecker:
    """Renumbers citation marks in order of first use, and drops those that name no passage shown.

    Other bracketed numbers, such as a list of ports or an index in code, are left as they are.

    Args:
        shown: The passages that the model has seen. The first is number 1.
        texts: The question and the tools' results, whose bracketed numbers the model may repeat.
        remove_marks: Remove the marks of a text that has been checked, instead of renumbering them.
        number_for: Gives a cited passage its new number, instead of its place in the order of first use.
    """

    def __init__(
        self,
        shown: Sequence[Passage],
        texts: Sequence[str] = (),
        *,
        remove_marks: bool = False,
        number_for: Callable[[Passage], int] | None = None,
    ) -> None:
        self._shown, self._texts, self._remove_marks, self._number_for = shown, texts, remove_marks, number_for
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
        self._held += text
        return self.finish()

    def check_json(self, text: str) -> str:
        """Check only the strings of a JSON text, since its lists of numbers are data."""
        return _JSON_STRING.sub(lambda string: self.check(string[0]), text)

    def feed(self, piece: str) -> str:
        """Take the next piece of a stream, and return the checked text that is now safe to show."""
        text = self._held + piece
        unfinished = _UNFINISHED.search(text)
        return self._check_until(text, unfinished.start() if unfinished else len(text))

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
            if token["items"]:
                before = self._before + text[max(token.start() - _LOOK_BACK_CHARS, 0) : token.start()]
                parts.append(self._checked(token, before[-_LOOK_BACK_CHARS:], text[position : position + 6]))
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
        else:
            self._backticks = 0 if self._backticks else len(token)

    def _checked(self, token: re.Match[str], before: str, after: str) -> str:
        numbers = _numbers_of(token["items"])
        if self._backticks or not self._is_citation(token, numbers, before, after):
            return token[0]
        known = [number for number in dict.fromkeys(numbers) if self._was_shown(number)]
        if self._remove_marks:  # The text was checked before, so what names no passage is data.
            return "" if known else token[0]
        if not known:
            return ""
        word = _LAST_WORD.search(before + token["space"])
        if word and self._is_reference(word[0] + token[0].strip(), known):
            return token[0].replace("[", "⟦").replace("]", "⟧")
        return token["space"] + "".join(f"[{self._new_number(number)}]" for number in known)

    def _new_number(self, number: int) -> int:
        new_number = self._new_numbers.setdefault(number, len(self._new_numbers) + 1)
        return new_number if self._number_for is None else self._number_for(self._shown[number - 1])

    def _is_citation(self, token: re.Match[str], numbers: list[int], before: str, after: str) -> bool:
        brackets = token[0].strip()
        if token["label"] or not brackets.startswith("[") or any(item[2] for item in _EACH_ITEM.findall(brackets)):
            return True  # Nothing else is written like this.
        is_link = after.startswith("(")
        is_nested = self._open_brackets > 0 and before.rstrip().endswith(("[", ","))
        if is_link or is_nested or before.endswith("=") or 0 in numbers or not numbers:
            return False

        unknown = [number for number in numbers if not self._was_shown(number)]
        name = _NAME.search(before + token["space"])
        if name and (unknown or after.startswith(" =") or self._is_in_sources(name[0] + brackets)):
            return False  # An index, as in row[2].
        next_mark = _NEXT_MARK.match(after)
        if len(numbers) > 1:
            cited = [*numbers, int(next_mark[1])] if next_mark else numbers
            if len(set(cited)) < len(cited) or self._is_in_sources(brackets):  # Nobody cites a passage twice over.
                return False
            is_mid_sentence = after.startswith(" ") and after[1:2].isalnum()
            if unknown and (is_mid_sentence or unknown == numbers) and self._shown:
                return False
            # Beside a real mark, as in [1, 9], an invented one is small, and is nowhere in the sources.
            return all(n <= len(self._shown) + 2 * _NEAR_MISS and not self._is_in_sources(str(n)) for n in unknown)
        if not unknown:
            return True

        # One number that names no passage: an invented mark, unless the sources account for it.
        is_far = numbers[0] > len(self._shown) + _NEAR_MISS
        if is_far and (next_mark or not self._shown):  # A figure, such as one that is followed by its own mark.
            return False
        if is_far or (next_mark and self._shown):
            return not self._is_in_sources(token["items"])
        return not self._is_in_sources(brackets)

    def _was_shown(self, number: int) -> bool:
        return 1 <= number <= len(self._shown)

    def _is_reference(self, text: str, numbers: list[int]) -> bool:
        """Whether words such as "Smith [3]" are a paper's own, copied from a passage that is not number 3."""
        holders = {number for number, passage in enumerate(self._shown, 1) if text in passage.context}
        return bool(holders) and holders.isdisjoint(numbers)

    def _is_in_sources(self, text: str) -> bool:
        """Whether the model was given this text, however it is spaced, and not within a longer number."""
        pattern = r"\s*".join(re.escape(part) for part in re.findall(r"\w+|\S", text))
        if text.isdigit():
            pattern = rf"(?<!\d){pattern}(?!\d)"
        sources = [*self._texts, *(passage.context for passage in self._shown)]
        return any(re.search(pattern, source) for source in sources)


def _numbers_of(items: str) -> list[int]:
    """The numbers that a text such as "1, 3-5" or "2, p. 7" names."""
    ranges = [range(int(first), int(last or first) + 1) for first, last, _ in _EACH_ITEM.findall(items)]
    return list(chain(*ranges))


def without_marks(text: str, cited: Sequence[Passage] | None = None) -> str:
    """A checked text without its citation marks, which mean nothing in a later turn.

    Args:
        text: The text.
        cited: Its citations. If they are not known, any small number may be a mark.
    """
    shown = [_PLACEHOLDER] * (2 * _NEAR_MISS) if cited is None else cited
    return CitationChecker(shown, remove_marks=True).check(text)


@dataclass
class CitedAnswer:
    """A sub-agent's finished state, whose citation marks must be given its parent's numbers."""

    state: "RunState"


def checker_for(state: "RunState") -> CitationChecker | None:
    """A checker for the marks in one reply, or None if the run has nothing to do with passages."""
    if not state.shown and not state.cites:
        return None
    return CitationChecker(state.shown, [state.question or state.task, *results_of(state.steps)])


def show_passages(state: "RunState", passages: Passages, max_chars: int) -> str:
    """Write search results for the model, numbered on from those that it has seen, and without repeating them."""
    in_view = [_PLACEHOLDER if position in state.out_of_view else each for position, each in enumerate(state.shown)]
    text = passages.for_model(in_view, max_chars)
    state.shown += in_view[len(state.shown) :]
    return text


def adopt_citations(state: "RunState", answer: CitedAnswer) -> str:
    """Add the passages that a sub-agent cited to this run's, and return its answer with their new numbers."""

    def number_for(passage: Passage) -> int:
        known = [(each.place, each.context) for each in [*state.shown, passage]]
        position = known.index(known[-1])
        if position == len(state.shown):
            state.shown.append(passage)
            state.out_of_view.append(position)
        if position not in state.inherited:
            state.inherited.append(position)
        return position + 1

    child = answer.state
    checker = CitationChecker(child.shown, [child.task], number_for=number_for)
    text = checker.check(child.answer)
    if not checker.cited:
        for position in child.inherited:
            number_for(child.shown[position])
    return text


def note_passages_cut(state: "RunState") -> None:
    """After the history was shortened, find the passages that are no longer in it."""
    texts = [state.task, *(turn.content for turn in state.turns)]
    written = enumerate(map(prompt_text, state.shown))
    state.out_of_view = [position for position, passage in written if not any(passage in text for text in texts)]


def ground(
    answer: str, citations: Sequence[Passage], question: str, shown: Sequence[Passage], steps: Sequence["Step"]
) -> tuple[list[Passage], list[str]]:
    """Find what supports an answer, with no call to a model.

    Args:
        answer: Its text, with checked marks.
        citations: The passages that it cites.
        question: What was asked.
        shown: Every passage that the model saw. The results of SQL among them count even if they are not cited.
        steps: The run's tool calls. What a tool counted or computed counts too.

    Returns:
        The citations with their quotes, and the figures that nothing above holds, as they are written.
    """
    sources = [_CitedText(passage) for passage in citations]
    results = [*results_of(steps), *(passage.context for passage in shown if passage.sql)]
    results += [passage.place for passage in citations]
    computed = HeldFigures("\n".join(results), {0})
    asked = {each.text for each in distinct_figures(question) if each.text.isalnum()}  # A year, but no amount
    asked |= {date.today().isoformat(), str(date.today().year)}  # The model is told the date.
    sought = [str(step.call.arguments.get("text")) for step in steps if step.call.name == "find_text"]

    unverified = []
    for claim, numbers in _claims_of(answer, len(sources)):
        own = [sources[number - 1] for number in numbers] or sources
        figures = [figure for figure in distinct_figures(claim) if not _is_part_of_a_name(figure, claim)]
        # The most precise figure finds its row first, and that row's header then holds the year.
        for figure in sorted(figures, key=lambda figure: (figure.is_plain, -figure.precision)):
            is_held = figure.text in asked or _quote_figure(figure, claim, own) or _quote_figure(figure, claim, sources)
            if is_held or computed.match(figure):
                figures.remove(figure)
        unverified += [figure.text for figure in figures]
        for source in own:
            source.quote_match(claim, sought)
            source.quote_words(claim, must_quote=bool(numbers))
    for source in sources:
        if not source.quoted:  # A bare "Yes [1]" has no words of its own.
            source.quote_words(f"{question} {answer}", must_quote=True)
    return [source.cited_passage() for source in sources], list(dict.fromkeys(unverified))


def results_of(steps: Sequence["Step"]) -> list[str]:
    """What the tools said besides their passages, such as a total or the number of matches."""
    results = []
    for step in steps:
        if step.steps:  # A sub-agent's own words prove nothing.
            results += results_of(step.steps)
        elif not step.is_error:
            results.append(step.observation.partition("Passage [")[0])
    return results


def _claims_of(answer: str, citations: int) -> list[tuple[str, list[int]]]:
    """Each stretch of an answer, without its marks, and the numbers of the passages that it cites."""
    claims: list[tuple[str, list[int]]] = []
    waiting = ""  # Text that a later mark will account for
    for line in _LIST_NUMBER.sub("", answer).splitlines():
        for sentence in split_sentences(line):
            position = 0
            for marks in _CHECKED_MARKS.finditer(sentence.text):
                numbers = [number for number in map(int, re.findall(r"\d+", marks[0])) if 1 <= number <= citations]
                if numbers:
                    claims.append((f"{waiting} {sentence.text[position : marks.start()]}", numbers))
                    waiting, position = "", marks.end()
            rest = sentence.text[position:]
            if position and not sentence.text.startswith("["):  # As in "According to [1], the rent is due."
                claims[-1] = (f"{claims[-1][0]} {rest}", claims[-1][1])
            else:
                waiting += f"\n{rest}"
    return [*claims, (waiting, [])]


def _is_part_of_a_name(figure: Figure, text: str) -> bool:
    """Whether these digits belong to a word such as Q3, FY22 or COVID-19."""
    return bool(_AFTER_LETTER.match(text, figure.start)) and figure.precision < 5


def _quote_figure(figure: Figure, claim: str, sources: Sequence["_CitedText"]) -> bool:
    """Quote the sentence that holds a figure and is most like its claim. Returns whether there is one."""
    found: list[tuple[tuple[float, ...], _CitedText, Sentence]] = []
    for source in sources:
        for sentence, held in zip(source.sentences, source.figures, strict=True):
            match = held.match(figure)
            if not match:
                continue
            likeness = source.likeness(claim, sentence)
            is_quoted = sentence.start in source.quoted
            is_copied = figure.is_plain or figure.digits in sentence.text or source.is_foreign(claim)
            if figure.precision > COARSE_DIGITS and not figure.is_plain:
                found.append(((match, likeness, is_quoted), source, sentence))
            elif figure.precision > COARSE_DIGITS or likeness or (is_copied and match is Match.EXACT):
                found.append(((is_quoted, likeness, match), source, sentence))
    if found:
        _, source, sentence = max(found, key=lambda each: each[0])
        source.quote(sentence)
    return bool(found)


def _result_rows(text: str) -> list[Sentence]:
    """The rows of an SQL result, each under the names of its columns, without the query and the notes."""
    start = text.find("\nResult: ")
    lines = [Sentence(line[0], line.start()) for line in re.finditer(".+", text) if line.start() > start + 1]
    return [row._replace(header=(lines[0],)) for row in lines[1:] if not row.text.startswith("Note: ")]


class _CitedText:
    """A cited passage as sentences and rows, some of which are chosen as its quotes."""

    def __init__(self, passage: Passage) -> None:
        from nanochain.search.keywords import language_of, terms_of  # An agent without passages needs no NumPy.

        self._passage = passage
        self._text = passage.context or passage.text
        language = language_of(self._text)
        self._terms_of = cache(lambda text: set(terms_of(text, language)))
        self.sentences = _result_rows(self._text) if passage.sql else quotable_sentences(self._text)
        self.quoted: dict[int, Sentence] = {}  # by position
        self._terms = {each.start: self._terms_of(each.text) for each in self.sentences}
        uses = Counter(term for terms in self._terms.values() for term in terms)
        self._rarity = {term: math.log(1 + len(self.sentences) / count) for term, count in uses.items()}

    @cached_property
    def figures(self) -> list[HeldFigures]:
        scales = stated_scales(self._text)
        return [HeldFigures(sentence.text, scales) for sentence in self.sentences]

    def likeness(self, claim: str, sentence: Sentence) -> float:
        return self._weight(self._terms_of(claim) & self._terms[sentence.start])

    def is_foreign(self, claim: str) -> bool:
        """Whether a claim is in another script than this text, so that it can have no word in common."""
        letters = set(filter(str.isalpha, claim))
        return len(letters.intersection(self._text)) < len(letters) / 2

    def quote(self, sentence: Sentence) -> None:
        self.quoted |= {each.start: each for each in (*sentence.header, sentence)}

    def quote_match(self, claim: str, sought: Sequence[str]) -> None:
        """If nothing is quoted yet, quote a sentence with words that the model looked for, as that is why it cites."""
        found = [each for each in self.sentences if any(text.lower() in each.text.lower() for text in sought)]
        if found and not self.quoted:
            self.quote(max(found, key=lambda each: self.likeness(claim, each)))

    def quote_words(self, claim: str, must_quote: bool) -> None:
        """Quote the sentences that hold much of a claim that the quotes so far do not."""
        terms = self._terms_of(claim)
        enough = SUPPORTING_SHARE * sum(self._rarity.get(term, math.log(1 + len(self.sentences))) for term in terms)
        for _ in range(SENTENCES_PER_CLAIM):
            missing = terms.difference(*(self._terms.get(start, ()) for start in self.quoted))
            gains = {each: self._weight(missing & self._terms[each.start]) for each in self.sentences}
            # A heading has a claim's words too, and says nothing.
            best = max(gains, key=lambda each: (gains[each], not each.text.startswith("#")), default=None)
            if best is None or not gains[best] or (gains[best] < enough and (self.quoted or not must_quote)):
                return
            self.quote(best)

    def cited_passage(self) -> Passage:
        quotes: list[Sentence] = []
        for start in sorted(self.quoted):
            if not quotes or start >= quotes[-1].end:  # A table's unit may be the end of the sentence before it.
                quotes.append(self.quoted[start])
        return self._passage.with_quotes(quote.text for quote in quotes)

    def _weight(self, terms: set[str]) -> float:
        return sum(self._rarity[term] for term in sorted(terms))
