"""Reading a table's cells as a person does: which columns are figures or dates, and which rows are totals.

The first rows suggest how a column may be read. DuckDB then tries that on every row, and the counts decide.
In the stored table, `c3` is the text of a cell, and `c3_0` is its value under the column's first reading.
"""

import math
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from nanochain.search.passage import counted
from nanochain.search.tables import Column, literal

_MISSING = ("null", "n/a", "na", "n.a.", "nan", "none", "nil", "#n/a", "\\n", "-", "--", "–", "—", "?", ".", "..")
_CODE = r"0[0-9]+|[0-9]{16,}|\+[0-9]{8,}"  # such as a postcode, a card or a telephone number
_CURRENCY = re.compile(
    r"[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|CZK|BRL|kr\.?|zł|Kč"
)
_UNIT = re.compile(rf"[-+−(]*({_CURRENCY.pattern})? ?[-+−(]?[0-9.,'’ ]*[0-9] ?([^0-9 ()-]{{0,5}})[-)]?")
_EXACT_DIGITS = 4  # Amounts with so few decimals are added exactly.
_FEW_VALUES = 8  # A column with so few is described by all of them.
_SHOWN_CHARS = 40

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
# Replaced in this order, these turn a date into its strptime format, with "n" for a short number.
_DATE_PARTS = {
    r"\d\d?:\d\d(?=.*[ap]m$)": "%I:%M",
    r"\d\d?:\d\d": "%H:%M",
    r":\d\d\.\d+": ":%S.%f",
    r":\d\d": ":%S",
    r"[ap]m$": "%p",
    rf"\b(?:{'|'.join(month[:3] for month in _MONTHS.split('|'))})\b": "%b",
    _MONTHS: "%B",
    r"\d{4}": "%Y",
    r"\d\d?": "n",
}
_DATE_FORMAT = re.compile(r"(n|%[YbB])(?:[-/.]|\.? )(n|%[bB])(?:[-/.]|,? )(n|%Y)(?:(?:,? |T)%[HI][%:MS.fp ]+)?")
_NO_DATE = re.compile(r"\d\.\d+\.\d\d|\d+\.\d\.\d\d|\d\d?\W+\w+\W+\d|\d+ \d+ \d+")  # such as a version
_ISO_DATE = re.compile(r"\d{4}-\d\d?-\d\d?(?:[ T]\d\d?:[\d:.]+(?:Z| UTC|[-+][\d:]+)?)?")
# What the short numbers may be, by the date's three parts.
_DATE_ORDERS = {"Ynn": ["md"], "nnY": ["dm", "md"], "nnn": ["dmy", "mdy"], "nbY": ["d"], "nbn": ["dy"], "bnY": ["d"]}

_TOTAL = (
    r"(?:grand |gran |sub[- ]|sous-|[a-z]*)tota(?:ls?|le|al|lt|ux)|sum|average|mean|[a-z]*(?:summe|ergebnis)"
    r"|(?:ins)?gesamt|somme|summ?a|i alt|razem|ogółem|celkem|összesen|toplam|yhteensä|jumlah|tổng|σύνολο"
    r"|итого?|всего|всього|разом|المجموع|الإجمالي|جمع|סה.כ|कुल|รวม|[合総總总小][計计]|[합총소]계"
)
_MOST_TOTALS = 20_000
_SCANNED_ROWS = 100_000  # In a longer table, only the last row and rows with an empty cell may be totals.

Figures = NDArray[np.float64]  # a count of rows, then their sum in each column of figures


class Reading(NamedTuple):
    """One way to read a column: the SQL that gives a cell's value, or NULL if the cell does not fit."""

    sql: str
    is_number: bool
    unit: str = ""
    note: str = ""


def suggest_readings(samples: list[list[str]], separator: str) -> list[list[Reading]]:
    """For each column's first values, no reading if they are text, and two if they are dates in an open order."""
    samples = [[cell for cell in dict.fromkeys(cells) if cell and cell.lower() not in _MISSING] for cells in samples]
    units = list(map(_unit_of, samples))
    leads = [_count(cells, ".", unit) - _count(cells, ",", unit) for cells, unit in zip(samples, units, strict=True)]
    # A column such as "1.200" may be read either way. It follows the others, or else the file's separator.
    table_lead = sum(leads) or (-1 if separator == ";" else 1)
    readings = []
    for number, (cells, unit, lead) in enumerate(zip(samples, units, leads, strict=True)):
        point = "." if (lead or table_lead) > 0 else ","
        dates = _date_readings(f"c{number}", cells)
        if dates or any(re.fullmatch(_CODE, cell) for cell in cells):
            readings.append(dates)
        elif cells and not _count(cells, point, unit):
            readings.append([])
        else:
            note = ""
            doubtful = [cell for cell in cells if re.search(r"\d[.,]\d{3}(?!\d)", cell) and _count([cell], point, unit)]
            if doubtful and not any(leads) and separator in (";", "\t", "|"):
                note = f'{doubtful[0]} is ambiguous. "{point}" is read as the decimal mark.'
            readings.append([Reading(_number_sql(f"c{number}", point, unit), True, unit, note)])
    return readings


def _unit_of(cells: list[str]) -> str:
    """The commonest currency, or else a unit that nearly every figure has."""
    units = Counter(match[1] or match[2] for match in map(_UNIT.fullmatch, cells) if match and match[0] != "0")
    for unit, count in units.most_common():
        if _CURRENCY.fullmatch(unit) or (count >= 0.9 * units.total() and unit.strip(".,")) or unit == "%":
            return unit if unit != "%" or 2 * count >= units.total() else ""
    return ""


def _number_patterns(point: str, unit: str) -> tuple[str, str]:
    """Patterns that Python and DuckDB read alike: for a bare number, and for one as people write it."""
    group = "[,'’ ]" if point == "." else "[.'’ ]"
    fraction = f"[{point}][0-9]+"
    plain = f"(?:(?:0|[1-9][0-9]{{0,14}})(?:{fraction})?|{fraction})"
    number = f"(?:{plain}|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}}(?:{fraction})?)"
    bare = f"-?{plain}(?:[eE][-+]?[0-9]+)?"
    sign = re.escape(unit)
    if _CURRENCY.fullmatch(unit):
        before, after = f"(?:{sign} ?)?", f"(?: ?{sign})?"
    elif unit:
        bare, before, after = "0", "", f" ?{sign}"
    else:
        before = after = ""
    signed = rf"[-+−]?{before}[-−]?{number}{after}|{before}{number}-{after}"
    return bare, rf"{signed}|\({before}{number}{after}\)|{before}\({number}\){after}"


def _count(cells: list[str], point: str, unit: str) -> int:
    return sum(map(bool, map(re.compile("|".join(_number_patterns(point, unit))).fullmatch, cells)))


def _number_sql(cell: str, point: str, unit: str) -> str:
    bare, written = map(literal, _number_patterns(point, unit))
    digits = f"replace({cell}, {literal(unit)}, '')" if unit else cell
    for sign in ",.'’ ()+-−".replace(point, ""):
        digits = f"replace({digits}, {literal(sign)}, '')"
    is_negative = " OR ".join(f"contains({cell}, '{sign}')" for sign in "(-−")
    return (
        f"CASE WHEN regexp_full_match({cell}, {bare}) THEN TRY_CAST(replace({cell}, ',', '.') AS DOUBLE) "
        f"WHEN regexp_full_match({cell}, {written}) "
        f"THEN TRY_CAST(replace({digits}, ',', '.') AS DOUBLE) * IF({is_negative}, -1, 1) END"
    )


def _date_readings(cell: str, cells: list[str]) -> list[Reading]:
    """The reading of a column of dates, or its two readings: the day first, and the month first."""
    formats = [_date_formats(text) for text in cells if not _ISO_DATE.fullmatch(text)]
    if not cells or 2 * formats.count([]) > len(cells):
        return []
    readings = []
    for order in (0, -1):
        # "%Y" would take a year of two digits as it stands, so "%y" is tried first.
        chosen = sorted({options[order] for options in formats if options}, key=lambda code: ("%Y" in code, code))
        parsers = [f"try_strptime({cell}, {literal(code)})" for code in chosen]
        parsers.append(f"CASE WHEN {cell} LIKE '____-%' THEN TRY_CAST({cell} AS TIMESTAMP) END")
        readings.append(Reading(f"coalesce({', '.join(parsers)})", is_number=False))
    return list(dict.fromkeys(readings))


def _date_formats(text: str) -> list[str]:
    """The strptime formats that a date may be in."""
    if len(text) > _SHOWN_CHARS or _NO_DATE.fullmatch(text):
        return []
    for part, code in _DATE_PARTS.items():
        text = re.sub(part, code, text, flags=re.IGNORECASE)
    match = _DATE_FORMAT.fullmatch(text)
    if match is None:
        return []
    orders = _DATE_ORDERS.get("".join(match.groups()).replace("%", "").replace("B", "b"), [])
    return [text.replace("n", "%{}").format(*order) for order in orders]


def choose_column(database: DuckDBPyConnection, number: int, name: str, readings: list[Reading]) -> Column:
    """Give a column of the view `cells` its type, by how many of its cells fit each reading."""
    cell = f"c{number}"
    if not readings:
        return _text_column(database, number, name)
    value, note = f"{cell}_0", readings[0].note
    if len(readings) == 2:
        day_first, month_first, example = _one(
            database,
            f"count(*) FILTER ({cell}_1 IS NULL AND {value} IS NOT NULL), "
            f"count(*) FILTER ({value} IS NULL AND {cell}_1 IS NOT NULL), min({cell}) FILTER ({value} <> {cell}_1)",
        )
        if month_first and not day_first:
            value = f"{cell}_1"
        elif example and not day_first and "." in example[:3]:
            note = f"{example} is ambiguous. Dates with full stops are read with the day first."
        elif example and bool(day_first) == bool(month_first):
            note = (
                f"The order of day and month is ambiguous, as in {example}, so the column is text. "
                "Read it with strptime, and say which order you assumed."
            )
            return _text_column(database, number, name, note)

    without_unit = f"trim(replace({cell}, {literal(readings[0].unit)}, ''))"  # Accounts write nothing as "$ -".
    is_misfit = f"{value} IS NULL AND lower({without_unit}) NOT IN ({', '.join(map(literal, _MISSING))})"
    is_code = f"regexp_full_match({cell}, {literal(_CODE)})"
    counts = f"count(*), count(DISTINCT {cell}), bool_or({is_code}), min(DISTINCT {cell}, 3)"
    misfits, kinds, codes, examples = _one(database, counts, where=is_misfit)
    fits, lowest, highest = _one(database, f"count({value}), min({value}), max({value})")
    if not fits or codes or misfits > fits or kinds > max(3, fits / 10):
        return _text_column(database, number, name)

    if readings[0].is_number:
        kind, sql = _number_type(database, value, max(-lowest, highest))
        values = f"{lowest:.15g} to {highest:.15g}"
    else:
        [has_times] = _one(database, f"bool_or({value} <> {value}::DATE)")
        kind = "TIMESTAMP" if has_times else "DATE"
        sql = f"{value}::{kind}"
        values = " to ".join(str(moment).removesuffix(" 00:00:00") for moment in (lowest, highest))
    notes = [note] if note else []
    if misfits:
        listed = _quoted(examples) + ", …" * (kinds > 3)
        notes.append(f'NULL in {counted(misfits, "cell")} that did not fit: {listed}. See "{name} (as written)".')
    return Column(name, cell, kind, sql, values, readings[0].unit, notes, has_misfits=bool(misfits))


def _number_type(database: DuckDBPyConnection, value: str, largest: float) -> tuple[str, str]:
    tests = f"bool_and({value} = trunc({value})), bool_and({value} = round({value}, {_EXACT_DIGITS}))"
    is_whole, is_exact = _one(database, tests)
    if is_whole and largest < 1e15:
        return "BIGINT", f"{value}::BIGINT"
    if is_exact and largest < 1e11:  # The wider type leaves room for products, and for a median between two values.
        return "DECIMAL", f"{value}::DECIMAL(18, {_EXACT_DIGITS})::DECIMAL(38, {_EXACT_DIGITS + 1})"
    return "DOUBLE", value


def _text_column(database: DuckDBPyConnection, number: int, name: str, note: str = "") -> Column:
    cell = f"c{number}"
    first = f"SELECT {cell} FROM cells WHERE {cell} IS NOT NULL LIMIT {_SCANNED_ROWS}"
    commonest = f"SELECT {cell} FROM ({first}) GROUP BY ALL ORDER BY count(*) DESC, {cell} LIMIT {_FEW_VALUES + 1}"
    values = [text for (text,) in database.execute(commonest).fetchall()]
    shown = _quoted(values) if len(values) <= _FEW_VALUES else _quoted(values[:2]) + ", …"
    return Column(name, cell, "VARCHAR", cell, shown, notes=[note] if note else [])


def _quoted(values: Sequence[str]) -> str:
    return ", ".join(literal(text[:_SHOWN_CHARS] + "…" * (len(text) > _SHOWN_CHARS)) for text in values)


def _one(database: DuckDBPyConnection, aggregates: str, where: str = "true") -> tuple[Any, ...]:
    return database.execute(f"SELECT {aggregates} FROM cells WHERE {where}").fetchall()[0]


class _Candidate(NamedTuple):
    """A row that may be a total: the last row, or one with a cell such as "Total north", which is its `label`."""

    row: int
    label: str
    text: str  # all its cells that are no figures
    is_sparse: bool  # It has fewer cells than most rows.
    figures: Figures


def find_totals(database: DuckDBPyConnection, readings: list[list[Reading]]) -> tuple[list[int], list[str]]:
    """The numbers of the rows of the view `cells` that sum up others, and what to say about them."""
    cells = [f"c{number}" for number in range(len(readings))]
    figures = [f"c{number}_0" for number, options in enumerate(readings) if options and options[0].is_number]
    count, last = _one(database, "count(*), max(row)")
    if not figures or count < 2:
        return [], []
    texts = [f"IF({cell}_0 IS NULL, {cell}, NULL)" if f"{cell}_0" in figures else cell for cell in cells]
    pattern = literal(rf"(?i)^[-*= ]*(?:{_TOTAL})(?:$|[ :(*])| (?:{_TOTAL}):?$")
    label = "coalesce(" + "".join(f"IF(regexp_matches({text}, {pattern}), {text}, NULL), " for text in texts) + "'')"
    filled = f"list_count([{', '.join(cells)}])"
    [(usual,)] = database.execute(f"SELECT median({filled}) FROM (FROM cells LIMIT 1000)").fetchall()
    is_scanned = "true" if count <= _SCANNED_ROWS else " OR ".join(f"{cell} IS NULL" for cell in cells)
    found = database.execute(
        f"SELECT row, {label}, concat_ws(' ', {', '.join(texts)}), {filled} < {usual}, [1, {', '.join(figures)}] "
        f"FROM cells WHERE row = {last} OR IF({is_scanned}, {label} <> '', false) ORDER BY row LIMIT {_MOST_TOTALS}"
    ).fetchall()
    candidates = [_Candidate._make([*fields, np.nan_to_num(np.array(values, float))]) for *fields, values in found]
    if len(candidates) == _MOST_TOTALS:
        return [], [f"Many rows may be totals, such as {_quoted([candidates[0].text])}. They are counted."]

    marks = f"(SELECT unnest({[candidate.row for candidate in candidates]}) AS mark)"
    source = f"cells ASOF JOIN {marks} ON row <= mark" if len(candidates) > 1 else f"cells, {marks}"
    sums = ", ".join(f"coalesce(sum({figure}), 0)" for figure in figures)
    groups = dict(database.execute(f"SELECT mark, [count(*), {sums}] FROM {source} GROUP BY mark").fetchall())
    running_sums = np.cumsum([groups[candidate.row] for candidate in candidates], axis=0)

    # "Total" may also be a category. Its rows are left out only if every one of them is a total.
    verdicts = list(zip(candidates, _are_totals(candidates, running_sums), strict=True))
    kept = {candidate.label for candidate, is_total in verdicts if not is_total}
    totals = [candidate for candidate in candidates if candidate.label not in kept]
    doubtful = [each.text for each in candidates if each.label in kept - {""} and (each.is_sparse or _is_bare(each))]
    notes = []
    if totals:
        examples = _quoted([candidate.text for candidate in totals[:3]])
        notes.append(f"Left out {counted(len(totals), 'row')} of totals, such as {examples}.")
    if doubtful:
        notes.append(f"Rows such as {_quoted(doubtful[:1])} are counted, as they are not all the sum of others.")
    return [candidate.row for candidate in totals], notes


def _are_totals(candidates: list[_Candidate], running_sums: Figures) -> Iterator[bool]:
    """Judge each candidate, given the sums of all rows down to it. A word alone is not enough: Total is also a firm."""
    left_out = np.zeros_like(candidates[0].figures)
    starts = deque([left_out], maxlen=50)  # the sums above the last few totals, from which a later one may count
    for position, candidate in enumerate(candidates):
        above = running_sums[position] - candidate.figures - left_out
        is_last = position == len(candidates) - 1
        is_plain = candidate.is_sparse or _is_bare(candidate)
        if not candidate.label:  # It has no word that we know, so it needs more evidence.
            is_no_accident = any(_is_exact_and_long(*pair) for pair in zip(candidate.figures, above, strict=True))
            needed = 1.0 if candidate.is_sparse or is_no_accident else 2
            is_total = above[0] >= 3 and _adding_up(candidate, above) >= needed
        else:
            runs = [above, *(above - start for start in starts)]
            if not is_last:  # It may stand above its parts: those up to the next total, or all the rest.
                following = candidates[position + 1]
                below = running_sums[position + 1] - running_sums[position] - following.figures * bool(following.label)
                runs += [below, running_sums[-1] - running_sums[position]]
            needed = 1 if is_plain else np.count_nonzero(candidate.figures[1:]) / 2
            is_total = any(0 < _adding_up(candidate, run) >= needed for run in runs if run[0] >= (1 if is_plain else 2))
            # A closing total may count hidden rows too.
            is_total |= is_last and is_plain and bool(np.any(abs(candidate.figures[1:]) > abs(above[1:])))
            is_total |= candidate.is_sparse and _is_bare(candidate)
        if is_total:
            starts.append(above)
            left_out = left_out + candidate.figures
        yield bool(is_total)


def _is_exact_and_long(figure: float, total: float) -> bool:
    """Whether a figure is a sum, to three significant digits or more."""
    return math.isclose(figure, total) and not math.isclose(total, float(f"{total:.2g}"))


def _is_bare(candidate: _Candidate) -> bool:
    """Whether a row says nothing but "Total"."""
    return re.fullmatch(rf"(?i)\W*(?:{_TOTAL})\W*", candidate.text) is not None


def _adding_up(candidate: _Candidate, run: Figures) -> int:
    """In how many columns a row has the sum of a run of rows, or their average if it is so named."""
    sums = run[1:] / run[0] if re.search("(?i)average|mean", candidate.label) else run[1:]
    return int(np.sum(np.isclose(candidate.figures[1:], sums, rtol=0.001) & (sums != 0)))
