"""How well and how fast a Toolbox finds tools, and how many schema tokens it saves an agent.

    python benchmarks/toolbox.py DATA

DATA/tools/toole holds ToolE (Huang et al., 2024), labelled by its authors, and DATA/openapi/specs OpenAPI documents.
For tools with parameters, add --bfcl with the `bfcl_eval/data` folder of the bfcl-eval package, which holds the
Berkeley Function Calling Leaderboard's questions (Patil et al., 2025), labelled by its authors.
"""

import argparse
import json
import statistics
import sys
import time
import warnings
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from report import Row, report

import nanochain as nc
from nanochain.text.counting import estimate_tokens

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.openai_server import OpenAIServer, call

K = 5
LARGE = 10_000
BFCL_GROUPS = [
    {"BFCL, one tool": ["simple_python", "multiple"], "BFCL, several tools": ["parallel_multiple"]},
    {"BFCL, users' own tools": ["live_multiple", "live_simple"]},
]
# Model-written and model-labelled: a request, and a tool that serves it.
REQUESTS = [
    ("Find the pets that are still available", "findPetsByStatus"),
    ("Order a pet from the store", "placeOrder"),
    ("Tell the #general channel on Slack that the build passed", "chat_postMessage"),
    ("Invite Dana to the design channel", "conversations_invite"),
    ("Remind me tomorrow to call the dentist", "reminders_add"),
    ("Put a thumbs-up reaction on that message", "reactions_add"),
    ("Generate an image of a lighthouse", "createImage"),
    ("Transcribe this audio recording", "createTranscription"),
    ("Start fine-tuning a model on my training file", "createFineTuningJob"),
    ("Get a chat completion for this conversation", "createChatCompletion"),
    ("Send a text message to +15550100", "CreateMessage"),
    ("Make a phone call to the customer", "CreateCall"),
    ("Which local phone numbers are available in Canada?", "ListAvailablePhoneNumberLocal"),
    ("Make a folder called Invoices", "post_folders"),
    ("Download file 12345", "get_files_id_content"),
    ("What is in the trash?", "get_folders_trash_items"),
    ("Skip to the next song", "skip-users-playback-to-next-track"),
    ("Make me a playlist for running", "create-playlist"),
    ("What are Adele's top tracks?", "get-an-artists-top-tracks"),
    ("Roll my site back to the previous deploy", "rollbackSiteDeploy"),
    ("Add a DNS record for www", "createDnsRecord"),
    ("Take a snapshot of my vector collection", "create_snapshot"),
    ("Insert these points into the collection", "upsert_points"),
    ("Refund the customer's payment", "post-payments-paymentPspReference-refunds"),
    ("Start a card payment of 20 euros", "post-payments"),
    ("Create a payment link for the invoice", "post-paymentLinks"),
    ("When does the museum open on Sunday?", "getMuseumHours"),
    ("Buy two tickets for the museum", "buyMuseumTickets"),
]


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def recall(queries, search):
    found = (set(search(query["query"])) for query in queries)
    return statistics.mean(len(f & set(q["tools"])) / len(q["tools"]) for f, q in zip(found, queries, strict=True))


def recall_rows(tools, query_sets):
    toolbox = nc.Toolbox(tools)
    embedder = nc.LocalEmbedder()
    vectors = embedder.embed([tool.description for tool in tools])

    def by_description(query):
        return [tools[at].name for at in np.argsort(-np.vecdot(vectors, embedder.embed([query])[0]))[:K]]

    for name, queries in query_sets.items():
        ours = recall(queries, lambda query: [tool.name for tool in toolbox.search(query, K)])
        work = f"Recall@{K} among {len(tools)} tools, {len(queries):,} requests, no chat model: {name}"
        yield Row(work, f"{ours:.3f}", peer=f"description's vector alone: {recall(queries, by_description):.3f}")


def quality(data):
    folder = data / "tools/toole"
    tools = [nc.Tool(tool["name"], tool["description"], print, {}) for tool in lines(folder / "tools.jsonl")]
    files = {"ToolE, one tool": "queries.jsonl", "ToolE, two tools": "queries_multi.jsonl"}
    yield from recall_rows(tools, {name: lines(folder / file) for name, file in files.items()})


def bfcl_quality(folder):
    """The tools that come with all the questions of a group are pooled. Of several with one name, the first counts."""
    for group in BFCL_GROUPS:
        tools, query_sets = {}, {}
        for name, kinds in group.items():
            query_sets[name] = []
            for file in (f"BFCL_v4_{kind}.json" for kind in kinds):
                for question, answer in zip(
                    lines(folder / file), lines(folder / "possible_answer" / file), strict=True
                ):
                    for tool in question["function"]:
                        schema = {"properties": tool["parameters"]["properties"]}
                        tools.setdefault(tool["name"], nc.Tool(tool["name"], tool["description"], print, schema))
                    called = {tool for made in answer["ground_truth"] for tool in made}
                    query_sets[name].append({"query": question["question"][0][-1]["content"], "tools": called})
        yield from recall_rows(list(tools.values()), query_sets)


def speed(data):
    """ToolE's tools, once for each of 51 regions and with parameters, so that no two texts are the same."""
    tools = lines(data / "tools/toole/tools.jsonl")
    schema = {"properties": {"query": {"type": "string"}, "limit": {"type": "integer"}}}
    toolbox = nc.Toolbox(
        nc.Tool(f"{tool['name']}_{n // len(tools)}", f"{tool['description']} Region {n // len(tools)}.", print, schema)
        for n, tool in enumerate(islice(cycle(tools), LARGE))
    )
    started = time.perf_counter()
    toolbox.search("hello")
    yield Row(f"First search among {LARGE:,} tools, which embeds them all", f"{time.perf_counter() - started:.0f} s")
    times = []
    for query in lines(data / "tools/toole/queries.jsonl")[:200]:
        started = time.perf_counter()
        toolbox.search(query["query"])
        times.append(1000 * (time.perf_counter() - started))
    median = statistics.median(times)
    work = f"Search among {LARGE:,} tools, median of {len(times)} new requests, embedding included"
    yield Row(work, f"{median:.1f} ms")
    yield Row("The first 20 of those, when few words are cached", f"{statistics.median(times[:20]):.1f} ms")


def tokens(data):
    """The `tools` field of the requests that a ReActAgent sends over HTTP."""
    with OpenAIServer() as server, warnings.catch_warnings():
        warnings.simplefilter("ignore", nc.NanochainWarning)
        specs = sorted((data / "openapi/specs").iterdir())
        toolbox = nc.Toolbox(tool for spec in specs for tool in nc.load_openapi_tools(spec, base_url=server.url))
        model = nc.ChatModel("benchmark", base_url=server.url)
        server.default = "Done."
        nc.ReActAgent(tools=list(toolbox), model=model).run("Hello")
        agent = nc.ReActAgent(tools=toolbox, model=model)
        for (request, _), (other, _) in zip(REQUESTS, reversed(REQUESTS), strict=True):
            server.reply(call("search_tools", query=other))
            agent.run(request)
    everything, *steps = (estimate_tokens(json.dumps(body["tools"])) for body in server.requests)
    beside = f"all {len(toolbox):,} tools: {everything:,}"
    for work, sent in ("a run's first step", steps[::2]), ("a step after the model searched for more", steps[1::2]):
        mean = statistics.mean(sent)
        work = f"Estimated schema tokens in {work}, mean of {len(sent)} requests"
        yield Row(work, f"{mean:,.0f}", peer=beside, speedup=everything / mean)
    queries = [{"query": request, "tools": [toolbox[name].name]} for request, name in REQUESTS]
    found = recall(queries, lambda query: [tool.name for tool in toolbox.search(query)])
    yield Row(f"Recall@{K} of those requests (model-labelled)", f"{found:.2f}")


def main():
    parts = {part.__name__: part for part in (quality, speed, tokens)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="unused: the baselines are computed here")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--bfcl", type=Path)
    options = parser.parse_args()
    rows = [row for name in options.only for row in parts[name](options.data)]
    if options.bfcl:
        rows += bfcl_quality(options.bfcl)
    report(rows)


if __name__ == "__main__":
    main()
