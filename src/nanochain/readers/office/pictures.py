"""The pictures that a deck, a document or a workbook shows, as the files that it stores."""

from collections.abc import Iterator

from nanochain.errors import InputError
from nanochain.loading.formats import InputFile
from nanochain.readers.markup import FALLBACK, RELATIONSHIP, Element, Package, is_true, local_name
from nanochain.readers.office.opendocument import DRAW, LINK, OFFICE, Styles, is_hidden
from nanochain.readers.office.word import Styles as WordStyles
from nanochain.readers.office.word import W, has_hidden_style, is_on, setting

_REFERRING = ("blip", "imagedata", "sldId", "sheet", "drawing")  # to an image, or to a part that may show some


def pictures(data: bytes, name: str, page: int | None, hidden: bool) -> list[bytes]:
    """The image files of a slide, or with no `page` of a whole file, in the order they are stored in its text.

    Raises:
        InputError: If the file is in a format whose pictures are not read.
    """
    if not data.startswith(b"PK"):
        raise InputError(f"The pictures of {name} cannot be shown, as it is in an older format. Save it as a PDF.")
    package = Package(InputFile(data, name))
    if "content.xml" in package:
        paths = list(_open_document_images(package, page, hidden))
    else:
        paths = [path for part in package.linked("", "officeDocument") for path in _images(package, part, page, hidden)]
    return [package.read(path) for path in dict.fromkeys(paths) if path in package]


def _images(package: Package, part: str, page: int | None, hidden: bool) -> Iterator[str]:
    root = package.xml(part)
    links = package.links(part)
    styles = WordStyles(package.linked_xml(part, "styles"), package.linked_xml(part, "numbering"))
    elements = list(root.iter(*(f"{{*}}{name}" for name in _REFERRING)))
    if page and local_name(root) == "presentation":
        elements = root.findall("{*}sldIdLst/{*}sldId")[page - 1 : page]
    for element in elements:
        link = links.get(element.get(f"{RELATIONSHIP}embed") or element.get(f"{RELATIONSHIP}id", ""))
        around = [element, *element.iterancestors()]
        if link is None or any(outer.tag in (FALLBACK, f"{W}del", f"{W}moveFrom") for outer in around):
            continue
        if not hidden and any(_hides(outer, styles) for outer in around):
            continue
        if link.kind == "image":
            yield link.path
        elif link.kind in ("slide", "worksheet", "drawing"):
            yield from _images(package, link.path, None, hidden)


def _hides(element: Element, styles: WordStyles) -> bool:
    """Whether a slide, a sheet, a shape, a row or a run of text is hidden."""
    if element.tag == f"{W}r":
        style = styles.named(setting(next(element.iterancestors(f"{W}p"), None), "pPr/pStyle"))
        for properties in element.iterfind(f"{W}rPr"):
            style = styles.of_run(properties, style)
        return style.is_hidden
    if not is_true(element.get("show", "1")) or element.get("state") in ("hidden", "veryHidden"):
        return True
    if is_on(element, "trPr/hidden") or has_hidden_style(element):
        return True
    return any(is_true(names.get("hidden")) for path in ("{*}docPr", "*/{*}cNvPr") for names in element.iterfind(path))


def _open_document_images(package: Package, page: int | None, hidden: bool) -> Iterator[str]:
    content = package.xml("content.xml")
    styles = Styles(package, content)
    parents = content.findall(f"{OFFICE}body/*/{DRAW}page") or [content]
    if page and parents[0] is not content:
        parents = parents[page - 1 : page]
    for parent in parents:
        for image in parent.iter(f"{DRAW}image"):
            if hidden or not any(is_hidden(outer, styles) for outer in image.iterancestors()):
                yield package.resolve("", image.get(LINK, ""))
