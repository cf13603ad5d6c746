"""Bytes to text, whatever the locale: by what is declared, or else by what chardet finds."""

import codecs
import re
from collections.abc import Sequence

from nanochain.errors import InputError

_MARKUP_CHARSET = re.compile(rb"""<(?:\?xml[^>]+?encoding|meta[^>]+?charset)\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
_MARKUP_HEAD_BYTES = 4096
_BLOCK_BYTES = 8192
_CONTROLS = re.compile("[\x01-\x08\x0e-\x1f]")
_CODE_PAGE_LABELS = {
    10000: "macintosh",
    20127: "us-ascii",
    20866: "koi8-r",
    21866: "koi8-u",
    51932: "euc-jp",
    51949: "euc-kr",
    54936: "gb18030",
    65001: "utf-8",
    **dict.fromkeys([50220, 50221, 50222], "iso-2022-jp"),
    **{28590 + part: f"iso-8859-{part}" for part in range(1, 16)},
}
# Browsers decode these with more characters than Python's codecs of the same names have.
_AS_IN_BROWSERS = {"gbk": "gb18030", "iso2022_jp": "iso2022_jp_ext"}


def decode(data: bytes, name: str, encoding: str | None = None, charset: str = "") -> str:
    """The text of some bytes, without a byte-order mark. `find_encoding` describes the arguments."""
    codec, _ = find_encoding(data, name, encoding, charset)
    return data.decode(codec, "replace").removeprefix("\ufeff")


def find_encoding(
    data: bytes, name: str, encoding: str | None = None, charset: str = "", among: Sequence[str] | None = None
) -> tuple[str, bool]:
    """The codec for some bytes, and whether it is only a guess.

    Bytes that are plainly Unicode are read as such whatever is said of them, since a declaration outlives saving a
    file again, and one `encoding` serves a whole folder.

    Args:
        data: The bytes.
        name: The file's name, for messages.
        encoding: The user's choice, for bytes that declare no encoding that fits them.
        charset: The label that a file, a mail or a server gives them.
        among: The only encodings to guess, for bytes that cannot be in any other.

    Raises:
        InputError: If the bytes are not text, or not in the user's encoding.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding, charset = None, ""  # chardet reads the mark.
    # ASCII bytes may be UTF-16, with NULs, or ISO-2022, with escapes.
    may_be_other = data.isascii() and (b"\0" in data or b"\x1b" in data)
    if not may_be_other and _fits(data, "utf-8"):
        return "utf-8", False
    declared = codec_of_label(charset)
    if declared and _fits(data, declared):
        return declared, False

    import chardet

    era = chardet.EncodingEra.ALL if among else chardet.EncodingEra.MODERN_WEB
    # chardet judges by the start of what it is given, and ASCII tells it nothing.
    blocks = range(0, len(data), _BLOCK_BYTES)
    start = next((start for start in blocks if not data[start : start + _BLOCK_BYTES].isascii()), 0)
    found = chardet.detect(data[start:], encoding_era=era, prefer_superset=True, include_encodings=among)["encoding"]
    codec = codecs.lookup(found or (among[0] if among else "utf-8")).name
    is_unicode = codec.startswith(("utf", "iso2022"))
    if encoding and not (found and is_unicode and _fits(data, codec)):
        codec = encoding
    elif not is_unicode:
        return codec, not data.isascii()
    elif found and codec == "utf-8" and not _fits(data, codec):  # It was cut short, or has a stray byte.
        return codec, True
    _check_text(data, name, codec)
    return codec, False


def _check_text(data: bytes, name: str, codec: str) -> None:
    try:
        sample = data.decode(codec)[:_BLOCK_BYTES].replace("\0", "")
    except UnicodeError as error:
        raise InputError(f"Cannot read {name} as text: {error}. Pass its encoding=, or save it as UTF-8.") from None
    except LookupError:
        raise InputError(f"Cannot read {name}: {codec!r} is not a text encoding. Try 'utf-8'.") from None
    # Almost any bytes are valid UTF-16, but text has a byte-order mark, or else soon a space or a full stop.
    is_noise = codec.startswith("utf-16-") and not sample.isascii() and re.fullmatch(r"[^\s\ufeff。]{30,}", sample)
    is_blank = not sample and len(data) > len(codecs.BOM_UTF32)
    if is_noise or is_blank or 2 * len(_CONTROLS.findall(sample)) > len(sample):
        raise InputError(f"Cannot read {name} as text: it holds binary data. Restore it, or save it as UTF-8.")


def codec_of_label(label: str) -> str:
    """The codec that a browser uses for a label, as cp1252 for ISO-8859-1, or else Python's own. "" if unknown."""
    if not label or not label.isascii():
        return ""
    import webencodings

    known = webencodings.lookup(label)
    if known and known.name != "replacement":  # Browsers refuse a few encodings that mail has.
        label = known.codec_info.name
    try:
        b"1".decode(label, "ignore")  # Some codecs, such as "zip", give no text.
        codec = codecs.lookup(label).name
    except (LookupError, ValueError):
        return ""
    return _AS_IN_BROWSERS.get(codec, codec)


def codec_of_code_page(code_page: int) -> str:
    """The codec for a Windows code page that a file declares, or "" if there is none."""
    return codec_of_label(_CODE_PAGE_LABELS.get(code_page, f"cp{code_page}"))


def markup_charset(data: bytes) -> str:
    """The label that a web page or an XML file gives its own encoding, or ""."""
    found = _MARKUP_CHARSET.search(data, 0, _MARKUP_HEAD_BYTES)
    if found is None or found[1].lower().startswith((b"utf-16", b"unicode")):  # It would not have been found.
        return ""
    return found[1].decode()


def _fits(data: bytes, codec: str) -> bool:
    try:
        data.decode(codec)
    except UnicodeError:
        return False
    return True
