"""The work on Restate. It has one way to checkpoint, so it ignores `mode`."""

import asyncio
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from uuid import uuid4

import restate
from hypercorn.asyncio import serve as serve_asgi
from hypercorn.config import Config

from benchmarks.apps.common import SLOTS, act, from_many_callers
from benchmarks.rig.checks import require

steps = restate.Workflow("Steps")
_local = threading.local()
_open = []


@steps.main()
async def run(context: restate.WorkflowContext, work: list[int]) -> int:
    first, actions = work
    total = 0
    for slot in range(first, first + actions):
        total += (await context.run_typed("work", act, slot=slot))["slot"]
    return total


def serve(address):
    """Be a worker, in a thread, so that this call returns."""

    async def forever():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(SLOTS or 8))
        config = Config.from_mapping(bind=[address], keep_alive_max_requests=2**31)
        config.h2_max_concurrent_streams = 2**16
        await serve_asgi(restate.app([steps]), config, shutdown_trigger=asyncio.Event().wait)

    threading.Thread(target=asyncio.run, args=[forever()], daemon=True).start()


def _ask(method, path, body=None):
    if not hasattr(_local, "line"):
        _local.line = HTTPConnection(os.environ["BENCHMARK_RESTATE"])
    headers = {} if body is None else {"Content-Type": "application/json"}
    _local.line.request(method, path, body and json.dumps(body).encode(), headers)
    answer = _local.line.getresponse()
    text = answer.read()
    require(answer.status < 300, f"Restate answered {answer.status}: {text[:200]}")
    return json.loads(text)


def start_each(firsts, actions, mode):
    ids = [uuid4().hex for _ in firsts]
    for id, first in zip(ids, firsts, strict=True):
        _ask("POST", f"/Steps/{id}/run/send", [first, actions])
    _open.extend(ids[-1:])
    return ids


start_from_many = from_many_callers(start_each)
start_in_bulk = start_each


def round_trip(first, actions):
    return _ask("POST", f"/Steps/{uuid4().hex}/run", [first, actions])


def is_idle():
    """It has no cheap count, so this waits for each caller's last run. All actions have begun."""
    results(_open)
    _open.clear()
    return True


def results(ids):
    return [_ask("GET", f"/restate/workflow/Steps/{id}/attach") for id in ids]
