"""DrawingML, in which Word, PowerPoint and Excel files hold text boxes, tables, charts and SmartArt."""

from collections.abc import Iterator, Sequence

from nanochain.readers import inline
from nanochain.readers.equations import office_math
from nanochain.readers.flow import Block, Paragraph, Style, cell_of, join_blocks, script_of_position
from nanochain.readers.markup import RELATIONSHIP, Element, Package, attribute, integer, is_true, local_name
from nanochain.readers.numbering import bullet, format_number
from nanochain.readers.office.number_formats import format_stored
from nanochain.readers.tables import format_cells

A = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_INCH = 914_400
_NUMBER_FORMATS = {"alphaLc": "lowerLetter", "alphaUc": "upperLetter", "romanLc": "lowerRoman", "romanUc": "upperRoman"}
_NUMBER_TEMPLATES = {"ParenBoth": "({})", "ParenR": "{})", "Plain": "{}"}
_BULLETS = (f"{A}buNone", f"{A}buAutoNum", f"{A}buChar")


class SlideNumbering:
    """Counts the numbered paragraphs of one text box. Any other paragraph at a level ends its list."""

    def __init__(self) -> None:
        self._lists: dict[int, tuple[str, int, int]] = {}  # the scheme, the start and the last number at each depth

    def next_label(self, depth: int, scheme: str, start: int) -> str:
        """What opens a paragraph. `scheme` is a name such as "romanLcPeriod", or "" if it has no number."""
        number = start
        previous = self._lists.get(depth)
        if previous and previous[:2] == (scheme, start):
            number = previous[2] + 1
        self._lists = {higher: state for higher, state in self._lists.items() if higher < depth}
        if not scheme:
            return ""
        self._lists[depth] = (scheme, start, number)
        label = format_number(number, _NUMBER_FORMATS.get(scheme[:7], "decimal"))
        templates = (template for ending, template in _NUMBER_TEMPLATES.items() if scheme.endswith(ending))
        return next(templates, "{}.").format(label) + " "


def paragraphs(shape: Element, inherited: Sequence[Element] = ()) -> list[Block]:
    """The text of a shape, cell or comment. `inherited` has the placeholders that it takes its numbering from."""
    numbering = SlideNumbering()
    blocks = []
    for element in shape.iterfind(f"*/{A}p"):
        paragraph = _paragraph(element)
        if not paragraph.text().strip():
            continue
        depth = integer(attribute(element, f"{A}pPr", "lvl"))
        marker = _marker(element, [shape, *inherited], depth)
        prefix = numbering.next_label(depth, marker.get("type", ""), integer(marker.get("startAt"), 1))
        if marker.get("char"):
            font = attribute(marker.getparent(), f"{A}buFont", "typeface")
            prefix = bullet(inline.from_symbol_font(marker.get("char", ""), font))
        blocks += paragraph.finish(prefix)
    return blocks


def _marker(paragraph: Element, shapes: Sequence[Element], depth: int) -> Element:
    """The element that says how a paragraph is numbered, or else the paragraph, which has no such attributes."""
    candidates = [paragraph.find(f"{A}pPr"), *(shape.find(f".//{A}lstStyle/{A}lvl{depth + 1}pPr") for shape in shapes)]
    for properties in candidates:
        if properties is not None:
            for marker in properties.iterchildren(*_BULLETS):
                return marker
    return paragraph


def _paragraph(element: Element) -> Paragraph:
    paragraph = Paragraph(None)
    for child in element:
        name = local_name(child)
        if name in ("r", "fld"):
            text = child.findtext(f"{A}t") or ""
            symbol_font = attribute(child, f"{A}rPr/{A}sym", "typeface")
            paragraph.add(inline.from_private_use(text, symbol_font), _style(child.find(f"{A}rPr")))
        elif name == "br":
            paragraph.add("\n")
        elif name in ("m", "AlternateContent") and len(child):
            paragraph.add_equation(office_math(child[0]))
    return paragraph


def _style(properties: Element | None) -> Style:
    if properties is None:
        return Style()
    script = script_of_position(properties.get("baseline", "0"))
    font = attribute(properties, f"{A}latin", "typeface")
    is_struck = properties.get("strike", "noStrike") != "noStrike"
    return Style(script, is_struck, is_bold=is_true(properties.get("b")), font=font)


def description(properties: Element | None, width: float = 0, height: float = 0) -> str:
    """The mark of a shape, from the element that names it. Only a picture or a drawing is given its size."""
    if properties is None:
        return ""
    return inline.picture(properties.get("descr") or properties.get("title") or "", width / _INCH, height / _INCH)


def is_picture(shape: Element) -> bool:
    """Whether a shape shows an image, or is a drawing of several shapes, and has no text."""
    is_drawing = len(shape.findall(".//{*}spPr")) > 1
    return (is_drawing or shape.find(f".//{A}blip") is not None) and shape.find(".//{*}t") is None


def graphic(frame: Element, package: Package, part: str) -> str:
    """The text of the table, chart or SmartArt in a frame of a part, or "" if it holds none of them."""
    for content in frame.iterfind(f".//{A}graphicData/*"):
        name = local_name(content)
        if name == "tbl":
            return _table(content)
        if name in ("chart", "relIds"):
            link = package.links(part).get(content.get(f"{RELATIONSHIP}id") or content.get(f"{RELATIONSHIP}dm", ""))
            if link and name == "chart":
                return "\n".join(filter(None, _chart(package.xml(link.path))))
            if link:
                points = package.xml(link.path).iter("{*}pt")
                return join_blocks([block for point in points for block in paragraphs(point)], "\n")
    return ""


def _table(table: Element) -> str:
    rows = []
    for row in table.iterfind(f"{A}tr"):
        cells = []
        for cell in row.iterfind(f"{A}tc"):
            if not is_true(cell.get("hMerge")) and not is_true(cell.get("vMerge")):
                cells.append(
                    cell_of(paragraphs(cell), integer(cell.get("gridSpan"), 1), integer(cell.get("rowSpan"), 1))
                )
        rows.append(cells)
    return format_cells(rows, has_header_style=is_true(attribute(table, f"{A}tblPr", "firstRow")))


def _chart(chart: Element) -> Iterator[str]:
    """The titles of a chart and its axes, then a line for each series."""
    for title in chart.iter("{*}title"):
        yield " ".join(_paragraph(line).text() for line in title.iter(f"{A}p")) or title.findtext(".//{*}v", "")
    for series in chart.iter("{*}ser"):
        labels = _points(series, "cat") or _points(series, "xVal")
        cells = [" ".join(_points(series, "tx").values()) or series.findtext("{*}tx/{*}v", "")]
        for index, value in (_points(series, "val") or _points(series, "yVal")).items():
            cells.append(f"{labels[index]}: {value}" if index in labels else value)
        yield " | ".join(filter(None, cells))


def _points(series: Element, axis: str) -> dict[int, str]:
    """The values of a series along one axis, by position. A category follows the names of its groups."""
    data = series.find(f"{{*}}{axis}")
    if data is None:
        return {}
    pattern = data.findtext(".//{*}formatCode")
    points, *outer_levels = (
        {integer(point.get("idx")): point.findtext("{*}v", "") for point in level.iter("{*}pt")}
        for level in data.findall(".//{*}lvl") or [data]
    )
    for values in outer_levels:
        group = ""
        for index in sorted(points):
            group = values.get(index, group)
            points[index] = f"{group} / {points[index]}"
    if pattern:
        return {index: format_stored(value, pattern) for index, value in points.items()}
    return points
