"""Pictures of pages, from a PDF or an image file: for OCR, for a model to look at, and to show a citation."""

import math
import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from difflib import SequenceMatcher
from functools import partial
from importlib.util import find_spec
from io import BytesIO
from itertools import accumulate
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw, ImageOps, ImageStat, UnidentifiedImageError
from pypdfium2 import PdfPage, raw

from nanochain.errors import InputError
from nanochain.loading.formats import READERS, extension
from nanochain.loading.ocr import Word, find_words
from nanochain.loading.options import ReadOptions
from nanochain.loading.parsing import ParseJob, reader_errors
from nanochain.loading.reading import run_in_worker
from nanochain.loading.workers import Limits, WorkerError
from nanochain.readers.pdf import open_pdf
from nanochain.readers.pdf.page import Page
from nanochain.text.quotes import QuoteFinder, Span

Region = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the page

MAX_IMAGE_PAGES = 5_000
LONGEST_STRIP = 16_000  # pixels
IMAGE_LIMITS = Limits(seconds=30, memory_bytes=2_000_000_000)
REGION_HELP = (
    'A part of the page to zoom in on: "top", "bottom", "left", "right", "center", a corner such as "top-left", '
    'or "left,top,right,bottom" as fractions of the page, such as "0,0.5,1,0.8".'
)

_FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF"]  # Pillow would hand some others to outside programs.
_OCR_SIDE = 2000  # pixels
_SHOWN_SIDE = 1568  # Providers shrink a larger picture.
_MOST_PNG_BYTES = 3_700_000  # which is 5 MB in base64
_MOST_COLOURS_IN_PRINT = 2000
_MAX_SCALE = 200 / 72  # 200 dots an inch, for a whole page
_WHOLE_PAGE = (0.0, 0.0, 1.0, 1.0)
# Halves overlap, so that what lies across the middle is whole in one of them.
_NAMED_SIDES = {"top": (3, 0.55), "upper": (3, 0.55), "bottom": (1, 0.45), "lower": (1, 0.45)}
_NAMED_SIDES |= {"left": (2, 0.55), "right": (0, 0.45)}
_MARKER_YELLOW = (255, 226, 64)
_LABEL = re.compile(r"(^|\| )[^|]*: ")  # what a labelled row adds to each value
_TYPE_MARKS = re.compile(r"~~|\^")


def has_page_images(name: str) -> bool:
    """Whether a file of this name is a PDF or an image."""
    return READERS.get(extension(name)) in ("pdf", "image")


def page_image(
    data: Path | bytes,
    name: str,
    page: int = 1,
    *,
    region: str | Sequence[float] | None = None,
    quotes: Sequence[str] = (),
) -> bytes:
    """A page as a viewer shows it, as a PNG file that every vision model takes. A worker process draws it.

    Args:
        data: The bytes or path of a PDF or an image file.
        name: The file's source, for its type and for messages.
        page: The page, counted from 1.
        region: The part to zoom in on, as REGION_HELP describes. By default, the whole page.
        quotes: Parts of the page's text to highlight. Any that are not on the page are ignored.

    Raises:
        InputError: If there is no such page or region, or the file is damaged or too costly to draw.
    """
    if not has_page_images(name):
        raise InputError(f"{name} has no picture of its pages, as it is neither a PDF nor an image.")
    job = ParseJob(data, name, extension(name), ReadOptions(ocr=False))
    area = _checked_region(region)
    try:
        words: list[Word] = []
        if quotes:
            words, is_scan = run_in_worker(partial(_words_of, job, page - 1), IMAGE_LIMITS)
            if is_scan and find_spec("rapidocr"):
                words = find_words(job, page - 1) + words
        return run_in_worker(partial(_png_of, job, page - 1, area, words, list(quotes)), IMAGE_LIMITS)
    except WorkerError as error:
        raise InputError(f"Cannot draw page {page} of {name}: {error}.") from None


def count_pages(data: bytes, name: str) -> int:
    """How many pages an image has. Only TIFF has several: other formats' frames are an animation."""
    with _open(data, name) as image:
        count: int = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    if count > MAX_IMAGE_PAGES:
        raise InputError(f"{name} has over the limit of {MAX_IMAGE_PAGES:,} pages. Split the file.")
    return count


def page_picture(job: ParseJob, index: int, side: int = _OCR_SIDE, region: Region = _WHOLE_PAGE) -> Image.Image:
    """One page of a PDF or of an image file, upright and opaque. By default its size suits OCR."""
    if job.reader == "pdf":
        return _render(job, index, side, region)
    _check_page(job, index, count_pages(job.read_data(), job.source))
    with _open(job.content, job.source) as image:
        image.seek(index)
        picture = ImageOps.exif_transpose(image)
        across, down = map(float, image.info.get("dpi", (1, 1)))
    if picture.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip to white
        picture = picture.convert("I").point(lambda value: value / 256).convert("L")
    if picture.has_transparency_data:  # Light print on a transparent ground is meant to be seen on a dark one.
        picture = picture.convert("RGBA")
        shades = ImageStat.Stat(picture.convert("L"), mask=picture.getchannel("A"))
        ground = "black" if shades.count[0] and shades.extrema[0][0] > 160 else "white"
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, ground), picture)
    picture = picture.convert("RGB")
    if down and 1.5 < across / down < 4:  # A fax has half as many dots down the page as across it.
        picture = picture.resize((picture.width, round(picture.height * across / down)))
    left, top, right, bottom = (share * length for share, length in zip(region, picture.size * 2, strict=True))
    picture = picture.crop((int(left), int(top), math.ceil(right), math.ceil(bottom)))
    longest = max(picture.size) * scale_to(picture, side)
    picture.thumbnail((longest, longest))
    return picture


def scale_to(picture: Image.Image, longest_side: int) -> float:
    """The scale that gives a page this side. A long receipt or screenshot gets as many pixels, and stays legible."""
    long, short = max(picture.size), min(picture.size)
    side = min(long, math.sqrt(2 * long * short))
    return min(longest_side / side, LONGEST_STRIP / long)


def page_jpeg(job: ParseJob, index: int) -> bytes:
    """A page as a file that every vision model takes."""
    picture = page_picture(job, index)
    picture.thumbnail((_OCR_SIDE, _OCR_SIDE))
    picture.save(file := BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _open(content: Path | bytes, name: str) -> Image.Image:
    try:
        return Image.open(BytesIO(content) if isinstance(content, bytes) else content, formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError(f"Cannot read {name}: it is damaged, or not an image. Save it again as PNG.") from None
    except Image.DecompressionBombError as error:
        raise InputError(f"Cannot read {name}: it has too many pixels. Save a smaller copy. {error}") from None


def _render(job: ParseJob, index: int, side: int, region: Region) -> Image.Image:
    with _pdf_page(job, index) as page:
        width, height = page.get_size()
        left, top, right, bottom = region
        scale = min(side, _MAX_SCALE * max(width, height)) / max((right - left) * width, (bottom - top) * height)
        margins = (left * width, (1 - bottom) * height, (1 - right) * width, top * height)
        picture: Image.Image = page.render(scale=scale, crop=margins).to_pil().convert("RGB")
    return picture


@contextmanager
def _pdf_page(job: ParseJob, index: int) -> Iterator[PdfPage]:
    with open_pdf(job.content, job.source) as pdf:
        if pdf.get_formtype() == raw.FORMTYPE_ACRO_FORM:  # Fields may have values that no program has drawn yet.
            pdf.init_forms()
        _check_page(job, index, len(pdf))
        with closing(pdf[index]) as page:
            yield page


def _check_page(job: ParseJob, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise InputError(f"{job.source} has {count} pages, counted from 1, so there is no page {index + 1}.")


def _checked_region(region: str | Sequence[float] | None) -> Region:
    text = "" if region is None else str(region).lower()
    sides = [float(number) for number in re.findall(r"-?\d*\.?\d+", text)]
    words = set(re.findall("[a-z]+", text)) - {"half", "corner", "page", "full", "whole", "all"}
    if not sides and words and words <= {"center", "centre", "middle"}:
        sides = [0.2, 0.2, 0.8, 0.8]
    elif not sides and words <= _NAMED_SIDES.keys():
        sides = list(_WHOLE_PAGE)
        for position, share in map(_NAMED_SIDES.__getitem__, words):
            sides[position] = share
    elif max(sides, default=0) > 2:
        sides = [percentage / 100 for percentage in sides]
    if len(sides) == 4 and min(sides) >= 0 and max(sides) <= 1:
        left, top, right, bottom = sides
        if min(right - left, bottom - top) >= 0.01:
            return left, top, right, bottom
    raise InputError(f"{region!r:.80} is not a region. {REGION_HELP}")


def _words_of(job: ParseJob, index: int) -> tuple[list[Word], bool]:
    """The words that a page's own text shows, and whether only OCR can find others."""
    with reader_errors(job):
        if job.reader != "pdf":
            return [], True
        with _pdf_page(job, index) as source:
            page = Page(source, include_hidden=False)
            return page.words(), page.is_scan


def _png_of(job: ParseJob, index: int, region: Region, words: list[Word], quotes: list[str]) -> bytes:
    with reader_errors(job):
        picture = page_picture(job, index, _SHOWN_SIDE, region)
    picture.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    if words:
        picture = _highlighted(picture, region, _quoted(words, quotes))
    picture.save(file := BytesIO(), "PNG", compress_level=1)
    # A palette makes print a third of the size. It puts bands in a photograph, so there it is the last resort.
    if picture.getcolors(_MOST_COLOURS_IN_PRINT) or file.tell() > _MOST_PNG_BYTES:
        picture.quantize(method=Image.Quantize.FASTOCTREE).save(file := BytesIO(), "PNG")
    return file.getvalue()


def _highlighted(picture: Image.Image, region: Region, words: list[Word]) -> Image.Image:
    """The picture as if a marker pen had gone over these words."""
    across = picture.width / (region[2] - region[0])
    down = picture.height / (region[3] - region[1])
    ink = Image.new("RGB", picture.size, "white")
    pen = ImageDraw.Draw(ink)
    for word in words:
        left, right = sorted([(word.left - region[0]) * across, (word.right - region[0]) * across])
        top, bottom = sorted([(word.top - region[1]) * down, (word.bottom - region[1]) * down])
        reach = 0.3 * min(right - left, bottom - top)  # to cover the spaces between words
        pen.rectangle((left - reach, top, right + reach, bottom), _MARKER_YELLOW)
    return ImageChops.multiply(picture, ink)


def _quoted(words: list[Word], quotes: list[str]) -> list[Word]:
    texts = [_TYPE_MARKS.sub("", word.text) for word in words]
    finder = QuoteFinder(" ".join(texts))
    spans = [span for quote in quotes for span in _find(_TYPE_MARKS.sub("", quote), finder)]
    starts = list(accumulate((len(text) + 1 for text in texts), initial=0))
    return [word for start, end in spans for word in words[bisect(starts, start + 1) - 1 : bisect(starts, end - 1)]]


def _find(quote: str, finder: QuoteFinder) -> list[Span]:
    """Where a quote is on the page, whose words lack our labels and marks, and may come in another order."""
    values = _LABEL.sub(r"\1", quote) if " | " in quote and "\n" not in quote else quote
    spans = finder.find(quote) or finder.find(values)
    if spans:
        return spans
    if "\n" in quote:
        return [span for line in quote.splitlines() if len(line) > 3 for span in _find(line, finder)]
    return _most_alike(values.replace(" |", ""), finder.text)


def _most_alike(quote: str, text: str) -> list[Span]:
    """The parts of a quote that stand around its longest match in a text, if they make up most of it."""
    longest = SequenceMatcher(None, quote, text, autojunk=False).find_longest_match()
    start = max(0, longest.b - 2 * longest.a - 10)
    nearby = text[start : longest.b + 2 * (len(quote) - longest.a)]
    blocks = SequenceMatcher(None, quote, nearby, autojunk=False).get_matching_blocks()
    blocks = [block for block in blocks if block.size > 3]
    if sum(block.size for block in blocks) < 0.7 * len(quote):
        return []
    return [(start + block.b, start + block.b + block.size) for block in blocks]
