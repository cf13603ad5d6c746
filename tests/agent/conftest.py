from functools import partial

import pytest

from tests.support import modes


@pytest.fixture(params=modes.MODES)
def solve(request):
    """`solve(agent, task)` through each interface in turn."""
    return partial(modes.solve, request.param)
