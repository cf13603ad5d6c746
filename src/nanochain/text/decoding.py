"""Bytes to text, whatever the locale."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager

from nanochain.errors import InputError

_EXCERPT_CHARS = 20
_CODE_PAGE_NAMES = {
    10000: "mac_roman",
    20866: "koi8_r",
    28591: "cp1252",
    50220: "iso2022_jp",
    51932: "euc_jp",
    65001: "utf-8",
    **{28590 + part: f"iso8859_{part}" for part in range(2, 16)},
}


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decode a file's bytes. No byte is ever dropped.

    Args:
        data: The bytes.
        name: The file's name, for messages.
        encoding: The encoding. By default it is detected.

    Raises:
        InputError: If the bytes are not text in that encoding, or if their encoding is ambiguous.
    """
    with decoding_errors(name, encoding):
        return data.decode(encoding or detect_encoding(data, name)).removeprefix("\ufeff")


def detect_encoding(data: bytes, name: str) -> str:
    """The encoding that chardet finds. An InputError if it is unsure, and its close guesses give different text."""
    import chardet

    best, *others = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        prefer_superset=True,
    )
    encoding = best["encoding"] or "utf-8"  # chardet names none for a text that holds a NUL.
    if best["confidence"] < chardet.MINIMUM_THRESHOLD:
        for guess in others:
            if guess["encoding"] and 2 * guess["confidence"] >= best["confidence"]:
                _refuse_if_different(data, name, encoding, guess["encoding"])
    return encoding


def codec_of_code_page(code_page: int) -> str:
    """Python's name for a Windows code page that a file declares, or "" if it has none."""
    try:
        return codecs.lookup(_CODE_PAGE_NAMES.get(code_page, f"cp{code_page}")).name
    except LookupError:
        return ""


@contextmanager
def decoding_errors(name: str, encoding: str | None) -> Iterator[None]:
    """Turn a failure to decode into an InputError that names the file and the fix."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"Cannot read {name} as text: {error}. Pass its encoding=, or save it as UTF-8.") from None
    except (IndexError, KeyError):
        raise
    except LookupError:
        raise InputError(f"Cannot read {name}: {encoding!r} is not a text encoding. Try 'utf-8'.") from None


def _refuse_if_different(data: bytes, name: str, first: str, second: str) -> None:
    readings = [data.decode(first, "replace"), data.decode(second, "replace")]
    if readings[0] == readings[1]:
        return
    difference = len(os.path.commonprefix(readings))  # noqa: RUF071 (these are not paths)
    excerpt = slice(max(0, difference - _EXCERPT_CHARS), difference + _EXCERPT_CHARS)
    raise InputError(
        f"Cannot tell the encoding of {name}: it reads {readings[0][excerpt]!r} as {first}, "
        f"but {readings[1][excerpt]!r} as {second}. Pass the right one as encoding=, or save the file as UTF-8."
    )
