"""Recorded replies in a SQLite file, found by a hash of the request. Neither prompts nor keys are stored."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from nanochain.errors import StoreError
from nanochain.messages import Message, Reply, Request, Usage
from nanochain.models.providers.wire import Json

FORMAT_VERSION = 1


def cache_key(request: Request, settings: Json) -> str:
    """Call ids differ from run to run, and a recording must replay without its server, so neither counts."""
    messages = [
        [each.role, each.content, [[call.name, call.arguments] for call in each.tool_calls]]
        for each in request.messages
    ]
    tools = [tool.definition() for tool in request.tools]
    content = [settings, messages, tools, request.output_schema, list(request.stop)]
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


class ReplyCache:
    def __init__(self, path: str | Path) -> None:
        path = Path(path).expanduser().resolve()
        self.path = path / "replies.sqlite" if path.is_dir() else path

    def get(self, key: str) -> Reply | None:
        if not self.path.exists():
            return None
        with self._open() as database:
            row = database.execute("SELECT reply FROM replies WHERE key = ?", [key]).fetchone()
        if row is None:
            return None
        data = json.loads(row[0])
        return Reply(Message.from_dict(data["message"]), Usage(**data["usage"]), data["finish_reason"])

    def put(self, key: str, reply: Reply) -> None:
        data = {
            "message": reply.message.to_dict(),
            "usage": asdict(reply.usage),
            "finish_reason": reply.finish_reason,
        }
        with self._open() as database:
            database.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", [key, json.dumps(data)])

    def drop(self, key: str) -> None:
        with self._open() as database:
            database.execute("DELETE FROM replies WHERE key = ?", [key])

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as database:
                version = database.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise StoreError(f"{self.path} is from a newer nanochain (format {version}). Upgrade to use it.")
                if version == 0:
                    database.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)")
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot use {self.path} as a reply cache: {error}. Give cache= another path.") from error
