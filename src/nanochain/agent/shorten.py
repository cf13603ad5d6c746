"""Making room when a run's history outgrows the model's context."""

from dataclasses import replace

from nanochain.agent.state import RunState

_SHORTEST_RESULT = 300
_CUT = "\n[The rest of this result was cut, to fit the context.]"


def shorten(state: RunState) -> str | None:
    """Give up the least useful text, and say what went. None means that nothing more can go."""
    turns = state.turns
    replies = [at for at, turn in enumerate(turns) if turn.role == "assistant"]
    longest = max((len(turn.content) for turn in turns if turn.role == "tool"), default=0)
    if longest > _SHORTEST_RESULT + len(_CUT) and 4 * longest > sum(len(each.content) for each in state.earlier):
        for at, turn in enumerate(turns):
            keep = max(longest // (2 if at > replies[-1] else 8), _SHORTEST_RESULT)
            if turn.role == "tool" and len(turn.content) > keep + len(_CUT):
                turns[at] = replace(turn, content=turn.content[:keep] + _CUT)
        return "Long tool results were cut to fit the model's context."
    if state.earlier:
        kept = state.earlier[len(state.earlier) // 2 + 1 :]
        state.earlier = kept[1:] if kept and kept[0].role == "assistant" else kept
        return "Earlier messages were left out to fit the model's context."
    if len(replies) > 1:
        del turns[: replies[len(replies) // 2]]  # A reply goes together with its results.
        return "The first steps were left out to fit the model's context."
    return None
