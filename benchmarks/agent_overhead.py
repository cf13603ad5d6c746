"""The agent's CPU beside the peers', and how it grows with a run's length. It needs no data."""

import argparse
import compileall
from pathlib import Path

from agent_contenders import AGENTS, compare, growth, measure, steps
from endpoint import running_endpoint
from report import Row, report

import nanochain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--peers", required=True, help="a Python with peers/agents.txt installed")
    peers = parser.parse_args().peers
    compileall.compile_dir(Path(nanochain.__file__).parent, quiet=1)  # as pip did for the peers

    with running_endpoint() as url:
        cpu = measure(AGENTS, steps, f"{url}/0/v1", peers, rounds=3)
        grown = measure(["nanochain"], growth, f"{url}/0/v1", peers, rounds=3)

    def growth_row(work: str, large: str, small: str) -> Row:
        seconds = grown[large]["nanochain"]
        return Row(work, f"{seconds:.2f} s, {seconds / grown[small]['nanochain']:.1f} times that of {small}")

    report(
        [
            compare("Agent: CPU per step, 10 tools", cpu["step"], lambda seconds: f"{seconds * 1000:.2f} ms"),
            compare("Agent: new process to first finished run, CPU", cpu["first_run"], "{:.2f} s".format),
            compare("The same", cpu["first_run"], "{:.2f} s".format, "LangChain"),
            growth_row("Agent: a run of 1,000 steps, CPU", "1000 steps", "100 steps"),
            growth_row("Agent: adding 2,000 tools one by one, CPU", "2000 tools", "200 tools"),
        ]
    )


if __name__ == "__main__":
    main()
