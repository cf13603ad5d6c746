"""Plain text, Markdown and source code."""

from nanochain.loading.decoding import decode
from nanochain.loading.input_file import InputFile


def read(file: InputFile) -> str:
    return decode(file.data, file.name, file.options.encoding).replace("\r\n", "\n").replace("\r", "\n")
