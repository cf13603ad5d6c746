"""The styles and the list formats of an OpenDocument file."""

from nanochain.readers.flow import BOLD_WEIGHTS, Style, lineage, script_of_position
from nanochain.readers.markup import Element, Package, integer, local_name
from nanochain.readers.numbering import FORMATS_BY_EXAMPLE, ListLevel
from nanochain.readers.office.opendocument_numbers import NUMBER, format_code

_PREFIX = "{urn:oasis:names:tc:opendocument:xmlns:"
DRAW = _PREFIX + "drawing:1.0}"
FORM = _PREFIX + "form:1.0}"
OFFICE = _PREFIX + "office:1.0}"
PRESENTATION = _PREFIX + "presentation:1.0}"
SVG = _PREFIX + "svg-compatible:1.0}"
TABLE = _PREFIX + "table:1.0}"
TEXT = _PREFIX + "text:1.0}"
_STYLE = _PREFIX + "style:1.0}"
_FORMATTING = _PREFIX + "xsl-fo-compatible:1.0}"


class Styles:
    """Looks up settings through the styles that a style inherits from."""

    def __init__(self, package: Package, content: Element) -> None:
        self.roots = [content]
        if "styles.xml" in package:
            self.roots.insert(0, package.xml("styles.xml"))
        self.outline: dict[int, ListLevel] = {}
        self._styles: dict[str, Element] = {}
        self._lists: dict[str, dict[int, ListLevel]] = {}
        self._fonts: dict[str, str] = {}
        self._number_styles: dict[str, Element] = {}
        self._format_codes: dict[str, str] = {}
        self._settings: dict[str, dict[str, str]] = {}
        for root in self.roots:
            for element in root.iterfind("*/*"):
                name = element.get(f"{_STYLE}name", "")
                if element.tag == f"{_STYLE}style":
                    self._styles[name] = element
                elif element.tag == f"{_STYLE}font-face":
                    self._fonts[name] = element.get(f"{SVG}font-family", name).strip("'\"")
                elif element.tag == f"{TEXT}list-style":
                    self._lists[name] = _list_levels(element)
                elif element.tag == f"{TEXT}outline-style":
                    self.outline = _list_levels(element)
                elif str(element.tag).startswith(NUMBER):
                    self._number_styles[name] = element

    def settings(self, name: str) -> dict[str, str]:
        """The attributes of a style and of its groups of properties, with those that it inherits."""
        if name not in self._settings:
            settings: dict[str, str] = {}
            for style in reversed(self._lineage(name)):
                for element in [style, *style]:
                    settings.update(element.items())
            self._settings[name] = settings
        return self._settings[name]

    def text_style(self, name: str, outer: Style) -> Style:
        """The type that a style gives, inside text of the type `outer`."""
        settings = self.settings(name)
        script, is_struck, is_hidden, is_bold, font = outer
        if f"{_STYLE}text-position" in settings:
            script = script_of_position(settings[f"{_STYLE}text-position"].partition(" ")[0])
        line = settings.get(f"{_STYLE}text-line-through-style") or settings.get(f"{_STYLE}text-line-through-type")
        if line:
            is_struck = line != "none"
        if f"{TEXT}display" in settings:
            is_hidden = settings[f"{TEXT}display"] == "none"
        if f"{_FORMATTING}font-weight" in settings:
            is_bold = settings[f"{_FORMATTING}font-weight"] in BOLD_WEIGHTS
        font = settings.get(f"{_FORMATTING}font-family", font).strip("'\"")
        font = self._fonts.get(settings.get(f"{_STYLE}font-name", ""), font)
        return Style(script, is_struck, is_hidden, is_bold, font)

    def number_format(self, name: str) -> str:
        """The format code that a cell's style gives its number, or "" if it gives none."""
        if name not in self._format_codes:
            number_style = self.settings(name).get(f"{_STYLE}data-style-name", "")
            self._format_codes[name] = format_code(number_style, self._number_styles)
        return self._format_codes[name]

    def is_title(self, name: str) -> bool:
        """Whether a paragraph of this style is the document's title."""
        return any(style.get(f"{_STYLE}name") == "Title" for style in self._lineage(name)[:2])

    def is_numbered_heading(self, name: str) -> bool:
        """Whether a heading of this style takes its number from the outline."""
        return bool(self.outline) and self.settings(name).get(f"{_STYLE}list-style-name") != ""

    def list_levels(self, name: str, paragraph_style: str) -> dict[int, ListLevel]:
        """The levels of a list style. A list that names none takes that of its paragraph."""
        return self._lists.get(name or self.settings(paragraph_style).get(f"{_STYLE}list-style-name", ""), {})

    def _lineage(self, name: str) -> list[Element]:
        return lineage(self._styles, name, lambda style: style.get(f"{_STYLE}parent-style-name", ""))


def _list_levels(style: Element) -> dict[int, ListLevel]:
    levels = {}
    for element in style:
        level = integer(element.get(f"{TEXT}level"), 1)
        if local_name(element) in ("list-level-style-bullet", "list-level-style-image"):
            levels[level - 1] = ListLevel(template=element.get(f"{TEXT}bullet-char", ""))
            continue
        shown = min(integer(element.get(f"{TEXT}display-levels"), 1), level, 9)
        numbers = ".".join(f"%{each}" for each in range(level - shown + 1, level + 1))
        example = element.get(f"{_STYLE}num-format", "")
        if not example:
            numbers = ""
        levels[level - 1] = ListLevel(
            number_format=FORMATS_BY_EXAMPLE.get(example, "decimal"),
            template=element.get(f"{_STYLE}num-prefix", "") + numbers + element.get(f"{_STYLE}num-suffix", ""),
            start=integer(element.get(f"{TEXT}start-value"), 1),
        )
    return levels
