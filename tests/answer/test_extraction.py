import asyncio
import csv
import datetime
import json
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, Field, field_validator

import nanochain as nc
from nanochain.answer.extraction import type_from_fields
from nanochain.testing import FakeEmbedder, FakeModel
from tests.readers.pdfs import make_pdf, saved
from tests.support.openai_server import error

pytestmark = pytest.mark.filterwarnings("ignore::nanochain.NanochainWarning")


class Lease(BaseModel):
    law: str = Field(description="The state whose law governs")
    rent: float = Field(gt=0)


def cells(**fields):
    return json.dumps({name: {"value": value, "quote": quote} for name, (value, quote) in fields.items()})


class Reader:
    """A provider that gives the reply for whichever file a request names."""

    def __init__(self, replies):
        self.replies = replies
        self.asked = []

    def complete(self, request):
        name = request.messages[1].content.split()[1]
        self.asked.append(name)
        if isinstance(self.replies[name], BaseException):
            raise self.replies[name]
        return nc.Reply(nc.Message("assistant", self.replies[name]), usage=nc.Usage(10, 5))


REPLIES = {
    "a.txt": cells(law=("Ohio", "governed by the laws of Ohio"), rent=(1200, "Rent is $1,200")),
    "b.txt": cells(law=(None, None), rent=(90, "The rent is 90 a week")),
}


@pytest.fixture
def leases(tmp_path):
    folder = tmp_path / "leases"
    folder.mkdir()
    (folder / "a.txt").write_text("Lease\n\nRent is $1,200 a month. It is governed by\nthe  laws of Ohio.")
    (folder / "b.txt").write_text("Rent: 90 a week.")
    return folder


def one_row(text, kind, *replies):
    document = text if isinstance(text, nc.Document) else nc.Document("a.txt", text)
    model = FakeModel(replies)
    [row] = nc.extract(nc.vectorIndex([document], embedder=FakeEmbedder()), kind, model=model)
    return row, model


@pytest.mark.parametrize("extract", [nc.extract, lambda *args, **options: asyncio.run(nc.aextract(*args, **options))])
def test_each_file_gives_a_row_whose_quotes_are_checked(leases, extract):
    table = extract(leases, Lease, model=Reader(REPLIES))
    first, second = table
    assert (first.source, first.value, first.unverified, first.error) == (
        "a.txt",
        Lease(law="Ohio", rent=1200),
        [],
        None,
    )
    assert first.citations["law"].quotes == ["governed by\nthe  laws of Ohio"]
    assert (second.value.law, second.value.rent, second.unverified, second.citations) == (None, 90, ["rent"], {})
    assert (table.usage.total_tokens, table.failed) == (30, [])
    assert str(table) == "file   law   rent\na.txt  Ohio  1200.0\nb.txt        90.0 (unverified)"


def test_a_bad_file_or_request_costs_only_its_own_row(leases):
    (leases / "c.pdf").write_bytes(b"%PDF-1.4 broken")
    (leases / "d.txt").write_text("Rent is nothing.")
    (leases / "e.txt").write_text("Rent is -1.")
    replies = {**REPLIES, "d.txt": nc.ModelError("Down."), "e.txt": cells(law=(None, None), rent=(-1, "-1"))}
    table = nc.extract(leases, Lease, model=Reader(replies))
    assert [row.source for row in table.failed] == ["c.pdf", "d.txt", "e.txt"]
    assert [row.value for row in table.failed] == [None] * 3
    assert "greater than 0" in table[4].error
    assert table[4].usage.total_tokens == 45


def test_a_file_whose_new_version_is_unreadable_is_an_error_and_not_its_old_values(leases):
    model = Reader({**REPLIES, "c.pdf": REPLIES["b.txt"]})
    (leases / "c.pdf").write_bytes(saved(make_pdf("The rent is 90 a week.")))
    assert nc.extract(leases, Lease, model=model)[2].citations["rent"].place == "c.pdf, page 1"
    (leases / "c.pdf").write_bytes(b"%PDF-1.4 broken")
    assert [bool(row.error) for row in nc.extract(leases, Lease, model=model)] == [False, False, True]


def test_a_filter_hides_other_files_even_if_they_are_unreadable(leases):
    (leases / "secret.pdf").write_bytes(b"%PDF-1.4 broken")
    table = nc.extract(leases, Lease, model=Reader(REPLIES), where={"source": "a.txt"})
    assert ([row.source for row in table], table.notices) == (["a.txt"], [])


def test_after_an_interrupt_a_rerun_pays_only_for_what_is_new_or_changed(leases, tmp_path):
    def asked(replies):
        reader = Reader(replies)
        nc.extract(leases, Lease, model=nc.ChatModel("m", provider=reader, cache=tmp_path / "cache"), concurrency=1)
        return reader.asked

    with pytest.raises(KeyboardInterrupt):
        asked({**REPLIES, "b.txt": KeyboardInterrupt()})
    assert asked(REPLIES) == ["b.txt"]
    (leases / "a.txt").write_text("Rent is $1,300.")
    assert asked(REPLIES) == ["a.txt"]


def test_a_table_that_is_too_large_to_send_says_so(tmp_path):
    (tmp_path / "rents.csv").write_text("Flat,Rent\n" + "".join(f"{number},90\n" for number in range(6000)))
    table = nc.extract(tmp_path / "rents.csv", Lease, model=FakeModel([cells(rent=(90, "90"))]))
    assert table.notices[0].startswith("rents.csv: Only its first rows were read.")


def long_lease():
    pages = [f"Schedule {number}. The tenant keeps room {number} clean and tidy. " * 20 for number in range(1, 201)]
    pages[136] += "The law of the state of Utah governs this lease."
    pages[59] += "The rent is 700 dollars, payable on the first day of\n\nPage 60"
    pages[60] = "every month. " + pages[60]
    return nc.Document.from_pages("long.pdf", pages)


def test_a_long_file_costs_a_few_pages_and_a_quote_may_run_over_a_page_break():
    reply = cells(
        law=("Utah", "state of Utah governs"), rent=(700, "700 dollars, payable on the first day of every month")
    )
    row, model = one_row(long_lease(), Lease, reply)
    sent = model.requests[0].messages[-1].content
    assert "Utah" in sent and "700 dollars" in sent and "long.pdf" in sent and len(sent) < 10_000
    assert ({name: passage.page for name, passage in row.citations.items()}, row.unverified) == (
        {"law": 137, "rent": 60},
        [],
    )


def test_a_small_context_gets_the_likeliest_pages():
    pages = ["Nothing of note is on this page. " * 50] * 10 + ["Rent is 5."]

    def small(request):
        return cells(rent=(5, "Rent is 5")) if len(request.messages[-1].content) < 6000 else nc.ContextOverflowError()

    row, model = one_row(nc.Document.from_pages("a.pdf", pages), Lease, *[small] * 4)
    assert row.citations["rent"].page == 11
    assert "Rent is 5." in model.requests[-1].messages[-1].content


@pytest.mark.parametrize(("value", "unverified"), [(1200, []), (1.2e6, []), (2100, ["rent"])])
def test_a_number_must_be_the_one_in_its_quote(value, unverified):
    assert one_row("Rent is 1,200.", Lease, cells(rent=(value, "Rent is 1,200")))[0].unverified == unverified


class Party(BaseModel):
    name: str
    town: str

    @field_validator("name", "town", mode="before")
    @classmethod
    def _upper(cls, text):
        return text.upper()


@dataclass
class Deal:
    parties: list[Party]
    signed: Annotated[datetime.date, Field(description="The day of signing")]
    currency: str = "GBP"


class Plain(TypedDict):
    signed: datetime.date


def test_lists_and_nested_types_keep_their_validators_and_may_lack_any_field():
    parties = [{"name": "Ann", "town": "York"}, {"name": "Bob", "town": None}]
    reply = cells(parties=(parties, ["Ann of York", "Bob"]), signed=("2026-03-01", "1 March"), currency=(None, None))
    row, model = one_row("On 1 March, Ann of York sold it to Bob.", Deal, reply)
    ann, bob = row.value.parties
    assert (ann, bob.name, bob.town) == (Party(name="Ann", town="York"), "BOB", None)
    assert (row.value.signed, row.value.currency) == (datetime.date(2026, 3, 1), None)
    assert row.citations["parties"].quotes == ["Ann of York", "Bob"]
    assert "The day of signing" in model.requests[0].messages[0].content
    assert one_row("1 March", Plain, reply)[0].value == {"signed": datetime.date(2026, 3, 1)}


def test_the_csv_opens_in_excel_and_holds_no_formula(tmp_path):
    values = ["=2+2", " @SUM(A1)", "+1", "-cmd", "\t=1", "a;=1", -5, 'Müller, "Söhne"']
    kind = type_from_fields(["source: who sent it", "=total"])
    documents = [nc.Document.from_pages(f"={number}.pdf", ["Cover", "=It says so."]) for number in range(len(values))]
    reader = Reader({f"={n}.pdf": cells(source=(value, "=It says so")) for n, value in enumerate(values)})
    nc.extract(nc.vectorIndex(documents, embedder=FakeEmbedder()), kind, model=reader).to_csv(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    header, *rows = csv.reader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines())
    assert header[:5] == ["source_", "source", "source_page", "source_quote", "'=total"]
    assert rows[0][:4] == ["'=0.pdf", "'=2+2", "2", "'=It says so"]
    assert [row[1] for row in rows[1:]] == ["' @SUM(A1)", "'+1", "'-cmd", "'\t=1", "a;'=1", "-5", 'Müller, "Söhne"']


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": str}, "a pydantic model"),
        ({"model": None}, "needs a chat model"),
        ({"prompt": "Use {context}"}, "not a template"),
        ({"concurrency": 0}, "concurrency"),
        ({"source": "no/such/folder"}, "no file or folder"),
    ],
)
def test_bad_arguments_are_named(leases, arguments, message):
    with pytest.raises(nc.InputError, match=message):
        nc.extract(**{"source": leases, "kind": Lease, "model": FakeModel(), **arguments})


@pytest.mark.parametrize("lines", [[": no name"], ["law", "law: again"]])
def test_each_described_field_needs_a_name_of_its_own(lines):
    with pytest.raises(nc.InputError, match="a name of its own"):
        type_from_fields(lines)


def test_the_invoice_example_reports_a_failure_and_then_asks_only_about_that_file(
    server, tmp_path, monkeypatch, capsys
):
    examples = Path(__file__).parents[2] / "examples"
    main = runpy.run_path(examples / "extract_invoices.py")["main"]
    monkeypatch.chdir(tmp_path)
    invoice = cells(seller=("=2+2", None), total=(696, "Total due (GBP) 696.00"))
    server.default = lambda body: error(400, "No.") if "Rechnung" in str(body) else invoice
    assert main(examples / "invoices") == 1
    assert "lights.html: " in capsys.readouterr().err
    server.default = invoice
    assert main(examples / "invoices") == 0
    assert len(server.requests) == 4
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()[-4:]))
    assert [(row["source"], row["seller"], row["unverified"]) for row in rows] == [
        ("cleaning.md", "'=2+2", "seller; total"),
        ("lights.html", "'=2+2", "seller; total"),
        ("tyres.txt", "'=2+2", "seller"),
    ]


def test_the_invoice_example_invents_no_row_for_a_file_without_text(server, tmp_path, monkeypatch, capsys):
    main = runpy.run_path(Path(__file__).parents[2] / "examples" / "extract_invoices.py")["main"]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").write_text("")
    (tmp_path / "broken.pdf").write_text("Not a PDF.")
    assert (main(tmp_path), server.requests) == (1, [])
    errors = capsys.readouterr().err
    assert "empty.txt" in errors and "broken.pdf" in errors
