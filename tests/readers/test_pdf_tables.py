"""Each value in a PDF's table stays under its own heading."""

import pytest
from reportlab.platypus import Paragraph, Table

from tests.readers.pdfs import make_pdf, placed, saved, typeset

pytestmark = pytest.mark.usefixtures("in_process")

GRID = ("GRID", (0, 0), (-1, -1), 0.5, "black")
STATEMENT = [["Item", "Paid in", "Paid out"], ["Refund", "40.00", ""], ["Rental", "", "40.00"]]
STATEMENT_TEXT = ["Item | Paid in | Paid out", "Item: Refund | Paid in: 40.00", "Item: Rental | Paid out: 40.00"]


def everywhere(name, value):
    return (name, (0, 0), (-1, -1), value)


@pytest.fixture
def lines_of(text_of):
    return lambda *flowables: text_of("a.pdf", typeset(*flowables)).splitlines()


@pytest.mark.parametrize("alignment", ["LEFT", "CENTER", "RIGHT"])
@pytest.mark.parametrize("borders", [[], [GRID]])
@pytest.mark.parametrize(("width", "height"), [(None, None), (120, 50)])
def test_empty_cells_keep_their_places(lines_of, alignment, borders, width, height):
    assert lines_of(Table(STATEMENT, width, height, [everywhere("ALIGN", alignment), *borders])) == STATEMENT_TEXT


def test_borders_part_cells_that_nearly_touch(lines_of):
    tight = [GRID, everywhere("LEFTPADDING", 1.5), everywhere("RIGHTPADDING", 1.5)]
    assert lines_of(Table(STATEMENT, style=tight)) == STATEMENT_TEXT


@pytest.mark.parametrize("alignment", ["TOP", "MIDDLE", "BOTTOM"])
def test_a_label_of_two_lines_stays_with_its_values(lines_of, alignment):
    rows = [STATEMENT[0], [Paragraph("Card payment to the shop"), "", "9.50"], STATEMENT[1]]
    lines = lines_of(Table(rows, [85, 60, 60], style=[everywhere("VALIGN", alignment)]))
    assert lines[1] == "Item: Card payment to the shop | Paid out: 9.50"


def test_merged_cells_and_a_header_of_two_rows(lines_of):
    rows = [
        ["Region", "2023", "", "2024", ""],
        ["", "Sales", "Cost", "Sales", "Cost"],
        ["North", "10", "", "12", "7"],
        ["West", "closed", "", "1", "2"],
    ]
    spans = [("SPAN", *ends) for ends in [((0, 0), (0, 1)), ((1, 0), (2, 0)), ((3, 0), (4, 0)), ((1, 3), (2, 3))]]
    assert lines_of(Table(rows, style=[GRID, everywhere("ALIGN", "CENTER"), *spans]))[1:] == [
        "Region: North | 2023 / Sales: 10 | 2024 / Sales: 12 | 2024 / Cost: 7",
        "Region: West | 2023 / Sales: closed | 2023 / Cost: closed | 2024 / Sales: 1 | 2024 / Cost: 2",
    ]


def test_a_form_gets_no_header(lines_of):
    rows = [["Name", "Ann"], ["Town", "Hull"], ["Age", "41"]]
    assert lines_of(Table(rows, style=[GRID])) == ["Name | Ann", "Town | Hull", "Age | 41"]


def test_a_currency_sign_stays_with_its_amount(text_of):
    cells = [(60, 700, "Sales"), (200, 700, "$"), (240, 700, "1,200"), (60, 686, "Costs"), (248, 686, "300")]
    assert text_of("a.pdf", saved(make_pdf(placed(cells)))) == "Sales | $1,200\nCosts | 300"


def test_a_cell_drawn_late_does_not_merge_rows(text_of):
    rows = [("Loans", "107"), ("Reserves", "3"), ("Net", "104"), ("Other", "5"), ("Total", "109")]
    cells = [(60 + 150 * x, 700 - 14 * y, text) for y, row in enumerate(rows) for x, text in enumerate(row)]
    cells.insert(3, cells.pop(1))
    assert text_of("a.pdf", saved(make_pdf(placed(cells)))).splitlines() == [" | ".join(row) for row in rows]


def test_narrow_prose_beside_a_table_is_not_part_of_it(text_of):
    prose = ["A mix of phone", "and web samples was", "used to reach all", "adults in the land", "who have a phone"]
    prose.append("or else the web.")
    cells = [(60, 700 - 14 * y, line) for y, line in enumerate(prose)]
    cells += [(250 + 80 * x, 700 - 14 * y, text) for y, row in enumerate(STATEMENT) for x, text in enumerate(row)]
    assert text_of("a.pdf", saved(make_pdf(placed(cells)))).splitlines() == prose + STATEMENT_TEXT
