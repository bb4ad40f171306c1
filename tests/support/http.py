"""A throwaway HTTP server, for real clients to call."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(handler, **attributes):
    """Gives the server, which has a `url` and these attributes for its handler to read."""
    address = ("127.0.0.1", 0)
    with pytest.MonkeyPatch.context() as patch, ThreadingHTTPServer(address, handler) as server:
        patch.setenv("NO_PROXY", "*")
        patch.setenv("no_proxy", "*")
        vars(server).update(attributes, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
