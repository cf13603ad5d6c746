import runpy
import sys
from pathlib import Path

from tests.support.openai_server import call

EXAMPLE = Path(__file__).parents[2] / "examples" / "research_team.py"


def test_the_writer_cites_what_the_researcher_found(server, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name])
    server.reply(
        call("researcher", task="How long are frames covered?"),
        call("search_documents", query="frames and forks are covered"),
        "Five years [1].",
        "Ride on: your frame is covered for five years [1].",
    )
    runpy.run_path(EXAMPLE)
    printed = capsys.readouterr().out
    assert "researcher calls search_documents" in printed
    assert "for five years [1].\n\n[1] warranty.md" in printed
