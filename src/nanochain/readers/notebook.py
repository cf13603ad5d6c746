"""Jupyter notebooks: Markdown cells, code cells in fenced blocks, and the text that the code printed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nanochain.loading.formats import InputFile
from nanochain.readers import plain
from nanochain.readers.html import html_to_text

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


def read(file: InputFile) -> str:
    notebook = json.loads(file.text())
    metadata = notebook.get("metadata", {})
    language = metadata.get("language_info", {}).get("name") or metadata.get("kernelspec", {}).get("language", "")
    blocks = []
    for sheet in notebook.get("worksheets", [notebook]):  # Version 3 has worksheets.
        for cell in sheet["cells"]:
            source = "".join(cell.get("source") or cell.get("input", ""))
            if cell["cell_type"] == "code":
                blocks += [_fenced(source, language), *_outputs(cell)]
            else:
                blocks.append(source.strip())
    return plain.without_base64("\n\n".join(filter(None, blocks)))


def _outputs(cell: dict[str, Any]) -> Iterator[str]:
    for output in cell.get("outputs", []):
        data = output.get("data", {})
        html = "".join(data.get("text/html", ""))
        if "<table" in html:  # The plain form of a wide table is cut short, or wrapped.
            yield html_to_text(html)
        elif "text/markdown" in data:
            yield "".join(data["text/markdown"])
        elif any(kind.startswith("image/") for kind in data):
            yield "[Picture]"
        elif "ename" in output:
            yield _fenced(f"{output['ename']}: {output.get('evalue', '')}", "text")
        else:
            yield _fenced("".join(output.get("text") or data.get("text/plain", "")), "text")


def _fenced(code: str, language: str) -> str:
    code = _COLOUR_CODE.sub("", code).strip("\n")
    if not code.strip():
        return ""
    fence = "```"
    while fence in code:
        fence += "`"
    return f"{fence}{language}\n{code}\n{fence}"
