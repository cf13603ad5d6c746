"""One library's side of agent_overhead.py, in a process of its own: `python agent_contenders.py LIBRARY WORK URL`."""

import asyncio
import os
import sys
import time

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


def first_run(library, url):
    """CPU seconds from the start of the process."""
    run, _, text = AGENTS[library](url)
    assert text(run(TASK)) == ANSWER
    return time.process_time()


def step(library, url, runs=30):
    """CPU seconds for one request and its tool call."""
    run, _, text = AGENTS[library](url)
    run(TASK)
    started = time.process_time()
    assert all(text(run(TASK)) == ANSWER for _ in range(runs))
    return (time.process_time() - started) / runs / 9


def concurrent(library, url, runs=200):
    """Seconds for all the runs."""
    _, run, text = AGENTS[library](url)

    async def timed():
        await run(TASK)
        started = time.perf_counter()
        assert all(text(result) == ANSWER for result in await asyncio.gather(*(run(TASK) for _ in range(runs))))
        return time.perf_counter() - started

    return asyncio.run(timed())


def summary(library, url):
    """Seconds for 300,000 words, in pieces of 1,500. The library's name may end in a concurrency."""
    text = "\n\n".join(f"Part {n}. " + "The quick brown fox jumps over it. " * 14 for n in range(3000))
    name, _, concurrency = library.partition(" at ")
    if name == "nanochain":
        import openai  # noqa: F401 (neither side is timed on its imports)

        import nanochain as nc

        summarize, model = nc.get_recursive_summary, nc.ChatModel("m", base_url=url)
        options = {"concurrency": int(concurrency)} if concurrency else {}
        started = time.perf_counter()
        assert summarize(text, model=model, piece_words=PIECE_WORDS, **options)
    else:
        summarizer = tree_summarizer(url, int(concurrency or 0))
        started = time.perf_counter()
        assert summarizer.get_response("Summarise.", [text])
    return time.perf_counter() - started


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


if __name__ == "__main__":
    library, work, url = sys.argv[1:]
    print({"first_run": first_run, "step": step, "concurrent": concurrent, "summary": summary}[work](library, url))
