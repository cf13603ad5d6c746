"""Each stand-in here answers as a service's documentation, source or bug reports say that it does."""

import json

import pytest
from pydantic import BaseModel

import nanochain as nc
from tests.support.modes import MODES, complete, solve
from tests.support.openai_server import Raw, call, delta, error, events

every_mode = pytest.mark.parametrize("mode", MODES)
streams = pytest.mark.parametrize("mode", ["stream", "astream"])
PROSE = "The committee reviewed each of the travel expenses and found them to be in order. "


def add(a: int, b: int):
    return a + b


def call_delta(**fields):
    return delta("tool_calls", tool_calls=[{**call("add", a=2, b=3), "index": 0, **fields}])


def add_up(mode, model=None):
    return solve(mode, nc.ReActAgent(tools=[add], model=model), "2+3?")


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openai_gets_items_for_every_array_and_a_plain_object_at_the_top(server, model_for, api):
    class Place(BaseModel):
        position: tuple[float, float]

    def go(to: tuple[float, float]): ...

    either = nc.Tool("find", "", dict, {"anyOf": [{"properties": {"id": {"type": "string"}}}, {"properties": {}}]})
    server.reply('{"position": [1, 2]}')
    assert model_for(api).complete("?", tools=[go, either], output=Place).parsed.position == (1, 2)
    body = server.requests[0]
    go_schema, either_schema = (tool.get("function", tool)["parameters"] for tool in body["tools"])
    output = body["text"]["format"] if api == "responses" else body["response_format"]["json_schema"]
    assert go_schema["properties"]["to"]["items"] == output["schema"]["properties"]["position"]["items"]
    assert "anyOf" not in either_schema


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (
            error(
                400,
                "Invalid 'tools': array too long. Expected an array with maximum length 128, but got 129.",
                {"code": "array_above_max_length", "param": "tools"},
            ),
            "Toolbox",
        ),
        (error(400, "'tools' : maximum number of items is 128"), "Toolbox"),
        (error(400, "Invalid schema for function 'add': 'not' is not allowed in function calling."), "Invalid schema"),
        (error(400, "The prompt was filtered.", {"code": "content_filter", "param": "prompt"}), "Reword"),
        ({"content": "Half", "finish_reason": "content_filter"}, "Reword"),
        (error(503, "Tool calling is not available now; the context length service is down."), "try again"),
        (error(500, "Unexpected failure in function call parser."), "try again"),
    ],
)
def test_errors_that_are_neither_an_overflow_nor_a_refusal_of_tools(server, reply, message):
    server.reply(reply, "Hi.")
    agent = nc.ReActAgent(tools=[add], model=nc.ChatModel(max_retries=0))
    with pytest.raises(nc.ModelError, match=message) as raised:
        agent.run("?")
    assert type(raised.value) is not nc.ContextOverflowError
    assert "max_tokens" not in str(raised.value)
    assert agent.run("?") == "Hi."
    assert "tools" in server.requests[-1]


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "registry.ollama.ai/library/gemma3:4b does not support tools"),
        error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        error(500, "tools param requires --jinja flag"),
        error(404, "No endpoints found that support tool use."),
    ],
)
def test_a_refusal_of_tools_is_remembered_by_that_model_alone(server, refusal):
    server.default = lambda body: refusal if "tools" in body else "Final Answer: Five."
    model = nc.ChatModel()
    assert [add_up("sync", each).text for each in (model, model, nc.ChatModel())] == ["Five."] * 3
    assert ["tools" in body for body in server.requests] == [True, False, False, True, False]


@pytest.mark.filterwarnings("ignore::nanochain.NanochainWarning")
def test_a_refused_schema_is_dropped_for_that_schema_and_model_alone(server):
    refusal = error(400, "Invalid schema for response_format 'result'.", {"param": "response_format"})
    server.reply(refusal, error(400, "Something else."), refusal)
    server.default = "1"
    model = nc.ChatModel()
    with pytest.raises(nc.ModelError, match="Something else"):
        model.complete("?", output=int)
    asked = [(model, int), (model, int), (model, float), (nc.ChatModel(), int)]
    assert [len(each.complete("?", output=kind).notices) for each, kind in asked] == [1, 1, 0, 0]
    assert ["response_format" in body for body in server.requests] == [True, False, True, False, False, True, True]


USE_RESPONSES = error(
    400,
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. Please use /v1/responses.",
    {"param": "reasoning_effort"},
)


@every_mode
def test_azure_models_that_take_tools_only_in_responses(server, mode):
    server.reply(USE_RESPONSES, call("add", a=2, b=3), "Five.")
    with pytest.warns(nc.NanochainWarning, match="Responses"):
        assert add_up(mode).text == "Five."
    assert server.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]


def test_an_azure_address_without_responses_still_gets_the_text_protocol(server):
    server.reply(USE_RESPONSES, error(404, "Resource not found"), "Final Answer: Five.")
    assert add_up("sync").text == "Five."


@streams
def test_groq_gets_its_reasoning_back_but_not_its_channel(server, mode):
    thoughts = [delta(reasoning=piece, channel="analysis") for piece in ("Add ", "them.")]
    server.reply(events(*thoughts, call_delta()), "Five.")
    assert add_up(mode).text == "Five."
    sent_back = server.requests[1]["messages"][-2]
    assert (sent_back["reasoning"], "channel" in sent_back) == ("Add them.", False)


def test_any_other_field_that_a_server_will_not_take_back_is_dropped(server):
    refusal = error(400, "'messages.2' : property 'trace' is unsupported")
    server.reply({"trace": "x", "reasoning": "y", "tool_calls": [call("add", a=2, b=3)]}, refusal, "Five.")
    with pytest.warns(nc.NanochainWarning, match="trace"):
        assert add_up("sync").text == "Five."
    assert server.requests[2]["messages"][-2].keys() == {"role", "content", "tool_calls", "reasoning"}


@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_groq_rejects_a_bad_call_and_the_model_is_told(server, mode):
    fields = {"code": "tool_use_failed", "failed_generation": '{"name": "add", "arguments": {"a": 2}}'}
    rejection = error(400, "Tool call validation failed: missing 'b', additionalProperties not allowed", fields)
    if mode == "astream":
        rejection = events({"error": {**rejection.body["error"], "status_code": 400}}, done=False)
    server.reply(rejection, call("add", a=2, b=3), "Five.")
    assert add_up(mode).text == "Five."
    assert "missing 'b'" in server.requests[1]["messages"][-1]["content"]


def test_groq_rejects_invalid_json_and_the_model_is_asked_again(server):
    server.reply(
        error(400, "Failed to generate JSON.", {"code": "json_validate_failed", "failed_generation": "x"}), "1"
    )
    assert nc.ChatModel().complete("?", output=int).parsed == 1


@pytest.mark.parametrize("status", [413, 429])
def test_more_tokens_than_a_minute_allows_is_an_overflow(server, status):
    server.reply(error(status, "Request too large for model on tokens per minute", {"code": "rate_limit_exceeded"}))
    with pytest.raises(nc.ContextOverflowError):
        nc.ChatModel().complete("?")


def test_openrouter_reasoning_is_merged_by_index(server):
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "opaque", "index": 0}
    fragments = [
        {**text, "text": "Add ", "signature": ""},
        {**text, "text": "them."},
        {**text, "signature": "s"},
        sealed,
    ]
    server.reply(events(*(delta(reasoning_details=[each]) for each in fragments), call_delta()), "Five.")
    add_up("stream")
    details = server.requests[1]["messages"][-2]["reasoning_details"]
    assert details == [{**text, "text": "Add them.", "signature": "s"}, sealed]


def test_openrouter_passes_on_the_real_error_and_its_own_cost(server):
    raw = json.dumps({"error": {"message": "prompt is too long: 9 tokens > 8"}})
    server.reply(error(400, "Provider returned error", {"code": 400, "metadata": {"raw": raw}}))
    with pytest.raises(nc.ContextOverflowError, match="9 tokens"):
        nc.ChatModel().complete("?")
    server.reply({"content": "Hi.", "usage": {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25}})
    assert nc.ChatModel().complete("?").usage.cost == 0.25


def test_gemini_gets_its_signature_back_and_its_thinking_is_counted(server):
    signed = {"google": {"thought_signature": "s"}}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    server.reply(events(call_delta(extra_content=signed, index=None)), {"content": "Five.", "usage": usage})
    used = add_up("stream").usage
    assert server.requests[1]["messages"][-2]["tool_calls"][0]["extra_content"] == signed
    assert used.reasoning_tokens == 100
    server.reply(Raw([{"error": {"code": 400, "message": "The input exceeds the maximum number of tokens"}}], 400))
    with pytest.raises(nc.ContextOverflowError):
        nc.ChatModel().complete("?")


def ollama(body):
    """It keeps half of a 4,096-token context when the prompt is longer than that, and answers 200."""
    tokens = sum(len(message["content"]) for message in body["messages"]) // 4
    text = "Whole."
    if tokens > 4096:
        tokens, text = 2050, "A guess."
    usage = {"prompt_tokens": tokens, "completion_tokens": 2}
    if not body.get("stream"):
        return {"content": text, "usage": usage}
    return events({**delta("stop", content=text), "system_fingerprint": "fp_ollama"}, {"choices": [], "usage": usage})


@every_mode
def test_a_prompt_that_ollama_cut_is_an_overflow_and_none_of_the_reply_is_shown(server, mode, tmp_path):
    server.default, shown = ollama, []
    model = nc.ChatModel(cache=tmp_path)
    for _ in range(2):
        with pytest.raises(nc.ContextOverflowError, match="2,050 tokens") as raised:
            complete(mode, model, PROSE * 210, on_text=shown.append)
    assert (shown, raised.value.usage.input_tokens) == ([], 2050)
    assert complete(mode, model, PROSE * 190).text == "Whole."
    assert complete(mode, nc.ChatModel(detect_truncation=False), PROSE * 210).text == "A guess."


@pytest.mark.parametrize(
    ("prompt", "usage"),
    [
        (("-" * 70 + " " * 70 + "\n") * 300, {"prompt_tokens": 700}),
        ("Internationalisation considerations notwithstanding " * 500, {"prompt_tokens": 2000}),
        (PROSE * 300, {"prompt_tokens": 600, "prompt_tokens_details": {"cached_tokens": 4500}}),
        (PROSE * 300, {"prompt_tokens": 0}),
    ],
    ids=["rules", "long words", "cached apart", "no count"],
)
def test_a_low_count_that_has_another_cause_is_not_an_overflow(server, prompt, usage):
    server.reply({"content": "Whole.", "usage": usage})
    assert nc.ChatModel().complete(prompt).text == "Whole."


@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_responses_commentary_is_sent_back_but_is_no_part_of_the_answer(server, mode):
    def message(phase, text):
        return {
            "type": "message",
            "role": "assistant",
            "phase": phase,
            "content": [{"type": "output_text", "text": text}],
        }

    items = [message("commentary", "I'll check the figures."), message("final_answer", "There are 417.")]
    response = {"status": "completed", "output": items}
    stream = []
    for item in items:
        stream.append({"type": "response.output_item.added", "item": {**item, "content": []}})
        stream.append({"type": "response.output_text.delta", "delta": item["content"][0]["text"]})
    stream.append({"type": "response.completed", "response": response})
    server.reply(Raw(response) if mode == "sync" else events(*stream, done=False), "Yes.")
    model = nc.ChatModel(api="responses")
    reply = complete(mode, model, "How many?")
    assert reply.text == "There are 417."
    model.complete([nc.Message("user", "How many?"), reply.message, nc.Message("user", "Sure?")])
    assert server.requests[1]["input"][1:3] == items


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ({"status": "cancelled"}, "cancelled"),
        ({"status": "failed"}, "failed"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_messages"}}, "max_messages"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "filter"),
    ],
)
def test_a_response_that_did_not_complete_is_an_error(server, response, message):
    server.reply(Raw({**response, "output": [{"type": "message", "content": [{"text": "Half"}]}]}))
    with pytest.raises(nc.ModelError, match=message):
        nc.ChatModel(api="responses", max_tokens=50).complete("?")


@pytest.mark.parametrize(
    ("fields", "limit", "reason"), [({}, 5, "length"), ({}, 6, "stop"), ({"incomplete_details": None}, 5, "stop")]
)
def test_llama_cpp_calls_a_cut_response_completed(server, fields, limit, reason):
    output = [{"type": "message", "content": [{"text": "Sure, here is the"}]}]
    server.reply(Raw({"status": "completed", "output": output, "usage": {"output_tokens": 5}, **fields}))
    assert nc.ChatModel(api="responses", max_tokens=limit).complete("?").finish_reason == reason


@pytest.mark.parametrize("refusal", [error(500, "image input is not supported"), error(400, "unsupported content")])
def test_a_refusal_points_to_the_attachments_if_there_are_any(server, refusal):
    server.default = refusal
    plain, with_image = nc.ChatModel().map(["?", nc.Message("user", "?", attachments=[b"GIF89a"])])
    assert ("attachments" in str(plain), "attachments" in str(with_image)) == (False, True)


@pytest.mark.parametrize(
    "prompt",
    [
        "员工出差结束后三十天内，应当提交报销申请，并附上发票。" * 400,
        "従業員は出張から戻った後、三十日以内に経費を申請してください。" * 330,
        "12,345 | 67.89 | 2024-01-15\n" * 350,
        "Сотрудник представляет авансовый отчёт после возвращения. " * 260,
    ],
    ids=["Chinese", "Japanese", "figures", "Russian"],
)
def test_a_cut_is_noticed_in_text_that_has_few_characters_to_a_token(server, prompt):
    counts = [2050, len(prompt) // 4, len(prompt) // 2]  # cut, estimated by a gateway, and counted
    server.reply(*[{"content": "Read.", "usage": {"prompt_tokens": count}} for count in counts])
    with pytest.raises(nc.ContextOverflowError, match="cut the prompt"):
        nc.ChatModel().complete(prompt)
    assert [nc.ChatModel().complete(prompt).text for _ in range(2)] == ["Read.", "Read."]


@pytest.mark.parametrize(
    ("param", "is_overflow"),
    [
        ("messages[1].content", True),
        ("input[0].content[0].text", True),
        ("tools[1].function.description", False),
        ("messages[2].tool_calls[0].id", False),
        ("user", False),
    ],
)
def test_a_string_that_is_too_long_is_an_overflow_only_in_the_prompt(server, param, is_overflow):
    words = f"Invalid '{param}': string too long. Expected a string with maximum length 1024."
    server.reply(error(400, words, {"code": "string_above_max_length", "param": param}))
    with pytest.raises(nc.ModelError, match="string too long") as caught:
        nc.ChatModel().complete("?", tools=[add])
    assert isinstance(caught.value, nc.ContextOverflowError) == is_overflow


@pytest.mark.parametrize(
    "words",
    [
        "Function calling with a response mime type: 'application/json' is unsupported",
        "response_format is not supported with tools",
    ],
)
def test_a_model_that_takes_tools_or_a_schema_but_not_both_keeps_its_tools(server, words):
    server.reply(error(400, words), "5")
    with pytest.warns(nc.NanochainWarning, match="output schema"):
        assert nc.ChatModel().complete("?", tools=[add], output=int).parsed == 5
    assert server.requests[1].keys() & {"tools", "response_format"} == {"tools"}


def test_a_complaint_about_a_call_id_is_no_refusal_of_tools(server):
    server.reply(error(400, "Unexpected tool call id abc in tool results"))
    model = nc.ChatModel()
    with pytest.raises(nc.ModelError, match="call id"):
        model.complete("?", tools=[add])
    assert not model.refuses_tools


def test_a_refusal_that_names_the_responses_api_in_words_moves_there(server):
    server.reply(error(400, "Function tools are not supported in Chat Completions. Use the Responses API."), "Five.")
    with pytest.warns(nc.NanochainWarning, match="Responses"):
        assert nc.ChatModel().complete("?", tools=[add]).text == "Five."
    assert server.paths[-1].endswith("/responses")


def test_a_rejected_call_goes_back_to_the_model_even_if_it_is_not_quoted(server):
    server.reply(error(400, "Failed to call a function.", {"code": "tool_use_failed"}))
    [rejected] = nc.ChatModel().complete("?", tools=[add]).tool_calls
    assert "Failed to call a function." in rejected.problem


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("nanochain.models.providers.endpoint._FIRST_RETRY_WAIT", 0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("problem", [{"code": 429}, {"code": 502}, {"type": "overloaded_error"}])
def test_a_passing_failure_inside_a_200_is_retried(server, no_backoff, mode, problem):
    failure = {"error": {"message": "Busy.", **problem}}
    server.reply(events(failure) if "stream" in mode else Raw(failure), "Five.")
    assert complete(mode, nc.ChatModel(), "?").text == "Five."


def test_a_stream_that_has_given_text_is_not_retried(server, no_backoff):
    server.reply(events(delta(content="Fi"), {"error": {"message": "Busy.", "code": 502}}), "Five.")
    with pytest.raises(nc.ModelError, match="Busy"):
        list(nc.ChatModel().stream("?"))
