import json

import pytest
from jsonschema import Draft202012Validator

from nanochain import InputError
from tests.tools.openapi.specs import INTEGER, STRING, body, load, obj, param, ref, spec_of


def tool_for(root, **schemas):
    tool, wire = load(spec_of(body(root), method="post", components={"schemas": schemas}))
    text = json.dumps(tool.definition())
    assert len(text) <= 32_000
    assert '"$ref"' not in text
    return tool, wire


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"type": "integer", "enum": [1, 2], "default": 1, "description": "How many"}, None),
        ({"type": ["string", "null"], "const": "a", "format": "uuid", "maxLength": 3, "pattern": "^a"}, None),
        ({"type": "string", "enum": [1, 2], "default": 1}, {"type": "string", "enum": ["1", "2"], "default": "1"}),
        ({"type": "boolean", "default": "false"}, {"type": "boolean", "default": False}),
        ({"type": "string", "enum": ["a"], "nullable": True}, {"type": ["string", "null"], "enum": ["a", None]}),
        ({"oneOf": [INTEGER], "nullable": True}, {"anyOf": [INTEGER, {"type": "null"}]}),
        ({"minimum": 1, "exclusiveMinimum": True, "exclusiveMaximum": False}, {"exclusiveMinimum": 1}),
        ({"type": "string", "pattern": r"\p{L}+", "xml": {}, "required": True, "default": None}, STRING),
        ({"type": "String", "minLength": "3", "enum": []}, {}),
        ({"type": "array", "enum": ["a"], "items": STRING}, {"type": "array", "items": STRING | {"enum": ["a"]}}),
        ({"type": "array", "items": [STRING]}, {"type": "array", "items": {}, "prefixItems": [STRING]}),
        ({"type": "string", "example": 7}, {"type": "string", "examples": ["7"]}),
        (ref("Code") | {"description": "Mine"}, {"type": "string", "description": "Mine"}),
        ({"patternProperties": {"^a": {}}, "additionalProperties": False}, {"additionalProperties": True}),
        (True, {}),
    ],
)
def test_dialects_become_json_schema(given, expected):
    tool, _ = tool_for(obj(v=given), Code=STRING | {"description": "Shared"})
    assert tool.parameters["properties"]["v"] == (given if expected is None else expected)
    Draft202012Validator.check_schema(tool.parameters)


def test_every_array_has_items_and_no_schema_is_shared_between_tools():
    spec = spec_of(body(obj(a=ref("List"), b=ref("List"))), method="post")
    tool, _ = load(spec | {"components": {"schemas": {"List": {"type": ["array", "null"]}}}})
    properties = tool.definition()["parameters"]["properties"]
    properties["a"]["items"]["type"] = "string"
    assert properties["b"] == {"type": ["array", "null"], "items": {}}


def test_a_parameter_keeps_its_description_and_is_validated():
    size = param("size", schema=INTEGER | {"maximum": 9}, description="In cm", required=True, example=4)
    tool, wire = load(spec_of({"parameters": [size], "summary": "List", "description": "All.", "deprecated": True}))
    assert tool.description == "Deprecated. List\nAll."
    assert tool.parameters["properties"]["size"] == INTEGER | {"maximum": 9, "description": "In cm", "examples": [4]}
    for wrong in ({}, {"size": 10}, {"size": "big"}):
        with pytest.raises(InputError, match="size"):
            tool(**wrong)
    assert not wire.sent


def test_all_of_is_merged_and_read_only_fields_are_left_out():
    base = obj("a", "id", a=STRING, id=ref("Id"), tags={"type": "array", "items": STRING})
    more = obj("b", b=INTEGER, a={"maxLength": 2}, tags={"items": {"minLength": 1}})
    tool, _ = tool_for({"allOf": [ref("Base"), more]}, Base=base, Id=INTEGER | {"readOnly": True})
    assert tool.parameters["required"] == ["a", "b"]
    assert tool.parameters["properties"] == {
        "a": STRING | {"maxLength": 2},
        "b": INTEGER,
        "tags": {"type": "array", "items": STRING | {"minLength": 1}},
    }


def test_two_sets_of_variants_both_hold():
    first, second = ({"oneOf": [obj(name, **{name: INTEGER}) for name in names]} for names in ("ab", "cd"))
    tool, wire = tool_for({"allOf": [first, second]})
    tool(body={"a": 1, "d": 2})
    with pytest.raises(InputError):
        tool(body={"d": 2})
    assert len(wire.sent) == 1


def test_a_circular_schema_is_finite_and_takes_any_depth():
    folder = obj("name", name=STRING, children={"type": "array", "items": ref("Folder")})
    tool, wire = tool_for(ref("Folder"), Folder=folder)
    assert "Folder" in tool.parameters["properties"]["children"]["items"]["description"]
    tree = {"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}
    tool(**tree)
    assert json.loads(wire.last.content) == tree


def test_a_schema_cut_inside_a_circle_is_whole_elsewhere():
    schemas = {"A": obj(b=ref("B"), size=INTEGER), "B": obj(a=ref("A"))}
    tool, _ = tool_for(obj(first=ref("A"), second=obj(b=ref("B"))), **schemas)
    inner = tool.parameters["properties"]["second"]["properties"]["b"]["properties"]["a"]
    assert inner["properties"]["size"] == INTEGER


@pytest.mark.limit
def test_a_dense_web_of_schemas_is_cut_down_and_still_callable():
    web = {f"N{i}": obj(id=INTEGER, **{f"to{j}": ref(f"N{j}") for j in range(40)}) for i in range(40)}
    tool, wire = tool_for(ref("N0"), **web)
    deep = {"to1": {"to2": {"to3": {"to4": {"to5": {"id": 1}}}}}}
    tool(**deep)
    assert json.loads(wire.last.content) == deep


@pytest.mark.limit
@pytest.mark.parametrize("keyword", ["allOf", "oneOf"])
def test_references_that_double_at_each_step_do_not_explode(keyword):
    chain = {f"N{i}": {keyword: [ref(f"N{i + 1}"), ref(f"N{i + 1}")]} for i in range(300)}
    tool, wire = tool_for(obj(v=ref("N0")), N300=STRING, **chain)
    tool(v="x")
    assert wire.last.content == b'{"v":"x"}'


def test_descriptions_and_long_enums_go_before_structure():
    inner = obj(**{f"field{i}": INTEGER | {"description": "語" * 500} for i in range(100)})
    city = STRING | {"enum": [f"city{i}" for i in range(9000)]}
    tool, _ = tool_for(obj(inner=inner, city=city))
    properties = tool.parameters["properties"]
    assert properties["inner"]["properties"]["field99"] == INTEGER
    assert properties["city"] == STRING | {"examples": ["city0", "city1", "city2"]}


def test_thousands_of_fields_are_all_still_accepted():
    tool, wire = tool_for(obj("field4999", **{f"field{i}": INTEGER for i in range(5000)}))
    assert {"field0", "field4999"} <= tool.parameters["properties"].keys()
    tool(field4999=1, field4998=2)
    assert json.loads(wire.last.content) == {"field4999": 1, "field4998": 2}


def test_thousands_of_parameters_are_all_still_accepted():
    tool, wire = load(spec_of({"parameters": [param(f"filter{i}") for i in range(3000)]}))
    assert len(json.dumps(tool.definition())) <= 32_000
    tool(filter2999="x")
    assert wire.target == "/v1/items?filter2999=x"
    with pytest.raises(InputError, match="takes no other"):
        tool(other=1)


def test_required_fields_are_shown_below_the_level_of_a_cut():
    wide = {f"part{i}": obj(**{f"field{j}": INTEGER for j in range(60)}) for i in range(60)}
    tool, _ = tool_for(obj(amount=obj("value", value=INTEGER, note=STRING), **wide))
    assert tool.parameters["properties"]["amount"] == obj("value", value=INTEGER)


def test_a_discriminator_tells_the_model_what_picks_each_variant():
    discriminator = {"propertyName": "kind", "mapping": {"cat": ref("Cat")["$ref"]}}
    pet = {"oneOf": [ref("Cat"), ref("Dog"), STRING], "discriminator": discriminator}
    tool, _ = tool_for(obj(pet=pet), Cat=obj(kind=STRING), Dog=obj(kind=STRING))
    variants = tool.parameters["properties"]["pet"]["anyOf"][:2]
    assert [each["properties"]["kind"]["examples"] for each in variants] == [["cat"], ["Dog"]]
