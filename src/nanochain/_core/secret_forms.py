"""The ways in which a server may write a secret: escaped, encoded, or inside an Authorization header."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from html.entities import codepoint2name

_AUTHORIZATION = re.compile(r"(bearer|basic|token|bot|api-?key) +(\S+)", re.IGNORECASE)
_MIN_MASKED_INSIDE_WORDS = 7


def with_inner_credentials(secret: str) -> Iterator[str]:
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


def forms_of(secret: str) -> dict[str, str]:
    """Each encoding of a secret, with a fragment in lower case that further escaping leaves alone."""
    fragments = {form: form for form in _fully_escaped(secret)}
    for form in _encodings(secret):
        fragments[form] = max(re.findall("[A-Za-z0-9]*", form), key=len).lower()
    return fragments


def _fully_escaped(secret: str) -> Iterator[str]:
    yield "".join(f"%{byte:02x}" for byte in secret.encode(errors="replace"))
    for escape in ("\\u{:04x}", "&#{};", "&#x{:x};"):
        yield "".join(escape.format(ord(character)) for character in secret)


def _encodings(secret: str) -> Iterator[str]:
    """The secret, and what hex and base64 make of it."""
    yield secret
    if len(secret) < _MIN_MASKED_INSIDE_WORDS:
        return
    data = secret.encode(errors="replace")
    yield data.hex()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        # Inside longer base64 it may start at any of three offsets, and both ends depend on its neighbours.
        for offset, start in enumerate((0, 2, 3)):
            end = (offset + len(data)) * 4 // 3
            yield encode(bytes(offset) + data).decode()[start:end]


def pattern_for(form: str) -> str:
    """A pattern for the form, however its punctuation is escaped. A short one or a number must be a whole word."""
    pattern = re.sub("[^A-Za-z0-9]", lambda found: _character_pattern(found[0]), form)
    if len(form) >= _MIN_MASKED_INSIDE_WORDS and not form.isdigit():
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
