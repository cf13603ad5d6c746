"""Reading a server's error, and choosing the exception that names its fix.

The status and the error's code decide first. Its words count only for a status that blames the request.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from nanochain.errors import ContextOverflowError, ModelError, ToolsRefusedError
from nanochain.models.providers.wire import Json

FILTERED = "The provider's content filter blocked the request or its reply. Reword the request."
TOOL_SETTINGS = ("tool_choice", "parallel_tool_calls")
_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_FILTER_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}
_SCHEMA_CODES = {"invalid_function_parameters", "invalid_json_schema"}
# Inside a stream the status is already 200, and the error's type stands for it.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_OUTPUT_SCHEMA_NAMES = ("response_format", "text.format", "output_config", "json_schema", "response mime type")
_PROMPT_TEXT = re.compile(r"$|(messages|input|instructions)(\[\d+\]\.(content|output).*)?$")  # as a `param`

_OVERFLOW = re.compile(
    r"context[_ ](length|size|window|limit)|maximum (model |context |prompt )?length|too many (input )?tokens"
    r"|(prompt|input) (is )?too (long|large)|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_TOO_MANY_TOOLS = re.compile(
    r"\btools\b.{0,60}(too long|maximum (number|length)|at most \d)|(too many|at most \d+) (tools|function)",
    re.IGNORECASE,
)
_BAD_TOOL = re.compile(r"invalid schema|\b(tools|function_declarations)(\[\d|\.\d)", re.IGNORECASE)
_NEEDS_SERVER_FLAG = re.compile(r"\btool.{0,60}requires --", re.IGNORECASE)
_NO_TOOLS = re.compile(
    r"(support|allow|unknown|unrecogni[sz]ed|unexpected|extra|no endpoints).{0,60}"
    r"\b(tool|function)(s|_choice| use| call(?! id))"
    r"|\b(tool|function)(s|[_ ]choice| use| call\w*)\b.{0,80}(support|allowed|enabled|permitted|available)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Refusal:
    """A server's error.

    Attributes:
        status: The HTTP status, or 200 for an error in the body that implies none.
        message: The server's words, which may quote a key.
        code: Its name for the error, such as "context_length_exceeded".
        param: The part of the request that it blames.
        failed_generation: What the model wrote, if the server rejected that and not the request.
    """

    status: int
    message: str
    code: str = ""
    param: str = ""
    failed_generation: str | None = None

    def __str__(self) -> str:
        labels = [f"[{label}]" for label in (self.code, self.param) if label]
        return " ".join([*self.message.split(), *labels])

    def names(self, parameter: str) -> bool:
        """Whether this error blames the parameter."""
        pattern = rf"(?<![\w-]){re.escape(parameter)}(?![\w-])"
        if self.param and not self.param.startswith("messages"):
            return re.search(pattern, self.param) is not None
        return re.search(pattern, str(self)) is not None

    @property
    def blames_output_schema(self) -> bool:
        """Whether this error blames the output schema, under any API's name for it."""
        return any(map(self.names, _OUTPUT_SCHEMA_NAMES))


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
        return Refusal(status, str(body)[:5000])

    code = body.get("code") or body.get("type") or ""
    if status == 200:
        status = _implied_status(body)
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter passes on the real provider's error.
        raw = metadata["raw"]
        with suppress(ValueError, TypeError):
            raw = from_json(raw)
        return read_refusal(status, raw)
    if not isinstance(code, str):
        code = str(body.get("type") or "")
    message = str(body.get("message") or body)[:5000]
    if "credit balance is too low" in message:  # Anthropic answers 400, though the request is sound.
        status = 402
    generation = body.get("failed_generation")
    if generation is not None or code == "tool_use_failed":
        generation = str(generation or "")
    return Refusal(status, message, code, str(body.get("param") or ""), generation)


def _implied_status(error: Json) -> int:
    for name in ("status_code", "code", "type"):
        value = error.get(name)
        if isinstance(value, int) and 400 <= value < 600:
            return value
        if isinstance(value, str) and value in _STATUS_OF_CODE:
            return _STATUS_OF_CODE[value]
    return 200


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
    if error is not None:
        status = max(status, 400)
    elif status in (401, 403):
        error = ModelError(f"{said} Check the API key: {key_variable}, or api_key= beside a base_url=.")
    elif status == 404 or refusal.code == "model_not_found":
        error = ModelError(f"{said} Check the model's name, {body['model']!r} (NANOCHAIN_MODEL sets it), and base_url.")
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
    status, code, words = refusal.status, refusal.code, str(refusal)
    overflow = ContextOverflowError(f"{said} Send less text, or use a model with a larger context.")
    if code in _FILTER_CODES:
        return ModelError(f"{said} {FILTERED}")
    if code in _OVERFLOW_CODES or status == 413:
        return overflow
    if code == "string_above_max_length" and _PROMPT_TEXT.match(refusal.param):  # Not, say, a tool's description
        return overflow
    if status == 429 and words.lower().startswith("request too large"):  # More than a whole minute's allowance
        return overflow
    # Local servers answer 500 to some bad requests, and routers 404 or 501 to a feature that they lack.
    if status not in (200, 400, 404, 422, 500, 501) or refusal.failed_generation is not None:
        return None

    if "tools" in body:
        if _TOO_MANY_TOOLS.search(words):
            return ModelError(f"{said} {len(body['tools'])} tools are too many. Put them in a Toolbox.")
        blames_a_setting = any(name in body and refusal.names(name) for name in TOOL_SETTINGS)
        if "response_format" in body and refusal.blames_output_schema:  # Some models take either, but not both.
            return None
        if code in _SCHEMA_CODES or _BAD_TOOL.search(words) or blames_a_setting:
            return None
        if _NEEDS_SERVER_FLAG.search(words) or (status != 500 and _NO_TOOLS.search(words)):
            return ToolsRefusedError(f'{said} Use a model that takes tools, or an agent with protocol="text".')
    if not code.endswith("_above_max_length") and _OVERFLOW.search(words):
        return overflow
    return None
