import pytest

from nanochain.search.stores.chroma_server import Server
from tests.support.stores import place  # noqa: F401


def check_chroma_cloud_quotas(verb, body):
    """The defaults on https://docs.trychroma.com/cloud/quotas-limits, which a self-hosted server does not enforce."""
    ids = body.get("ids") or []
    assert verb == "query" or len(ids) <= 300
    assert all(len(id.encode()) <= 128 for id in ids)
    if verb in ("get", "query"):
        assert body.get("limit", body.get("n_results")) <= 300
    where = body.get("where") or {}
    assert len(where) <= 1 and all(isinstance(value, str | bool) for value in where.values())  # A single predicate.
    for metadata in body.get("metadatas", ()):
        assert len(metadata) <= 32
        assert all(len(key) <= 36 and len(str(value).encode()) <= 4096 for key, value in metadata.items())


@pytest.fixture(autouse=True)
def chroma_requests(monkeypatch):
    """The bodies of the requests to Chroma. Every test holds each of them to Chroma Cloud's quotas."""
    bodies, request = [], Server.request

    def checked(self, method, path, body=None, **options):
        check_chroma_cloud_quotas(path.rpartition("/")[2], body or {})
        bodies.append(body or {})
        return request(self, method, path, body, **options)

    monkeypatch.setattr(Server, "request", checked)
    return bodies
