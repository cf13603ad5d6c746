"""A total from a large CSV file through `nc.ask`, beside pandas. Each figure is a new process. It needs no data."""

import argparse
import compileall
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import Row, report

import nanochain

ROUNDS = 3

# The model is a script, so that only our own work is timed. The totals come from the tool's result.
OURS = """
import sys
import nanochain as nc
from nanochain.testing import FakeModel, call
sql = 'SELECT Region, sum(Amount) FROM "orders.csv" GROUP BY Region'
model = FakeModel([call("query_tables", sql=sql), "See the totals."])
print(nc.ask(sys.argv[2], sys.argv[1], model=model).steps[0].observation)
"""
PANDAS = """
import sys
import pandas
print(pandas.read_csv(sys.argv[1] + "/orders.csv").groupby("Region")["Amount"].sum().to_string())
"""


def write_orders(path: Path, rows: int) -> str:
    """Write the file, and return the North's total."""
    rng = random.Random(1)
    north = 0
    with path.open("w", encoding="utf-8") as file:
        file.write("Order,Date,Customer,Region,Product,Status,Quantity,Amount\n")
        for number in range(rows):
            region, cents = rng.choice(["North", "South", "East", "West"]), rng.randrange(100, 90_000)
            north += cents * (region == "North")
            day = f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
            file.write(
                f"ORD-{number:07},{day},Customer {rng.randrange(50_000)},"
                f"{region},{rng.choice(['Bell', 'Pump', 'Lock', 'Helmet', 'Saddle'])},"
                f"{rng.choice(['paid', 'paid', 'shipped', 'refunded'])},{rng.randint(1, 9)},{cents / 100:.2f}\n"
            )
    return str(north // 100)


def seconds(script: str, folder: Path, question: str, cache: Path, total: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-c", script, str(folder), question]
    output = subprocess.check_output(command, text=True, env=os.environ | {"NANOCHAIN_CACHE": str(cache)})
    elapsed = time.perf_counter() - started
    if script is OURS and f"North | {total}" not in output:
        raise SystemExit(f"The total should be {total}:\n{output}")
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="not used")
    parser.add_argument("--peers", help="not used: pandas runs in this environment")
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_known_args()[0].rows
    compileall.compile_dir(Path(nanochain.__file__).parent, quiet=1)
    first, following, pandas = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder, cache = Path(scratch, "sales"), Path(scratch, "cache")
        folder.mkdir()
        total = write_orders(folder / "orders.csv", rows)
        for _ in range(ROUNDS):
            for kept in ("indexes", "tables"):
                shutil.rmtree(cache / kept, ignore_errors=True)
            pandas.append(seconds(PANDAS, folder, "", cache, total))
            first.append(seconds(OURS, folder, "What is the total amount by region?", cache, total))
            following.append(seconds(OURS, folder, "How much did each region sell in all?", cache, total))
    theirs = statistics.median(pandas)
    times = {f"First total from a CSV of {rows:,} rows": first, "The next question, in a new process": following}
    medians = {work: statistics.median(runs) for work, runs in times.items()}
    peer = f"pandas, read and group: {theirs:.2f} s"
    report([Row(work, f"{ours:.2f} s", peer=peer, speedup=theirs / ours) for work, ours in medians.items()])


if __name__ == "__main__":
    main()
