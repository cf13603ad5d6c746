"""The text in a picture, by the models that come with rapidocr. All of this runs in a worker process.

The lines that it finds are laid out like a PDF's, so that columns and tables are read in the same way.
"""

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

from nanochain.readers.image import LONGEST_STRIP, scale_to
from nanochain.readers.image_marks import with_marks
from nanochain.readers.pdf.hyphens import LINE_END_HYPHEN
from nanochain.readers.pdf.layout import in_reading_order, lay_out
from nanochain.readers.pdf.runs import Segment

Box = Any  # an array of four corners, clockwise from the one where the text starts at the top

_SEARCHED_SIDE = 1280  # pixels
_LOWEST_SCORE = 0.6
_CELL_GAP = 0.65  # in heights of a line's box, which has a margin around the text
_BOX_HEIGHT_IN_EMS = 1.25
_LINES_THAT_VOTE = 7
_INK_CONTRAST = 50  # of 255


def recognise(picture: Image.Image, threads: int) -> tuple[str, float]:
    """The text in a picture, which may be turned or askew, and the share of its lines that could not be read."""
    engine = _engine(threads)
    boxes = _find_lines(picture, engine)
    if not boxes:
        return "", 0
    boxes = _turned_upright(boxes, picture, engine)
    along = sum((box[1] - box[0]) * _width(box) ** 2 for box in boxes)  # Long lines show the angle best.
    along /= np.linalg.norm(along)
    up = np.array([along[1], -along[0]])
    segments = []
    unread_width = 0.0
    for box in (cell for line in boxes for cell in _cut_at_gaps(line, picture)):
        text = _read(box, picture, engine)
        if text:
            size = _height(box) / _BOX_HEIGHT_IN_EMS
            left, right = float(box[0] @ along), float(box[1] @ along)
            segments.append(Segment(text, left + 0.2 * size, right - 0.2 * size, float(box.mean(axis=0) @ up), size))
        elif _width(box) > 4 * _height(box):  # Smaller ones are mostly icons.
            unread_width += _width(box)
    if any("$" in segment.text for segment in segments):
        for segment in segments:
            if segment.text in ("S", "s"):  # A dollar sign that stands apart from its amount is often read so.
                segment.text = "$"
    return lay_out(in_reading_order(segments)), unread_width / sum(map(_width, boxes))


def _find_lines(picture: Image.Image, engine: Any) -> list[Box]:
    """Finding lines takes fewer pixels than reading them, and most of the time."""
    scale = min(scale_to(picture, _SEARCHED_SIDE), 2)
    copy = picture.resize((math.ceil(picture.width * scale), math.ceil(picture.height * scale)))
    found = engine(copy, use_det=True, use_cls=False, use_rec=False)
    if found.boxes is None:
        return []
    return [box / scale for box in found.boxes]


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


def _read(box: Box, picture: Image.Image, engine: Any) -> str:
    """A box's text, or "" if the model is unsure, or drops most characters, as it does in a script that it lacks."""
    if _height(box) > 2 * _width(box):  # a label that runs down the page
        box = np.roll(box, -1, axis=0)
    line = _crop(box, picture)
    result = engine(line, use_det=False, use_cls=False, use_rec=True, return_word_box=True)
    if not getattr(result, "txts", None) or result.scores[0] < _LOWEST_SCORE:
        return ""
    text = " ".join(result.txts[0].split())
    if len(text.replace(" ", "")) < 0.6 * _width(box) / _height(box):
        return ""
    [words] = result.word_results  # The model reads a line in even steps, and tells at which it found each character.
    centres = [(step + 0.5) * line.width / words.line_txt_len for steps in words.word_cols for step in steps]
    text = with_marks(text, centres, np.asarray(line.convert("L")))
    return re.sub(r"(?<=[^\W\d_])-$", LINE_END_HYPHEN, text)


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
        "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
        "EngineConfig.onnxruntime.intra_op_num_threads": threads,
    }
    for step in ("Det", "Cls", "Rec"):
        found = sorted(models.glob(f"*_{step.lower()}_*.onnx"))
        if not found:
            raise ImportError(f"rapidocr has no {step} model in {models}")
        settings[f"{step}.model_path"] = str(found[-1])
    return rapidocr.RapidOCR(params=settings)
