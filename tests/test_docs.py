"""Each page's Python blocks run in order. A text block right after one is what it must print."""

import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(text_of(page))], ids=lambda page: page.stem)
def test_examples_run(page, server, tmp_path, monkeypatch, capsys):
    server.default = "A fixed reply."
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    for code, printed in BLOCK.findall(text_of(page)):
        exec(compile(code, page.name, "exec"), vars(module))
        output = capsys.readouterr().out
        if printed:
            assert output.split() == printed.split()


def test_links_lead_somewhere():
    links = [
        (page, target) for page in PAGES for target in re.findall(r"\]\((?!\w+:)([^)#]+)", BLOCK.sub("", text_of(page)))
    ]
    assert [(page.name, target) for page, target in links if not (page.parent / target).exists()] == []
    assert {page.name for page in PAGES[1:]} <= {Path(target).name for page, target in links if page == PAGES[0]}
