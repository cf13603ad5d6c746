"""Reading a server's error, and choosing the exception that names its fix.

The status and the error's code decide first. Its words count only for a status that blames the request.
"""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from pydantic_core import from_json

from nanochain.errors import ContextOverflowError, ModelError, ToolsRefusedError
from nanochain.messages import Usage
from nanochain.models.providers import vendors
from nanochain.models.providers.codec import TOOL_SETTINGS, Json

FILTER_ADVICE = "The provider's content filter blocked the request or its reply. Reword the request."
_MAX_MESSAGE_CHARACTERS = 5000
_PROMPT_TEXT = re.compile(r"$|(messages|input|instructions)(\[\d+\]\.(content|output).*)?$")  # as a `param`


class Refusal:
    """A server's error, read from a body in the shape of OpenAI, Anthropic, Gemini or a router that wraps one.

    Attributes:
        status: The HTTP status, or 200 for an error in the body that implies none.
        message: The server's words.
        code: Its name for the error, such as "context_length_exceeded".
        param: The part of the request that it blames.
        failed_generation: What the model wrote, if the server rejected that and not the request.
        is_transient: Whether the same request may succeed a little later.
        requested_wait: The seconds that the server asks us to wait, if it says.
    """

    def __init__(self, status: int, body: object, headers: Mapping[str, str]) -> None:
        error = _innermost_error(body)
        self.status = _implied_status(error) if status == 200 else status
        self.message = str(error.get("message") or error)[:_MAX_MESSAGE_CHARACTERS]
        self.param = str(error.get("param") or "")
        details = error.get("details")
        codes = [error.get("code"), error.get("type")]
        if isinstance(details, dict):  # Anthropic's type is broad, and its details have the exact code.
            codes.insert(0, details.get("error_code"))
        self.code = next((each for each in codes if each and isinstance(each, str)), "")
        self.failed_generation = None
        if error.get("failed_generation") is not None or self.code == "tool_use_failed":
            self.failed_generation = str(error.get("failed_generation") or "")

        self.requested_wait = _requested_wait(headers, details)
        self.is_transient = self.status in (408, 409, 429) or self.status >= 500 or self.code in vendors.MISSED_SCHEMA
        if self.says(vendors.OUT_OF_CREDIT) or (self.status == 500 and self.says(vendors.NO_IMAGES)):
            self.is_transient = False
        if headers.get("x-should-retry") in ("true", "false"):
            self.is_transient = headers["x-should-retry"] == "true"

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


class RequestRefusedError(ModelError):
    """The server found fault with the request itself."""

    refusal: Refusal


def _innermost_error(body: object) -> Json:
    match body:
        case [first, *_]:
            return _innermost_error(first)
        case {"error": error} if error:
            return _innermost_error(error)
        case {"metadata": {"raw": raw}} if raw:  # OpenRouter passes on the real provider's error.
            with suppress(ValueError, TypeError):
                raw = from_json(raw)
            return _innermost_error(raw)
        case dict():
            return body
    return {"message": body}


def _implied_status(error: Json) -> int:
    for name in ("status_code", "code", "type"):
        value = error.get(name)
        if isinstance(value, int) and 400 <= value < 600:
            return value
        if isinstance(value, str) and value in vendors.STATUS_OF_CODE:
            return vendors.STATUS_OF_CODE[value]
    return 200


def _requested_wait(headers: Mapping[str, str], details: object) -> float | None:
    """A header gives the wait in milliseconds, in seconds or as a date. Google gives it among an error's details."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    for detail in details if isinstance(details, list) else ():
        with suppress(KeyError, TypeError, ValueError):
            return float(str(detail["retryDelay"]).removesuffix("s"))
    return None


def model_error(message: str, status: int | None = None, usage: Usage | None = None) -> ModelError:
    """An error with its HTTP status, or with what the failed call used."""
    error = ModelError(message)
    error.status = status
    error.usage = usage or Usage()
    return error


def explain(refusal: Refusal, said: str, body: Json, key_variable: str) -> ModelError:
    """The exception for a refusal of the request `body`. Its message is `said`, and then the fix."""
    status = refusal.status
    if refusal.says(vendors.OUT_OF_CREDIT):  # Anthropic answers 400, though the request is sound.
        advice = "Add credit to the account, or raise its quota or spend limit."
        return model_error(f"{said} {advice}", 429 if status == 429 else 402)
    error = _error_about_content(refusal, said, body)
    if error:
        error.status = max(status, 400)
        return error
    advice = "The server failed; try again later."
    if status in (401, 403):
        advice = f"Check the API key: {key_variable}, or api_key= beside a base_url=."
    elif status in (404, 405) or refusal.code == "model_not_found":
        advice = f"Check the model's name, {body.get('model')!r} (NANOCHAIN_MODEL sets it), and base_url."
    elif status in (402, 429):
        advice = "Wait and try again, raise max_retries, or check the account's quota."
    elif status in (400, 422):
        error = RequestRefusedError(f"{said} Check the model's name and settings.")
        error.status, error.refusal = status, refusal
        return error
    return model_error(f"{said} {advice}", status)


def _error_about_content(refusal: Refusal, said: str, body: Json) -> ModelError | None:
    """The exception, if the refusal is about the prompt or the tools."""
    status, code = refusal.status, refusal.code
    overflow = ContextOverflowError(f"{said} Send less text, or use a model with a larger context.")
    if code in vendors.FILTER_CODES:
        return ModelError(f"{said} {FILTER_ADVICE}")
    is_long_text = code == "string_above_max_length" and _PROMPT_TEXT.match(refusal.param)  # Not, say, a tool's name
    is_over_a_minute = status == 429 and refusal.message.lower().startswith("request too large")  # of the rate limit
    if code in vendors.OVERFLOW_CODES or status == 413 or is_long_text or is_over_a_minute:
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
