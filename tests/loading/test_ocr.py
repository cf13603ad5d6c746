import base64
import os
from io import BytesIO

import pypdfium2
import pytest
from PIL import Image, ImageDraw
from reportlab.platypus import BalancedColumns, Paragraph, Table

import nanochain as nc
from nanochain import InputError, NanochainWarning
from nanochain._core.files import cache_folder
from nanochain.loading import ocr
from nanochain.loading.options import ReadOptions
from nanochain.loading.parsing import ParseJob
from nanochain.readers.image import page_picture
from tests.readers.pdfs import PICTURE, make_pdf, placed, saved, typeset, with_q_given_as
from tests.support.openai_server import error

WHOLE_PAGE_PICTURE = PICTURE.replace(b"200 0 0 200 50 500", b"595 0 0 842 0 0")


def photograph(pdf, height=260):
    """The top of the first page."""
    with pypdfium2.PdfDocument(pdf) as document:
        return document[0].render(scale=2).to_pil().convert("RGB").crop((100, 120, 1100, 120 + height))


def encoded(picture, kind, **options):
    picture.save(file := BytesIO(), kind, **options)
    return file.getvalue()


@pytest.fixture
def model(server):
    return nc.ChatModel("sees", base_url=server.url, api_key="x")


@pytest.fixture
def local_ocr():
    pytest.importorskip("rapidocr")


@pytest.mark.parametrize(("degrees", "kind"), [(2, "png"), (90, "pdf"), (180, "jpeg")])
def test_a_scanned_table_keeps_its_columns_however_it_lies(local_ocr, text_of, degrees, kind):
    rows = [["Item", "Paid in", "Paid out"], ["Refund", "40.00", ""], ["Rental", "", "40.00"]]
    picture = photograph(typeset("Your statement for the month of March", Table(rows, 90)))
    picture = picture.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    assert text_of(f"a.{kind}", encoded(picture, kind)).splitlines() == [
        "[OCR]",
        "Your statement for the month of March",
        "Item | Paid in | Paid out",
        "Item: Refund | Paid in: 40.00",
        "Item: Rental | Paid out: 40.00",
    ]


def test_scanned_columns_are_read_one_at_a_time(local_ocr, text_of):
    names = ["Ann", "Bob", "Cat", "Dan", "Eve", "Fay", "Gus", "Hal", "Ivy", "Joe"]
    lines = [Paragraph(f"{name} went to the shop to buy some milk") for name in names]
    text = text_of("a.png", encoded(photograph(typeset(BalancedColumns(lines))), "png"))
    assert [line[:3] for line in text.splitlines()[1:]] == names


def test_raised_and_struck_out_text_keeps_its_meaning(local_ocr, text_of):
    lines = ["Give 10<super>12</super> units", "It is <strike>$45.00</strike> $39.00 now", "Pay <u>1234</u> by May"]
    text = text_of("a.png", encoded(photograph(typeset(*lines), 120), "png"))
    assert text.splitlines() == ["[OCR]", "Give 10^12 units", "It is ~~$45.00~~ $39.00 now", "Pay 1234 by May"]


@pytest.mark.filterwarnings("error")
def test_letters_that_a_font_does_not_give_are_filled_in(local_ocr, text_of):
    assert text_of("a.pdf", with_q_given_as(" ")) == "We require a quote for the work\nby the end of May"


def test_each_page_of_a_tiff_is_read_once(local_ocr, write, monkeypatch):
    first, second = (photograph(typeset(text), 80) for text in ("The first sheet", "The second sheet"))
    path = write("fax.tif", encoded(first, "tiff", save_all=True, append_images=[second]))
    [document] = nc.load_documents(path)
    assert document.page_at(document.text.index("second")) == 2
    monkeypatch.setattr(ocr.ocr_pool, "call", lambda *_: pytest.fail("The page was read again."))
    assert [each.text for each in nc.load_documents(path.rename(path.with_name("copy.tif")))] == [document.text]


def test_pictures_of_unusual_kinds_stay_legible():
    def prepared(picture, kind, **options):
        return page_picture(ParseJob(encoded(picture, kind, **options), "a", ".png", ReadOptions()), 0)

    assert prepared(Image.new("1", (600, 6000)), "png").size == (447, 4472)
    assert prepared(Image.new("1", (200, 98)), "tiff", dpi=(204, 98)).size == (200, 204)
    for ink, ground in [(255, 0), (0, 255)]:
        picture = Image.new("LA", (9, 9))
        ImageDraw.Draw(picture).point((4, 4), (ink, 255))
        shades = prepared(picture, "png").convert("L")
        assert (shades.getpixel((4, 4)), shades.getpixel((0, 0))) == (ink, ground)


def test_a_scan_is_reported_without_ocr(write, tmp_path):
    scan = write("scan.pdf", saved(make_pdf(PICTURE)))
    with pytest.warns(NanochainWarning, match=r"scan\.pdf.*'ocr' extra"):
        assert [each.text for each in nc.load_documents(scan, ocr=False)] == [""]
    write("photo.png", b"")
    with pytest.warns(NanochainWarning, match="'ocr' extra") as caught:
        assert list(nc.load_documents(tmp_path, ocr=False)) == []
    assert len(caught) == 2


def test_ocr_needs_its_extra(tmp_path, write, monkeypatch):
    monkeypatch.setattr("nanochain.loading.options.find_spec", lambda name: None)
    with pytest.warns(NanochainWarning, match="'ocr' extra"):
        assert nc.load_files_from_path(write("a.pdf", saved(make_pdf(PICTURE)))) == [("a.pdf", "")]
    with pytest.raises(nc.NanochainError, match="ocr"):
        nc.load_documents(tmp_path, ocr=True)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(PICTURE, id="picture"),
        pytest.param(WHOLE_PAGE_PICTURE + b" " + placed([(30, 820, "Case 12 filed in May, " * 5)]), id="stamped"),
        pytest.param(b" ".join(b"%d 700 5 7 re f" % x for x in range(9, 590, 7)), id="outlined letters"),
        pytest.param("\ue001\ue002\ue003 \ue004\ue005", id="font without a character map"),
    ],
)
def test_a_page_without_readable_text_is_a_scan(text_of, page):
    with pytest.warns(NanochainWarning, match=r"a\.pdf has only pictures on page 3\..*OCR"):
        assert text_of("a.pdf", saved(make_pdf("Typed", "", page)), ocr=False).startswith("Typed")


def test_a_model_reads_only_the_scans_and_only_once(server, model, write):
    server.reply("Second page", "[no text]")
    path = write("a.pdf", saved(make_pdf("Typed", PICTURE, PICTURE)))
    for _ in range(2):
        with pytest.warns(NanochainWarning, match=r"no text in the pictures on page 3 of a\.pdf"):
            [document] = nc.load_documents(path, ocr=model)
        assert document.text.strip() == "Typed\n\n[OCR]\nSecond page\n\n[Picture]"
    assert len(server.requests) == 2
    [part] = [part for part in server.requests[0]["messages"][0]["content"] if part["type"] == "image_url"]
    assert Image.open(BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2]))).format == "JPEG"


def test_a_model_that_refuses_images_is_asked_once_and_nothing_is_kept(server, model, text_of):
    data = saved(make_pdf(*[PICTURE] * 3))
    server.reply(error(400, "This model does not take images."))
    with pytest.raises(InputError, match=r"page 1 of a\.pdf with sees.*does not take images"):
        text_of("a.pdf", data, ocr=model)
    assert len(server.requests) == 1
    server.default = "Words"
    assert text_of("a.pdf", data, ocr=model).split() == ["[OCR]", "Words"] * 3


def test_a_cut_reply_is_not_taken_for_the_page(server, model, text_of):
    server.reply({"content": "Half of the", "finish_reason": "length"})
    with pytest.raises(InputError, match=r"a\.png"):
        text_of("a.png", encoded(Image.new("RGB", (9, 9)), "png"), ocr=model)


def test_a_synced_scan_is_found_by_what_the_model_read(server, model, write, tmp_path):
    server.reply("The boiler was serviced in May.")
    write("receipt.jpg", encoded(Image.new("RGB", (9, 9)), "jpeg"))
    index = nc.vectorIndex(embedder=nc.testing.FakeEmbedder())
    index.sync(tmp_path, ocr=model)
    assert [passage.source for passage in index.search("boiler")] == ["receipt.jpg"]


def test_readings_that_are_no_longer_used_are_deleted(server, model, text_of):
    server.reply("Private")
    text_of("a.png", encoded(Image.new("RGB", (9, 9)), "png"), ocr=model)
    [entry] = (cache_folder() / "ocr").iterdir()
    os.utime(entry, (0, 0))
    ocr._prune.cache_clear()
    text_of("b.txt", "other")
    assert not entry.exists()


@pytest.mark.filterwarnings("error")
def test_a_logo_on_a_blank_page_is_not_a_scan_but_a_pictured_line_is(text_of):
    logo = PICTURE.replace(b"200 0 0 200", b"40 0 0 60")
    assert text_of("a.pdf", saved(make_pdf("Typed", logo)), ocr=False).strip() == "Typed"
    line = PICTURE.replace(b"200 0 0 200", b"150 0 0 12")
    with pytest.warns(NanochainWarning, match="only pictures on page 2"):
        text_of("b.pdf", saved(make_pdf("Typed", line)), ocr=False)
