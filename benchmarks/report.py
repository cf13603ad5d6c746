"""The one shape in which every benchmark gives its results."""

import json
import os
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path


@dataclass
class Row:
    work: str
    ours: str  # with its unit, such as "12.1 s"
    _: KW_ONLY
    peer: str = ""  # its name and figure, such as "LangChain: 81 s"
    speedup: float | None = None  # the peer's time over ours, from the same run


def table(rows: list[Row]) -> str:
    lines = ["| Work | nanochain | Beside | Ratio |", "|---|---|---|---|"]
    for row in rows:
        ratio = f"{row.speedup:.{1 if row.speedup >= 0.1 else 2}f}x" if row.speedup else ""
        lines.append(f"| {row.work} | {row.ours} | {row.peer} | {ratio} |")
    return "\n".join(lines)


def report(rows: list[Row]) -> None:
    """Print the rows, and hand them to run_all.py if it started this script."""
    print(table(rows))
    if path := os.environ.get("BENCHMARK_ROWS"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(asdict(row), default=bool) + "\n" for row in rows)
