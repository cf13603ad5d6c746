"""Recorded replies in a SQLite file, found by hashes of the request and the server. No prompt or key is stored.

A row's key is the request's hash, a space and the server's hash. Its reply is JSON, whose "version" is 2.
Older rows have no version, and their hashes cover neither headers nor a wrapped model. The oldest have no server.
"""

import hashlib
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

from nanochain._core.secrets import names_a_credential
from nanochain._core.sqlite import DamagedDatabaseError, Database, ForeignDatabaseError, Schema
from nanochain.errors import ContextOverflowError, ModelError, StoreError, ToolsRefusedError, warn
from nanochain.messages import Message, Reply, Request, ToolSpec, Usage
from nanochain.models.providers.base import Identity
from nanochain.models.providers.vendors import FINISHED

_SCHEMA = Schema(
    "reply cache",
    ["CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)"],
    wal=False,  # Recordings are copied and committed, so each is one file.
    pragmas=["synchronous = NORMAL"],
)
_ROW_VERSION = 2
_TOKEN_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cache_write_tokens")
_DATE_SENTENCE = re.compile(r"Today is [^\s,]+, \d{4}-\d\d-\d\d\.")
# Callers change course after these, so a replay needs them too. A live run asks again.
_RECORDED_ERRORS: dict[str, type[ModelError]] = {
    "ContextOverflowError": ContextOverflowError,
    "ToolsRefusedError": ToolsRefusedError,
}


def todays_date() -> str:
    """The sentence that tells a model the date. A prompt that holds it still replays on another day."""
    return f"Today is {date.today():%A, %Y-%m-%d}."


class CacheKey:
    """The keys under which the reply to one request is stored and sought.

    Attributes:
        exact: Covers all that the model is sent, and by which way.
        any_day: The same, without today's date. Only a replay looks here.
        to_write: Those two, and one more without the headers that hold credentials, which a replay need not have.
        old: What earlier releases used. It does not say which headers or wrapped model gave the reply, so only a
            replay looks here.
        may_use_any_server: Whether a replay may take another server's reply, as the caller chose no server.
    """

    def __init__(self, request: Request, identity: Identity) -> None:
        text = _request_text(request)
        undated = _DATE_SENTENCE.sub("Today.", text)
        public_headers = {name: value for name, value in identity.headers.items() if not names_a_credential(name)}

        def key(text: str, headers: dict[str, str]) -> str:
            if headers or identity.wrapped:
                text += json.dumps([headers, identity.wrapped], sort_keys=True, default=str)
            return f"{_hash(text)} {_hash(identity.server)[:16]}"

        self.exact = key(text, identity.headers)
        self.any_day = key(f"replay {undated}", identity.headers)
        self.old = f"{_hash(text)} {_hash(identity.server.partition(' ')[0])[:16]}"
        self.may_use_any_server = not identity.is_chosen
        self.to_write = [self.exact]
        if undated != text or public_headers != identity.headers:
            self.to_write += [self.any_day, key(f"replay {undated}", public_headers)]


def _request_text(request: Request) -> str:
    """All that decides a reply. Call ids differ from run to run, so they do not count."""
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
    return json.dumps(content, sort_keys=True, default=str)


def _as_declared(tool: ToolSpec) -> dict[str, object]:
    """A tool with its own schema. The form that providers are offered may change, and recordings must outlast it."""
    definition = tool.definition()
    if definition.get("strict"):
        return definition
    return {**definition, "parameters": tool.parameters}


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class ReplyCache:
    """A file of replies, which threads and processes may share. If the disk fails, it warns and calls go on.

    Args:
        path: The file, or a folder to hold `replies.sqlite`.
        replay: Whether only recorded replies may be given.
    """

    def __init__(self, path: str | Path, replay: bool) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.is_dir():
            self.path /= "replies.sqlite"
        self.replay = replay
        self._database = Database(self.path, _SCHEMA)
        self._has_warned = False

    def __reduce__(self) -> tuple[type, tuple[Path, bool]]:
        return ReplyCache, (self.path, self.replay)  # A copy opens its own connection.

    def look_up(self, key: CacheKey, request: Request) -> tuple[Reply | None, bool]:
        """The recorded reply, marked as cached and free, and whether a fallback gave it in the model's place.

        Raises:
            ModelError: This is a replay, and the request has no recording or met an error when it was recorded.
            StoreError: The file is not a reply cache that this release can read.
        """
        data = None
        try:
            data = self._find(key)
        except StoreError as error:
            if self.replay or not isinstance(error.__cause__, sqlite3.OperationalError | OSError):
                raise
            self._warn_once(error)
        if data and data["finish_reason"].lower() in FINISHED:
            usage = Usage(**{**data["usage"], "cost": 0.0})
            message = Message.from_dict(data["message"])
            reply = Reply(message, usage, data["finish_reason"], model=data.get("model") or request.model, cached=True)
            return reply, data.get("by_fallback", False)
        if not self.replay:
            return None, False
        if data and data["finish_reason"] in _RECORDED_ERRORS:
            failure = _RECORDED_ERRORS[data["finish_reason"]](data["message"]["content"])
        else:
            failure = ModelError(
                f"The cache {self.path} has no reply to this request, which ends "
                f"{request.messages[-1].content[-80:]!r}. Run once without replay=True to record it."
            )
        failure.usage = Usage()
        raise failure

    def record(self, key: CacheKey, outcome: Reply | ModelError, by_fallback: bool = False) -> None:
        """Record a reply, or one of the errors that a replay needs."""
        if isinstance(outcome, ModelError):
            outcome = Reply(Message("assistant", str(outcome)), finish_reason=type(outcome).__name__)
        data = {
            "version": _ROW_VERSION,
            "message": outcome.message.to_dict(),
            "usage": {name: getattr(outcome.usage, name) for name in _TOKEN_COUNTS},
            "finish_reason": outcome.finish_reason,
            "model": outcome.model,
            "by_fallback": by_fallback,
        }
        self._write("INSERT OR REPLACE INTO replies VALUES (?, ?)", [(each, json.dumps(data)) for each in key.to_write])

    def forget(self, key: CacheKey) -> None:
        """Drop a useless reply, so that a rerun asks again."""
        if not self.replay:
            keys = [*key.to_write, key.exact.split()[0]]
            self._write("DELETE FROM replies WHERE key = ?", [(each,) for each in keys])

    def _find(self, key: CacheKey) -> Any:
        if not self.path.exists():
            return None
        any_server = self.replay and key.may_use_any_server
        with self._transaction() as database:
            found = _row(database, key.exact, any_server)
            if found is None and self.replay:
                found = _row(database, key.any_day, any_server)
            if found is None and self.replay:
                found = _row(database, key.old, any_server)
                if found and "version" in found:  # It is the reply of a model without these headers.
                    return None
        return found

    def _write(self, statement: str, rows: list[Any]) -> None:
        try:
            with self._transaction(write=True) as database:
                database.executemany(statement, rows)
        except StoreError as error:
            self._warn_once(error)

    def _warn_once(self, error: StoreError) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(f"Replies are not being cached, so a rerun will pay for them again. {error}")

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._database.transaction(write) as connection:
                yield connection
        except (DamagedDatabaseError, ForeignDatabaseError) as error:
            raise StoreError(f"{self.path} is not a reply cache, or is damaged. Give cache= another path.") from error


def _row(database: sqlite3.Connection, key: str, any_server: bool) -> Any:
    """The row's data. With `any_server`, another server's will do, if it is the only one and this one has no rows."""
    request_hash, server_hash = key.split()
    query = "SELECT key, reply FROM replies WHERE key BETWEEN ? AND ?"
    rows = dict(database.execute(query, [request_hash, f"{request_hash}~"]))
    found = rows.get(key) or rows.get(request_hash)
    if found is None and any_server and len(rows) == 1:
        query = "SELECT 1 FROM replies WHERE key LIKE ?"
        if database.execute(query, [f"% {server_hash}"]).fetchone() is None:
            [found] = rows.values()
    return found and json.loads(found)
