"""Plain text, Markdown and source code. Each line keeps its number, for citations."""

import re

from nanochain.loading.formats import InputFile
from nanochain.readers import inline

_DATA = r"[\w+/=%-]++(?:\r?\n[\w+/=]{60,}+)*+(?:\r?\n[\w+/=]++(?=[\"')]))?"
_INLINE_PICTURE = re.compile(rf"!\[([^\]\n]{{0,1000}})\]\(<?data:[\w/+.;=-]+;base64,{_DATA}>?\)", re.ASCII)
_DATA_URL = re.compile(rf";base64,(?=\S{{60}}){_DATA}", re.ASCII)


def read(file: InputFile) -> str:
    return without_base64(file.text())


def without_base64(text: str) -> str:
    """The text with a mark for each inline picture in Markdown, and "..." for the content of any other data URL."""
    if ";base64," not in text:
        return text
    text = _INLINE_PICTURE.sub(lambda found: (inline.picture(found[1]) or "[Picture]") + _line_ends(found), text)
    return _DATA_URL.sub(lambda found: ";base64,..." + _line_ends(found), text)


def _line_ends(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")
