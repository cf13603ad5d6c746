"""Splitting 10 MB into chunks of 1,000 characters, beside LangChain, chonkie and semchunk.

python benchmarks/splitting.py DATA [--peers PYTHON]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE = 1000
LENGTH = 10_000_000
PEERS = ("LangChain", "chonkie", "semchunk")


def splitter(name):
    if name == "LangChain":
        from langchain_text_splitters import RecursiveCharacterTextSplitter

        return RecursiveCharacterTextSplitter(chunk_size=SIZE, chunk_overlap=0).split_text
    if name == "chonkie":
        from chonkie import RecursiveChunker

        return RecursiveChunker(tokenizer="character", chunk_size=SIZE).chunk
    if name == "semchunk":
        import semchunk

        return semchunk.chunkerify(len, SIZE, memoize=False)
    from nanochain import split_text

    return lambda text: split_text(text, SIZE)


def measure(name, path):
    """The best CPU time of five runs, and the number of chunks."""
    split, text = splitter(name), Path(path).read_text(encoding="utf-8")
    times = []
    for _ in range(5):
        started = time.process_time()
        count = len(split(text))
        times.append(time.process_time() - started)
    return min(times), count


def in_new_process(python, name, path):
    quiet = {"LANGSMITH_TRACING": "false", "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
    command = [python, __file__, str(path), "--measure", name]
    return json.loads(subprocess.check_output(command, env=os.environ | quiet))


def compare(label, folder, peers):
    from report import Row

    from nanochain import load_documents

    text = "\n\n".join(document.text for document in load_documents(folder))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "text.txt")
        path.write_text((text * (LENGTH // len(text) + 1))[:LENGTH], encoding="utf-8")
        pythons = {"nanochain": sys.executable} | dict.fromkeys(PEERS if peers else (), peers)
        rounds = [{name: in_new_process(python, name, path) for name, python in pythons.items()} for _ in range(3)]
    theirs = {name: min(each[name] for each in rounds) for name in pythons}
    ours, count = theirs.pop("nanochain")
    row = Row(f"1,000-character chunks of 10 MB of {label}", f"{ours * 1000:.0f} ms, {count:,} chunks")
    if theirs:
        row.peer = "; ".join(f"{name}: {took * 1000:.0f} ms, {made:,}" for name, (took, made) in theirs.items())
        row.speedup = min(took for took, _ in theirs.values()) / ours
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="the Python of an environment made from peers/splitting.txt")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.data)))
        return
    from report import report

    report([compare("PDF text", options.data / "pdf" / "speed", options.peers)])


if __name__ == "__main__":
    main()
