"""Long actions for real workers."""

import asyncio
import time

import skipper_celery as sk
from tests.support import journal


@sk.action
def export_pages() -> None:
    page = sk.last_progress(0)
    journal.note("resumed", page=page)
    while True:
        time.sleep(0.01)
        sk.progress(page := page + 1)


@sk.action
async def dictate() -> None:
    sk.emit("hello")
    try:
        await asyncio.sleep(600)
    finally:
        journal.note("hushed")


@sk.workflow
def long_report() -> None:
    sk.gather([sk.spawn(export_pages), sk.spawn(dictate)])
