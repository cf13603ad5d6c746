import pytest

from nanochain.readers.tables import format_table
from nanochain.readers.tables.grid import Row

STAFF = "Nimi,Paikka,Virka" + "".join(f" / Ann {x},{x}ton,Clerk / Bo {x},Hull,Buyer" for x in "BCDEF")


@pytest.fixture
def lines_of(text_of):
    """The lines that a CSV file loads as. In its content, a slash between spaces ends a row."""
    return lambda content: text_of("a.csv", content.replace(" / ", "\n")).splitlines()


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("Item,Price / Bell,TBC,new / Pump,12", "Item: Pump | Price: 12"),
        ("Planet,Moons / Earth,1 / Mars,2", "Planet: Mars | Moons: 2"),
        ("id,weight,2020 / 1,70,5 / 2,80,6", "id: 2 | weight: 80 | 2020: 6"),
        ("Size,S,M / Chest,90,95 / Hip,96,99 /  / Size,26,28 / Waist,66,71", "Waist | 66 | 71"),
        ("Size,S,M / Chest,90,95 / Size,26,28 / Waist,66,71", "Waist | 66 | 71"),
        ("Item,Price,Stock / Bell,4,9 / Oil,3,2 /  / Size,26,28 / Waist,66,71", "Waist | 66 | 71"),
        ("Shop,Hull / Clerk,Ann /  / Item,Kind,Price / Bell,brass,4", "Clerk | Ann"),
        ("Item,Price / Bell,4 / Oil,3 /  / Pump,TBC / Lock,12", "Item: Lock | Price: 12"),
        ("Item,Price /  / Bell,4 /  / Pump,5 /  / Lock,12", "Item: Lock | Price: 12"),
        ("Item,Price / Bell,4 / Pump,ask / Lock,12 / Oil,3", "Item: Pump | Price: ask"),
        ("Item,Price / Bell,4 / Item,Price / Lock,12", "Item: Lock | Price: 12"),
        ("Prices /  / Date,2024-05-01 /  / Item,Price / Bell,4 / Oil,3", "Item: Bell | Price: 4"),
        ("Prices / Shop:,Hull / Item,Kind,Price / Bell,brass,4 / Oil,thin,2", "Item: Bell | Kind: brass | Price: 4"),
        (",2023,2024 / Sales,5,6", "Sales | 2023: 5 | 2024: 6"),
        (",2023,2024 / Sales,5,6 /  / Costs / Rent,1,2", "Rent | 2023: 1 | 2024: 2"),
        (",2023,2024 / Sales,5,6 / Tax,1,1 /  / ,2021,2022 / Rent,1,2", "Rent | 2021: 1 | 2022: 2"),
        ("Past,2023,2024 / Sales,5,6 / Tax,1,1 / Plan,2025,2026 / Sales,7,8", "Sales | 2025: 7 | 2026: 8"),
        ("Past,2023,2024 / Sales,5,6 / Tax,1,1 / Units,2000,2001 / Rent,7,8", "Rent | 2023: 7 | 2024: 8"),
        (",5/1/26,6/1/26" + " / Ann,8,7" * 41 + " / ,12/1/26,13/1/26 / Bo,4,3", "Bo | 12/1/26: 4 | 13/1/26: 3"),
        ("Item,Price,Sum / Bell,4,8 / Oil,1,2 / ,VAT 20%,2", "VAT 20% | Sum: 2"),
        ("Item,Price,Sum / Bell,CHF 4,8 / ,CHF 1,2", "Price: CHF 1 | Sum: 2"),
        ("Item,Q1,Q2 / Bell,,6 / Pump,1,2", "Bell | Q2: 6"),
        ("Item,Price / Bell,R$ 4 / Pump,R$ 5", "Item: Bell | Price: R$ 4"),
        ("Item,Price / Bell,4 /  / Shops / Town,Count / Hull,2 / York,3", "Town: Hull | Count: 2"),
        ("Item,Price / Bell,4 /  / Town,Boss,Shops / Hull,Ann,2", "Town: Hull | Boss: Ann | Shops: 2"),
        (
            "Item,Net,Tax / Bell,4,1 / Oil,4,1 / Pump,3,1 / Town,Shops,Staff / Hull,2,9",
            "Hull | 2 | 9",
        ),
        ("Item,Price / Bell,4", "Item: Bell | Price: 4"),
        ("Artikel,Preis / Klingel,4 / Pumpe,12", "Artikel: Pumpe | Preis: 12"),
        ("Item,Price / Bell,on request / Pump,£12 / Lock,30", "Item: Bell | Price: on request"),
        ("Bolt,Unit Price (EUR) / Fine,1", "Bolt: Fine | Unit Price (EUR): 1"),
        ("Bolt,Price per box / Fine,1", "Bolt: Fine | Price per box: 1"),
        ("Region,Sales / North,3 / South,5", "Region: South | Sales: 5"),
        ("Item,Cost / Rent,300 / Food,50 / Travel,20", "Item: Rent | Cost: 300"),
        ("Bolt,Pitch (mm) / Fine,1 / Coarse,2", "Bolt: Fine | Pitch (mm): 1"),
        ("Bolt,Pitch" + "".join(f" / Size {'x' * n},{n}" for n in range(1, 31)), "Bolt: Size xx | Pitch: 2"),
        ("Tuote,Hinta / Kello,4 / Kello,5", "Tuote: Kello | Hinta: 4"),
        ("Nimi,Posti,Koti" + "".join(f" / A {x},{x}@x.fi,{x}" for x in "BCDE"), "Nimi: A E | Posti: E@x.fi | Koti: E"),
        (f"{STAFF} /  / Kim Lee,Hull,Driver", "Nimi: Kim Lee | Paikka: Hull | Virka: Driver"),
        (f"{STAFF} /  / Firm,Contact,Goods / Acme,Zoe,Bolts", "Acme | Zoe | Bolts"),
        ("Name,Town / Ann,Hull / Bo,York", "Name: Bo | Town: York"),
        ("Item,Net,Tax / Bell,4,3 / Horn,5,2 /  / Pump,ask,sold out / Lock,30,1", "Lock | Net: 30 | Tax: 1"),
        ("Item,Net,Tax / Bell,4,3 / Horn,5,2 / Oil,1,1 / Pump,Ask,Ask / Lock,30,1", "Lock | Net: 30 | Tax: 1"),
        ("name,town / Ann,Hull / Bo,York", "name: Ann | town: Hull"),
        ("Name,Email / Ann,a@x.org / Bo,b@x.org / Cy,c@x.org", "Name: Cy | Email: c@x.org"),
        ("Name,Team" + " / Ann,Sales / Bo,Repairs" * 6, "Name: Bo | Team: Repairs"),
        (",,Item,Price / ,,Bell,4 / ,,Oil,3", "Item: Bell | Price: 4"),
    ],
)
def test_values_follow_their_own_heading(lines_of, content, line):
    assert line in lines_of(content)


@pytest.mark.parametrize(
    "content",
    [
        "Name,Ann / Town,Hull / Age,34",
        "Name,Ann / Age,34 / Joined,2020-01-05",
        "Name,Ann / Age,34",
        "Name,Ann,Town,Hull / Age,34,Job,Clerk",
        "Name:,Ann / Age:,34",
        "Ann,Hull / Bo,York / Cy,Leeds",
        "Bell,4 / Pump,19",
        "Bell,TBC / Pump,19 / Lock,12",
        "Bell,1999 / Pump,19",
        "A-1,Bell,ask / A-2,Pump,19",
        "Name,Ann / Age,34 / Height,170",
        "Name,James / Age,34 / Shoe,9",
        "Name,Ann Price / Age,34 / Shoe,9",
        "Town,Leeds / Shops,2 / Vans,3",
        "Supplier,Bolt & Co / Net,100.00 / VAT,20.00 / Total,120.00",
        "Potilas,Aino / Syke,72 / Pituus,170",
        "Name,Ann,Town,Hull / Age,34,Height,170 / Weight,60,Shoe,5",
        "Name,Ann / Age,34 / Height,170 / Weight,60 / Shoe,5 / Chest,90 / Waist,70 / Hat,56",
        "Status,Order placed / Priority,2 / Days,14",
        "Subject,Annual budget / Owner,Ann / Status,Open",
        "Bell,free / Pump,12 / Lock,30",
        "Name,Date / Town,Age",
        "Potilas,Thomas / Syke,72 / Pituus,170",
        "Potilas,Aino / Syke,72 / Pituus,170 / Paino,60 / Kenkä,38 / Huone,4 / Vuode,2",
        "Firm,Acme (UK) / Vans,3 / Depots,2",
        "Department,Sales / Staff,12 / Budget,400",
        "Department,Sales / Head,Ann / Desks,4 / Phone,ext. 12",
        "Event,Open day / Guests,80 / Tables,12",
        "Role,Manager / Visits,12 / Desks,4",
        "Height,Weight / Ann,170,60 / Bo,180,80",
    ],
)
def test_no_labels_are_invented_in_a_document(content):
    rows = [row.split(",") for row in content.split(" / ")]
    lines = format_table(rows).splitlines()
    assert [[cell.strip() for cell in line.removesuffix("|").split("|")] for line in lines] == rows


@pytest.mark.parametrize(
    "content",
    [
        "Bell,4 / Pump,19",
        "Bell,TBC / Pump,19 / Lock,12",
        "A-1,Bell,ask / A-2,Pump,19",
        "Ann,Hull / Bo,York / Cy,Hull",
        "Name:,Ann / Age:,34",
        "Name,Ann / Town,Hull / Age,34",
        "Name,Ann / Age,34 / Joined,2020-01-05",
    ],
)
def test_a_first_row_that_looks_like_its_data_is_no_header(lines_of, content):
    assert lines_of(content) == [row.replace(",", " | ") for row in content.split(" / ")]


@pytest.mark.parametrize("caption", ["<b>{}</b>", "{}"])
def test_a_form_with_a_bold_first_value_has_no_labels(text_of, caption):
    rows = "".join(
        f"<tr><td>{caption.format(name)}<td>{value}" for name, value in [("ID", "869 1234"), ("Host", "Ann")]
    )
    text = text_of("a.html", f"<table><tr><td><b>Topic</b><td><b>Budget review</b>{rows}</table>")
    assert text == "Topic | Budget review\nID | 869 1234\nHost | Ann"


@pytest.mark.parametrize("title", ["<th colspan=3>Fees", "<td colspan=3><b>Fees</b>", "<td><td colspan=2><b>Fees</b>"])
def test_a_merged_section_title_is_no_label(text_of, title):
    page = f"<table><tr>{title}<tr><td>101<td>Filing<td>50<tr><td>102<td>Search<td>250<tr><td>103<td>Copy<td>5</table>"
    assert text_of("a.html", page) == "Fees\n101 | Filing | 50\n102 | Search | 250\n103 | Copy | 5"


def test_one_half_empty_row_does_not_make_a_header_of_the_row_above():
    assert format_table([["Ann Lee", "Bo Kim", "Cy Day", "Di Fox"], ["Ed Roe", "1"]]).endswith("\nEd Roe | 1 | |")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("Name,Ann,Bo / Age,34,41 / Height,170,180", "Age | Ann: 34 | Bo: 41"),
        ("Name,Ann,Bo / Age,34, / Height,170,180", "Age | Ann: 34"),
        ("Year,2023,2024 / Sales,5,6 / Costs,3,4", "Sales | 2023: 5 | 2024: 6"),
        ("Name,Ann,Bo / Age,34,41 / Town,Hull,York", "Town | Ann: Hull | Bo: York"),
    ],
)
def test_captions_down_the_side_take_no_label(lines_of, content, line):
    assert line in lines_of(content)


def test_a_row_after_a_gap_is_not_taken_for_a_header(lines_of):
    lines = lines_of("Item,Price / Oil,3 / Bell,4 /  / Pump,sold out / Lock,12")
    assert lines[2:] == ["Item: Bell | Price: 4", "Item: Pump | Price: sold out", "Item: Lock | Price: 12"]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (
            ",2023,,2024, / Town,In,Out,In,Out / Hull,1,2,3,4",
            "Town: Hull | 2023 / In: 1 | 2023 / Out: 2 | 2024 / In: 3 | 2024 / Out: 4",
        ),
        ("Town,Sales, / ,Q1,Q2 / Hull,1,2", "Town: Hull | Sales / Q1: 1 | Sales / Q2: 2"),
        ("Item,Price,,Stock / ,Net,Gross, / Bell,4,5,9", "Item: Bell | Price / Net: 4 | Price / Gross: 5 | Stock: 9"),
        ("Item,Weight,Price / ,kg,EUR / Bell,1,4", "Item: Bell | Weight / kg: 1 | Price / EUR: 4"),
    ],
)
def test_a_header_of_two_rows(lines_of, content, line):
    assert lines_of(content)[-1] == line


def test_tables_side_by_side_stay_apart(lines_of):
    assert lines_of("Item,Price,,Town,Staff / Bell,4,,Hull,2 / Oil,3,,York,3 / ,,,Bath,1") == [
        *["Item | Price", "Item: Bell | Price: 4", "Item: Oil | Price: 3"],
        *["Town | Staff", "Town: Hull | Staff: 2", "Town: York | Staff: 3", "Town: Bath | Staff: 1"],
    ]


def test_tables_side_by_side_in_a_document_stay_apart(text_of):
    page = "<table><tr><th>Item<th>Price<td><th>Town<th>Staff<tr><td>Bell<td>4<td><td>Hull<td>3</table>"
    assert text_of("a.html", page) == "Item | Price\nItem: Bell | Price: 4\nTown | Staff\nTown: Hull | Staff: 3"


def test_an_empty_column_after_every_column_does_not_split_a_table(lines_of):
    lines = lines_of("Name,,Age,,Role,,Year / Ann,,34,,Clerk,,2020 / Bo,,41,,Buyer,,2019")
    assert lines[-1] == "Name: Bo | Age: 41 | Role: Buyer | Year: 2019"


def test_an_empty_column_between_figures_does_not_split_a_table(lines_of):
    assert lines_of("Item,Q1,,Q2,Q3 / Bell,1,,2,3")[-1] == "Bell | Q1: 1 | Q2: 2 | Q3: 3"


def test_hundreds_of_tables_side_by_side_lose_nothing(lines_of):
    lines = lines_of(" / ".join(f"{row},," * 600 for row in ["Item,Price", "Bell,4", "Oil,3"]))
    assert " ".join(lines).count("Item: Oil | Price: 3") == 600


def test_an_empty_column_does_not_split_a_long_table(lines_of):
    assert lines_of("Item,Price,,Town,Shops" + " / Bell,4,,Hull,2" * 300)[-1] == (
        "Item: Bell | Price: 4 | Town: Hull | Shops: 2"
    )


def test_a_large_table_of_short_values_repeats_its_header_in_place_of_labels(lines_of):
    lines = lines_of("temperature,pressure,humidity" + " / 1,2,3" * 30_000)
    assert lines[1] == "temperature: 1 | pressure: 2 | humidity: 3"
    assert lines[-1] == "1|2|3"
    assert "temperature | pressure | humidity" in lines[-100:]
    assert lines.count(lines[1]) + lines.count(lines[-1]) == 30_000


def test_plain_rows_keep_their_empty_cells():
    rows = [["", "In", "Out"], ["Refund", "40", ""], ["Rent|al", "", "40"]]
    assert format_table(rows, 0) == "| In | Out\nRefund | 40 |\nRent\\|al | | 40"
    assert format_table(rows, 1) == "| In | Out\nRefund | In: 40\nRent|al | Out: 40"


@pytest.mark.parametrize(
    "cells",
    ["<td><td><td>Total due", "<td><td colspan=2>Total due", "<td colspan=3>Total due", "<td>Total due<td><td>"],
)
def test_the_caption_of_a_total_is_no_value_of_its_column(text_of, cells):
    page = f"<table><tr><th>Day<th>Item<th>Price<th>Sum<tr><td>1/5/26<td>Bell<td>4<td>8<tr>{cells}<td>8</table>"
    assert text_of("a.html", page).splitlines()[-1] == "Total due | Sum: 8"


@pytest.mark.parametrize(
    ("bold_row", "line"),
    [("Children,2-3 yrs,4-5 yrs", "Coat | 9 | 10"), ("Total,£28,£31", "Adults: Coat | S: 9 | M: 10")],
)
def test_a_bold_row_of_other_units_ends_the_labels(bold_row, line):
    texts = ["Adults,S,M", "Shirt,8,9", "Hat,20,22", bold_row, "Coat,9,10"]
    rows = [Row(text.split(","), is_bold=number in (0, 3)) for number, text in enumerate(texts)]
    assert format_table(rows).splitlines()[-1] == line
