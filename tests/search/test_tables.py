"""SQL over the tables of an index, through the tool that a model is given."""

import os
from datetime import date

import openpyxl
import pytest
from openpyxl.styles import Font

import nanochain as nc
from nanochain.errors import ToolError
from nanochain.loading.workers import Limits
from nanochain.search import tables
from nanochain.testing import FakeEmbedder, FakeModel, call
from tests.readers.office_samples import saved, zipped
from tests.support.databases import SERVERS
from tests.support.stores import on, place  # noqa: F401


@pytest.fixture
def index_of(tmp_path):
    """An index of some files. In a CSV file, a slash between spaces ends a row."""

    def index_of(files, embedder=None, **options):
        for name, content in files.items():
            path = tmp_path / "files" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.replace(" / ", "\n").encode())
        index = nc.vectorIndex(embedder=embedder or FakeEmbedder())
        index.sync(tmp_path / "files", **options)
        return index

    return index_of


def query(index, sql, where=None):
    return tables.query_tables(index.list_documents(k=100, where=where), sql)


def rows(index, sql, where=None):
    return [line for line in query(index, sql, where).text.splitlines()[4:] if not line.startswith("Note:")]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    return book


COLUMNS = {
    "german": (["1.200,50", "3,5", "12"], "DECIMAL", ["1200.5", "3.5", "12"]),
    "thousands": (["1,200", "12,345,678", "5"], "BIGINT", ["1200", "12345678", "5"]),
    "dollars": (["$1,200", "-$5.25", "($87)"], "DECIMAL", ["1200", "-5.25", "-87"]),
    "euros": (["1 200,50 €", "3,00 €", "7"], "DECIMAL", ["1200.5", "3", "7"]),
    "swiss": (["CHF 1'200.50", "CHF 4.00", "CHF 2.-"], "DECIMAL", ["1200.5", "4", "NULL"]),
    "indian": (["₹1,20,000", "₹500", "₹12,34,567"], "BIGINT", ["120000", "500", "1234567"]),
    "negative": (["(87)", "−3", "12-"], "BIGINT", ["-87", "-3", "-12"]),
    "percent": (["7.5%", "100%", "-2%"], "DECIMAL", ["7.5", "100", "-2"]),
    "weights": (["2.5 kg", "12 kg", "0"], "DECIMAL", ["2.5", "12", "0"]),
    "science": (["1.5e-7", "2E3", ".5"], "DOUBLE", ["0.00000015", "2000", "0.5"]),
    "missing": (["null", "4", "N/A"], "BIGINT", ["NULL", "4", "NULL"]),
    "postcode": (["12345", "00501", "90210"], "VARCHAR", ["12345", "00501", "90210"]),
    "card": (["4111111111111111", "5500000000000004", "1"], "VARCHAR", ["4111111111111111", "5500000000000004", "1"]),
    "phone": (
        ["+447911123456", "+4930123456", "+33123456789"],
        "VARCHAR",
        ["+447911123456", "+4930123456", "+33123456789"],
    ),
    "codes": (["A-12", "A-13", "A-14"], "VARCHAR", ["A-12", "A-13", "A-14"]),
    "units": (["5 kg", "300 g", "2 t"], "VARCHAR", ["5 kg", "300 g", "2 t"]),
    "country": (["NA", "None", "DE"], "VARCHAR", ["NA", "None", "DE"]),
    "version": (["1.2.10", "1.3.11", "2.1.12"], "VARCHAR", ["1.2.10", "1.3.11", "2.1.12"]),
    "dotted": (["31.01.2026", "1.2.2026", "n/a"], "DATE", ["2026-01-31", "2026-02-01", "NULL"]),
    "american": (["1/31/26", "2/1/26", "12/25/2025"], "DATE", ["2026-01-31", "2026-02-01", "2025-12-25"]),
    "british": (["31/01/2026", "01/02/2026", "2026-03-04"], "DATE", ["2026-01-31", "2026-02-01", "2026-03-04"]),
    "named": (["Jan 5, 2026", "6 February 2026", "07-MAR-26"], "DATE", ["2026-01-05", "2026-02-06", "2026-03-07"]),
    "moments": (
        ["2026-01-05T09:30:00", "1/13/2026 7:05 PM", "2026/1/7"],
        "TIMESTAMP",
        ["2026-01-05 09:30:00", "2026-01-13 19:05:00", "2026-01-07 00:00:00"],
    ),
}


@pytest.mark.usefixtures("in_process")
def test_columns_are_typed_as_a_person_reads_them(index_of):
    lines = ["\t".join(COLUMNS), *("\t".join(cells[row] for cells, _, _ in COLUMNS.values()) for row in range(3))]
    index = index_of({"a.tsv": "\n".join(lines).encode()})
    types = [line.split(" | ")[1].partition("(")[0] for line in rows(index, 'DESCRIBE "a.tsv"')]
    values = zip(*(line.split(" | ") for line in rows(index, 'FROM "a.tsv"')), strict=True)
    found = {name: (kind, list(column)) for name, kind, column in zip(COLUMNS, types, values, strict=False)}
    assert found == {name: (kind, expected) for name, (_, kind, expected) in COLUMNS.items()}


@pytest.mark.parametrize(
    ("content", "total", "note"),
    [
        ("A;B;N / x;2,5;1.200 / y;1;3.000", "4200", None),
        ("A,N / x,1.200 / y,3.000", "4.2", None),
        ("A;N / x;1.200 / y;3.000", "4200", "1.200 is ambiguous"),
        ("A,N / x,0.1 / y,0.2 / z,-0.3", "0", None),
        ("A,N / x,10 / y,see note / z,5", "15", "NULL in 1 cell that did not fit: 'see note'"),
        ("A,N / x,$10 / y,€7 / z,$5", "15", "'€7'"),
        ("A,N / x,7.5% / y,2% / z,1%", "10.5", '"N" is in %'),
        ("N / 12,50 € / 3,20 €", "15.7", '"N" is in €'),
        ("In tonnes /  / A,N / x,1 /  / y,2 / A,N / z,4 /  / Source: the till", "7", "Its title is 'In tonnes'"),
        ("A,N / x,10 / y,5 / Total,15", "15", "Left out 1 row of totals, such as 'Total'"),
        ("A,N / x,10 / y,5 /  / TOTAL:,15 / Average,7.5", "15", "2 rows of totals"),
        ("A,N / Total,15 / x,10 / y,5", "15", "Left out"),
        ("A,N / x,10 / y,5 / Total,17", "15", "Left out"),
        ("Id,A,N / 1,x,10 / 2,y,4 / 3,z,1 / Összesen,,15", "15", "Left out"),
        ("A,B,N / n,x,1 / n,y,2 / n total,,3 / s,x,9 / s total,,9 / Grand Total,,12", "12", "3 rows"),
        ("A,N / Shell,100 / Total,70 / BP,90", "260", "are counted"),
        ("A,N / Shell,100 / BP,90 / Total,70", "260", "are counted"),
        ("A,N / Aldi,100 / Total Wine,70 / Lidl,20", "190", None),
        ("A,N / x,1 / y,2 / z,3", "6", None),
        ("Id,A,N / 1,x,4 / 2,y,5 / 3,,7", "16", None),
        ("A,N / Shell,120 / BP,80 / Total,160", "360", "are counted"),
        ("Who,Loss,N / a,Part,1 / b,Part,2 / c,Total,3 / d,Part,1 / e,Total,9", "16", None),
        ("A,N / North total,3 / x,1 / y,2 / South total,9 / z,4 / w,5", "12", "2 rows of totals"),
        ("A,B,N / n,x,1 / n,y,2 / n Ergebnis,,3 / s,x,9 / s Ergebnis,,9 / Gesamtergebnis,,12", "12", "3 rows"),
        ("A,N / x,10 / y,5 / ** TOTAL **,15", "15", "Left out"),
        ("A,N / x,107 / y,52 / z,14 / Every region,173", "173", "Left out"),
        ("A,N / x,100 / y,200 / z,300 / w,600", "1200", None),
        ("A,N / x,$5 / y,$ - / z,$ - / w,$ -", "5", '"N" is in $'),
        ("Paid,N / Paid,1 / Due,2", "3", None),
        ("A,B,N / x,u,1 / y,v,2 / Di", "3", "'Di' are read as notes"),
        ("Report:,Sales / Shop:,Hull /  / A,N,B / x,1,u / y,2,v", "3", '"a.csv #2"'),
        ("Shop:,Hull / A,N,B / x,1,u / y,2,v", "3", None),
        ("A,N / x,1 / y,2 /  / Town,Staff / Hull,40", "3", '"a.csv #2" (1 row)'),
    ],
)
@pytest.mark.usefixtures("in_process")
def test_a_sum_and_what_is_said_with_it(index_of, content, total, note):
    lines = query(index_of({"a.csv": content}), 'SELECT sum(N) FROM "a.csv"').text.splitlines()
    assert lines[4] == total
    assert note in "".join(lines[5:]) if note else not lines[5:]


def test_an_ambiguous_date_order_is_said_and_not_guessed(index_of):
    index = index_of({"a.csv": "Day,N / 01/02/2026,1 / 03/04/2026,2"})
    assert "ambiguous" in query(index, 'SELECT min(Day) FROM "a.csv"').text
    assert "ambiguous" not in query(index, 'SELECT sum(N) FROM "a.csv"').text
    with pytest.raises(ToolError, match="ambiguous"):
        query(index, 'SELECT month(Day) FROM "a.csv"')


def test_a_cell_that_does_not_fit_can_still_be_selected(index_of):
    index = index_of({"a.csv": "A,N / x,10 / y,see note / z,5"})
    assert rows(index, 'SELECT A, "N (as written)" FROM "a.csv" WHERE N IS NULL') == ["y | see note"]


def test_headings_that_are_missing_repeated_or_odd(index_of):
    index = index_of({'it\'s "a".csv': ',Size,size,"The ""best""" / 1,2,3,4 / 5,6,7,8', "b.csv": "1,2 / 3,4"})
    assert 'column1 | Size | size_3 | The "best"' in query(index, 'FROM "it\'s ""a"".csv"').text
    assert rows(index, 'SELECT sum(column2) FROM "b.csv"') == ["6"]


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.usefixtures("in_process")
def test_sheets_are_tables_and_what_is_hidden_stays_hidden(index_of):
    book = workbook(
        Sales=[
            ["Sales in 2026"],
            [],
            ["Town", "Cost", "Day", "Sum"],
            ["Hull", 7, date(2026, 1, 2), 5],
            ["York", 8, None, 6],
        ],
        Staff=[["Town", "Boss"], ["Hull", "Ann"], ["York", "Bo"]],
        Secret=[["Pay", "Bonus"], [1, 2]],
    )
    book["Secret"].sheet_state = "hidden"
    book["Sales"].column_dimensions["B"].hidden = True
    index = index_of({"q1/plan.xlsx": saved(book)})
    joined = 'FROM "q1/plan.xlsx/Sales" JOIN "q1/plan.xlsx/Staff" USING (Town) ORDER BY Town'
    assert rows(index, joined) == ["Hull | 2026-01-02 | 5 | Ann", "York | NULL | 6 | Bo"]
    assert query(index, 'FROM "q1/plan.xlsx/Sales"').place == "q1/plan.xlsx, sheet Sales"
    with pytest.raises(ToolError, match=r'Choose from: "q1/plan.xlsx/Sales", "q1/plan.xlsx/Staff", files\.'):
        query(index, 'FROM "q1/plan.xlsx/Secret"')
    assert rows(index_of({}, hidden=True), 'SELECT Pay FROM "q1/plan.xlsx/Secret"') == ["1"]


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.usefixtures("in_process")
def test_tables_in_a_zip_file_in_an_old_encoding_or_under_another_name(index_of):
    content = "Größe;N\nklein;1,5\ngroß;2\n".encode("cp1252")
    page = "<table><tr><th>Größe<th>N<tr><td>klein<td>1.5<tr><td>groß<td>2<tr hidden><td>x<td>9</table>"
    index = index_of({"in.zip": zipped({"a.csv": content}), "b.xls": content, "c.xls": page}, encoding="cp1252")
    for name in ("in.zip/a.csv", "b.xls", "c.xls"):
        assert rows(index, f'SELECT max(Größe), sum(N) FROM "{name}"') == ["klein | 3.5"]


def test_the_table_of_files(index_of, tmp_path):
    mail = "From: Ann <a@x.org>\nTo: b@x.org, c@x.org\nDate: Tue, 3 Mar 2026 10:00:00 +0100\nSubject: Bells\n\nHello"
    index = index_of({"a.eml": mail, "b.txt": "Old"})
    os.utime(tmp_path / "files/b.txt", (0, 86_400))
    index.sync(tmp_path / "files")
    found = rows(index, "SELECT source, title, pages, date, sender, recipients FROM files WHERE month(date) = 3")
    assert found == ["a.eml | Bells | 1 | 2026-03-03 09:00:00 | Ann <a@x.org> | b@x.org, c@x.org"]
    assert rows(index, "SELECT source, modified FROM files ORDER BY 2 LIMIT 1") == ["b.txt | 1970-01-02 00:00:00"]


@pytest.mark.usefixtures("in_process")
def test_a_result_names_its_tables_shows_its_sql_and_says_if_it_is_cut(index_of):
    sql = 'WITH twice AS (FROM "a.csv", range(500)) SELECT N FROM twice;'
    passage = query(index_of({"a.csv": "A,N / x,1 / y,2"}), sql)
    assert (passage.source, passage.sql) == ("a.csv", sql)
    assert passage.text.startswith(
        f'SQL: {sql}\nOver "a.csv" (2 rows)\nResult: 1,000 rows, of which only the first 200 are shown.\nN\n'
    )


def test_a_table_is_described_by_its_name_size_and_columns(index_of):
    [passage] = tables.describe_tables(
        index_of({"a.csv": "Item,Price / Bell,$4 / Oil,$3.50", "b.txt": "x"}).list_documents()
    )
    assert passage.text.splitlines() == [
        'Table "a.csv", 2 rows. Columns:',
        "- \"Item\" VARCHAR: 'Bell', 'Oil'",
        '- "Price" DECIMAL in $: 3.5 to 4',
    ]


@pytest.mark.usefixtures("in_process")
def test_only_one_select_runs_and_it_learns_nothing_outside_its_filter(index_of, tmp_path):
    index = index_of({"open/a.csv": "A,N / x,1", "hr/pay.csv": "Name,Pay / Ann,777"})
    assert rows(index, 'SELECT Pay FROM "hr/pay.csv"') == ["777"]
    where = {"folders": {"$contains": "open"}}
    secret, written = tmp_path / "files/hr/pay.csv", tmp_path / "written.csv"
    refused = [
        'FROM "hr/pay.csv"',
        'FROM "open/../hr/pay.csv"',
        f"FROM '{secret}'",
        f"FROM read_csv('{secret}')",
        f"SELECT (SELECT content FROM read_text('{secret}'))",
        f"FROM query('FROM read_csv(''{secret}'')')",
        f"COPY (SELECT 1) TO '{written}'",
        'DROP VIEW "open/a.csv"',
        "SELECT 1; SELECT 2",
        "WITH gone AS (DELETE FROM files RETURNING *) FROM gone",
        "SET enable_external_access = true",
        "PRAGMA database_list",
        "SHOW ALL TABLES",
        "FROM duckdb_settings()",
        "FROM duckdb_views",
        "FROM information_schema.views",
        "SELECT current_setting('temp_directory')",
        "",
    ]
    for sql in refused:
        with pytest.raises(ToolError) as refusal:
            query(index, sql, where)
        message = str(refusal.value).replace(str(secret), "")
        assert "777" not in message
        assert str(tmp_path.parent) not in message
        assert "pay.csv" not in message or "pay.csv" in sql
    assert not written.exists()
    assert rows(index, "SELECT source FROM files", where) == ["open/a.csv"]
    shadowed = "FROM (WITH duckdb_views AS (SELECT 1) FROM duckdb_views), duckdb_views"
    assert "Result: 0 rows" in query(index, shadowed, where).text


def test_a_query_is_held_to_limits_of_time_and_memory(index_of, monkeypatch):
    index = index_of({"a.csv": "A,N / x,1"})
    with pytest.raises(ToolError, match="memory"):
        query(index, "SELECT list(repeat('x', 1000000) || range) FROM range(100000)")
    monkeypatch.setattr(tables, "QUERY_LIMITS", Limits(1, tables.QUERY_LIMITS.memory_bytes))
    with pytest.raises(ToolError, match="limit of 1 second"):
        query(index, "SELECT sum(hash(range)) FROM range(1000000000000)")
    monkeypatch.undo()
    assert rows(index, 'SELECT N FROM "a.csv"') == ["1"]


def test_sql_sees_the_version_that_was_indexed_or_says_why_not(index_of, tmp_path):
    index = index_of({"a.csv": "A,N / x,1", "b.csv": "A,N / x,2"})
    assert rows(index, 'SELECT N FROM "a.csv"') == ["1"]
    (tmp_path / "files/b.csv").write_text("A,N\nx,30")
    with pytest.raises(ToolError, match="has changed since it was indexed"):
        query(index, 'SELECT N FROM "b.csv"')
    (tmp_path / "files/a.csv").unlink()
    index.sync(tmp_path / "files")
    assert rows(index, 'SELECT N FROM "b.csv"') == ["30"]
    assert len(list(tables.cache_folder().glob("tables/*"))) == 1  # The deleted file's data is gone too.


def orders(count=9000, **odd_rows):
    lines = [f'ORD-{n},"Kim, Bo {n % 90}",{"refunded" if n % 10 == 0 else "paid"},{n % 7}.25' for n in range(count)]
    for position, line in odd_rows.items():
        lines.insert(int(position.removeprefix("at_")), line)
    return "Orders\n\nOrder,Customer,Status,Amount\n" + "\n".join(lines) + "\n"


AMOUNTS = sum(n % 7 + 0.25 for n in range(9000))


@pytest.mark.parametrize(
    ("odd_rows", "count", "extra"),
    [
        ({}, 9000, 0),
        ({"at_9000": f"\nTotal,,,{AMOUNTS}\n\nPrinted on 1 May"}, 9000, 0),
        ({"at_9000": "\nTown,Staff\nHull,40"}, 9000, 0),
        ({"at_4000": ",,,", "at_5000": "Order,Customer,Status,Amount"}, 9000, 0),
        ({"at_4000": ""}, 9000, 0),
        ({"at_4000": 'X,"Two\nlines",paid," 1,000.00 "'}, 9001, 1000),
        ({"at_4000": 'X,"A stray quote,paid,1'}, 9001, 1),
        ({"at_4000": "X,Short"}, 9001, 0),
    ],
    ids=["regular", "footer", "second table", "header again", "gap", "line break", "stray quote", "short row"],
)
@pytest.mark.usefixtures("in_process")
def test_a_large_table_is_counted_whole(index_of, odd_rows, count, extra):
    index = index_of({"a.csv": orders(**odd_rows)})
    sql = "SELECT count(*), count_if(Status = 'refunded'), sum(Amount) FROM \"a.csv\""
    assert rows(index, sql) == [f"{count} | 900 | {AMOUNTS + extra:.0f}"]


@pytest.mark.usefixtures("in_process")
def test_a_large_table_is_not_embedded_and_its_rows_are_still_found(index_of):
    embedded = []

    class Recorder(FakeEmbedder):
        def embed(self, texts):
            embedded.extend(texts)
            return super().embed(texts)

    numbers = saved(workbook(Log=[["Ticket", "Hours"], *([n, n % 20] for n in range(5001)), [], ["Checked by Bo"]]))
    records = index_of({"a.csv": orders(), "b.xlsx": numbers}, Recorder()).list_documents()
    assert len("".join(embedded)) < 2000
    assert "Checked by Bo" in "".join(embedded)
    [row] = tables.find_rows(records, ["status", "(ord-812)?"])
    assert row.text == "Order: ORD-812 | Customer: Kim, Bo 2 | Status: paid | Amount: 0.25"
    [row] = tables.find_rows([record for record in records if record.source == "b.xlsx"], ["ticket", "12"])
    assert (row.place, row.text) == ("b.xlsx, sheet Log", "Ticket: 12 | Hours: 12")
    [sample] = tables.find_rows(records, ["orders", "refunds"])
    assert sample.text.count("Status: refunded") == 5
    assert sample.text.endswith("\n[The table has many more rows.]")
    assert tables.find_rows(records, ["orders", "cancelled"]) == []
    [record] = [record for record in records if record.source == "a.csv"]
    count, first = tables.find_in_rows(record, "REFUNDED", False, 2)
    assert (count, len(first)) == (900, 2)
    assert tables.find_in_rows(record, r"^ord-8\d$", True, 2)[0] == 10


def test_a_large_catalogue_is_searched_with_a_plain_question(index_of):
    things = ["tent", "kettle", "folding chair", "lamp"]
    lines = [f"K-{n},A {things[n % 4]} for camping" for n in range(6000)]
    lines[4000] = "K-4000,Delivery to Norway"
    index = index_of({"a.csv": "\n".join(["Code,Description", *lines])})
    assert index.search("Do you deliver to Norway?")[0].text == "Code: K-4000 | Description: Delivery to Norway"
    answer = nc.ask("Do you have a kettle for camping?", index)
    assert "A kettle for camping" in answer.text
    assert "only part of the table" in "".join(answer.notices)


def test_a_header_with_one_year_or_with_no_rows(index_of):
    index = index_of({"a.csv": "Country,2020 / Peru,19 / Chad,5", "b.csv": "Item,Price"})
    assert rows(index, 'SELECT sum("2020") FROM "a.csv"') == ["24"]
    assert rows(index, 'SELECT count(Price) FROM "b.csv"') == ["0"]


def test_a_key_deep_in_a_large_table_is_not_shown(index_of):
    key = "sk-proj-" + "aB3dE6gH9jK2mN5pQ8sT" * 2
    index = index_of({"a.csv": orders(at_7000=f"X,{key},paid,1")})
    with pytest.raises(ToolError, match="seems to hold a key"):
        query(index, 'FROM "a.csv"')


def test_ask_gives_a_total_with_its_citation_and_finds_one_order_with_no_model(index_of):
    index = index_of({"a.csv": orders()})
    sql = "SELECT count(*) FROM \"a.csv\" WHERE Status = 'refunded'"
    model = FakeModel([call("query_tables", sql=sql), "900 were refunded [2]."])
    answer = nc.ask("How many orders were refunded?", index, model=model)
    assert 'Table "a.csv", 9,000 rows' in model.requests[0].messages[-1].content
    assert ([passage.sql for passage in answer.citations], answer.unverified) == ([sql], [])
    assert "Order: ORD-8120 | Customer: Kim, Bo 20" in nc.ask("What is the status of order ORD-8120?", index).text


def test_headers_that_are_long_questions_or_bold_numbers(index_of):
    question = "How " + "very " * 30 + "glad are you?"
    book = workbook(Sales=[["Week", 1, 2, 3], ["Hull", 40, 7, 9], ["York", 50, 8, 2]])
    for cell in book["Sales"][1]:
        cell.font = Font(bold=True)
    index = index_of({"a.csv": f"Name,{question} / Ann,very / Bo,not", "b.xlsx": saved(book)})
    assert rows(index, f'SELECT count("{question}") FROM "a.csv"') == ["2"]
    assert rows(index, 'SELECT sum("1") FROM "b.xlsx"') == ["90"]


@on("folder", *SERVERS)
def test_a_total_and_a_row_on_any_store(place, write):  # noqa: F811
    place.open().sync(write("files/a.csv", orders()).parent)
    index = place.open()
    assert rows(index, 'SELECT count(*) FROM "a.csv"') == ["9000"]
    assert index.search("ORD-8120")[0].text.startswith("Order: ORD-8120 |")
