import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import nanochain as nc
from tests.readers.pdfs import make_pdf, saved

PAGES = {
    "/page": (200, {"Content-Type": "text/html; charset=koi8-r"}, "<h1>Часы</h1><script>x</script>".encode("koi8-r")),
    "/moved": (302, {"Location": "/page"}, b""),
    "/download": (200, {"Content-Type": "application/octet-stream"}, saved(make_pdf("Terms"))),
    "/prices.csv": (200, {"Content-Type": "text/plain"}, b"Item;Price\nBell;4\nPump;12"),
    "/film": (200, {"Content-Type": "video/mp4"}, b"\0\0"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = PAGES.get(self.path.partition("?")[0], (404, {}, b"No such page"))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "text"),
    [("/page", "# Часы"), ("/moved", "# Часы"), ("/download", "Terms"), ("/prices.csv", "Item: Pump | Price: 12")],
)
def test_a_url_is_read_by_its_type(site, path, text):
    [document] = nc.load_documents(site + path)
    assert (document.source, document.text.splitlines()[-1]) == (site + path, text)


@pytest.mark.parametrize(("path", "fault"), [("/missing", "404"), ("/film", "video/mp4")])
def test_a_failure_names_its_cause(site, path, fault):
    with pytest.raises(nc.InputError, match=fault):
        nc.load_documents(site + path)


def test_the_source_holds_no_password_or_key(site):
    [document] = nc.load_documents(site.replace("//", "//ann:hunter22@") + "/page?api_key=abcd1234efgh")
    assert "hunter22" not in document.source
    assert "abcd1234efgh" not in document.source


@pytest.mark.limit
def test_a_download_has_a_limit(site, monkeypatch):
    monkeypatch.setattr("nanochain.loading.remote.MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(nc.InputError, match="over the limit"):
        nc.load_documents(site + "/download")
