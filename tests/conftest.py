import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.openai_server import OpenAIServer

os.environ.update(ORT_DISABLE_TELEMETRY="1", ANONYMIZED_TELEMETRY="False", HF_HUB_DISABLE_TELEMETRY="1")
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")

LIMIT_SECONDS = 30
LIMIT_BYTES = 1024**3


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """No test sees the developer's keys or cache, so none can reach a hosted model."""
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name in ("NANOCHAIN_MODEL", "BRAVE_API_KEY", "MONGO_URI"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NANOCHAIN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def server(monkeypatch):
    """A loopback endpoint, which `model=None` also reaches."""
    from nanochain.models.providers.endpoint import shared_connection

    with OpenAIServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        yield running
    shared_connection.cache_clear()  # A later server may get the same port.


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("limit"):
            item.add_marker(pytest.mark.timeout(LIMIT_SECONDS))


@pytest.fixture(autouse=True)
def memory_cap(request):
    """On Linux, a test marked `limit` may allocate only so much more than the process already holds."""
    if sys.platform != "linux" or not request.node.get_closest_marker("limit"):
        yield
        return
    import resource

    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (held + LIMIT_BYTES, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def text_of(write):
    """The text that a file of this name and content loads as."""
    from nanochain import load_documents

    def text_of(name, content, **options):
        [document] = load_documents(write(name, content), **options)
        return document.text

    return text_of


@pytest.fixture
def in_process(monkeypatch):
    """Run readers in this process, as a bundled application does, so that tests can patch and trace them."""
    monkeypatch.setattr("sys.frozen", True, raising=False)
