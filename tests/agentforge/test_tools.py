import asyncio
import importlib
import sys
from textwrap import dedent

import pytest
import yaml

from nanochain import InputError, NanochainWarning, ReActAgent, load_yaml_tools
from nanochain.agentforge.definitions import read_definitions
from nanochain.testing import FakeModel


class Project:
    def __init__(self, root):
        self.root = root

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())

    def define(self, file="a.yaml", **keys):
        content = {"Name": "My Tool", "Description": "Does it.", "Script": "shop", "Command": "run"} | keys
        self.write(f".agentforge/tools/{file}", yaml.safe_dump(content, sort_keys=False))

    def tool(self, code=None, options=None, **keys):
        if code:
            self.write("shop.py", code)
        self.define(**keys)
        [tool] = load_yaml_tools(self.root, **options or {})
        return tool

    def refusal(self, code=None, **keys):
        if code:
            self.write("shop.py", code)
        self.define(**keys)
        with pytest.warns(NanochainWarning) as caught:
            assert load_yaml_tools(self.root) == []
        return str(caught[0].message)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield Project(tmp_path / "project")
    for name in [name for name in sys.modules if name.split(".")[0] in ("shop", "sibling")]:
        del sys.modules[name]


def test_a_script_becomes_a_typed_tool(project):
    tool = project.tool(
        "def run(item, count, note, unit='kg', mode='x'): return item, count, note, unit, mode",
        Args=["item (str)", "count (int=0-3)", "note (str, optional)", "unit (str, optional)", "mode (str='a')"],
        Instruction="Ask {first}.",
        Example={"item": "bell"},
    )
    assert tool.description == 'Does it.\n\nInstruction: Ask {first}.\n\nExample: {"item": "bell"}'
    assert repr(tool(item="bell", count=2.0)) == "('bell', 2, None, 'kg', 'a')"
    for wrong in ({"count": 4}, {"count": "2"}, {"count": 1, "other": 1}, {}):
        with pytest.raises(InputError, match="Wrong arguments"):
            tool(item="bell", **wrong)


@pytest.mark.parametrize("args", [None, "step (int)"])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_class_is_made_anew_for_each_call(project, args, kind):
    code = f"""
        class Counter:
            total = 0
            {kind} run(self, step: int):
                self.total += step
                return self.total
    """
    tool = project.tool(code, Class="Counter", Args=args)
    assert tool.parameters["properties"] == {"step": {"type": "integer"}}
    assert (tool(step=2), asyncio.run(tool.acall(step=2))) == (2, 2)


def test_static_methods_and_absent_classes(project):
    code = "def run(): return 'function'\nclass Shop:\n    @staticmethod\n    def run(): return 'static'"
    assert project.tool(code, Class="Shop")() == "static"
    assert project.tool(code, Class="Absent")() == "function"


@pytest.mark.parametrize("args", [None, "item (str)"])
def test_a_decorated_tool_keeps_its_need_for_approval(project, args):
    tool = project.tool("import nanochain\n@nanochain.tool(needs_approval=True)\ndef run(item): return item", Args=args)
    assert (tool.needs_approval, tool(item="x")) == (True, "x")


def test_packages_and_their_imports(project):
    project.write("sibling.py", "A = 1")
    project.write("shop/rates.py", "B = 2")
    project.write("shop/stock.py", "from sibling import A\nfrom .rates import B\ndef run(): return A + B")
    assert project.tool(Script="shop.stock")() == 3


def test_a_packages_own_modules_import_the_projects(project):
    project.write("sibling.py", "A = 1")
    project.write("json/notes.txt", "A folder of data does not hide a library.")
    project.write("shop/__init__.py", "")
    project.write("shop/deep/rates.py", "import json, sibling\nB = sibling.A + json.loads('1')")
    project.write("shop/tax.py", "import shop.deep.rates\nC = shop.deep.rates.B")
    project.write("shop/stock.py", "from . import tax\nfrom shop.tax import *\ndef run(): return tax.C + C")
    assert project.tool(Script="shop.stock")() == 4


def test_a_late_import_works_and_pythons_import_settings_are_left_alone(project):
    before = list(sys.path), list(sys.meta_path)
    project.write("sibling.py", "A = 1")
    assert project.tool("def run():\n    import sibling\n    return sibling.A")() == 1
    assert (sys.path, sys.meta_path) == before


@pytest.mark.parametrize("args", [None, "item (str)"])
@pytest.mark.parametrize("decorator", ["", "@nc.tool(read_only=True)"])
def test_a_script_gets_the_context_and_keeps_its_secrets(project, args, decorator):
    code = f"""
        import nanochain as nc
        {decorator}
        def run(user: nc.Context[str], item: str, api_key="FAKE-KEY-1"):
            return " ".join([user, item, api_key])
    """
    tool = project.tool(code, Args=args)
    model = FakeModel([FakeModel.call("My Tool", item="bell"), "Done."])
    run = ReActAgent(tools=[tool], model=model).solve("Go", context="Ada")
    assert (run.steps[0].observation, tool.read_only) == ("Ada bell [redacted]", bool(decorator))


def test_the_program_shares_the_module(project):
    project.tool("calls = []\ndef run(): calls.append(1)")()
    assert importlib.import_module("shop").calls == [1]


def test_an_edit_needs_no_restart(project, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert [project.tool(f"def run(): return {number}")() for number in (1, 2)] == [1, 2]


def test_names_that_are_taken(project, tmp_path):
    assert project.tool("def run(): return 'first'")() == "first"
    assert Project(tmp_path / "other").tool("def run(): return 'second'")() == "second"
    project.write("json.py", "def run(): return 'mine'")
    assert project.tool(Script="json")() == "mine"
    assert importlib.import_module("json").loads("1") == 1


def test_any_folder_with_the_script_beside_the_file(project):
    project.write("sub/shop.py", "def run(): return 1")
    project.write("sub/a.YML", "name: A\r\ndescription: d\r\nscript: shop\r\ncommand: run".encode("utf-16"))
    project.write("empty.yaml", "# nothing yet")
    project.write("action.yaml", "Name: B\nTools: [A]")
    for folder in (project.root, project.root / "sub/a.YML"):
        assert [tool() for tool in load_yaml_tools(folder)] == [1]
    assert read_definitions(project.root, "actions", dict) == [{"Name": "B", "Tools": ["A"]}]


@pytest.mark.parametrize("folder", [".", ".agentforge", ".agentforge/tools"])
def test_file_tools_are_rooted_in_the_project(project, folder):
    project.define(Script=".agentforge.tools.write_file", Command="write_file", Args="folder, file, text, mode")
    [tool] = load_yaml_tools(project.root / folder)
    assert tool.needs_approval
    assert tool.parameters["properties"]["mode"]["enum"] == ["a", "w"]
    tool(folder=".", file="note.txt", text="hi", mode="w")
    assert (project.root / "note.txt").read_text() == "hi"


@pytest.mark.parametrize(
    ("code", "keys", "problem"),
    [
        (None, {"Script": "os", "Command": "getcwd"}, "line 3: Script os is not a module of the project"),
        (None, {"Script": "../outside"}, "line 3: Script must be a dotted module name"),
        ("from os import getcwd as run", {}, "line 4: run comes from"),
        ("import functools, os\nrun = functools.partial(os.getcwd)", {}, "outside the project"),
        ("from pathlib import Path", {"Class": "Path", "Command": "cwd"}, "line 5: Path comes from pathlib"),
        ("import string\nclass T(string.Formatter): pass", {"Class": "T", "Command": "parse"}, "comes from string"),
        ("import os", {"Command": "os.getcwd"}, "no public function"),
        ("def _run(): pass", {"Command": "_run"}, "no public function"),
        ("raise SystemExit(1)", {}, "Importing shop failed with SystemExit"),
        ("def run(:", {}, "SyntaxError"),
        ("def run(a): pass", {"Args": "b"}, "line 5: Args has 'b'"),
        ("def run(a, b): pass", {"Args": "a"}, "needs 'b'"),
        ("def run(): pass", {"Description": None}, "line 2: Description is missing"),
        (None, {"Name": ["x"]}, "line 1: Name must be text"),
        (None, {"Script": ".agentforge.tools.google_search"}, "Use Brave"),
        (None, {"Script": ".agentforge.tools.shell"}, "no built-in named 'shell'"),
        (None, {"Script": ".agentforge.tools.read_file"}, "is read_file, not 'run'"),
    ],
)
def test_refusals(project, code, keys, problem):
    message = project.refusal(code, **keys)
    assert "a.yaml, line" in message
    assert problem in message


def test_a_refused_script_is_never_run(project, tmp_path):
    marker = tmp_path / "ran"
    code = f"open({str(marker)!r}, 'w').close()\ndef run(): pass"
    project.write("env/site-packages/shop.py", code)
    sys.path.append(str(project.root / "env/site-packages"))
    assert "allow=['shop']" in project.refusal()
    if sys.platform != "win32":
        (tmp_path / "outside.py").write_text(code)
        (project.root / "shop.py").symlink_to(tmp_path / "outside.py")
        assert "not a module of the project" in project.refusal()
    assert not marker.exists()


@pytest.mark.parametrize("allow", [["math"], "math", ["math.sqrt"]])
def test_allow(project, allow):
    assert project.tool(options={"allow": allow}, Script="math", Command="sqrt", Args="n (float)")(n=9) == 3


@pytest.mark.parametrize("allow", ["mat", "math.sin"])
def test_allow_is_exact(project, allow):
    project.define(Script="math", Command="sqrt")
    with pytest.warns(NanochainWarning, match="allow="):
        assert load_yaml_tools(project.root, allow=[allow]) == []


@pytest.mark.parametrize(("script", "result"), [("len", 2), ("sum", 7), ("max", 4), ("min", 3), ("print", None)])
def test_harmless_python_built_ins(project, script, result):
    assert project.tool(Script=script, Args="numbers (list)")(numbers=[3, 4]) == result


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("Name: B\nArgs: [a\nScript: x", r"b\.yaml, line 3"),
        ("- a list", r"b\.yaml, line 1"),
        ("Name: !!python/name:os.getcwd", r"b\.yaml, line 1.*not plain data"),
        ("Script: len\nName: My Tool", r"b\.yaml, line 2: a\.yaml already has the name"),
        pytest.param("#" * 1_000_001, r"b\.yaml is over the limit", marks=pytest.mark.limit, id="huge"),
    ],
)
def test_a_broken_file_is_named_and_the_rest_load(project, content, problem):
    project.write(".agentforge/tools/b.yaml", content)
    with pytest.warns(NanochainWarning, match=problem):
        assert project.tool("def run(): return 1")() == 1


def test_wrong_folders(project, tmp_path):
    with pytest.raises(InputError, match="Check the path"):
        load_yaml_tools(project.root)
    with pytest.raises(InputError, match="root must be a folder"):
        load_yaml_tools(tmp_path, root=project.root)
    with pytest.warns(NanochainWarning, match="Found no"):
        assert load_yaml_tools(tmp_path) == []
    project.define()
    assert read_definitions(project.root, "actions", dict) == []


def test_a_script_never_runs_another_projects_helper(project, tmp_path):
    other, code = Project(tmp_path / "other"), "import shop_helper\ndef run(): return shop_helper.NAME"
    project.write("shop_helper.py", "NAME = 'first'")
    other.write("shop_helper.py", "NAME = 'second'")
    assert project.tool(code)() == "first"
    assert "Rename one" in other.refusal(code)


def test_nor_one_in_a_folder_of_the_same_name(project, tmp_path):
    other, code = Project(tmp_path / "other"), "from sibling import rates\ndef run(): return rates.NAME"
    project.write("sibling/rates.py", "NAME = 'first'")
    other.write("sibling/rates.py", "NAME = 'second'")
    assert project.tool(code)() == "first"
    assert "Rename one" in other.refusal(code)


def test_a_method_can_ask_for_approval(project):
    code = "import nanochain as nc\nclass Shop:\n  @nc.tool(needs_approval=True)\n  def run(self, n: int): return n + 1"
    tool = project.tool(code, Class="Shop", Args="n (int)")
    assert (tool.needs_approval, tool(n=1)) == (True, 2)


def test_a_secret_default_in_args_is_used_but_never_shown(tmp_path):
    (tmp_path / "keyed.py").write_text("def fetch(api_key, town): return f'{len(api_key)} {api_key} {town}'")
    text = "Name: Fetch\nDescription: G\nScript: keyed\nCommand: fetch\nArgs: api_key (str=FAKE-KEY-1), town (str=Hull)"
    (tmp_path / "fetch.yaml").write_text(text)
    model = FakeModel([FakeModel.call("Fetch"), "Done."])
    [tool] = load_yaml_tools(tmp_path)
    assert ReActAgent(tools=[tool], model=model).solve("?").steps[0].observation == "10 [redacted] Hull"
    assert "FAKE" not in str(tool.definition())
