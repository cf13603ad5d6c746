"""What slides of every format share: the order in which a person reads their shapes, and the text of a page."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from nanochain.readers import inline

_ACROSS = 0
_DOWN = 1
_OVERLAP = 0.1  # Boxes are drawn loosely, so this share of each side may lie over a neighbour.
_LONGEST_LABEL = 60


class Box(NamedTuple):
    """Where a shape lies, in any unit."""

    left: float = 0
    top: float = 0
    width: float = 0
    height: float = 0

    def span(self, axis: int, margin: float = 0) -> tuple[float, float]:
        """Where it starts and ends along an axis, less a share of its length at each end."""
        start, length = self[axis], self[axis + 2]
        return start + margin * length, start + (1 - margin) * length


class Shape(NamedTuple):
    """The text of a shape, or of a group of shapes."""

    text: str
    box: Box
    is_title: bool = False


def format_slide(shapes: Iterable[Shape], notes: str = "", comments: Iterable[str] = ()) -> str:
    """A slide's title, its other shapes in reading order, the speaker's notes, then the comments."""
    blocks = [format_shapes(shapes)]
    if notes:
        blocks.append(f"Notes: {notes}")
    return "\n\n".join(filter(None, [*blocks, *comments]))


def format_shapes(shapes: Iterable[Shape]) -> str:
    """The text of some shapes in reading order."""
    shown = [shape for shape in shapes if shape.text]
    titles = [inline.heading(1) + " ".join(shape.text.split()) for shape in shown if shape.is_title]
    others = _reading_order([shape for shape in shown if not shape.is_title])
    return "\n\n".join(titles + [shape.text for shape in others])


def _reading_order(shapes: list[Shape]) -> list[Shape]:
    """Cut the slide into rows or columns along its empty strips, and each of those again."""
    rows = _bands(shapes, _DOWN)
    columns = _bands(shapes, _ACROSS)
    if len(rows) <= 1 and len(columns) <= 1:
        return sorted(shapes, key=lambda shape: (shape.box.top, shape.box.left))
    if len(columns) == 1:
        parts = _join_columned_rows(rows)
    elif len(rows) == 1:
        parts = columns
    elif _are_labelled_values(rows) or _widest_gap(rows, _DOWN) >= _widest_gap(columns, _ACROSS):
        parts = rows
    else:
        parts = columns
    return [shape for part in parts for shape in _reading_order(part)]


def _bands(shapes: Sequence[Shape], axis: int) -> list[list[Shape]]:
    """The groups of shapes that empty strips divide along an axis."""
    bands: list[list[Shape]] = []
    band_end = 0.0
    for shape in sorted(shapes, key=lambda shape: shape.box.span(axis, _OVERLAP)[0]):
        start, end = shape.box.span(axis, _OVERLAP)
        if not bands or start > band_end:
            bands.append([])
            band_end = end
        bands[-1].append(shape)
        band_end = max(band_end, end)
    return bands


def _widest_gap(bands: list[list[Shape]], axis: int) -> float:
    gaps = []
    for before, after in pairwise(bands):
        end = max(shape.box.span(axis)[1] for shape in before)
        gaps.append(min(shape.box.span(axis)[0] for shape in after) - end)
    return max(gaps)


def _join_columned_rows(rows: list[list[Shape]]) -> list[list[Shape]]:
    """Keep together neighbouring rows that share columns, such as headings and the text under each."""
    parts = [rows[0]]
    for row in rows[1:]:
        if len(parts[-1]) > 1 and len(_bands(parts[-1] + row, _ACROSS)) > 1:
            parts[-1] = parts[-1] + row
        else:
            parts.append(row)
    return parts


def _are_labelled_values(rows: list[list[Shape]]) -> bool:
    """Whether the shapes are a table drawn by hand, in which each row opens with a short label."""
    if any(len(row) < 2 for row in rows):
        return False
    labels = [min(row, key=lambda shape: shape.box.left).text for row in rows]
    if any(len(label) > _LONGEST_LABEL or "\n" in label for label in labels):
        return False
    return len(rows) > 2 or all(label.endswith(":") for label in labels)
