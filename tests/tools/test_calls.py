"""A model's call: what is validated, what runs, and what the model is told."""

import asyncio
import json
import logging
import math
import sqlite3
import traceback
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from pathlib import PurePath
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, NamedTuple

import httpx2
import jsonschema
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import AfterValidator, BaseModel, Field, SecretStr, TypeAdapter

import nanochain as nc
from nanochain import tracing
from nanochain.messages import Attachment
from nanochain.testing import FakeModel
from nanochain.tools.calls import acall_tool, call_tool
from nanochain.tools.tool import as_tool
from tests.tools.serving import Recorder

KEY = "FAKE key/1"
DATABASE = "postgresql://ada:FAKE%40pass@db.test/shop"


@pytest.fixture(params=["sync", "async"])
def run(request):
    def run(source, context=None, /, **arguments):
        tool = as_tool(source)
        call = nc.ToolCall("1", tool.name, arguments)
        if request.param == "sync":
            return call_tool(call, tool, context=context)
        return asyncio.run(acall_tool(call, tool, context=context))

    return run


@pytest.fixture
def spans():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing.instrument(content=True, tracer_provider=provider)
    yield exporter.get_finished_spans
    tracing.uninstrument()


def weather(city: str, api_key: str, units: str = "metric"):
    client = Recorder(lambda _: httpx2.Response(401)).client
    client.get("http://weather.test/", params={"q": city, "k": api_key}).raise_for_status()


@dataclass
class User:
    name: str
    token: str


class Login(NamedTuple):
    user: str
    password: str


class Settings(BaseModel):
    password: SecretStr


def test_a_preset_key_is_nowhere_after_an_http_error(spans, caplog):
    caplog.set_level(logging.INFO)
    tool = nc.tool(partial(weather, api_key=KEY))
    model = FakeModel([FakeModel.call("weather", city="Oslo"), FakeModel.call("ask")])
    run = nc.ReActAgent(tools=[tool, nc.tool(lambda: "", name="ask", needs_approval=True)], model=model).solve(
        "Weather?"
    )
    with pytest.raises(httpx2.HTTPStatusError) as caught:
        tool(city="Oslo")
    places = {
        "model": repr([request.messages for request in model.requests]),
        "state": json.dumps(run.state),
        "exception": "".join(traceback.format_exception_only(caught.value)),
        "spans": repr([dict(span.attributes) for span in spans()]),
        "log": caplog.text,
    }
    assert [place for place, text in places.items() if "FAKE" in text or "q=Oslo&k=[redacted]" not in text] == []


@pytest.mark.parametrize(
    "presets",
    [
        {"token": "FAKEaaaa"},
        {"clientSecret": b"FAKEaaaa"},
        {"dsn": DATABASE},
        {"dsn": "host=db password=FAKEaaaa"},
        {"url": "https://shop.test/?v=1&api_key=FAKEaaaa"},
        {"headers": {"Authorization": "Bearer FAKEaaaa"}},
        {"auth": ("ada", "FAKEaaaa")},
        {"login": Login("ada", "FAKEaaaa")},
        {"user": User("ada", "FAKEaaaa")},
        {"accounts": [{"name": "Ada", "api_key": "FAKEaaaa"}]},
        {"a": {"b": {"c": {"d": {"e": [{"f": {"token": "FAKEaaaa"}}]}}}}},
        {"a": SimpleNamespace(b=User(SimpleNamespace(c=SimpleNamespace(d=User("ada", "FAKEaaaa"))), ""))},
        {"api_keys": {f"tenant{number}": f"FAKEkey{number}" for number in range(300)}},
        {"tokens": {"FAKEaaaa"}},
        {"passwords": ["FAKEaaaa", "FAKEbbbb"]},
        {"access_token": SimpleNamespace(type="bearer", value="FAKEaaaa")},
        {"headers": [["X-Api-Key", "FAKEaaaa"]]},
        {"anything": "sk-FAKE0123456789abcdef"},
    ],
    ids=lambda presets: str(presets)[:40],
)
def test_secret_presets_are_masked_in_results_and_errors(run, presets):
    def echo(fail: bool, **given):
        if fail:
            raise RuntimeError(given)
        return repr(given)

    for fail in (False, True):
        text = run(partial(echo, **presets), fail=fail).text
        assert ("FAKE" in text, "[redacted]" in text) == (False, True)


@pytest.mark.parametrize(
    "presets",
    [
        {"city": "New York"},
        {"account": 12345678},
        {"session": "Spring 2026", "signature": "Best regards, Ada", "key": "C major"},
        {"sku": "A1B2C3D4"},
        {"key": "price", "sort_key": "Surname", "max_tokens": 4096},
        {"url": "https://shop.test/catalogue?language=english"},
        {"issues": [{"key": "SHOP-12", "session": "A12B"}], "input_tokens": 1000},
        {"key": 12, "session": "A", "use_auth": 1},
        {"auth": "none", "token_file": "/tmp/token.txt"},
    ],
    ids=str,
)
def test_ordinary_presets_are_left_alone(run, presets):
    assert run(partial(lambda **given: str(given), **presets)).text == str(presets)


@pytest.mark.parametrize("preset", [{"password": "k9"}, {"db_pass": 42}, {"pin": "123"}, {"login": SecretStr("k9")}])
def test_a_password_of_any_length_is_masked(run, preset):
    def account(fail: bool, **given):
        [value] = given.values()
        text = f"No /v1/{value.get_secret_value() if isinstance(value, SecretStr) else value}/bank9"
        if fail:
            raise OSError(text)
        return text

    assert run(partial(account, **preset), fail=False).text == "No /v1/[redacted]/bank9"
    assert run(partial(account, **preset), fail=True).text == "Error: OSError: No /v1/[redacted]/bank9"


def test_a_short_value_is_no_key_whatever_its_name(run, monkeypatch):
    monkeypatch.setenv("XDG_SESSION_ID", "12")
    monkeypatch.setenv("ALLOW_EMPTY_PASSWORD", "yes")
    message = "Only 12 left, yes, for 550e8400-e29b-41d4-a716-446655440000 at http://shop.test/orders/A1B2C3D4"

    def order(user: nc.Context, pin=12):
        raise ValueError(message)

    def price(token="USDC"):
        return f"12.5 {token}"

    assert run(order, {"id": 12}).text == f"Error: ValueError: {message}"
    assert (run(price).text, nc.tool(price).parameters["properties"]["token"]["default"]) == ("12.5 USDC", "USDC")


def test_the_users_exception_is_never_changed():
    def fail(error, api_key):
        raise error

    plain, leaking = ValueError("Out of stock"), ConnectionError(f"Bad key {KEY}")
    leaking.status = 401
    with pytest.raises(ValueError) as caught:
        nc.tool(partial(fail, plain, api_key=KEY))()
    assert caught.value is plain
    with pytest.raises(ConnectionError) as caught:
        nc.tool(partial(fail, leaking, api_key=KEY))()
    assert (str(caught.value), caught.value.status, caught.value.__context__) == ("Bad key [redacted]", 401, None)
    assert leaking.args == (f"Bad key {KEY}",)


def test_the_users_loggers_are_left_alone(run, caplog):
    def work(api_key):
        logging.getLogger("client").error("Order %d failed", 7, exc_info=ValueError("why"))

    run(partial(work, api_key=KEY))
    [record] = caplog.records
    assert (record.args, record.exc_info[0], logging.getLogger("client").filters) == ((7,), ValueError, [])


@pytest.mark.parametrize(
    "presets",
    [
        {"cookie": "chocolate chip", "email_signature": "Kind regards", "trading_session": "London"},
        {"token_ttl": 3600, "cookie_domain": "example.com", "signature_algorithm": "sha256", "token_id": 4521},
        {"lookup_key": "customer", "stock": {"cookies": 1200, "keys": 4000}, "usage": {"tokens": {"input": 1200}}},
        {"credentials": {"project_id": "shop-prod", "scopes": ["read", "write"], "realm": "Staff"}},
    ],
)
def test_everyday_values_under_a_credentials_word_are_left_in_results(run, presets):
    def show(**settings):
        return settings

    assert json.loads(run(nc.tool(partial(show, **presets), description="Show.")).text) == presets


@pytest.mark.parametrize("text", ["Invalid key {}", "api_key={}", "{{'token': '{}'}}", "http://a.test/bot{}/send?q=1"])
def test_a_key_that_an_error_gives_away_is_masked_however_it_reached_the_function(run, text):
    def fail():
        raise ExceptionGroup("tasks", [OSError(text.format("FAKE4f9a" * 3)), ValueError("and more")])

    told = run(lambda: fail()).text
    assert ("FAKE" in told, "[redacted]" in told, told.endswith("; ValueError: and more")) == (False, True, True)


@pytest.mark.parametrize("text", ["sent Bearer {}", "401 for https://shop.test/?q=Oslo&k={}"])
def test_a_plain_key_is_masked_where_its_place_in_an_error_gives_it_away(run, text):
    def fail(message: str):
        raise OSError(message)

    assert run(fail, message=text.format("FAKE-value99")).text == f"Error: OSError: {text.format('[redacted]')}"


def test_a_webhooks_url_is_a_secret(run):
    assert run(partial(lambda webhook_url: webhook_url, "https://hooks.test/T1/FAKE")).text == "[redacted]"


HELPERS_TOKEN = "FAKEhelper"


def test_a_key_that_only_a_helper_reads_is_masked_in_an_error(run):
    def helper():
        raise OSError(f"Refused {HELPERS_TOKEN}")

    assert run(lambda: helper()).text == "Error: OSError: Refused [redacted]"


def test_a_files_name_a_date_or_a_models_name_is_no_key(run):
    model = "mixtral-8x7b"

    def load(since="2026-01-01T00:00"):
        raise OSError(" ".join(["sales2024q1-final-v2.csv", since, model]))

    assert run(load).text == "Error: OSError: sales2024q1-final-v2.csv 2026-01-01T00:00 mixtral-8x7b"


def test_a_key_under_any_name_is_masked_in_an_error(run):
    def connect(password, code=""):
        raise OSError(f"mysql -p{password} {code}".strip())

    def parse(token: str):
        raise ValueError(f"unexpected token {token}")

    supplied = nc.tool(lambda: weather("Oslo", "FAKE4f9a1c"), name="weather", description="Weather.")
    assert "k=[redacted]'" in run(supplied).text
    assert run(partial(connect, password="s3cret", code="FAKE4f9a1c")).text.endswith("-p[redacted] [redacted]")
    assert run(parse, token="OTHERWISE").text == "Error: ValueError: unexpected token OTHERWISE"


def test_a_token_that_is_renewed_inside_a_preset_is_masked(run):
    def renew(user):
        user.token += "FAKE-new"
        return f"Now {user.token}"

    user = User("Ada", "")
    user.name = [user]  # It also holds itself.
    tool = nc.tool(partial(nc.tool(renew), user=user))
    assert [run(tool).text, run(tool).text] == ["Now [redacted]"] * 2


def test_database_rows_and_other_mappings_reach_the_model_with_their_names(run):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        rows = connection.execute("SELECT 'bell' AS item, 8 AS price").fetchall()
    assert run(lambda: [*rows, MappingProxyType({"a": 1})]).text == '[{"item":"bell","price":8},{"a":1}]'


def test_other_ways_to_hold_a_secret(run, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "FAKEenvs")

    class Client:
        def __init__(self):
            self.api_key = "FAKEself"

        def get(self):
            raise OSError(f"/bot{self.api_key}/send and /botFAKEenvs/send")

    def by_default(password: str = "FAKEdefault"):
        return password

    def by_global():
        return f"Connected to {DATABASE}"

    def by_position(api_key, city):
        return api_key, city

    assert run(Client().get).text == "Error: OSError: /bot[redacted]/send and /bot[redacted]/send"
    assert (run(by_default).text, "FAKE" in str(nc.tool(by_default).definition())) == ("[redacted]", False)
    assert run(by_global).text == "Connected to postgresql://ada:[redacted]@db.test/shop"
    assert run(partial(by_position, KEY), city="Oslo").text == '["[redacted]","Oslo"]'
    assert "FAKE" not in run(partial(nc.tool(by_position), api_key=KEY), city="Oslo").text
    unwrapped = partial(lambda settings: settings.password.get_secret_value(), Settings(password="FAKEaaaa"))
    assert run(unwrapped).text == "[redacted]"


def test_an_error_that_cannot_be_masked_in_place_is_replaced():
    class Stubborn(Exception):
        def __str__(self):
            return f"Bad key {KEY}"

    def fail(api_key):
        raise Stubborn

    with pytest.raises(nc.ToolError, match=r"Stubborn: Bad key \[redacted\]") as caught:
        nc.tool(partial(fail, api_key=KEY))()
    assert caught.value.__context__ is None


@pytest.mark.parametrize("needs_approval", [False, True])
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_validator_runs_once(needs_approval, wrapped):
    spent = []

    def redeem(code: Annotated[str, AfterValidator(lambda code: spent.append(code) or code)], shop: str = "a"):
        return "Redeemed."

    tool = nc.tool(redeem, needs_approval=needs_approval)
    if wrapped:
        tool = nc.tool(partial(tool, shop="b"))
    agent = nc.ReActAgent(tools=[tool], model=FakeModel([FakeModel.call("redeem", code="x"), "Done."]))
    run = agent.solve("Redeem x")
    if needs_approval:
        assert spent == []
        run = agent.resume(run.state, approved=True)
    tool(code="y")
    assert (run.steps[0].observation, spent) == ("Redeemed.", ["x", "y"])


def test_a_context_is_given_but_never_shown_or_settable(run, spans):
    def orders(user: nc.Context[User], fail: bool = False, **more):
        if fail:
            raise KeyError(user.name, user)
        return f"{user.name} has 2, by {user.token}"

    ada = User("Adaline", "FAKEtoken")
    assert "user" not in json.dumps(nc.tool(orders).definition())
    assert run(orders, ada).text == "Adaline has 2, by [redacted]"
    failure = run(orders, ada, fail=True).text
    assert (failure[:29], "Adaline" in failure) == ("Error: KeyError: ('[redacted]", False)
    forged, absent = run(orders, ada, user="Bob"), run(orders)
    assert (forged.rejected, absent.rejected, "Pass context=" in absent.text) == (True, True, True)
    assert "FAKE" not in repr([dict(span.attributes) for span in spans()])
    assert nc.tool(orders)(ada) == orders(ada)


def test_forms_of_the_context_annotation(run):
    def optional(user: nc.Context[User] | None = None):
        return str(user)

    def quoted(user: "nc.Context[OnlyForTheTypeChecker]"):  # noqa: F821
        return user

    def bare(user: nc.Context):
        return user

    assert (run(optional).text, nc.tool(optional).needs_context) == ("None", False)
    with_schema = nc.Tool("t", "", bare, {"properties": {}})
    for source in (optional, quoted, bare, with_schema, partial(nc.tool(bare))):
        assert (run(source, "ada").text, as_tool(source).parameters["properties"]) == ("ada", {})


def test_a_span_for_each_call(run, spans):
    run(nc.tool(lambda n: 1 // n, name="invert"), n=0)
    [span] = spans()
    assert (span.name, span.status.is_ok) == ("execute_tool invert", False)
    assert json.loads(span.attributes["gen_ai.tool.call.arguments"]) == {"n": 0}


def test_a_list_or_object_sent_as_a_json_string_is_read(run):
    def pack(sizes: list[int], by: Login | None, note: str | list[str]):
        return sizes, by, note

    assert run(pack, sizes="[4, 6]", by='["a", "b"]', note="[1]").value == ([4, 6], Login("a", "b"), "[1]")
    schema = {"properties": {"to": {"$ref": "#/definitions/To"}}, "definitions": {"To": {"type": "object"}}}
    assert run(nc.Tool("t", "", dict, schema), to='{"a": 1}').value == {"to": {"a": 1}}
    assert run(pack, sizes="[4, ", by=None, note="").rejected


@pytest.mark.parametrize("number", [2024, "20240131", 0])
def test_a_number_is_not_read_as_a_date_in_1970(run, number):
    def orders(since: datetime | None = None, days: tuple[date, ...] = (), period: int | date = 0):
        return since, days, period

    assert "is not a date" in run(orders, since=number).text
    assert "is not a date" in run(orders, days=["2024-01-31", number]).text
    assert run(orders, since="2024-01-31", period=2024).value == (datetime(2024, 1, 31), (), 2024)


def test_every_offered_array_has_items(run):
    def route(start: tuple[float, float], stops: list[tuple[str, int]], rest: tuple | None = None):
        return start, stops

    offered = nc.tool(route).definition()["parameters"]
    assert offered["properties"]["start"]["items"] == {"type": "number"}
    assert offered["properties"]["stops"]["items"]["items"] == {"anyOf": [{"type": "string"}, {"type": "integer"}]}
    assert offered["properties"]["rest"]["anyOf"][0]["items"] == {}
    arguments = {"start": [1, 2], "stops": [["a", 1]]}
    jsonschema.validate(arguments, offered)
    assert run(route, **arguments).value == ((1.0, 2.0), [("a", 1)])


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_top_level_alternatives_are_offered_flat_and_still_checked(run, keyword):
    by_id = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
    by_name = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
    tool = nc.Tool("find", "", dict, {keyword: [by_id, {"$ref": "#/$defs/ByName"}], "$defs": {"ByName": by_name}})
    assert tool.definition()["parameters"] == {
        "type": "object",
        "properties": by_id["properties"] | by_name["properties"],
        "description": "Give (id) or (name).",
    }
    assert (run(tool, name="a").value, run(tool).rejected) == ({"name": "a"}, True)


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [
        (r"^\p{L}+$", "Zoë", "R2"),
        (r"^(?<year>\d{4})-\k<year>$", "2026-2026", "٢٠٢٦-٢٠٢٦"),
        (r"^[\w-]+$", "a-1", "é"),
        (r"^[^\d]\$$", "٢$", "a$\n"),
        (r"^\u{1F600}[^]$", "😀\n", "😀"),
    ],
)
def test_patterns_are_checked_as_ecma_262_and_offered_only_if_portable(run, pattern, valid, invalid):
    schema = {"properties": {"text": {"pattern": pattern}}, "patternProperties": {r"^\p{Lu}": {"type": "integer"}}}
    tool = nc.Tool("t", "", dict, schema | {"additionalProperties": False})
    assert run(tool, text=valid, É=1).value == {"text": valid, "É": 1}
    assert [run(tool, **wrong).rejected for wrong in ({"text": invalid}, {"É": "a"}, {"é": 1})] == [True] * 3
    jsonschema.Draft202012Validator.check_schema(tool.definition()["parameters"])  # It compiles each with `re`.


class Scan(BaseModel):
    page: bytes
    path: str = Field("scans/1.png", exclude=True)


def test_an_infinite_default_or_bound_is_not_offered():
    def find(price: Annotated[float, Field(le=math.inf)] = math.inf): ...

    parameter = {"name": "price", "in": "query", "schema": {"type": "number", "maximum": math.inf}}
    spec = {"openapi": "3.0.0", "paths": {"/": {"get": {"parameters": [parameter]}}}}
    for tool in (nc.tool(find), *nc.load_openapi_tools(spec, base_url="http://shop.test")):
        assert tool.definition()["parameters"]["properties"] == {"price": {"type": "number"}}


def test_images_and_pdfs_in_a_result_are_attached(run):
    image, pdf = Attachment(b"\x89PNG"), Attachment(b"%PDF-", name="a.pdf")
    for value, text, attachments in [
        (image, "[Attachment 1: image/png]", (image,)),
        (b"\x89PNG", "[Attachment 1: image/png]", (image,)),
        (["Both:", image, pdf], "Both:\n[Attachment 1: image/png]\n[Attachment 2: a.pdf]", (image, pdf)),
        ({"pages": 2, "file": pdf}, '{"pages":2,"file":"[Attachment 1: a.pdf]"}', (pdf,)),
        ([User("Ada", image)], '[{"name":"Ada","token":"[Attachment 1: image/png]"}]', (image,)),
        (Scan(page=b"\x89PNG"), '{"page":"[Attachment 1: image/png]"}', (image,)),
        (["a", "b"], '["a","b"]', ()),
    ]:
        result = run(nc.tool(partial(lambda value: value, value)))
        assert (result.text, result.attachments) == (text, attachments)


class Tree(BaseModel):
    sizes: list[int] = []
    branches: "list[Tree]" = []


def test_a_json_string_is_read_however_the_schema_leads_to_it(run):
    def plant(tree: Tree, by_row: dict[str, list[int]], pair: tuple[str, list[int]]):
        return tree.branches[0].branches[0].sizes, by_row, pair

    tree = {"branches": [{"branches": '[{"sizes": "[1]"}]'}]}
    assert run(plant, tree=tree, by_row={"a": "[2]"}, pair='["[3]", [4]]').value == ([1], {"a": [2]}, ("[3]", [4]))
    properties = {"to": {"type": "array"}, "cc": {"$ref": "#/properties/to"}, "bcc": {"allOf": [{"type": "array"}]}}
    mail = nc.Tool("mail", "", dict, {"properties": properties | {"body": {}}})
    assert run(mail, cc="[1]", bcc="[2]", body="[3]").value == {"cc": [1], "bcc": [2], "body": "[3]"}


class Slotted:
    __slots__ = ("tenant",)

    def __init__(self, tenant):
        self.tenant = tenant


@pytest.mark.parametrize(
    "context",
    [Login("acme-co", ""), Slotted("acme-co"), {"org": {"ids": ["acme-co"]}}, User(Slotted(PurePath("acme-co")), "")],
    ids=lambda context: type(context).__name__,
)
def test_no_value_inside_a_context_is_in_an_error(run, context):
    def orders(user: nc.Context):
        raise LookupError("No orders for acme-co")

    assert run(orders, context).text == "Error: LookupError: No orders for [redacted]"


def test_a_validation_error_does_not_quote_a_shortened_context(run):
    def orders(user: nc.Context):
        TypeAdapter(int).validate_python(user)

    text = run(orders, "FAKE" + "-long-session" * 9).text
    assert "valid integer" in text
    assert "FAKE" not in text


@pytest.mark.parametrize("password", ["FAKE", "F@KE", "FA/KE+", "FA#KE", "12FAKE/"])
def test_a_password_in_any_url_is_masked_in_an_error(run, password):
    def connect(url: str):
        raise OSError(f"Bad URL {url}, unlike http://shop.test:8080/ada@home")

    text = run(connect, url=f"mongodb://ada:{password}@db.test/shop").text
    assert text.endswith("mongodb://ada:[redacted]@db.test/shop, unlike http://shop.test:8080/ada@home")


def test_a_tool_that_awaits_cancelled_work_fails_like_any_other(run):
    async def fetch():
        work = asyncio.create_task(asyncio.sleep(60))
        work.cancel()
        await work

    result = run(fetch)
    assert (result.is_error, "cancelled" in result.text.lower()) == (True, True)
