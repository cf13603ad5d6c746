"""Bytes to text, whatever the locale."""

import warnings

from nanochain.errors import InputError, NanochainWarning


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decode a file's bytes, detecting the encoding if none is given. No byte is ever dropped."""
    doubtful = False
    if encoding is None:
        import chardet

        era = chardet.EncodingEra.MODERN_WEB
        guess = chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1, prefer_superset=True)
        encoding = guess["encoding"] or "utf-8"  # chardet names none for a text that holds a NUL.
        doubtful = bool(data) and guess["confidence"] < chardet.MINIMUM_THRESHOLD
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"Cannot read {name}: {encoding!r} is not a text encoding. Try 'utf-8'.") from None
    except UnicodeError as error:
        raise InputError(f"Cannot read {name} as text: {error}. Pass its encoding=, or save it as UTF-8.") from None
    if doubtful:
        warnings.warn(
            f"{name} was read as {encoding}, which is a guess. If its text looks wrong, pass encoding= "
            "or save it as UTF-8.",
            NanochainWarning,
            stacklevel=2,
        )
    return text.removeprefix("\ufeff")
