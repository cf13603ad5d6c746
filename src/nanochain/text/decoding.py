"""Bytes to text, whatever the locale."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from nanochain.errors import InputError

# The encodings that today's programs save in. Those of DOS, the classic Mac and ISO 8859 are older.
_CURRENT_ENCODING = re.compile(r"utf|cp125|cp874|cp9|big5|euc|gb|iso2022|koi8-[ru]|shift|tis")
# chardet often prefers these seldom-used DOS code pages for a Windows text with a few signs, such as "€".
_RARE_DOS = ["cp720", "cp737", "cp855", "cp856", "cp860", "cp861", "cp862", "cp863", "cp864", "cp865", "cp869"]
# HZ and UTF-7 would change plain ASCII. Shift JIS 2004 ties with the Shift JIS that Windows saves.
_NEVER_GUESSED = [*_RARE_DOS, "hz", "utf-7", "shift_jis_2004"]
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

    best, *others = chardet.detect_all(
        data,
        ignore_threshold=True,
        exclude_encodings=_NEVER_GUESSED,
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
    if best["confidence"] < chardet.MINIMUM_THRESHOLD:
        close = [other["encoding"] or found for other in others if 2 * other["confidence"] >= best["confidence"]]
        current = [encoding for encoding in [found, *close] if _CURRENT_ENCODING.match(encoding)]
        if current and _read_alike(data, found, current[0]):
            # Some older encoding comes close for any English text with curly quotes, which is no cause for doubt.
            close = current
        rivals = [encoding for encoding in close if not _read_alike(data, found, encoding)]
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
    return first == second or data.decode(first, "replace") == data.decode(second, "replace")


def _ambiguity(data: bytes, name: str, best: str, rivals: list[str]) -> InputError:
    """The error that shows how each encoding reads the place where two of them part."""
    text = data.decode(best, "replace")
    rivals = sorted(rivals, key=lambda rival: (not _CURRENT_ENCODING.match(rival), rival != "cp1252"))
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
