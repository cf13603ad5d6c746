"""Each value in a PDF's table stays under its own heading."""

import pytest
from reportlab.platypus import Paragraph, Table

from nanochain.readers.pdf.layout import lay_out
from nanochain.readers.pdf.segments import Segment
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


def grid(rows, xs, top=700):
    """The cells of a table, row by row."""
    return [(x, top - 14 * y, text) for y, row in enumerate(rows) for x, text in zip(xs, row, strict=True) if text]


@pytest.fixture
def page_of(text_of):
    return lambda cells: text_of("a.pdf", saved(make_pdf(placed(cells)))).splitlines()


THREE_YEARS = [["Year ended", "2022", "2021", "2020"], ["Interest", "146", "48", "65"], ["Other", "82", "", "50"]]
TWO_YEARS = [["At year end", "", "2022", "2021"], ["Prepaid taxes", "", "167", "1,093"], ["Cash", "", "13", "10"]]
XS = [60, 300, 360, 420]


def test_a_table_does_not_take_the_header_of_the_one_above(page_of):
    assert page_of(grid(THREE_YEARS, XS) + grid(TWO_YEARS, XS, top=645))[1:] == [
        "Year ended: Interest | 2022: 146 | 2021: 48 | 2020: 65",
        "Year ended: Other | 2022: 82 | 2020: 50",
        "At year end | 2022 | 2021",
        "Prepaid taxes | 167 | 1,093",
        "Cash | 13 | 10",
    ]


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(THREE_YEARS + TWO_YEARS, id="a second header"),
        pytest.param([["", "Net of", "", ""], ["", "Tax", "Cost", "Fees"], *THREE_YEARS[1:]], id="a heading above"),
        pytest.param([*THREE_YEARS, ["Due in:", "", "", ""], ["May", "", "", "9"]], id="a table with no header below"),
        pytest.param([["", "2022", "2021", "2022"], *THREE_YEARS[1:]], id="a heading twice"),
        pytest.param([["Leases", "N/A", "—", "N/A"], *THREE_YEARS[1:]], id="no header"),
    ],
)
def test_rows_are_plain_if_their_header_is_in_doubt(page_of, rows):
    lines = page_of(grid([[cell.replace("—", "-") for cell in row] for row in rows], XS))
    assert "Other | 82 | | 50" in lines


def test_a_note_in_the_corner_does_not_label_the_rows(page_of):
    rows = [["\\(in millions\\)", *THREE_YEARS[0][1:]], *THREE_YEARS[1:]]
    assert page_of(grid(rows, XS))[::2] == ["(in millions) | 2022 | 2021 | 2020", "Other | 2022: 82 | 2020: 50"]


def test_a_centred_heading_stands_over_figures_that_are_set_to_the_right(page_of):
    header = grid([["2021", "2020"]], [260, 370])
    rows = [["Net income", "$", "1,263", "$", "709"], ["Dividends", "", "1,100", "", "650"]]
    body = grid(rows, [60, 220, 300, 335, 420], top=686)
    assert page_of(header + body) == ["| 2021 | 2020", "Net income | $1,263 | $709", "Dividends | 1,100 | 650"]


def test_a_currency_sign_that_nearly_touches_the_cell_before_stays_with_its_own_amount(page_of):
    rows = [["Sales", "$", "1,200 $", "900"], ["Costs", "", "1,300", "400"]]
    assert page_of(grid(rows, [60, 200, 240, 300])) == ["Sales | $1,200 | $900", "Costs | 1,300 | 400"]


def test_a_currency_sign_may_follow_its_amount(page_of):
    rows = [["Ventes", "1,20 $", "9,00 $"], ["Frais", "1,30 $", "4,00 $"]]
    assert page_of(grid(rows, [60, 200, 300])) == [" | ".join(row) for row in rows]


@pytest.mark.parametrize("is_drawn_across", [False, True])
@pytest.mark.parametrize("count", [2, 3, 8])
def test_two_columns_of_prose_are_no_table(page_of, count, is_drawn_across):
    left = [f"the tenant pays {number} pounds a week" for number in range(count)]
    right = [f"and the owner mends {number} doors" for number in range(count)]
    cells = grid(list(zip(left, right, strict=True)), [60, 320])
    assert page_of(cells if is_drawn_across else sorted(cells, key=lambda cell: cell[0])) == left + right


@pytest.mark.parametrize(("heading", "is_drawn_across"), [("Town", False), ("Region", False), ("Region", True)])
def test_tables_side_by_side_are_read_one_after_the_other(page_of, heading, is_drawn_across):
    left = [["Region", "Sales"], ["North", "10"], ["South", "12"], ["West", "9"]]
    right = [[heading, "Sales"], ["Hull", "4"], ["York", "7"]]
    cells = grid(left, [60, 160]) + grid(right, [320, 420])
    lines = page_of(sorted(cells, key=lambda cell: -cell[1]) if is_drawn_across else cells)
    assert lines == [" | ".join(row) for row in left + right]


def test_tables_side_by_side_are_kept_apart_from_the_prose_below_them(page_of):
    left = [["Region", "Sales"], ["North", "10"], ["South", "12"], ["West", "9"]]
    right = [["Town", "Units"], ["Hull", "4"], ["York", "7"], ["Bath", "1"]]
    prose = ["The tenant shall pay the rent on the first", "day of each month, and shall keep the"]
    prose += ["garden in good order at all times in", "the term of the lease, at no cost."]
    columns = grid([[line] for line in prose[:2]], [60], 644) + grid([[line] for line in prose[2:]], [300], 644)
    lines = page_of(grid(left, [60, 120]) + grid(right, [190, 280]) + columns)
    assert lines == [" | ".join(row) for row in left + right] + prose


def test_a_range_of_prices_is_one_cell(page_of):
    rows = [["Band A", "$30,000-$49,999", "12"], ["Band B", "$50,000 - $74,999", "7"]]
    assert page_of(grid(rows, [60, 200, 340])) == [" | ".join(row) for row in rows]


def test_a_mark_of_no_width_beside_a_table_loses_nothing():
    cells = [
        Segment("i", 10, 9, 700, 10),
        Segment("Sales", 60, 90, 700, 10, " "),
        Segment("Up", 160, 190, 700, 10, " "),
    ]
    cells += [Segment("Costs", 60, 90, 686, 10), Segment("Down", 99, 130, 686, 10, " ")]
    assert lay_out(cells).replace("|", "").split() == ["i", "Sales", "Up", "Costs", "Down"]
