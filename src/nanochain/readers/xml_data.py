"""XML. Each record is a line in which every value follows its tag, so that it can be read alone."""

import re
from collections import Counter

from lxml import etree

from nanochain.loading.decoding import markup_charset
from nanochain.loading.formats import InputFile
from nanochain.readers import office, plain
from nanochain.readers.flow import LOWERED, PLAIN, RAISED, Paragraph, Style
from nanochain.readers.markup import MAX_MARKUP_BYTES, Element, local_name, parse_xml
from nanochain.readers.records import Field, format_records

_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*\?>")
_SCHEMA_ATTRIBUTES = "{http://www.w3.org/2001/XMLSchema-instance}"
_STYLES = {  # The last name of each is Excel 2003's. Elsewhere, an <S> is a sentence.
    **dict.fromkeys(["sup", "superscript", "Sup"], Style(script=RAISED)),
    **dict.fromkeys(["sub", "subscript", "Sub"], Style(script=LOWERED)),
    **dict.fromkeys(["del", "strike", "{http://www.w3.org/TR/REC-html40}S"], Style(is_struck=True)),
}
_FORMATTING = {"b", "bold", "br", "em", "emph", "emphasis", "font", "hi", "i", "italic", "span", "strong", "u"}


def read(file: InputFile) -> str | list[str]:
    if b'progid="Excel.Sheet"' in file.data[:200]:
        return office.read(file)
    text = plain.without_base64(file.text(markup_charset(file.data)))
    if len(file.data) > MAX_MARKUP_BYTES:
        return text
    try:
        root = parse_xml(_DECLARATION.sub("", text).encode())
    except etree.XMLSyntaxError:
        return text  # XML with a stray "&" is still text that a person can read.
    return format_records([_field(root, is_item=False)._replace(name="")])


def _field(element: Element, is_item: bool) -> Field:
    children = []
    for name, value in element.items():
        if not name.startswith(_SCHEMA_ATTRIBUTES):
            children.append(Field(name.rpartition("}")[2], value))
    texts = sum(bool(text and text.strip()) for text in [element.text, *(child.tail for child in element)])
    tagged = [child for child in element.iterdescendants() if not _is_formatting(child)] if texts else []
    # Words on both sides of plain tags are a sentence. Any other text is one more value of the record.
    if texts and (not tagged or (texts > 1 and all(child.getparent() is element for child in tagged))):
        return Field(local_name(element), prose(element, gap=" "), children, is_item)
    uses = Counter(child.tag for child in element)
    if texts:
        children.append(Field("", element.text or ""))
    for child in element:
        has_parts = len(child) > 0 or len(child.attrib) > 0
        children.append(_field(child, is_item=has_parts and uses[child.tag] > 1))
        if texts:
            children.append(Field("", child.tail or ""))
    if not children:
        return Field(local_name(element), '""', is_item=is_item)  # The tag alone may be the fact, as in <paid/>.
    return Field(local_name(element), children=children, is_item=is_item)


def _is_formatting(element: Element) -> bool:
    name = local_name(element)
    return name.lower() in _FORMATTING or name in _STYLES or "/REC-html40}" in str(element.tag)


def prose(element: Element, gap: str) -> str:
    """Text with tags in it, as in "Pay [sum: 40] now". `gap` parts two tags that touch, which may be two words."""
    paragraph = Paragraph(None)

    def add(parent: Element, style: Style) -> None:
        paragraph.add(parent.text or "", style)
        for child in parent:
            is_tagged = not _is_formatting(child)
            if is_tagged:
                values = "".join(f" {name.rpartition('}')[2]}={value}" for name, value in child.items())
                paragraph.add(f"[{local_name(child)}{values}" + (": " if len(child) or child.text else ""))
            add(child, _STYLES.get(local_name(child)) or _STYLES.get(str(child.tag), style))
            if is_tagged:
                paragraph.add("]")
            paragraph.add(child.tail or gap, style)

    add(element, PLAIN)
    return " ".join(paragraph.text().split())
