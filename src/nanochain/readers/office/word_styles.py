"""The styles and the lists of a Word document."""

import re

from nanochain.readers import inline
from nanochain.readers.flow import PLAIN, SCRIPTS_BY_NAME, Style, lineage, script_of_offset
from nanochain.readers.markup import Element, attribute, integer, is_true
from nanochain.readers.numbering import ListCounter, ListLevel

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
VALUE = f"{W}val"
_RUN_SETTINGS = [W + name for name in ("vertAlign", "position", "strike", "dstrike", "vanish", "b", "rFonts")]
_BODY_TEXT = 9  # the outline level of a paragraph that is no heading


def setting(parent: Element | None, path: str, default: str = "") -> str:
    """The value of a setting at a path such as "numPr/numId"."""
    return attribute(parent, W + path.replace("/", f"/{W}"), VALUE, default)


def is_on(parent: Element | None, path: str) -> bool:
    """Whether a switch is on. One that is present without a value is."""
    if parent is None:
        return False
    switch = parent.find(W + path.replace("/", f"/{W}"))
    return switch is not None and is_true(switch.get(VALUE, "1"))


def heading_level(style_name: str) -> int:
    """The level of a built-in heading style, or 0. Such styles are stored under their English names."""
    match = re.fullmatch(r"title|heading ([1-9])", style_name.lower())
    if match is None:
        return 0
    return int(match[1] or 1)


class Styles:
    """Works out how runs look and how paragraphs open, through the styles that they inherit from."""

    def __init__(self, styles: Element, numbering: Element) -> None:
        self._styles = {style.get(f"{W}styleId", ""): style for style in styles.iterfind(f"{W}style")}
        self._lists = {each.get(f"{W}numId", ""): each for each in numbering.iterfind(f"{W}num")}
        self._definitions = {each.get(f"{W}abstractNumId", ""): each for each in numbering.iterfind(f"{W}abstractNum")}
        self._counter = ListCounter()
        self._levels: dict[str, dict[int, ListLevel]] = {}
        self._started: set[tuple[str, int]] = set()
        self._named_styles: dict[tuple[Style, str], Style] = {}
        self._inherited: dict[tuple[str, str], str] = {}

    def named(self, style_id: str, base: Style = PLAIN) -> Style:
        """The type that a paragraph or character style gives, on top of `base`."""
        if (base, style_id) not in self._named_styles:
            style = base
            for ancestor in reversed(self._lineage(style_id)):
                style = _apply(ancestor.find(f"{W}rPr"), style)
            self._named_styles[base, style_id] = style
        return self._named_styles[base, style_id]

    def of_run(self, properties: Element, base: Style) -> Style:
        """The type of a run with these properties, in a paragraph whose own type is `base`."""
        for named in properties.iterchildren(f"{W}rStyle"):
            base = self.named(named.get(VALUE, ""), base)
        return _apply(properties, base)

    def has_header_row(self, table: Element) -> bool:
        """Whether a table's style sets its first row in bold."""
        look = table.find(f"{W}tblPr/{W}tblLook")
        if look is not None and look.get(f"{W}firstRow") in ("0", "false"):
            return False
        for style in self._lineage(setting(table, "tblPr/tblStyle")):
            if is_on(style.find(f"{W}tblStylePr[@{W}type='firstRow']"), "rPr/b"):
                return True
        return False

    def paragraph_prefix(self, properties: Element, style_id: str) -> str:
        """A paragraph's heading mark and its number or bullet. This counts it as an item of its list."""
        level = heading_level(self._inherit(style_id, "name"))
        outline = integer(setting(properties, "outlineLvl") or self._inherit(style_id, "pPr/outlineLvl"), _BODY_TEXT)
        if outline < _BODY_TEXT:
            level = outline + 1
        list_id = setting(properties, "numPr/numId") or self._inherit(style_id, "pPr/numPr/numId")
        label = ""
        if list_id in self._lists:
            depth = setting(properties, "numPr/ilvl") or self._inherit(style_id, "pPr/numPr/ilvl")
            label = self._label(list_id, depth, style_id)
        return inline.heading(level) + label

    def _label(self, list_id: str, stated_depth: str, style_id: str) -> str:
        definition = self._definition(list_id)
        if definition is None:
            return ""
        depth = integer(stated_depth)
        if not stated_depth and style_id:
            for level in definition.iterfind(f"{W}lvl"):
                if setting(level, "pStyle") == style_id:
                    depth = integer(level.get(f"{W}ilvl"))
        overrides = self._lists[list_id].findall(f"{W}lvlOverride")
        if list_id not in self._levels:
            levels = [*definition.iterfind(f"{W}lvl"), *self._lists[list_id].iterfind(f"{W}lvlOverride/{W}lvl")]
            self._levels[list_id] = {integer(level.get(f"{W}ilvl")): _list_level(level) for level in levels}

        # Lists with one definition share one count, unless a list says where it starts.
        if (list_id, depth) not in self._started:
            self._started.add((list_id, depth))
            for override in overrides:
                start = setting(override, "startOverride")
                if start and integer(override.get(f"{W}ilvl")) == depth:
                    self._counter.restart(definition, depth, integer(start))
        return self._counter.next_label(definition, self._levels[list_id], depth)

    def _definition(self, list_id: str) -> Element | None:
        definition = self._definitions.get(setting(self._lists[list_id], "abstractNumId"))
        list_style = setting(definition, "numStyleLink")
        if not list_style:
            return definition
        linked_list = self._lists.get(self._inherit(list_style, "pPr/numPr/numId"))
        return self._definitions.get(setting(linked_list, "abstractNumId"))

    def _inherit(self, style_id: str, path: str) -> str:
        """A setting of a style, or of the nearest style that it is based on."""
        if (style_id, path) not in self._inherited:
            values = (setting(style, path) for style in self._lineage(style_id))
            self._inherited[style_id, path] = next(filter(None, values), "")
        return self._inherited[style_id, path]

    def _lineage(self, style_id: str) -> list[Element]:
        return lineage(self._styles, style_id, lambda style: setting(style, "basedOn"))


def _apply(properties: Element | None, style: Style) -> Style:
    if properties is None:
        return style
    settings = {str(element.tag).removeprefix(W): element for element in properties.iterchildren(*_RUN_SETTINGS)}
    if not settings:
        return style
    values = {name: element.get(VALUE, "1") for name, element in settings.items()}
    script, is_struck, is_hidden, is_bold, font = style
    if "vertAlign" in values:
        script = SCRIPTS_BY_NAME.get(values["vertAlign"], "")
    if "position" in values:
        script = script or script_of_offset(integer(values["position"]))
    if "strike" in values or "dstrike" in values:
        is_struck = is_true(values.get("strike")) or is_true(values.get("dstrike"))
    if "vanish" in values:
        is_hidden = is_true(values["vanish"])
    if "b" in values:
        is_bold = is_true(values["b"])
    if "rFonts" in settings:
        font = settings["rFonts"].get(f"{W}ascii", font)
    return Style(script, is_struck, is_hidden, is_bold, font)


def _list_level(level: Element) -> ListLevel:
    return ListLevel(
        number_format=attribute(level, f".//{W}numFmt", VALUE, "decimal"),
        template=setting(level, "lvlText"),
        start=integer(setting(level, "start")),
        is_legal=is_on(level, "isLgl"),
        restarts=setting(level, "lvlRestart") != "0",
        font=attribute(level, f"{W}rPr/{W}rFonts", f"{W}ascii"),
    )
