import csv
import subprocess
import sys

import pytest

import nanochain as nc
from nanochain import InputError
from nanochain.readers import tables

TABLE = "Item | Price\nItem: Bell, brass | Price: 4\nItem: Pump | Price: 19"


@pytest.mark.parametrize(
    "content",
    [
        'Item,Price\n"Bell, brass",4\nPump,19\n',
        "Item;Price\r\nBell, brass;4\r\nPump;19",
        "Item\tPrice\rBell, brass\t4\rPump\t19",
        "Item|Price\nBell, brass|4\nPump|19",
        "\ufeffsep=;\nItem;Price\nBell, brass;4\nPump;19",
        '\n,,\nItem, Price,\n\n"Bell,\nbrass", 4,\n,,\nPump, 19,\n\n',
        'Item,Price\n"Bell, brass",4\nPump,19\n'.encode("utf-16"),
    ],
)
def test_a_table_however_it_is_saved(text_of, content):
    assert text_of("a.csv", content) == TABLE


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("Prices, May\n\nItem;Price\nBell, brass;4\nPump;19\n\nTax included", f"Prices, May\n{TABLE}\nTax included"),
        ("Item;Price\nBell;4,50\nOil;3,00", "Item | Price\nItem: Bell | Price: 4,50\nItem: Oil | Price: 3,00"),
        ("Price\n4,50\n1.205,20", "Price\n4,50\n1.205,20"),
        (",b,c\nx,y,z", "| b | c\nx | b: y | c: z"),
        ("Names\nAnn\nBo", "Names\nAnn\nBo"),
        ("", ""),
    ],
)
def test_rows_are_labelled_by_their_own_header(text_of, content, text):
    assert text_of("a.csv", content) == text


def test_a_long_cell(text_of):
    assert text_of("a.csv", "a,b\n1," + "x" * 200_000).endswith("b: " + "x" * 200_000)


PEAK_MEMORY = """
import sys, tracemalloc
import nanochain
sys.settrace(None)  # Measuring coverage makes Python copy strings.
next(nanochain.load_documents(sys.argv[1]))  # This imports the reader.
tracemalloc.start()
next(nanochain.load_documents(sys.argv[2]))
print(tracemalloc.get_traced_memory()[1])
"""


def test_memory_stays_under_four_times_the_file(write):
    rows = "".join(f"{number},Customer {number} of the shop in Hull,a brass bell,4.50\n" for number in range(20_000))
    path = write("large.csv", "Order,Customer,Item,Price\n" + rows)
    peak = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, write("small.csv", "a,b"), path])
    assert int(peak) < 4 * path.stat().st_size


@pytest.mark.limit
def test_a_table_that_grows_too_large_is_refused(text_of, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABLE_CHARS", 10_000)
    with pytest.raises(InputError, match="over the limit"):
        text_of("a.csv", "first,second\n" + "1,2\n" * 1000)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (",Basic,Pro\nSupport,Email,Phone\nUsers,5,50\n", "Users | Basic: 5 | Pro: 50"),
        ('who\tsaid\nA\t"Hello\nB\tBye\nC\tOk', "who: B | said: Bye"),
        ('Item,Size,Price\nRod,"3 ft,5\nBar,2 ft,6\nNut,"M8",1', "Item: Bar | Size: 2 ft | Price: 6"),
    ],
    ids=["an empty corner", "a quote that never closes", "a quote that a later row closes"],
)
def test_rows_keep_their_own_values_and_labels(tmp_path, content, line):
    (tmp_path / "table.csv").write_text(content)
    assert line in next(nc.load_documents(tmp_path)).text.splitlines()


def test_a_file_in_which_every_row_leaves_a_quote_open(text_of):
    assert text_of("a.csv", 'Bell","4\n' * 12_000).splitlines() == ['Bell" | "4'] * 12_000


def test_a_long_cell_after_a_stray_quote_stays_whole(text_of):
    rows = "Bell,brass,4\n" * 300
    text = text_of("a.csv", f'Item,Note,Price\nRod,"3 ft,5\n{rows}Oil,"' + "thin\n" * 300 + '",2\n')
    assert text.endswith("Item: Oil | Note: " + "thin " * 300 + "| Price: 2")


def test_two_stray_quotes_in_one_column_swallow_no_rows(text_of):
    text = text_of("a.csv", 'Item,Size,Price\nPipe,"12,4\nBell,3,5\nNail,2",6\nPump,1,7')
    assert "Bell | Size: 3 | Price: 5" in text.splitlines()


def test_an_address_whose_lines_look_like_rows_is_one_cell(text_of):
    text = text_of("a.csv", 'Name,Address,Age\nAnn,"1, High St\nOld Town, Hull, UK\nHU1, 2AB",34')
    assert text.endswith("Address: 1, High St Old Town, Hull, UK HU1, 2AB | Age: 34")


@pytest.mark.parametrize(
    "content",
    [
        "Preis\n12,50 €\n3,20 €",
        "Artikel\nSchraube 3,5 mm\nNagel\nMutter 4,0 mm",
        "12,50 €\n1.203,20 €",
        "Name\nLee, Ann\nKim, Bo",
    ],
)
def test_one_column_from_a_semicolon_locale_keeps_its_commas(text_of, content):
    assert text_of("a.csv", content) == content


def test_reading_leaves_the_limit_of_the_csv_module_alone(text_of):
    limit = csv.field_size_limit()
    text_of("a.csv", 'a,b\n1,"' + "x" * 2 * limit + '"')
    assert csv.field_size_limit() == limit
