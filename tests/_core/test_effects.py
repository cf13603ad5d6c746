import asyncio
import threading

import pytest

from nanochain._core.effects import AsyncStream, Stream, Wait, call, overlap, run_async, run_sync
from nanochain._core.threads import in_threads


def counting(log):
    try:
        yield 1
        yield 2
    finally:
        yield Wait(lambda: log.append("cleaned up"))


def test_a_closed_stream_may_wait_while_it_cleans_up():
    log = []
    with Stream(counting(log)) as stream:
        assert next(stream) == 1

    async def read():
        async with AsyncStream(counting(log)) as stream:
            assert await anext(stream) == 1

    asyncio.run(read())
    assert log == ["cleaned up"] * 2
    assert stream.result is None


def test_async_functions_share_one_loop_and_may_nest_sync_calls():
    async def loop():
        return asyncio.get_running_loop()

    async def nested():
        return run_sync(call(loop))

    assert run_sync(call(loop)) is run_sync(call(loop))
    assert run_sync(call(nested)) is not run_sync(call(loop))


def test_one_failing_job_raises_its_own_error():
    jobs = [call(lambda: 1), call(lambda: 1 / 0)]
    with pytest.raises(ZeroDivisionError):
        asyncio.run(run_async(overlap(jobs)))


def test_threads_keep_order_and_start_nothing_after_a_failure():
    together = threading.Barrier(3, timeout=10)
    assert in_threads(lambda n: (together.wait(), n)[1], range(6), 3) == [0, 1, 2, 3, 4, 5]
    started = []
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda n: started.append(n) or 1 / n, range(50), 1)
    assert started == [0]
