"""Reading a web page, on the public internet only."""

import socket
import time
from collections.abc import Collection, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING

from nanochain.errors import ToolError
from nanochain.text.decoding import decode
from nanochain.tools.tool import Tool, tool

if TYPE_CHECKING:
    from httpx2 import URL

    from nanochain._core.http import Response

_HEADERS = {"User-Agent": "nanochain", "Accept": "text/html, text/*;q=0.9, */*;q=0.5"}
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Not the internet, though `is_global` says so: Azure's host agent, and a block that older Pythons misjudge.
_INTERNAL = (ip_network("168.63.129.16/32"), ip_network("192.0.0.0/24"))


def web_scraper(allow_hosts: Iterable[str] = ()) -> Tool:
    """A scraper that may also read these private hosts, each given as "host" or "host:port"."""
    allowed = {host.lower() for host in ([allow_hosts] if isinstance(allow_hosts, str) else allow_hosts)}

    @tool(name="Web Scrape")
    def get_plain_text(url: str) -> str:
        """Read the text of a web page or an online PDF.

        Args:
            url: The page's full address, starting with https:// or http://.
        """
        response = _follow(url, allowed)
        if response.status >= 300:
            raise ToolError(f"{url} answered {response.status} {response.reason}. Try another page.")
        note = f"[Only the first {len(response.body):,} bytes were read.]\n" if response.cut else ""
        return note + (_text(response, url) or "The page has no text. It may need JavaScript.")

    return get_plain_text


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """Whether the address is on the internet, looking through IPv6 forms that wrap an IPv4 address."""
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        return address in _GLOBAL_UNICAST and address.is_global and not address.teredo
    return address.is_global and not address.is_multicast and not any(address in net for net in _INTERNAL)


def _follow(address: str, allowed: Collection[str]) -> "Response":
    """Fetch the page, checking the host of every redirect as the first was checked."""
    from httpx2 import URL

    from nanochain._core.http import MAX_REDIRECTS, TIMEOUT

    deadline = time.monotonic() + TIMEOUT
    url = _parsed(address)
    for _ in range(MAX_REDIRECTS + 1):
        response = _fetch(url, _checked_addresses(url, allowed), deadline)
        if not response.location:
            return response
        url, previous = _parsed(response.location), url
        if url.host == URL(response.url).host:  # A relative redirect was resolved against the IP address.
            url = url.copy_with(host=previous.host)
    raise ToolError(f"{address} redirected more than {MAX_REDIRECTS} times.")


def _parsed(address: str) -> "URL":
    from httpx2 import URL, InvalidURL

    try:
        url = URL(address.strip())
        has_host = url.host and "%" not in url.host
        if url.scheme in ("http", "https") and has_host and not url.userinfo and 0 <= (url.port or 0) < 2**16:
            return url
    except (InvalidURL, ValueError):
        pass
    raise ToolError("The address must start with https:// or http://, name a host, and hold no password.")


def _checked_addresses(url: "URL", allowed: Collection[str]) -> list[str]:
    port = url.port or (443 if url.scheme == "https" else 80)
    try:
        found = socket.getaddrinfo(url.raw_host.decode(), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ToolError(f"Cannot find the host {url.host}. Check its spelling.") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    trusted = any(name in allowed for name in (url.host, f"{url.host}:{port}", url.netloc.decode()))
    if not trusted and not all(is_public(ip_address(each)) for each in addresses):
        raise ToolError(
            f"Refused: {url.netloc.decode()} is not a public address. Only allow_hosts= can open it to this tool."
        )
    return addresses


def _fetch(url: "URL", addresses: list[str], deadline: float) -> "Response":
    """Connect to an address that was checked: a second look-up of the name could give a private one."""
    from httpx2 import Client, create_ssl_context

    from nanochain._core.http import Request, fetch

    problem = ""
    # A new client each time, as a pooled connection was verified for another name. A proxy would pick its own address.
    with Client(verify=url.scheme == "https" and create_ssl_context(), trust_env=False) as client:
        for address in addresses:
            request = Request(
                "GET",
                str(url.copy_with(host=address)),
                _HEADERS | {"Host": url.netloc.decode()},
                timeout=max(deadline - time.monotonic(), 0.001),
                follow_redirects=False,
                extensions={"sni_hostname": url.raw_host.decode()},
            )
            try:
                return fetch(request, client)
            except ToolError as error:
                problem = problem or str(error)
    raise ToolError(f"Cannot read {url.host}. {problem}")


def _text(response: "Response", url: str) -> str:
    from nanochain.text.loading import parse_document
    from nanochain.text.readers.html import html_to_text

    kind = response.media_type or "text/html"
    if response.body.startswith(b"%PDF-"):
        if response.cut:
            raise ToolError(f"{url} is a PDF of over {len(response.body):,} bytes, which is the limit.")
        return parse_document(response.body, ".pdf", url).text
    if not (kind.startswith("text/") or kind.endswith(("json", "xml", "yaml", "javascript"))):
        raise ToolError(f"{url} is {kind}, which has no text to read.")
    text = response.text if response.charset or response.cut else decode(response.body, url)
    return html_to_text(text) if "html" in kind else text


web_scrape = web_scraper()
