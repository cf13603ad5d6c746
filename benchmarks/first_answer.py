"""From a new folder of 4,088 PDF pages to the first answer, each run in a new process. Needs Linux.

python benchmarks/first_answer.py DATA [--peers PYTHON]    (peers: benchmarks/peers/search.txt)

The peer takes about five minutes, as it embeds every page.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import mean, median

from harness import QUIET, arguments, langchain_index, peer_model, unpadded_embeddings
from report import Row, report

PEER_CHUNKS = 25  # Of 1,000 characters each, which is as much as nanochain's first request holds.
RUNS = 3


def questions_in(folder):
    return [json.loads(line) for line in Path(folder, "questions.jsonl").read_text(encoding="utf-8").splitlines()]


def nanochain(folder, number):
    import nanochain as nc
    from nanochain.testing import FakeModel

    question = questions_in(folder)[int(number)]["question"]
    assert nc.ask(question, Path(folder, "files"), model=FakeModel(["Yes [1]."])).citations


def pdfium(folder):
    import pypdfium2

    for path in sorted(Path(folder, "files").glob("*.pdf")):
        for page in pypdfium2.PdfDocument(path):
            page.get_textpage().get_text_range()


def langchain(folder, store, model):
    """Print when the first search ended, and how often any chunk of a gold page is among those found."""
    from langchain_community.document_loaders import PyMuPDFLoader

    pages = [page for path in sorted(Path(folder, "files").glob("*.pdf")) for page in PyMuPDFLoader(path).load()]
    index = langchain_index(pages, unpadded_embeddings(model), store)
    questions = questions_in(folder)
    assert index.similarity_search(questions[0]["question"])
    ended = time.time()

    hits = []
    for question in questions:
        chunks = index.similarity_search(question["question"], PEER_CHUNKS)
        places = {(Path(chunk.metadata["source"]).name, chunk.metadata["page"] + 1) for chunk in chunks}
        hits.append(any((question["file"], page) in places for page in question["pages"]))
    print(json.dumps({"ended": ended, "hit_rate": mean(hits)}))


def family_megabytes(process_id):
    """The memory of a process and its workers, with shared pages counted once."""
    total = 0.0
    with suppress(OSError, IndexError):  # It has just ended.
        total += int(Path(f"/proc/{process_id}/smaps_rollup").read_text().partition("Pss:")[2].split()[0]) * 1024 / 1e6
        for children in Path(f"/proc/{process_id}/task").glob("*/children"):
            total += sum(family_megabytes(child) for child in children.read_text().split())
    return total


def measure(python, *job, cache=""):
    """Run a job in a new process. Returns its seconds, its peak memory, and what it printed."""
    command = [python, "-W", "ignore", __file__, "--child", *map(str, job)]
    environment = os.environ | QUIET | {"NANOCHAIN_CACHE": cache}
    started, megabytes = time.time(), 0.0
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        while process.returncode is None:
            megabytes = max(megabytes, family_megabytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=0.25)
    assert process.returncode == 0
    printed = json.loads(output or "{}")
    return printed.get("ended", time.time()) - started, megabytes, printed


def main():
    import nanochain as nc

    options = arguments()
    folder = options.data / "answers" / "filings"
    nc.LocalEmbedder().embed(["fetched before the clock starts"])
    compileall.compile_dir(Path(nc.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        runs = [measure(sys.executable, "nanochain", folder, 0, cache=f"{scratch}/{run}") for run in range(RUNS)]
        first, megabytes = median(run[0] for run in runs), max(run[1] for run in runs)
        later = median(
            measure(sys.executable, "nanochain", folder, n, cache=f"{scratch}/0")[0] for n in range(10, 60, 10)
        )
        bare = median(measure(sys.executable, "pdfium", folder)[0] for _ in range(RUNS))
        os.environ["NANOCHAIN_CACHE"] = f"{scratch}/0"
        hit_rate = nc.evaluate(folder / "files", folder / "questions.jsonl").hit_rate

        work, ours = "New folder to first answer", f"{first:.1f} s, {megabytes:,.0f} MB, gold page {hit_rate:.2f}"
        rows = []
        if options.peers:
            job = ("langchain", folder, f"{scratch}/peer", peer_model(scratch))
            seconds, theirs, printed = measure(options.peers, *job)
            peer = f"LangChain tuned: {seconds:.0f} s, {theirs:,.0f} MB, gold page {printed['hit_rate']:.2f}"
            rows.append(Row(work, ours, peer=peer, speedup=seconds / first))
    reading = f"Bare PDFium, only reading the text: {bare:.1f} s"
    rows.append(Row(work, f"{first:.1f} s", peer=reading, speedup=bare / first))
    rows.append(Row("The next question, in a new process", f"{later:.1f} s", peer=reading, speedup=bare / later))
    report(rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        {"nanochain": nanochain, "pdfium": pdfium, "langchain": langchain}[sys.argv[2]](*sys.argv[3:])
    else:
        main()
