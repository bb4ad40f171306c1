"""After each turn that code took up warm, a replay from the top has to come to the same place."""

import re
import traceback
from dataclasses import replace

from skipper_engine.execution import methods
from skipper_engine.execution.cache import Cache
from skipper_engine.execution.driver import Driver
from skipper_engine.history.log import History
from skipper_engine.host.hooks import DriverHooks
from skipper_engine.steps.branch import Mode
from skipper_engine.turn.halts import Block, HistoryEnded
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.turn import Turn
from tests.simulation.troubles import TYPO


def some_cache(random):
    """A worker has none, one that is always full, one that often replays, or one that keeps all."""
    return random.choice(
        [
            None,
            Cache(shortest=1, most=1, replays_at_growth=1000),
            Cache(shortest=3),
            *[Cache(shortest=1, replays_at_growth=1000)] * 3,
        ]
    )


class WarmthCheck(DriverHooks):
    def __init__(self, process):
        self._process, self._world = process, process.world
        # Those that came from the cache, and whether others had recorded anything meanwhile.
        self._warm = {}
        self._parked_at = {}

    def code_began(self, code):
        if code.request:
            self._warm[code] = self._parked_at.pop(code) < len(code.branch.history.records)

    def code_stopped(self, code, run, scope, history, has_ended):
        had_to_catch_up, is_kept = self._warm.pop(code, None), code.request is not None
        if is_kept:
            self._parked_at[code] = len(history.records)
        is_sound = is_kept or (has_ended and TYPO not in repr(code.error))
        if had_to_catch_up is None or not is_sound:
            return
        self._world.count("warm turns")
        if had_to_catch_up:
            self._world.count("warm turns after another worker's")
        warm, cold = place_of(code), self._replayed(run, history)
        if cold != warm:
            self._world.fail("warm", f"{run.id} is at {warm}, and a replay comes to {cold}.")

    def _replayed(self, run, history):
        engine, copy = self._process.engine, History()
        for record in history.records:
            copy.add(record)
        turn = Turn(Lease(engine, replace(run)), inline=False)
        turn.load(copy)
        code = methods.main_execution(turn, engine.workflow(run.workflow), Mode.CHECK)
        stop = _Stop(code)
        with self._world.troubles.as_if_fixed():
            try:
                Driver(turn, hooks=stop).run(code)
            except HistoryEnded:
                return stop.place
            except Block as block:
                return str(block)
        return place_of(code)


class _Stop(DriverHooks):
    def __init__(self, code):
        self._code = code

    def history_ended(self, code, command):
        self._code.branch.install_interjections()  # as going live would
        self.place = place_of(self._code)
        return False


def place_of(main):
    """All that the code could go on to use."""
    return [_place_of_one(code) for code in main.family]


def _place_of_one(code):
    cursor = code.branch.cursor
    matches = (cursor.matches or cursor._again) if code.request else []
    frames = traceback.walk_stack(code.waiting_frame()) if code.request else ()
    own = [frame for frame, _ in frames if frame.f_globals["__name__"].startswith("tests.")]
    place = {
        "frames": [(f.f_code.co_name, f.f_lineno, sorted(f.f_locals.items())) for f in own],
        "instance": sorted(vars(code.program.instance).items()),
        "waits at": [match.key for match in matches],
        "time": code.branch.time,
        "draws": sorted(code.program.draws.made.items()),
        "cancelled": code.branch.cancelled,
        "ended with": (code.value, code.error),
    }
    return re.sub(r" at 0x\w+", "", repr(place))
