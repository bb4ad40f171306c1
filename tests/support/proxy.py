"""A TCP proxy on loopback whose connections can go silent, as behind a firewall that forgets."""

import socket
import threading
from contextlib import suppress

import sqlalchemy as sa

from tests.support.servers import HOST


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.is_silent = server is None


class Proxy:
    def __init__(self, port):
        self.target = port
        # Whether new connections are accepted and then ignored.
        self.swallows = False
        self._links = set()
        self._listener = socket.create_server((HOST, 0), backlog=512)
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        _close(self._listener)
        for link in list(self._links):
            _close(link.client, link.server)

    def url(self, url):
        return sa.make_url(url).set(port=self.port).render_as_string(hide_password=False)

    def silence(self):
        """Open connections pass nothing on from now, and neither end is told."""
        for link in list(self._links):
            link.is_silent = True

    def tell_the_server(self):
        """End the server's side of the silent ones, as its keepalives would at last."""
        for link in list(self._links):
            if link.is_silent:
                _close(link.server)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        try:
            server = None if self.swallows else socket.create_connection((HOST, self.target))
        except OSError:
            return _close(client)
        self._links.add(link := _Link(client, server))
        if server:
            threading.Thread(target=self._pump, args=[link, server, client], daemon=True).start()
        self._pump(link, client, server)

    def _pump(self, link, source, sink):
        with suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if not link.is_silent:
                    sink.sendall(data)
        if not link.is_silent:
            _close(link.client, link.server)
            self._links.discard(link)


def _close(*sockets):
    for one in filter(None, sockets):
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)  # closing alone would not wake a thread that reads it
        one.close()
