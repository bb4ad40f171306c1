"""Restate as a peer. It only takes part if its server is on the PATH and its SDK is installed."""

import json
import shutil
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks.rig.contenders import Contender
from benchmarks.rig.remote import Remote
from tests.support import eventually
from tests.support.servers import HOST, Server

PROGRAM = "restate-server"
# It keeps its own log on the disk, and syncs that before it answers.
_SETTINGS = """
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "{host}"
bind-port = {port}
advertised-host = "{host}"
default-num-partitions = 4
log-filter = "warn"
[admin]
bind-port = {admin}
[ingress]
bind-port = {ingress}
"""


def if_installed():
    return [Restate] if shutil.which(PROGRAM) and find_spec("restate") else []


class RestateServer(Server):
    package = PROGRAM

    def prepare(self):
        self.admin, self.ingress = self.reserve_port(), self.reserve_port()
        ports = {"port": self.port, "admin": self.admin, "ingress": self.ingress}
        (self.folder / "settings.toml").write_text(_SETTINGS.format(host=HOST, **ports))

    def command(self):
        return [self.find(PROGRAM), "--no-logo", "--config-file", "settings.toml"]

    def environment(self):
        return super().environment() | {"DO_NOT_TRACK": "1"}

    def answers(self):
        return self.administer("/health")

    def administer(self, path, body=None):
        url, headers = f"http://{HOST}:{self.admin}{path}", {"Content-Type": "application/json"}
        request = Request(url, body and json.dumps(body).encode(), headers)
        with suppress(OSError), build_opener(ProxyHandler({})).open(request, timeout=10):
            return True
        return False


class Restate(Contender):
    label = "Restate"
    module = "benchmarks.apps.on_restate"

    def __init__(self, *given, settings=()):
        self._stack = ExitStack()
        self._server = self._stack.enter_context(RestateServer())
        ingress = {"BENCHMARK_RESTATE": f"{HOST}:{self._server.ingress}"}
        super().__init__(*given, settings=dict(settings) | ingress)

    @property
    def processes(self):
        return [*super().processes, self._server.process]

    def start_workers(self, processes):
        """Its SDK serves all runs from one process."""
        address = f"{HOST}:{self._server.reserve_port()}"
        self._remote = Remote(self.module, self._spawn)
        self.workers = [self._remote.process]
        self._remote.serve(address)
        deployment = {"uri": f"http://{address}"}
        eventually(lambda: self._server.administer("/deployments", deployment), interval=0.2)

    def close(self):
        with self._stack:
            super().close()
