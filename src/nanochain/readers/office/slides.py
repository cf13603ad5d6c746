"""Slides: the order in which a person reads their shapes, and PowerPoint decks (.pptx). Each slide is a page."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from nanochain.loading.formats import InputFile
from nanochain.readers import inline
from nanochain.readers.flow import HiddenContent, join_blocks
from nanochain.readers.markup import RELATIONSHIP, Element, Package, attribute, integer, is_true, local_name
from nanochain.readers.office import drawing
from nanochain.readers.office.drawing import A

_ACROSS = 0
_DOWN = 1
_OVERLAP = 0.1  # Boxes are drawn loosely, so this share of each side may lie over a neighbour.
_LONGEST_LABEL = 60

_P = "{http://schemas.openxmlformats.org/presentationml/2006/main}"
_PLACEHOLDER = f"*/{_P}nvPr/{_P}ph"
_PROPERTIES = f"*/{_P}cNvPr"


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
    return "\n\n".join(filter(None, [format_shapes(shapes), notes and f"Notes: {notes}", *comments]))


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
    labels = [min(row, key=lambda shape: shape.box.left).text for row in rows]
    if min(map(len, rows)) < 2 or any(len(label) > _LONGEST_LABEL or "\n" in label for label in labels):
        return False
    return len(rows) > 2 or all(label.endswith(":") for label in labels)


def read_slides(file: InputFile, package: Package, part: str) -> list[str]:
    """The pages of the deck whose main part is `part`. A hidden slide leaves an empty page."""
    links = package.links(part)
    pages = []
    with HiddenContent(file) as hidden:
        deck = _Deck(package, part, hidden)
        for number, entry in enumerate(package.xml(part).iterfind(f"{_P}sldIdLst/{_P}sldId"), 1):
            link = links.get(entry.get(f"{RELATIONSHIP}id", ""))
            if link is None:
                file.report(f"Slide {number} of {file.name} is missing from the file.")
            pages.append(deck.slide(link.path, number) if link else "")
    return pages


class _Deck:
    def __init__(self, package: Package, part: str, hidden: HiddenContent) -> None:
        self._package = package
        self._hidden = hidden
        authors = [author for path in package.linked(part, "commentAuthors", "authors") for author in package.xml(path)]
        self._authors = {author.get("id"): author.get("name", "") for author in authors}
        self._template = cache(package.xml)
        self._part = ""  # of the current slide
        self._layouts: list[Element] = []  # the current slide's layout, then its master

    def slide(self, part: str, number: int) -> str:
        root = self._package.xml(part)
        if not is_true(root.get("show", "1")) and self._hidden.leaves_out(f"slide {number}"):
            return ""
        self._part = part
        layouts = self._package.linked(part, "slideLayout")
        layouts += [master for layout in layouts for master in self._package.linked(layout, "slideMaster")]
        self._layouts = [self._template(path) for path in layouts]
        shapes = [shape for tree in root.iterfind(f"{_P}cSld/{_P}spTree") for shape in self._shapes(tree)]
        return format_slide(shapes, self._notes(), self._comments())

    def _shapes(self, parent: Element) -> Iterator[Shape]:
        for element in parent:
            name = local_name(element)
            if name == "AlternateContent" and len(element):
                yield from self._shapes(element[0])
            if name not in ("sp", "pic", "graphicFrame", "grpSp", "cxnSp"):
                continue
            role = attribute(element, _PLACEHOLDER, "type")
            if role == "sldNum":
                continue
            inherited = self._placeholders(element)
            text = self._text(element, inherited)
            is_hidden = is_true(attribute(element, _PROPERTIES, "hidden"))
            if text and not (is_hidden and self._hidden.leaves_out("some shapes")):
                yield Shape(text, _box([element, *inherited]), role in ("title", "ctrTitle"))

    def _text(self, shape: Element, inherited: list[Element]) -> str:
        if shape.tag == f"{_P}grpSp":
            text = format_shapes(self._shapes(shape))
        elif shape.tag == f"{_P}graphicFrame":
            text = drawing.graphic(shape, self._package, self._part)
            for embedded in shape.iter(f"{_P}oleObj"):
                text = inline.object_mark(embedded.get("progId", ""))
        else:
            text = join_blocks(drawing.paragraphs(shape, inherited), "\n")
            if text:
                return text
        box = _box([shape, *inherited]) if not text and drawing.is_picture(shape) else Box()
        return "\n".join(filter(None, [drawing.description(shape.find(_PROPERTIES), box.width, box.height), text]))

    def _placeholders(self, shape: Element) -> list[Element]:
        """The shapes of the layout and the master that a placeholder takes its position and numbering from."""
        placeholder = shape.find(_PLACEHOLDER)
        if placeholder is None:
            return []
        found: list[Element] = []
        key, default = "idx", "0"  # A layout's placeholder is matched by its index, and a master's by its type.
        for layout in self._layouts:
            for other in layout.iterfind(f"{_P}cSld/{_P}spTree/{_P}sp/{_PLACEHOLDER}"):
                if other.get(key, default) == placeholder.get(key, default):
                    found += other.iterancestors(f"{_P}sp")
                    break
            key, default = "type", "body"
        return found

    def _notes(self) -> str:
        blocks = []
        for shape in self._package.linked_xml(self._part, "notesSlide").iter(f"{_P}sp"):
            if attribute(shape, _PLACEHOLDER, "type", "body") == "body":
                blocks += drawing.paragraphs(shape)
        return join_blocks(blocks, "\n")

    def _comments(self) -> Iterator[str]:
        for part in self._package.linked(self._part, "comments"):
            for comment in self._package.xml(part).iter("{*}cm", "{*}reply"):
                text = comment.findtext(f"{_P}text", "") + join_blocks(drawing.paragraphs(comment))
                yield inline.comment(self._authors.get(comment.get("authorId"), ""), text)


def _box(shapes: list[Element]) -> Box:
    """The position of the first of these shapes that has one."""
    for shape in shapes:
        for path in (f"*/{A}xfrm", f"{_P}xfrm"):
            frame = shape.find(path)
            if frame is not None:
                sides = [("off", "x"), ("off", "y"), ("ext", "cx"), ("ext", "cy")]
                return Box(*(integer(attribute(frame, A + tag, name)) for tag, name in sides))
    return Box()
