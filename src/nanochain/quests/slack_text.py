"""Text on its way to and from Slack."""

import html
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from nanochain.quests.data import Message

MAX_SECTION = 3000  # Slack's limit on the text of a block.
HINT = {"type": "context", "elements": [{"type": "plain_text", "text": "Your turn: reply in this thread."}]}

_LINK = re.compile(r"<(?P<url>[A-Za-z][A-Za-z0-9+.-]*:[^<>|]*)(?:\|(?P<label>[^<>]*))?>")
_CHANNEL = re.compile(r"<#\w+\|(?P<name>[^<>]+)>")
_GROUP = re.compile(r"<!(?P<name>here|channel|everyone|subteam\^\w+(?=\|))(?:\|@?(?P<label>[^<>]*))?>")
_SCHEME = re.compile(r"^(?:https?://|mailto:|tel:)")


def escaped(text: str) -> str:
    """Text that cannot form `<!channel>`, `<@U123>` or a link under a false label."""
    return html.escape(text, quote=False)


def as_typed(text: str) -> str:
    """Return what a user typed, without Slack's markup. A mention that gives only an id stays, as `<@U123>`."""
    text = _LINK.sub(_typed_link, text)
    text = _CHANNEL.sub(r"#\g<name>", text)
    text = _GROUP.sub(lambda group: "@" + (group["label"] or group["name"]), text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")  # Slack encodes only these three.


def _typed_link(link: re.Match[str]) -> str:
    url, label = link["url"], link["label"]
    if url.startswith("tel:") and label:  # The number is typed with spaces or brackets that its link lacks.
        return label
    if not label:
        return url.removeprefix("mailto:").removeprefix("tel:")
    if label.rstrip("/") in (url.rstrip("/"), _SCHEME.sub("", url).rstrip("/")):
        return label
    return f"{label} ({url.removeprefix('mailto:')})"


def sections(text: str) -> Iterator[str]:
    """The text, escaped, in pieces that each fit a block, cut at a line end or space where one is near."""
    start = 0
    while start < len(text):
        end = start + MAX_SECTION
        while _width(text[start:end]) > MAX_SECTION:
            excess = _width(text[start:end]) - MAX_SECTION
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
    result = []
    for message in messages:
        message_id = message.id or os.urandom(8).hex()
        for number, section in enumerate(sections(message.text)):
            result.append(_post(message, section, f"{message_id}-{number}"))
    if result and hint:
        result[-1]["blocks"].append(HINT)
    return result


def _post(message: Message, section: str, post_id: str) -> dict[str, Any]:
    # Without `verbatim`, Slack turns a plain @channel in a block into a mention.
    text = {"type": "mrkdwn", "text": section, "verbatim": True}
    return {
        "thread_ts": message.interaction_id,
        "username": message.name,
        "icon_url": message.icon,
        "text": section,
        "blocks": [{"type": "section", "block_id": post_id, "text": text}],
        "link_names": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }
