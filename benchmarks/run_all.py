"""Run every benchmark beside its peers, and rewrite the tables in docs/benchmarks.md.

    python benchmarks/run_all.py DATA [NAME ...]

With names, only those scripts run and the other rows stay. Peers are installed, once, under --environments.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from report import Row, table

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
PEERS = {  # script: its file in peers/
    "first_answer": "search",
    "tables": None,
    "extract": "search",
    "answers": None,
    "retrieval": "search",
    "formats": "formats",
    "splitting": "splitting",
    "query": None,
    "stores": "stores",
    "batch": "agents",
    "agent": "agents",
    "server": "agents",
    "openapi": "openapi",
    "toolbox": None,
    "recall": None,
    "quests": "quests",
}
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "ANONYMIZED_TELEMETRY": "False", "LANGSMITH_TRACING": "false"}


def peer_python(name: str, environments: Path) -> Path:
    python = environments / name / "bin" / "python"
    installed = environments / name / "installed"
    if not installed.exists():
        venv.create(environments / name, with_pip=True)
        subprocess.check_call([python, "-m", "pip", "install", "-q", "-r", HERE / "peers" / f"{name}.txt"])
        installed.touch()
    return python


def run(script: str, data: Path, environments: Path) -> list[Row]:
    peers = []
    if PEERS[script]:
        peers = ["--peers", peer_python(PEERS[script], environments)]
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.jsonl")
        variables = os.environ | QUIET | {"BENCHMARK_ROWS": str(rows)}
        subprocess.check_call([sys.executable, HERE / f"{script}.py", data, *peers], env=variables)
        return [Row(**json.loads(line)) for line in rows.read_text(encoding="utf-8").splitlines()]


def section(page: str, script: str) -> re.Match:
    return re.search(rf"<!-- {script} -->\n(.*?)<!-- end -->", page, re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(PEERS))
    parser.add_argument("--environments", type=Path, default=Path(tempfile.gettempdir(), "nanochain-peers"))
    options = parser.parse_args()
    for script in options.names:
        rows = run(script, options.data, options.environments)
        page = PAGE.read_text(encoding="utf-8")
        start, end = section(page, script).span(1)
        PAGE.write_text(f"{page[:start]}{table(rows)}\n{page[end:]}", encoding="utf-8")


if __name__ == "__main__":
    main()
