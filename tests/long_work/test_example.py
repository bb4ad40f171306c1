"""examples/fastapi_agent, started with its one command and used in Chromium."""

import os
import re
import signal
import sys

import psutil
import pytest
from selenium.webdriver.common.by import By

from tests.admin import browsing
from tests.support import eventually
from tests.support.cluster import ROOT
from tests.support.processes import Process

MISSING = browsing.missing_packages()
CHAT = "return [...document.querySelectorAll('#chat p')].map(p => [p.className, p.textContent])"


@pytest.fixture
def example(tmp_path):
    command = [sys.executable, ROOT / "examples" / "fastapi_agent" / "run.py", "--port=0"]
    process = Process(command, tmp_path / "log", cwd=tmp_path)
    yield process
    process.kill()
    print((tmp_path / "log").read_text())


@pytest.mark.skipif(bool(MISSING), reason=f"Install the packages {' and '.join(MISSING)}")
@pytest.mark.server
def test_the_page_goes_on_after_its_worker_is_killed_in_the_middle_of_an_answer(example, tmp_path):
    log = (tmp_path / "log").read_text
    site = eventually(lambda: re.search(r"Open (\S+)\n", log()), 60)[1]
    with browsing.chromium() as browser:

        def shows(words):
            script = "return document.body?.innerText"
            eventually(lambda: words in (browser.execute_script(script) or ""), 90, interval=0.02)

        browser.get(site)
        browser.find_element(By.NAME, "question").send_keys(" <i>Hurry</i>\n")
        shows("Approve")
        worker = psutil.Process(int(re.findall(r"process (\d+)", log())[-1]))
        browser.find_element(By.ID, "approve").click()
        shows("Here is where")
        worker.kill()
        shows("The run is COMPLETED.")

        chat = browser.execute_script(CHAT)
        kinds = ["question", "answer", "tool", "tool", "answer", "approval", "decision", "tool"]
        assert [kind for kind, _ in chat] == [*kinds, "answer"]
        assert chat[0][1].endswith("<i>Hurry</i>")
        assert re.fullmatch(r"Here is where (?!.*Here is).* anything else\? ", chat[-1][1])
        last = browser.find_elements(By.CLASS_NAME, "answer")[-1]
        assert last.get_attribute("data-attempt") == "2"

        browser.refresh()
        shows("The run is COMPLETED.")
        assert browser.execute_script(CHAT) == chat
        browser.get(f"{site}skipper/runs")
        shows("Agent")

    workers = psutil.Process(example.pid).children(recursive=True)
    os.killpg(example.pid, signal.SIGINT)  # as Ctrl-C does
    eventually(lambda: not example.running, 60)
    assert (len(workers), [one for one in workers if one.is_running()]) == (1, [])
    assert example.wait() == 0
