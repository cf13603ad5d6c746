"""An agent's step, a saved step and many runs at once, beside the peers and through the openai client.

It needs no data. Each library's side runs in a process of its own: `python agent.py --side LIBRARY WORK URL`.
"""

import argparse
import asyncio
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time

from report import Row, report

os.environ.update(AGNO_TELEMETRY="false", LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1")
TASK = "Count the nails."
ANSWER = " ".join(f"nails:{n}" for n in range(8))  # The endpoint echoes the results, so each tool must have run.


def make_tool(number):
    def lookup(item: str, count: int, warehouse: str = "main") -> str:
        """Look up an item's stock.

        Args:
            item: The item's name.
            count: How many are wanted.
            warehouse: Where to look.
        """
        return f"{item}:{count}"

    lookup.__name__ = lookup.__qualname__ = f"lookup_{number}"
    return lookup


TOOLS = [make_tool(number) for number in range(10)]


# Each gives a sync run, an async run, and a function from their result to the answer's text.
def nanochain_agent(url):
    import nanochain as nc

    agent = nc.ReActAgent(tools=TOOLS, model=nc.ChatModel("m", base_url=url))
    return agent.run, agent.arun, str


def agno_agent(url):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    agent = Agent(model=OpenAIChat(id="m", base_url=url, api_key="x"), tools=TOOLS, telemetry=False)
    return agent.run, agent.arun, lambda result: result.content


def openai_agent(url):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="x"))
    agent = Agent(name="counter", model=model, tools=[function_tool(tool) for tool in TOOLS])
    return lambda task: Runner.run_sync(agent, task), lambda task: Runner.run(agent, task), lambda r: r.final_output


def langchain_agent(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="m", base_url=url, api_key="x"), TOOLS)
    return (
        lambda task: agent.invoke({"messages": [("user", task)]}),
        lambda task: agent.ainvoke({"messages": [("user", task)]}),
        lambda result: result["messages"][-1].content,
    )


def pydantic_agent(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="x")), tools=TOOLS)
    return agent.run_sync, agent.run, lambda result: result.output


AGENTS = {
    "nanochain": nanochain_agent,
    "Agno": agno_agent,
    "OpenAI Agents SDK": openai_agent,
    "LangChain": langchain_agent,
    "pydantic-ai": pydantic_agent,
}


def step(library, url, runs=30):
    """CPU seconds for one request and its call."""
    run, _, text = AGENTS[library](url)
    assert text(run(TASK)) == ANSWER
    started = time.process_time()
    assert all(text(run(TASK)) == ANSWER for _ in range(runs))
    return (time.process_time() - started) / runs / 9


def saved_step(library, url, runs=30):
    """Seconds on the clock, so that waits for the disk count, for a step that is saved in SQLite."""
    with tempfile.TemporaryDirectory() as folder:
        if library == "nanochain":
            import nanochain as nc

            agent = nc.ReActAgent(tools=TOOLS, model=nc.ChatModel("m", base_url=url), store=folder)

            def run(run_id):
                return agent.run(TASK, id=run_id)
        else:
            from langchain.agents import create_agent
            from langchain_openai import ChatOpenAI
            from langgraph.checkpoint.sqlite import SqliteSaver

            saver = SqliteSaver(sqlite3.connect(f"{folder}/runs.sqlite", check_same_thread=False))
            graph = create_agent(ChatOpenAI(model="m", base_url=url, api_key="x"), TOOLS, checkpointer=saver)

            def run(run_id):
                result = graph.invoke({"messages": [("user", TASK)]}, {"configurable": {"thread_id": run_id}})
                return result["messages"][-1].content

        assert run("warm") == ANSWER
        started = time.perf_counter()
        assert all(run(f"job-{number}") == ANSWER for number in range(runs))
        return (time.perf_counter() - started) / runs / 9


def concurrent(library, url, runs=200):
    """Seconds for all the runs."""
    _, run, text = AGENTS[library](url)

    async def timed():
        await run(TASK)
        started = time.perf_counter()
        assert all(text(result) == ANSWER for result in await asyncio.gather(*(run(TASK) for _ in range(runs))))
        return time.perf_counter() - started

    return asyncio.run(timed())


def compare(title, work, peers, url, peers_python, show, rounds=3):
    """A row with our median beside the best peer's. `show` writes a figure with its unit."""
    figures = {library: [] for library in ["nanochain", *peers]}
    for library in [*figures] * rounds:
        python = sys.executable if library == "nanochain" else peers_python
        output = subprocess.check_output([python, __file__, "--side", library, work.__name__, url], text=True)
        figures[library].append(float(output.splitlines()[-1]))
    print(figures, file=sys.stderr)
    seconds = {library: statistics.median(each) for library, each in figures.items()}
    ours, best = seconds["nanochain"], min(peers, key=seconds.get)
    return Row(title, show(ours), peer=f"{best}: {show(seconds[best])}", speedup=seconds[best] / ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--peers", help="a Python with peers/agents.txt installed")
    parser.add_argument("--side", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        library, work, url = arguments.side
        print({each.__name__: each for each in (step, saved_step, concurrent)}[work](library, url))
        return
    if not arguments.peers:
        parser.error("--peers is required")

    from endpoint import running_endpoint

    def milliseconds(seconds):
        return f"{seconds * 1000:.2f} ms"

    def rate(seconds):
        return f"{200 / seconds:.0f} runs/s"

    peers, python = list(AGENTS)[1:], arguments.peers
    with running_endpoint() as url:
        quick, slow = f"{url}/0/v1", f"{url}/100/v1"
        rows = [
            compare("Agent: CPU for a step, 10 tools", step, peers, quick, python, milliseconds),
            compare("Agent: a step saved in SQLite", saved_step, ["LangGraph"], quick, python, milliseconds),
            compare("Agent: 200 async runs at once, 100 ms a reply", concurrent, peers, slow, python, rate, rounds=1),
        ]
    report(rows)


if __name__ == "__main__":
    main()
