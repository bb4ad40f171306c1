"""Headless Chromium, and the site on a free loopback port."""

import os
import shutil
import threading
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.expected_conditions import alert_is_present
from selenium.webdriver.support.wait import WebDriverWait
from werkzeug.serving import make_server

from skipper_celery.admin.server import StandaloneSite

PACKAGES = {"chromium": "chromium", "chromedriver": "chromium-driver"}
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def missing_packages():
    return [package for program, package in PACKAGES.items() if not shutil.which(program)]


needs_chromium = pytest.mark.skipif(
    bool(missing_packages()), reason=f"Install the packages {' and '.join(missing_packages())}"
)


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # It won't start as root with its sandbox on.
    for flag in FLAGS + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With the driver's path, Selenium doesn't try to download one.
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def emulate(browser, width, height, theme="light"):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    features = [{"name": "prefers-color-scheme", "value": theme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


@contextmanager
def served(skipper):
    """Gives the site's address and its token."""
    app = StandaloneSite(skipper)
    with make_server("127.0.0.1", 0, app, threaded=True) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.port}/", app.token
        finally:
            server.shutdown()


class Operator:
    """Someone at the browser, who waits for what they are looking for."""

    def __init__(self, browser):
        self.browser = browser
        ignored = [NoSuchElementException, StaleElementReferenceException]
        self.wait = WebDriverWait(browser, 60, 0.02, ignored).until

    def find(self, selector):
        return self.wait(lambda _: self.browser.find_element(By.CSS_SELECTOR, selector))

    def follow(self, link):
        self.wait(lambda _: self.browser.find_element(By.LINK_TEXT, link).click() or True)

    def sees(self, words):
        """Wait for the words, on a page that is no wider than the screen."""
        script = "return document.readyState == 'complete' && document.body.textContent"
        self.wait(lambda _: words in " ".join((self.browser.execute_script(script) or "").split()))
        assert self.browser.execute_script("return document.body.scrollWidth <= innerWidth")

    def agrees(self):
        self.wait(alert_is_present()).accept()
