import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from nanochain import InputError
from nanochain.agentforge.definitions import args_schema

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
STRINGS = {"type": "array", "items": STRING}


@pytest.mark.parametrize(
    ("entry", "schema", "required"),
    [
        ("x", {}, True),
        ("x (str)", STRING, True),
        ("x(Dict[str, int])", {"type": "object"}, True),
        ("x (int, optional)", INTEGER, False),
        ("x (optional)", {}, False),
        ("x (Optional[int])", INTEGER, False),
        ("x (str='a')", STRING | {"default": "a"}, False),
        ("x (str=', )')", STRING | {"default": ", )"}, False),
        ("x (str=0-3)", STRING | {"default": "0-3"}, False),
        ("x (str=5)", STRING | {"default": "5"}, False),
        ("x (str=None)", STRING, False),
        ("x (int=-1)", INTEGER | {"default": -1}, False),
        ("x (int, default 5)", INTEGER | {"default": 5}, False),
        ("x (int=0-3)", INTEGER | {"minimum": 0, "maximum": 3}, True),
        ("x (int=0-3, default 1)", INTEGER | {"minimum": 0, "maximum": 3, "default": 1}, False),
        ("x (float=1e-3)", {"type": "number", "default": 0.001}, False),
        ("x (bool=false)", {"type": "boolean", "default": False}, False),
        ("x (list[str]=['a', 'b'])", STRINGS | {"default": ["a", "b"]}, False),
        ("x (list of strings)", STRINGS, True),
        ("x (str or list of str)", {"anyOf": [STRING, STRINGS]}, True),
        ("x (int | str)", {"anyOf": [INTEGER, STRING]}, True),
        ("x (int, in metres)", INTEGER | {"description": "in metres"}, True),
        ({"x (str)": "the town's name (any)"}, STRING | {"description": "the town's name (any)"}, True),
        ({"x": "int"}, INTEGER, True),
        ({"x": "text to search"}, {"description": "text to search"}, True),
        ({"x": "number of results"}, {"description": "number of results"}, True),
    ],
)
def test_forms(entry, schema, required):
    parsed = args_schema([entry])
    assert (parsed["properties"], parsed["required"]) == ({"x": schema}, ["x"] * required)


@pytest.mark.parametrize("args", ["a (str), b (int, optional)", "a (str)\nb (int=1)\n", {"a": "str", "b": "int=1"}])
def test_several_arguments_in_one_value(args):
    schema = args_schema(args)
    assert (list(schema["properties"]), schema["required"]) == (["a", "b"], ["a"])


@pytest.mark.parametrize("args", [[], "", "None"])
def test_no_arguments(args):
    assert args_schema(args)["properties"] == {}


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ("x (str", "name \\(type\\)"),
        ("two words", "name \\(type\\)"),
        ("x (strng)", "unknown type"),
        ("x (int=many)", "not of its type"),
        ("x (int=5-1)", "empty"),
        ("x, x", "twice"),
        ([5], "must be a text"),
    ],
)
def test_mistakes(args, problem):
    with pytest.raises(InputError, match=problem):
        args_schema(args)


@pytest.mark.limit
@pytest.mark.parametrize("args", [[f"a{n}" for n in range(999)], "x" * 10**6, f"x ({'list of ' * 200}str)"], ids=len)
def test_limits(args):
    with pytest.raises(InputError, match="over the limit"):
        args_schema(args)


TOKENS = [*"()[]{},=|:'\"-1 \n\\", "str", "int", "list", " of ", " or ", "optional", "default ", "None", "1e999"]


@given(st.lists(st.sampled_from(TOKENS), max_size=8).map(lambda tokens: f"x ({''.join(tokens)})"))
def test_any_text_gives_a_valid_schema_or_an_input_error(entry):
    try:
        schema = args_schema([entry])
    except InputError:
        return
    Draft202012Validator.check_schema(json.loads(json.dumps(schema, allow_nan=False)))
