"""Everything that the agent says to a model. Each is plain text, never a template."""

from collections.abc import Mapping

from nanochain.errors import InputError
from nanochain.models.output import OUTPUT_PROMPT

PROMPTS = {
    "system": "You are a helpful assistant.",
    "text_tools": "You can use these tools:",
    "text_format": (
        "You know only what the tools tell you. To use one, reply with exactly these three lines, then stop:\n"
        "Thought: what you need to find out or do\n"
        "Action: the name of one tool\n"
        "Action Input: the tool's input\n\n"
        "The tool's result comes back as an Observation. Once you have all that you need, reply:\n"
        "Thought: why you can answer now\n"
        "Final Answer: your answer to the Question"
    ),
    "text_retry": (
        'That reply had no action and no answer. Write "Action:" and "Action Input:" lines, or a "Final Answer:" line.'
    ),
    "text_call": (
        "A tool call written as text is not run. If you meant to use the tool, make a real tool call now. "
        "If that text is your answer, give it again."
    ),
    "cite": "In your answer, put a passage's number in square brackets after each fact from it, like [1].",
    "empty": "Your reply was empty. Use a tool or give your answer.",
    "repeated": "You have now made this call three times with the same result. Do something else, or answer.",
    "denied": "The user did not approve this call, so it was not run. Do not try it again.",
    "last_step": "No more tools can be used. Give your best final answer from what you have, and say what is missing.",
    "output": OUTPUT_PROMPT,
    "search_tools": "Find more tools. Use this when none of your tools fits; what it finds can be called at once.",
}


def with_overrides(overrides: Mapping[str, str]) -> dict[str, str]:
    """The prompts, with some replaced by name."""
    for name in overrides:
        if name not in PROMPTS:
            raise InputError(f"There is no prompt named {name!r}. The prompts are: {', '.join(PROMPTS)}.")
    return {**PROMPTS, **overrides}
