"""`Answer`: what `ask` returns, and how it is shown."""

from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any, Generic, cast

from pydantic_core import to_jsonable_python

from nanochain.errors import printable
from nanochain.messages import Parsed, Usage
from nanochain.search.passage import Passage

if TYPE_CHECKING:
    from nanochain.agent.run import Step


@dataclass
class Answer(Generic[Parsed]):
    """The answer to a question. Printing it gives the text and its sources.

    Attributes:
        text: The answer. The mark [1] in it stands for `citations[0]`.
        citations: The passages that the answer rests on.
        usage: The tokens and cost of every call to the model.
        marked: False if the model marked no source, so that the citations are inferred.
        parsed: The answer as the type given in `output=`, or None.
        steps: The searches and page reads that the model asked for.
        notices: What the caller should know, such as a skipped file or a shortened prompt.
        shown: Every passage that the model was shown, in order. With no model, those that it would be shown.
    """

    text: str
    citations: list[Passage] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    marked: bool = True
    parsed: Parsed = cast(Any, None)  # noqa: RUF009
    steps: list["Step"] = field(default_factory=list, repr=False)
    notices: list[str] = field(default_factory=list)
    shown: list[Passage] = field(default_factory=list, repr=False)

    def sources(self) -> str:
        """A numbered line for each citation, with its file and page."""
        note = ""
        if not self.marked:
            note = " (shown to the model, which marked no source)"
        return "\n".join(f"[{number}] {passage.place}{note}" for number, passage in enumerate(self.citations, 1))

    def to_dict(self) -> dict[str, Any]:
        """The answer as plain JSON data. Of the steps it has the calls, and not their results."""
        values = {
            "text": self.text,
            "citations": [passage.to_dict() for passage in self.citations],
            "marked": self.marked,
            "parsed": self.parsed,
            "steps": [{"name": step.call.name, "arguments": step.call.arguments} for step in self.steps],
            "notices": self.notices,
            "usage": self.usage,
        }
        data: dict[str, Any] = to_jsonable_python(values, fallback=str)
        return data

    def __str__(self) -> str:
        return printable(f"{self.text}\n\n{self.sources()}").rstrip()

    def _repr_html_(self) -> str:
        parts = [f'<p style="white-space: pre-wrap">{escape(self.text)}</p>']
        for line, passage in zip(self.sources().splitlines(), self.citations, strict=True):
            parts.append(f"<details><summary>{escape(line)}</summary>{passage._repr_html_()}</details>")
        for notice in self.notices:
            parts.append(f"<p><i>{escape(notice)}</i></p>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
