"""An HTTP transport that connects only to the public internet."""

import socket
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx2

from nanochain._core.http import tls_context
from nanochain.errors import ToolError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Not the internet, though `is_global` says so: Azure's host agent, and a block that older Pythons misjudge.
_INTERNAL = (ip_network("168.63.129.16/32"), ip_network("192.0.0.0/24"))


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
