"""Keys, clients, query parameters and settings."""

import logging
from itertools import count

import httpx2
import pytest

import nanochain as nc
from tests.support.modes import MODES, complete
from tests.support.openai_server import error

every_mode = pytest.mark.parametrize("mode", MODES)


@pytest.mark.parametrize("api", ["chat", "anthropic"])
@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_a_key_function_is_asked_before_every_try(server, model_for, api, mode):
    numbers = count()

    async def async_token():
        return f"token-{next(numbers)}"

    server.reply(error(500, "Oops."), "Hi.", error(401, "token-2 has expired."))
    complete(mode, model_for(api, api_key=lambda: f"token-{next(numbers)}"), "?")
    with pytest.raises(nc.ModelError, match="has expired") as raised:
        complete(mode, model_for(api, api_key=async_token), "?")
    assert [each["authorization"] for each in server.headers] == [f"Bearer token-{number}" for number in range(3)]
    assert "token-2" not in str(raised.value)


@every_mode
@pytest.mark.parametrize("kind", [httpx2.Client, httpx2.AsyncClient])
def test_either_kind_of_http_client_serves_every_mode_and_stays_open(mode, kind):
    def answer(request):
        return httpx2.Response(200, json={"choices": [{"message": {"content": request.headers["x-mine"]}}]})

    client = kind(transport=httpx2.MockTransport(answer), headers={"x-mine": "Mine."})
    assert complete(mode, nc.ChatModel(base_url="http://127.0.0.1:9/v1", http_client=client), "?").text == "Mine."
    assert not client.is_closed


@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_no_credential_reaches_an_error_or_a_log(server, mode, caplog):
    caplog.set_level(logging.DEBUG)
    server.reply(error(401, "Bad: azure-SECRET, gateway-SECRET, x9SECRET7odd42, query-SECRET, for My App."))
    headers = {"api-key": "azure-SECRET", "Helicone-Auth": "Bearer gateway-SECRET", "X-Odd": "x9SECRET7odd42"}
    query = {"api-version": "1", "key": "query-SECRET"}
    model = nc.ChatModel(
        base_url=f"{server.url}?a=b", extra_headers={**headers, "X-Title": "My App"}, extra_query=query
    )
    with pytest.raises(nc.ModelError, match="My App") as raised:
        complete(mode, model, "?")
    assert server.paths == ["/v1/chat/completions?a=b&api-version=1&key=query-SECRET"]
    assert server.headers[0]["api-key"] == "azure-SECRET"
    assert "SECRET" not in str(raised.value) + caplog.text


def test_settings_for_one_call(server):
    server.reply({"content": "Half", "finish_reason": "length"}, "Hi.")
    model = nc.ChatModel("mine", temperature=1, seed=1, max_completion_tokens=90, extra_body={"top_k": 5})
    assert model.complete("?", temperature=0, seed=None, max_tokens=2, model="other").cut_off
    model.complete("?")
    first, second = ({name: body[name] for name in body.keys() - {"messages"}} for body in server.requests)
    assert first == {"model": "other", "temperature": 0, "max_completion_tokens": 2, "top_k": 5}
    assert second == {"model": model.name, "temperature": 1, "seed": 1, "max_completion_tokens": 90, "top_k": 5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"session": object()}, "cannot be sent"),
        ({"metadata": {"when": print}}, "cannot be sent"),
        ({"temprature": 0}, "temperature="),
        ({"azure_endpoint": "https://example.com"}, "base_url="),
        ({"openai_api_key": "sk-1"}, "api_key="),
        ({"stream": True}, "stream"),
        ({"api_key": 5}, "api_key="),
        ({"http_client": "proxy"}, "http_client="),
    ],
)
def test_an_option_that_cannot_be_meant_is_the_callers_error_at_once(server, options, message):
    with pytest.raises(nc.InputError, match=message):
        nc.ChatModel(**options)
    with pytest.raises(nc.InputError):
        nc.ChatModel().complete("?", **options)
    assert server.requests == []


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_an_event_loop_shuts_down_quietly_after_a_call(server, model_for, api, caplog):
    server.default = "Hi."
    for mode in ["async", "astream"] * 2:
        complete(mode, model_for(api), "?")
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []
