"""One library's side of the agent benchmarks, in a process of its own: `python agent_contenders.py LIBRARY WORK URL`.

It prints its figures, by name, as one line of JSON.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time

from report import Row

os.environ.update(AGNO_TELEMETRY="false", LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1")
TASK = "Count the nails."
ANSWER = " ".join(f"nails:{n}" for n in range(8))  # The endpoint echoes the results, so each tool must have run.
PIECE_WORDS = 1500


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


def steps(library, url, runs=30):
    """CPU seconds from the start of the process to the end of its first run, and then for one request and call."""
    run, _, text = AGENTS[library](url)
    assert text(run(TASK)) == ANSWER
    first_run = time.process_time()
    assert all(text(run(TASK)) == ANSWER for _ in range(runs))
    return {"first_run": first_run, "step": (time.process_time() - first_run) / runs / 9}


def growth(library, url):
    """CPU seconds for short and long runs, and for adding few and many tools. Only nanochain is measured."""
    import nanochain as nc

    figures = {}
    for calls in (10, 100, 1000):  # The first warms the process up.
        agent = nc.ReActAgent(max_steps=calls + 1, tools=TOOLS, model=nc.ChatModel(f"calls-{calls}", base_url=url))
        started = time.process_time()
        assert len(agent.run(TASK).split()) == calls
        figures[f"{calls} steps"] = time.process_time() - started
    for count in (200, 2000):
        agent = nc.ReActAgent()
        tools = [make_tool(number) for number in range(count)]
        started = time.process_time()
        for tool in tools:
            agent.add_tool(tool)
        figures[f"{count} tools"] = time.process_time() - started
    return figures


def concurrent(library, url, runs=200):
    """Seconds for all the runs."""
    _, run, text = AGENTS[library](url)

    async def timed():
        await run(TASK)
        started = time.perf_counter()
        assert all(text(result) == ANSWER for result in await asyncio.gather(*(run(TASK) for _ in range(runs))))
        return time.perf_counter() - started

    return {"seconds": asyncio.run(timed())}


def summary(library, url):
    """Seconds for 90,000 words, in pieces of 1,500. The library's name may end in a concurrency."""
    text = "\n\n".join(f"Part {n}. " + "The quick brown fox jumps over it. " * 14 for n in range(900))
    name, _, concurrency = library.partition(" at ")
    if name == "nanochain":
        import openai  # noqa: F401 (neither side is timed on its imports)

        import nanochain as nc

        summarize, model = nc.get_recursive_summary, nc.ChatModel("m", base_url=url)
        started = time.perf_counter()
        assert summarize(text, model=model, piece_words=PIECE_WORDS)
    else:
        summarizer = tree_summarizer(url, int(concurrency or 0))
        started = time.perf_counter()
        assert summarizer.get_response("Summarise.", [text])
    return {"seconds": time.perf_counter() - started}


def tree_summarizer(url, concurrency):
    from llama_index.core import PromptHelper, Settings
    from llama_index.core.response_synthesizers import TreeSummarize
    from llama_index.llms.openai_like import OpenAILike

    slots = asyncio.Semaphore(concurrency)

    class Bounded(OpenAILike):
        async def achat(self, *arguments, **options):
            async with slots:
                return await super().achat(*arguments, **options)

    Settings.tokenizer = str.split  # It then measures pieces in words too, and downloads no table.
    model = Bounded(model="m", api_base=url, api_key="x", is_chat_model=True, context_window=100_000)
    pieces = PromptHelper(100_000, chunk_overlap_ratio=0, chunk_size_limit=PIECE_WORDS, tokenizer=str.split)
    return TreeSummarize(llm=model, prompt_helper=pieces, use_async=bool(concurrency))


def measure(libraries, work, url, peers_python, rounds=1):
    """Run each library's side in turn. Returns the medians over the rounds, as {figure: {library: value}}."""
    values = {}
    for library in [*libraries] * rounds:
        python = peers_python
        if library == "nanochain":
            python = sys.executable
        output = subprocess.check_output([python, __file__, library, work.__name__, url], text=True)
        for figure, value in json.loads(output.splitlines()[-1]).items():
            values.setdefault(figure, {}).setdefault(library, []).append(value)
    print(values, file=sys.stderr)
    return {
        figure: {library: statistics.median(each) for library, each in by_library.items()}
        for figure, by_library in values.items()
    }


def compare(work, seconds, show, peer=None):
    """A row with ours beside the named peer, or else the best. `show` writes a figure with its unit."""
    peer = peer or min(seconds.keys() - {"nanochain"}, key=seconds.get)
    ours = seconds["nanochain"]
    return Row(work, show(ours), peer=f"{peer}: {show(seconds[peer])}", speedup=seconds[peer] / ours)


if __name__ == "__main__":
    library, work, url = sys.argv[1:]
    works = {each.__name__: each for each in (steps, growth, concurrent, summary)}
    print(json.dumps(works[work](library, url)))
