import asyncio
import base64
import io
import json
import re
import subprocess
import sys
import threading
from itertools import cycle

import pytest
from PIL import Image
from pydantic import BaseModel, field_validator

import nanochain as nc
from nanochain.testing import FakeEmbedder, FakeModel
from tests.support.openai_server import Raw, call, error


class Total(BaseModel):
    total: int


def add(a: int, b: int):
    """Add two numbers."""
    return a + b


async def broken():
    raise RuntimeError("the disk is on fire")


def told(server):
    return [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_tool_call_and_an_answer(server, solve, api):
    server.reply(call("add", a=2, b=3), "Five.")
    run = solve(nc.ReActAgent(tools=[add], model=nc.ChatModel(api=api)), "2+3?")
    assert (run.text, run.stop_reason, run.usage) == ("Five.", "answer", nc.Usage(20, 10))
    assert [(step.call.arguments, step.observation) for step in run.steps] == [({"a": 2, "b": 3}, "5")]


def test_every_mistake_goes_back_to_the_model(server, solve):
    server.reply(
        [call("ad"), call("add", a="x", b=1), call("add", '{"a": '), call("broken"), call("add", a=1, b=1)], "Hm."
    )
    run = solve(nc.ReActAgent(tools=[add, broken]), "Go.")
    for text, expected in zip(
        told(server), ["add, broken", "valid integer", "not valid JSON", "on fire", "2"], strict=True
    ):
        assert expected in text
    assert [step.is_error for step in run.steps] == [True] * 4 + [False]


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "add", "arguments": {"a": 2, "b": 3}}',
        '```json\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n```',
        '<tool_call>[{"name": "add", "parameters": "{\\"a\\": 2, \\"b\\": 3}"}]</tool_call>',
        'Thought: sum\nAction: add\nAction Input: {"a": 2, "b": 3}',
    ],
)
def test_with_native_calls_text_is_never_run(server, solve, text):
    server.reply(text, text)
    run = solve(nc.ReActAgent(tools=[add]), "Show me an example.")
    assert (run.text, run.steps, len(run.notices)) == (text, [], 1)

    server.reply(text, call("add", a=2, b=3), "Final Answer: Five.")
    assert solve(nc.ReActAgent(tools=[add]), "2+3?").text == "Five."
    assert "real tool call" in server.requests[3]["messages"][-1]["content"]
    assert told(server) == ["5"]


@pytest.mark.parametrize(
    "text",
    ['{"name": "Oslo"}', "*Final Answer: 1", "Observation: a\nFinal Answer: b", "Action: call the bank.\nThen wait."],
)
def test_an_answer_that_only_resembles_a_call_comes_back_whole(server, solve, text):
    server.reply(text)
    assert solve(nc.ReActAgent(tools=[add]), "?").text == text


def test_an_empty_reply_is_asked_again(server, solve):
    server.reply("<think>hmm</think>", "Yes.")
    assert solve(nc.ReActAgent(tools=[add]), "?").text == "Yes."


def test_auto_moves_to_text_when_tools_are_refused_and_remembers(server, solve):
    server.reply(error(400, "tiny does not support tools"), 'Action: add\nAction Input: {"a": 2, "b": 3}')
    server.default = "Thought: done\nFinal Answer: Five."
    agent = nc.ReActAgent(tools=[add])
    run = solve(agent, "2+3?")
    again = solve(agent, "Again?")
    assert (run.text, again.text, len(run.notices), again.notices) == ("Five.", "Five.", 1, run.notices)
    assert server.requests[2]["messages"][-1]["content"] == "Observation: 5"
    agent.model = nc.ChatModel()
    solve(agent, "With another model?")
    assert ["tools" in body for body in server.requests] == [True, False, False, False, True]


def test_an_outage_never_moves_the_agent_to_text(server):
    server.reply(error(503, "The tools service is not available."), "Fine.")
    agent = nc.ReActAgent(tools=[add], model=nc.ChatModel(max_retries=0))
    with pytest.raises(nc.ModelError) as raised:
        agent.run("?")
    assert agent.resume(raised.value.run.state, approved=False).text == "Fine."
    assert ["tools" in body for body in server.requests] == [True, True]


def test_native_does_not_move(server):
    server.reply(error(500, "tools param requires --jinja flag"))
    with pytest.raises(nc.ModelError, match='protocol="text"'):
        nc.ReActAgent(tools=[add], protocol="native", model=nc.ChatModel(max_retries=0)).run("?")


@pytest.mark.parametrize(("last", "ending"), [("About 3.", "About 3."), (call("add", a=9, b=9), "count.")])
def test_the_step_limit_ends_with_one_request_without_tools(server, solve, last, ending):
    server.reply(call("add", a=1, b=1), call("add", a=1, b=2), last)
    run = solve(nc.ReActAgent(max_steps=2, tools=[add]), "?")
    assert (run.stop_reason, len(run.steps)) == ("max_steps", 2)
    assert run.text.startswith("Exceeded maximum step count.")
    assert run.text.endswith(ending)
    assert ["tools" in body for body in server.requests] == [True, True, False]


def test_a_loop_is_named_to_the_model_and_then_ended(server, solve):
    server.default = lambda body: call("add", a=1, b=1) if "tools" in body else "Two."
    run = solve(nc.ReActAgent(max_steps=50, tools=[add]), "?")
    assert (run.stop_reason, len(run.steps)) == ("loop", 3)
    assert "three times" in told(server)[-1]


def test_polling_with_changing_results_is_no_loop(solve):
    ticks = iter(range(9))
    model = FakeModel([FakeModel.call("tick")] * 5 + ["Done."])
    assert solve(nc.ReActAgent(tools=[("tick", "", lambda: next(ticks))], model=model), "?").text == "Done."


def test_turning_pages_is_no_loop_until_the_pages_stop_changing(solve):
    pages = iter(range(8))
    tools = [("next_page", "", lambda: "ok"), ("read_page", "", lambda: next(pages, "The end."))]
    turns = cycle([FakeModel.call("read_page"), FakeModel.call("next_page")])
    model = FakeModel([lambda request: next(turns) if request.tools else "Read."] * 50)
    run = solve(nc.ReActAgent(max_steps=50, tools=tools, model=model), "?")
    assert [step.observation for step in run.steps[::2]] == [*"01234567", *["The end."] * 3]
    assert (run.stop_reason, run.answer) == ("loop", "Read.")


@pytest.mark.parametrize("reply", [{"content": "Half"}, {"tool_calls": [call("add", '{"a": 1')]}])
def test_a_cut_reply_says_so(server, solve, reply):
    server.reply({**reply, "finish_reason": "length"})
    run = solve(nc.ReActAgent(tools=[add]), "?")
    assert (run.stop_reason, run.steps) == ("length", [])
    assert run.text.startswith("Stopped")


@pytest.mark.parametrize("size", [9000, 250])
def test_it_carries_on_when_the_history_outgrows_the_context(server, solve, size):
    pages = iter(range(12))

    def reply(body):
        if len(json.dumps(body["messages"])) > 3000:
            return error(400, "This model's maximum context length is 1000 tokens.")
        return "Done." if (page := next(pages, None)) is None else call("read", page=str(page))

    server.default = reply
    memory = nc.SummaryBufferMemory()
    memory.add_exchange("Earlier " * 100, "Noted " * 100)
    run = solve(nc.ReActAgent(max_steps=20, tools=[("read", "", lambda page: "x" * size)], memory=memory), "The task.")
    assert (run.text, len(run.steps), len(run.steps[0].observation)) == ("Done.", 12, size)
    assert run.notices
    assert "The task." in json.dumps(server.requests[-1])


def test_a_task_too_long_for_the_context_is_an_error(server):
    server.default = error(400, "prompt is too long")
    with pytest.raises(nc.ContextOverflowError):
        nc.ReActAgent().run("?")


def test_typed_output_is_retried_with_the_schema_enforced(server, solve):
    server.reply(call("add", a=2, b=3), "Five.", '{"total": 5}')
    assert solve(nc.ReActAgent(tools=[add]), "2+3?", output=Total).parsed == Total(total=5)
    assert ["response_format" in body for body in server.requests] == [False, False, True]
    server.default = "Five."
    with pytest.raises(nc.ModelError, match="no valid result"):
        solve(nc.ReActAgent(tools=[add]), "2+3?", output=Total)
    assert len(server.requests) == 6


@pytest.mark.parametrize("needs_approval", [False, True])
def test_a_validator_runs_once(solve, needs_approval):
    spent = []

    class Voucher(BaseModel):
        code: str

        @field_validator("code")
        @classmethod
        def spend(cls, code):
            spent.append(code)
            return code

    def redeem(voucher: Voucher):
        return "redeemed"

    model = FakeModel([FakeModel.call("redeem", voucher={"code": "in"}), '{"code": "out"}'])
    agent = nc.ReActAgent(tools=[nc.tool(redeem, needs_approval=needs_approval)], model=model, approve=lambda _: True)
    assert solve(agent, "?", output=Voucher).steps[0].observation == "redeemed"
    assert spent == ["in", "out"]


def test_a_server_that_cuts_long_prompts_in_silence_never_loses_the_task(server):
    def reply(body):
        read = json.dumps(body["messages"])[-8000:]
        message = {"content": f"Task seen: {'The task.' in read}"}
        if len(body["messages"]) == 2:
            message = {"tool_calls": [call("read")]}
        usage = {"prompt_tokens": len(read) // 4, "completion_tokens": 5}
        return Raw({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})

    server.default = reply
    page = "Some words of a long report. " * 800
    run = nc.ReActAgent(tools=[("read", "", lambda: page)]).solve("The task.")
    assert (run.text, run.notices) == ("Task seen: True", ["Long tool results were cut to fit the model's context."])
    assert run.usage.output_tokens == 5 * len(server.requests)


def test_a_call_that_the_server_rejects_goes_back_to_the_model(server, solve):
    refusal = {"code": "tool_use_failed", "message": "Bad call.", "failed_generation": '<function=add>{"a": '}
    server.reply(Raw({"error": refusal}, 400), call("add", a=2, b=3), "Five.")
    run = solve(nc.ReActAgent(tools=[add]), "2+3?")
    assert (run.text, [step.is_error for step in run.steps]) == ("Five.", [True, False])
    assert "Bad call." in told(server)[0]


def test_too_many_tools_names_the_toolbox(server):
    server.reply(error(400, "Invalid 'tools': array too long. Expected an array with maximum length 128."))
    with pytest.raises(nc.ModelError, match="Toolbox"):
        nc.ReActAgent(tools=[(f"tool_{n}", "", len) for n in range(129)]).run("?")


def test_the_run_says_which_model_answered(server, solve):
    server.reply(error(503, "Down."), "Here.")
    run = solve(nc.ReActAgent(model=nc.ChatModel("first", fallback="second", max_retries=0)), "?")
    assert (run.text, run.model) == ("Here.", "second")
    assert "first failed" in run.notices[0]


def test_settings_are_for_one_run(server, solve):
    server.reply(call("add", a=2, b=3), "Five. END of it.", "Again.")
    agent = nc.ReActAgent(tools=[add], model=nc.ChatModel("plain", temperature=1))
    assert solve(agent, "2+3?", temperature=0, stop=" END").text == "Five."
    solve(agent, "Again?")
    assert [body["temperature"] for body in server.requests] == [0, 0, 1]


def test_usage_has_the_cost_and_the_summaries_of_the_memory(solve):
    def reply(text, cost):
        return nc.Reply(nc.Message("assistant", text), nc.Usage(10, 5, cost=cost))

    memory = nc.SummaryBufferMemory(word_limit=8)
    memory.add_exchange("Hello there.", "Hello.")
    run = solve(nc.ReActAgent(model=FakeModel([reply("Yes.", 0.25), reply("A summary.", 0.5)]), memory=memory), "Well?")
    assert (memory.summary, run.usage, run.usage.cost) == ("A summary.", nc.Usage(20, 10), 0.75)


@pytest.mark.parametrize("protocol", ["native", "text"])
def test_attachments_reach_the_model_and_survive_a_saved_run(solve, protocol):
    receipt, chart = b"\x89PNG receipt", b"\x89PNG chart"
    tools = [("draw", "", lambda: nc.Attachment(chart)), nc.Tool("send", "", lambda: "sent", needs_approval=True)]
    model = FakeModel([FakeModel.call("draw"), FakeModel.call("send"), "Final Answer: Sent."])
    agent = nc.ReActAgent(tools=tools, model=model, protocol=protocol)
    state = json.loads(json.dumps(solve(agent, "?", attachments=[receipt]).state))
    run = agent.resume(state, approved=True)
    sent = [each.data for message in model.requests[-1].messages for each in message.attachments]
    assert (sent, run.steps[0].attachments[0].data) == ([receipt, chart], chart)


def test_older_images_go_first_when_the_context_is_full():
    model = FakeModel([FakeModel.call("draw"), FakeModel.call("draw"), nc.ContextOverflowError(), "Done."])
    run = nc.ReActAgent(tools=[("draw", "", lambda: b"\x89PNG")], model=model).solve("?", attachments=[b"GIF8"])
    assert [len(message.attachments) for message in model.requests[-1].messages] == [0, 1, 0, 0, 0, 1]
    assert "left out" in run.notices[0]


def test_text_before_a_call_does_not_run_into_the_streamed_answer(server):
    server.reply({"content": "I will check. ", "tool_calls": [call("add", a=2, b=3)]}, " Five. \n")
    events = list(nc.ReActAgent(tools=[add]).stream("2+3?"))
    assert "".join(event.text for event in events) == "I will check.\n\nFive."


def test_memory_is_read_and_written_and_may_be_given_per_run(solve):
    shared, own = nc.SummaryBufferMemory(), nc.SummaryBufferMemory()
    shared.summary = "They like tea."
    model = FakeModel(["One.", "Two.", "Three."])
    agent = nc.ReActAgent(model=model, memory=shared, system_prompt="Be {brief}.")
    solve(agent, "First?"), solve(agent, "Second?"), solve(agent, "Private?", memory=own)
    system, *rest = [message.content for message in model.requests[1].messages]
    assert system.startswith("Be {brief}.") and system.endswith("They like tea.")
    assert rest == ["First?", "One.", "Second?"]
    assert (len(model.requests[2].messages), len(shared.all_messages), len(own.all_messages)) == (2, 4, 2)


def test_a_toolbox_offers_few_tools_and_finds_more(solve):
    topics = ["weather forecast", "currency rates", "train times", "parcel tracking"]
    toolbox = nc.Toolbox(
        [(each.split()[0], each, lambda: "ok") for each in topics], embedder=FakeEmbedder(), k=1, always=[add]
    )
    model = FakeModel([FakeModel.call("search_tools", query="parcel tracking"), FakeModel.call("parcel"), "Done."])
    run = solve(nc.ReActAgent(tools=toolbox, model=model), "The weather forecast?")
    offered = [{tool.name for tool in request.tools} for request in model.requests]
    assert offered[:2] == [{"add", "weather", "search_tools"}, {"add", "weather", "parcel", "search_tools"}]
    assert run.steps[-1].observation == "ok"


def test_a_bulky_tool_makes_way_for_a_later_search_and_stays_callable():
    tools = [("weather", "weather " * 1000, lambda: "wet"), ("parcel", "parcel", lambda: "late")]
    model = FakeModel([FakeModel.call("search_tools", query="parcel"), FakeModel.call("weather"), "Done."])
    agent = nc.ReActAgent(tools=nc.Toolbox(tools, embedder=FakeEmbedder(), k=1), model=model)
    assert agent.solve("weather " * 20_000).steps[-1].observation == "wet"
    assert {tool.name for tool in model.requests[1].tools} == {"parcel", "search_tools"}


def test_independent_calls_overlap_in_async_runs_and_stay_on_the_thread_in_sync_ones():
    together = threading.Barrier(3, timeout=10)
    script = [[FakeModel.call("meet")] * 3, "Done."]
    run = asyncio.run(nc.ReActAgent(tools=[("meet", "", lambda: together.wait())], model=FakeModel(script)).asolve("?"))
    assert sorted(step.observation for step in run.steps) == ["0", "1", "2"]
    run = nc.ReActAgent(tools=[("meet", "", lambda: threading.get_ident())], model=FakeModel(script)).solve("?")
    assert {step.observation for step in run.steps} == {str(threading.get_ident())}


def test_one_agent_serves_many_runs_at_once(server):
    server.default = lambda body: (
        last["content"] if (last := body["messages"][-1])["role"] == "tool" else call("add", a=last["content"], b=1)
    )
    agent = nc.ReActAgent(tools=[add])

    async def many():
        return await asyncio.gather(*(agent.arun(str(n)) for n in range(40)))

    assert asyncio.run(many()) == [str(n + 1) for n in range(40)]


def test_cancelling_stops_the_tool_and_makes_no_more_requests():
    log, memory = [], nc.SummaryBufferMemory()
    model = FakeModel([FakeModel.call("wait"), "Never."])

    async def scenario():
        started = asyncio.Event()

        async def wait():
            started.set()
            try:
                await asyncio.sleep(60)
            finally:
                log.append("stopped")

        task = asyncio.create_task(nc.ReActAgent(tools=[wait], model=model, memory=memory).arun("?"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(scenario())
    assert (log, len(model.requests), memory.all_messages) == (["stopped"], 1, [])


def test_stuck_sync_tools_of_cancelled_runs_hold_up_neither_later_runs_nor_the_exit():
    script = """
import asyncio, threading, nanochain as nc
from nanochain.testing import FakeModel, call

async def main():
    started = threading.Semaphore(0)
    def stuck():
        started.release()
        threading.Event().wait()
    agent = nc.ReActAgent(tools=[stuck], model=FakeModel([call("stuck")] * 300))
    runs = [asyncio.create_task(agent.arun("?")) for _ in range(300)]
    for _ in runs:
        await asyncio.to_thread(started.acquire)
    for run in runs:
        run.cancel()
    later = nc.ReActAgent(tools=[("quick", "", lambda: "ok")], model=FakeModel([call("quick"), "Done."]))
    print((await later.asolve("?")).steps[0].observation)

asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "ok\n"


def test_ctrl_c_passes_through_and_the_agent_stays_usable():
    def interrupted():
        raise KeyboardInterrupt

    agent = nc.ReActAgent(tools=[interrupted], model=FakeModel([FakeModel.call("interrupted"), "Fine."]))
    with pytest.raises(KeyboardInterrupt):
        agent.run("?")
    assert agent.run("?") == "Fine."


def test_events_are_json_and_closing_the_stream_stops_the_run():
    script = [FakeModel.call("add", a=2, b=3), "It is five."]
    events = [
        json.loads(json.dumps(each.to_dict()))
        for each in nc.ReActAgent(tools=[add], model=FakeModel(script)).stream("?")
    ]
    assert [each["type"] for each in events] == ["tool_call", "tool_result", "text", "text", "text", "done"]
    assert events[-1]["run"]["text"] == "It is five."
    model = FakeModel(script)
    with nc.ReActAgent(tools=[add], model=model).stream("?") as stream:
        next(stream)
    assert len(model.requests) == 1


@pytest.mark.limit
def test_a_flood_of_calls_is_refused():
    run = nc.ReActAgent(
        tools=[add], model=FakeModel([[FakeModel.call("add", a=n, b=0) for n in range(1000)], "."])
    ).solve("?")
    assert sum(not step.is_error for step in run.steps) == 128


@pytest.mark.parametrize("timeout", [None, 30])
def test_errors_that_event_loops_treat_specially_reach_the_model(solve, timeout):
    async def leave():
        raise SystemExit(2)

    tools = [nc.tool(leave, timeout=timeout), nc.Tool("first", "", lambda: next(iter(())), timeout=timeout)]
    model = FakeModel([[FakeModel.call("leave"), FakeModel.call("first")], "Done. END of it."], stop=" END")
    run = solve(nc.ReActAgent(tools=tools, model=model), "?")
    assert ([step.is_error for step in run.steps], run.text) == ([True, True], "Done.")


@pytest.mark.parametrize("text", ["Thought: a process of the mind.", "**Thought:** for the day.\n\nBe kind."])
def test_with_native_calls_an_answer_may_begin_with_thought(server, solve, text):
    server.reply(text)
    assert solve(nc.ReActAgent(tools=[add]), "?").text == text


def claude(server):
    return nc.ChatModel("claude", api="anthropic", base_url=server.url, api_key="test-key")


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_no_call_of_a_cut_reply_runs_however_whole_it_looks(server, solve, api):
    cancelled = []

    def cancel_orders(customer: str, only_ids: list[int] | None = None):
        cancelled.append(only_ids)

    server.reply({"tool_calls": [call("cancel_orders", customer="acme")], "finish_reason": "length"})
    model = nc.ChatModel("m", api=api, base_url=server.url, api_key="test-key")
    run = solve(nc.ReActAgent(tools=[cancel_orders], model=model), "?")
    assert (run.stop_reason, cancelled) == ("length", [])


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("Action: wipe\nAction Input: /tmp/a", False),
        ("Thought: I saw this.\nObservation: one\nAction: wipe\nAction Input: /tmp/a", False),
        ('{"name": "wipe", "arguments": {}}', False),
        ("Action: wipe\nAction Input: /tmp/a\nObservation: It is", True),
    ],
)
def test_in_text_a_cut_action_runs_only_if_the_reply_went_past_it(text, runs):
    wiped = []
    model = FakeModel([nc.Reply(nc.Message("assistant", text), finish_reason="length"), "Final Answer: Done."])
    nc.ReActAgent(tools=[("wipe", "", lambda path="/": wiped.append(path))], model=model, protocol="text").run("?")
    assert wiped == ["/tmp/a"] * runs


@pytest.mark.parametrize("max_steps", [1, 10])
def test_a_model_that_is_silent_after_a_result_is_asked_in_a_turn_of_its_own(server, solve, max_steps):
    server.reply(call("add", a=2, b=3))
    server.default = lambda body: "" if "tool_result" in json.dumps(body["messages"][-1]) else "Five."
    run = solve(nc.ReActAgent(max_steps=max_steps, tools=[add], model=claude(server)), "2+3?")
    assert (run.answer, len(server.requests)) == ("Five.", 3)


def test_a_model_that_stays_silent_does_not_use_up_the_steps(server, solve):
    server.reply(call("add", a=2, b=3))
    server.default = ""
    run = solve(nc.ReActAgent(tools=[add], model=claude(server)), "2+3?")
    assert (run.stop_reason, len(run.steps), len(server.requests)) == ("empty", 1, 4)


def thinking(*calls, text=""):
    return {"reasoning_content": "Let me think.", "content": text, **({"tool_calls": list(calls)} if calls else {})}


def test_signed_thinking_is_kept_through_the_step_limit_and_a_repair(server, solve):
    server.reply(thinking(call("add", a=2, b=3)), thinking(text="Five."))
    assert solve(nc.ReActAgent(max_steps=1, tools=[add], model=claude(server)), "?").answer == "Five."
    server.reply(thinking(call("add", a=2, b=3)), thinking(text="Five."), thinking(text='{"total": 5}'))
    assert solve(nc.ReActAgent(tools=[add], model=claude(server)), "?", output=Total).parsed == Total(total=5)
    assert ["signature" in json.dumps(body) for body in server.requests] == [False, True, False, True, True]


def test_signed_thinking_does_not_stop_a_toolbox_search_or_a_shortened_history(server, solve):
    tools = [("weather", "weather", lambda: "wet"), ("parcel", "parcel", lambda: "late " * 2000)]
    toolbox = nc.Toolbox(tools, embedder=FakeEmbedder(), k=1)
    too_long = error(400, "prompt is too long")
    script = [thinking(call("search_tools", query="parcel")), thinking(call("parcel")), thinking(call("weather"))]
    server.reply(*script, too_long, thinking(text="Late."))
    run = solve(nc.ReActAgent(tools=toolbox, model=claude(server)), "weather")
    assert (run.text, len(run.steps), len(server.requests)) == ("Late.", 3, 5)


@pytest.mark.parametrize("protocol", ["native", "text"])
def test_a_tools_oversized_image_is_shrunk_before_and_after_a_resume(server, protocol):
    image = io.BytesIO()
    Image.new("RGB", (9000, 90)).save(image, "PNG")
    tools = [("draw", "", image.getvalue), nc.Tool("send", "", lambda: "sent", needs_approval=True)]
    script = [call("draw"), call("send")] if protocol == "native" else ["Action: draw", "Action: send"]
    server.reply(*script, "Final Answer: Sent.")
    agent = nc.ReActAgent(tools=tools, model=claude(server), protocol=protocol)
    assert agent.resume(json.loads(json.dumps(agent.solve("?").state)), approved=True).text == "Sent."
    for body in server.requests[1:]:
        [data] = re.findall(r'"data": "(.*?)"', json.dumps(body))
        assert Image.open(io.BytesIO(base64.b64decode(data))).width <= 8000


def test_a_call_whose_result_alternates_is_a_loop_only_once_one_result_has_come_three_times():
    states = iter(["on", "off"] * 9)
    model = FakeModel([FakeModel.call("toggle")] * 7 + ["Stuck."])
    run = nc.ReActAgent(tools=[("toggle", "", lambda: next(states))], model=model).solve("?")
    assert (run.stop_reason, len(run.steps)) == ("loop", 6)
