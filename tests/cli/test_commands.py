import asyncio
import io
import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import httpx2
import openai
import pytest
from mcp import Client, StdioServerParameters

from nanochain.cli import main
from tests.support.openai_server import call, error

DOCUMENTS = Path(__file__).parents[2] / "examples" / "documents"
DOCUMENT_TOOLS = {"search_documents", "read_document", "list_documents", "find_text"}
DOCUMENT_TOOLS |= {"outline_document", "view_page", "query_tables"}
WRITE_TOOL = "Name: Write\nDescription: Writes.\nScript: .agentforge.tools.write_file"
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


@pytest.mark.parametrize(
    "arguments",
    [
        ("ask", "missing", "Why?"),
        ("ask", "", "Why?"),
        ("index", ""),
        ("serve",),
        ("serve", DOCUMENTS, "--openai", "--host", "shop.test"),
        ("ask", DOCUMENTS, "Why?", "--save", "missing/answer.html"),
        ("extract", DOCUMENTS, "--field", "law"),
        ("search", DOCUMENTS, "x", "--where", "{"),
        ("summarize", DOCUMENTS),
        ("chat",),
    ],
)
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
        ".agentforge/tools/w.yaml": WRITE_TOOL,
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
        "chat", *(f"--{name}={value}" for name, value in options.items()), typed=f"Go.\n{consent}\n", terminal=True
    )
    offered = {tool["function"]["name"] for tool in server.requests[0]["tools"]}
    assert "search_documents" in offered
    assert offered - DOCUMENT_TOOLS == {"Write", "Note", "pets", "animals"} | ({"ping"} if consent == "y" else set())
    assert (code, (tmp_path / "n.txt").exists()) == (0, consent == "y")
    assert "Done." in out and "Allow it?" in err
    assert "within 30 days" in str(server.requests[1])
    assert "SECRET" not in str(server.requests)


@pytest.fixture
def write_tool(tmp_path):
    (tmp_path / ".agentforge" / "tools").mkdir(parents=True)
    (tmp_path / ".agentforge" / "tools" / "w.yaml").write_text(WRITE_TOOL)
    return f"--tools={tmp_path}"


@pytest.mark.parametrize("allowed", [False, True])
def test_piped_chat_never_takes_a_message_as_approval(nanochain, server, tmp_path, write_tool, allowed):
    server.reply(call("Write", folder=".", file="n.txt", text="x"), "One.", "Two.")
    code, out, _ = nanochain("chat", write_tool, *["--allow=Write"] * allowed, typed="Go.\nyes\n")
    assert (code, out, (tmp_path / "n.txt").exists()) == (0, "One.\nTwo.\n", allowed)
    assert server.requests[-1]["messages"][-1]["content"] == "yes"


def test_a_stored_index_is_built_once_and_then_used_without_its_folder(nanochain, tmp_path):
    store = f"--store={tmp_path / 'index'}"
    code, out, _ = nanochain("index", DOCUMENTS, store, "--exclude=*.csv", "--json")
    assert (code, len(json.loads(out)["added"])) == (0, 3)
    assert nanochain("search", store, "frame warranty", "-k", 1)[1].startswith("[1] warranty.md (")
    found = json.loads(nanochain("search", store, "open", "--json", "--where", '{"source": "handbook.pdf"}')[1])
    assert {passage["source"] for passage in found} == {"handbook.pdf"}
    answer = json.loads(nanochain("ask", store, "How long are frames covered?", "--json")[1])
    assert "five years" in answer["text"]
    assert answer["citations"][0]["source"] == "warranty.md"


def test_a_misspelt_store_is_an_error_and_is_not_created(nanochain, tmp_path):
    assert nanochain("search", "--store", tmp_path / "typo", "x")[0] == 1
    assert not (tmp_path / "typo").exists()


def test_eval_prints_the_figures_and_the_misses(nanochain, tmp_path):
    questions = [{"question": "When is the shop open?", "file": file} for file in ("opening-hours.txt", "prices.csv")]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, questions)))
    _, out, _ = nanochain("eval", DOCUMENTS, tmp_path / "q.jsonl", "-k", 1)
    assert out.startswith("2 questions: hit rate 0.50")
    assert "wanted: prices.csv" in out
    assert json.loads(nanochain("eval", DOCUMENTS, tmp_path / "q.jsonl", "-k", 1, "--json")[1])["hit_rate"] == 0.5


def test_serve_gives_a_real_client_the_folder_as_it_is_now(tmp_path, write_tool):
    (tmp_path / "notes").mkdir()
    note = tmp_path / "notes" / "rent.txt"
    note.write_text("The rent is 90 pounds.")
    (note.parent / "lease.docx").touch()
    arguments = ["-m", "nanochain", "serve", str(note.parent), write_tool]

    async def use():
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        ) as client:
            tools = (await client.list_tools()).tools
            listed = await client.call_tool("list_documents", {})
            assert "Not searchable:\nCannot read lease.docx" in listed.content[0].text
            before = await client.call_tool("search_documents", {"query": "rent"})
            note.write_text("The rent is now 120 pounds.")
            for _ in range(200):  # A folder that did not change is left alone for a moment.
                after = await client.call_tool("read_document", {"file": "rent.txt", "page": 1})
                if "120" in after.content[0].text:
                    break
                await asyncio.sleep(0.05)
            return tools, before.content[0].text, after.content[0].text

    tools, before, after = asyncio.run(use())
    assert {tool.name for tool in tools} == DOCUMENT_TOOLS
    assert all(tool.annotations.read_only_hint for tool in tools)
    assert "rent.txt" in before and "90 pounds" in before
    assert "120 pounds" in after


@pytest.mark.filterwarnings("always::nanochain.NanochainWarning")
def test_each_reason_for_unread_files_is_given_once_and_names_options(nanochain, tmp_path):
    drive = tmp_path / "drive"
    drive.mkdir()
    (drive / "README").write_text("The printer is upstairs.")
    (drive / "logo.png").write_bytes(b"png")
    for number in range(40):
        (drive / f"song{number:02}.mp3").write_bytes(b"ID3")
        (drive / f"draft{number:02}.docx").touch()
    code, out, err = nanochain("ask", drive, "Where is the printer?", "--no-ocr", "--json")
    drafts, logo, songs = err.splitlines()
    assert "draft00.docx: it has 0 bytes" in drafts and "draft05.docx and 34 more" in drafts
    assert "song00.mp3" in songs and "register_reader" not in songs
    assert "logo.png" in logo and "ocr=" not in logo
    answer = json.loads(out)
    assert (code, len(answer["notices"])) == (0, 3)
    assert "upstairs" in answer["text"]


def test_a_question_before_the_path_is_explained(nanochain):
    code, _, err = nanochain("ask", "What is the rent?", DOCUMENTS)
    assert code == 1 and "PATH first" in err


@pytest.mark.parametrize("command", ["", "ask", "extract", "chat", "search", "index", "eval", "summarize", "serve"])
def test_help_has_examples_and_no_python_types(nanochain, command):
    _, out, _ = nanochain(*command.split(), "--help")
    assert f"  nanochain {command}" in out
    assert not re.search(r"<\w+.*>", out)


def test_chat_on_a_folder_searches_first_greets_and_has_commands(nanochain, server):
    server.reply("You have 30 days [1].")
    typed = "/help me\n/?\n/sources\nHow long do I have to return a bicycle?\n/sources 1\n/hlep\n"
    code, out, err = nanochain("chat", DOCUMENTS, typed=typed, terminal=True)
    [request] = server.requests
    assert "within 30 days" in request["messages"][-1]["content"]
    assert (code, err.startswith("Ask about"), "no command /hlep" in err) == (0, True, True)
    assert re.search(r"/sources .*no sources.*30 days \[1\].*page 2\n +Bicycles may be returned", out, re.DOTALL)


def test_chat_with_no_model_quotes(nanochain):
    assert "within 30 days" in nanochain("chat", DOCUMENTS, typed="How long do I have to return a bicycle?\n")[1]


def test_ask_saves_a_page_and_names_a_figure_that_its_source_lacks(nanochain, server, tmp_path):
    server.reply("You have 999 days [1].")
    question = "How long do I have to return a bicycle?"
    code, out, _ = nanochain("ask", DOCUMENTS, question, "--save", tmp_path / "answer.html")
    assert (code, out.count("999"), out.endswith("[1] handbook.pdf, page 2\n")) == (0, 2, True)
    assert "data:image/" in (tmp_path / "answer.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("always::nanochain.NanochainWarning")
def test_extract_writes_a_table_and_pays_once_for_each_file(nanochain, server, tmp_path):
    (tmp_path / "deals").mkdir()
    (tmp_path / "deals" / "a.txt").write_text("The law of Ohio governs.")
    (tmp_path / "deals" / "b.pdf").write_text("Not a PDF.")
    server.reply(json.dumps({"law": {"value": "Ohio", "quote": "The law of Ohio governs."}}))
    command = ["extract", tmp_path / "deals", "--field", "law: the state whose law governs"]
    code, out, err = nanochain(*command, *(f"--out={tmp_path}/table.{kind}" for kind in ("csv", "html", "json")))
    assert (code, out, err.count("Cannot read b.pdf")) == (0, "", 1)
    assert all("Ohio" in file.read_text(encoding="utf-8") for file in tmp_path.glob("table.*"))
    assert '"a.txt","Ohio"' in nanochain(*command)[1]
    assert len(server.requests) == 1


@pytest.mark.parametrize("with_tools", [False, True])
def test_serve_openai_answers_the_real_client_and_needs_its_token(server, write_tool, tmp_path, with_tools):
    calls = [call("search_documents", query="return a bicycle"), call("Write", folder=".", file="n.txt", text="x")]
    server.reply(*[calls] * with_tools, "Thirty days [1].")
    command = [
        sys.executable,
        "-m",
        "nanochain",
        "serve",
        DOCUMENTS,
        "--openai",
        "--port=0",
        *[write_tool] * with_tools,
    ]
    messages = [{"role": "user", "content": "How long do I have to return a bicycle?"}]
    environment = os.environ | {"NANOCHAIN_TOKEN": "FAKE-token"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
            assert httpx2.get(f"{url}/models", verify=False, timeout=60).status_code == 401
            with openai.OpenAI(base_url=url, api_key="FAKE-token") as client:
                reply = client.chat.completions.create(model="nanochain", messages=messages)
        finally:
            process.kill()
    assert reply.choices[0].message.content == "Thirty days [1].\n\n[1] handbook.pdf, page 2"
    assert not (tmp_path / "n.txt").exists()


def test_version(nanochain):
    assert nanochain("--version") == (0, f"nanochain {version('nanochain')}\n", "")


def test_serve_keeps_what_a_tools_script_prints_off_the_protocol(nanochain, tmp_path, monkeypatch):
    (tmp_path / ".agentforge" / "tools").mkdir(parents=True)
    (tmp_path / ".agentforge" / "tools" / "hum.yaml").write_text(
        "Name: Hum\nDescription: Hums.\nScript: noisy_script\nCommand: hum"
    )
    (tmp_path / "noisy_script.py").write_text("print('Loading')\n\ndef hum():\n    return 'mm'\n")
    served = []
    monkeypatch.setattr("nanochain.serve_mcp", lambda tools, **options: served.extend(tools))
    assert nanochain("serve", "--tools", tmp_path) == (0, "", "Loading\n")
    assert [tool.name for tool in served] == ["Hum"]
