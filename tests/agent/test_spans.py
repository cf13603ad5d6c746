import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import nanochain as nc
from nanochain.testing import FakeModel, call
from nanochain.tracing import uninstrument


class Traces:
    def __init__(self):
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def paths(self):
        """The name of each span, after those of its ancestors."""
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            if span.parent is None:
                return span.name
            return f"{path(by_id[span.parent.span_id])} > {span.name}"

        return sorted(map(path, self.spans))

    def text(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def traces():
    traces = Traces()
    nc.instrument(tracer_provider=traces.provider)
    yield traces
    uninstrument()


def test_the_spans_of_a_team_and_of_its_tools_are_nested(solve, traces):
    def blocking():
        with traces.span("in a thread"):
            pass

    async def waiting():
        with traces.span("in a task"):
            await asyncio.sleep(0)

    clerk = nc.ReActAgent(tools=[blocking], model=FakeModel([call("blocking"), "Seen."], name="small"))
    model = FakeModel([[call("clerk", task="Look."), call("waiting")], "Done."], name="large")
    with traces.span("request"):
        run = solve(nc.ReActAgent(tools=[clerk.as_tool("clerk", ""), waiting], model=model), "?")

    top = "request > invoke_agent"
    inner = f"{top} > execute_tool clerk > invoke_agent clerk"
    assert traces.paths() == [
        "request",
        top,
        *[f"{top} > chat large"] * 2,
        f"{top} > execute_tool clerk",
        inner,
        *[f"{inner} > chat small"] * 2,
        f"{inner} > execute_tool blocking",
        f"{inner} > execute_tool blocking > in a thread",
        f"{top} > execute_tool waiting",
        f"{top} > execute_tool waiting > in a task",
    ]
    assert traces.spans[-2].attributes["gen_ai.usage.input_tokens"] == run.usage.input_tokens


def test_concurrent_runs_have_a_trace_each(traces):
    def reply(request):
        return "Done." if request.messages[-1].role == "tool" else call("look")

    agent = nc.ReActAgent(tools=[("look", "", lambda: 1)], model=FakeModel([reply] * 10))

    async def serve_all():
        await asyncio.gather(*(agent.arun("?") for _ in range(5)))

    asyncio.run(serve_all())
    trace_ids = [span.context.trace_id for span in traces.spans]
    assert [trace_ids.count(each) for each in set(trace_ids)] == [4] * 5


def test_a_stream_may_change_threads_and_its_reader_is_not_part_of_the_run(traces, caplog):
    agent = nc.ReActAgent(tools=[("look", "", lambda: 1)], model=FakeModel([call("look"), "One two three."]))
    with agent.stream("?") as events:
        for _ in range(3):
            with ThreadPoolExecutor() as another_thread:
                another_thread.submit(next, events).result()
        with traces.span("reader"):
            pass
    below = ["invoke_agent > chat fake"] * 2 + ["invoke_agent > execute_tool look"]
    assert traces.paths() == ["invoke_agent", *below, "reader"]
    assert all(span.status.is_ok for span in traces.spans)
    assert caplog.text == ""


@pytest.mark.parametrize("content", [False, True])
def test_text_is_recorded_only_on_request_and_the_context_never(solve, traces, content):
    def look(order: str, user: nc.Context[str]):
        raise LookupError(f"No {order} for {user}")

    nc.instrument(content=content, tracer_provider=traces.provider)
    model = FakeModel([call("look", order="the-argument"), "the-answer"])
    solve(nc.ReActAgent(tools=[look], model=model), "the-task", context="ann-4711")
    assert [text in traces.text() for text in ("the-task", "the-argument", "the-answer")] == [content] * 3
    assert "ann-4711" not in traces.text()


def test_a_stop_for_approval_is_no_failure_and_a_model_error_is_one(solve, traces):
    pay = nc.Tool("pay", "", lambda: None, needs_approval=True)
    clerk = nc.ReActAgent(tools=[pay], model=FakeModel([call("pay"), nc.ModelError("Down.")]))
    agent = nc.ReActAgent(tools=[clerk.as_tool("clerk", "")], model=FakeModel([call("clerk", task="Pay.")]))
    paused = solve(agent, "?")
    assert all(span.status.is_ok for span in traces.spans)
    assert traces.spans[-1].attributes["nanochain.stop_reason"] == "approval"

    with pytest.raises(nc.ModelError):
        agent.resume(paused.state, approved=True)
    assert "invoke_agent > execute_tool clerk > invoke_agent clerk > execute_tool pay" in traces.paths()
    assert traces.spans[-1].attributes["error.type"] == "ModelError"
