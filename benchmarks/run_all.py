"""Run every benchmark beside its peers, and rewrite the table and chart in docs/benchmarks.md.

    python benchmarks/run_all.py DATA [NAME ...]

With names, only those scripts run and the other rows stay. Peers are installed, once, under --environments.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import venv
from html import escape
from pathlib import Path

from report import Row, table

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
PEERS = {  # script: its file in peers/
    "indexing": "search",
    "splitting": "splitting",
    "retrieval": "search",
    "query": None,
    "agent_overhead": "agents",
    "recall": None,
    "openapi": "openapi",
    "toolbox": None,
    "stores": "stores",
    "quests": "quests",
    "scale": None,
}
CHARTED = {  # a bar's label: its script, and how its row begins. Of several such rows, the worst is drawn.
    "PDFs to a searchable index": ("indexing", "319"),
    "Splitting prose": ("splitting", "1,000-character chunks of 10 MB of prose"),
    "Splitting PDF text": ("splitting", "1,000-character chunks of 10 MB of PDF"),
    "Agent: CPU per step": ("agent_overhead", "Agent: CPU"),
    "Agent: first run in a new process": ("agent_overhead", "Agent: new"),
    "Agent: 200 runs at once": ("agent_overhead", "Agent: 200"),
    "Summary, at the same concurrency": ("agent_overhead", "The same, both"),
    "Loading OpenAPI specs": ("openapi", "OpenAPI: 10"),
    "Quest turns, 1,000 players": ("quests", "Quest: 1,000"),
}
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "ANONYMIZED_TELEMETRY": "False", "LANGSMITH_TRACING": "false"}


def peer_python(name: str, environments: Path) -> Path:
    python = environments / name / "bin" / "python"
    if not (installed := environments / name / "installed").exists():
        venv.create(environments / name, with_pip=True)
        subprocess.check_call([python, "-m", "pip", "install", "-q", "-r", HERE / "peers" / f"{name}.txt"])
        installed.touch()
    return python


def run(script: str, data: Path, environments: Path) -> list[Row]:
    peers = ["--peers", peer_python(name, environments)] if (name := PEERS[script]) else []
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.jsonl")
        variables = os.environ | QUIET | {"BENCHMARK_ROWS": str(rows)}
        subprocess.check_call([sys.executable, HERE / f"{script}.py", data, *peers], env=variables)
        return [Row(**json.loads(line)) for line in rows.read_text(encoding="utf-8").splitlines()]


def chart(page: str) -> str:
    """A bar for each headline ratio in the page's tables, on a logarithmic scale."""
    left, per_doubling, height = 300, 90, 28 * len(CHARTED) + 60
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for number, (label, (script, beginning)) in enumerate(CHARTED.items()):
        rows = [line for line in section(page, script)[1].splitlines() if line.startswith(f"| {beginning}")]
        ratio, y = min(float(row.split("|")[4].strip(" x")) for row in rows), 28 * number + 12
        width = max(per_doubling * math.log2(ratio), 1)
        parts.append(f'<text x="{left - 10}" y="{y + 14}" text-anchor="end">{escape(label)}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="20" fill="#2b6cb0"/>')
        parts.append(f'<text x="{left + width + 6:.0f}" y="{y + 14}">{ratio}x</text>')
    for power in range(5):
        parts.append(
            f'<text x="{left + per_doubling * power}" y="{height - 30}" text-anchor="middle">{2**power}x</text>'
        )
    parts.append(f'<text x="{left}" y="{height - 10}">Times faster than the best peer</text>')
    size = f'width="740" height="{height}" font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>'
    return "\n".join([opening, *parts, "</svg>\n"])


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
        start, end = section(page := PAGE.read_text(encoding="utf-8"), script).span(1)
        PAGE.write_text(f"{page[:start]}{table(rows)}\n{page[end:]}", encoding="utf-8")
    PAGE.with_suffix(".svg").write_text(chart(PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
