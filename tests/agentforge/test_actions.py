import json
from pathlib import Path

import pytest

import nanochain as nc
from nanochain.errors import ToolsRefusedError
from nanochain.testing import FakeModel, call
from tests.support.modes import MODES, solve

REPORT = "Name: File Report\nDescription: Fetch and file.\nInstruction: Keep {braces}.\nTools: [Fetch, Count, File]\n"


@pytest.fixture
def log():
    return []


@pytest.fixture
def load(tmp_path, log):
    def fetch(topic: str):
        log.append(topic)
        return topic * (1 // bool(topic))

    tools = [
        ("Fetch", "", fetch),
        ("Count", "", lambda text: len(text)),
        nc.Tool("File", "", lambda note: log.append(note) or "filed", needs_approval=True),
    ]

    def load(text=REPORT, more=(), **options):
        (tmp_path / "action.yaml").write_text(text)
        return nc.load_yaml_actions(tmp_path, [*tools, *more], **options)

    return load


def test_tools_run_in_order_and_the_model_sees_every_earlier_result(load, log):
    model = FakeModel(
        [
            call("Fetch", topic="tea" * 20_000),
            '```json\n{"text": "$RESULT_1"}\n```',
            "No.",
            call("File", note="$RESULT_2"),
        ]
    )
    [action] = load(model=model, approve=lambda asked: True)
    assert action(objective="Report on tea.") == "filed"
    assert log[1] == "60000"
    prompt = model.requests[-1].messages[-1].content
    assert all(text in prompt for text in ("Report on tea.", "Keep {braces}.", "teatea", "60000", "earlier try failed"))
    assert len(prompt) < 25_000


def test_a_result_is_passed_on_exactly_or_not_at_all(load):
    def measure(size):
        model = FakeModel([call("Make", size=size), call("Count", text="$RESULT_1")])
        make = nc.tool(lambda size: "x" * size, name="Make")
        [action] = load("Name: Measure\nDescription: Measures.\nTools: [Make, Count]", [make], model=model)
        return action(objective="?")

    assert measure(0) == "0"
    with pytest.raises(nc.ToolError, match="cannot be passed on"):
        measure(1_000_001)


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_approval_inside_an_action_stops_the_run_and_repeats_nothing(mode, load, log, approved):
    inner = load()
    actions = load("Name: Outer\nDescription: Wraps.\nTools: File Report", inner)
    script = [call("Outer", objective="x"), '{"objective": "y"}', '{"topic": "tea"}', '{"text": "a"}', '{"note": "n"}']
    run = solve(mode, nc.ReActAgent(tools=actions, model=FakeModel(script)), "?")
    assert (run.stop_reason, run.pending[0].name) == ("approval", "File")
    done = nc.ReActAgent(tools=actions, model=FakeModel(["Done."])).resume(
        json.loads(json.dumps(run.state)), approved=approved
    )
    assert log == ["tea"] + ["n"] * approved
    assert done.steps[0].is_error is not approved


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (['{"topic": ""}'], "stopped at Fetch.*ZeroDivisionError"),
        (["No."] * 3, "3 tries"),
        (['{"topic": "tea"}', '{"text": "a"}', '{"note": "n"}'], "(?s)needs approval.*tea"),
    ],
)
def test_the_first_failure_stops_it(load, script, message):
    with pytest.raises(nc.ToolError, match=message):
        load(model=FakeModel(script))[0]("x")


def test_a_run_saved_in_format_1_resumes_inside_its_action(load, log):
    state = json.loads((Path(__file__).parents[1] / "fixtures/formats/run-state-1-action.json").read_text())
    actions = load("Name: Outer\nDescription: Wraps.\nTools: File Report", load())
    run = nc.ReActAgent(tools=actions, model=FakeModel(["Done."])).resume(state, approved=[state["pending"][0]["id"]])
    assert (log, run.steps[-1].observation, run.text) == (["9"], "filed", "Done.")
    assert [passage.source for passage in run.citations] == ["coffee", "tea"]


def test_invalid_arguments_are_asked_for_again(load):
    model = FakeModel([call("Square", number="x"), call("Square", number=3)])

    def square(number: int):
        return number**2

    [action] = load("Name: A\nDescription: B\nTools: Square", [("Square", "", square)], model=model)
    assert action("x") == "9"
    assert "Wrong arguments for Square" in model.requests[1].messages[1].content


def test_an_action_shares_the_context_usage_and_events_of_its_run(load):
    def whoami(user: nc.Context[str]):
        return user.title()

    actions = load("Name: A\nDescription: B\nTools: whoami", [whoami])
    replies = [call("A", objective="x"), "{}", "Done."]
    spent = []
    agent = nc.ReActAgent(tools=actions, model=FakeModel(replies, on_call=lambda each: spent.append(each.usage)))
    with pytest.raises(nc.InputError, match="context="):
        agent.run("?")
    events = list(agent.stream("?", context="ann"))
    results = [(event.agent, event.step.observation) for event in events if event.step]
    assert (results, events[-1].run.usage) == ([("A", "Ann"), (None, "Ann")], sum(spent, nc.Usage()))


def test_a_small_model_without_tools(load):
    model = FakeModel(
        [ToolsRefusedError(), json.dumps({"topic": "t" * 50_000}), nc.ContextOverflowError(), '{"text": "ab"}']
    )
    assert load("Name: A\nDescription: B\nTools: [Fetch, Count]", model=model)[0]("x") == "2"
    assert not model.requests[1].tools
    assert len(model.requests[3].messages[1].content) < 6000


def test_a_built_in_needs_no_file(load):
    [action] = load("Name: A\nDescription: B\nTools: [Calculator]", model=FakeModel(['{"expression": "6*7"}']))
    assert action("x") == "42"


@pytest.mark.limit
@pytest.mark.parametrize("tools", ["[Missing]", "[]", str(["Count"] * 101)])
def test_a_broken_file_is_reported_by_name_and_line(load, tools):
    with pytest.warns(nc.NanochainWarning, match=r"action\.yaml, line 3"):
        assert load(f"Name: A\nDescription: B\nTools: {tools}") == []
