"""The settings that a caller gives for a model: checking them before anything is sent, and merging them."""

import inspect
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from nanochain._core.secrets import names_a_credential
from nanochain.errors import InputError
from nanochain.models.providers.codec import LENGTH_SETTINGS, encode_json

_CALL_OPTIONS = ["attachments", "output", "on_text", "concurrency"]
_COMMON_SETTINGS = [*LENGTH_SETTINGS, "temperature", "reasoning_effort", "frequency_penalty", "presence_penalty"]
# Other libraries' options, which a server would ignore or refuse
_INSTEAD = {
    "api_base": "base_url=",
    "openai_api_base": "base_url=",
    "azure_endpoint": "base_url=",
    "api_version": 'extra_query={"api-version": ...}',
    "headers": "extra_headers=",
    "organization": "OPENAI_ORG_ID",
    "project": "OPENAI_PROJECT_ID",
    "proxy": "http_client=",
    "client": "http_client=",
    "model_name": "the first argument",
    "model_kwargs": "extra_body=",
    "request_timeout": "timeout=",
    "stream": "the stream method",
    "streaming": "the stream method",
    "messages": "the prompt",
    "input": "the prompt",
    "images": "attachments=",
}


def checked_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings to send, with those in `extra_body`, whose names are not checked.

    Raises:
        InputError: A name is a slip for another, or a value has no JSON form.
    """
    settings = dict(given)
    extra_body = settings.pop("extra_body", None) or {}
    for name in settings:
        _check_name(name)
    settings.update(extra_body)
    for name, value in settings.items():
        try:
            encode_json(value)
        except TypeError:
            raise InputError(
                f"{name}= is not an option of ChatModel, and its {type(value).__name__} cannot be sent as JSON. "
                "Check its name and value."
            ) from None
    return settings


@lru_cache(maxsize=256)
def _check_name(name: str) -> None:
    from nanochain.models.chat import ChatModel

    if name in _COMMON_SETTINGS:
        return
    model_options = inspect.getfullargspec(ChatModel).kwonlyargs
    if name in model_options:
        raise InputError(f"{name}= is an option of the model, not of one call. Pass it to ChatModel.")
    if name in _CALL_OPTIONS:
        raise InputError(f"{name}= cannot be given here. Pass it to the method that takes it, such as complete.")
    instead = _INSTEAD.get(name)
    if name.endswith(("api_key", "token", "token_provider")) and names_a_credential(name):
        instead = "api_key="
    for similar in get_close_matches(name, model_options + _CALL_OPTIONS + _COMMON_SETTINGS, n=1, cutoff=0.9):
        instead = f"{similar}="
    if instead:
        raise InputError(f"Unknown option {name}=. Use {instead}. If the server does take it, put it in extra_body=.")


def merged_settings(of_model: Mapping[str, Any], of_call: Mapping[str, Any]) -> dict[str, Any]:
    """A call's settings on top of its model's. None unsets one, and a token limit replaces any other."""
    settings = {**of_model, **of_call}
    if not LENGTH_SETTINGS.isdisjoint(of_call):
        limits = {name: settings.pop(name) for name in LENGTH_SETTINGS & settings.keys()}
        spelling = min(LENGTH_SETTINGS & of_model.keys() or limits)  # The model's own is known to suit its server.
        settings[spelling] = limits[min(LENGTH_SETTINGS & of_call.keys())]
    return {name: value for name, value in settings.items() if value is not None}


def as_stops(stop: str | Sequence[str] | None) -> list[str]:
    """The stop sequences as a list, without empty ones."""
    if isinstance(stop, str):
        stop = [stop]
    return [text for text in stop or () if text]
