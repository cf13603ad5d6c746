"""Recorded replies in a SQLite file, found by hashes of the request and the server. No prompt or key is stored.

A row's key is the request's hash, a space and the server's hash. Rows from release 1.0 have only the first.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import NamedTuple

from nanochain._core.sqlite import DamagedDatabaseError, Database, ForeignDatabaseError, Schema
from nanochain.errors import StoreError
from nanochain.messages import Message, Reply, Request, ToolSpec, Usage

_SCHEMA = Schema(
    "reply cache",
    ["CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)"],
    wal=False,  # Recordings are copied and committed, so each is one file.
    pragmas=["synchronous = NORMAL"],
)
_TOKEN_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cache_write_tokens")


def todays_date() -> str:
    """The sentence that tells a model the date. A prompt that holds it still replays on another day."""
    return f"Today is {date.today():%A, %Y-%m-%d}."


def cache_key(request: Request, server: str) -> str:
    """The key of a request to one server. Call ids differ from run to run, so they do not count."""
    messages = []
    for message in request.messages:
        calls = [[call.name, call.arguments] for call in message.tool_calls]
        entry: list[object] = [message.role, message.content, calls]
        for attachment in message.attachments:
            entry.append([attachment.url, attachment.name, attachment.detail, attachment.offset])
        messages.append(entry)
    settings = {"model": request.model, **request.settings}
    tools = [_as_declared(tool) for tool in request.tools]
    content = [settings, messages, tools, request.output_schema, list(request.stop)]
    return f"{_hash(json.dumps(content, sort_keys=True, default=str))} {_hash(server)[:16]}"


def _as_declared(tool: ToolSpec) -> dict[str, object]:
    """A tool with its own schema. The form that providers are offered may change, and recordings must outlast it."""
    definition = tool.definition()
    if definition.get("strict"):
        return definition
    return {**definition, "parameters": tool.parameters}


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Recording(NamedTuple):
    """A recorded reply, and whether a fallback gave it in place of the model that was asked."""

    reply: Reply
    by_fallback: bool = False


class ReplyCache:
    """A file of replies, which threads and processes may share.

    Args:
        path: The file, or a folder to hold `replies.sqlite`.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.is_dir():
            self.path /= "replies.sqlite"
        self._database = Database(self.path, _SCHEMA)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return ReplyCache, (self.path,)  # A copy opens its own connection.

    def get(self, key: str, *, any_server: bool = False) -> Recording | None:
        """The recording, whose reply is marked as cached and free, or None.

        Args:
            key: What `cache_key` gave.
            any_server: Accept another server's reply, if it is the only one and this server recorded nothing.
        """
        if not self.path.exists():
            return None
        request_hash, server_hash = key.split()
        with self._transaction() as database:
            query = "SELECT key, reply FROM replies WHERE key BETWEEN ? AND ?"
            rows = dict(database.execute(query, [request_hash, f"{request_hash}~"]))
            found = rows.get(key) or rows.get(request_hash)
            if found is None and any_server and len(rows) == 1:
                query = "SELECT 1 FROM replies WHERE key LIKE ?"
                if database.execute(query, [f"% {server_hash}"]).fetchone() is None:
                    [found] = rows.values()
        if found is None:
            return None
        data = json.loads(found)
        usage = Usage(**{**data["usage"], "cost": 0.0})
        message = Message.from_dict(data["message"])
        reply = Reply(message, usage, data["finish_reason"], model=data.get("model", ""), cached=True)
        return Recording(reply, data.get("by_fallback", False))

    def put(self, key: str, recording: Recording) -> None:
        """Record a reply."""
        reply = recording.reply
        data = {
            "message": reply.message.to_dict(),
            "usage": {name: getattr(reply.usage, name) for name in _TOKEN_COUNTS},
            "finish_reason": reply.finish_reason,
            "model": reply.model,
            "by_fallback": recording.by_fallback,
        }
        with self._transaction(write=True) as database:
            database.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", [key, json.dumps(data)])

    def drop(self, key: str) -> None:
        """Forget a reply."""
        with self._transaction(write=True) as database:
            database.execute("DELETE FROM replies WHERE key IN (?, ?)", [key, key.split()[0]])

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._database.transaction(write) as connection:
                yield connection
        except (DamagedDatabaseError, ForeignDatabaseError) as error:
            raise StoreError(f"{self.path} is not a reply cache, or is damaged. Give cache= another path.") from error
