"""Finding secrets, and keeping them out of results, errors and logs, however a server spells them.

A value is a secret because of its name (`api_key`, `Authorization`), its place (a URL's password) or its
issuer's prefix (`sk-`, `ghp_`). Its length says nothing, and `city="New York"` is never masked.
"""

import inspect
import logging
import os
import re
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import cache, cached_property, lru_cache
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple
from urllib.parse import unquote

from nanochain._core.secret_forms import forms_of, pattern_for, with_inner_credentials

MASK = "[redacted]"

# These read a name in snake_case.
_CREDENTIAL_NAME = re.compile(
    r"""(api|access|app|auth|consumer|licen[cs]e|private|secret|subscription)_?key | app_?id | sess(ion)?_?id
    | (token|secret|passw(or)?d|passphrase|passcode|credential|authorization|authentication|signature|cookie)s?(_|$)
    | (^|_)(keys?|auth(_header|_code)?|pass|pwd?|pin|cvv|cvc|otp|sig|sid|session|jwt|pat|bearer|webhook)$""",
    re.VERBOSE,
)
_DESCRIPTIVE_NAME = re.compile(
    r"""^(max|min|num|n)_
    | (^|_)(sort|group|order|primary|foreign|partition|row|cache|object|issue|project|public)_keys?$
    | (^|_)(by|lookup|join|unique|index|id|dict|field|column|config|translation|idempotency)_keys?$
    | (^|_)(page|next|continuation|start|end|stop|pad)_tokens?$
    | (^|_)(ur[il]|endpoint|host|port|region|file|path|dir|type|name|user(name)?|email|limit|count|length|budget)$
    | _(symbol|status|policy|scheme|method|mode|style|format|version|label|column|algorithm|level|prefix|hint)$
    | (^|_)(domain|address|scopes?|realm|ttl|timeout|expiry|expires_(at|in))$""",
    re.VERBOSE,
)
_CERTAIN_NAME = re.compile(r"((api|access|auth|bearer|secret)_?(key|token)|passw(or)?d|secret)$")
_AMBIGUOUS_NAME = re.compile(r"keys?|session|signature")
# Names that have an everyday meaning too, so that plain words under them are not taken for a secret.
_EVERYDAY_NAME = re.compile(r"keys?|(\w+_)?(session|signature|cookies?|webhook|pin)|(token|cookie|signature)_\w+")
_ORDINARY_WORDS = re.compile(r"[A-Z]?[a-z_]+|(?!Bearer |Basic |Token )\w+(,? \w+)+")
_COUNTED_NAME = re.compile(
    r"(tokens|keys|cookies?)$|^key$|(token|password|secret)_(?!value|code)"
)  # Its number is no secret.
_PUBLIC_SETTING = re.compile(
    r"(accept|content|user_agent|connection)(_.*)?|.*(version|_id|database|schema|table|bucket|model)"
)

_ISSUED_TOKEN = re.compile(
    r"(?<![\w-])(?:[sr]k[-_](?=[\w-]*\d)|gh[opsu]_|github_pat_|glpat-|xox[abp]-|xapp-|AIza|eyJ)[\w.-]{12,}"
)
_RANDOM_LOOKING = re.compile(r"(?=.*\d[A-Za-z]+\d)[\w+/=.~-]+")  # letters mixed in among digits
_OPAQUE = re.compile(r"(?=.*[A-Za-z])(?=.*[\d_-])\w[\w+/=.~:-]*")  # neither a word, a number nor a path
_BEARER_TOKEN = re.compile(r"\bBearer +((?=[\w.~+/-]*\d)[\w.~+/=-]+)")
# A password may hold a bare `@` or `/`. Digits before a `/` are a port.
_PASSWORD = r"[^\s/]*|(?!\d*[/?#])[^\s@]{1,200}"
_URL_LOGIN = re.compile(rf"(?P<scheme>\w{{0,20}})://(?P<user>[^\s/:@\[]*)(?::(?P<password>{_PASSWORD}))?@")
_ASSIGNMENT = re.compile(r"(?P<separator>[?&]?)(?<![\w.-])(?P<name>[\w.-]{1,60})=['\"]?(?P<value>[^\s&;#'\"<>),]+)")
_QUOTED_PAIR = re.compile(r"""['"]([\w.-]{1,60})['"]: ?['"]([^'"\n]+)['"]""")
_LABELLED_WORD = re.compile(  # pin=123, "pin": "123" or PIN 123
    r"""(?<![\w.-]) (?P<label>[\w.-]{1,60}) (?=[\\'":=\ ]{1,8} (?P<word>\S{1,3}?) \.?(?:[\s\\'"&;,)}]|$))""",
    re.VERBOSE,
)

MAX_SEARCHED_VALUES = 50_000
MAX_SEARCHED_PER_CALL = 2_000  # For values that may change from one call of a tool to the next
_MAX_SETTING_CHARS = 2000  # A longer text inside another value is a document.
_MAX_FOUND_IN_ERROR = 200
_MAX_OBJECTS_DEEP = 3  # A client or a connection leads to most of the program. Plain data is searched to any depth.
_MIN_MASKED_UNLABELLED = 4  # Masking every "12" in a result would spoil it, and would point the secret out.


@lru_cache(maxsize=4096)
def names_a_credential(name: str) -> bool:
    """Whether a header, variable or parameter of this name holds a secret: `X-Api-Key`, but not `sort_key`."""
    name = _snake_case(name)
    return bool(_CREDENTIAL_NAME.search(name)) and not _DESCRIPTIVE_NAME.search(name)


def secrets_among(values: Mapping[str, object], limit: int = MAX_SEARCHED_VALUES) -> list[str]:
    """Find the secrets in named values, such as headers or presets, and in what they hold, outermost first."""
    found: list[str] = []
    waiting = deque(_Setting(name, value, names_a_credential(name)) for name, value in values.items())
    visited = {}  # Holding each value keeps its id from being reused.
    remaining = limit
    while waiting:
        setting = waiting.popleft()
        identity = id(setting.value), setting.is_secret
        if isinstance(setting.value, str | bytes | int | float | None):
            found += _secrets_in_scalar(setting)
        elif remaining and identity not in visited:
            visited[identity] = setting.value
            most = limit
            if not setting.is_secret:
                most = limit // 10  # One collection of data must leave room for the settings beside it.
            parts = list(islice(_parts_of(setting, most), remaining))
            remaining -= len(parts)
            waiting += parts
    return list(dict.fromkeys(found))


def secrets_in_environment() -> list[str]:
    """Find the secrets in this process's environment variables. A path, as in `PWD`, is not one."""
    return secrets_among(_without_paths(os.environ))


def secrets_in_frames(error: BaseException) -> list[str]:
    """Find the keys in the functions that an error passed through, such as one that a lambda supplied."""
    found = []
    for link in _chain_of(error):
        for frame, _ in traceback.walk_tb(link.__traceback__):
            for name, value in list(frame.f_locals.items()):
                # In a parser or a look-up, a `token` or a `key` is the very thing that the error must name.
                if isinstance(value, str) and _CERTAIN_NAME.search(_snake_case(str(name))):
                    found += secrets_among({name: value})
    return found


def _chain_of(error: BaseException) -> list[BaseException]:
    """The error with its causes, and the members of any group among them."""
    chain = [error]
    for link in chain:
        linked = [link.__cause__ or link.__context__]
        if isinstance(link, BaseExceptionGroup):
            linked += link.exceptions
        chain += [each for each in linked if each is not None and each not in chain]
    return chain


def _without_paths(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in settings.items() if not (value[:1] == "/" and os.path.exists(value))}  # noqa: PTH110


def passwords_in_urls(text: str) -> list[str]:
    """Find the password in each `scheme://user:password@host`, as written and decoded."""
    found = []
    for login in _URL_LOGIN.finditer(text):
        if login["password"]:
            found.append(login["password"])
        elif login["scheme"].lower().startswith("http"):  # A token in place of the user's name
            found.append(login["user"])
    return [*map(unquote, found), *found]


def secrets_in_url(text: str) -> list[str]:
    """Find the passwords and keys in any URLs or connection strings, each as written and decoded."""
    found = passwords_in_urls(text)
    for pair in _ASSIGNMENT.finditer(text):
        if names_a_credential(pair["name"]) and (
            pair["separator"] or not _is_plain_setting(pair["name"], pair["value"])
        ):
            found += [unquote(pair["value"]), pair["value"]]
    return list(dict.fromkeys(found))


def _secrets_in_text(text: str) -> list[str]:
    found = secrets_in_url(text) + _ISSUED_TOKEN.findall(text) + _BEARER_TOKEN.findall(text)
    for name, value in _QUOTED_PAIR.findall(text):
        if names_a_credential(name) and not _AMBIGUOUS_NAME.fullmatch(name):
            found.append(value)
    return found


class _Setting(NamedTuple):
    name: str
    value: object
    is_secret: bool
    is_nested: bool = False
    in_list: bool = False
    objects_deep: int = 0


def _secrets_in_scalar(setting: _Setting) -> list[str]:
    name, value = setting.name, setting.value
    if setting.is_secret and isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif setting.is_secret and type(value) is int and not _COUNTED_NAME.search(_snake_case(name)):
        value = str(value)
    if not isinstance(value, str):
        return []
    if (setting.is_secret or _snake_case(name).endswith("webhook_url")) and not _is_plain_setting(name, value):
        return [value, *_secrets_in_text(value)]
    if setting.is_nested and len(value) > _MAX_SETTING_CHARS:
        return []
    return _secrets_in_text(value)


def _parts_of(whole: _Setting, most: int) -> Iterator[_Setting]:
    """The attributes of an object, or up to `most` items of a collection."""
    value = whole.value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    holds_secrets = whole.is_secret and not _AMBIGUOUS_NAME.fullmatch(whole.name)  # such as `api_keys={...}`

    if isinstance(value, list | tuple | set | frozenset):
        yield from _items_of(whole, list(islice(value, most)))
    elif isinstance(value, Mapping):
        for key, item in list(islice(value.items(), most)):
            name = str(key)
            is_detail = isinstance(item, int) or name.endswith("_id") or _DESCRIPTIVE_NAME.search(_snake_case(name))
            yield _part(whole, name, item, holds_secrets and not is_detail)
    else:
        is_data = is_dataclass(value) or isinstance(value, SimpleNamespace) or hasattr(type(value), "model_fields")
        if not is_data:
            whole = whole._replace(objects_deep=whole.objects_deep + 1)
        if whole.objects_deep <= _MAX_OBJECTS_DEEP:
            for name, item in attributes_of(value):
                yield _part(whole, name, item, holds_secrets and name.strip("_") == "value")


def _items_of(whole: _Setting, items: list[Any]) -> Iterator[_Setting]:
    is_plural = whole.name.lower().endswith(("keys", "tokens", "secrets", "passwords"))
    if whole.is_secret and len(items) == 2 and not is_plural and isinstance(items[0], str):
        items = [items[1] or items[0]]  # (user, password)
    for item in items:
        if not whole.is_secret and type(item) in (tuple, list) and len(item) == 2 and isinstance(item[0], str):
            yield whole._replace(value=item[0], is_nested=True)
            yield _part(whole, item[0], item[1], False)  # a header or a query parameter, as a pair
        else:
            yield whole._replace(value=item, is_nested=True, in_list=True)


def _part(whole: _Setting, name: str, value: object, inherits: bool) -> _Setting:
    # In rows of data, and in the workings of other objects, a `key` or a `session` is an id.
    is_id = (whole.in_list or whole.objects_deep > 1) and _AMBIGUOUS_NAME.fullmatch(name.lower())
    is_secret = inherits or (names_a_credential(name) and not is_id)
    return _Setting(name, value, is_secret, True, whole.in_list, whole.objects_deep)


def attributes_of(value: object) -> list[tuple[str, Any]]:
    """The names and values that an object holds. No property is run."""
    if inspect.isclass(value) or inspect.ismodule(value):
        return []
    attributes = dict(getattr(value, "__dict__", {}))
    for owner in type(value).__mro__:
        for name in vars(owner).get("__slots__", ()):
            if not name.startswith("__"):
                attributes[name] = getattr(value, name, None)
    return list(attributes.items())


def _is_plain_setting(name: str, value: str) -> bool:
    """Whether this is the likes of `key="price"`, `session="Spring 2026"` or `auth="none"`."""
    if value.lower() in ("true", "false", "none", "yes", "no", "on", "off", "0", "1"):
        return True
    if _AMBIGUOUS_NAME.fullmatch(name) and len(value) < _MIN_MASKED_UNLABELLED:
        return True
    return bool(_EVERYDAY_NAME.fullmatch(name) and _ORDINARY_WORDS.fullmatch(value))


@lru_cache(maxsize=4096)
def _snake_case(name: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)
    return re.sub(r"[^a-z]+", "_", name.lower()).strip("_")


class Secrets:
    """Values to mask: plain, percent-encoded, escaped for JSON or HTML, in hex or inside base64.

    Args:
        values: Masked everywhere. In a result, a very short one is masked where it follows a credential's name.
        suspected: Values that may be keys or may be ids. They are masked in errors and logs, but not in results.
    """

    def __init__(self, values: Iterable[str] = (), suspected: Iterable[str] = ()) -> None:
        self._suspected = set(suspected)
        self._values = {value.strip() for value in values if value.strip()}

    @classmethod
    def among(cls, values: Mapping[str, object]) -> "Secrets":
        """The secrets in named values. One that looks random is suspected whatever its name, as is `key="word"`."""
        suspected = []
        for name, value in values.items():
            if not isinstance(value, str):
                continue
            may_be_key = " " not in value and _EVERYDAY_NAME.fullmatch(name) and names_a_credential(name)
            if may_be_key or _RANDOM_LOOKING.fullmatch(value):
                suspected.append(value)
        return cls(secrets_among(values), suspected)

    @classmethod
    def in_settings(cls, settings: Mapping[str, str]) -> "Secrets":
        """The secrets in headers or a server's environment, where a key may go by any name and data is rare."""
        values = secrets_among(_without_paths(settings))
        suspected = []
        for name, value in settings.items():
            name = _snake_case(name)
            if _PUBLIC_SETTING.fullmatch(name) or _DESCRIPTIVE_NAME.search(name) or "://" in value:
                continue
            if _OPAQUE.fullmatch(value):
                suspected.append(value)
                if _RANDOM_LOOKING.fullmatch(value):
                    values.append(value)
        return cls(values, suspected)

    def __or__(self, other: "Secrets") -> "Secrets":
        if other._values <= self._values and other._suspected <= self._suspected:
            return self
        return Secrets(self._values | other._values, self._suspected | other._suspected)

    def redact(self, text: str, *, cut: bool = False) -> str:
        """Mask each secret. If the text was `cut` short, also drop its end, which may hold half of one."""
        if not self._values:
            return text
        if self._short_values:
            text = self._redact_labelled(text)
        lower = text.lower()
        for form, fragment in self._forms:
            if fragment in lower:  # Far quicker than compiling and running a pattern that finds nothing.
                text = re.sub(pattern_for(form), MASK, text, flags=re.IGNORECASE)
        if cut:
            longest_spelling = 12 * max(map(len, self._values))
            return text[:-longest_spelling]
        return text

    def redact_data(self, data: Any) -> Any:
        """Mask each secret in JSON data, which keeps its shape."""
        if isinstance(data, dict):
            masked_data = {}
            for key, value in data.items():
                if isinstance(value, str | int) and str(value) in self._short_values and names_a_credential(key):
                    masked_data[key] = MASK
                else:
                    masked_data[self.redact(key)] = self.redact_data(value)
            return masked_data
        if isinstance(data, list):
            return [self.redact_data(item) for item in data]
        masked = self.redact(str(data))
        if masked == str(data):
            return data
        return masked

    def redact_error(self, text: str) -> str:
        """Mask each secret, and any other that the text gives away, such as the key in a failed request's URL.

        This is for errors and logs. A result may rightly hold a signed link, or a document about passwords.
        """
        text = self.redact(text)
        for value in self._all_values:
            if len(value) in (2, 3):  # One character is a placeholder, such as the key "x" for a local server.
                text = re.sub(pattern_for(value), MASK, text)
            elif len(value) > 1 and not (value.isalpha() or value.isdigit()):  # Even inside a word, as in `-ps3cret`
                text = text.replace(value, MASK)
        found = [secret for secret in _secrets_in_text(text) if MASK not in secret]
        return Secrets([*self._suspected, *found[:_MAX_FOUND_IN_ERROR]]).redact(text)

    def redact_exception(self, error: BaseException) -> bool:
        """Mask the messages of an exception and its causes in place. Return whether that left them all clean."""
        for link in _chain_of(error):
            if self.redact_error(str(link)) != str(link):
                arguments = list(link.args)
                for index, argument in enumerate(arguments):
                    if isinstance(argument, str):
                        arguments[index] = self.redact_error(argument)
                link.args = tuple(arguments)
                if self.redact_error(str(link)) != str(link):
                    return False
        return True

    @contextmanager
    def kept_from_logs(self) -> Iterator[None]:
        """Mask the secrets in whatever the HTTP libraries log from this thread or task."""
        _install_log_filter()
        outer = _logged_secrets.get(self)
        token = _logged_secrets.set(outer | self)
        try:
            yield
        finally:
            _logged_secrets.reset(token)

    def _redact_labelled(self, text: str) -> str:
        """Mask the short secrets where the text says what they are, as in `pin=123` or a URL's password."""
        spans = [login.span("password") for login in _URL_LOGIN.finditer(text)]
        for pair in _LABELLED_WORD.finditer(text):
            if pair["word"] in self._short_values and names_a_credential(pair["label"]):
                spans.append(pair.span("word"))
        pieces = []
        position = 0
        for start, end in sorted(spans):
            if start >= position and text[start:end] in self._short_values:
                pieces += [text[position:start], MASK]
                position = end
        return "".join(pieces) + text[position:]

    @cached_property
    def _all_values(self) -> set[str]:
        return {secret for value in self._values for secret in with_inner_credentials(value) if secret}

    @cached_property
    def _short_values(self) -> set[str]:
        return {secret for secret in self._all_values if len(secret) < _MIN_MASKED_UNLABELLED}

    @cached_property
    def _forms(self) -> list[tuple[str, str]]:
        """Each form of each longer secret with its fragment, longest first."""
        fragments: dict[str, str] = {}
        for secret in self._all_values - self._short_values:
            fragments |= forms_of(secret)
        return sorted(fragments.items(), key=lambda pair: -len(pair[0]))


_logged_secrets: ContextVar[Secrets] = ContextVar("logged_secrets")


@cache
def _install_log_filter() -> None:
    names = ["httpx", "httpx2", "hpack.hpack", "urllib3.connectionpool"]
    names += ["mcp.client.streamable_http", "mcp.client.sse", "mcp.client.stdio", "client"]
    for library in ("httpcore", "httpcore2"):
        names += [f"{library}.{part}" for part in ("connection", "http11", "http2", "proxy", "socks")]
    for name in names:
        logging.getLogger(name).addFilter(_mask_record)


def _mask_record(record: logging.LogRecord) -> bool:
    secrets = _logged_secrets.get(None)
    if secrets is not None:
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + logging.Formatter().formatException(record.exc_info)
        record.msg = secrets.redact_error(message)
        record.args = ()
        record.exc_info = None
    return True
