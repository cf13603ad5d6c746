"""Runs with an id: they survive their process, run no call twice, and belong to one user."""

import asyncio
import json
import os
import random
import signal
import sys
import threading
import uuid
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import pytest

import nanochain as nc
from nanochain._core.records import Records, open_records
from nanochain.testing import FakeEmbedder, FakeModel, call
from tests.support.forking import in_children, start_child
from tests.support.shared_state import SHARED_STORES, location

KILLED_RUNS = int(os.environ.get("NANOCHAIN_KILLED_RUNS", 6))  # for each store, sync and async together
UNCERTAIN = "may or may not have taken effect"


def following(*script):
    """A model that knows its place from the conversation, as a real one does in any process."""

    def reply(request):
        return script[sum(message.role == "assistant" for message in request.messages)]

    return FakeModel([reply] * 1000)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_after(function_calls):
    calls = count()

    def watch(frame, event, argument):
        if event == "call" and next(calls) >= function_calls:
            die()

    threading.setprofile(watch)
    sys.setprofile(watch)


def all_steps(steps):
    for step in steps:
        yield step
        yield from all_steps(step.steps)


class Payroll:
    """A team that pays, refunds and looks, and writes each effect where every process can count it."""

    def __init__(self, folder, store):
        self.id = uuid.uuid4().hex
        self.ledger = folder / self.id
        self.ledger.touch()
        self.memories = [nc.SummaryBufferMemory(store=store, id=self.id + name) for name in ("clerk", "boss")]
        tools = [
            nc.Tool("pay", "", self.write),
            nc.Tool("refund", "", self.write, needs_approval=True),
            nc.Tool("look", "", lambda: "seen", read_only=True),
        ]
        pay, refund = partial(call, "pay"), partial(call, "refund")
        clerk = nc.ReActAgent(
            tools=tools, model=following(pay(who="c"), refund(who="d"), call("look"), "Paid."), memory=self.memories[0]
        )
        script = [[pay(who="a"), call("look"), pay(who="b")], call("clerk", task="Pay."), refund(who="e"), "Done."]
        self.agent = nc.ReActAgent(
            tools=[*tools, clerk.as_tool("clerk", "")], model=following(*script), memory=self.memories[1], store=store
        )

    def write(self, who):
        with self.ledger.open("a") as file:
            file.write(who)
        return "ok"

    def finish(self, is_async=False):
        agent = self.agent
        run = asyncio.run(agent.asolve("Pay.", id=self.id)) if is_async else agent.solve("Pay.", id=self.id)
        while run.stop_reason == "approval":
            run = asyncio.run(agent.aresume(run.id, approved=True)) if is_async else agent.resume(run.id, approved=True)
        return run


def test_the_caller_is_told_of_a_call_that_was_interrupted(tmp_path):
    def pay(who: str) -> str:
        if who == "Bob":
            raise KeyboardInterrupt
        return "paid"

    model = following(call("pay", who="Ann"), [call("pay", who="Bob"), call("pay", who="Cy")], "All are paid.")
    agent = nc.ReActAgent(tools=[pay], model=model, store=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        agent.solve("Pay.", id="job")
    notice = "Step 2 (pay) was interrupted. Check if it took effect."
    with agent.stream("Pay.", id="job") as events:
        assert [event.text for event in events if event.type == "notice"] == [notice]
    finished = agent.solve("Pay.", id="job")
    assert (finished.notices, finished.steps[1].call.arguments) == ([notice], {"who": "Bob"})


@pytest.mark.parametrize("kind", SHARED_STORES)
def test_runs_killed_at_random_points_repeat_nothing_and_lose_nothing(tmp_path, kind):
    store = location(kind, tmp_path)
    Payroll(tmp_path, store).finish()
    whole_run = count()
    counted = Payroll(tmp_path, store)
    sys.setprofile(lambda frame, event, argument: event == "call" and next(whole_run))
    counted.finish()
    sys.setprofile(None)
    function_calls = next(whole_run)

    chance = random.Random(7)
    kills = uncertain = 0
    for number in range(KILLED_RUNS):
        payroll = Payroll(tmp_path, store)

        def run_until_killed(after, payroll=payroll, is_async=number % 2):
            die_after(after)
            payroll.finish(is_async)

        for _ in range(2):
            child = start_child(run_until_killed, chance.randrange(function_calls))
            child.join()
            assert child.exitcode in (0, -signal.SIGKILL)
            kills += child.exitcode != 0

        run = payroll.finish()
        effects = Counter(payroll.ledger.read_text())
        steps = list(all_steps(run.steps))
        assert (run.text, len(steps)) == ("Done.", 8)
        for step in steps:
            if step.call.name in ("look", "clerk"):
                assert not step.is_error
            elif step.is_error:
                assert UNCERTAIN in step.observation and effects[step.call.arguments["who"]] <= 1
                uncertain += 1
            else:
                assert effects[step.call.arguments["who"]] == 1
        assert [len(memory.all_messages) for memory in payroll.memories] == [2, 2]
    assert kills >= KILLED_RUNS * 0.8
    assert uncertain <= kills
    print(f"{kind}: {KILLED_RUNS} runs, {kills} kills, {uncertain} calls reported as uncertain")


@pytest.mark.parametrize("read_only", [False, True])
def test_a_call_that_was_under_way_runs_again_only_if_it_is_read_only(tmp_path, solve, read_only):
    def agent_with(second):
        tools = [nc.Tool("first", "", lambda: os.getpid()), nc.Tool("second", "", second, read_only=read_only)]
        return nc.ReActAgent(tools=tools, model=following(call("first"), call("second"), "Done."), store=tmp_path)

    child = start_child(lambda: agent_with(die).solve("?", id="job"))
    child.join()
    agent = agent_with(lambda: "again")
    run = solve(agent, "?", id="job")
    assert (run.id, run.steps[0].observation, len(agent.model.requests)) == ("job", str(child.pid), 1)
    assert ("again" if read_only else UNCERTAIN) in run.steps[1].observation


def test_a_call_that_finished_beside_one_that_hung_is_known_to_have_finished(tmp_path):
    def agent_with(slow):
        tools = [nc.Tool("quick", "", lambda: "paid"), nc.Tool("slow", "", slow)]
        return nc.ReActAgent(tools=tools, model=following([call("slow"), call("quick")], "Done."), store=tmp_path)

    async def die_once_the_other_is_saved():
        while not any(b"paid" in file.read_bytes() for file in tmp_path.iterdir()):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        die()

    start_child(lambda: asyncio.run(agent_with(die_once_the_other_is_saved).asolve("?", id="job"))).join()
    assert [step.is_error for step in agent_with(die).solve("?", id="job").steps] == [True, False]


def test_a_finished_run_gives_its_result_however_many_others_have_finished(solve, tmp_path, monkeypatch):
    monkeypatch.setattr("nanochain.agent.saving.KEPT_RESULTS", 1)
    agent = nc.ReActAgent(model=FakeModel(['{"value": 1}', '{"value": 2}', '{"value": 3}']), store=tmp_path)
    first = [solve(agent, "?", id=number, output=int) for number in range(3)]
    again = [solve(agent, "?", id=number, output=int) for number in range(3)]
    assert ([run.parsed for run in again], again) == ([1, 2, 3], first)


@pytest.mark.parametrize(
    "other", [{"task": "Other."}, {"history": [("user", "Hi.")]}, {"attachments": [b"GIF8"]}, {"output": int}]
)
def test_another_task_under_the_same_id_is_refused(other):
    agent = nc.ReActAgent(model=FakeModel("Done."))
    run_id = uuid.uuid4()
    assert [agent.run("Pay.", id=run_id) for _ in range(2)] == ["Done."] * 2
    with pytest.raises(nc.InputError, match="another task"):
        agent.solve(**{"task": "Pay.", "id": run_id, **other})


@pytest.mark.parametrize("run_id", ["", " ", True, 1.5, ["a"], "job~approval-2"])
def test_a_bad_id(run_id):
    with pytest.raises(nc.InputError, match="id"):
        nc.ReActAgent(model=FakeModel()).solve("?", id=run_id)


@pytest.mark.parametrize("failure", [nc.ModelError("Down."), KeyboardInterrupt()])
def test_the_same_call_goes_on_after_a_failure_and_keeps_its_history_and_usage(tmp_path, failure):
    paid = []
    model = FakeModel([call("pay"), failure, "Done."])
    agent = nc.ReActAgent(tools=[("pay", "", lambda: paid.append("caf\udce9") or paid[0])], model=model, store=tmp_path)
    with pytest.raises(type(failure)):
        agent.solve("?", id="job", history=[("user", "Hi."), ("assistant", "Hello.")])
    run = agent.resume("job", approved=False)
    assert (run.text, len(paid), run.usage.output_tokens) == ("Done.", 1, 2)
    assert [each.content for each in model.requests[2].messages] == [
        each.content for each in model.requests[1].messages
    ]


def test_each_stop_for_approval_has_its_own_id_so_a_double_click_approves_nothing_new(tmp_path):
    paid = []
    pay = nc.Tool("pay", "", lambda who: paid.append(who), needs_approval=True)
    agent = nc.ReActAgent(tools=[pay], model=following(call("pay", who="a"), call("pay", who="b"), "."), store=tmp_path)
    first = agent.solve("?", id="job")
    assert (first.id, agent.solve("?", id="job").pending) == ("job", first.pending)
    second = agent.resume("job", approved=True)
    for again in (agent.resume("job", approved=True), agent.solve("?", id="job"), agent.paused("job")):
        assert (again.id, again.pending, paid) == (second.id, second.pending, ["a"])
    assert agent.resume(second.id, approved=True).id == "job"
    assert (agent.run("?", id="job"), agent.resume(first.state, approved=True).text, paid) == (".", ".", ["a", "b"])


@pytest.mark.parametrize("kind", SHARED_STORES)
def test_processes_that_start_one_id_at_once_pay_once(tmp_path, kind):
    payroll = Payroll(tmp_path, location(kind, tmp_path))

    def start(_):
        try:
            assert payroll.agent.solve("Pay.", id=payroll.id).stop_reason == "approval"
        except nc.InputError as error:
            assert "already being" in str(error)

    in_children(start, 4)
    assert payroll.ledger.read_text() == "abc"


def test_a_run_that_died_on_another_machine_goes_on_once_its_lease_lapses(tmp_path, monkeypatch):
    def agent_with(pay):
        return nc.ReActAgent(tools=[("pay", "", pay)], model=following(call("pay"), "Done."), store=tmp_path)

    def die_elsewhere():
        monkeypatch.setattr("nanochain._core.lease._host", lambda: "elsewhere")
        monkeypatch.setattr("nanochain._core.lease.LEASE_SECONDS", 0.5)
        agent_with(die).solve("?", id="job")

    start_child(die_elsewhere).join()
    assert UNCERTAIN in agent_with(die).solve("?", id="job").steps[0].observation


def test_a_write_whose_reply_was_lost_is_not_made_twice(tmp_path, monkeypatch):
    put, writes = Records.put, count()

    def unreliable(*arguments, **options):
        version = put(*arguments, **options)
        if next(writes) == 3:
            raise nc.StoreError("The connection was lost.")
        return version

    monkeypatch.setattr(Records, "put", unreliable)
    paid = []
    model = following(call("pay", who="a"), call("pay", who="b"), "Done.")
    agent = nc.ReActAgent(tools=[("pay", "", lambda who: paid.append(who))], model=model, store=tmp_path)
    with pytest.raises(nc.StoreError, match="lost"):
        agent.solve("?", id="job")
    assert ([step.is_error for step in agent.solve("?", id="job").steps], paid) == ([False, False], ["a", "b"])


@pytest.mark.parametrize("shape", ["id", "resumed", "sub-agent", "each approved"])
def test_the_bytes_written_grow_in_line_with_the_steps(tmp_path, monkeypatch, shape):
    put, written = Records.put, []

    def counting(records, key, value, expected, **options):
        written.append(len(json.dumps([value, options])))
        return put(records, key, value, expected, **options)

    def bytes_for(steps):
        written.clear()
        read = nc.Tool("read", "", lambda page: page * 500, needs_approval=shape == "each approved")
        tools = [read, nc.Tool("open", "", lambda: "ok", needs_approval=True)]
        script = [call("open"), *(call("read", page=f"{page:04}") for page in range(steps)), "Done."]
        agent = nc.ReActAgent(max_steps=999, tools=tools, model=FakeModel(script), store=tmp_path)
        if shape == "sub-agent":
            model = FakeModel([call("clerk", task="Read."), "Done."])
            agent = nc.ReActAgent(tools=[agent.as_tool("clerk", "")], model=model, store=tmp_path)
        run = agent.solve("?", id=None if shape == "resumed" else steps)
        while run.stop_reason == "approval":
            run = agent.resume(run.id, approved=True)
        assert run.text == "Done."
        return sum(written)

    monkeypatch.setattr(Records, "put", counting)
    assert bytes_for(50) < 10.5 * bytes_for(5)


def test_a_forgotten_run_is_erased_and_cannot_be_resumed(tmp_path):
    pay = nc.Tool("pay", "", lambda: "ok", needs_approval=True)
    agent = nc.ReActAgent(tools=[pay], model=FakeModel([call("pay")]), store=tmp_path)
    paused = agent.solve("Pay Ann.", id="job")
    for run_id in ("job", "unknown"):
        agent.forget(run_id)
    assert (agent.paused("job"), open_records(tmp_path).log("run:job")) == (None, [])
    with pytest.raises(nc.InputError, match="no longer kept"):
        agent.resume(paused.state, approved=True)


def test_passages_come_back_whole_and_no_path_reaches_a_client(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "terms.txt").write_text("Refunds take 5 days.")
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.sync(tmp_path / "docs")
    model = FakeModel([call("search_documents", query="refunds"), "5 days, or 9 [1]."])
    agent = nc.ReActAgent(tools=index.as_tools(), model=model, store=tmp_path)
    first, again = (list(agent.stream("?", id="job"))[-1] for _ in range(2))
    assert (again.run, again.run.unverified) == (first.run, ["9"])
    assert again.run.citations[0].original == first.run.citations[0].original
    assert str(tmp_path) not in first.to_json() + again.to_json() + again.run.to_json()


@dataclass
class User:
    name: str


@dataclass
class Account:
    id: int
    token: str


@dataclass(slots=True)
class Slotted:
    name: str


class Plain:
    def __init__(self, name):
        self._name = name


# Each makes a user's context from their name, and gets the name back.
CONTEXTS = {
    "string": (str, str),
    "dict": (lambda name: {"user": name}, lambda user: user["user"]),
    "nested": (lambda name: {"user": User(name), "log": []}, lambda user: user["user"].name),
    "tuple": (lambda name: ("shop", name), lambda user: user[1]),
    "dataclass": (User, lambda user: user.name),
    "slots": (Slotted, lambda user: user.name),
    "object": (Plain, lambda user: user._name),
    "opaque": (lambda name: lambda: name, lambda user: user()),
}


@pytest.mark.parametrize("kind", CONTEXTS)
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("pauses_in", ["clerk", "boss"])
def test_a_sub_agents_memory_never_gets_another_users_task(tmp_path, stored, pauses_in, kind):
    context_of, name_of = CONTEXTS[kind]
    memories = {}

    def memory_of(user):
        options = {"store": tmp_path, "id": name_of(user)} if stored else {}
        return memories.setdefault(name_of(user), nc.SummaryBufferMemory(**options))

    pay = nc.Tool("pay", "", lambda: "ok", needs_approval=pauses_in == "clerk")
    clerk = nc.ReActAgent(tools=[pay], model=FakeModel([call("pay"), "Paid."]), memory=memory_of)
    tools = [clerk.as_tool("clerk", "", needs_approval=pauses_in == "boss")]
    agent = nc.ReActAgent(tools=tools, model=FakeModel([call("clerk", task="Pay Ann."), "Done."]))
    state = agent.solve("?", context=context_of("ann")).state
    with pytest.raises(nc.InputError, match="same user"):
        agent.resume(state, approved=True, context=context_of("bob"))
    agent.resume(state, approved=True, context=context_of("ann"))
    assert [len(memories[name].all_messages) for name in ("ann", "bob")] == [2, 0]


@pytest.mark.parametrize("change", ["context", "memory"])
def test_a_users_local_memory_is_known_as_the_same_object_or_by_the_same_context(change):
    memory = nc.SummaryBufferMemory()
    pay = nc.Tool("pay", "", lambda: "ok", needs_approval=True)
    agent = nc.ReActAgent(tools=[pay], model=FakeModel([call("pay"), "Paid."]), memory=lambda user: memory)
    user = {"name": "ann", "requests": 1}
    state = agent.solve("?", context=user).state
    if change == "context":
        user["requests"] += 1
    else:
        memory = nc.SummaryBufferMemory.from_dict(memory.to_dict())  # As in another process.
    assert (agent.resume(state, approved=True, context=user).text, len(memory.all_messages)) == ("Paid.", 2)


@pytest.mark.parametrize(
    ("ann", "ann_later", "bob"),
    [
        *((make("ann"), make("ann"), make("bob")) for kind, (make, _) in CONTEXTS.items() if kind != "opaque"),
        (Account(1, "old"), Account(1, "renewed"), Account(2, "old")),
        ({"id": 1, "request": 1}, {"id": 1, "request": 2}, {"id": 2, "request": 1}),
    ],
)
def test_one_user_cannot_fetch_anothers_run_by_its_id(tmp_path, ann, ann_later, bob):
    agent = nc.ReActAgent(model=FakeModel("Ann has 70."), store=tmp_path)
    assert [agent.run("Balance?", id="job", context=each) for each in (ann, ann_later)] == ["Ann has 70."] * 2
    for fetch in (partial(agent.solve, "Balance?", id="job"), partial(agent.resume, "job", approved=True)):
        with pytest.raises(nc.InputError, match="same user"):
            fetch(context=bob)


@pytest.mark.parametrize("owner", ["boss", "clerk"])
def test_a_paused_run_holds_no_copy_of_a_memory_so_what_is_cleared_is_gone(tmp_path, owner):
    memory = nc.SummaryBufferMemory()
    memory.add_exchange("My code is 4417.", "Noted.")
    memory.summary = "Ann likes tea."
    model = FakeModel([call("clerk", task="Pay."), call("pay"), "Paid.", "Done."])
    pay = nc.Tool("pay", "", lambda: "ok", needs_approval=True)
    clerk = nc.ReActAgent(tools=[pay], model=model, memory=memory if owner == "clerk" else None)
    tools = [clerk.as_tool("clerk", "")]
    agent = nc.ReActAgent(tools=tools, model=model, memory=memory if owner == "boss" else None, store=tmp_path)
    paused = agent.solve("?")
    assert "4417" in repr(model.requests)
    memory.clear()
    agent.resume(paused.id, approved=True)
    kept = repr([model.requests[2:], paused.state, *(file.read_bytes() for file in tmp_path.iterdir())])
    assert "code is 4417" not in kept and "likes tea" not in kept


@pytest.mark.parametrize("is_cleared", [False, True])
def test_what_a_paused_run_had_recalled_goes_when_the_memory_is_cleared(is_cleared):
    memory = nc.SummaryBufferMemory(embedder=FakeEmbedder())
    memory.add_exchange("My code is 4417.", "Noted.")
    model = FakeModel([call("recall_conversation", query="code"), call("pay"), "Done."])
    agent = nc.ReActAgent(tools=[memory.as_tool(), nc.Tool("pay", "", lambda: "ok", needs_approval=True)], model=model)
    state = agent.solve("?").state
    if is_cleared:
        memory.clear()
    run = agent.resume(state, approved=True)
    assert ("4417" in repr(model.requests[-1]), "4417" in run.to_json()) == (not is_cleared, not is_cleared)


def test_a_state_is_not_taken_for_another_task_that_has_its_id(tmp_path):
    pay = nc.Tool("pay", "", lambda: 1 / 0, needs_approval=True)
    here, there = (nc.ReActAgent(tools=[pay], model=following(call("pay")), store=tmp_path / name) for name in "ab")
    here.solve("Pay Ann.", id="job")
    with pytest.raises(nc.InputError, match="another task"):
        here.resume(there.solve("Pay Bob.", id="job").state, approved=True)


def test_a_stream_closed_at_any_event_goes_on_and_an_actions_failed_step_is_neither_repeated_nor_skipped(tmp_path):
    (tmp_path / "close.yaml").write_text("Name: close\nDescription: Closes.\nTools: [pay, charge, mail]")
    effects = []
    tools = [
        nc.Tool("pay", "", lambda: effects.append("pay")),
        nc.Tool("charge", "", lambda: effects.append("charge") or 1 / 0),
        nc.Tool("mail", "", lambda: effects.append("mail")),
    ]
    actions = nc.load_yaml_actions(tmp_path, tools, model=FakeModel(["{}"] * 99))
    agent = nc.ReActAgent(tools=actions, model=following(call("close", objective="Close."), "Sorry."), store=tmp_path)
    for events in range(1, 9):
        effects.clear()
        with agent.stream("?", id=events) as stream:
            assert len(list(islice(stream, events))) == events
        [step] = agent.solve("?", id=events).steps
        assert (effects, "stopped at charge" in step.observation) == (["pay", "charge"], True)
