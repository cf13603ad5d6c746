"""Many runs at once, and a long summary, beside the peers against a slow endpoint. It needs no data."""

import argparse

from agent_contenders import AGENTS, compare, concurrent, measure, summary
from endpoint import running_endpoint
from report import report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--peers", required=True, help="a Python with peers/agents.txt installed")
    peers = parser.parse_args().peers

    with running_endpoint() as url:
        runs = measure(AGENTS, concurrent, f"{url}/100/v1", peers)["seconds"]
        summaries = measure(["nanochain", "LlamaIndex", "LlamaIndex at 8"], summary, f"{url}/500/v1", peers)["seconds"]

    report(
        [
            compare(
                "Agent: 200 async runs at once, 100 ms a reply", runs, lambda seconds: f"{200 / seconds:.0f} runs/s"
            ),
            compare("Summary of 90,000 words, 500 ms a reply", summaries, "{:.2f} s".format, "LlamaIndex"),
            compare("The same, both 8 requests at a time", summaries, "{:.2f} s".format, "LlamaIndex at 8"),
        ]
    )


if __name__ == "__main__":
    main()
