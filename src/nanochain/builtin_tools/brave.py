"""Web search through Brave's API."""

import html
import json
import os
import re
import time
from typing import Annotated, Any
from urllib.parse import urlencode

from pydantic import Field

from nanochain._core.secrets import Secrets
from nanochain.errors import ToolError
from nanochain.tools.tool import tool

_API_URL = "https://api.search.brave.com"
_PATH = "/res/v1/web/search"
_RATE_WINDOW = 1.1  # Brave counts requests by the second.
_HIGHLIGHT = re.compile("</?strong>")


@tool(name="Brave Search", read_only=True)
def brave_search(query: str, count: Annotated[int, Field(ge=1, le=20)] = 10) -> dict[str, list[dict[str, Any]]]:
    """Search the web. Gives the title, URL and description of each result.

    Args:
        query: What to search for, in at most 50 words.
        count: How many results to give.
    """
    if not query.strip() or len(query) > 400 or len(query.split()) > 50:
        raise ToolError("The query must have from 1 to 50 words, and at most 400 characters.")
    reply = _search({"q": query, "count": count, "extra_snippets": "true", "text_decorations": "false"})
    try:
        found = json.loads(reply)
        return {
            "web_results": [_result(each) for each in (found.get("web") or {}).get("results", [])],
            "video_results": [_result(each) for each in (found.get("videos") or {}).get("results", [])],
        }
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ToolError("Brave Search gave a reply that is not a list of results. Try again.") from None


def _search(query: dict[str, Any]) -> str:
    from nanochain._core.http import HttpRequest, fetch

    key = os.environ.get("BRAVE_API_KEY", "").strip()
    if not key:
        raise ToolError("Brave Search needs a key. Set BRAVE_API_KEY.")
    base = (os.environ.get("BRAVE_API_URL") or _API_URL).rstrip("/").removesuffix("/web/search")
    url = f"{base.removesuffix('/res/v1')}{_PATH}?{urlencode(query, errors='replace')}"
    headers = {"Accept": "application/json", "X-Subscription-Token": key}
    request = HttpRequest("GET", url, headers, secrets=Secrets([key]))
    response = fetch(request)
    if response.status == 429:
        time.sleep(_RATE_WINDOW)
        response = fetch(request)
    if response.status == 200:
        return response.text
    if response.status == 429:
        advice = "Wait, or check the plan's quota"
    elif response.status >= 500:
        advice = "Try again later"
    else:
        advice = "Check BRAVE_API_KEY"
    raise ToolError(f"Brave Search answered {response.status}. {advice}. It said: {response.text[:400]}")


def _result(found: dict[str, Any]) -> dict[str, Any]:
    return {
        "title": _plain(found.get("title")),
        "url": found["url"],
        "description": _plain(found.get("description")),
        "extra_snippets": [_plain(snippet) for snippet in found.get("extra_snippets") or ()],
    }


def _plain(text: str | None) -> str:
    return html.unescape(_HIGHLIGHT.sub("", text or ""))
