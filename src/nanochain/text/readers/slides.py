"""PowerPoint decks. Each slide is a page."""

from collections.abc import Iterator
from typing import Any

from nanochain.errors import needs_extra
from nanochain.text.readers.archives import checked_archive
from nanochain.text.readers.tables import table_row


def read(data: bytes, name: str, encoding: str | None) -> list[str]:
    with needs_extra("office", f"Reading {name}"):
        import pptx
    return [_slide(slide) for slide in pptx.Presentation(checked_archive(data, name)).slides]


def _slide(slide: Any) -> str:
    title = slide.shapes.title
    heading = " ".join(title.text_frame.text.split()) if title is not None and title.has_text_frame else ""
    blocks = [f"# {heading}"] if heading else []
    blocks += _shapes(shape for shape in slide.shapes if not heading or shape != title)
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes is not None and notes.text.strip():
        blocks.append(f"Notes: {notes.text}")
    return "\n\n".join(block.strip() for block in blocks if block.strip()).replace("\v", "\n")


def _shapes(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield "\n".join(table_row(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield "\n".join(_chart(shape.chart))


def _chart(chart: Any) -> Iterator[str]:
    """The title and figures, from the XML, as python-pptx has no class for some kinds of chart."""
    yield "".join(chart.element.xpath("c:chart/c:title//a:t/text()"))
    for series in chart.element.xpath(".//c:ser"):
        labels, values = _points(series, "c:cat", "c:xVal"), _points(series, "c:val", "c:yVal")
        figures = (f"{labels[index]}: {value}" if index in labels else value for index, value in values.items())
        yield table_row([" ".join(series.xpath("c:tx//c:v/text()")), *figures])


def _points(series: Any, *axes: str) -> dict[str, str]:
    points: dict[str, str] = {}
    for point in series.xpath(" | ".join(f"{axis}//c:pt" for axis in axes)):
        points.setdefault(point.get("idx"), point.findtext("{*}v", ""))
    return points
