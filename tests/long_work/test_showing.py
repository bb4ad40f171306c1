"""The command line and the site show branches, progress, streams and a pending cancel."""

import json

import pytest
from click.testing import CliRunner
from werkzeug import Client

import skipper_celery as sk
from skipper_celery.admin import wsgi_app
from skipper_celery.cli import main


@pytest.fixture
def skipper(h, make_skipper):
    @sk.action
    def export() -> None:
        sk.progress({"page": 7})
        sk.emit("<b>token</b>")

    @sk.workflow
    def report() -> None:
        sk.spawn(export).result()
        sk.sleep(3600)

    run = report.handle("r").start()
    h.drain()
    run.cancel("too slow")
    return make_skipper("sqlite://")


def test_the_commands(skipper):
    def run(*words):
        return CliRunner().invoke(main, words, obj=skipper, catch_exceptions=False).output

    for words in ("A cancel is pending", "too slow", "page", "branch export", "branch 1"):
        assert words in run("show", "r", "-v")
    shown = json.loads(run("show", "r", "--json"))
    assert (shown["progress"], shown["pending_cancel"]["force"]) == ({"page": 7}, False)
    listed = json.loads(run("list", "--workflow", "report", "--json"))
    assert listed[0]["progress"] == {"page": 7}
    item = json.loads(run("stream", "r"))
    assert (item["number"], item["value"], item["attempt"]) == (1, "<b>token</b>", 1)
    assert run("stream", "r", "--after", "1", "--follow") == ""


def test_the_site(skipper):
    site = Client(wsgi_app(skipper, authorize=lambda request: "ann"))
    for words in ("A cancel is pending", "Progress", "branch 1", "tab=stream"):
        assert words in site.get("/run?id=r").text
    page = site.get("/run?id=r&tab=stream").text
    assert "&lt;b&gt;token" in page and "<b>" not in page
    assert site.get("/api/run/stream?id=r").json["entries"][0]["value"] == "<b>token</b>"
