"""A loopback Slack: the Web API methods that a quest calls, and a Socket Mode socket."""

import asyncio
from collections import defaultdict, deque
from itertools import count

from aiohttp import web
from aiohttp.test_utils import TestServer

BOT_TOKEN, APP_TOKEN, CHANNEL = "xoxb-test", "xapp-test", "C1"


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.002)


class FakeSlack:
    def __init__(self):
        self.calls = defaultdict(list)  # The arguments of each accepted call, by method.
        self.refusals = defaultdict(deque)  # By method: an error code, or a whole response.
        self.lost_replies = deque()  # For each coming post: None, or what to answer although it was taken.
        self.acks, self.sockets = {}, []
        self._numbers = count(1)
        app = web.Application()
        app.add_routes([web.route("*", "/api/{method}", self._api), web.get("/socket", self._socket)])
        self.server = TestServer(app, host="127.0.0.1")

    @property
    def url(self):
        return str(self.server.make_url("/api/"))

    @property
    def posts(self):
        return self.calls["chat.postMessage"]

    @property
    def whispers(self):
        return self.calls["chat.postEphemeral"]

    def texts(self, thread):
        return [post["text"] for post in self.posts if post["thread_ts"] == thread]

    def reactions(self, ts):
        added, removed = (
            {each["name"] for each in self.calls[f"reactions.{change}"] if each["timestamp"] == ts}
            for change in ("add", "remove")
        )
        return added - removed

    async def _api(self, request):
        method = request.match_info["method"]
        body = await request.json() if request.content_type == "application/json" else await request.post()
        arguments = {**request.query, **body}
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        refusal = self.refusals[method].popleft() if self.refusals[method] else None
        if f"Bearer {token}" != request.headers.get("Authorization"):
            refusal = "invalid_auth"
        for block in arguments.get("blocks", ()):
            if block["type"] == "section" and not 1 <= len(block["text"]["text"]) <= 3000:
                refusal = "invalid_blocks"
        if refusal is not None:
            return web.json_response({"ok": False, "error": refusal}) if isinstance(refusal, str) else refusal
        self.calls[method].append(arguments)
        if method == "chat.postMessage" and self.lost_replies and (lost := self.lost_replies.popleft()) is not None:
            return lost
        if method == "conversations.replies":
            return web.json_response(self._page_of_thread(arguments["ts"], int(arguments.get("cursor", 0))))
        replies = {
            "auth.test": {"url": "https://team.example/", "user_id": "UBOT", "bot_id": "B1", "team_id": "T1"},
            "apps.connections.open": {"url": str(self.server.make_url("/socket").with_scheme("ws"))},
            "users.info": {"user": {"profile": {"display_name": f"name of {arguments.get('user')}"}}},
        }
        return web.json_response({"ok": True, **replies.get(method, {})})

    def _page_of_thread(self, thread, start):
        messages = [{"text": "play"}, *(post for post in self.posts if post["thread_ts"] == thread)]
        more = {"has_more": start + 2 < len(messages), "response_metadata": {"next_cursor": str(start + 2)}}
        return {"ok": True, "messages": messages[start : start + 2], **more}

    async def _socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets.append(socket)
        async for message in socket:
            self.acks[message.json()["envelope_id"]] = message.json().get("payload")
        return socket

    async def _deliver(self, kind, payload):
        envelope = f"envelope-{next(self._numbers)}"
        await self.sockets[-1].send_json({"type": kind, "envelope_id": envelope, "payload": payload})
        await until(lambda: envelope in self.acks)
        return self.acks[envelope]

    async def write(self, user, text, thread=None, *, channel=CHANNEL, ts=None, **fields):
        """Deliver a user's message as Slack does, and wait for its acknowledgement. Gives its ts."""
        ts = ts or f"1700000000.{next(self._numbers):06}"
        event = {"user": user, "text": text, "channel": channel, "ts": ts, **fields}
        event |= {"thread_ts": thread} if thread else {}
        for kind in ["message", "app_mention"] if "<@UBOT>" in text else ["message"]:
            callback = {"type": "event_callback", "team_id": "T1", "event_id": f"Ev-{kind}-{ts}"}
            await self._deliver("events_api", callback | {"event": event | {"type": kind}})
        return ts

    async def command(self, user, name, text):
        command = {"command": name, "text": text, "user_id": user, "team_id": "T1", "channel_id": CHANNEL}
        return (await self._deliver("slash_commands", command))["text"]
