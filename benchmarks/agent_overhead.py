"""Agent overhead and summary speed beside the peers, against a loopback endpoint. It needs no data."""

import argparse
import compileall
import statistics
import subprocess
import sys
from pathlib import Path

from agent_contenders import AGENTS
from endpoint import running_endpoint
from report import Row, report

import nanochain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--peers", required=True, help="a Python with peers/agents.txt installed")
    peers = parser.parse_args().peers
    compileall.compile_dir(Path(nanochain.__file__).parent, quiet=1)  # as pip did for the peers

    def measure(libraries, work: str, url: str, rounds: int = 1) -> dict[str, float]:
        figures = {library: [] for library in libraries}
        for library in [*libraries] * rounds:
            python = sys.executable if library.startswith("nanochain") else peers
            command = [python, Path(__file__).with_name("agent_contenders.py"), library, work, url]
            figures[library].append(float(subprocess.check_output(command, text=True).split()[-1]))
        print(work, figures, file=sys.stderr)
        return {library: statistics.median(each) for library, each in figures.items()}

    with running_endpoint() as url:
        step = measure(AGENTS, "step", f"{url}/0/v1", rounds=7)
        first = measure(AGENTS, "first_run", f"{url}/0/v1", rounds=5)
        many = measure(AGENTS, "concurrent", f"{url}/100/v1")
        summary = measure(["nanochain", "LlamaIndex", "LlamaIndex at 8"], "summary", f"{url}/500/v1")

    def seconds(figure: float) -> str:
        return f"{figure:.2f} s"

    report(
        [
            row("Agent: CPU per step, 10 tools", step, 2.5, lambda figure: f"{figure * 1000:.2f} ms"),
            row("Agent: new process to first finished run, CPU", first, 1.3, seconds),
            row("The same", first, 2.5, seconds, "LangChain"),
            row("Agent: 200 async runs at once, 100 ms a reply", many, 2, lambda figure: f"{200 / figure:.0f} runs/s"),
            row("Summary of 300,000 words, 500 ms a reply", summary, 2, seconds, "LlamaIndex"),
            row("The same, both 8 requests at a time", summary, 1, seconds, "LlamaIndex at 8"),
        ]
    )


def row(work: str, figures: dict[str, float], target: float, shown, peer: str = "") -> Row:
    """Ours beside the named peer, or else the best."""
    peer = peer or min(figures.keys() - {"nanochain"}, key=figures.get)
    speedup = figures[peer] / figures["nanochain"]
    beside = f"{peer}: {shown(figures[peer])}"
    return Row(work, shown(figures["nanochain"]), f"{target}x", speedup >= target, beside, speedup)


if __name__ == "__main__":
    main()
