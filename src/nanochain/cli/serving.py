"""A folder's tools for `nanochain serve`, which follow the folder as it changes."""

import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import nanochain as nc
from nanochain.answer.unread import describe_failed
from nanochain.errors import NanochainError, ToolError

IDLE_FACTOR = 10  # Looking for changes takes at most a tenth of the time.


class FolderTools:
    """Syncs a folder before a tool is called, so that a client never reads what has since been changed.

    Args:
        index: The folder's index.
        root: The folder.
        options: The options for `sync`.
    """

    def __init__(self, index: nc.vectorIndex, root: Path, options: dict[str, Any]) -> None:
        self._index = index
        self._root = root
        self._options = options
        self._lock = threading.Lock()
        self._next_sync = 0.0
        self._failures: list[str] = []

    def start(self) -> list[nc.Tool]:
        """Begin the first sync and return the tools at once, since a client gives up on a server that starts slowly."""
        threading.Thread(target=self._first_sync, daemon=True).start()
        return [
            nc.Tool(tool.name, tool.description, partial(self._call, tool), tool.parameters, read_only=True)
            for tool in self._index.as_tools()
        ]

    def _first_sync(self) -> None:
        with suppress(NanochainError):  # The first call tries again, and gives the client the error.
            self._sync()

    def _call(self, tool: nc.Tool, /, **arguments: Any) -> object:
        try:
            self._sync()
        except NanochainError as error:
            raise ToolError(str(error)) from None
        result = tool.call(**arguments)
        if tool.name == "list_documents" and self._failures:  # A client does not show the server's warnings.
            return "\n".join([str(result), "", "Not searchable:", *self._failures])
        return result

    def _sync(self) -> None:
        with self._lock:
            started = time.monotonic()
            if started < self._next_sync:
                return
            report = self._index.sync(self._root, lazy="auto", **self._options)
            self._failures = describe_failed(report)
            if not report.added and not report.changed:
                self._next_sync = started + IDLE_FACTOR * (time.monotonic() - started)
