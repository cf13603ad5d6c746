"""Reading Word, Excel, PowerPoint and HTML files beside markitdown.

python benchmarks/formats.py DATA [--peers PYTHON]

Each reader is timed in a new process, after one read that warms it up. nanochain's time is that of load_documents,
with the round trip to its worker process. The small files are real ones from DATA. The large ones are generated.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

SMALL_FILES = {"Word": "test.docx", "Excel": "test.xlsx", "PowerPoint": "test.pptx", "HTML": "test_blog.html"}
HEADER = ["Order", "Customer", "Town", "Item", "Quantity", "Price"]
WORDS = "the order was sent to our shop in May and each part of it is checked before we pay for any repair".split()  # noqa: SIM905
SECONDS_PER_FILE = 1


def sentence(generator):
    return " ".join(generator.choices(WORDS, k=18)).capitalize() + "."


def paragraph(generator):
    return " ".join(sentence(generator) for _ in range(4))


def orders(generator, count):
    """A header and rows of text and figures."""
    yield HEADER
    for number in range(count):
        customer = f"Customer {generator.randrange(5000)}"
        town = generator.choice(["Hull", "Leeds", "Zürich", "York"])
        item = " ".join(generator.choices(WORDS, k=3))
        yield [10_000 + number, customer, town, item, generator.randrange(1, 90), generator.randrange(99_999) / 100]


def fill_table(table, generator):
    for row, values in zip(table.rows, orders(generator, len(table.rows) - 1), strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = str(value)


def write_word(path, generator):
    import docx

    document = docx.Document()
    for number in range(100):
        document.add_heading(f"Section {number}")
        for _ in range(6):
            document.add_paragraph(paragraph(generator)).add_run(sentence(generator)).bold = True
        for _ in range(3):
            document.add_paragraph(sentence(generator), style="List Number")
        fill_table(document.add_table(6, len(HEADER)), generator)
    document.save(path)


def write_workbook(path, generator):
    import openpyxl

    book = openpyxl.Workbook()
    for row in orders(generator, 10_000):
        book.active.append(row)
    book.save(path)


def write_deck(path, generator):
    import pptx

    deck = pptx.Presentation()
    for number in range(200):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = f"Slide {number}"
        slide.placeholders[1].text = "\n".join(sentence(generator) for _ in range(5))
        slide.notes_slide.notes_text_frame.text = paragraph(generator)
        if number % 5 == 0:
            fill_table(slide.shapes.add_table(6, len(HEADER), 0, 5_000_000, 9_000_000, 1_500_000).table, generator)
    deck.save(path)


def write_page(path, generator):
    parts = ["<!doctype html><meta charset=utf-8><title>Orders</title>"]
    for number in range(300):
        parts.append(f"<h2>Section {number}</h2>")
        parts += [f"<p>{paragraph(generator)} <a href='#top'>{sentence(generator)}</a></p>" for _ in range(6)]
        parts += ["<ol>", *(f"<li>{sentence(generator)}</li>" for _ in range(3)), "</ol><table>"]
        for row in orders(generator, 5):
            parts += ["<tr>", *(f"<td>{value}</td>" for value in row), "</tr>"]
        parts.append("</table>")
    path.write_text("\n".join(parts), encoding="utf-8")


LARGE_FILES = {
    "Word, 100 sections with tables": ("large.docx", write_word),
    "Excel, 10,000 rows": ("large.xlsx", write_workbook),
    "PowerPoint, 200 slides": ("large.pptx", write_deck),
    "HTML, 300 sections with tables": ("large.html", write_page),
}


def read_with_nanochain(path):
    from nanochain import load_documents

    [document] = load_documents(path)
    return document.text


def reader(name):
    if name == "nanochain":
        return read_with_nanochain
    from markitdown import MarkItDown

    converter = MarkItDown(enable_plugins=False)
    return lambda path: converter.convert_local(path).markdown


def measure_times(name, paths):
    """The best time of at least three reads of each file."""
    read = reader(name)
    best = []
    for path in paths:
        if not read(path):
            raise SystemExit(f"{name} found no text in {path}.")
        times = []
        while len(times) < 3 or sum(times) < SECONDS_PER_FILE:
            started = time.perf_counter()
            read(path)
            times.append(time.perf_counter() - started)
        best.append(min(times))
    return best


def in_new_process(python, measure, paths):
    command = [python, __file__, "unused", "--measure", measure, *map(str, paths)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"}))


def compare(data, scratch, peers):
    from report import Row

    files = {f"{kind}, a small real file": data / "office" / "files" / name for kind, name in SMALL_FILES.items()}
    for label, (name, write) in LARGE_FILES.items():
        files[label] = scratch / name
        write(files[label], random.Random(0))
    ours = in_new_process(sys.executable, "nanochain", files.values())
    row = Row(f"Reading {len(files)} Word, Excel, PowerPoint and HTML files", f"{sum(ours) * 1000:.0f} ms")
    if peers:
        theirs = in_new_process(peers, "markitdown", files.values())
        lead, label = min((their / our, label) for label, our, their in zip(files, ours, theirs, strict=True))
        row.peer = f"markitdown: {sum(theirs) * 1000:.0f} ms. The smallest lead is {lead:.1f}x ({label})."
        row.speedup = sum(theirs) / sum(ours)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="the Python of an environment made from peers/formats.txt")
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        warnings.simplefilter("ignore")
        name, *paths = options.measure
        print(json.dumps(measure_times(name, paths)))
        return
    from report import report

    with tempfile.TemporaryDirectory() as scratch:
        report([compare(options.data, Path(scratch), options.peers)])


if __name__ == "__main__":
    main()
