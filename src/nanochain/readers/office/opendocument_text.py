"""The paragraphs, lists, tables and frames that every kind of OpenDocument file is made of."""

import re
from collections.abc import Iterator

from nanochain.readers import inline
from nanochain.readers.equations import mathml
from nanochain.readers.flow import PLAIN, Block, Notes, Paragraph, Style, cell_of, join_blocks
from nanochain.readers.hidden import HiddenContent
from nanochain.readers.markup import Element, Package, all_text, attribute, integer, is_true, local_name
from nanochain.readers.numbering import ListCounter
from nanochain.readers.office.embedded import object_mark
from nanochain.readers.office.opendocument_styles import DRAW, FORM, TABLE, TEXT, Styles
from nanochain.readers.tables import format_cells, format_table
from nanochain.readers.tables.grid import MAX_COLUMN_SPAN, Cell

_XML_ID = "{http://www.w3.org/XML/1998/namespace}id"
_LINK = "{http://www.w3.org/1999/xlink}href"
_LIBREOFFICE_DISPLAY = "{http://openoffice.org/2010/draw}display"
_WHITESPACE = re.compile(r"[ \t\r\n]+")
_SIGNS = {"tab": "\t", "line-break": "\n"}
# Deleted text, stale copies of numbers, pronunciation guides, the templates of indexes, and descriptions of shapes.
_LEFT_OUT = {"tracked-changes", "number", "ruby-text", "forms", "page-number", "script", "binary-data", "title", "desc"}


class TextReader:
    """Reads the text inside any element of one document. Tracked changes read as accepted."""

    def __init__(self, package: Package, content: Element, hidden: HiddenContent) -> None:
        self.styles = Styles(package, content)
        self.notes = Notes()
        self._package = package
        self._hidden = hidden
        self._counter = ListCounter()
        self._lists: dict[str, Element] = {}  # the first part of each list, by its parts' ids and by its style
        self._controls = {
            control.get(f"{FORM}id") or control.get(_XML_ID): control for control in content.iter(f"{FORM}*")
        }

    def blocks(self, parent: Element) -> Iterator[Block]:
        """The blocks inside an element."""
        for child in parent:
            name = local_name(child)
            if name in ("p", "h"):
                yield from self._paragraph(child, self._heading_number(child))
            elif name == "list":
                yield from self._list(child)
            elif name == "table":
                yield Block(self._table(child))
            elif str(child.tag).startswith(DRAW):
                yield Block(self.shape(child))
            elif name not in _LEFT_OUT and name != "annotation" and not name.endswith("-source"):
                is_hidden = child.get(f"{TEXT}display") == "none"
                if not (is_hidden and self._hidden.leaves_out("some text")):
                    yield from self.blocks(child)

    def paragraphs(self, parent: Element) -> str:
        """The text of only the paragraphs directly inside an element."""
        return join_blocks(block for child in parent.iterfind(f"{TEXT}p") for block in self._paragraph(child, ""))

    def comment(self, annotation: Element) -> str:
        """A comment with its author."""
        return inline.comment(annotation.findtext("{*}creator", ""), join_blocks(self.blocks(annotation)))

    def leaves_out(self, shape: Element) -> bool:
        """Whether a shape is hidden and is not to be read."""
        display = shape.get(f"{DRAW}display") or shape.get(_LIBREOFFICE_DISPLAY)
        return display == "none" and self._hidden.leaves_out("some shapes")

    def shape(self, shape: Element) -> str:
        """The text of a frame, a shape or a form control, or else its description."""
        if self.leaves_out(shape):
            return ""
        name = local_name(shape)
        if name == "control":
            return _control_value(self._controls.get(shape.get(f"{DRAW}control", "")))
        if name == "object":
            return self._embedded_object(shape)
        if name == "object-ole":
            return object_mark("")
        text = join_blocks(self.blocks(shape), "\n")
        return text or inline.picture(shape.findtext("{*}desc") or shape.findtext("{*}title") or "")

    def _embedded_object(self, reference: Element) -> str:
        """An equation, or a chart as its titles and its figures."""
        path = self._package.resolve("", reference.get(_LINK, "") + "/content.xml")
        root = reference
        if reference.get(_LINK) and path in self._package:
            root = self._package.xml(path)
        for equation in root.iter("{*}math"):
            return mathml(equation)
        lines = [all_text(title).strip() for title in root.iterfind(".//{*}chart//{*}title")]
        for table in root.iterfind(f".//{{*}}chart/{TABLE}table"):
            rows = [[cell.findtext(f"{TEXT}p", "") for cell in row] for row in table.iter(f"{TABLE}table-row")]
            lines.append(format_table([[cell.replace("NaN", "") for cell in row] for row in rows], header_rows=1))
        return "\n".join(lines) or object_mark("")

    def _paragraph(self, element: Element, label: str) -> list[Block]:
        paragraph = Paragraph(self._hidden)
        self._add_content(element, paragraph, PLAIN)
        style_name = element.get(f"{TEXT}style-name", "")
        if element.tag == f"{TEXT}h" or self.styles.is_title(style_name):
            label = inline.heading(integer(element.get(f"{TEXT}outline-level"), 1)) + label
        return paragraph.finish(label)

    def _heading_number(self, element: Element) -> str:
        if element.tag != f"{TEXT}h" or is_true(element.get(f"{TEXT}is-list-header")):
            return ""
        if not self.styles.is_numbered_heading(element.get(f"{TEXT}style-name", "")):
            return ""
        depth = integer(element.get(f"{TEXT}outline-level"), 1) - 1
        if is_true(element.get(f"{TEXT}restart-numbering")):
            self._counter.restart("outline", depth, integer(element.get(f"{TEXT}start-value"), 1))
        return self._counter.next_label("outline", self.styles.outline, depth)

    def _add_content(self, element: Element, paragraph: Paragraph, style: Style) -> None:
        style = self.styles.text_style(element.get(f"{TEXT}style-name", ""), style)
        paragraph.add(_WHITESPACE.sub(" ", element.text or ""), style)
        for child in element:
            self._add_child(child, paragraph, style)
            paragraph.add(_WHITESPACE.sub(" ", child.tail or ""), style)

    def _add_child(self, child: Element, paragraph: Paragraph, style: Style) -> None:
        name = local_name(child)
        if name == "s":
            paragraph.add(" " * min(integer(child.get(f"{TEXT}c"), 1), 100), style)
        elif name in _SIGNS:
            paragraph.add(_SIGNS[name], style)
        elif name == "annotation":
            self.notes.add_comment(child.findtext("{*}creator", ""), self.blocks(child))
        elif name == "hidden-text":
            self._add_content(child, paragraph, style._replace(is_hidden=is_true(child.get(f"{TEXT}is-hidden"))))
        elif name == "fieldmark":
            paragraph.add(_field_value(child), Style(is_hidden=style.is_hidden))
        elif name == "note":
            if paragraph.shows(style):
                blocks = [block for body in child.iterfind(f"{TEXT}note-body") for block in self.blocks(body)]
                paragraph.add(self.notes.add_note("footnote", blocks, child.findtext(f"{TEXT}note-citation", "")))
        elif str(child.tag).startswith(DRAW):
            if not paragraph.shows(style):
                return
            if child.find(f"{DRAW}object") is not None:
                paragraph.add_equation(self.shape(child))
            elif child.find(f".//{TEXT}p") is not None:
                paragraph.add_apart(self.shape(child), "\n")
            else:
                paragraph.add_apart(self.shape(child))
        elif name not in _LEFT_OUT or child.tag == f"{TEXT}title":
            self._add_content(child, paragraph, style)

    def _list(self, element: Element) -> Iterator[Block]:
        """A list may carry on from an earlier one, named by its id or by having the same style."""
        style_name = element.get(f"{TEXT}style-name", "")
        first_part = element
        if element.get(f"{TEXT}continue-list"):
            first_part = self._lists.get(element.get(f"{TEXT}continue-list", ""), element)
        elif is_true(element.get(f"{TEXT}continue-numbering")):
            first_part = self._lists.get(f"style {style_name}", element)
        self._lists[element.get(_XML_ID, "")] = first_part
        self._lists[f"style {style_name}"] = first_part
        yield from self._items(element, first_part, style_name, depth=0)

    def _items(self, element: Element, list_id: Element, style_name: str, depth: int) -> Iterator[Block]:
        style_name = element.get(f"{TEXT}style-name", style_name)
        for item in element:
            if item.get(f"{TEXT}start-value"):
                self._counter.restart(list_id, depth, integer(item.get(f"{TEXT}start-value"), 1))
            for number, child in enumerate(item.iterchildren(f"{TEXT}p", f"{TEXT}h", f"{TEXT}list")):
                if child.tag == f"{TEXT}list":
                    yield from self._items(child, list_id, style_name, depth + 1)
                elif number == 0 and item.tag == f"{TEXT}list-item":
                    levels = self.styles.list_levels(style_name, child.get(f"{TEXT}style-name", ""))
                    yield from self._paragraph(child, self._counter.next_label(list_id, levels, depth))
                else:
                    yield from self._paragraph(child, "")

    def _table(self, table: Element) -> str:
        rows = []
        for row in table_rows(table):
            is_header = local_name(next(row.iterancestors())) == "table-header-rows"
            cells: list[Cell] = []
            for element in row.iterfind(f"{TABLE}table-cell"):
                columns = integer(element.get(f"{TABLE}number-columns-spanned"), 1)
                cell = cell_of(list(self.blocks(element)), columns, integer(element.get(f"{TABLE}number-rows-spanned")))
                copies = min(integer(element.get(f"{TABLE}number-columns-repeated"), 1), MAX_COLUMN_SPAN)
                cells += [cell._replace(is_header=is_header)] * copies
            rows.append(cells)
        return format_cells(rows, has_header_style=is_true(table.get(f"{TABLE}use-first-row-styles")))


def table_rows(parent: Element) -> Iterator[Element]:
    """A table's own rows, through the groups that they lie in."""
    for child in parent:
        if child.tag == f"{TABLE}table-row":
            yield child
        elif local_name(child) in ("table-header-rows", "table-rows", "table-row-group"):
            yield from table_rows(child)


def _control_value(control: Element | None) -> str:
    if control is None:
        return ""
    name = local_name(control)
    if name in ("checkbox", "radio"):
        is_ticked = control.get(f"{FORM}current-state") == "checked" or is_true(control.get(f"{FORM}current-selected"))
        return f"{inline.tick_box(is_ticked)} {control.get(f'{FORM}label', '')}".strip()
    if name == "listbox":
        return attribute(control, f"{FORM}option[@{FORM}current-selected='true']", f"{FORM}label")
    if name in ("password", "hidden"):
        return ""
    return control.get(f"{FORM}current-value", "")


def _field_value(field: Element) -> str:
    """The tick box or the choice of a form field that came from Word."""
    settings = []
    for parameter in field:
        settings.append({key.rpartition("}")[2]: value for key, value in parameter.items()})
    values = {setting.get("name"): setting.get("value", "") for setting in settings}
    if any("CHECKBOX" in value for value in field.values()):
        return inline.tick_box(is_true(values.get("Checkbox_Checked")))
    entries = [setting.get("value", "") for setting in settings if setting.get("name") == "Dropdown_ListEntry"]
    return dict(enumerate(entries)).get(integer(values.get("Dropdown_Selected")), "")
