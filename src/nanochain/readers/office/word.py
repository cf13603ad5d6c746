"""Word documents (.docx). Tracked changes read as accepted."""

import re
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from io import BytesIO
from zipfile import ZipFile

from lxml import etree

from nanochain.loading.formats import Details, InputFile, NoTextError
from nanochain.readers import flow, inline, markup
from nanochain.readers.equations import office_math
from nanochain.readers.flow import PLAIN, Block, HiddenContent, Notes, Paragraph, Style
from nanochain.readers.markup import Element, Package, attribute, integer, is_true, local_name
from nanochain.readers.numbering import FORMATS_BY_CODE, ListCounter, ListLevel
from nanochain.readers.office import drawing
from nanochain.readers.office.word_common import Fields, heading_level
from nanochain.readers.tables import format_cells
from nanochain.readers.tables.grid import Cell

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
VALUE = f"{W}val"
_RUN_SETTINGS = [W + name for name in ("vertAlign", "strike", "dstrike", "vanish", "b", "rFonts")]
_BODY_TEXT = 9  # the outline level of a paragraph that is no heading

_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_WORD_2010 = "{http://schemas.microsoft.com/office/word/2010/wordml}"
_WORD_2003 = b"http://schemas.microsoft.com/office/word/2003/wordml"
_PACKAGE = "{http://schemas.microsoft.com/office/2006/xmlPackage}"
# What .docx calls some of Word 2003's elements.
_NEWER_NAMES = {"lists": "numbering", "list": "num", "listDef": "abstractNum", "listDefId": "abstractNumId"}
_NEWER_NAMES |= {"ilst": "abstractNumId", "ilfo": "numId", "listPr": "numPr", "nfc": "numFmt"}
_NEWER_NAMES |= {"vmerge": "vMerge", "hmerge": "hMerge"}
_SIGNS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_BLOCKS = {f"{W}p", f"{W}tbl", f"{W}altChunk", f"{_MATH}oMathPara", f"{_MATH}oMath"}
# Deleted text, formatting, pronunciation guides, and the second copy of a shape for older programs.
_LEFT_OUT = {markup.FALLBACK, *(W + name for name in ("del", "moveFrom", "pPr", "rPr", "sdtPr", "rt"))}


def setting(parent: Element | None, path: str, default: str = "") -> str:
    """The value of a setting at a path such as "numPr/numId". One that is present without a value is "1"."""
    element = None if parent is None else parent.find(W + path.replace("/", f"/{W}"))
    return default if element is None else element.get(VALUE, "1")


def is_on(parent: Element | None, path: str) -> bool:
    """Whether a switch is on."""
    return is_true(setting(parent, path))


class Styles:
    """Works out how runs look and how paragraphs open, through the styles that they inherit from."""

    def __init__(self, styles: Element, numbering: Element) -> None:
        self._styles = {style.get(f"{W}styleId", ""): style for style in styles.iterfind(f"{W}style")}
        self._lists = {each.get(f"{W}numId", ""): each for each in numbering.iterfind(f"{W}num")}
        self._definitions = {each.get(f"{W}abstractNumId", ""): each for each in numbering.iterfind(f"{W}abstractNum")}
        self._counter = ListCounter()
        self._levels: dict[str, dict[int, ListLevel]] = {}
        self._started: set[tuple[str, int]] = set()
        self.named = cache(self._named)
        self._inherit = cache(self._inherited)

    def _named(self, style_id: str, base: Style = PLAIN) -> Style:
        """The type that a paragraph or character style gives, on top of `base`."""
        for ancestor in reversed(self._lineage(style_id)):
            for properties in ancestor.iterfind(f"{W}rPr"):
                base = _apply(properties, base)
        return base

    def of_run(self, properties: Element, base: Style) -> Style:
        """The type of a run with these properties, in a paragraph whose own type is `base`."""
        for named in properties.iterchildren(f"{W}rStyle"):
            base = self.named(named.get(VALUE, ""), base)
        return _apply(properties, base)

    def has_header_row(self, table: Element) -> bool:
        """Whether a table's style sets its first row in bold."""
        if attribute(table, f"{W}tblPr/{W}tblLook", f"{W}firstRow") in ("0", "false"):
            return False
        styles = self._lineage(setting(table, "tblPr/tblStyle"))
        return any(is_on(style.find(f"{W}tblStylePr[@{W}type='firstRow']"), "rPr/b") for style in styles)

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
        if list_id not in self._levels:
            levels = [*definition.iterfind(f"{W}lvl"), *self._lists[list_id].iterfind(f"{W}lvlOverride/{W}lvl")]
            self._levels[list_id] = {integer(level.get(f"{W}ilvl")): _list_level(level) for level in levels}

        # Lists with one definition share one count, unless a list says where it starts.
        if (list_id, depth) not in self._started:
            self._started.add((list_id, depth))
            start = setting(self._lists[list_id].find(f"{W}lvlOverride[@{W}ilvl='{depth}']"), "startOverride")
            if start:
                self._counter.restart(definition, depth, integer(start))
        return self._counter.next_label(definition, self._levels[list_id], depth)

    def _definition(self, list_id: str) -> Element | None:
        definition = self._definitions.get(setting(self._lists[list_id], "abstractNumId"))
        list_style = setting(definition, "numStyleLink")
        if not list_style:
            return definition
        linked_list = self._lists.get(self._inherit(list_style, "pPr/numPr/numId"))
        return self._definitions.get(setting(linked_list, "abstractNumId"))

    def _inherited(self, style_id: str, path: str) -> str:
        """A setting of a style, or of the nearest style that it is based on."""
        return next(filter(None, (setting(style, path) for style in self._lineage(style_id))), "")

    def _lineage(self, style_id: str) -> list[Element]:
        return flow.lineage(self._styles, style_id, lambda style: setting(style, "basedOn"))


def _apply(properties: Element, style: Style) -> Style:
    settings = {local_name(element): element for element in properties.iterchildren(*_RUN_SETTINGS)}
    if not settings:
        return style
    values = {name: element.get(VALUE, "1") for name, element in settings.items()}
    script, is_struck, is_hidden, is_bold, font = style
    if "vertAlign" in values:
        script = flow.SCRIPTS_BY_NAME.get(values["vertAlign"], "")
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
        template=attribute(level, f"{W}lvlText", VALUE),
        start=integer(setting(level, "start")),
        is_legal=is_on(level, "isLgl"),
        restarted_by=integer(setting(level, "lvlRestart"), ListLevel().restarted_by),
        font=attribute(level, f"{W}rPr/{W}rFonts", f"{W}ascii"),
    )


def read_word(file: InputFile, package: Package, part: str) -> str:
    """The text of the document whose main part is `part`."""
    with HiddenContent(file) as hidden:
        return _Document(file, package, part, hidden).read()


def xml_as_docx(data: bytes) -> bytes:
    """Repack a document that is saved as one XML file, in the form of Word 2003 or of later versions."""
    root = markup.parse_xml(data.lstrip().replace(_WORD_2003, W[1:-1].encode()))
    parts = {}
    for part in root.iterfind(f"{_PACKAGE}part"):
        content = b"".join(map(etree.tostring, part.iterfind(f"{_PACKAGE}xmlData/*")))
        parts[part.get(f"{_PACKAGE}name", "").lstrip("/")] = content or b64decode(markup.all_text(part))
    packed = BytesIO()
    with ZipFile(packed, "w") as archive:
        for name, content in (parts or _parts_of_word_2003(root)).items():
            archive.writestr(name, content)
    return packed.getvalue()


def _parts_of_word_2003(root: Element) -> dict[str, bytes]:
    """Its markup is that of .docx, but for some names, and for notes that stand in the text."""
    for element in root.iter(f"{W}*"):
        element.tag = W + _NEWER_NAMES.get(local_name(element), local_name(element))
        for old in ("listDefId", "ilfo"):
            if element.get(W + old):
                element.set(W + _NEWER_NAMES[old], element.get(W + old, ""))
        if element.tag == f"{W}numFmt":
            element.set(VALUE, FORMATS_BY_CODE.get(integer(element.get(VALUE)), element.get(VALUE, "")))
    notes = etree.Element("notes")
    for number, note in enumerate(root.findall(f".//{W}r/*")):
        kind = "comment" if note.get(f"{W}type") == "Word.Comment" else local_name(note)
        if kind in ("footnote", "endnote", "comment"):
            note.addprevious(etree.Element(f"{W}{kind}Reference", {f"{W}id": str(number)}))
            etree.SubElement(notes, W + kind, {f"{W}id": str(number)}).append(note)
    document = etree.Element("document")
    document.extend(root.iterfind(f"{W}body"))
    roots = {"officeDocument": document, **dict.fromkeys(["footnotes", "endnotes", "comments"], notes)}
    roots |= {local_name(part): part for part in root.iterchildren(f"{W}styles", f"{W}numbering")}
    links = "".join(f'<link Id="{kind}" Type="{kind}" Target="{kind}"/>' for kind in roots)
    listings = dict.fromkeys(["_rels/.rels", "_rels/officeDocument.rels"], f"<links>{links}</links>".encode())
    return listings | {kind: etree.tostring(part) for kind, part in roots.items()}


class _Document:
    def __init__(self, file: InputFile, package: Package, part: str, hidden: HiddenContent) -> None:
        self._file = file
        self._package = package
        self._part = part
        self._hidden = hidden
        self._styles = Styles(package.linked_xml(part, "styles"), package.linked_xml(part, "numbering"))
        self._fields = Fields()
        self._notes = Notes()
        self._unread_notes: dict[tuple[str, str | None], Element] = {}
        for kind in ("footnote", "endnote", "comment"):
            for note in package.linked_xml(part, f"{kind}s").iterfind(W + kind):
                self._unread_notes[kind, note.get(f"{W}id")] = note
        self._custom_note: Element | None = None  # a reference whose mark is the next text

    def read(self) -> str:
        """The body, with each note after its paragraph, then the headers and footers."""
        root = self._package.xml(self._part)
        _mark_prompts(root)
        section = root.find(f"{W}body/{W}sectPr")
        for kind in ("footnote", "endnote"):
            self._notes.formats[kind] = setting(section, f"{kind}Pr/numFmt", self._notes.formats[kind])
            self._notes.next_numbers[kind] = integer(setting(section, f"{kind}Pr/numStart"), 1)
        body = list(self._notes.placed_among(self._blocks(root)))
        margins: list[Block] = []
        for part in self._package.linked(self._part, "header", "footer"):
            self._part = part
            margins += self._blocks(self._package.xml(part))
        return flow.format_document(body, margins + self._notes.take())

    def _blocks(self, parent: Element) -> Iterator[Block]:
        paragraph = Paragraph(self._hidden)
        for element in _nearest(parent, _BLOCKS):
            name = local_name(element)
            if name == "tbl":
                yield Block(self._table(element))
            elif name == "altChunk":
                yield Block(self._embedded_file(element))
            elif name != "p":
                yield Block(office_math(element))
            else:
                properties = element.find(f"{W}pPr")
                style_id = setting(properties, "pStyle")
                style = self._styles.named(style_id)
                self._add_content(element, paragraph, style)
                if properties is None:
                    yield from paragraph.finish()
                elif self._has_paragraph_mark(properties, style, paragraph):
                    yield from paragraph.finish(self._styles.paragraph_prefix(properties, style_id))
                else:
                    continue  # Its text runs on into the next paragraph, and it takes no number.
                paragraph = Paragraph(self._hidden)
        yield from paragraph.finish()

    def _has_paragraph_mark(self, properties: Element, style: Style, paragraph: Paragraph) -> bool:
        mark = properties.find(f"{W}rPr")
        if mark is not None:
            if mark.find(f"{W}del") is not None or mark.find(f"{W}moveFrom") is not None:
                return False
            style = self._styles.of_run(mark, style)
        return not style.is_hidden or bool(paragraph.text().strip())

    def _add_content(self, parent: Element, paragraph: Paragraph, style: Style) -> None:
        for child in parent:
            tag = child.tag
            if tag == f"{W}r":
                self._add_run(child, paragraph, style)
            elif tag in (f"{_MATH}oMath", f"{_MATH}oMathPara"):
                paragraph.add_equation(office_math(child))
            elif tag == f"{W}sdt" and child.find(f"{W}sdtPr/{_WORD_2010}checkbox") is not None:
                state = attribute(child, f"{W}sdtPr/{_WORD_2010}checkbox/{_WORD_2010}checked", f"{_WORD_2010}val")
                paragraph.add(inline.tick_box(is_true(state)))
            elif tag == f"{W}fldSimple":
                self._fields.begin()
                self._fields.shown(child.get(f"{W}instr", ""))
                self._fields.separate()
                self._add_content(child, paragraph, style)
                paragraph.add(self._fields.end())
            elif tag not in _LEFT_OUT:
                self._add_content(child, paragraph, style)

    def _add_run(self, run: Element, paragraph: Paragraph, style: Style) -> None:
        for child in run:
            name = local_name(child)
            if name == "rPr":
                style = self._styles.of_run(child, style)
            elif name == "t":
                self._add_text(child.text or "", paragraph, style)
            elif name == "instrText":
                self._fields.shown(child.text or "")
            elif name in _SIGNS:
                self._add_text(_SIGNS[name], paragraph, style)
            elif name == "sym":
                code = chr(int(child.get(f"{W}char", "FFFD"), 16))
                self._add_text(
                    inline.from_symbol_font(code, child.get(f"{W}font", "")), paragraph, style._replace(font="")
                )
            elif name == "fldChar" and child.get(f"{W}fldCharType") == "separate":
                self._fields.separate()
            elif name == "fldChar" and child.get(f"{W}fldCharType") == "end":
                paragraph.add(self._fields.end(), Style(is_hidden=style.is_hidden))
            elif name == "fldChar":
                self._fields.begin(_form_value(child))
            elif name == "ruby":
                self._add_content(child, paragraph, style)
            elif name == "commentReference":
                self._add_note(child)
            elif name in ("footnoteReference", "endnoteReference") and paragraph.shows(style):
                if is_true(child.get(f"{W}customMarkFollows")):
                    self._custom_note = child
                else:
                    paragraph.add(self._add_note(child))
            elif name in ("drawing", "pict", "object", "AlternateContent") and paragraph.shows(style):
                self._add_shapes(child, paragraph)

    def _add_text(self, text: str, paragraph: Paragraph, style: Style) -> None:
        reference, self._custom_note = self._custom_note, None
        if reference is None:
            paragraph.add(self._fields.shown(text), style)
        else:
            paragraph.add(self._add_note(reference, text.strip()))

    def _add_note(self, reference: Element, mark: str = "") -> str:
        """Read the note or comment that a reference points to, and return its mark."""
        kind = local_name(reference).removesuffix("Reference")
        note = self._unread_notes.pop((kind, reference.get(f"{W}id")), None)
        if note is None:
            return mark
        blocks = list(self._blocks(note))
        if kind != "comment":
            return self._notes.add_note(kind, blocks, mark)
        self._notes.add_comment(note.get(f"{W}author", ""), blocks)
        return ""

    def _add_shapes(self, parent: Element, paragraph: Paragraph) -> None:
        for child in parent:
            name = local_name(child)
            if name in ("docPr", "cNvPr") and is_true(child.get("hidden")) and self._hidden.leaves_out("some shapes"):
                return
            has_hidden_text = has_hidden_style(child) and child.find(f".//{W}txbxContent") is not None
            if has_hidden_text and self._hidden.leaves_out("some shapes"):
                continue
            if name == "docPr":
                extent = parent.find("{*}extent") if drawing.is_picture(parent) else None
                size = (integer(attribute(extent, ".", side)) for side in ("cx", "cy"))
                paragraph.add_apart(drawing.description(child, *size))
            elif name == "txbxContent":
                paragraph.add_apart(flow.join_blocks(self._blocks(child), "\n"), "\n")
            elif name == "OLEObject":
                paragraph.add(inline.object_mark(child.get("ProgID", "")))
            elif name == "symEx":  # an emoji
                paragraph.add(chr(int(attribute(child, ".", str(child.tag).replace("symEx", "char"), "FFFD"), 16)))
            elif child.tag not in _LEFT_OUT:
                if name == "graphic":
                    paragraph.add_apart(drawing.graphic(child, self._package, self._part), "\n")
                paragraph.add_apart(inline.picture(child.get("alt", ""), *_old_picture_size(child)))
                self._add_shapes(child, paragraph)

    def _table(self, table: Element) -> str:
        rows = []
        for row in _nearest(table, {f"{W}tr"}):
            if row.find(f"{W}trPr/{W}del") is not None:
                continue
            if is_on(row, "trPr/hidden") and self._hidden.leaves_out("some rows"):
                continue
            is_header = is_on(row, "trPr/tblHeader")
            cells = [Cell("")] * min(integer(setting(row, "trPr/gridBefore")), 63)
            for element in _nearest(row, {f"{W}tc"}):
                properties = element.find(f"{W}tcPr")
                cell = flow.cell_of(list(self._blocks(element)), integer(setting(properties, "gridSpan"), 1))
                if cells and setting(properties, "hMerge", "restart") != "restart":
                    cells[-1] = cells[-1]._replace(columns=cells[-1].columns + cell.columns)
                else:
                    continues_above = setting(properties, "vMerge", "restart") != "restart"
                    cells.append(cell._replace(is_header=is_header, continues_above=continues_above))
            rows.append(cells)
        return format_cells(rows, has_header_style=self._styles.has_header_row(table))

    def _embedded_file(self, chunk: Element) -> str:
        """Programs that generate documents often include a web page or another document whole."""
        from nanochain.readers import office

        link = self._package.links(self._part).get(chunk.get(f"{markup.RELATIONSHIP}id", ""))
        if link is None:
            return ""
        inner = replace(self._file, content=self._package.read(link.path), charset="", details=Details())
        try:
            return "".join(office.read_by_content(inner))
        except NoTextError:
            return inline.PICTURE


def _mark_prompts(root: Element) -> None:
    """A form field that is still empty shows a prompt, such as "e.g. 30 days", which must not read as its answer."""
    for flag in root.iter(f"{W}showingPlcHdr"):
        field = next(flag.iterancestors(f"{W}sdt"), flag)
        texts = field.findall(f"{W}sdtContent//{W}t")
        if is_true(flag.get(VALUE, "1")) and any((text.text or "").strip() for text in texts):
            texts[0].text = f"[Not filled in: {texts[0].text or ''}"
            texts[-1].text = f"{texts[-1].text or ''}]"


def _nearest(parent: Element, tags: set[str]) -> Iterator[Element]:
    """The descendants with these tags, through any wrappers but not inside one another."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _LEFT_OUT:
            yield from _nearest(child, tags)


def _old_picture_size(shape: Element) -> list[float]:
    """The width and height in inches of a picture in the older markup (VML), or nothing for any other shape."""
    if shape.find("{*}imagedata") is None or shape.find("../{*}OLEObject") is not None:
        return []
    sides = re.findall(r"(?<!-)(?:width|height): ?(\d+\.?\d*)(pt|in)", shape.get("style", ""))
    return [float(length) / (72 if unit == "pt" else 1) for length, unit in sides[:2]]


def has_hidden_style(shape: Element) -> bool:
    """Whether a shape in the older markup (VML) is hidden."""
    return "visibility:hidden" in shape.get("style", "").replace(" ", "")


def _form_value(field_start: Element) -> str:
    """The tick box or the choice of an old-style form field, which is not stored as text."""
    box = field_start.find(f"{W}ffData/{W}checkBox")
    if box is not None:
        return inline.tick_box(is_true(setting(box, "checked") or setting(box, "default")))
    choices = field_start.find(f"{W}ffData/{W}ddList")
    chosen = integer(setting(choices, "result") or setting(choices, "default"))
    return setting(choices, f"listEntry[{max(chosen, 0) + 1}]")
