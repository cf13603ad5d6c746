"""The text in a picture, by the models that come with rapidocr. All of this runs in a worker process.

The lines that it finds are laid out like a PDF's, so that columns and tables are read in the same way. The models give
only characters, so raised and struck-out text is told by its ink.
"""

import math
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median, median_high
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from nanochain.loading.ocr import Reading, Word
from nanochain.readers.image import LONGEST_STRIP, scale_to
from nanochain.readers.inline import raised, struck
from nanochain.readers.pdf.layout import in_reading_order, lay_out
from nanochain.readers.pdf.segments import Segment
from nanochain.readers.pdf.spelling import LINE_END_HYPHEN
from nanochain.text.counting import has_unspaced_script, word_pattern

Box = Any  # an array of four corners, clockwise from the one where the text starts at the top
Pixels = Any  # an array of rows

_SEARCHED_SIDE = 1280  # pixels
_LOWEST_SCORE = 0.6
_CELL_GAP = 0.65  # in heights of a line's box, which has a margin around the text
_BOX_HEIGHT_IN_EMS = 1.25
_MOST_UNREAD_SHARE = 0.2
_LINES_THAT_VOTE = 7
_INK_CONTRAST = 50  # of 255

# In finding raised and struck-out text, distances are in heights of a capital letter, and rows count from the top.
_FEWEST_PIXELS = 10  # in that height; smaller print is too blurred to measure
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻"
_POWER = re.compile(r"[-+]?\d+(?:,\d+)*[-+]?")
_FOOTNOTE = re.compile(r"\(\w{1,2}\)")


def recognise(picture: Image.Image, threads: int) -> Reading:
    """The text in a picture, which may be turned or askew."""
    engine = _engine(threads)
    boxes = _find_lines(picture, engine)
    if not boxes:
        return Reading("", [])
    boxes = _turned_upright(boxes, picture, engine)
    along = sum((box[1] - box[0]) * _width(box) ** 2 for box in boxes)  # Long lines show the angle best.
    along /= np.linalg.norm(along)
    up = np.array([along[1], -along[0]])
    segments = []
    words: list[list[Word]] = []
    unread_width = 0.0
    for box in (cell for line in boxes for cell in _cut_at_gaps(line, picture)):
        text, line_words = _read(box, picture, engine)
        if text:
            size = _height(box) / _BOX_HEIGHT_IN_EMS
            left, right = float(box[0] @ along), float(box[1] @ along)
            y = float(box.mean(axis=0) @ up)
            segments.append(Segment(text, left + 0.2 * size, right - 0.2 * size, y, size, start=len(words)))
            words.append(line_words)
        elif _width(box) > 4 * _height(box):  # Smaller ones are mostly icons.
            unread_width += _width(box)
    if any("$" in segment.text for segment in segments):  # One that stands apart from its amount is often read as S.
        segments = [replace(each, text="$") if each.text in ("S", "s") else each for each in segments]
    segments = in_reading_order(segments)
    words_in_order = [word for segment in segments for word in words[segment.start]]
    return Reading(lay_out(segments), words_in_order, unread_width > _MOST_UNREAD_SHARE * sum(map(_width, boxes)))


def _find_lines(picture: Image.Image, engine: Any) -> list[Box]:
    """Finding lines takes fewer pixels than reading them, and most of the time."""
    scale = min(scale_to(picture, _SEARCHED_SIDE), 2)
    copy = picture.resize((math.ceil(picture.width * scale), math.ceil(picture.height * scale)))
    found = engine(copy, use_det=True, use_cls=False, use_rec=False)
    return [] if found.boxes is None else list(found.boxes / scale)


def _turned_upright(boxes: list[Box], picture: Image.Image, engine: Any) -> list[Box]:
    """Number the corners of every box by the direction of the page's longest lines."""
    if sum(map(_height, boxes)) > 1.5 * sum(map(_width, boxes)):
        boxes = [np.roll(box, -1, axis=0) for box in boxes]
    votes = []
    for box in sorted(boxes, key=_width)[-_LINES_THAT_VOTE:]:
        [(angle, score)] = engine(_crop(box, picture), use_det=False, use_cls=True, use_rec=False).cls_res
        votes.append(score if angle == "180" else 1 - score)
    if median(votes) > 0.8:
        return [np.roll(box, 2, axis=0) for box in boxes]
    return boxes


def _cut_at_gaps(box: Box, picture: Image.Image) -> Iterator[Box]:
    """Neighbouring cells of a table are often found as one line."""
    pixels = np.asarray(_crop(box, picture).convert("L"))
    height, width = pixels.shape
    has_ink = np.ptp(pixels[height // 5 : height - height // 5], axis=0) > _INK_CONTRAST
    is_border = np.all(abs(pixels - np.median(pixels)) > _INK_CONTRAST, axis=0)
    inked = np.flatnonzero(has_ink & ~is_border)
    has_border = np.diff(np.cumsum(is_border)[inked]) > 0
    gaps = np.diff(inked) / height
    start = 0.0
    for gap in np.flatnonzero((gaps > _CELL_GAP) | (has_border & (gaps > 0.3))):
        yield _part(box, start, (inked[gap] + 0.2 * height) / width)
        start = (inked[gap + 1] - 0.2 * height) / width
    yield _part(box, start, 1)


def _part(box: Box, start: float, end: float) -> Box:
    top, bottom = box[1] - box[0], box[2] - box[3]
    return np.array([box[0] + start * top, box[0] + end * top, box[3] + end * bottom, box[3] + start * bottom])


def _read(box: Box, picture: Image.Image, engine: Any) -> tuple[str, list[Word]]:
    """A box's text and words. None if the model is unsure, or drops most characters, as in a script that it lacks."""
    if _height(box) > 2 * _width(box):  # a label that runs down the page
        box = np.roll(box, -1, axis=0)
    line = _crop(box, picture)
    result = engine(line, use_det=False, use_cls=False, use_rec=True, return_word_box=True)
    if not getattr(result, "txts", None) or result.scores[0] < _LOWEST_SCORE:
        return "", []
    text = " ".join(result.txts[0].split())
    if len(text.replace(" ", "")) < 0.6 * _width(box) / _height(box):
        return "", []
    [words] = result.word_results  # The model reads a line in even steps, and tells at which it found each character.
    centres = [(step + 0.5) * line.width / words.line_txt_len for steps in words.word_cols for step in steps]
    found = list(_words(text, [centre / line.width for centre in centres], box, picture))
    text = _with_marks(text, centres, np.asarray(line.convert("L")))
    return re.sub(r"(?<=[^\W\d_])-$", LINE_END_HYPHEN, text), found


def _words(text: str, centres: list[float], box: Box, picture: Image.Image) -> Iterator[Word]:
    """The words of a line, given how far along its box each character is."""
    half_a_letter = 0.5 / len(text)
    first = 0
    for word in word_pattern().findall(text):
        own = centres[first : first + len(word)] or [0, 1]
        corners = _part(box, own[0] - half_a_letter, own[-1] + half_a_letter) / picture.size
        yield Word(word, *corners.min(axis=0).round(4).tolist(), *corners.max(axis=0).round(4).tolist())
        first += len(word)


def _crop(box: Box, picture: Image.Image) -> Image.Image:
    size = (round(_width(box)), round(_height(box)))
    corners = box[[0, 3, 2, 1]].flatten().tolist()
    return picture.transform(size, Image.Transform.QUAD, corners, Image.Resampling.BICUBIC, fillcolor="white")


def _width(box: Box) -> float:
    return max(math.dist(box[0], box[1]), 1)


def _height(box: Box) -> float:
    return max(math.dist(box[0], box[3]), 1)


@cache
def _engine(threads: int) -> Any:
    import rapidocr

    # Given the path of each model, rapidocr never tries to download one.
    models = Path(rapidocr.__file__).parent / "models"
    settings: dict[str, object] = {
        "Global.log_level": "critical",
        "Global.max_side_len": LONGEST_STRIP,
        "Det.limit_side_len": 32,  # or else it enlarges a narrow strip many times
        "Rec.rec_img_shape": [3, 48, 64],  # or else it pads each of a table's cells to five times that width
        "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
        "EngineConfig.onnxruntime.intra_op_num_threads": threads,
    }
    for step in ("Det", "Cls", "Rec"):
        found = sorted(models.glob(f"*_{step.lower()}_*.onnx"))
        if not found:
            raise ImportError(f"rapidocr has no {step} model in {models}")
        settings[f"{step}.model_path"] = str(found[-1])
    return rapidocr.RapidOCR(params=settings)


class _Shape(NamedTuple):
    """Ink with blank columns on both sides: a character, or several that touch."""

    left: int
    right: int
    top: int
    bottom: int


def _with_marks(text: str, centres: list[float], pixels: Pixels) -> str:
    """A line's text with "^" and "~~", given the x of each character that is not a space, and the line in grey."""
    contrast = abs(pixels - np.median(pixels))
    darkness = contrast / max(np.percentile(contrast, 99), 1)
    shapes = list(_shapes(darkness > 0.5))
    places = [place for place, char in enumerate(text) if char != " "]
    height = float(np.percentile([shape.bottom - shape.top for shape in shapes] or [0], 80))
    if height < _FEWEST_PIXELS or len(places) != len(centres) or has_unspaced_script(text):
        return text
    gaps = [(left.right + right.left) / 2 for left, right in pairwise(shapes)]
    styles = [""] * len(text)
    for place, x in zip(places, centres, strict=True):
        shape = shapes[bisect(gaps, x)]
        if _is_struck(shape, darkness, height):
            styles[place] = "struck"
        elif text[place] in _SUPERSCRIPTS or _is_raised(shape, shapes, height):
            styles[place] = "raised"
        if place > 1 and styles[place - 2] == styles[place] == "struck":
            styles[place - 1] = "struck"
    marked = ""
    end = 0
    for style, group in groupby(styles):
        start, end = end, end + len(list(group))
        part, previous, following = text[start:end], text[start - 1 : start], text[end : end + 1]
        plain = unicodedata.normalize("NFKC", part).replace("−", "-")
        if style == "struck" and len(part) > 1 and not (previous.isalpha() or following.isalpha()):
            part = struck(part)
        elif style == "raised" and _FOOTNOTE.fullmatch(plain):
            part = "^" + plain
        elif style == "raised" and _POWER.fullmatch(plain) and previous.strip() and not re.match(r"[\d/]", following):
            part = raised(plain, marked)  # unlike a quotation mark, or the 5 of 7⅝
        marked += part
    return marked


def _stretches(flags: Pixels) -> list[tuple[int, int]]:
    """The start and end of each stretch of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _shapes(ink: Pixels) -> Iterator[_Shape]:
    for left, right in _stretches(ink.any(axis=0)):
        # The tallest part, since the picture may also hold the edges of the lines above and below.
        top, bottom = max(_stretches(ink[:, left:right].any(axis=1)), key=lambda rows: rows[1] - rows[0])
        yield _Shape(left, right, top, bottom)


def _is_raised(shape: _Shape, shapes: list[_Shape], height: float) -> bool:
    """A shape is compared with the letters just before it, since a long line may be askew."""
    before = [each for each in shapes[: shapes.index(shape)] if each.bottom - each.top > 0.45 * height][-8:]
    if not before:
        return False
    rise = (median_high(letter.bottom for letter in before) - shape.bottom) / height
    if shape.bottom - shape.top < 0.2 * height:  # a minus sign
        return rise > 0.55
    return rise > 0.3 and shape.top < median(letter.top for letter in before)


def _is_struck(shape: _Shape, darkness: Pixels, height: float) -> bool:
    """Whether a line runs through the middle of several letters, with bare paper between them. Blur joins them too."""
    letters = darkness[shape.top : shape.bottom, shape.left : shape.right]
    if shape.right - shape.left < 1.3 * height or len(letters) < 0.6 * height:
        return False
    margin, reach = round(0.3 * len(letters)), round(0.2 * height)
    for row in range(margin + 1, len(letters) - margin):
        if np.mean(letters[row - 1 : row + 1].max(axis=0) > 0.5) > 0.95:
            above = letters[: max(row - reach, 0)].max(axis=0, initial=0)
            below = letters[row + reach :].max(axis=0, initial=0)
            if np.mean(np.minimum(above, below) > 0.5) > 0.25 and np.mean(np.maximum(above, below) < 0.15) > 0.03:
                return True
    return False
