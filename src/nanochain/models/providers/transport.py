"""JSON to and from an endpoint, whole or streamed, with each failure turned into an error that names its fix."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from nanochain._core.effects import Steps, Wait
from nanochain.errors import ContextOverflowError, InputError, ModelError, ToolsRefusedError
from nanochain.models.providers.endpoint import MAX_RETRIES, TIMEOUT, Endpoint
from nanochain.models.providers.wire import Json

if TYPE_CHECKING:
    import httpx2
    import openai

_OVERFLOW = re.compile(
    r"context[_ ](length|size|window|limit)|maximum (model |context |prompt )?length|too many (input )?tokens"
    r"|(prompt|input) (is )?too (long|large)|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(
    r"(support|allow|unknown|unrecogni[sz]ed|unexpected|extra|no endpoints).{0,60}"
    r"\b(tool|function)(s|_choice| use| call)"
    r"|\b(tool|function)(s|[_ ]choice| use| call\w*)\b.{0,80}(support|allowed|enabled|permitted|available|requires --)",
    re.IGNORECASE,
)


class RequestRefusedError(ModelError):
    """A 400 or 422. `reason` holds the server's own words."""

    reason = ""


@dataclass(frozen=True)
class Transport:
    timeout: float = TIMEOUT
    max_retries: int = MAX_RETRIES
    headers: dict[str, str] | None = None

    def __repr__(self) -> str:
        return f"Transport({self.timeout}, {self.max_retries})"  # Headers may hold a key.

    def __post_init__(self) -> None:
        if not self.timeout or self.timeout < 0 or self.max_retries < 0:
            raise InputError("timeout must be a positive number of seconds, and max_retries 0 or more.")

    def fetch(self, endpoint: Endpoint, path: str, body: Json) -> Steps[Json]:
        with self._explained(endpoint, body):
            response = yield from endpoint.post(path, _encode(body), self._options())
        return _decode(response.content, endpoint, body)

    def stream(self, endpoint: Endpoint, path: str, body: Json, assembler: Any) -> Steps[Json]:
        """Yield the reply's text as it arrives, and return the body that `assembler` joined up."""
        with self._explained(endpoint, body):
            response = yield from endpoint.post(path, _encode(body), self._options(), stream=True)
            try:
                if "text/event-stream" not in response.headers.get("content-type", ""):
                    return _decode((yield Wait(response.read, response.aread)), endpoint, body)
                saw_done = yield from _read_events(response, assembler, endpoint, body)
            finally:
                yield Wait(response.close, response.aclose)
        whole: Json | None = assembler.response(saw_done)
        if whole is None:
            raise ModelError(f"The stream from {endpoint} was cut off before the reply ended. Try again.")
        return _unless_error(whole, endpoint, body)

    def _options(self) -> "openai.RequestOptions":
        import httpx2

        timeout = httpx2.Timeout(self.timeout, connect=min(self.timeout, 5))
        return {"timeout": timeout, "max_retries": self.max_retries, "headers": self.headers or {}}

    @contextmanager
    def _explained(self, endpoint: Endpoint, body: Json) -> Iterator[None]:
        # The client's errors can quote the key, so none is chained.
        import httpx2
        import openai

        try:
            yield
        except openai.APIStatusError as error:
            raise _refusal(error.status_code, error.body or error.message, endpoint, body) from None
        except (openai.APIConnectionError, httpx2.HTTPError, OSError) as error:
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else error
            if isinstance(cause, httpx2.ReadTimeout | httpx2.WriteTimeout):
                message = f"{endpoint} timed out after {self.timeout:g} s. Check the server, or raise timeout."
            elif cause is error:
                message = f"The stream from {endpoint} was cut off ({type(error).__name__}). Try again."
            else:
                reason = endpoint.redact(str(cause)) or type(cause).__name__
                message = f"Cannot reach {endpoint} ({reason}). Check that the server is running, and base_url."
            raise ModelError(message) from None


def _read_events(response: "httpx2.Response", assembler: Any, endpoint: Endpoint, body: Json) -> Steps[bool]:
    import httpx2

    source = httpx2.EventSource(response, max_event_size=None)
    events, async_events = iter(source), aiter(source)
    next_event = Wait(lambda: next(events, None), lambda: anext(async_events, None))
    while (event := (yield next_event)) is not None:
        if event.data.strip() == "[DONE]":
            return True
        if event.data.strip() and (text := assembler.add(_decode(event.data, endpoint, body))):
            yield text
    return False


def _encode(body: Json) -> bytes:
    try:
        return to_json(body)
    except ValueError:  # Half of a surrogate pair, which no server takes, becomes "?".
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


def _decode(content: bytes | str, endpoint: Endpoint, body: Json) -> Json:
    try:
        data = from_json(content)
    except ValueError:
        data = None
    if not isinstance(data, dict):
        start = endpoint.redact(repr(content[:1000]))[:100]
        raise ModelError(
            f"{endpoint} sent something that is not a JSON object: {start}. "
            "Check that base_url is an OpenAI-compatible API; most end in /v1."
        )
    return _unless_error(data, endpoint, body)


def _unless_error(data: Json, endpoint: Endpoint, body: Json) -> Json:
    if data.get("error"):
        raise _refusal(200, data["error"], endpoint, body)
    return data


def _refusal(status: int, detail: object, endpoint: Endpoint, body: Json) -> ModelError:
    if isinstance(detail, dict) and detail.get("message"):
        detail = " ".join([str(detail["message"]), *(f"[{detail[k]}]" for k in ("code", "param") if detail.get(k))])
    reason = " ".join(endpoint.redact(str(detail)).split())[:500]
    said = f"{endpoint} answered {status}: {reason}" if status != 200 else f"{endpoint} reported: {reason}"
    if status != 429 and _OVERFLOW.search(reason):
        return ContextOverflowError(f"{said} Send less text, or use a model with a larger context.")
    if "tools" in body and status not in (401, 403, 429) and _NO_TOOLS.search(reason):
        return ToolsRefusedError(f'{said} Use a model that takes tools, or an agent with protocol="text".')
    if status in (401, 403):
        return ModelError(f"{said} Check the API key: OPENAI_API_KEY, or api_key= beside a base_url=.")
    if status == 404 or "model_not_found" in reason:
        return ModelError(f"{said} Check the model's name, {body['model']!r} (NANOCHAIN_MODEL sets it), and base_url.")
    if status == 429:
        return ModelError(f"{said} Wait and try again, raise max_retries, or check the account's quota.")
    if status not in (400, 422):
        return ModelError(f"{said} The server failed; try again later.")
    error = RequestRefusedError(f"{said} Check the model's name and settings.")
    error.reason = reason
    return error
