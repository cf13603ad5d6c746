"""Bytes to text, whatever the locale: by what is declared, or else by what chardet finds."""

import codecs
import re

from nanochain.errors import InputError

_MARKUP_CHARSET = re.compile(rb"""<(?:\?xml[^>]+?encoding|meta[^>]+?charset)\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
_MARKUP_HEAD_BYTES = 4096
_SAMPLE_CHARS = 8192
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1f]")
_MARKS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}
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
    return data.decode(find_encoding(data, name, encoding, charset)[0], "replace").removeprefix("\ufeff")


def find_encoding(data: bytes, name: str, encoding: str | None = None, charset: str = "") -> tuple[str, bool]:
    """The codec for some bytes, and whether it is only a guess.

    Bytes that are plainly Unicode are read as such whatever is said of them, since a declaration outlives saving a
    file again, and one `encoding` serves a whole folder.

    Args:
        data: The bytes.
        name: The file's name, for messages.
        encoding: The user's choice, for bytes that declare no encoding that fits them.
        charset: The label that a file, a mail or a server gives them.

    Raises:
        InputError: If the bytes are not text, or not in the user's encoding.
    """
    known = [codec for codec, marks in _MARKS.items() if data.startswith(marks)]
    if not (data.isascii() and (b"\0" in data or b"\x1b" in data)):  # Those may be UTF-16 or ISO-2022.
        known.append("utf-8")
    declared = codec_of_label(charset)
    for codec in [*known, declared]:
        if codec and fits(data, codec):
            return codec, False
    if declared:
        text = data.decode(declared, "replace")
        if 2 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore")):  # Only a few bytes are stray.
            return declared, True

    import chardet

    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)["encoding"]
    if found and not encoding:
        return codecs.lookup(found).name, True
    if found and found.lower().startswith("utf") and fits(data, found):
        return found, False
    codec = encoding or "utf-8"  # chardet names none for binary data, nor for a text with a stray NUL.
    try:
        sample = data.decode(codec)[:_SAMPLE_CHARS]
    except UnicodeError as error:
        raise InputError(f"Cannot read {name} as text: {error}. Pass its encoding=, or save it as UTF-8.") from None
    except LookupError:
        raise InputError(f"Cannot read {name}: {codec!r} is not a text encoding. Try 'utf-8'.") from None
    if 2 * len(_CONTROLS.findall(sample.rstrip("\0") or sample)) > len(sample):
        raise InputError(f"Cannot read {name} as text: it holds binary data. Restore it, or save it as UTF-8.")
    return codec, False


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


def fits(data: bytes, codec: str) -> bool:
    """Whether the bytes are valid in an encoding."""
    try:
        data.decode(codec)
    except UnicodeError:
        return False
    return True
