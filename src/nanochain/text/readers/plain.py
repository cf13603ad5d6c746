"""Plain text and Markdown."""

from nanochain.text.decoding import decode


def read(data: bytes, name: str, encoding: str | None) -> str:
    return decode(data, name, encoding).replace("\r\n", "\n").replace("\r", "\n")
