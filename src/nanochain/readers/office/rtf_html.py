"""The HTML that Outlook wraps in RTF when it stores a mail's body, as Microsoft's [MS-OXRTFEX] describes it."""

from collections.abc import Iterator

from nanochain.readers.office.rtf_groups import (
    SIGN_WORDS,
    Group,
    Word,
    decode_text,
    default_encoding,
    parse_rtf,
    read_fonts,
)
from nanochain.text.cleaning import clean_text

_HEADER_TABLES = ("fonttbl", "colortbl", "stylesheet", "info")
_SIGNS = SIGN_WORDS | {"par": "\n"}


def unwrap_html(rtf: bytes) -> str:
    """The HTML in an RTF document, or "" if it wraps none."""
    if b"\\fromhtml" not in rtf[:200]:
        return ""
    root = parse_rtf(rtf)
    default = default_encoding(root)
    encodings = {number: encoding for number, (_, encoding) in read_fonts(root).items()}

    def pieces(group: Group, encoding: str, is_only_for_rtf: bool) -> Iterator[str]:
        for item in group.items:
            if isinstance(item, Group):
                if item.name == "htmltag":
                    yield from pieces(item, default, is_only_for_rtf=False)
                elif not item.is_optional and item.name not in _HEADER_TABLES:
                    yield from pieces(item, encoding, is_only_for_rtf)
            elif not isinstance(item, Word):
                if not is_only_for_rtf:
                    yield decode_text(item, encoding)
            elif item.name == "htmlrtf":
                is_only_for_rtf = bool(item.number)
            elif item.name == "f":
                encoding = encodings.get(item.number, default)
            elif not is_only_for_rtf:
                yield _SIGNS.get(item.name, "")

    return clean_text("".join(pieces(root, default, is_only_for_rtf=False)))
