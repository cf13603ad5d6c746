import json
from urllib.parse import parse_qs, urlsplit

import pytest

from nanochain import InputError, ToolError
from nanochain.builtin_tools import brave_search, web

PATH = "/res/v1/web/search"
KEY = "planted-key-123"


@pytest.fixture(autouse=True)
def pointed_at_the_mock(site, monkeypatch):
    monkeypatch.setenv("BRAVE_API_URL", site.url)
    monkeypatch.setenv("BRAVE_API_KEY", KEY)
    monkeypatch.setattr(web, "_RATE_WINDOW", 0)


@pytest.mark.parametrize("suffix", ["", "/res/v1/", PATH])
def test_request_and_results(site, monkeypatch, suffix):
    monkeypatch.setenv("BRAVE_API_URL", site.url + suffix)
    result = {"title": "A &amp; B", "url": "u", "description": "<strong>Bells</strong>", "extra_snippets": ["x"]}
    site.pages[PATH] = (200, {}, json.dumps({"type": "search", "web": {"results": [result]}, "videos": None}))
    assert brave_search("bells & count=1", count=3) == {
        "web_results": [{"title": "A & B", "url": "u", "description": "Bells", "extra_snippets": ["x"]}],
        "video_results": [],
    }
    [(path, headers)] = site.requests
    query = parse_qs(urlsplit(path).query)
    assert (query["q"], query["count"], headers["X-Subscription-Token"]) == (["bells & count=1"], ["3"], KEY)


def test_a_rate_limit_is_retried_once(site):
    site.pages[PATH] = [(429, {}, ""), (200, {}, "{}"), (429, {}, ""), (429, {}, "")]
    assert brave_search("a")["web_results"] == []
    with pytest.raises(ToolError, match="quota"):
        brave_search("a")


@pytest.mark.parametrize(("status", "problem"), [(422, "BRAVE_API_KEY"), (503, "later"), (200, "not a list")])
def test_failures_never_show_the_key(site, status, problem):
    site.pages[PATH] = (status, {}, f"bad token {KEY}")
    with pytest.raises(ToolError, match=problem) as caught:
        brave_search("a")
    assert KEY not in str(caught.value)


def test_the_key_does_not_follow_a_redirect(site, new_site):
    other = new_site()
    site.pages[PATH] = (302, {"Location": other.url}, "")
    with pytest.raises(ToolError, match="another host"):
        brave_search("a")
    assert not other.requests


def test_mistakes_are_named_before_any_request(site, monkeypatch):
    for query in (" ", "word " * 51, "x" * 401):
        with pytest.raises(ToolError, match="50 words"):
            brave_search(query)
    with pytest.raises(InputError, match="count"):
        brave_search("a", count=21)
    monkeypatch.delenv("BRAVE_API_KEY")
    with pytest.raises(ToolError, match="Set BRAVE_API_KEY"):
        brave_search("a")
    assert not site.requests
