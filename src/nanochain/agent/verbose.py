"""What `verbose=True` prints."""

from nanochain._core.effects import StreamSteps, relay
from nanochain.agent.run import Event, Run, Step
from nanochain.errors import printable

_LINE_CHARS = 1000


def printed(steps: StreamSteps[Event, Run], agent: str | None) -> StreamSteps[Event, Run]:
    """Print a run's own steps, its notices and its ending. A sub-agent's lines begin with its name, `agent`."""

    def show(line: str) -> None:
        if agent is not None:
            line = f"[{agent}] {line}"
        print(printable(line))

    def show_event(event: Event) -> StreamSteps[Event, None]:
        if event.step is not None and event.agent == agent:
            for line in _lines_of(event.step):
                show(line)
            print()
        elif event.type == "notice":
            show(f"({event.text})")
        yield event

    run = yield from relay(steps, show_event)
    if run.stop_reason == "answer":
        show(f"Final Answer: {run.text}")
    else:
        show(run.text)
    return run


def _lines_of(step: Step) -> list[str]:
    lines = []
    for line in step.labelled():
        if len(line) >= _LINE_CHARS:
            line = f"{line[:_LINE_CHARS]} [...]"
        lines.append(line)
    if not step.thought:
        del lines[0]
    return lines
