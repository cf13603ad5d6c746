"""Where requests go and with which key, and the openai clients that carry them."""

import asyncio
import os
import sys
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, unquote, urlsplit

from nanochain._core.effects import Steps, Wait
from nanochain._core.threads import forget_after_fork
from nanochain.errors import InputError, ModelError

if TYPE_CHECKING:
    import httpx2
    import openai

OPENAI_URL = "https://api.openai.com/v1"
TIMEOUT = 300.0
MAX_RETRIES = 2
_DESCRIBING_HEADERS = ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")


def ambient(setting: str, variable: str) -> Any:
    """A setting from the openai module, which is not imported just to look, or else from the environment."""
    return getattr(sys.modules.get("openai"), setting, None) or os.environ.get(variable, "").strip() or None


def find_endpoint(base_url: str | None, api_key: str | None) -> "Endpoint":
    """Resolve the endpoint now. Ambient credentials go only to the host that they were set for."""
    ambient_url = str(ambient("base_url", "OPENAI_BASE_URL") or OPENAI_URL)
    if base_url and _origin(base_url) != _origin(ambient_url):
        return _endpoint(base_url, api_key, None, None, foreign=True)
    key = api_key or ambient("api_key", "OPENAI_API_KEY")
    account = ambient("organization", "OPENAI_ORG_ID"), ambient("project", "OPENAI_PROJECT_ID")
    return _endpoint(base_url or ambient_url, key, *account, foreign=False)


def _origin(url: str) -> tuple[str, str, int]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    raise InputError("The model's base URL must be an http(s) address, such as http://localhost:11434/v1.")


class Endpoint:
    """One server and key, with its open connections and what it has been found to refuse."""

    def __init__(
        self, url: str, key: str | None, organization: str | None, project: str | None, *, foreign: bool
    ) -> None:
        self.host = _origin(url)[1]
        self.is_openai = self.host == "api.openai.com" or self.host.endswith(".api.openai.com")
        self.refused: set[tuple[str, str]] = set()  # (model, parameter)
        parts = urlsplit(url)
        self._login, _, address = parts.netloc.rpartition("@")
        self._url: SplitResult = parts._replace(netloc=address, path=parts.path.rstrip("/"))
        self._key = key.strip() if key else None
        if self._key and not (self._key.isascii() and self._key.isprintable()):
            raise InputError("The API key holds a line break or another stray character. Copy it again.")
        self._account = {"organization": organization, "project": project}
        self._foreign = foreign
        self._async_clients: dict[asyncio.AbstractEventLoop, tuple[openai.AsyncOpenAI, object]] = {}

    def __str__(self) -> str:
        return f"{self._url.scheme}://{self._url.netloc}{self._url.path}"

    def redact(self, text: str) -> str:
        for secret in (self._key, self._login.partition(":")[2]):
            if secret and len(secret) > 3:  # Local servers take placeholders such as "x".
                text = text.replace(secret, "***")
        return text

    def post(
        self, path: str, body: bytes, options: "openai.RequestOptions", stream: bool = False
    ) -> Steps["httpx2.Response"]:
        """Send a request. The client's `post` retries as its typed methods do, at a third of their CPU."""
        if self.is_openai and not self._key:
            raise ModelError(
                "No API key is set. Set OPENAI_API_KEY (or openai.api_key), pass api_key=, "
                "or set OPENAI_BASE_URL to a compatible server."
            )
        import httpx2

        url = self._url._replace(path=self._url.path + path).geturl()  # The client is slow to join the two.
        arguments: dict[str, Any] = {"cast_to": httpx2.Response, "content": body, "options": options, "stream": stream}

        def blocking() -> Any:
            return self._client.post(url, **arguments)

        async def awaitable() -> Any:
            client = await self._async_client()
            return await client.post(url, **arguments)

        response: httpx2.Response = yield Wait(blocking, awaitable)
        return response

    def _client_options(self) -> dict[str, Any]:
        import openai

        # The client reads these from the environment by itself, whatever the host.
        lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        names = ["OpenAI-Organization", "OpenAI-Project", *(line.partition(":")[0].strip() for line in lines)]
        headers: dict[str, Any] = dict.fromkeys(filter(None, names), openai.omit) if self._foreign else {}
        key = self._key or "none"
        if self._foreign:
            headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
            headers["Authorization"] = f"Bearer {key}"
        if self._login:
            headers["Authorization"] = f"Basic {b64encode(unquote(self._login).encode()).decode()}"
        # By default the client also describes this machine in every request.
        headers |= {f"X-Stainless-{name}": openai.omit for name in _DESCRIBING_HEADERS}
        return {
            "base_url": self._url.geturl(),
            "api_key": key,
            "default_headers": headers,
            **self._account,
        }

    @cached_property
    def _client(self) -> "openai.OpenAI":
        import openai

        return openai.OpenAI(**self._client_options())

    async def _async_client(self) -> "openai.AsyncOpenAI":
        """Connections belong to one event loop, so each loop has a client, closed as the loop shuts down."""
        loop = asyncio.get_running_loop()
        if loop not in self._async_clients:
            lifetime = self._async_client_lifetime(loop)
            self._async_clients[loop] = await anext(lifetime), lifetime
        return self._async_clients[loop][0]

    async def _async_client_lifetime(
        self, loop: asyncio.AbstractEventLoop
    ) -> AsyncGenerator["openai.AsyncOpenAI", None]:
        import openai

        # The default transport scans its whole pool on each request, which is slow with hundreds in flight.
        client = openai.AsyncOpenAI(**self._client_options(), http_client=openai.DefaultAioHttpClient())
        try:
            yield client
        finally:
            self._async_clients.pop(loop, None)
            await client.close()


_endpoint = lru_cache(maxsize=256)(Endpoint)
forget_after_fork(_endpoint.cache_clear)
