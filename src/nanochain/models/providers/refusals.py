"""Reading a server's error, and choosing the exception that names its fix.

The status and the error's code decide first. Its words count only for a status that blames the request.
"""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic_core import from_json

from nanochain.errors import ContextOverflowError, ModelError, ToolsRefusedError
from nanochain.models.providers import vendors
from nanochain.models.providers.codec import TOOL_SETTINGS, Json

FILTER_ADVICE = "The provider's content filter blocked the request or its reply. Reword the request."
_MAX_MESSAGE_CHARACTERS = 5000
_PROMPT_TEXT = re.compile(r"$|(messages|input|instructions)(\[\d+\]\.(content|output).*)?$")  # as a `param`


@dataclass(frozen=True)
class Refusal:
    """A server's error.

    Attributes:
        status: The HTTP status, or 200 for an error in the body that implies none.
        message: The server's words, which may quote a key.
        code: Its name for the error, such as "context_length_exceeded".
        param: The part of the request that it blames.
        failed_generation: What the model wrote, if the server rejected that and not the request.
        retry_delay: The seconds that the body asks us to wait, if it says.
    """

    status: int
    message: str
    code: str = ""
    param: str = ""
    failed_generation: str | None = None
    retry_delay: float | None = None

    def __str__(self) -> str:
        labels = [f"[{label}]" for label in (self.code, self.param) if label]
        return " ".join([*self.message.split(), *labels])

    def names(self, parameter: str) -> bool:
        """Whether this error blames the parameter."""
        pattern = rf"(?<![\w-]){re.escape(parameter)}(?![\w-])"
        if self.param and not self.param.startswith("messages"):
            return re.search(pattern, self.param) is not None
        return re.search(pattern, str(self)) is not None

    def says(self, words: re.Pattern[str]) -> bool:
        """Whether the message or the code has these words."""
        return words.search(str(self)) is not None

    @property
    def blames_output_schema(self) -> bool:
        """Whether this error blames the output schema, under any API's name for it."""
        return any(map(self.names, vendors.OUTPUT_SCHEMA_NAMES)) or self.says(vendors.COMPLEX_SCHEMA)

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed a little later."""
        if self.says(vendors.OUT_OF_CREDIT) or (self.status == 500 and self.says(vendors.NO_IMAGES)):
            return False
        return self.status in (408, 409, 429) or self.status >= 500


class RequestRefusedError(ModelError):
    """The server found fault with the request itself."""

    refusal: Refusal


def read_refusal(status: int, body: Any) -> Refusal:
    """Read an error's body, in the shape of OpenAI, Anthropic, Gemini or a router that wraps one of them."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return Refusal(status, str(body)[:_MAX_MESSAGE_CHARACTERS])

    if status == 200:
        status = _implied_status(body)
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter passes on the real provider's error.
        raw = metadata["raw"]
        with suppress(ValueError, TypeError):
            raw = from_json(raw)
        return read_refusal(status, raw)

    details = body.get("details")
    codes = [body.get("code"), body.get("type")]
    if isinstance(details, dict):  # Anthropic's type is broad, and its details have the exact code.
        codes.insert(0, details.get("error_code"))
    code = next((each for each in codes if each and isinstance(each, str)), "")
    generation = body.get("failed_generation")
    if generation is not None or code == "tool_use_failed":
        generation = str(generation or "")
    message = str(body.get("message") or body)[:_MAX_MESSAGE_CHARACTERS]
    return Refusal(status, message, code, str(body.get("param") or ""), generation, _retry_delay(details))


def _implied_status(error: Json) -> int:
    for name in ("status_code", "code", "type"):
        value = error.get(name)
        if isinstance(value, int) and 400 <= value < 600:
            return value
        if isinstance(value, str) and value in vendors.STATUS_OF_CODE:
            return vendors.STATUS_OF_CODE[value]
    return 200


def _retry_delay(details: object) -> float | None:
    """Google gives the wait among an error's details, as {"retryDelay": "13s"}."""
    if isinstance(details, list):
        for detail in details:
            with suppress(KeyError, TypeError, ValueError):
                return float(str(detail["retryDelay"]).removesuffix("s"))
    return None


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response's headers ask us to wait, in milliseconds, in seconds or as a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def explain(refusal: Refusal, said: str, body: Json, key_variable: str) -> ModelError:
    """The exception for a refusal.

    Args:
        refusal: The server's error.
        said: How the message starts: who answered what, with secrets masked.
        body: The request.
        key_variable: The environment variable that holds the key.
    """
    status = refusal.status
    error = _error_about_content(refusal, said, body)
    if refusal.says(vendors.OUT_OF_CREDIT):
        error = ModelError(f"{said} Add credit to the account, or raise its quota or spend limit.")
        if status != 429:  # Anthropic answers 400, though the request is sound.
            status = 402
    elif error is not None:
        status = max(status, 400)
    elif status in (401, 403):
        error = ModelError(f"{said} Check the API key: {key_variable}, or api_key= beside a base_url=.")
    elif status in (404, 405) or refusal.code == "model_not_found":
        name = body.get("model")
        error = ModelError(f"{said} Check the model's name, {name!r} (NANOCHAIN_MODEL sets it), and base_url.")
    elif status in (402, 429):
        error = ModelError(f"{said} Wait and try again, raise max_retries, or check the account's quota.")
    elif status in (400, 422):
        error = RequestRefusedError(f"{said} Check the model's name and settings.")
        error.refusal = refusal
    else:
        error = ModelError(f"{said} The server failed; try again later.")
    error.status = status
    return error


def _error_about_content(refusal: Refusal, said: str, body: Json) -> ModelError | None:
    """The exception, if the refusal is about the prompt or the tools."""
    status, code = refusal.status, refusal.code
    overflow = ContextOverflowError(f"{said} Send less text, or use a model with a larger context.")
    if code in vendors.FILTER_CODES:
        return ModelError(f"{said} {FILTER_ADVICE}")
    if code in vendors.OVERFLOW_CODES or status == 413:
        return overflow
    if code == "string_above_max_length" and _PROMPT_TEXT.match(refusal.param):  # Not, say, a tool's description
        return overflow
    if status == 429 and refusal.message.lower().startswith("request too large"):  # Over a whole minute's allowance
        return overflow
    # Local servers answer 500 to some bad requests, and routers 404 or 501 to a feature that they lack.
    if status not in (200, 400, 404, 422, 500, 501) or refusal.failed_generation is not None:
        return None
    if any(map(refusal.says, vendors.REFUSAL_WORDS.values())):
        return None

    if "tools" in body:
        if refusal.says(vendors.TOO_MANY_TOOLS):
            return ModelError(f"{said} {len(body['tools'])} tools are too many. Put them in a Toolbox.")
        if "response_format" in body and refusal.blames_output_schema:  # Some models take either, but not both.
            return None
        blames_a_setting = any(name in body and refusal.names(name) for name in TOOL_SETTINGS)
        if code in vendors.TOOL_SCHEMA_CODES or refusal.says(vendors.BAD_TOOL) or blames_a_setting:
            return None
        says_no_tools = status != 500 and refusal.says(vendors.NO_TOOLS) and not refusal.says(vendors.NO_IMAGES)
        if says_no_tools or refusal.says(vendors.TOOLS_NEED_FLAG):
            return ToolsRefusedError(f'{said} Use a model that takes tools, or an agent with protocol="text".')
    if not code.endswith("_above_max_length") and refusal.says(vendors.OVERFLOW):
        return overflow
    return None
