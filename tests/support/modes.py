"""Running one scenario through each of the four interfaces."""

import asyncio

MODES = ["sync", "stream", "async", "astream"]


def _drain(stream):
    with stream:
        return list(stream), stream.result


async def _adrain(stream):
    async with stream:
        return [item async for item in stream], stream.result


def _text_since_the_last_call(events):
    """A model may say something before it calls a tool. All that it says after the last call is the answer."""
    text = ""
    for event in events:
        if event.type == "text":
            text += event.text
        elif event.type == "tool_call":
            text = ""
    return text


def complete(mode, model, prompt, **options):
    if mode == "sync":
        return model.complete(prompt, **options)
    if mode == "async":
        return asyncio.run(model.acomplete(prompt, **options))
    pieces, reply = (
        _drain(model.stream(prompt, **options))
        if mode == "stream"
        else asyncio.run(_adrain(model.astream(prompt, **options)))
    )
    assert "".join(pieces) == reply.text
    return reply


def solve(mode, agent, task, **options):
    if mode == "sync":
        return agent.solve(task, **options)
    if mode == "async":
        return asyncio.run(agent.asolve(task, **options))
    events, run = (
        _drain(agent.stream(task, **options))
        if mode == "stream"
        else asyncio.run(_adrain(agent.astream(task, **options)))
    )
    assert events[-1].run is run
    if run.stop_reason == "answer":
        assert _text_since_the_last_call(events).strip() == run.text
    return run
