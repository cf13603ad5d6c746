import ast
import subprocess
import sys
from pathlib import Path

import pytest

import nanochain as nc
from scripts import reference

HEAVY = {"openai", "numpy", "chromadb", "onnxruntime", "pydantic", "httpx2", "pypdfium2", "tiktoken", "rich"}


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_loads_nothing_heavy_and_nothing_that_could_reach_a_network():
    assert not modules_after("import nanochain") & {*HEAVY, "socket"}
    assert not modules_after("import nanochain.cli.commands") & HEAVY
    assert not modules_after("import nanochain; nanochain.ReActAgent()") & HEAVY - {"pydantic"}


def test_editors_see_exactly_the_names_that_exist():
    tree = ast.parse(Path(nc.__file__).read_text(encoding="utf-8"))
    declared = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname}
    assert declared == set(dir(nc))
    assert all(getattr(nc, name).__name__ == name for name in declared)
    assert nc.testing.FakeModel
    with pytest.raises(AttributeError):
        nc.missing  # noqa: B018


@pytest.mark.parametrize(
    "name",
    ["answer.index_folder", "tools.directory.TOOL_DIRECTORY_ENDPOINT", "search.stores.mongodb.MongoStore"],
)
def test_deep_names_work_after_a_plain_import(name):
    assert f"nanochain.{name.rpartition('.')[0]}" in modules_after(f"import nanochain; nanochain.{name}")


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.reference(), "Run python scripts/reference.py"


def test_every_public_parameter_is_documented():
    assert reference.undocumented() == []


def test_a_missing_extra_is_named():
    with pytest.raises(nc.NanochainError, match=r'pip install "\.\[mcp\]"'), nc.errors.needs_extra("mcp", "This"):
        __import__("no_such_module")
