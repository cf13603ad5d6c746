"""`nc.instrument`, through OpenTelemetry's own SDK."""

import json
import subprocess
import sys
from collections import Counter
from functools import partial

import httpx2
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import nanochain as nc
from nanochain.testing import FakeEmbedder, FakeModel
from nanochain.tracing import uninstrument
from tests.support.modes import MODES, solve
from tests.support.openai_server import call, error


class Traces:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.own_span = self.provider.get_tracer("app").start_as_current_span

    def start(self, content=False):
        nc.instrument(content, tracer_provider=self.provider)

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def paths(self):
        """How often each span occurs, named after its ancestors."""
        spans = {span.context.span_id: span for span in self.exporter.get_finished_spans()}

        def path(span):
            if span.parent is None:
                return span.name
            return f"{path(spans[span.parent.span_id])} > {span.name}"

        return Counter(map(path, spans.values()))

    def exported(self):
        """All that an OTLP collector would receive."""
        return encode_spans(self.exporter.get_finished_spans()).SerializeToString()


@pytest.fixture
def traces(caplog):
    yield Traces()
    uninstrument()
    assert not [record for record in caplog.get_records("call") if record.name.startswith("opentelemetry")]


@pytest.mark.parametrize("mode", MODES)
def test_a_team_with_a_search_is_one_tree(mode, traces, server):
    index = nc.vectorIndex(["Tents cost 120."], embedder=FakeEmbedder())
    model = nc.ChatModel("m", temperature=0.5)
    researcher = nc.ReActAgent(tools=[index.as_tool()], model=model).as_tool("research", "Find facts.")
    server.reply(call("research", task="Price?"), call("search_documents", query="tents"), "120.", "It is 120.")
    traces.start()
    with traces.own_span("request"):
        solve(mode, nc.ReActAgent(tools=[researcher], model=model), "How much?")

    inner = "request > invoke_agent > execute_tool research > invoke_agent research"
    assert traces.paths() == {
        "request": 1,
        "request > invoke_agent": 1,
        "request > invoke_agent > chat m": 2,
        "request > invoke_agent > execute_tool research": 1,
        inner: 1,
        f"{inner} > chat m": 2,
        f"{inner} > execute_tool search_documents": 1,
        f"{inner} > execute_tool search_documents > retrieval": 1,
        f"{inner} > execute_tool search_documents > retrieval > embeddings fake": 1,
    }
    chat = traces.named("chat m")[-1]
    assert chat.kind is SpanKind.CLIENT
    assert (
        dict(chat.attributes).items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "m",
            "gen_ai.request.temperature": 0.5,
            "gen_ai.response.finish_reasons": ("stop",),
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.output_tokens": 5,
        }.items()
    )
    assert traces.named("invoke_agent")[0].attributes["gen_ai.usage.input_tokens"] == 40


def test_a_stream_that_is_closed_early_ends_its_spans_without_an_error(traces):
    traces.start()
    with nc.ReActAgent(model=FakeModel(["One two three."])).stream("Count.") as stream:
        next(stream)
    spans = traces.exporter.get_finished_spans()
    assert [span.status.status_code for span in spans] == [StatusCode.UNSET] * 2


def test_syncs_batches_and_summaries_nest_across_their_threads(traces, server, tmp_path):
    (tmp_path / "a.txt").write_text("Tents cost 120.")
    server.default = "Short."
    traces.start()
    with traces.own_span("job"):
        nc.vectorIndex(embedder=FakeEmbedder()).sync(tmp_path)
        nc.ChatModel("batch").map(["a", "b", "c"])
        nc.get_recursive_summary("word " * 20, model="summary", piece_words=10)
    assert traces.paths() == {
        "job": 1,
        "job > sync documents": 1,
        "job > sync documents > embeddings fake": 1,
        "job > chat batch": 3,
        "job > chat summary": 3,
    }
    assert traces.named("sync documents")[0].attributes["nanochain.sync.added"] == 1


@pytest.mark.parametrize("content", [False, True])
def test_text_is_recorded_only_on_request_and_secrets_never(content, traces, server):
    def weather(city: str, api_key: str, user: nc.Context[str]):
        """Fails, quoting its key."""
        raise ValueError(f"TEXT-error with {api_key}")

    index = nc.vectorIndex(["TEXT-passage"], embedder=FakeEmbedder())
    tools = [partial(weather, api_key="SECRET-preset-1"), index.as_tool(where=lambda user: {"source": {"$ne": user}})]
    agent = nc.ReActAgent(tools=tools, model=nc.ChatModel("m", base_url=server.url, api_key="SECRET-key-12345"))
    server.reply([call("weather", city="TEXT-city"), call("search_documents", query="TEXT-query")], "TEXT-answer")
    server.reply(error(400, "TEXT-refusal of SECRET-key-12345"))
    traces.start(content)
    agent.run("TEXT-task \ud83d", context="SECRET-context")
    with pytest.raises(nc.ModelError):
        agent.run("Again.", context="SECRET-context")

    exported = traces.exported()
    assert b"SECRET" not in exported
    for kind in ("task", "city", "query", "passage", "error", "answer", "refusal"):
        assert (f"TEXT-{kind}".encode() in exported) is content
    for span in traces.named("execute_tool weather")[0], traces.named("chat m")[-1], traces.named("invoke_agent")[-1]:
        assert span.status.status_code is StatusCode.ERROR and span.attributes["error.type"]
    if content:
        [message] = json.loads(traces.named("chat m")[1].attributes["gen_ai.output.messages"])
        assert message["parts"] == [{"type": "text", "content": "TEXT-answer"}]


def test_a_fallback_shows_the_failed_call_and_the_one_that_answered(traces, server):
    server.reply(error(503, "Overloaded."), "Hello.")
    traces.start()
    nc.ChatModel("main", fallback="spare", max_retries=0).complete("Hi.")
    statuses = [(span.name, span.status.is_ok) for span in traces.exporter.get_finished_spans()]
    assert statuses == [("chat main", False), ("chat spare", True)]


def test_opentelemetry_is_not_loaded_until_asked_for_and_then_needs_no_provider():
    program = """
import sys
import nanochain as nc
from nanochain.testing import FakeModel
agent = nc.ReActAgent(model=FakeModel(["One.", "Two."]))
assert agent.run("Hi") == "One." and "opentelemetry" not in sys.modules
nc.instrument(content=True)
assert agent.run("Hi") == "Two."
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


@pytest.mark.parametrize(
    ("host", "vendor"),
    [
        ("mine.openai.azure.com", "azure.ai.openai"),
        ("generativelanguage.googleapis.com", "gcp.gemini"),
        ("localhost", "openai"),
    ],
)
def test_a_span_names_the_vendor_and_counts_cached_tokens(traces, host, vendor):
    usage = {"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 6, "cache_write_tokens": 3}}
    body = {"choices": [{"message": {"content": "Hi."}}], "usage": usage}
    client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=body)))
    traces.start()
    nc.ChatModel("m", base_url=f"https://{host}/v1", http_client=client).complete("?")
    attributes = traces.named("chat m")[0].attributes
    assert attributes["gen_ai.provider.name"] == vendor
    assert [attributes[f"gen_ai.usage.cache_{kind}.input_tokens"] for kind in ("read", "creation")] == [6, 3]
