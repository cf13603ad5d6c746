"""Bytes to text, whatever the locale."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager

from nanochain.errors import InputError

# chardet often prefers these seldom-used DOS code pages for a Windows text with a few signs, such as "€".
_RARE_DOS = ["cp737", "cp855", "cp856", "cp860", "cp861", "cp862", "cp863", "cp864", "cp865", "cp869"]
# Each of these ties with an encoding that Windows saves, and reads a few of its characters wrongly.
_NEAR_TWINS = ["shift_jis_2004", "mac-cyrillic", "iso8859-8"]
_CLEAR_LEAD = 0.05  # in chardet's confidence, which runs from 0 to 1
_COMPARED_BYTES = 1_000_000  # at a time, to save memory
_EXCERPT_CHARS = 20
_MOST_READINGS = 3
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
        encoding: The encoding, unless the bytes are plainly Unicode. By default it is detected.

    Raises:
        InputError: If the bytes are not text in that encoding, or if their encoding is ambiguous.
    """
    with decoding_errors(name, encoding):
        return data.decode(choose_encoding(data, name, encoding)).removeprefix("\ufeff")


def choose_encoding(data: bytes, name: str, named: str | None) -> str:
    """The encoding that was named, or else the one that chardet finds. Raises as `decode` does."""
    if named and codecs.lookup(named).name.startswith("utf"):
        return named

    import chardet

    eras = chardet.EncodingEra
    best, *others = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=eras.MODERN_WEB | eras.LEGACY_ISO | eras.LEGACY_MAC | eras.DOS,
        exclude_encodings=[*_RARE_DOS, *_NEAR_TWINS],
        max_bytes=len(data) + 1,
        prefer_superset=True,
        compat_names=False,
    )
    found = best["encoding"] or "utf-8"  # chardet names none for a text that holds a NUL.
    if named:
        # One name serves a whole folder, and must not garble the Unicode files beside the old ones.
        if best["encoding"] and found.startswith(("utf-8", "utf-16", "utf-32")):
            return found
        return named
    if not others:
        return found

    is_confident = best["confidence"] >= chardet.MINIMUM_THRESHOLD
    if _read_alike(data, found, "cp1252"):
        # Some other encoding comes near for any English text with a "£" or a curly quote. That is no cause for doubt.
        if is_confident:
            return found
        close = 0.9 * best["confidence"]
    elif is_confident:
        close = best["confidence"]
    else:
        close = best["confidence"] - _CLEAR_LEAD
    guesses = [other["encoding"] or found for other in others if other["confidence"] >= close]
    rivals = [guess for guess in guesses if not _read_alike(data, found, guess)]
    if rivals:
        raise _ambiguity(data, name, found, rivals)
    return found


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


def _read_alike(data: bytes, first: str, second: str) -> bool:
    parts = (data[start : start + _COMPARED_BYTES] for start in range(0, len(data), _COMPARED_BYTES))
    return all(part.decode(first, "replace") == part.decode(second, "replace") for part in parts)


def _ambiguity(data: bytes, name: str, best: str, rivals: list[str]) -> InputError:
    """The error that shows how each encoding reads the place where two of them part."""
    text = data.decode(best, "replace")
    rivals = sorted(rivals, key=lambda rival: rival != "cp1252")
    difference = len(os.path.commonprefix([text, data.decode(rivals[0], "replace")]))  # noqa: RUF071 (not paths)
    excerpt = slice(max(0, difference - _EXCERPT_CHARS), difference + _EXCERPT_CHARS)
    readings = {text[excerpt]: best}
    for rival in rivals:
        readings.setdefault(data.decode(rival, "replace")[excerpt], rival)
    listed = [f"{reading!r} as {encoding}" for reading, encoding in readings.items()]
    return InputError(
        f"Cannot tell the encoding of {name}: it reads {', or '.join(listed[:_MOST_READINGS])}. "
        "Pass the right one as encoding=, or save the file as UTF-8."
    )
