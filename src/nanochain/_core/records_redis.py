"""Versioned records in Redis, one hash each. It needs no module, so Valkey works too."""

import os
from typing import Any

from nanochain._core.address import Address
from nanochain.errors import StoreError, needs_extra

with needs_extra("redis", "A Redis store"):
    from redis import Redis, RedisError
    from redis.backoff import NoBackoff
    from redis.retry import Retry

CONNECT_SECONDS = 5
REPLY_SECONDS = 60

_PREFIX = "nanochain:records:v1:"
_CHECK_VERSION = "if (redis.call('HGET', KEYS[1], 'version') or '') ~= ARGV[1] then return 0 end "
_SWAP = _CHECK_VERSION + "redis.call('HSET', KEYS[1], 'value', ARGV[2], 'version', ARGV[3]) return 1"
_DELETE = _CHECK_VERSION + "return redis.call('DEL', KEYS[1])"


class RedisBackend:
    """A script compares and writes, since Redis runs nothing else in the middle of one."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._clients: dict[int, Any] = {}  # By process id: a forked child must not use its parent's pool.

    def read(self, key: str) -> tuple[str, str] | None:
        value, version = self._execute("HMGET", _PREFIX + key, "value", "version")
        if version is None:
            return None
        return value, version

    def swap(self, key: str, expected: str | None, value: str, version: str) -> bool:
        return bool(self._execute("EVAL", _SWAP, 1, _PREFIX + key, expected or "", value, version))

    def delete(self, key: str, expected: str) -> bool:
        return bool(self._execute("EVAL", _DELETE, 1, _PREFIX + key, expected))

    def keys(self, prefix: str) -> list[str]:
        found: set[str] = set()  # A scan may give a key twice.
        cursor = 0
        while True:
            cursor, keys = self._execute("SCAN", cursor, "MATCH", f"{_PREFIX}{prefix}*", "COUNT", 1000)
            found.update(key.removeprefix(_PREFIX) for key in keys)
            if cursor == 0:
                return sorted(found)

    def _execute(self, *command: object) -> Any:
        try:
            return self._client().execute_command(*command)
        except (RedisError, ValueError, TypeError) as error:  # The last two come from a bad option in the URL.
            reason = self._address.secrets.redact(str(error)).rstrip(".")
            raise StoreError(
                f"Cannot use the store at {self._address.shown}: {reason}. "
                "Check that Redis is running there with memory to spare, and the URL's user and password."
            ) from None  # The driver's own error may quote the password.

    def _client(self) -> Any:
        process = os.getpid()
        if process not in self._clients:
            self._clients[process] = Redis.from_url(
                self._address.url,
                decode_responses=True,
                socket_connect_timeout=CONNECT_SECONDS,
                socket_timeout=REPLY_SECONDS,
                max_connections=1024,  # The default pool refuses a burst of threads.
                retry=Retry(NoBackoff(), 0),  # A write whose reply was lost may have been applied.
            )
        return self._clients[process]
