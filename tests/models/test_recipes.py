"""Each provider's recipe in the docs, as written, with a transport that answers in this process."""

import json
import re
from functools import partial
from pathlib import Path

import httpx2
import pytest

import nanochain as nc
from tests.support.modes import solve
from tests.support.openai_server import OpenAIServer, call

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
CHAT = "/chat/completions"
RECIPES = {  # each variable's address, and the environment variable that holds its key
    "gpt": ("https://api.openai.com/v1/responses", "OPENAI_API_KEY"),
    "azure": (f"https://my-resource.openai.azure.com/openai/v1{CHAT}", "AZURE_OPENAI_API_KEY"),
    "claude": ("https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
    "gemini": (f"https://generativelanguage.googleapis.com/v1beta/openai{CHAT}", "GEMINI_API_KEY"),
    "openrouter": (f"https://openrouter.ai/api/v1{CHAT}", "OPENROUTER_API_KEY"),
    "groq": (f"https://api.groq.com/openai/v1{CHAT}", "GROQ_API_KEY"),
    "ollama": (f"http://localhost:11434/v1{CHAT}", None),
    "vllm": (f"http://localhost:8000/v1{CHAT}", None),
    "llama": (f"http://localhost:8080/v1{CHAT}", None),
}


def add(a: int, b: int):
    return a + b


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_runs_an_agent_at_its_address_with_only_its_own_key(name, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    for _, variable in RECIPES.values():
        if variable:
            monkeypatch.setenv(variable, f"secret-{variable}")
    sent = []

    def answer(request):
        sent.append(request)
        raw = stand_in.answer(request.url.path, json.loads(request.content))
        return httpx2.Response(raw.status, headers=raw.headers, stream=httpx2.ByteStream(raw.body))

    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    monkeypatch.setattr(nc, "ChatModel", partial(nc.ChatModel, http_client=client))
    models = {"nc": nc}
    exec(re.search(r"## Providers\s+```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1], models)
    assert models[name].provider.endpoint.http_client is client  # so nothing can leave this process
    with OpenAIServer() as stand_in:
        stand_in.reply(call("add", a=2, b=3), "Five.")
        assert solve("stream", nc.ReActAgent(tools=[add], model=models[name]), "2+3?").text == "Five."

    address, variable = RECIPES[name]
    assert [str(request.url) for request in sent] == [address] * 2
    keys = set(re.findall(r"secret-(\w+)", " ".join(sent[0].headers.values())))
    assert keys == {variable} - {None}
