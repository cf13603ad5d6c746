"""OpenDocument texts, spreadsheets and presentations (.odt, .ods and .odp)."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache

from nanochain.loading.formats import InputFile
from nanochain.readers import flow, inline
from nanochain.readers.equations import mathml
from nanochain.readers.flow import PLAIN, Block, HiddenContent, Notes, Paragraph, Style, join_blocks
from nanochain.readers.markup import Element, Package, all_text, attribute, integer, is_true, local_name, needs_password
from nanochain.readers.numbering import FORMATS_BY_EXAMPLE, ListCounter, ListLevel
from nanochain.readers.office.number_formats import format_stored, format_value
from nanochain.readers.office.sheets import MAX_COLUMNS, MAX_ROWS, Area, CellFormat, Cells, Sheet, make_row
from nanochain.readers.office.slides import Box, Shape, format_shapes, format_slide
from nanochain.readers.tables import format_cells, format_table
from nanochain.readers.tables.grid import MAX_COLUMN_SPAN, Cell, Row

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

_FIELD = "{urn:openoffice:names:experimental:ooo-ms-interop:xmlns:field:1.0}"
_XML_ID = "{http://www.w3.org/XML/1998/namespace}id"
LINK = "{http://www.w3.org/1999/xlink}href"
_LIBREOFFICE_DISPLAY = "{http://openoffice.org/2010/draw}display"
_WHITESPACE = re.compile(r"[ \t\r\n]+")
_SIGNS = {"tab": "\t", "line-break": "\n"}
# Deleted text, stale copies of numbers, pronunciation guides, the templates of indexes, and descriptions of shapes.
_LEFT_OUT = {"tracked-changes", "number", "ruby-text", "forms", "page-number", "script", "binary-data", "title", "desc"}

_MANIFEST = "META-INF/manifest.xml"
_LENGTH = re.compile(r"(-?\d*\.?\d+)(\w*)")
_FIRST_CELL = re.compile(r"\$?'?(?P<sheet>.*?)'?\.\$?[A-Z]+\$?(?P<row>\d+):")  # as in "'My sheet'.A1:"
_UNITS_TO_AN_INCH = {"cm": 2.54, "mm": 25.4, "in": 1, "pt": 72}

NUMBER = "{urn:oasis:names:tc:opendocument:xmlns:datastyle:1.0}"
_DATE_CODES = {name: name[0] for name in ("year", "month", "day", "hours", "minutes", "seconds")}
_DATE_CODES |= {"day-of-week": "ddd"}
_PLAIN_NUMBER = re.compile(r"[-+\d.,E]*")
_DURATION = re.compile(r"(-?)PT(\d+)H(\d+)M(\d+\.?\d*)S")
_DAY_0 = datetime(1899, 12, 30)
_MARCH_1900 = 61  # Excel and OpenDocument count the days before it differently.


class Styles:
    """Looks up settings through the styles that a style inherits from."""

    def __init__(self, package: Package, content: Element) -> None:
        self.roots = [package.xml("styles.xml"), content] if "styles.xml" in package else [content]
        self.outline: dict[int, ListLevel] = {}
        self._styles: dict[str, Element] = {}
        self._lists: dict[str, dict[int, ListLevel]] = {}
        self._fonts: dict[str, str] = {}
        self._number_styles: dict[str, Element] = {}
        self.settings = cache(self._settings)
        self.text_style = cache(self._text_style)
        self.number_format = cache(self._number_format)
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

    def _settings(self, name: str) -> dict[str, str]:
        """The attributes of a style and of its groups of properties, with those that it inherits."""
        settings: dict[str, str] = {}
        for style in reversed(self._lineage(name)):
            for element in [style, *style]:
                settings.update(element.items())
        return settings

    def _text_style(self, name: str, outer: Style) -> Style:
        """The type that a style gives, inside text of the type `outer`."""
        settings = self.settings(name)
        script, is_struck, is_hidden, is_bold, font = outer
        if f"{_STYLE}text-position" in settings:
            script = flow.script_of_position(settings[f"{_STYLE}text-position"].partition(" ")[0])
        line = settings.get(f"{_STYLE}text-line-through-style") or settings.get(f"{_STYLE}text-line-through-type")
        if line:
            is_struck = line != "none"
        if f"{TEXT}display" in settings:
            is_hidden = settings[f"{TEXT}display"] == "none"
        if f"{_FORMATTING}font-weight" in settings:
            is_bold = settings[f"{_FORMATTING}font-weight"] in flow.BOLD_WEIGHTS
        font = settings.get(f"{_FORMATTING}font-family", font).strip("'\"")
        font = self._fonts.get(settings.get(f"{_STYLE}font-name", ""), font)
        return Style(script, is_struck, is_hidden, is_bold, font)

    def _number_format(self, name: str) -> str:
        """The format code that a cell's style gives its number, or "" if it gives none."""
        style = self._number_styles.get(self.settings(name).get(f"{_STYLE}data-style-name", ""))
        if style is None or local_name(style) == "boolean-style":
            return ""
        sections = []
        for case in style.iterfind(f"{_STYLE}map"):
            other = self._number_styles.get(case.get(f"{_STYLE}apply-style-name", ""))
            if other is not None:
                condition = case.get(f"{_STYLE}condition", "").removeprefix("value()").replace("!=", "<>")
                sections.append(f"[{condition}]{_section(other)}")
        return ";".join([*sections, _section(style)])

    def is_title(self, name: str) -> bool:
        """Whether a paragraph of this style is the document's title."""
        return any(style.get(f"{_STYLE}name") == "Title" for style in self._lineage(name)[:2])

    def list_levels(self, name: str, paragraph_style: str) -> dict[int, ListLevel]:
        """The levels of a list style. A list that names none takes that of its paragraph."""
        return self._lists.get(name or self.settings(paragraph_style).get(f"{_STYLE}list-style-name", ""), {})

    def _lineage(self, name: str) -> list[Element]:
        return flow.lineage(self._styles, name, lambda style: style.get(f"{_STYLE}parent-style-name", ""))


def _list_levels(style: Element) -> dict[int, ListLevel]:
    levels = {}
    for element in style:
        level = integer(element.get(f"{TEXT}level"), 1)
        if local_name(element) in ("list-level-style-bullet", "list-level-style-image"):
            levels[level - 1] = ListLevel(template=element.get(f"{TEXT}bullet-char", ""))
            continue
        shown = min(integer(element.get(f"{TEXT}display-levels"), 1), level, 9)
        example = element.get(f"{_STYLE}num-format", "")
        numbers = ".".join(f"%{each}" for each in range(level - shown + 1, level + 1)) if example else ""
        levels[level - 1] = ListLevel(
            number_format=FORMATS_BY_EXAMPLE.get(example, "decimal"),
            template=element.get(f"{_STYLE}num-prefix", "") + numbers + element.get(f"{_STYLE}num-suffix", ""),
            start=integer(element.get(f"{TEXT}start-value"), 1),
        )
    return levels


class TextReader:
    """Reads the text inside any element of one document. Tracked changes read as accepted."""

    def __init__(self, package: Package, content: Element, hidden: HiddenContent) -> None:
        self.styles = Styles(package, content)
        self.notes = Notes()
        self._package = package
        self._hidden = hidden
        self._counter = ListCounter()
        self._lists: dict[str, Element] = {}  # the first part of each list, by its parts' ids and by its style
        self._controls = {each.get(f"{FORM}id") or each.get(_XML_ID): each for each in content.iter(f"{FORM}*")}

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
            elif name in _LEFT_OUT or name == "annotation" or name.endswith("-source"):
                continue
            elif not (is_hidden(child, self.styles) and self._hidden.leaves_out("some text")):
                yield from self.blocks(child)

    def paragraphs(self, parent: Element) -> str:
        """The text of only the paragraphs directly inside an element."""
        return join_blocks(block for child in parent.iterfind(f"{TEXT}p") for block in self._paragraph(child, ""))

    def comment(self, annotation: Element) -> str:
        """A comment with its author."""
        return inline.comment(annotation.findtext("{*}creator", ""), join_blocks(self.blocks(annotation)))

    def leaves_out(self, shape: Element) -> bool:
        """Whether a shape is hidden and is not to be read."""
        return is_hidden(shape, self.styles) and self._hidden.leaves_out("some shapes")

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
            return inline.object_mark("")
        description = shape.findtext("{*}desc") or shape.findtext("{*}title") or ""
        box = Box() if shape.find(f"{DRAW}image") is None else _box(shape)
        return join_blocks(self.blocks(shape), "\n") or inline.picture(description, box.width, box.height)

    def _embedded_object(self, reference: Element) -> str:
        """An equation, or a chart as its titles and its figures."""
        path = self._package.resolve("", reference.get(LINK, "") + "/content.xml")
        root = self._package.xml(path) if reference.get(LINK) and path in self._package else reference
        for equation in root.iter("{*}math"):
            return mathml(equation)
        lines = [all_text(title).strip() for title in root.iterfind(".//{*}chart//{*}title")]
        for table in root.iterfind(f".//{{*}}chart/{TABLE}table"):
            rows = [[cell.findtext(f"{TEXT}p", "") for cell in row] for row in table.iter(f"{TABLE}table-row")]
            lines.append(format_table([[cell.replace("NaN", "") for cell in row] for row in rows], header_rows=1))
        return "\n".join(lines) or inline.object_mark("")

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
        own_list = self.styles.settings(element.get(f"{TEXT}style-name", "")).get(f"{_STYLE}list-style-name")
        if own_list == "" or not self.styles.outline:
            return ""  # It takes no number from the outline.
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
            else:
                paragraph.add_apart(self.shape(child), " " if child.find(f".//{TEXT}p") is None else "\n")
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
        self._lists[element.get(_XML_ID, "")] = self._lists[f"style {style_name}"] = first_part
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
        for row in _table_rows(table):
            is_header = local_name(next(row.iterancestors())) == "table-header-rows"
            cells: list[Cell] = []
            for element in row.iterfind(f"{TABLE}table-cell"):
                columns = integer(element.get(f"{TABLE}number-columns-spanned"), 1)
                cell = flow.cell_of(
                    list(self.blocks(element)), columns, integer(element.get(f"{TABLE}number-rows-spanned"))
                )
                copies = min(integer(element.get(f"{TABLE}number-columns-repeated"), 1), MAX_COLUMN_SPAN)
                cells += [cell._replace(is_header=is_header)] * copies
            rows.append(cells)
        return format_cells(rows, has_header_style=is_true(table.get(f"{TABLE}use-first-row-styles")))


def is_hidden(element: Element, styles: Styles) -> bool:
    """Whether a slide, a sheet, a section, a shape or some text is not shown."""
    if element.tag == f"{DRAW}page":
        return styles.settings(element.get(f"{DRAW}style-name", "")).get(f"{PRESENTATION}visibility") == "hidden"
    if element.tag == f"{TABLE}table":
        return styles.settings(element.get(f"{TABLE}style-name", "")).get(f"{TABLE}display") == "false"
    if local_name(element) in ("p", "h", "span"):
        return styles.text_style(element.get(f"{TEXT}style-name", ""), PLAIN).is_hidden
    displays = [element.get(name) for name in (f"{DRAW}display", f"{TEXT}display", _LIBREOFFICE_DISPLAY)]
    return "none" in displays or local_name(element) == "tracked-changes"


def _table_rows(table: Element) -> Iterator[Element]:
    """A table's own rows, through the groups that they lie in."""
    return (row for row in table.iter(f"{TABLE}table-row") if next(row.iterancestors(f"{TABLE}table")) is table)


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
    settings = [(parameter.get(f"{_FIELD}name"), parameter.get(f"{_FIELD}value", "")) for parameter in field]
    values = dict(settings)
    if any("CHECKBOX" in value for value in field.values()):
        return inline.tick_box(is_true(values.get("Checkbox_Checked")))
    entries = [value for name, value in settings if name == "Dropdown_ListEntry"]
    return dict(enumerate(entries)).get(integer(values.get("Dropdown_Selected")), "")


def read_opendocument(file: InputFile, package: Package) -> str | list[str] | Iterator[Sheet]:
    """The text of a document, the sheets of a spreadsheet, or the pages of a presentation."""
    if _MANIFEST in package and b"encryption-data" in package.read(_MANIFEST):
        raise needs_password(file)
    content = package.xml("content.xml")
    [body] = content.iterfind(f"{OFFICE}body/*")
    hidden = HiddenContent(file)
    reader = TextReader(package, content, hidden)
    if local_name(body) == "spreadsheet":
        return _sheets(body, reader, hidden)
    with hidden:
        if local_name(body) in ("presentation", "drawing"):
            return list(_slides(body, reader, hidden))
        pages = reader.styles.roots[0].iterfind(f"{OFFICE}master-styles/{{*}}master-page")
        margins = (block for page in pages for block in reader.blocks(page))
        return flow.format_document(reader.notes.placed_among(reader.blocks(body)), margins)


def _slides(body: Element, reader: TextReader, hidden: HiddenContent) -> Iterator[str]:
    for number, page in enumerate(body.iterfind(f"{DRAW}page"), 1):
        if is_hidden(page, reader.styles) and hidden.leaves_out(f"slide {number}"):
            yield ""
            continue
        notes = page.iterfind(f"{PRESENTATION}notes/*[@{PRESENTATION}class='notes']")
        comments = map(reader.comment, page.iterfind("{*}annotation"))
        yield format_slide(_shapes(page, reader), "\n".join(map(reader.shape, notes)), comments)


def _shapes(parent: Element, reader: TextReader) -> Iterator[Shape]:
    for element in parent.iterchildren(f"{DRAW}*"):
        if reader.leaves_out(element):
            continue
        if element.tag != f"{DRAW}g":
            yield Shape(reader.shape(element), _box(element), element.get(f"{PRESENTATION}class") == "title")
        elif members := list(_shapes(element, reader)):
            left = min(member.box.left for member in members)
            top = min(member.box.top for member in members)
            right = max(member.box.left + member.box.width for member in members)
            bottom = max(member.box.top + member.box.height for member in members)
            yield Shape(format_shapes(members), Box(left, top, right - left, bottom - top))


def _box(shape: Element) -> Box:
    """Where a shape lies, in inches."""
    lengths = [_LENGTH.match(shape.get(SVG + side, "")) for side in ("x", "y", "width", "height")]
    return Box(*(float(length[1]) / _UNITS_TO_AN_INCH.get(length[2], 25.4) if length else 0 for length in lengths))


def _sheets(body: Element, reader: TextReader, hidden: HiddenContent) -> Iterator[Sheet]:
    for table in body.iterfind(f"{TABLE}table"):
        name = table.get(f"{TABLE}name", "")
        if is_hidden(table, reader.styles) and hidden.leaves_out(f"sheet {name!r}"):
            continue
        sheet = Sheet(name, hidden)
        column_styles: list[str] = []
        for column in table.iter(f"{TABLE}table-column"):
            columns = range(len(column_styles), min(len(column_styles) + _repeats(column, "columns"), MAX_COLUMNS))
            column_styles += [column.get(f"{TABLE}default-cell-style-name", "")] * len(columns)
            if column.get(f"{TABLE}visibility") == "collapse":
                sheet.hidden_columns.update(columns)
        sheet.header_rows = set(_filter_rows(body, name))
        sheet.has_filter = bool(sheet.header_rows)
        sheet.rows = list(_rows(table, sheet, reader, column_styles))
        shapes = [*table.iterfind(f"{TABLE}shapes/*"), *table.iterfind(f".//{TABLE}table-cell/{DRAW}*")]
        sheet.drawings = [reader.shape(shape) for shape in shapes]
        yield sheet
    hidden.report()


def _filter_rows(body: Element, sheet_name: str) -> Iterator[int]:
    """The first row of each of a sheet's filters. A range that was only sorted has none."""
    for area in body.iterfind(f"{TABLE}database-ranges/*"):
        start = _FIRST_CELL.match(area.get(f"{TABLE}target-range-address", ""))
        is_filter = is_true(area.get(f"{TABLE}display-filter-buttons")) or area.find(f"{TABLE}filter") is not None
        if is_filter and start and start["sheet"].replace("''", "'") == sheet_name:
            yield int(start["row"]) - 1


def _rows(table: Element, sheet: Sheet, reader: TextReader, column_styles: list[str]) -> Iterator[tuple[int, Row]]:
    first = 0
    for element in _table_rows(table):
        numbers = range(first, min(first + _repeats(element, "rows"), MAX_ROWS))
        first = numbers.stop
        cells = list(_cells(element, numbers.start, sheet, reader, column_styles))
        if not cells:
            continue
        is_grouped = local_name(next(element.iterancestors())) == "table-row-group"
        if element.get(f"{TABLE}visibility") == "collapse" and not is_grouped:
            sheet.hidden_rows.update(numbers)
        for number in numbers:
            yield number, make_row(cells, sheet.hidden)


def _cells(row: Element, number: int, sheet: Sheet, reader: TextReader, column_styles: list[str]) -> Cells:
    """A row's cells. Each also stores the text that it shows, but there a number is rounded."""
    first = 0
    for cell in row:
        columns = range(first, min(first + _repeats(cell, "columns"), MAX_COLUMNS))
        first = columns.stop
        if not len(cell) and cell.get(f"{OFFICE}value-type") is None:
            continue
        width = integer(cell.get(f"{TABLE}number-columns-spanned"), 1)
        height = integer(cell.get(f"{TABLE}number-rows-spanned"), 1)
        if width > 1 or height > 1:
            sheet.merges.append(Area(number, columns.start, number + height - 1, columns.start + width - 1))
        for annotation in cell.iterfind(f"{OFFICE}annotation"):
            sheet.comments[number, columns.start] = reader.comment(annotation)
        shown = reader.paragraphs(cell)
        stored = cell.get(f"{OFFICE}value") or cell.get(f"{OFFICE}string-value", "")
        is_hidden_by_format = not shown and stored != "0" and cell.find(f"{TEXT}p") is not None
        pattern = ";;;" if is_hidden_by_format else "General"
        own_style = cell.get(f"{TABLE}style-name") or row.get(f"{TABLE}default-cell-style-name")
        for column in columns:
            style_name = own_style or "".join(column_styles[column : column + 1])
            text = _cell_value(cell, reader.styles.number_format(style_name)) or shown or stored
            yield column, text, CellFormat(pattern, reader.styles.text_style(style_name, PLAIN))


def _repeats(element: Element, what: str) -> int:
    return integer(element.get(f"{TABLE}number-{what}-repeated"), 1)


def _cell_value(cell: Element, code: str) -> str:
    """A cell's stored number, date or time in its format. "" if it has none, or if only its text can tell."""
    number = cell.get(f"{OFFICE}value")
    if number and (code or _PLAIN_NUMBER.fullmatch(cell.findtext("{*}p", ""))):
        return format_stored(number, code or "General")
    duration = _DURATION.fullmatch(cell.get(f"{OFFICE}time-value", ""))
    if duration:
        sign, hours, minutes, seconds = duration.groups()
        days = (int(hours) * 3600 + int(minutes) * 60 + float(seconds)) / 86_400
        return format_value(float(f"{sign}{days}"), code or "[h]:mm:ss")
    stored = cell.get(f"{OFFICE}date-value", "")
    try:
        days = (datetime.fromisoformat(stored).replace(tzinfo=None) - _DAY_0) / timedelta(days=1)
    except ValueError:
        return stored
    has_year = "y" in re.sub(r'"[^"]*"', "", code)
    if not code or days < 0 or (has_year and days < _MARCH_1900):
        return format_stored(stored, "General")
    return format_value(days, code)


def _section(style: Element) -> str:
    codes = []
    for part in style:
        name = local_name(part)
        if name in ("text", "currency-symbol"):
            text = '"' + all_text(part).replace('"', '"\\""') + '"'
            if local_name(style) == "percentage-style":
                text = text.replace("%", '"%"', 1)  # Outside quotes, it multiplies by 100.
            codes.append(text)
        elif name in ("number", "scientific-number", "fraction", "text-content"):
            codes.append(_digits(part))
        elif name in _DATE_CODES:
            codes.append(_DATE_CODES[name])
    if style.get(f"{NUMBER}truncate-on-overflow") == "false":
        codes.append("[h]")
    return "".join(codes)


def _digits(number: Element) -> str:
    """The pattern of a number's digits, such as "000-0000", with a comma for each thousand that it is divided by."""
    zeros = integer(number.get(f"{NUMBER}min-integer-digits")) if local_name(number) == "number" else 0
    digits = ["0"] * min(zeros, 30)
    for text in number.iterfind(f"{NUMBER}embedded-text"):
        position = min(integer(text.get(f"{NUMBER}position")), 30)  # counted from the right
        digits = ["#"] * (position + 1 - len(digits)) + digits
        if position >= 0:
            digits[-position - 1] += f'"{all_text(text)}"'
    if integer(number.get(f"{NUMBER}decimal-places")):
        digits.append(".0")
    thousands = number.get(f"{NUMBER}display-factor", "").count("000")
    return ("".join(digits) or "#") + "," * thousands
