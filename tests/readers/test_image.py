"""Pictures of pages, with their quotes highlighted."""

from io import BytesIO

import pytest
from PIL import Image, ImageChops
from pypdf import PdfWriter, Transformation
from pypdf.generic import RectangleObject

from nanochain import InputError
from nanochain.loading.workers import Limits
from nanochain.readers import image
from nanochain.readers.image import page_image
from tests.readers.pdfs import make_pdf, nested_forms, placed, saved

# On a page of 595 by 842 points. The table is drawn by columns.
CELLS = [(60, 700, "Rent is due on the first day of each month."), (60, 686, "It rises by 3% a year.")]
CELLS += [(60, 600, "Item"), (60, 586, "Refund"), (60, 572, "Rental")]
CELLS += [(200, 600, "Paid in"), (200, 586, "40.00"), (300, 600, "Paid out"), (300, 572, "40.00")]
PAGE = saved(make_pdf("Cover", placed(CELLS)))


def picture(data, name="a.pdf", page=1, **options):
    return Image.open(BytesIO(page_image(data, name, page, **options))).convert("RGB")


def highlight(shown):
    """The left, bottom, right and top of all that is yellow on an upright page, in points."""
    red, _, blue = shown.split()
    box = ImageChops.subtract(red, blue).point(lambda value: 255 * (value > 100)).getbbox()
    if box is None:
        return None
    left, top, right, bottom = (side * 595 / shown.width for side in box)
    return pytest.approx((left, 842 - bottom, right, 842 - top), abs=7)


@pytest.mark.parametrize(
    ("quote", "box"),
    [
        ("It rises by 3% a year.", (60, 684, 153, 695)),
        ("first  day of each\nmonth. It rises", (60, 684, 245, 709)),
        ("Item: Rental | Paid out: 40.00", (60, 570, 325, 581)),
        ("Refund | 40.00 |", (60, 584, 225, 595)),
        ("Rent is due on teh first day of each month", (60, 698, 245, 709)),
        ("The deposit is returned in full.", None),
    ],
)
def test_a_quote_is_highlighted_where_it_stands(quote, box):
    assert highlight(picture(PAGE, page=2, quotes=[quote])) == box


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("by_content", [False, True])
def test_highlights_turn_with_their_page(degrees, by_content):
    writer = PdfWriter(clone_from=BytesIO(PAGE))
    if by_content:
        turn = Transformation().rotate(-degrees)
        writer.pages[1].add_transformation(turn)
        x, y = turn.apply_on((595, 842))
        writer.pages[1].mediabox = RectangleObject([min(x, 0), min(y, 0), max(x, 0), max(y, 0)])
    else:
        writer.pages[1].rotate(degrees)
    shown = picture(saved(writer), page=2, quotes=["It rises by 3% a year."])
    assert highlight(shown.rotate(degrees, expand=True)) == (60, 684, 153, 695)


@pytest.mark.parametrize("kind", ["png", "pdf"])
def test_a_quote_is_highlighted_on_a_scan(kind):
    pytest.importorskip("rapidocr")
    picture(PAGE, page=2).save(scan := BytesIO(), kind, resolution=134)
    shown = picture(scan.getvalue(), f"a.{kind}", quotes=["first day of each month."])
    assert highlight(shown) == (141, 697, 250, 710)


def test_text_under_a_bar_is_neither_shown_nor_highlighted():
    data = saved(make_pdf(placed([(60, 700, "Paid to"), (100, 700, "Ann Lee")]) + b" 0.3 g 98 696 60 14 re f"))
    assert picture(data, quotes=["Ann Lee"]).tobytes() == picture(data).tobytes()


@pytest.mark.parametrize("region", ["top-left", "Upper left", [0, 0, 0.55, 0.55], "0, 0, 55, 55"])
def test_a_region_is_drawn_larger(region):
    shown = picture(PAGE, page=2, region=region, quotes=["It rises by 3% a year."])
    assert shown.height == pytest.approx(1568, abs=2)
    whole = Image.new("RGB", (round(shown.width / 0.55), round(shown.height / 0.55)), "white")
    whole.paste(shown)
    assert highlight(whole) == (60, 684, 153, 695)


@pytest.mark.parametrize("region", ["the chart", [0, 0, 1], [0.5, 0, 0.2, 1], [0, 0, 500, 700], [-1, 0, 1, 1]])
def test_a_bad_region_is_explained(region):
    with pytest.raises(InputError, match=r"is not a region.*top-left"):
        page_image(PAGE, "a.pdf", region=region)


@pytest.mark.parametrize(
    ("data", "name", "page", "problem"),
    [
        (PAGE, "a.pdf", 3, "has 2 pages"),
        (PAGE, "a.pdf", 0, "has 2 pages"),
        (b"text", "a.pdf", 1, "damaged"),
        (b"text", "a.png", 1, "damaged"),
        (b"text", "a.txt", 1, "neither a PDF nor an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_no_picture_is_refused(data, name, page, problem):
    with pytest.raises(InputError, match=problem):
        page_image(data, name, page)


def test_a_picture_stays_small_enough_for_a_model():
    noise = Image.merge("RGB", [Image.effect_noise((1700, 1700), 90) for _ in range(3)])
    noise.save(file := BytesIO(), "bmp")
    png = page_image(file.getvalue(), "a.bmp")
    assert len(png) < 3_700_000
    assert Image.open(BytesIO(png)).size == (1568, 1568)
    writer = PdfWriter()
    writer.add_blank_page(1_000_000, 900_000)
    assert max(picture(saved(writer)).size) == 1568


def test_a_page_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr(image, "IMAGE_LIMITS", Limits(0.3, 2_000_000_000))
    with pytest.raises(InputError, match=r"Cannot draw page 1 of a\.pdf: it took over the limit"):
        page_image(nested_forms(9), "a.pdf")
