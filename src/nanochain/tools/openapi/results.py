"""An API's response as a tool's result."""

import json
import re
from contextlib import suppress
from typing import Any

from nanochain._core.http import Response
from nanochain.errors import InputError, ToolError
from nanochain.loading.decoding import decode
from nanochain.tools.calls import render
from nanochain.tools.openapi.keywords import shortened
from nanochain.tools.openapi.operations import is_json

_TEXT_TYPE = re.compile(r"^$|^text/|json|xml$|yaml|javascript|csv|graphql|urlencoded|sdp")
_MAX_ERROR_CHARACTERS = 2000


class _ListPage(list[Any]):
    """Plain data to a program, while a model also reads that there is more."""

    note = ""

    def for_model(self) -> str:
        return self.note + render(list(self))


class _DictPage(dict[str, Any]):
    note = ""

    def for_model(self) -> str:
        return self.note + render(dict(self))


def result_of(response: Response) -> Any:
    """Parsed JSON, else text, else a description. An error status raises ToolError."""
    content = _content_of(response)
    if not response.paging:
        return content
    # The note comes first, where cutting a long result spares it.
    note = f"[This may be one page of several. {'; '.join(response.paging)}]\n"
    page: _ListPage | _DictPage
    if isinstance(content, list):
        page = _ListPage(content)
    elif isinstance(content, dict):
        page = _DictPage(content)
    elif isinstance(content, str):
        return note + content
    else:
        return content
    page.note = note
    return page


def _content_of(response: Response) -> Any:
    status = f"{response.status} {response.reason}".strip()
    text = _text_of(response)
    if response.status >= 300 and response.status != 304:
        # It is masked before it is cut, so that no half of a secret is left.
        detail = shortened(response.secrets.redact_error(text or ""), _MAX_ERROR_CHARACTERS)
        raise ToolError(f"The server answered {status}. {detail}".strip())
    if not response.body and response.created:
        return f"{status}: {response.created}"
    if not response.body:
        return f"{status} (no content)"
    if text is None:
        size = f"{len(response.body):,}"
        if response.cut:
            size = f"over {size}"
        return f"{status}: {size} bytes of {response.media_type or 'unknown'} data, which is not text."
    if response.cut:
        return f"[The reply was cut at {len(response.body):,} bytes. Ask for less.]\n{text}"
    if is_json(response.media_type) or text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, RecursionError):  # Masking a number spoils the JSON around it.
            return response.secrets.redact_data(json.loads(response.body))
    return text


def _text_of(response: Response) -> str | None:
    if not (response.body and _TEXT_TYPE.search(response.media_type)):
        return None
    if response.charset or response.cut or is_json(response.media_type):
        return response.text
    try:
        return response.secrets.redact(decode(response.body, "the server's reply"))
    except InputError:
        return None
