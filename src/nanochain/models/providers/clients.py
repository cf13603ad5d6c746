"""Where requests go and with which key, and the official SDKs' clients that carry them."""

import asyncio
import inspect
import os
import sys
import weakref
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote, urlsplit

from nanochain._core.effects import Steps, wait
from nanochain._core.forks import after_fork
from nanochain._core.threads import LoopLocal, run_coroutine
from nanochain.errors import InputError, needs_extra
from nanochain.models.providers import error_bodies
from nanochain.models.visible_text import UntaggedReasoners

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")

_CONNECT_TIMEOUT = 5.0
_STARTS_PER_TURN = 8
_RETRY_HEADERS = ("x-stainless-retry-count", "x-stainless-read-timeout")
_DESCRIBING_HEADERS = ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")


@dataclass(frozen=True, eq=False)
class Sdk:
    """One of the two client libraries, which share a design."""

    package: str
    client_class: str
    default_url: str
    key_variable: str

    def load(self) -> Any:
        """Import the library."""
        with needs_extra(self.package, f'api="{self.package}"'):
            return import_module(self.package)

    def ambient(self, setting: str, variable: str) -> Any:
        """A setting such as `openai.api_key`, or else the environment's. The library is not imported just to look."""
        from_module = getattr(sys.modules.get(self.package), "__dict__", {}).get(setting)
        return from_module or os.environ.get(f"{self.package.upper()}_{variable}", "").strip() or None


OPENAI = Sdk("openai", "OpenAI", "https://api.openai.com/v1", "OPENAI_API_KEY")
ANTHROPIC = Sdk("anthropic", "Anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY")


def sdk_for(api: str | None) -> Sdk:
    """The library that speaks an API."""
    if api == "anthropic":
        return ANTHROPIC
    return OPENAI


def find_connection(sdk: Sdk, base_url: str | None, api_key: str | None, http_client: Any) -> "Connection":
    """Resolve the server and key now. Ambient credentials go only to the host that they were set for."""
    ambient_url = str(sdk.ambient("base_url", "BASE_URL") or sdk.default_url)
    if base_url and _origin(base_url) != _origin(ambient_url):
        return shared_connection(sdk, base_url, api_key, http_client, None, None, True)
    key = api_key or sdk.ambient("api_key", "API_KEY")
    if sdk is ANTHROPIC:
        key = key or sdk.ambient("auth_token", "AUTH_TOKEN")
    organization = sdk.ambient("organization", "ORG_ID")
    project = sdk.ambient("project", "PROJECT_ID")
    return shared_connection(sdk, base_url or ambient_url, key, http_client, organization, project, False)


@lru_cache(maxsize=256)
def _origin(url: str) -> tuple[str, str, int]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme]
    raise InputError("The model's base URL must be an http(s) address, such as http://localhost:11434/v1.")


def checked_header(what: str, value: object) -> str:
    """The value without the space around it. The error does not quote it, since it may be a key."""
    if not (isinstance(value, str) and value.strip().isascii() and value.strip().isprintable()):
        raise InputError(f"{what} must be text without a line break or another stray character. Copy it again.")
    return value.strip()


class Connection:
    """One server and key, and the clients that reach it. Models with the same ones share their open sockets.

    Attributes:
        url: The base URL without its login and query, fit to show in an error.
        is_official: Whether this is the service that the SDK was made for.
        untagged_reasoners: Its models that reason without an opening tag.
    """

    def __init__(
        self,
        sdk: Sdk,
        url: str,
        key: str | None,
        http_client: Any,
        organization: str | None,
        project: str | None,
        is_foreign: bool,
    ) -> None:
        self.sdk = sdk
        self.host = _origin(url)[1]
        self.is_official = f".{self.host}".endswith(f".{_origin(sdk.default_url)[1]}")
        parts = urlsplit(url)
        self.login, _, address = parts.netloc.rpartition("@")
        self.query = parts.query
        self.url = f"{parts.scheme}://{address}{parts.path.rstrip('/')}"
        if sdk is ANTHROPIC:  # Its paths begin with the version.
            self.url = self.url.removesuffix("/v1")
        self.key = key and checked_header("The API key", key)
        self.untagged_reasoners = UntaggedReasoners()
        self._http_client = http_client
        self._account = {"organization": organization, "project": project}
        self._is_foreign = is_foreign
        self._async_clients = LoopLocal(self._open_async_client)

    def post(self, url: str, body: bytes, headers: Mapping[str, str], timeout: float) -> Steps["httpx2.Response"]:
        """Send one request, and leave the response's body unread, so that the caller can limit its size.

        The client's `post` takes a third of the CPU of its typed methods. It reads an error's body itself.
        """
        import httpx2

        options = {
            "headers": {**self._omitted_headers, **headers},
            "timeout": httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT)),
            "max_retries": 0,  # Endpoint retries, so that its callers can back off together.
        }
        arguments = {"cast_to": httpx2.Response, "content": body, "options": options, "stream": True}

        def post_sync() -> Any:
            with error_bodies.limited():
                return self._sync_client.post(url, **arguments)

        async def post_async() -> Any:
            client = await self._async_clients.get()
            await _wait_for_turn()
            with error_bodies.limited():
                return await client.post(url, **arguments)

        return self.wait(post_sync, post_async)

    def wait(self, blocking: Callable[[], T], awaitable: Callable[[], Awaitable[T]]) -> Steps[T]:
        """Do an operation in its sync or async form. A caller's `http_client` allows only one of the two."""
        if self._http_client is None:
            return wait(blocking, awaitable)
        if not inspect.iscoroutinefunction(self._http_client.send):
            return wait(blocking)

        async def run() -> T:
            return await awaitable()

        return wait(lambda: run_coroutine(run()), awaitable)

    @cached_property
    def _omitted_headers(self) -> dict[str, object]:
        """The client's reports on its own retries, which are off."""
        return dict.fromkeys(_RETRY_HEADERS, self.sdk.load().omit)

    @cached_property
    def _sync_client(self) -> Any:
        http_client = self._http_client
        if http_client is None:
            http_client = self.sdk.load().DefaultHttpxClient()
            weakref.finalize(self, http_client.close)
        return self._new_client(self.sdk.client_class, http_client)

    def _open_async_client(self) -> AbstractAsyncContextManager[Any]:
        class_name = f"Async{self.sdk.client_class}"
        if self._http_client is not None:  # Its owner closes it.
            return nullcontext(self._new_client(class_name, self._http_client))
        # The default transport scans its whole pool on each request, which is slow with hundreds in flight.
        client: AbstractAsyncContextManager[Any] = self._new_client(class_name, self.sdk.load().DefaultAioHttpClient())
        return client

    def _new_client(self, class_name: str, http_client: Any) -> Any:
        library = self.sdk.load()
        options: dict[str, Any] = self._account
        if self.sdk is ANTHROPIC:
            options = {"open_telemetry": False}  # The call has its span already.
        error_bodies.add_limit(http_client)
        return getattr(library, class_name)(
            base_url=self.url,
            api_key=self.key or "none",
            default_headers=self._headers(library.omit),
            http_client=http_client,
            **options,
        )

    def _headers(self, omit: object) -> dict[str, object]:
        # By default the client describes this machine in every request.
        headers = {f"X-Stainless-{name}": omit for name in _DESCRIBING_HEADERS}
        if self._is_foreign:  # The client reads these from the environment by itself, whatever the host.
            lines = (self.sdk.ambient("custom_headers", "CUSTOM_HEADERS") or "").splitlines()
            for name in ["OpenAI-Organization", "OpenAI-Project", *(line.partition(":")[0].strip() for line in lines)]:
                if name and name.lower() != "authorization":
                    headers[name] = omit
            headers["Authorization"] = f"Bearer {self.key or 'none'}"
        if self.login:
            headers["Authorization"] = f"Basic {b64encode(unquote(self.login).encode()).decode()}"
        return headers


async def _wait_for_turn() -> None:
    """Let only a few requests start in one turn of the event loop.

    A request is written in a later turn. If hundreds were built in one, none would leave before the last was
    ready, and the loop would then sit idle while all of them waited for their replies.
    """
    starts = await _starts.get()
    await starts.acquire()
    asyncio.get_running_loop().call_soon(starts.release)


_starts = LoopLocal(lambda: nullcontext(asyncio.Semaphore(_STARTS_PER_TURN)))
shared_connection = lru_cache(maxsize=256)(Connection)
after_fork(shared_connection.cache_clear)
