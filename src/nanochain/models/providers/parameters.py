"""Doing without a request parameter that a server refuses. Its own error says which, so no model is listed."""

import re

from nanochain.errors import ModelError
from nanochain.models.providers.transport import RequestRefusedError
from nanochain.models.providers.wire import Json

# If a server refuses one of these, the request goes again with its substitute, or without it.
_SUBSTITUTES = {
    "stop": None,
    "include": None,
    "stream_options": None,
    "response_format": None,
    "max_tokens": "max_completion_tokens",
}


def substituted(body: Json, refused: set[tuple[str, str]]) -> Json:
    names = ((_SUBSTITUTES[name] if (body["model"], name) in refused else name, name) for name in body)
    return {new: body[name] for new, name in names if new}


def refused_parameters(error: ModelError, body: Json) -> set[tuple[str, str]]:
    words = re.findall(r"\w+", error.reason) if isinstance(error, RequestRefusedError) else ()
    named = [name for name in _SUBSTITUTES if name in body and name in words]
    return {(body["model"], name) for name in named if _SUBSTITUTES[name] in (None, *words)}
