"""The steps, each of which answers one command of workflow code, from history or live."""

from skipper_engine.steps import overruns
from skipper_engine.steps.children import StartChild
from skipper_engine.steps.other_runs import (
    SendSignal,
    await_receipt,
    await_run,
    cancel_run,
    read_run,
)
