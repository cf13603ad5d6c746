"""Calling a tool's function from sync or async code, whether it is plain, async or a generator."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from nanochain._core.threads import in_daemon_thread, in_thread, run_coroutine


def run_function(function: Callable[[], Any], timeout: float | None) -> Any:
    """Return the function's result, or the list of what it yields. Raises TimeoutError after `timeout` seconds."""
    if timeout is None:
        result = _call(function)
    else:
        result = in_daemon_thread(partial(_call, function)).result(timeout)
    if _is_pending(result):
        return run_coroutine(_finish(result, timeout))
    return result


async def arun_function(function: Callable[[], Any], timeout: float | None) -> Any:
    """The async form of `run_function`. A sync function runs in a thread."""
    async with asyncio.timeout(timeout):
        if inspect.iscoroutinefunction(function):
            return await function()
        result = await in_thread(partial(_call, function))
        if _is_pending(result):
            return await _finish(result)
        return result


def _call(function: Callable[[], Any]) -> Any:
    result = function()
    if inspect.isgenerator(result):  # It has done nothing until it is read.
        return list(result)
    return result


def _is_pending(result: Any) -> bool:
    return inspect.isawaitable(result) or inspect.isasyncgen(result)


async def _finish(result: Any, timeout: float | None = None) -> Any:
    async with asyncio.timeout(timeout):
        if inspect.isasyncgen(result):
            return [item async for item in result]
        return await result
