import runpy
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.support.openai_server import call

EXAMPLES = Path(__file__).parents[1] / "examples"


def echo(body):
    return body["messages"][-1]["content"]


def test_an_agent_over_300_tools(server, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["many_tools.py"])
    server.reply(call("cellar_humidity"), echo)
    assert len(runpy.run_path(EXAMPLES / "many_tools.py")["toolbox"]) == 300
    offered = [tool["function"]["name"] for tool in server.requests[0]["tools"]]
    assert "cellar_humidity" in offered and len(offered) == 6
    assert capsys.readouterr().out.endswith("Final Answer: 62%\n")


def test_the_notebook_runs_in_a_real_kernel(server):
    server.reply("Five <years> [1].", "Two years [1].", "Keep it [1].", call("stock", item="helmet"), echo)
    notebook = nbformat.read(EXAMPLES / "questions.ipynb", 4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": EXAMPLES}}).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    page = outputs[0][-1].data["text/html"]
    assert "Five &lt;years&gt;" in page and "warranty.md" in page
    assert "".join(each.text for each in outputs[-1]).endswith("Final Answer: 3\n")
