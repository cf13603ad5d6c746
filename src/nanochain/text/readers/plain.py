"""Plain text, Markdown and source code."""

from nanochain.text.decoding import decode
from nanochain.text.readers import InputFile


def read(file: InputFile) -> str:
    return decode(file.data, file.name, file.options.encoding).replace("\r\n", "\n").replace("\r", "\n")
