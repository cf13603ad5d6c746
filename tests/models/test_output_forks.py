"""pydantic's native code can hang a child that is forked in the middle of it."""

import os
import threading
import time
from typing import Annotated

import pytest
from pydantic import AfterValidator

from nanochain.testing import FakeModel
from tests.support.forking import in_children


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")
def test_a_fork_waits_for_another_threads_validation():
    began, ended = threading.Event(), threading.Event()

    def slow(value):
        began.set()
        time.sleep(0.1)
        ended.set()
        return value

    def check(number):
        assert ended.is_set()

    options = {"output": Annotated[int, AfterValidator(slow)]}
    thread = threading.Thread(target=FakeModel(["7"]).complete, args=["?"], kwargs=options)
    thread.start()
    assert began.wait(60)
    in_children(check)
    thread.join()
