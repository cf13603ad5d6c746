import io
import sys
from pathlib import Path

import pytest

from nanochain.cli.commands import main
from tests.support.openai_server import call, error

DOCUMENTS = Path(__file__).parents[2] / "examples" / "documents"
SPEC = """
openapi: 3.0.0
info: {title: Pets, version: "1"}
servers: [{url: "http://127.0.0.1:9"}]
paths:
  /pets: {get: {operationId: pets, parameters: [{name: key, in: query, schema: {type: string}}]}}
"""


@pytest.fixture
def nanochain(monkeypatch, capsys):
    def run(*arguments, typed="", terminal=False):
        keyboard = io.StringIO(typed)
        keyboard.isatty = lambda: terminal
        monkeypatch.setattr(sys, "argv", ["nanochain", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", keyboard)
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, *capsys.readouterr()

    return run


def test_ask_with_no_key_quotes_and_cites_the_page(nanochain):
    code, out, err = nanochain("ask", DOCUMENTS, "How long do I have to return a bicycle?")
    assert (code, err) == (0, "")
    assert "30 days" in out and "[1] handbook.pdf, page 2" in out


def test_ask_with_a_model_prints_no_control_codes(nanochain, server):
    server.reply("\x1b[2JThirty days [1].")
    code, out, _ = nanochain("ask", DOCUMENTS, "How long do I have to return a bicycle?", "--model", "tiny")
    assert (code, out) == (0, "[2JThirty days [1].\n\n[1] handbook.pdf, page 2\n")
    assert server.requests[0]["model"] == "tiny"


def test_summarize_reports_a_bad_file_and_goes_on(nanochain, server, tmp_path):
    (tmp_path / "good.txt").write_text("Long.")
    (tmp_path / "bad.pdf").write_text("Not a PDF.")
    server.reply("Short.")
    code, out, err = nanochain("summarize", tmp_path)
    assert (code, out) == (0, "Short.\n")
    assert "bad.pdf" in err and "warn" not in err.lower()


@pytest.mark.parametrize("arguments", [("ask", "missing", "Why?"), ("summarize", DOCUMENTS), ("chat",)])
def test_an_error_is_one_line(nanochain, arguments):
    code, out, err = nanochain(*arguments, typed="Hello.\n")
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert err.startswith("Error: ")


def test_chat_remembers_across_runs_and_survives_a_failure(nanochain, server, tmp_path):
    server.reply(error(400, "No."), "Hello.", "Again.")
    _, out, err = nanochain(
        "chat", "--memory", tmp_path / "m.json", typed="Lost.\n\nFirst.\n/exit\nNever.\n", terminal=True
    )
    assert "Hello.\n" in out and "400" in err
    assert nanochain("chat", "--memory", tmp_path / "m.json", typed="Second.\n") == (0, "Again.\n", "")
    assert [each["content"] for each in server.requests[-1]["messages"][1:]] == ["First.", "Hello.", "Second."]


@pytest.mark.parametrize("consent", ["y", "n"])
def test_chat_takes_every_source_and_asks_before_a_write(nanochain, server, tmp_path, consent):
    files = {
        "pets.yml": SPEC,
        "integrations/zoo/openapi.yaml": SPEC.replace("pets", "animals"),
        "integrations/zoo/integration.yaml": "version: 0.0.1\ndescription: Zoo\nopenApi: ./openapi.yaml",
        ".agentforge/tools/w.yaml": "Name: Write\nDescription: Writes.\nScript: .agentforge.tools.write_file",
        ".agentforge/actions/a.yaml": "Name: Note\nDescription: Notes.\nTools: [Write]",
        "mcp_server.py": "from mcp.server import MCPServer\ns = MCPServer('s')\ns.tool('ping')(lambda: 1)\ns.run()",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    server.reply(
        [call("search_documents", query="returns"), call("Write", folder=".", file="n.txt", text="x")], "Done."
    )
    options = {
        "documents": DOCUMENTS,
        "tools": tmp_path,
        "actions": tmp_path,
        "openapi": tmp_path / "pets.yml",
        "integration": "zoo",
        "directory": tmp_path,
        "parameter": "key=SECRET",
    } | ({"mcp": f'"{sys.executable}" "{tmp_path / "mcp_server.py"}"'} if consent == "y" else {})
    code, out, err = nanochain(
        "chat", *(f"--{name}={value}" for name, value in options.items()), typed=f"Go.\n{consent}\n"
    )
    offered = {tool["function"]["name"] for tool in server.requests[0]["tools"]}
    assert offered == {"search_documents", "Write", "Note", "pets", "animals"} | ({"ping"} if consent == "y" else set())
    assert (code, (tmp_path / "n.txt").exists()) == (0, consent == "y")
    assert "handbook.pdf, page 2" in out and "Allow it?" in err
    assert "SECRET" not in str(server.requests)
