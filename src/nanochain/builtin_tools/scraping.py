"""Reading a web page, on the public internet only."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from nanochain.errors import ToolError
from nanochain.loading.decoding import decode
from nanochain.tools.choosing import as_names
from nanochain.tools.tool import Tool, tool

if TYPE_CHECKING:
    from nanochain._core.http import Response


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
        response = _download(url, headers, allowed_hosts)
        if response.status >= 300:
            raise ToolError(f"{url} answered {response.status} {response.reason}. Try another page.")
        text = _text(response, url) or "The page has no text. It may need JavaScript."
        if response.cut:
            return f"[Only the first {len(response.body):,} bytes were read.]\n{text}"
        return text

    return get_plain_text


def _download(url: str, headers: dict[str, str], allowed_hosts: Collection[str]) -> "Response":
    import httpx2

    from nanochain._core.http import HttpRequest, fetch
    from nanochain.builtin_tools.public_internet import PublicTransport, checked_url

    request = HttpRequest("GET", str(checked_url(url)), headers, same_host_only=False)
    # Proxy settings are ignored, since a proxy would pick its own address.
    with httpx2.Client(transport=PublicTransport(allowed_hosts), trust_env=False) as client:
        return fetch(request, client)


def _text(response: "Response", url: str) -> str:
    from nanochain.loading.documents import parse_document
    from nanochain.readers.html import html_to_text

    kind = response.media_type or "text/html"
    if response.body.startswith(b"%PDF-"):
        if response.cut:
            raise ToolError(f"{url} is a PDF of over {len(response.body):,} bytes, which is the limit.")
        return parse_document(response.body, ".pdf", url).text
    if not (kind.startswith("text/") or kind.endswith(("json", "xml", "yaml", "javascript"))):
        raise ToolError(f"{url} is {kind}, which has no text to read.")
    if response.charset or response.cut:
        text = response.text
    else:
        text = decode(response.body, url)
    if "html" in kind:
        return html_to_text(text)
    return text


web_scrape = web_scraper()
