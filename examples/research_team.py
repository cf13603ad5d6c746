"""A writer who asks a researcher for the facts. The researcher's citations, usage and events become the writer's.

OPENAI_BASE_URL=http://localhost:8080/v1 python examples/research_team.py "Write a leaflet about our warranty."
"""

import sys
from pathlib import Path

import nanochain as nc

index = nc.vectorIndex()
index.sync(Path(__file__).with_name("documents"))

researcher = nc.ReActAgent(
    system_prompt="You are a researcher. Search the documents, and report only the facts that you find there.",
    tools=index.as_tools(),
)
writer = nc.ReActAgent(
    system_prompt=(
        "You write short, plain texts for a bicycle shop. Always get the facts from the researcher first. "
        "Keep the researcher's marks, such as [1], after each fact."
    ),
    tools=[researcher.as_tool("researcher", "Finds facts in the shop's documents. Give it one question at a time.")],
    token_budget=50_000,  # for the whole team
)

task = " ".join(sys.argv[1:]) or "Write a leaflet about our warranty."
with writer.stream(task) as events:
    for event in events:
        if event.type == "tool_call":
            print(f"{event.agent or 'writer'} calls {event.call.name}: {event.call.arguments}")

run = events.result
print(f"\n{run.text}\n")
for number, passage in enumerate(run.citations, 1):
    print(f"[{number}] {passage.place}")
print(f"The team used {run.usage.total_tokens:,} tokens.")
