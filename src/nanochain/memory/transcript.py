"""Writing messages for a model to read, so that no message can pass for another speaker's."""

import re
import unicodedata
from collections.abc import Sequence

from nanochain.memory.conversation import Turn
from nanochain.messages import Message

_MODEL_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
_NOT_A_NAME = re.compile(r"[\W_]+")


def quoted(label: str, text: str) -> str:
    """Return "label: text" as one line. A text of several lines goes in quotation marks, with `\\n` between them.

    A block quotation is not enough: a small model takes "> assistant: ..." for the assistant's own turn.
    """
    entry = f"{label}: {text}"
    if entry.splitlines() == [entry]:
        return entry
    return "\\n".join(f'{label}: "{text}"'.splitlines())


def as_lines(turns: Sequence[Turn]) -> str:
    """Return "role: text" for each message. One with a later line that names a speaker is quoted."""
    speakers = {_name_of(role) for role in (*_MODEL_ROLES, "system", *(turn.role for turn in turns))}
    entries = []
    for turn in turns:
        entry = f"{turn.role}: {turn.text}"
        if any(_name_of(line) in speakers for line in entry.splitlines()[1:]):
            entry = quoted(turn.role, turn.text)
        entries.append(entry)
    return "\n".join(entries)


def as_chat(turns: Sequence[Turn]) -> list[Message]:
    """Return alternating user and assistant messages. Other roles become user text, under their own label."""
    messages: list[Message] = []
    for turn in turns:
        role = _MODEL_ROLES.get(turn.role.lower())
        text = turn.text
        if role is None:
            role = "user"
            text = quoted(turn.role, turn.text)
        if not text.strip():
            continue
        if messages and messages[-1].role == role:
            text = f"{messages.pop().content}\n\n{text}"
        messages.append(Message(role, text))
    return messages


def _name_of(line: str) -> str:
    """Return the letters before a line's first colon, without case, markup or invisible characters."""
    label = unicodedata.normalize("NFKC", line).partition(":")[0]
    return _NOT_A_NAME.sub("", label).casefold()
