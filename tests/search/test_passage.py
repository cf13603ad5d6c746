"""What a passage says of its place, and what a model and a client are shown of it."""

import json
import random
from dataclasses import asdict, replace
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image
from pydantic_core import to_json

import nanochain as nc
from nanochain.search.passage import Passages
from nanochain.testing import FakeEmbedder, FakeModel, call

HANDBOOK = Path(__file__).parents[2] / "examples/documents/handbook.pdf"


def synced(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.sync(folder)
    return index


def filler(word, count=40):
    return "".join(f"Sentence {n} about {word} says very little.\n" for n in range(count))


def test_no_form_of_a_passage_holds_its_folders_path(tmp_path):
    index = synced(tmp_path, {"a.txt": "Otters swim."})
    [passage] = index.search("otters")
    assert passage.id == f"{tmp_path}//a.txt"
    model = FakeModel([call("search_documents", query="otters"), "They swim [1]."])
    run = nc.ReActAgent(tools=index.as_tools(), model=model).solve("Do otters swim?")
    forms = [json.dumps(passage.to_dict()), repr(passage), asdict(passage), to_json([passage]), run.to_json()]
    assert str(tmp_path) not in str([*forms, model.requests])
    assert nc.Passage(**json.loads(json.dumps(passage.to_dict()))) == passage
    assert nc.Passage("x", "a.txt", id="s3://bucket/docs//a.txt").to_dict()["id"] == "a.txt"
    assert nc.Passage("x", "x", id="terms").to_dict()["id"] == "terms"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_lines_and_headings_are_those_of_the_file(tmp_path, line_end):
    text = f"\n# Pets\n\n{filler('cats')}\n```\n# a comment\n```\n\nParrots\n-------\n\n{filler('birds')}Ziggy talks.\n"
    index = synced(tmp_path, {"a.md": text.replace("\n", line_end), "b.py": text})
    lines = text.split("\n")
    for passage in index.search("sentence cats birds Ziggy", 50):
        assert "\n".join(lines[passage.lines[0] - 1 : passage.lines[1]]).strip() == passage.text
    found = {passage.source: passage for passage in reversed(index.search("Ziggy talks"))}
    first, last = found["a.md"].lines
    assert found["a.md"].place == f'a.md, lines {first}-{last}, under "Parrots"'
    assert found["b.py"].heading is None
    assert "a comment" not in {passage.heading for passage in index.search("cats comment", 50)}


def test_a_short_file_is_cited_by_its_name_and_source_code_by_its_lines(tmp_path):
    index = synced(tmp_path, {"a.md": "# Otters\n\nThey swim.", "b.py": "def otters():\n    pass\n"})
    assert {passage.place for passage in index.search("otters")} == {"a.md", "b.py, lines 1-2"}


def test_quotes_move_the_place_to_where_they_are():
    context = "Intro.\n# Fees\nIt costs 5.\n# Returns\nWithin 30 days.\n# Hours\nNine to five."
    passage = nc.Passage("Within 30 days.", "a.md", context=context, heading="Returns", lines=(15, 15))
    assert passage.with_quotes(["It costs 5."]).place == 'a.md, lines 13-15, under "Fees"'
    assert passage.with_quotes(["Nine to five."]).place == 'a.md, lines 15-17, under "Hours"'
    assert passage.with_quotes(["Intro."]).place == "a.md, lines 11-15"
    assert passage.with_quotes(["Within 30 days."]).place == 'a.md, line 15, under "Returns"'


def test_a_passage_names_its_sheet_and_stays_on_it():
    rows = "".join(f"Region: R{n} | Sales: {n}\n" for n in range(200))
    text = f"# Targets\n\nRegion: North | Goal: 5\n\n# Actuals\n\n{rows}"
    index = nc.vectorIndex([("plan.xlsx", text)], embedder=FakeEmbedder())
    deep, top = index.search("R150", 1), index.search("goal", 1)
    assert (deep[0].sheet, top[0].sheet) == ("Actuals", "Targets")
    assert "from plan.xlsx, sheet Actuals" in deep.for_model()
    assert "Sales" not in top[0].context


def test_a_page_is_drawn_with_its_quotes_while_the_file_is_unchanged(tmp_path):
    index = synced(tmp_path, {"h.pdf": HANDBOOK.read_bytes(), "a.txt": "Otters swim."})
    page = index.read_page("h.pdf", 2)
    plain, marked = (Image.open(BytesIO(each.image())) for each in (page, page.with_quotes([page.text[:60]])))
    assert plain.size == marked.size
    assert plain.convert("RGB").tobytes() != marked.convert("RGB").tobytes()
    with pytest.raises(nc.InputError, match="neither a PDF nor an image"):
        index.read_page("a.txt").image()
    (tmp_path / "h.pdf").write_bytes(b"changed")
    with pytest.raises(nc.InputError, match="has changed"):
        page.image()


def test_a_notebook_shows_the_context_with_its_quotes_marked():
    passage = nc.Passage("b", "a.txt", context="a <i> b & c", quotes=["<i> b"])
    assert "a <mark>&lt;i&gt; b</mark> &amp; c" in passage._repr_html_()


def statement(years):
    rows = [f"Cost {n} | {n}1 | {n}2" if n % 9 else "Other costs:" for n in range(1, 80)]
    return "\n".join([f"(in millions) | {years}", *rows])


def test_shortening_keeps_the_header_of_the_passages_own_table_and_marks_the_cuts():
    page = "\n".join(["Annual report", filler("x", 9), statement("2020 | 2019"), "Next", statement("2024 | 2023")])
    page = page.replace("Cost 70 | 701", "Rent | 5", 2).replace("Rent | 5", "Cost 70 | 701", 1)
    text = Passages([nc.Passage("Rent | 5 | 702", "a.pdf", 1, context=page)]).for_model(max_chars=500)
    assert "Annual report" in text
    assert "(in millions) | 2024 | 2023\n[…]\n" in text
    assert "2020" not in text
    assert "Rent | 5 | 702" in text


def test_shortening_keeps_the_rows_of_an_earlier_table_under_their_own_header():
    page = "\n".join(["Annual report", filler("x", 9), statement("2020 | 2019"), "Costs fell in all.", "The end."])
    text = Passages([nc.Passage("Costs fell in all.", "a.pdf", 1, context=page)]).for_model(max_chars=1200)
    assert len(text) > 1100
    assert "2020 | 2019\n[…]\n" in text


def test_a_long_tables_header_is_in_the_context_of_its_last_rows():
    table = "| Part | Price |\n|---|---|\n" + "".join(f"| P{n} | {n} |\n" for n in range(2000))
    [passage] = nc.vectorIndex([("a.md", table)], embedder=FakeEmbedder()).search("P1999", 1)
    assert passage.context.startswith("| Part | Price |\n|---|---|\n[…]\n")


def test_any_shortening_fits_its_room_and_keeps_the_text_in_the_context():
    chance = random.Random(0)
    page = "\n".join(["Title", filler("x", 9), statement("2020 | 2019"), filler("y", 9), statement("2024 | 2023")])
    for _ in range(300):
        start, chars = chance.randrange(len(page) - 600), chance.randrange(100, 3000)
        passage = nc.Passage(page[start : start + chance.randrange(50, 600)], "a.pdf", 1, context=page)
        shown = []
        assert len(Passages([passage], query="cost 40").for_model(shown, chars)) <= chars
        assert shown[0].text in shown[0].context


def test_a_sentence_that_runs_on_is_marked():
    pages = ["The fee is due unless the\n7", "buyer objects. That is all."]
    index = nc.vectorIndex([nc.Document.from_pages("a.pdf", pages)], embedder=FakeEmbedder())
    assert index.search("fee due", 1).for_model().endswith("7 […]")
    assert index.search("buyer objects", 1).for_model().endswith("That is all.")


def test_a_preview_shows_the_words_that_matched():
    passage = nc.Passage(f"Annual report\n{filler('x', 8)}Otters hold hands. {filler('y', 3)}", "a.pdf", 2)
    text = Passages([nc.Passage("Otters.", "a.pdf", 1), passage], limit=1, query="otter hands").for_model()
    assert "Otters hold hands." in text.partition("- a.pdf, page 2: ")[2]


def test_a_documents_own_references_do_not_look_like_marks():
    passage = nc.Passage("As in [3], [4, 5] and this.[6][7] But row[2], x = [1].", "a.pdf")
    assert Passages([passage]).for_model().endswith("As in ⟦3⟧, ⟦4, 5⟧ and this.⟦6⟧⟦7⟧ But row[2], x = [1].")
    assert Passages([replace(passage, source="a.py")]).for_model().endswith(passage.text)
