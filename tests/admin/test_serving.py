"""The server that `skipper admin` starts."""

import http.client
import logging
import re
import threading

import pytest
from werkzeug.serving import make_server

from skipper_celery.admin import serve
from tests.support import eventually


def test_it_prints_its_address_and_never_logs_the_token(skipper, capsys, caplog, monkeypatch):
    servers = []

    def noted(*args, **kwargs):
        servers.append(make_server(*args, **kwargs))
        return servers[0]

    monkeypatch.setattr("skipper_celery.admin.server.make_server", noted)
    caplog.set_level(logging.INFO, "werkzeug")
    thread = threading.Thread(target=serve, args=[skipper], kwargs={"port": 0}, daemon=True)
    thread.start()
    printed = ""

    def address():
        nonlocal printed
        printed += capsys.readouterr().out
        return re.search(r"http://(127\.0\.0\.1:\d+)(/\?token=(\S{40,}))\n", printed)

    host, path, token = eventually(address).groups()
    try:
        connection = http.client.HTTPConnection(host)
        connection.request("GET", path)
        assert connection.getresponse().status == 303
        connection.close()
        eventually(lambda: "303" in caplog.text)
    finally:
        servers[0].shutdown()
    assert token not in caplog.text


def test_an_empty_host_does_not_mean_every_address(skipper):
    with pytest.raises(ValueError, match="host is empty"):
        serve(skipper, host="")
