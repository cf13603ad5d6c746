"""Plain text, Markdown and source code."""

import re

from nanochain.loading.formats import InputFile

_BASE64 = re.compile(r"(?<=;base64,)[\w+/=%-]{100,}+(?:\n[\w+/=]{60,}+)*+")


def read(file: InputFile) -> str:
    return without_base64(file.text())


def without_base64(text: str) -> str:
    """The text with "..." for the content of each data URL, such as a picture in Markdown. Lines keep their numbers."""
    if ";base64," not in text:
        return text
    return _BASE64.sub(lambda data: "..." + "\n" * data[0].count("\n"), text)
