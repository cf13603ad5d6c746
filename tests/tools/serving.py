"""Loopback servers and mock clients for the tests of tools that speak HTTP."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import uvicorn

SECRET = "FAKE/key+4f9 é&"


@contextmanager
def serve_app(app):
    """Run an ASGI app, and give its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(app, log_config=None, log_level="error", timeout_graceful_shutdown=1, ws="none")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve(handle):
    """Run `handle(request)` for each GET, where the request can `reply(status, body, **headers)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            handle(self)

        def reply(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Recorder:
    """A client that reaches no network, and the requests that it was asked to send."""

    def __init__(self, respond=lambda _: httpx2.Response(200, json={"ok": True}), **options):
        self.sent = []

        def handle(request):
            self.sent.append(request)
            return respond(request)

        self.client = httpx2.Client(transport=httpx2.MockTransport(handle), **options)

    @property
    def last(self):
        return self.sent[-1]

    @property
    def target(self):
        return self.last.url.raw_path.decode()
