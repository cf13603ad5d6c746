import base64
import json
import random

import pytest

from nanochain import InputError

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.json", '{"shop": "Caf\\u00e9", "at": {"town": "Hull"}}', "shop: Café | at.town: Hull"),
        ("a.json", '[{"price": 1.10, "id": 12345678901234567890}]', "price: 1.10 | id: 12345678901234567890"),
        ("a.json", '{"a": null, "b": {}, "c": [1, true], "a": ""}', 'a: null | b: {} | c: [1, true] | a: ""'),
        ("a.json", '{"items": [{"name": "Bell"}, {"name": "Oil"}]}', "items › name: Bell\nitems › name: Oil"),
        ("a.json", '[{"id": 7, "lines": [{"item": "Bell"}]}]', "id: 7\nid: 7 › lines › item: Bell"),
        ("a.json", '{"a": 1} // a comment', '{"a": 1} // a comment'),
        ("a.jsonl", '\ufeff{"a": 1}\r\n\r\n{"a": 2}\r\n', "a: 1\na: 2"),
        ("a.yaml", "# Hours\r\nopen: no\r\n", "# Hours\nopen: no\n"),
        ("a.xml", '<r><i id="1"><n>Bell</n></i><i id="2"><paid/></i></r>', 'i › id: 1 | n: Bell\ni › id: 2 | paid: ""'),
        ("a.xml", "<p>10<sup>6</sup> <b>red</b><b>cells</b></p>", "10^6 red cells"),
        ("a.xml", '<item>Bell<price net="4"/></item>', "Bell | price.net: 4"),
        ("a.xml", "<order>Urgent<id>7</id><total>40</total></order>", "Urgent | id: 7 | total: 40"),
        ("a.xml", '<p>Pay <sum in="GBP">40</sum> to <b>Ann</b>.</p>', "Pay [sum in=GBP: 40] to Ann."),
        ("a.xml", "<r>a<i><n>1</n></i>b<i><n>2</n></i></r>", "a | b\na | b › i › n: 1\na | b › i › n: 2"),
        ("a.json", '[{"note": "late\\nname: Bo", "b\\nc": "x | d: 1"}]', 'note: late name: Bo | b c: "x | d: 1"'),
        ("a.xml", "<p>Fish & chips</p>", "<p>Fish & chips</p>"),
    ],
)
def test_each_value_follows_its_key(text_of, name, content, text):
    assert text_of(name, content) == text


def test_each_line_of_a_long_record_says_whose_it_is(text_of):
    record = {"id": 7} | {f"field {number}": "x" * 100 for number in range(20)}
    lines = text_of("a.json", json.dumps([record])).splitlines()
    assert len(lines) > 1
    assert all(line.startswith("id: 7 | field") for line in lines)


@pytest.mark.parametrize(
    ("name", "value", "line"),
    [
        ("a.json", {"name": "Ann", "orders": [{"n": 1}]}, "name: Ann › orders › n: 1"),
        ("a.jsonl", {"type": "user", "id": 7, "orders": [{"n": 1}]}, "type: user | id: 7 › orders › n: 1"),
        ("a.json", [{"bio": "x" * 99, "id": 7, "orders": [{"n": 1}]}], "id: 7 › orders › n: 1"),
        ("a.json", [{"id": 7, "orders": [{"n": 1, "of": [{"m": 2}]}]}], "id: 7 › orders › n: 1 › of › m: 2"),
        ("a.json", {"a": {"id": 1, "k": [{"n": 1}]}, "b": {"id": 2, "k": [{"n": 2}]}}, "b.id: 2 › b.k › n: 2"),
        ("a.json", {"user": {"id": 7}, "orders": [{"n": 1}]}, "user.id: 7 › orders › n: 1"),
    ],
)
def test_a_record_names_its_owners(text_of, name, value, line):
    assert text_of(name, json.dumps(value)).splitlines()[-1] == line


@pytest.mark.parametrize("inner", [[{"a": 1}] * 2000, {f"{number}": 1 for number in range(2000)}])
def test_a_long_key_is_not_repeated_whole(text_of, inner):
    data = json.dumps({"k" * 20_000: inner})
    assert len(text_of("a.json", data)) < 8 * len(data)


BASE64 = base64.b64encode(random.Random(0).randbytes(30_000)).decode()


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.md", "a\n![Sales](data:image/png;base64,{})\nb", "a\n[Picture: Sales]\nb"),
        ("a.md", "![][1]\n\n[1]: <data:image/png;base64,{}>\nb", "![][1]\n\n[1]: <data:image/png;base64,...>\nb"),
        ("a.md", '<img src="data:image/png;base64,{}">', '<img src="data:image/png;base64,...">'),
        ("a.json", '{{"logo": "data:image/png;base64,{}"}}', "logo: data:image/png;base64,..."),
        ("a.xml", "<bill><id>7</id><pdf>{}</pdf></bill>", "id: 7 | pdf: [base64 data]"),
    ],
)
def test_base64_is_not_text(text_of, name, content, text):
    assert text_of(name, content.format(BASE64)) == text


def test_a_wrapped_picture_keeps_the_numbers_of_lines(text_of):
    content = f"![](data:image/png;base64,{base64.encodebytes(bytes(1000)).decode().strip()})\nend"
    assert text_of("a.md", content) == "[Picture]" + "\n" * content.count("\n") + "end"


def test_xml_opens_no_other_file(text_of, write):
    other = write("other.txt", "private words")
    assert "private" not in text_of("a.xml", f'<!DOCTYPE a [<!ENTITY e SYSTEM "{other.as_uri()}">]><a>&e;</a>')


def test_a_notebook(text_of):
    outputs = [
        {"text": ["\x1b[31m2\n"]},
        {"data": {"text/html": "<table><tr><th>A<th>B<tr><td>1<td>2</table>", "text/plain": "A ..."}},
        {"data": {"image/png": "AAAA"}},
        {"ename": "KeyError", "evalue": "'a'"},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Sums\n", "![](data:image/png;base64,AAAA)"]},
        {"cell_type": "code", "source": ["print('```')"], "outputs": outputs},
    ]
    notebook = {"cells": cells, "metadata": {"language_info": {"name": "python"}}}
    assert text_of("a.ipynb", json.dumps(notebook)).split("\n\n") == [
        "# Sums\n[Picture]",
        "````python\nprint('```')\n````",
        "```text\n2\n```",
        "A | B\nA: 1 | B: 2",
        "[Picture]",
        "```text\nKeyError: 'a'\n```",
    ]


def test_an_item_of_a_list_that_holds_a_comma_stays_one_item(text_of):
    assert text_of("a.json", '{"staff": ["Lee, Ann", "Bo"]}') == 'staff: ["Lee, Ann", Bo]'


CONTACTS = r"""BEGIN:VCARD
VERSION:3.0
N:Lee;Ann;;;
FN:Ann Lee
item1.TEL;TYPE=WORK:+44 1482 000000
ADR:;;1 High St\, Old
  Town;Hull;;;
PHOTO;ENCODING=b;TYPE=JPEG:AAAA
 BBBB
END:VCARD
BEGIN:VCARD
VERSION:2.1
FN;CHARSET=UTF-8;ENCODING=QUOTED-PRINTABLE:Bo M=C3=
=BCller
TEL;CELL:19800101
BDAY:19800101
END:VCARD
"""
CALENDAR = r"""BEGIN:VCALENDAR
BEGIN:VTIMEZONE
BEGIN:STANDARD
DTSTART:16011028T020000
END:STANDARD
END:VTIMEZONE
BEGIN:VEVENT
DTSTART;TZID="Europe/London":20240501T090000
DTEND:20240501T093000Z
SUMMARY:Stocktake
ATTENDEE;CN="Lee: Ann";RSVP=TRUE:mailto:ann@example.org
DESCRIPTION:Bells\nand pumps
END:VEVENT
END:VCALENDAR
"""


def test_each_contact_is_a_line(text_of):
    assert text_of("a.vcf", CONTACTS.replace("\n", "\r\n")).splitlines() == [
        "name: Ann Lee | name parts: Lee, Ann | phone (WORK): +44 1482 000000 | address: 1 High St, Old Town, Hull",
        "name: Bo Müller | phone (CELL): 19800101 | birthday: 1980-01-01",
    ]


def test_each_event_is_a_line(text_of):
    assert text_of("a.ics", CALENDAR) == (
        "summary: Stocktake | start (Europe/London): 2024-05-01 09:00 | end: 2024-05-01 09:30 UTC"
        " | attendee (Lee: Ann): mailto:ann@example.org | description: Bells and pumps"
    )


def test_genome_data_is_not_taken_for_contacts(text_of):
    with pytest.raises(InputError, match=r"a\.vcf: it holds no contacts"):
        text_of("a.vcf", "##fileformat=VCFv4.2\n")
