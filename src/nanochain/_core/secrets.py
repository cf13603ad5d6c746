"""Keeping secrets out of results, errors and logs, however a server spells them."""

import base64
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, cached_property
from html.entities import codepoint2name
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

MASK = "[redacted]"
_SHORT = 7  # A shorter secret is masked only as a whole word, lest it spoil the words that contain it.
_SHORTEST = 4  # Anything shorter is a placeholder, and would match all over a reply.
_CREDENTIAL_NAME = re.compile(
    r"(api|access|app|consumer|subscription).?key|token|secret|passw|pwd|authoriz|credential|signature|"
    r"session|cookie|app.?id|^(key|auth|pin|sig|sid)$",
    re.IGNORECASE,
)
_SETTING = re.compile(rf".{{0,{_SHORT - 1}}}|[A-Za-z][a-z]{{,11}}")  # short, or a plain word such as "imperial"
_PUBLIC_HEADER = re.compile(r"accept(-.*)?|content-.*|connection|user-agent|host|.*-version", re.IGNORECASE)
_LOGGERS = ["httpx", "httpx2", "hpack.hpack", "mcp.client.streamable_http", "mcp.client.stdio", "client"] + [
    f"{library}.{part}"
    for library in ("httpcore", "httpcore2")
    for part in ("connection", "http11", "http2", "proxy", "socks")
]


class Secrets:
    """Values to mask: plain, percent-encoded, escaped for JSON or HTML, in hex or inside base64."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values = {value.strip() for value in values if len(value.strip()) >= _SHORTEST}

    def __or__(self, other: "Secrets") -> "Secrets":
        return self if other._values <= self._values else Secrets(self._values | other._values)

    def redact(self, text: str, *, cut: bool = False) -> str:
        """Mask each secret. If the text was `cut` short, also drop its end, which may hold half of one."""
        if not self._values:
            return text
        lower = text.lower()
        for form, clue in self._clues:
            if clue in lower:  # Far quicker than compiling and running a pattern that finds nothing.
                text = re.sub(_spellings(form), MASK, text, flags=re.IGNORECASE)
        return text[: -12 * max(map(len, self._values))] if cut else text

    def redact_data(self, data: Any) -> Any:
        """Mask each secret in JSON data, which keeps its shape."""
        if isinstance(data, dict):
            return {self.redact(key): self.redact_data(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.redact_data(item) for item in data]
        return data if (masked := self.redact(str(data))) == str(data) else masked

    @contextmanager
    def kept_from_logs(self) -> Iterator[None]:
        """Mask the secrets in whatever the HTTP libraries log from this thread or task."""
        _filter_logs()
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)

    @cached_property
    def _clues(self) -> list[tuple[str, str]]:
        """Each form, longest first, with a piece of it that further escaping leaves alone."""
        parts = {part for value in self._values for part in _parts(value) if len(part) >= _SHORTEST}
        clues = {form: form for part in parts for form in _fully_escaped(part)}
        for form in (form for part in parts for form in _forms(part)):
            clues[form] = max(re.findall("[A-Za-z0-9]*", form), key=len).lower()
        return sorted(clues.items(), key=lambda pair: -len(pair[0]))


def names_a_credential(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name))


def secrets_among(values: Mapping[str, object]) -> list[str]:
    """The values to keep secret: all but everyday headers and settings, such as `units=imperial`."""
    found = []
    for name, value in values.items():
        if isinstance(value, Mapping):
            found += secrets_among(value)
        elif isinstance(value, (list, tuple)):
            found += [secret for item in value for secret in secrets_among({name: item})]
        elif value is None or isinstance(value, bool) or _PUBLIC_HEADER.fullmatch(name):
            continue
        elif (isinstance(value, str) and names_a_credential(name)) or not _SETTING.fullmatch(str(value)):
            found.append(str(value))
            if name.lower() == "cookie":
                found += secrets_among(dict(re.findall(r"([^=; ]+)=([^;]*)", str(value))))
    return found


def secrets_in_url(url: str) -> list[str]:
    parts = urlsplit(url)
    login = [unquote(parts.password or parts.username or "")]
    return login + secrets_among(dict(parse_qsl(parts.query)))


def _parts(secret: str) -> Iterator[str]:
    """The secret and, if it is an Authorization header, the token or password inside."""
    yield secret
    if header := re.fullmatch(r"(bearer|basic|token|bot|api-?key) +(\S+)", secret, re.IGNORECASE):
        yield header[2]
        if header[1].lower() == "basic":
            with suppress(ValueError):
                user, _, password = base64.b64decode(header[2]).decode().partition(":")
                yield password or user


def _fully_escaped(secret: str) -> Iterator[str]:
    yield "".join(f"%{byte:02x}" for byte in secret.encode(errors="replace"))
    for escape in ("\\u{:04x}", "&#{};", "&#x{:x};"):
        yield "".join(escape.format(ord(character)) for character in secret)


def _forms(secret: str) -> Iterator[str]:
    """The secret, and what hex and base64 make of it."""
    yield secret
    if len(secret) >= _SHORT:
        data = secret.encode(errors="replace")
        yield data.hex()
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(data).decode()
            # Inside longer base64 it may start at any of three offsets; its neighbours colour both ends.
            for offset, start in enumerate((0, 2, 3)):
                yield encode(bytes(offset) + data).decode()[start : (offset + len(data)) * 4 // 3]


def _spellings(form: str) -> str:
    pattern = re.sub("[^A-Za-z0-9]", lambda found: _character(found[0]), form)
    if len(form) >= _SHORT and not form.isdigit():
        return pattern
    start = r"(?:(?<![a-z0-9])|(?<=%[0-9a-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9a-f]{4}))"
    return f"{start}{pattern}(?![a-z0-9])"


@cache
def _character(character: str) -> str:
    """A pattern for every way to write one character that is not a plain letter or digit."""
    code, data = ord(character), character.encode(errors="replace")
    units = character.encode("utf-16-be", errors="replace").hex(" ", 2).split()
    ways = [
        "".join(f"%(?:25){{0,3}}{byte:02x}" for byte in data),
        "".join(rf"\\{{1,4}}u{unit}" for unit in units),
        "".join(rf"\\x{byte:02x}" for byte in data),
        f"&(?:#0*{code}|#x0*{code:x}|{codepoint2name.get(code, 'apos')});",
        rf"\\{{0,7}}{re.escape(character)}",
        *([re.escape(data.decode("latin-1"))] if code > 127 else []),
        *{" ": [r"\+", "%2b"], "+": [" ", "%20"], "\n": [r"\\n"]}.get(character, []),
    ]
    return f"(?:{'|'.join(ways)})"


_in_use: ContextVar[Secrets] = ContextVar("secrets")


@cache
def _filter_logs() -> None:
    def mask(record: logging.LogRecord) -> bool:
        if (secrets := _in_use.get(None)) and secrets._values:
            trace = f"\n{logging.Formatter().formatException(record.exc_info)}" if record.exc_info else ""
            record.msg, record.args, record.exc_info = secrets.redact(record.getMessage() + trace), (), None
        return True

    for name in _LOGGERS:
        logging.getLogger(name).addFilter(mask)
