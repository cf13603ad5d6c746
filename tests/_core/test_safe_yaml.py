import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nanochain import InputError
from nanochain._core import safe_yaml
from nanochain._core.safe_yaml import check_shape, parse_yaml

TEXT = st.text("ab é語:#-'\"\n", max_size=8)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=10,
)


@given(DATA, st.sampled_from([json.dumps, yaml.safe_dump, lambda d: yaml.safe_dump(d, default_flow_style=True)]))
def test_what_others_write_is_read_back(data, write):
    assert parse_yaml(write([data]), "file") == [data]


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("", None),
        ("---\na: 1\n---\n", {"a": 1}),
        ("\ufeff{a: 1}", {"a": 1}),
        ("- NO\n- on\n- 12:30\n- 01234\n- 2024-01-02\n- =", ["NO", "on", "12:30", "01234", "2024-01-02", "="]),
        ("[True, ~, -1.5, 1e3, '1', !!str 1, !!int '1']", [True, None, -1.5, 1000.0, "1", "1", 1]),
        ("200: a\nnull: b\n200: c", {"200": "c", "null": "b"}),
        ("- &a {x: &n 1, y: 2}\n- {y: *n, <<: [*a, {x: 9, z: 3}]}", [{"x": 1, "y": 2}, {"x": 1, "y": 1, "z": 3}]),
    ],
)
def test_values_are_plain_data(text, data):
    assert parse_yaml(text, "file") == data


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: c\n  d: 2", ", line 3"),
        ('{"a": 1,\n"b": [}', ", line 2"),
        ("a: é\nb: \x01", ", line 2"),
        ("a: 1\nb: !!python/name:os.getcwd", ", line 2: the tag"),
        ("```yaml\na: 1\n```", ", line 1: .*fence"),
        ("a:\n\tb: 1", ", line 2: .*not tabs"),
        ("a:\xa01\nb: 2", ", line 2: .*no-break space"),
        ("a: &a [*a]", ", line 1: the alias"),
        ("a: {{name}}", ", line 1: a key must be text"),
        ("a: 1\n---\nb: 2", " holds 2 documents"),
    ],
)
def test_errors_name_the_file_and_line(text, message):
    with pytest.raises(InputError, match=f"tool.yaml{message}"):
        parse_yaml(text, "tool.yaml")


def doubling(first, step, count):
    return "\n".join([f"a0: &a0 {first}", *(f"a{i + 1}: &a{i + 1} {step.format(f'*a{i}')}" for i in range(count))])


@pytest.mark.limit
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "[" * 1_000_000, "nest"),
        (lambda: "[" * 300 + "]" * 300, "nest"),
        (lambda: "a: " + "{a: " * 1_000_000, "nest"),
        (lambda: "- " * 1_000_000, "nest"),
        (lambda: doubling("x", "[{0}]", 300), "nest"),
        (lambda: doubling("x", "[{0}, {0}]", 60), "aliases expand"),
        (lambda: doubling("{x: 1}", "{{<<: [{0}, {0}]}}", 60), "aliases expand"),
        (lambda: doubling("x" * 1_000_000, "[{0}, {0}]", 6), "aliases expand"),
        (lambda: "a" * 64_000_001, "longer than the limit"),
    ],
)
def test_input_past_a_limit_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(make(), "file")


@pytest.mark.limit
def test_too_many_values_are_refused(monkeypatch):
    shared = [0]
    for _ in range(60):
        shared = [shared] * 9
    with pytest.raises(InputError, match="values"):
        check_shape(shared, "file")
    monkeypatch.setattr(safe_yaml, "MAX_VALUES", 10)
    with pytest.raises(InputError, match="values"):
        parse_yaml("- a\n" * 30, "file")
