"""The text of one shape in a PowerPoint 97-2003 deck, with its styles and numbering."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from nanochain.readers.compound import Cursor, Record, code_units, number_at
from nanochain.readers.flow import LOWERED, RAISED, Paragraph, Style, join_blocks
from nanochain.readers.office.drawing import SlideNumbering
from nanochain.readers.symbols import from_private_use

# Kinds of record
TEXT_HEADER = 3999
NUMBERING = 4012
_WIDE_TEXT = 4000
_STYLES = 4001
_NARROW_TEXT = 4008

# A mask says which fields follow it. These tables give the bits and the size of each field, in the stored order.
_LIST_OF_FOUR_BYTES = 0
_PARAGRAPH_FIELDS = {
    0xF: 2,
    0x80: 2,
    0x10: 2,
    0x40: 2,
    0x20: 4,
    0x800: 2,
    0x1000: 2,
    0x2000: 2,
    0x4000: 2,
    0x100: 2,
    0x400: 2,
    0x8000: 2,
    0x100000: _LIST_OF_FOUR_BYTES,
    0x10000: 2,
    0xE0000: 2,
    0x200000: 2,
}
_FLAGS = 0xFFFF
_FONT = 0x10000
_SYMBOL_FONT = 0x800000
_OFFSET = 0x80000
_RUN_FIELDS = {_FLAGS: 2, _FONT: 2, 0x200000: 2, 0x400000: 2, _SYMBOL_FONT: 2, 0x20000: 2, 0x40000: 4, _OFFSET: 2}
_IS_NUMBERED = 0x2000000
_SCHEME = 0x1000000
_NUMBERING_FIELDS = {0x800000: 2, _IS_NUMBERED: 2, _SCHEME: 4}
_LANGUAGE_FIELDS = {1: 2, 2: 2, 4: 2, 0x40: 2, 0x20: 4}

_SCHEMES = """
alphaLcPeriod alphaUcPeriod arabicParenR arabicPeriod romanLcParenBoth romanLcParenR romanLcPeriod romanUcPeriod
alphaLcParenBoth alphaLcParenR alphaUcParenBoth alphaUcParenR arabicParenBoth arabicPlain romanUcParenBoth romanUcParenR
""".split()  # noqa: SIM905
_ARABIC_PERIOD_FROM_ONE = 0x10003

Fields = dict[int, int]


def format_text(text_records: Iterable[Record], fonts: Sequence[str]) -> str:
    """The paragraphs that these records hold, one to a line."""
    stored = {record.kind: record.data for record in text_records}
    text = code_units(stored.get(_WIDE_TEXT, b"")) or stored.get(_NARROW_TEXT, b"").decode("latin-1")
    styles = Cursor(stored.get(_STYLES, b""))
    paragraph_ends, depths = _read_paragraphs(styles, len(text))
    run_ends, runs = _read_runs(styles, len(text))
    schemes = _read_schemes(Cursor(stored.get(NUMBERING, b"")))
    font_names = dict(enumerate(fonts))

    numbering = SlideNumbering()
    blocks = []
    start = 0
    for line in text.replace("\v", "\n").split("\r"):
        end = start + len(line)
        paragraph = Paragraph(None)
        position = start
        while position < end:
            run = bisect_right(run_ends, position)
            piece = text[position : min(end, run_ends[run])].replace("\v", "\n")
            symbol_font = font_names.get(runs[run].get(_SYMBOL_FONT, -1), "")
            paragraph.add(from_private_use(piece, symbol_font), _style(runs[run], font_names))
            position = run_ends[run]
        if line.strip():
            # Four bits of a run's flags choose its paragraph's numbering.
            scheme = schemes.get(runs[bisect_right(run_ends, start)].get(_FLAGS, 0) >> 10 & 15, ("", 1))
            blocks += paragraph.finish(numbering.next_label(depths[bisect_right(paragraph_ends, start)], *scheme))
        start = end + 1
    return join_blocks(blocks, "\n")


def _read_fields(cursor: Cursor, layout: dict[int, int]) -> Fields:
    mask = cursor.number(4)
    fields = {}
    for bits, size in layout.items():
        if mask & bits:
            fields[bits] = cursor.number(size or 4 * cursor.number(2))
    return fields


def _read_paragraphs(cursor: Cursor, length: int) -> tuple[list[int], list[int]]:
    """Where each stretch of paragraphs ends, and its depth. The last entry covers any text that is left."""
    ends = []
    depths = []
    end = 0
    while end <= length and cursor.has_more():
        header = cursor.take(6)
        end += number_at(header, 0, 4)
        ends.append(end)
        depths.append(number_at(header, 4, 2))
        _read_fields(cursor, _PARAGRAPH_FIELDS)
    return [*ends, end + length + 1], [*depths, 0]


def _read_runs(cursor: Cursor, length: int) -> tuple[list[int], list[Fields]]:
    """Where each run ends, and its fields. The last entry covers any text that is left."""
    ends = []
    runs = []
    end = 0
    while end <= length and cursor.has_more():
        end += cursor.number(4)
        ends.append(end)
        runs.append(_read_fields(cursor, _RUN_FIELDS))
    return [*ends, end + length + 1], [*runs, {}]


def _read_schemes(cursor: Cursor) -> dict[int, tuple[str, int]]:
    """The scheme and the first number of each kind of numbered paragraph."""
    schemes: dict[int, tuple[str, int]] = {}
    while cursor.has_more():
        fields = _read_fields(cursor, _NUMBERING_FIELDS)
        _read_fields(cursor, {0x100000: 4})
        _read_fields(cursor, _LANGUAGE_FIELDS)
        start, scheme = divmod(fields.get(_SCHEME, _ARABIC_PERIOD_FROM_ONE), 1 << 16)
        name = ""
        if fields.get(_IS_NUMBERED):
            name = dict(enumerate(_SCHEMES)).get(scheme, "arabicPeriod")
        schemes[len(schemes)] = (name, start)
    return schemes


def _style(run: Fields, fonts: dict[int, str]) -> Style:
    script = ""
    if run.get(_OFFSET, 0) >= 0x8000:  # a negative number
        script = LOWERED
    elif run.get(_OFFSET):
        script = RAISED
    return Style(script, is_struck=bool(run.get(_FLAGS, 0) & 0x100), font=fonts.get(run.get(_FONT, -1), ""))
