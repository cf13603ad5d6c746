"""Text on its way to and from Slack."""

import html
from collections.abc import Iterator, Sequence
from typing import Any

from nanochain.quests.data import Message

MAX_SECTION = 3000  # Slack's limit on the text of a block.
HINT = {"type": "context", "elements": [{"type": "plain_text", "text": "Your turn: reply in this thread."}]}


def escaped(text: str) -> str:
    """Text that cannot form `<!channel>`, `<@U123>` or a link under a false label."""
    return html.escape(text, quote=False)


def unescaped(text: str) -> str:
    """What a user typed. Slack encodes only these three characters."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def sections(text: str) -> Iterator[str]:
    """The text, escaped, in pieces that each fit a block, cut at a line end or space where one is near."""
    start = 0
    while start < len(text):
        end = start + MAX_SECTION
        while (excess := _width(text[start:end]) - MAX_SECTION) > 0:
            end = min(end, len(text)) - max(1, excess // len("&amp;"))
        if end < len(text):
            middle = (start + end) // 2
            end = text.rfind("\n", middle, end) + 1 or text.rfind(" ", middle, end) + 1 or end
        if text[start:end].strip():
            yield escaped(text[start:end])
        start = end


def _width(text: str) -> int:
    # In UTF-16 units, the larger of the two ways in which an emoji may be counted.
    return len(escaped(text).encode("utf-16-le", "surrogatepass")) // 2


def posts(messages: Sequence[Message], hint: bool) -> list[dict[str, Any]]:
    """The `chat.postMessage` arguments for a turn's messages, all but the channel."""
    result: list[dict[str, Any]] = [
        {
            "thread_ts": message.interaction_id,
            "username": message.name,
            "icon_url": message.icon,
            "text": section,
            # Without `verbatim`, Slack turns a plain @channel in a block into a mention.
            "blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": section, "verbatim": True}}],
            "link_names": False,
            "unfurl_links": False,
            "unfurl_media": False,
        }
        for message in messages
        for section in sections(message.text)
    ]
    if result and hint:
        result[-1]["blocks"].append(HINT)
    return result
