"""`python -m tests.admin.screenshots` remakes docs/how-to/admin.png. Given a folder, it fills
that with every page instead: light, dark and narrow."""

import logging
import os
import sys
import tempfile
from base64 import b64decode
from datetime import UTC, datetime
from pathlib import Path

from celery import Celery

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.admin import browsing, reviews, shop

MACHINE = "run?id=dunning-acme-0412&tab=transitions"
PAGES = {
    "overview": "",
    "runs": "runs?limit=14",
    "blocked": "run?id=order-10461",
    "completed": "run?id=order-10401",
    "failed": "run?id=order-10403",
    "waiting": "run?id=order-10404",
    "machine": MACHINE,
    "failures": "run?id=order-10461&only=failures",
    "undoing": "run?id=order-10413",
    "retry": "runs/retry?status=BLOCKED",
    "rerun": "run/rerun?id=order-10403",
    "rerun-many": "runs/rerun?workflow=Checkout",
    "filtered": "runs?status=BLOCKED&status=FAILED&limit=8",
    "large": "run?id=application-77",
    "missing": "run?id=nothing",
}
LOOKS = {"light": (1280, "light"), "dark": (1280, "dark"), "narrow": (390, "light")}
OPEN_THE_LAST = """
for (const list of [".entries:not(.nested) > li > details", "details:has([action*=review])"])
  [...document.querySelectorAll(list)].at(-1)?.setAttribute("open", "");
"""


def shoot(browser, url, file, width, theme, script=""):
    browsing.emulate(browser, width, 900, theme)
    browser.get(url)
    height = browser.execute_script(f"{script} return document.body.scrollHeight")
    area = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
    whole = {"clip": area, "captureBeyondViewport": True}
    file.write_bytes(b64decode(browser.execute_cdp_cmd("Page.captureScreenshot", whole)["data"]))


def main(folder=None):
    logging.disable(logging.WARNING)
    os.environ["LOGNAME"] = "on-call"
    skipper = sk.Skipper(Celery(broker="memory://"))
    with (
        tempfile.TemporaryDirectory() as scratch,
        Harness(f"sqlite:///{scratch}/shop.db", datetime(2030, 5, 2, 9, tzinfo=UTC)) as h,
        browsing.served(skipper) as (site, token),
        browsing.chromium() as browser,
    ):
        shop.populate(h, shop.define(h), skipper)
        reviews.review_machine().handle("application-77").start(None).send(
            reviews.Advance(8)
        ).result()
        browser.get(f"{site}?token={token}")
        if folder is None:
            shoot(
                browser,
                site + MACHINE,
                Path(__file__).parents[2] / "docs/how-to/admin.png",
                1280,
                "light",
            )
            return
        for page, path in PAGES.items():
            for look, (width, theme) in LOOKS.items():
                file = Path(folder, f"{page}-{look}.png")
                shoot(browser, site + path, file, width, theme, OPEN_THE_LAST)


if __name__ == "__main__":
    main(*sys.argv[1:])
