"""Versioned records in Redis, one hash each. It needs no module, so Valkey works too."""

import os
from collections.abc import Sequence
from typing import Any

from nanochain._core.address import CONNECT_SECONDS, Address
from nanochain._core.records import WAIT_SECONDS, Row, Write
from nanochain.errors import needs_extra

with needs_extra("redis", "A Redis store"):
    from redis import Redis, RedisError
    from redis.backoff import NoBackoff
    from redis.retry import Retry

_ADVICE = "Check that Redis is running there with memory to spare, and the URL's user and password."
_PREFIX = "nanochain:records:v1:"

_READ = """
local rows = {}
for at, key in ipairs(KEYS) do rows[at] = redis.call('HMGET', key, 'value', 'version') end
return rows
"""
# KEYS: the record, then the rows to drop, then the row to add if ARGV[4] holds its value.
_WRITE = """
local expected, value, version, added = unpack(ARGV)
if (redis.call('HGET', KEYS[1], 'version') or '') ~= expected then return 0 end
if version == '' then
    redis.call('DEL', KEYS[1])
else
    redis.call('HSET', KEYS[1], 'value', value, 'version', version)
end
for at = 2, #KEYS do redis.call('DEL', KEYS[at]) end
if added ~= '' then redis.call('HSET', KEYS[#KEYS], 'value', added, 'version', '') end
return 1
"""


class RedisBackend:
    """A script compares and writes, since Redis runs nothing else in the middle of one."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._clients: dict[int, Any] = {}  # By process id: a forked child must not use its parent's pool.

    def read(self, keys: Sequence[str]) -> dict[str, Row]:
        rows = self._evaluate(_READ, keys)
        return {key: (value, version) for key, (value, version) in zip(keys, rows, strict=True) if value}

    def write(self, write: Write) -> bool:
        keys, added = [write.key, *write.dropped], ""
        if write.added is not None:
            added_key, added = write.added
            keys.append(added_key)
        return bool(self._evaluate(_WRITE, keys, write.expected or "", *(write.row or ("", "")), added))

    def keys(self, prefix: str) -> list[str]:
        found: set[str] = set()  # A scan may give a key twice.
        cursor = 0
        while True:
            cursor, keys = self._execute("SCAN", cursor, "MATCH", f"{_PREFIX}{prefix}*", "COUNT", 1000)
            found.update(key.removeprefix(_PREFIX) for key in keys)
            if cursor == 0:
                return sorted(found)

    def _evaluate(self, script: str, keys: Sequence[str], *arguments: str) -> Any:
        return self._execute("EVAL", script, len(keys), *(_PREFIX + key for key in keys), *arguments)

    def _execute(self, *command: object) -> Any:
        try:
            return self._client().execute_command(*command)
        except (RedisError, ValueError, TypeError) as error:  # The last two come from a bad option in the URL.
            failure = self._address.failure(error, _ADVICE)
        raise failure

    def _client(self) -> Any:
        process = os.getpid()
        if process not in self._clients:
            self._clients[process] = Redis.from_url(
                self._address.url,
                decode_responses=True,
                socket_connect_timeout=CONNECT_SECONDS,
                socket_timeout=WAIT_SECONDS,
                max_connections=1024,  # The default pool refuses a burst of threads.
                retry=Retry(NoBackoff(), 0),  # A write whose reply was lost may have been applied.
            )
        return self._clients[process]
