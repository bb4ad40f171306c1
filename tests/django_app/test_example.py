"""examples/django_claims, started with its one command and used over HTTP."""

import os
import re
import shutil
import signal
import sys
from contextlib import suppress

import psutil
import pytest
import requests

from tests.django_app.conftest import ROOT
from tests.support import eventually
from tests.support.processes import Process
from tests.support.servers import HOST, Server

SECRET = "the bank's secret"


class Site:
    def __init__(self, port):
        self.url = f"http://{HOST}:{port}"
        self.browser = requests.Session()
        self.browser.trust_env = False

    def is_up(self):
        with suppress(requests.ConnectionError):
            return self.browser.get(self.url).ok

    def submit(self, page, action, **fields):
        form = self.browser.get(self.url + page).text
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', form)[1]
        return self.browser.post(self.url + action, {"csrfmiddlewaretoken": token, **fields})

    def file(self, claimant, amount, story="A tree fell on the shed."):
        page = self.submit("/", "/", claimant=claimant, story=story, amount=amount)
        return int(page.url.split("/")[-2])

    def review(self, claim, decision):
        self.page_with(claim, "WAITING: review")
        self.submit(f"/claims/{claim}/", f"/claims/{claim}/review/", decision=decision)

    def page_with(self, claim, words):
        def page():
            text = self.browser.get(f"{self.url}/claims/{claim}/").text
            return words in text and text

        return eventually(page, 60, interval=0.2, message=f"claim {claim} to show {words!r}")

    def bank(self, claim, transfer, event="evt-1", secret=SECRET):
        data = {"event": event, "claim": claim, "transfer": transfer}
        headers = {"Authorization": f"Bearer {secret}"}
        return self.browser.post(f"{self.url}/bank/", data, headers=headers)


def ledger(page):
    return re.findall(r"<li>(-?[\d.]+)</li>", page)


@pytest.fixture
def example(tmp_path):
    ignored = shutil.ignore_patterns("*.db*")
    folder = shutil.copytree(ROOT / "examples/django_claims", tmp_path / "copy", ignore=ignored)
    ports, log = Server(), tmp_path / "log"
    with ports._cleanup:
        port = ports.reserve_port()
        environment = os.environ | {"CLAIMS_BANK_SECRET": SECRET, "CLAIMS_REMINDER_SECONDS": "0.5"}
        process = Process([sys.executable, folder / "run.py", port], log, env=environment)
        try:
            site = Site(port)
            eventually(lambda: site.is_up() or not process.running, 90)
            yield site, process
        finally:
            process.kill()
            print(log.read_text())


@pytest.mark.server
def test_the_claims_example(example):
    site, process = example
    paid = site.file("<b>Ann</b>", 500, story="<script>alert(1)</script>")
    declined, returned = site.file("Bob", 700), site.file("Cy", 80)
    uncovered, early = site.file("Di", 20_000), site.file("Flo", 600)

    page = site.page_with(paid, "remind_reviewer")
    for text in (page, site.browser.get(site.url).text):
        assert "&lt;b&gt;Ann" in text
        assert "<b>" not in text
        assert "<script>" not in text
    for path in ("/", f"/claims/{paid}/review/"):
        assert site.browser.post(site.url + path, {"decision": "decline"}).status_code == 403
    assert "errorlist" in site.submit("/", "/", claimant="Ed", story="x", amount=-1).text

    site.page_with(early, "WAITING: review")
    assert site.bank(early, "settled").ok
    site.page_with(early, "signal bank_reported")
    site.review(early, "approve")
    site.review(paid, "approve")
    site.review(declined, "decline")
    for claim in (paid, returned):
        site.page_with(claim, "WAITING: payout")
    assert site.bank(paid, "returned", secret="wrong").status_code == 403
    assert site.bank(paid, "mislaid").status_code == 400
    first, again = site.bank(paid, "settled"), site.bank(paid, "settled")
    site.bank(returned, "returned")

    page = site.page_with(paid, "COMPLETED: paid")
    assert first.json() == again.json() == site.bank(paid, "settled").json() == {"receipt": 2}
    assert site.bank(paid, "settled", event="evt-2").status_code == 409
    assert (ledger(page), page.count("signal bank_reported")) == (["500.00"], 1)
    assert ledger(site.page_with(returned, "FAILED")) == ["80.00", "-80.00"]
    assert ledger(site.page_with(early, "COMPLETED: paid")) == ["600.00"]
    assert ledger(site.page_with(declined, "COMPLETED: declined")) == []
    assert ledger(site.page_with(uncovered, "COMPLETED: not covered")) == []

    children = psutil.Process(process.pid).children(recursive=True)
    sockets = [socket for child in children for socket in child.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {HOST}

    process.send(signal.SIGINT)  # to it alone, so it has to stop the others itself
    eventually(lambda: not process.running)
    assert [child for child in children if child.is_running()] == []
    assert process.wait() == 0
