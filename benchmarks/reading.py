"""Reading PDFs, each run in a new process: speed beside bare PDFium and LangChain's loaders, and fidelity.

python benchmarks/reading.py DATA [--peers PYTHON]    (peers: benchmarks/peers/search.txt)
"""

import argparse
import os
import re
import subprocess
import sys
import time
import unicodedata
from pathlib import Path
from statistics import mean

from report import Row, report

ROUNDS = 3
NANOCHAIN = """
import sys, nanochain
for document in nanochain.load_documents(sys.argv[1], ocr=False):
    pass
"""
BARE_PDFIUM = """
import pathlib, sys, pypdfium2
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.pdf")):
    with pypdfium2.PdfDocument(path) as pdf:
        for page in pdf:
            page.get_textpage().get_text_range()
            page.close()
"""
LANGCHAIN = """
import pathlib, sys
from langchain_community.document_loaders import PyMuPDFLoader
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.pdf")):
    PyMuPDFLoader(str(path)).load()
"""


def seconds(python, program, folder):
    quiet = {"LANGSMITH_TRACING": "false", "ORT_DISABLE_TELEMETRY": "1"}
    started = time.perf_counter()
    subprocess.check_call([python, "-W", "ignore", "-c", program, folder], env=os.environ | quiet)
    return time.perf_counter() - started


def speed(work, folder, peer_python):
    """A row for each peer, from the best of a few rounds in which the contenders take turns."""
    contenders = {"nanochain": (sys.executable, NANOCHAIN), "Bare PDFium, one process": (sys.executable, BARE_PDFIUM)}
    if peer_python:
        contenders["LangChain's PyMuPDFLoader"] = (peer_python, LANGCHAIN)
    times = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, (python, program) in contenders.items():
            times[name].append(seconds(python, program, folder))
    ours = min(times.pop("nanochain"))
    return [
        Row(work, f"{ours:.2f} s", peer=f"{name}: {min(took):.2f} s", speedup=min(took) / ours)
        for name, took in times.items()
    ]


def trigrams(text):
    words = re.findall(r"\w+", unicodedata.normalize("NFKC", text).lower())
    return list(zip(words, words[1:], words[2:], strict=False))


def recall(text, truth):
    """The share of the word trigrams in the true text's paragraphs that were read."""
    found = set(trigrams(text))
    return mean(trigram in found for block in truth.split("\n\n") for trigram in trigrams(block))


def fidelity(work, paths):
    import pypdfium2

    from nanochain import load_documents

    ours = []
    theirs = []
    for path in paths:
        truth = path.with_suffix(".txt").read_text(encoding="utf-8")
        [document] = load_documents(path, ocr=False)
        ours.append(recall(document.text, truth))
        with pypdfium2.PdfDocument(path) as pdf:
            text = "\n".join(page.get_textpage().get_text_range() for page in pdf)
        theirs.append(recall(text.replace("\ufffe", ""), truth))  # PDFium's mark for a hyphen at a line's end
    return Row(work, f"{mean(ours):.4f}", peer=f"Bare PDFium: {mean(theirs):.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="the Python of an environment made from peers/search.txt")
    options = parser.parse_args()
    truth = options.data / "pdf/truth"
    rows = speed(
        "Reading 4,088 pages of filings, tables included", options.data / "answers/filings/files", options.peers
    )
    rows += speed("Reading 319 pages of filings, tables included", options.data / "pdf/speed", options.peers)
    rows.append(fidelity("Trigram recall on 17 papers", sorted(truth.glob("jose.*.pdf"))))
    rows.append(fidelity("Trigram recall on a mathematics book", [truth / "geotopo.pdf"]))
    report(rows)


if __name__ == "__main__":
    main()
