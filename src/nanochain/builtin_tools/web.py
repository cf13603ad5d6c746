"""The web: reading a page, on the public internet only, and searching through Brave's API."""

import html
import json
import os
import re
import socket
import time
from collections.abc import Collection, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Annotated, Any
from urllib.parse import urlencode

import httpx2
from pydantic import Field

from nanochain._core.http import HttpRequest, Response, fetch, tls_context
from nanochain._core.secrets import Secrets
from nanochain.errors import ToolError
from nanochain.loading.decoding import decode
from nanochain.loading.documents import parse_document
from nanochain.tools.choosing import as_names
from nanochain.tools.tool import Tool, tool

_BRAVE_URL = "https://api.search.brave.com"
_RATE_WINDOW = 1.1  # Brave counts requests by the second.
_HIGHLIGHT = re.compile("</?strong>")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Not the internet, though `is_global` says so: Azure's host agent, and a block that older Pythons misjudge.
_INTERNAL = (ip_network("168.63.129.16/32"), ip_network("192.0.0.0/24"))


def web_scraper(allow_hosts: Iterable[str] = (), *, user_agent: str = "nanochain") -> Tool:
    """Make a Web Scrape tool.

    Args:
        allow_hosts: Private hosts that it may also read, each as "host" or "host:port".
        user_agent: The User-Agent header. Some sites, such as Wikipedia, want one that says how to contact you.
    """
    allowed_hosts = {host.lower() for host in as_names(allow_hosts)}
    headers = {"User-Agent": user_agent, "Accept": "text/html, text/*;q=0.9, */*;q=0.5"}

    @tool(name="Web Scrape", read_only=True)
    def get_plain_text(url: str) -> str:
        """Read the text of a web page or an online PDF.

        Args:
            url: The page's full address, starting with https:// or http://.
        """
        request = HttpRequest("GET", str(checked_url(url)), headers, same_host_only=False)
        # Proxy settings are ignored, since a proxy would pick its own address.
        with httpx2.Client(transport=PublicTransport(allowed_hosts), trust_env=False) as client:
            response = fetch(request, client)
        if response.status >= 300:
            raise ToolError(f"{url} answered {response.status} {response.reason}. Try another page.")
        text = _text(response, url) or "The page has no text. It may need JavaScript."
        if response.cut:
            return f"[Only the first {len(response.body):,} bytes were read.]\n{text}"
        return text

    return get_plain_text


def _text(response: Response, url: str) -> str:
    from nanochain.readers.html import html_to_text

    kind = response.media_type or "text/html"
    if response.body.startswith(b"%PDF-"):
        if response.cut:
            raise ToolError(f"{url} is a PDF of over {len(response.body):,} bytes, which is the limit.")
        return parse_document(response.body, ".pdf", url).text
    if not (kind.startswith("text/") or kind.endswith(("json", "xml", "yaml", "javascript"))):
        raise ToolError(f"{url} is {kind}, which has no text to read.")
    text = response.text if response.charset or response.cut else decode(response.body, url)
    return html_to_text(text) if "html" in kind else text


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """Whether the address is on the internet, looking through IPv6 forms that wrap an IPv4 address."""
    if isinstance(address, IPv4Address):
        is_internal = any(address in network for network in _INTERNAL)
        return address.is_global and not address.is_multicast and not is_internal
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    wrapped = address.ipv4_mapped or address.sixtofour
    if wrapped is not None:
        return is_public(wrapped)
    return address in _GLOBAL_UNICAST and address.is_global and not address.teredo


def checked_url(address: str) -> httpx2.URL:
    """Parse an address, which must be HTTP or HTTPS and hold no login."""
    try:
        url = httpx2.URL(address.strip())
        has_host = url.host and "%" not in url.host
        if url.scheme in _DEFAULT_PORTS and has_host and not url.userinfo and 0 <= (url.port or 0) < 2**16:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise ToolError("The address must start with https:// or http://, name a host, and hold no password.")


class PublicTransport(httpx2.HTTPTransport):
    """Refuses private addresses, and connects to the one that it checked: a second look-up could give another.

    Args:
        allowed_hosts: Private hosts to accept, each as "host" or "host:port" in lower case.
    """

    def __init__(self, allowed_hosts: Collection[str]) -> None:
        # No connection is reused, as it was verified for one of the many names that an address may have.
        super().__init__(verify=tls_context(), limits=httpx2.Limits(max_keepalive_connections=0))
        self._allowed_hosts = allowed_hosts

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        url = checked_url(str(request.url))
        extensions = {**request.extensions, "sni_hostname": url.raw_host.decode()}
        failures = []
        for address in self._checked_addresses(url):
            pinned = url.copy_with(host=address)
            try:
                return super().handle_request(
                    httpx2.Request(request.method, pinned, headers=request.headers, extensions=extensions)
                )
            except httpx2.ConnectError as error:
                failures.append(error)
        raise failures[0]

    def _checked_addresses(self, url: httpx2.URL) -> list[str]:
        port = url.port or _DEFAULT_PORTS[url.scheme]
        try:
            found = socket.getaddrinfo(url.raw_host.decode(), port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise ToolError(f"Cannot find the host {url.host}. Check its spelling.") from None
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        names = (url.host, f"{url.host}:{port}", url.netloc.decode())
        is_allowed = any(name in self._allowed_hosts for name in names)
        if not is_allowed and not all(is_public(ip_address(each)) for each in addresses):
            raise ToolError(
                f"Refused: {url.netloc.decode()} is not a public address. Only allow_hosts= can open it to this tool."
            )
        return addresses


web_scrape = web_scraper()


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
    key = os.environ.get("BRAVE_API_KEY", "").strip()
    if not key:
        raise ToolError("Brave Search needs a key. Set BRAVE_API_KEY.")
    base = (os.environ.get("BRAVE_API_URL") or _BRAVE_URL).rstrip("/").removesuffix("/web/search")
    url = f"{base.removesuffix('/res/v1')}/res/v1/web/search?{urlencode(query, errors='replace')}"
    headers = {"Accept": "application/json", "X-Subscription-Token": key}
    request = HttpRequest("GET", url, headers, secrets=Secrets([key]))
    response = fetch(request)
    if response.status == 429:
        time.sleep(_RATE_WINDOW)
        response = fetch(request)
    if response.status == 200:
        return response.text
    advice = "Try again later" if response.status >= 500 else "Check BRAVE_API_KEY, and the plan's quota"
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
