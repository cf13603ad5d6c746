import asyncio
import enum
import functools
import json
import sys
import threading
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pytest
from pydantic import BaseModel, Field

import nanochain as nc
from nanochain.messages import ToolCall
from nanochain.tools.calls import call_tool, render
from nanochain.tools.tool import as_tool


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Address:
    city: str
    floor: int = 0


class Folder(BaseModel):
    title: str
    children: "list[Folder]" = []


def order(items: list[str], size: Size, to: "Address", note: str | None = None, speed: Literal[1, 2] = 1):
    """Place an order.

    Args:
        items: What to buy.
    """
    return items, size, to, note, speed


def test_schema_comes_from_annotations_and_docstring():
    tool = nc.tool(order)
    properties = tool.parameters["properties"]
    assert (tool.name, tool.description) == ("order", "Place an order.")
    assert tool.parameters["required"] == ["items", "size", "to"]
    assert properties["items"] == {"type": "array", "items": {"type": "string"}, "description": "What to buy."}
    assert properties["size"]["enum"] == ["small", "large"]
    assert properties["to"]["required"] == ["city"]
    assert tool(items=["a"], size="large", to={"city": "Oslo"}) == (["a"], Size.LARGE, Address("Oslo"), None, 1)


@pytest.mark.parametrize(
    "style", [":param city: Where.", "Args:\n    city: Where.", "Parameters\n----------\ncity : str\n    Where."]
)
def test_docstring_styles(style):
    def weather(city: str): ...

    weather.__doc__ = f"Forecast.\n\n{style}"
    assert nc.tool(weather).description == "Forecast."
    assert nc.tool(weather).parameters["properties"] == {"city": {"type": "string", "description": "Where."}}


def test_recursive_models_give_a_finite_valid_schema():
    def store(folder: Folder):
        return folder

    tool, value = nc.tool(store), {"folder": {"title": "a", "children": [{"title": "b", "children": [{"title": "c"}]}]}}
    jsonschema.validate(value, tool.parameters)
    assert tool(**value).children[0].children[0].title == "c"


def test_reserved_names_fields_and_extra_keywords():
    def odd(self: int, model_config: Annotated[int, Field(gt=0)], _x: int = Field(3, ge=2), loud=False, **rest):
        return self, model_config, _x, loud, rest

    tool = nc.tool(odd)
    assert tool(self=1, model_config=2, more=5) == (1, 2, 3, False, {"more": 5})
    for wrong in ({"model_config": 0}, {"model_config": 1, "_x": 1}):
        with pytest.raises(ValueError, match="greater than"):
            tool(self=1, **wrong)


@pytest.mark.parametrize(("function", "result"), [(str.upper, "AB"), (len, 2), (lambda s: s * 2, "abab"), (max, "b")])
def test_a_tuple_takes_any_callable_of_one_string(function, result):
    assert as_tool(("New tool", "Does it.", function))("ab") == result


def test_what_partial_presets_is_hidden_and_fixed():
    def fetch(path: str, key: str = "", **more):
        return path, key

    tool = nc.tool(functools.partial(fetch, key="SECRET"))
    assert "SECRET" not in repr((tool, tool.definition()))
    assert tool(path="a") == ("a", "SECRET")
    with pytest.raises(ValueError, match="key"):
        tool(path="a", key="other")


@pytest.mark.parametrize("source", [("a", "b"), ("a", "b", "c"), (1, "b", len), ("", "b", len), 5])
def test_bad_tools_are_refused(source):
    with pytest.raises(nc.InputError):
        as_tool(source)


def test_bad_options_and_types_are_refused():
    def locked(lock: threading.Thread): ...

    with pytest.raises(ValueError, match="no JSON form"):
        nc.tool(locked)
    with pytest.raises(ValueError, match="timeout"):
        nc.tool(len, timeout=0)
    with pytest.raises(ValueError, match="once"):
        nc.tool(order)([], items=[])


def test_an_explicit_schema_validates_and_fetches_no_remote_reference(server):
    properties = {"n": {"type": "integer"}, "far": {"$ref": f"{server.url}/schema"}}
    tools = {"t": nc.Tool("t", "", dict, {"properties": properties})}
    assert tools["t"](n=1) == {"n": 1}
    assert len(call_tool(ToolCall("1", "t", {"n": "x" * 9000}), tools["t"]).text) < 500
    assert "Unresolvable" in call_tool(ToolCall("1", "t", {"far": 1}), tools["t"]).text


def test_strict_schemas_are_converted_or_refused():
    tool = nc.tool(strict=True)(order)
    schema = tool.definition()["parameters"]
    assert schema["required"] == list(schema["properties"])
    assert schema["properties"]["to"]["additionalProperties"] is False
    arguments = {"items": [], "size": "small", "to": {"city": "A", "floor": None}, "note": None, "speed": None}
    jsonschema.validate(arguments, schema)
    assert tool(**arguments) == ([], Size.SMALL, Address("A"), None, 1)

    def tag(tags: dict, n: int = 3):
        return n

    assert nc.tool(tag)(tags={"a": 1}) == 3
    with pytest.raises(ValueError, match=r"tag\.tags cannot be strict"):
        nc.tool(tag, strict=True)


@pytest.mark.parametrize("asynchronously", [False, True])
def test_timeouts(asynchronously):
    release = threading.Event()

    async def slow():
        await asyncio.sleep(60)

    for function in (slow, lambda: release.wait(60)):
        tool = nc.tool(function, timeout=0.01)
        with pytest.raises(nc.ToolError, match="timed out"):
            asyncio.run(tool.acall()) if asynchronously else tool()
    release.set()


def test_an_async_twin_serves_async_calls():
    async def twin():
        return "async"

    tool = nc.Tool("t", "", lambda: "sync", async_function=twin)
    assert (tool(), asyncio.run(tool.acall())) == ("sync", "async")


def test_results_become_text():
    circular = []
    circular.append(circular)
    assert render({"é": Address("A"), "s": Size.SMALL}) == '{"é":{"city":"A","floor":0},"s":"small"}'
    assert (render(0), render(circular), render(b"\xff")) == ("0", "[[...]]", "(1 bytes of binary data)")
    assert "None" in render(None)
    assert render("")
    assert render({"mean": np.float32(1.5), "names": {"a": 1}.keys()}) == '{"mean":1.5,"names":["a"]}'
    assert json.loads(render(np.arange(2000))) == list(range(2000))


@pytest.mark.limit
def test_a_huge_result_is_capped_with_a_note():
    result = call_tool(ToolCall("1", "t"), nc.tool(lambda: "x" * 3_000_000))
    assert len(result.text) < 20_100
    assert "2,980,000 more characters" in result.text


def test_wrapping_a_tool_keeps_its_schema_and_its_need_for_approval():
    @nc.tool(needs_approval=True)
    def wire(amount: int, account: str = "a"):
        return amount, account

    logged = functools.wraps(wire)(lambda **arguments: wire(**arguments))
    listed = nc.ReActAgent(tools=[wire]).available_tools[0]
    for wrapped in (("pay", "", wire), nc.tool(wire, timeout=5), logged, listed, functools.partial(wire, account="b")):
        tool = as_tool(wrapped)
        assert (tool.needs_approval, tool(amount=1)[0], tool.parameters["required"]) == (True, 1, ["amount"])
    assert (tool.name, list(tool.parameters["properties"])) == ("wire", ["amount"])
    with pytest.raises(ValueError, match="by keyword"):
        nc.tool(functools.partial(wire, 5))


def test_a_function_cannot_edit_the_arguments_in_the_history():
    arguments = {"headers": {"a": [1]}}
    call_tool(ToolCall("1", "t", arguments), nc.Tool("t", "", lambda headers: headers["a"].append("SECRET"), {}))
    assert arguments == {"headers": {"a": [1]}}


def test_methods_objects_generators_and_bare_parameters():
    class Shop:
        @nc.tool(needs_approval=True)
        def pack(self, sizes: list["Size"]):
            """Pack.

            Args:
                sizes: Of the boxes.

            Never on Sundays.
            """
            yield from sizes

        async def __call__(self, n):
            """Double."""
            yield n * 2

    pack, double = Shop().pack, nc.tool(Shop())
    assert (pack(["small"]), pack.needs_approval, pack.description) == (
        [Size.SMALL],
        True,
        "Pack.\n\nNever on Sundays.",
    )
    assert (double(21), double.description) == ([42], "Double.")


def test_a_method_keeps_its_schema_and_its_async_form():
    class Shop:
        async def aprice(self, item):
            return self, "async"

        @nc.tool(parameters={"properties": {"item": {"enum": ["bell"]}}}, async_function=aprice)
        def price(self, item):
            return self, "sync"

    shop = Shop()
    assert shop.price.parameters["properties"] == {"item": {"enum": ["bell"]}}
    assert (shop.price(item="bell"), asyncio.run(shop.price.acall(item="bell"))) == ((shop, "sync"), (shop, "async"))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Earlier versions evaluate annotations at once.")
def test_a_type_that_exists_only_for_the_type_checker_does_not_stop_a_tool():
    def orders(count: int, user: nc.Context[Customer], shop: Shop) -> list[Order]:  # noqa: F821
        return [user, shop] * count

    def cancel(order: Order): ...  # noqa: F821

    tool = nc.tool(partial(orders, shop="Oslo"))
    assert (tool.parameters["properties"], tool("2", user="ada")) == (
        {"count": {"type": "integer"}},
        ["ada", "Oslo"] * 2,
    )
    with pytest.raises(nc.InputError, match=r"'cancel'.*Order.*TYPE_CHECKING"):
        nc.tool(cancel)
