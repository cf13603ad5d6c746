"""Bytes to text, whatever the locale."""

import warnings

from nanochain.errors import InputError, NanochainWarning

_SURE = 0.5


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decode a file's bytes, detecting the encoding if none is given. No byte is ever dropped."""
    encoding = encoding or _detect(data, name)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"Cannot read {name}: {encoding!r} is not a text encoding. Try 'utf-8'.") from None
    except UnicodeError as error:
        raise InputError(f"Cannot read {name}: {error}. Pass its encoding=, or save it as UTF-8.") from None


def _detect(data: bytes, name: str) -> str:
    import chardet

    guess = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1, prefer_superset=True
    )
    encoding = guess["encoding"]
    if encoding is None:
        raise InputError(f"Cannot read {name}: it holds binary data. If it is text, pass its encoding=.")
    if guess["confidence"] < _SURE:
        warnings.warn(
            f"{name} was read as {encoding}, which is a guess. If its text looks wrong, pass encoding= "
            "or save it as UTF-8.",
            NanochainWarning,
            stacklevel=3,
        )
    return encoding
