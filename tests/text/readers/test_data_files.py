import json

import pytest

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
        ("a.xml", '<item>Bell<price net="4"/></item>', "Bell net: 4"),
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
        "# Sums\n![]()",
        "````python\nprint('```')\n````",
        "```text\n2\n```",
        "A | B\nA: 1 | B: 2",
        "```text\nKeyError: 'a'\n```",
    ]


def test_an_item_of_a_list_that_holds_a_comma_stays_one_item(text_of):
    assert text_of("a.json", '{"staff": ["Lee, Ann", "Bo"]}') == 'staff: ["Lee, Ann", Bo]'
