"""What is a secret, and keeping it out of results, errors and logs, however a server spells it.

A secret is a `SecretStr`, a password, or a value of eight characters or more that is named like a credential
(`api_key`, `token`) or begins like an issued key (`sk-`, `ghp_`). An error has no need to quote any key, so there
a setting or a part of a URL that merely looks like one is masked too.
"""

import base64
import inspect
import logging
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import cache, cached_property, lru_cache
from html.entities import codepoint2name
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple
from urllib.parse import unquote

MASK = "[redacted]"
MIN_KEY_CHARS = 8
MAX_SEARCHED_VALUES = 50_000
MAX_SEARCHED_PER_CALL = 2_000  # For values that may change from one call of a tool to the next
_MAX_SETTING_CHARS = 2000  # A longer text inside another value is a document.
_MAX_FOUND_IN_ERROR = 200
_LONGEST_ESCAPE = 12  # How many characters may spell one
_MAX_OBJECTS_DEEP = 3  # A client or a connection leads to most of the program. Plain data is searched to any depth.

# These read a name in snake_case.
_PASSWORD_NAME = re.compile(r"(passw(or)?d|passphrase|passcode|(^|_)(pass|pwd?|pin|cvv|cvc|otp))s?$")
_CREDENTIAL_NAME = re.compile(
    r"""(api|access|app|auth|consumer|licen[cs]e|private|secret|subscription)_?key | app_?id | sess(ion)?_?id
    | (token|secret|passw(or)?d|passphrase|passcode|credential|authorization|authentication|signature|cookie)s?(_|$)
    | (^|_)(keys?|auth(_header|_code)?|pass|pwd?|pin|cvv|cvc|otp|sig|sid|session|jwt|pat|bearer|webhook(_url)?)$""",
    re.VERBOSE,
)
_DESCRIPTIVE_NAME = re.compile(
    r"""^(max|min|num|n)_
    | (^|_)(sort|group|order|primary|foreign|partition|row|cache|object|issue|project|public)_keys?$
    | (^|_)(by|lookup|join|unique|index|id|dict|field|column|config|translation|idempotency)_keys?$
    | (^|_)(page|next|continuation|start|end|stop|pad)_tokens?$
    | (^|_)(?<!webhook_)(ur[il]|endpoint|host|port|region|file|path|dir|type|name|user(name)?|email|limit|count)$
    | _(symbol|status|policy|scheme|method|mode|style|format|label|column|algorithm|level|prefix|hint)$
    | (^|_)(domain|address|scopes?|realm|ttl|timeout|expiry|expires_(at|in)|length|budget|version|model|agent)$
    | (database|schema|table|bucket)$""",
    re.VERBOSE,
)
# Everyday words too: `key="customer"`, `cookie="ginger nut"`, or the `key` of each row of some data.
_EVERYDAY_NAME = re.compile(r"keys?|(\w+_)?(session|signature|cookies?)")
_ORDINARY_WORDS = re.compile(r"[A-Z]?[a-z_]+|(?!Bearer |Basic |Token )\w+(,? \w+)+")
_SWITCHES = ("true", "false", "none", "yes", "no", "on", "off", "0", "1")  # as in ALLOW_EMPTY_PASSWORD=yes

_ISSUED_KEY = re.compile(
    r"""(?<![\w-]) (?:[sr]k[-_](?=[\w-]*\d)|gh[opsu]_|github_pat_|glpat-|xox[abp]-|xapp-|AIza|eyJ) [\w.-]{12,}
    | (?<=Bearer\ ) (?=[\w.~+/-]*\d) [\w.~+/=-]{8,}""",
    re.VERBOSE,
)
_PATH_OR_DATE = r"/\w+/|.*\.[a-z]{2,4}$|\d{4}-\d\d-"
_KEY_LIKE = re.compile(rf"(?!{_PATH_OR_DATE})(?=.*(\d[A-Za-z]+\d|[A-Za-z]{{4}}\d{{6}}))[\w+/=.~:-]{{8,200}}")
_OPAQUE = re.compile(rf"(?!{_PATH_OR_DATE})(?=.*[A-Za-z])(?=.*[\d-])\w[\w+=%.~:-]{{7,}}")  # not a word or a number
_URL = re.compile(r"""://[^\s/?]+ (?P<path>[^\s'"?]*) (?P<query>[^\s'"]*)""", re.VERBOSE)
_LONG_SEGMENT = re.compile(r"(?<=/)(?![0-9a-f]{8}-[0-9a-f]{4}-)[\w:-]{16,200}(?![\w.:-])")  # A UUID is an id.
# A password may hold a bare `@` or `/`. Digits before a `/` are a port.
_URL_LOGIN = re.compile(
    r"(?P<scheme>\w{0,20})://(?P<user>[^\s/:@\[]*)(?::(?P<password>[^\s/]*|(?!\d*[/?#])[^\s@]{1,200}))?@"
)
_NAMED_VALUE = re.compile(  # key=value, "key": "value" or key value
    r"""(?<![\w.-]) (?P<name>[\w.-]{1,60}) (?= (?P<separator>=['"]?|['"]:\ ?['"]|:?\ ['"]?)
    (?P<value>(?<=['"])[^'"\n]+|[^\s&;\#'"<>),]+) )""",
    re.VERBOSE,
)
_AUTHORIZATION = re.compile(r"(bearer|basic|token|bot|api-?key) +(\S+)", re.IGNORECASE)


@lru_cache(maxsize=4096)
def names_a_credential(name: str) -> bool:
    """Whether a header, variable or parameter of this name holds a secret: `X-Api-Key`, but not `sort_key`."""
    name = _snake_case(name)
    return bool(_CREDENTIAL_NAME.search(name)) and not _DESCRIPTIVE_NAME.search(name)


def _is_secret(name: str, value: str) -> bool:
    if not names_a_credential(name) or value.lower() in _SWITCHES:
        return False
    if value.startswith("/") and os.path.exists(value):  # noqa: PTH110 (as in PWD)
        return False
    name = _snake_case(name)
    if _PASSWORD_NAME.search(name):
        return True
    return len(value) >= MIN_KEY_CHARS and not (_EVERYDAY_NAME.fullmatch(name) and _ORDINARY_WORDS.fullmatch(value))


def secrets_among(values: Mapping[str, object], limit: int = MAX_SEARCHED_VALUES) -> list[str]:
    """Find the secrets in named values, such as headers or presets, and in what they hold, outermost first."""
    found = []
    for name, value in scalars_in(values, limit):
        if isinstance(value, bytes) and names_a_credential(name):
            value = value.decode(errors="replace")
        elif type(value) is int and not name.lower().endswith("pin"):  # A numbered pin is on a circuit board.
            value = str(value)
        if not isinstance(value, str):
            continue
        if _is_secret(name, value):
            found.append(value)
        if name in values or len(value) <= _MAX_SETTING_CHARS:
            found += secrets_in_text(value)
    return list(dict.fromkeys(found))


def secrets_in_text(text: str) -> list[str]:
    """Find the secrets that a text gives away, as a URL or a connection string does, each as written and decoded."""
    found = passwords_in_urls(text) + _ISSUED_KEY.findall(text)
    for pair in _NAMED_VALUE.finditer(text):
        is_prose = pair["separator"].lstrip(":").startswith(" ")  # "Invalid key 4f9a1c7e", but not "token expected"
        if _is_secret(pair["name"], pair["value"]) and (not is_prose or _KEY_LIKE.fullmatch(pair["value"])):
            found += [unquote(pair["value"]), pair["value"]]
    return list(dict.fromkeys(found))


def passwords_in_urls(text: str) -> list[str]:
    """Find the password in each `scheme://user:password@host`, as written and decoded."""
    found = []
    for login in _URL_LOGIN.finditer(text):
        if login["password"]:
            found.append(login["password"])
        elif login["scheme"].lower().startswith("http"):  # A token in place of the user's name
            found.append(login["user"])
    return [*map(unquote, found), *found]


@lru_cache(maxsize=4096)
def _snake_case(name: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)
    return re.sub(r"[^a-z]+", "_", name.lower()).strip("_")


class _Part(NamedTuple):
    name: str
    value: Any
    in_rows: bool = False
    objects_deep: int = 0


def scalars_in(values: Mapping[str, object], limit: int) -> Iterator[tuple[str, object]]:
    """Each value that holds no others, with the name that describes it, outermost first, up to about `limit`."""
    waiting = deque(_Part(name, value) for name, value in values.items())
    visited = {}  # Holding each value keeps its id from being reused.
    remaining = limit
    while waiting:
        whole = waiting.popleft()
        identity = id(whole.value), names_a_credential(whole.name)
        if isinstance(whole.value, str | bytes | int | float | os.PathLike | None):
            yield whole.name, whole.value
        elif remaining and identity not in visited:
            visited[identity] = whole.value
            # One collection of data must leave room for the settings beside it.
            most = limit if names_a_credential(whole.name) else limit // 10
            parts = list(islice(_parts_of(whole, most), remaining))
            remaining -= len(parts)
            waiting += parts


def _parts_of(whole: _Part, most: int) -> Iterator[_Part]:
    """The attributes of an object, or up to `most` items of a collection."""
    value = whole.value
    if isinstance(value, tuple) and hasattr(type(value), "_fields"):
        value = value._asdict()  # type: ignore[attr-defined]
    # What `api_keys={...}` holds is keys, whatever their own names.
    lends_name = names_a_credential(whole.name) and whole.name not in ("key", "keys", "session")

    def part(name: str, item: object, may_borrow: bool) -> _Part:
        if lends_name and may_borrow and not names_a_credential(name):
            name = whole.name
        elif (whole.in_rows or whole.objects_deep > 1) and name.lower() in ("key", "keys", "session"):
            name = "id"
        return whole._replace(name=name, value=item)

    if hasattr(type(value), "get_secret_value"):
        yield _Part("password", value.get_secret_value())
    elif isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], str):
        if whole.name.lower().endswith("auth"):  # (user, password), or (key, "")
            yield _Part("password", value[1] or value[0])
        else:  # Perhaps a header or a query parameter, as a pair
            yield from (part(whole.name, value[0], False), part(value[0], value[1], True))
    elif isinstance(value, list | tuple | set | frozenset):
        yield from (whole._replace(value=item, in_rows=True) for item in list(islice(value, most)))
    elif isinstance(value, Mapping):
        for key, item in list(islice(value.items(), most)):
            name = str(key)
            is_detail = isinstance(item, int) or name.endswith("_id") or _DESCRIPTIVE_NAME.search(_snake_case(name))
            yield part(name, item, not is_detail)
    else:
        if not (is_dataclass(value) or isinstance(value, SimpleNamespace) or hasattr(type(value), "model_fields")):
            whole = whole._replace(objects_deep=whole.objects_deep + 1)
        if whole.objects_deep <= _MAX_OBJECTS_DEEP:
            yield from (part(name, item, name.strip("_") == "value") for name, item in attributes_of(value))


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


class Secrets:
    """Values to mask: plain, percent-encoded, escaped for JSON or HTML, in hex or inside base64.

    Args:
        values: Masked everywhere. One of under eight characters is masked where it stands as a whole word.
        in_errors: Masked in errors and logs, but not in results, which may rightly hold an id that looks like a key.
    """

    def __init__(self, values: Iterable[str] = (), in_errors: Iterable[str] = ()) -> None:
        self._values = {value.strip() for value in values if value.strip()}
        self._in_errors = set(in_errors)

    @classmethod
    def among(
        cls, values: Mapping[str, object], limit: int = MAX_SEARCHED_VALUES, shortest: int = MIN_KEY_CHARS
    ) -> "Secrets":
        """The secrets in named values, such as presets. Errors also lose a word of `shortest` that may be a key."""
        words = {name: value for name, value in values.items() if isinstance(value, str) and " " not in value}
        maybe = [word for name, word in words.items() if names_a_credential(name) or _KEY_LIKE.fullmatch(word)]
        return cls(secrets_among(values, limit), [word for word in maybe if len(word) >= shortest])

    @classmethod
    def in_settings(cls, settings: Mapping[str, str]) -> "Secrets":
        """The secrets in the headers or environment given to a server, where a key may go by any name."""
        unknown = []
        for name, value in settings.items():
            name = _snake_case(name)
            if not (_DESCRIPTIVE_NAME.search(name) or name.startswith(("accept", "content")) or name.endswith("_id")):
                unknown.append(value)
        keys = [*secrets_among(settings), *filter(_KEY_LIKE.fullmatch, unknown)]
        return cls(keys, filter(_OPAQUE.fullmatch, unknown))

    def __or__(self, other: "Secrets") -> "Secrets":
        if other._values <= self._values and other._in_errors <= self._in_errors:
            return self
        return Secrets(self._values | other._values, self._in_errors | other._in_errors)

    def redact(self, text: str, *, cut: bool = False) -> str:
        """Mask each secret. If the text was `cut` short, also drop its end, which may hold half of one."""
        if not self._values:
            return text
        lower = text.lower()
        for form, fragment in self._forms:
            if fragment in lower:  # Far quicker than compiling and running a pattern that finds nothing.
                text = re.sub(_pattern_for(form), MASK, text, flags=re.IGNORECASE)
        if cut:
            return text[: -_LONGEST_ESCAPE * max(map(len, self._values))]
        return text

    def redact_data(self, data: Any) -> Any:
        """Mask each secret in JSON data, which keeps its shape."""
        if isinstance(data, dict):
            return {self.redact(key): self.redact_data(value) for key, value in data.items()}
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
        for value in self._values:
            if len(value) > 3 and not (value.isalpha() or value.isdigit()):  # Even inside a word, as in `-ps3cret`
                text = text.replace(value, MASK)
        found = secrets_in_text(text)
        for path, query in _URL.findall(text):
            found += filter(_KEY_LIKE.fullmatch, _LONG_SEGMENT.findall(path))
            found += filter(_OPAQUE.fullmatch, re.findall(r"=([^&#)>,]+)", query))
        found = [secret for secret in found if MASK not in secret]
        return Secrets([*self._in_errors, *found[:_MAX_FOUND_IN_ERROR]]).redact(text)

    @contextmanager
    def kept_from_logs(self) -> Iterator[None]:
        """Mask the secrets in whatever the HTTP libraries log from this thread or task."""
        _install_log_filter()
        token = _logged_secrets.set(_logged_secrets.get(self) | self)
        try:
            yield
        finally:
            _logged_secrets.reset(token)

    @cached_property
    def _forms(self) -> list[tuple[str, str]]:
        """Each form of each secret with its fragment, longest first."""
        fragments: dict[str, str] = {}
        for value in self._values:
            for secret in filter(None, _with_inner_credentials(value)):
                fragments |= _forms_of(secret)
        return sorted(fragments.items(), key=lambda pair: -len(pair[0]))


def _with_inner_credentials(secret: str) -> Iterator[str]:
    """The secret and, if it is an Authorization header, the token or password inside."""
    yield secret
    header = _AUTHORIZATION.fullmatch(secret)
    if header is None:
        return
    scheme, credentials = header.groups()
    yield credentials
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(credentials).decode().partition(":")
            yield password or user


def _forms_of(secret: str) -> dict[str, str]:
    """Each encoding of a secret, with a fragment in lower case that further escaping leaves alone."""
    data = secret.encode(errors="replace")
    escaped = ["".join(f"%{byte:02x}" for byte in data)]
    for escape in ("\\u{:04x}", "&#{};", "&#x{:x};"):
        escaped.append("".join(escape.format(ord(character)) for character in secret))

    encoded = [secret]
    if len(secret) >= MIN_KEY_CHARS:
        encoded.append(data.hex())
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            encoded.append(encode(data).decode())
            # Inside longer base64 it may start at any of three offsets, and both ends depend on its neighbours.
            for offset, start in enumerate((0, 2, 3)):
                encoded.append(encode(bytes(offset) + data).decode()[start : (offset + len(data)) * 4 // 3])
    fragments = {form: max(re.findall("[A-Za-z0-9]*", form), key=len).lower() for form in encoded}
    return fragments | {form: form for form in escaped}


def _pattern_for(form: str) -> str:
    """A pattern for the form, however its punctuation is escaped. A short one or a number must be a whole word."""
    pattern = re.sub("[^A-Za-z0-9]", lambda found: _character_pattern(found[0]), form)
    if len(form) >= MIN_KEY_CHARS and not form.isdigit():
        return pattern
    word_start = r"(?:(?<![a-z0-9])|(?<=%[0-9a-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9a-f]{4}))"
    return f"{word_start}{pattern}(?![a-z0-9])"


@cache
def _character_pattern(character: str) -> str:
    """A pattern for every way to write one character that is not a plain letter or digit."""
    code = ord(character)
    utf8 = character.encode(errors="replace")
    utf16_units = character.encode("utf-16-be", errors="replace").hex(" ", 2).split()
    spellings = [
        "".join(f"%(?:25){{0,3}}{byte:02x}" for byte in utf8),
        "".join(rf"\\{{1,4}}u{unit}" for unit in utf16_units),
        "".join(rf"\\x{byte:02x}" for byte in utf8),
        f"&(?:#0*{code}|#x0*{code:x}|{codepoint2name.get(code, 'apos')});",
        rf"\\{{0,7}}{re.escape(character)}",
    ]
    if code > 127:
        spellings.append(re.escape(utf8.decode("latin-1")))
    spellings += {" ": [r"\+", "%2b"], "+": [" ", "%20"], "\n": [r"\\n"]}.get(character, [])
    return f"(?:{'|'.join(spellings)})"


_logged_secrets: ContextVar[Secrets] = ContextVar("logged_secrets")


@cache
def _install_log_filter() -> None:
    """These libraries log each URL and header. The filter does nothing outside `kept_from_logs`."""
    names = ["httpx", "httpx2", "hpack.hpack", "urllib3.connectionpool"]
    names += ["mcp.client.streamable_http", "mcp.client.sse", "mcp.client.stdio"]
    for library in ("httpcore", "httpcore2"):
        names += [f"{library}.{part}" for part in ("connection", "http11", "http2", "proxy", "socks")]
    for name in names:
        logging.getLogger(name).addFilter(_mask_record)


def _mask_record(record: logging.LogRecord) -> bool:
    secrets = _logged_secrets.get(None)
    if secrets is None:
        return True
    message = record.getMessage()
    if record.exc_info:
        message += "\n" + logging.Formatter().formatException(record.exc_info)
    masked = secrets.redact_error(message)
    if masked != message:
        record.msg, record.args, record.exc_info = masked, (), None
    return True
