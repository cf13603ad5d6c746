"""PowerPoint decks (.pptx). Each slide is a page."""

from collections.abc import Iterator

from nanochain.loading.input_file import InputFile
from nanochain.readers import inline
from nanochain.readers.flow import join_blocks
from nanochain.readers.hidden import HiddenContent
from nanochain.readers.markup import RELATIONSHIP, Element, Package, attribute, integer, is_true, local_name
from nanochain.readers.office import drawing
from nanochain.readers.office.drawing import A
from nanochain.readers.office.embedded import object_mark
from nanochain.readers.office.slide_layout import Box, Shape, format_shapes, format_slide

_P = "{http://schemas.openxmlformats.org/presentationml/2006/main}"
_PLACEHOLDER = f"*/{_P}nvPr/{_P}ph"
_PROPERTIES = f"*/{_P}cNvPr"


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
                pages.append("")
            else:
                pages.append(deck.slide(link.path, number))
    return pages


class _Deck:
    def __init__(self, package: Package, part: str, hidden: HiddenContent) -> None:
        self._package = package
        self._hidden = hidden
        authors = [author for path in package.linked(part, "commentAuthors", "authors") for author in package.xml(path)]
        self._authors = {author.get("id"): author.get("name", "") for author in authors}
        self._templates: dict[str, Element] = {}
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

    def _template(self, part: str) -> Element:
        if part not in self._templates:
            self._templates[part] = self._package.xml(part)
        return self._templates[part]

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
                text = object_mark(embedded.get("progId", ""))
        else:
            bodies = shape.iterfind(f"{_P}txBody")
            text = join_blocks([block for body in bodies for block in drawing.text_body(body, inherited)], "\n")
            if text:
                return text
        return "\n".join(filter(None, [drawing.description(shape.find(_PROPERTIES)), text]))

    def _placeholders(self, shape: Element) -> list[Element]:
        """The shapes of the layout and the master that a placeholder takes its position and numbering from."""
        placeholder = shape.find(_PLACEHOLDER)
        if placeholder is None:
            return []
        found = []
        key, default = "idx", "0"  # A layout's placeholder is matched by its index, and a master's by its type.
        for layout in self._layouts:
            for candidate in layout.iterfind(f"{_P}cSld/{_P}spTree/{_P}sp"):
                other = candidate.find(_PLACEHOLDER)
                if other is not None and other.get(key, default) == placeholder.get(key, default):
                    found.append(candidate)
                    break
            key, default = "type", "body"
        return found

    def _notes(self) -> str:
        blocks = []
        for shape in self._package.linked_xml(self._part, "notesSlide").iter(f"{_P}sp"):
            if attribute(shape, _PLACEHOLDER, "type", "body") == "body":
                for body in shape.iterfind(f"{_P}txBody"):
                    blocks += drawing.text_body(body)
        return join_blocks(blocks, "\n")

    def _comments(self) -> Iterator[str]:
        for part in self._package.linked(self._part, "comments"):
            for comment in self._package.xml(part).iter("{*}cm", "{*}reply"):
                text = comment.findtext(f"{_P}text", "")
                for body in comment.iterfind("{*}txBody"):
                    text += join_blocks(drawing.text_body(body))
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
