"""A loopback chat endpoint for benchmarks. `/MILLISECONDS/v1` delays each reply by that long.

Offered tools, it calls one at a time and then echoes their results. It makes eight calls, or N for a model named
"calls-N". Without tools it gives a 100-word summary.
"""

import asyncio
import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

CALLS = 8


@contextmanager
def running_endpoint() -> Iterator[str]:
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


def reply_to(body: dict) -> dict:
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    done = len(results)
    calls = int(body["model"].partition("calls-")[2] or CALLS)
    message = {"role": "assistant", "content": " ".join(map(str, results)) or "summary " * 100}
    finish_reason = "stop"
    if body.get("tools") and done < calls:
        finish_reason = "tool_calls"
        function = {"name": f"lookup_{done % 10}", "arguments": json.dumps({"item": "nails", "count": done})}
        call = {"id": f"call_{done}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}


def main() -> None:
    from aiohttp import web

    async def chat(request: web.Request) -> web.Response:
        body = await request.json()
        await asyncio.sleep(int(request.match_info["delay"]) / 1000)
        return web.json_response(reply_to(body))

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{delay}/v1/chat/completions", chat)
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=2048, print=None, access_log=None)


if __name__ == "__main__":
    main()
