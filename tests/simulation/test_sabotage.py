"""With a safeguard taken out of the engine, the simulation has to fail, and for that reason."""

import os
from dataclasses import replace

import pytest

import skipper_celery as sk
from skipper_celery.worker.sweeper import Sweeper
from skipper_engine import primitives
from skipper_engine.definitions import error_kinds, network
from skipper_engine.execution import compensation, ending, verdicts
from skipper_engine.history.documents import SignalOutcome
from skipper_engine.history.log import History
from skipper_engine.history.records import Doubt, StepOutcome
from skipper_engine.machine import encoding, loop, position
from skipper_engine.runs import creating, keys, reading
from skipper_engine.runs.ticking import Visit
from skipper_engine.steps import attempts, calls, doubts, interjections, joins, marks, signals
from skipper_engine.steps.branch import Branch
from skipper_engine.steps.branches import Branches
from skipper_engine.steps.commands import Done
from skipper_engine.steps.cursor import Cursor
from skipper_engine.steps.events import EventWait
from skipper_engine.steps.live_wait import LiveWait
from skipper_engine.store import batch_updates, runs
from skipper_engine.store.bucket import Bucket, PermitState
from skipper_engine.store.database import Database
from skipper_engine.store.inboxes import Inboxes
from skipper_engine.store.rows import Delivery
from skipper_engine.turn.halts import Block
from skipper_engine.turn.inbox import Inbox
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.permits import TurnPermits
from skipper_engine.turn.turn import Turn
from tests.simulation.database import SharedDatabase
from tests.simulation.processes import Process
from tests.simulation.world import simulate


def around(patch, owner, name, replacement):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **kwargs: replacement(original, *args, **kwargs))


def no_fencing(patch):
    def write(original, self, run, write, row, if_no_news, connection):
        stored = connection.execute(runs._HEADER, self._key(run.id)).one()
        if stored.epoch != run.epoch:
            run = replace(run, epoch=stored.epoch, revision=stored.revision)
        return original(self, run, write, row, if_no_news, connection)

    around(patch, runs.Runs, "_write", write)


def no_inbox_counter(patch):
    def write(original, self, run, write, row, if_no_news, connection):
        stored = connection.execute(runs._HEADER, self._key(run.id)).one()
        return original(self, replace(run, inbox=stored.inbox), write, row, if_no_news, connection)

    around(patch, runs.Runs, "_write", write)


def no_sweeper(patch):
    patch.setattr(Sweeper, "sweep", lambda *args, **kwargs: None)


def no_look_at_the_lease(patch):
    patch.setattr(Lease, "in_doubt", lambda self, now: False)


def no_answers_from_history(patch):
    def run(original, self):
        self._attempt(1)
        return original(self)

    around(patch, Cursor, "take", lambda original, *args: (original(*args)[0], None))
    around(patch, attempts.AttemptLoop, "run", run)


def no_checkpoints(patch):
    def checkpoint(original, branch, turn, if_no_news=False):
        renews = turn.lease.in_doubt(turn.now())
        return original(branch, turn, if_no_news=if_no_news) if renews or if_no_news else True

    around(patch, Branch, "checkpoint", checkpoint)


def cancels_wait_for_nothing(patch):
    patch.setattr(doubts, "holds_up_a_cancel", lambda turn, step: False)


def doubts_are_never_settled(patch):
    patch.setattr(doubts, "needs_an_answer", lambda step: False)


def lost_replies_leave_no_doubt(patch):
    patch.setattr(doubts, "doubt_of", lambda *args: Doubt.NONE)


def every_error_is_deliberate(patch):
    patch.setattr(error_kinds, "is_deliberate", lambda *args: True)


def network_trouble_is_not_retried(patch):
    patch.setattr(network, "trouble_of", lambda *args, **kwargs: None)


def no_cancel_is_too_late(patch):
    patch.setattr(ending, "_is_too_late_to_cancel", lambda main: False)


def every_cancel_is_too_late(patch):
    patch.setattr(ending, "_is_too_late_to_cancel", lambda main: True)


def cancels_hide_a_handled_error(patch):
    patch.setattr(verdicts, "_overtaken_by_the_cancel", lambda turn, branch: None)


def cancels_pass_a_delayed_shipment(patch):
    patch.setattr(joins, "under_way", lambda turn, steps: [])


def eventual_saves_no_shipment(patch):
    def is_immediate(turn, branch, own=None):
        definition = branch.program.definition
        return definition is None or definition.options.checkpoint_mode != sk.EVENTUAL

    patch.setattr(calls, "_is_immediate", is_immediate)


def completed_children_are_not_undone(patch):
    patch.setattr(compensation, "_undo_child", lambda *args: None)


def mail_is_dropped_with_its_parent(patch):
    patch.setattr(compensation, "_spared", lambda history, ending: set())


def flags_wait_for_a_wait(patch):
    patch.setattr(interjections, "apply_new", lambda turn, branch: None)


def no_regard_for_deadlines(patch):
    patch.setattr(LiveWait, "comes_first", lambda self, mail, cancellation: True)


def signals_lose_ties(patch):
    patch.setattr(
        LiveWait, "comes_first", lambda self, *_: (self._until or 2**63) > self._turn.now()
    )


def signals_apply_twice(patch):
    around(patch, signals, "apply", lambda original, *args: (original(*args), original(*args))[1])


def signals_all_show_as_applied(patch):
    patch.setattr(reading, "signal_outcome", lambda mail, run: SignalOutcome(outcome="applied"))


def undos_run_oldest_first(patch):
    around(patch, compensation, "steps_to_undo", lambda original, *args: original(*args)[::-1])


def keys_change_with_the_owner(patch):
    def key(original, run, key):
        return original(replace(run, generation=run.generation + 100 * run.lost), key)

    around(patch, keys, "idempotency_key", key)


def a_lost_lease_blocks(patch):
    def load(original, turn, *args):
        original(turn, *args)
        if turn.run.lost:
            raise Block("It has lost a lease.")

    around(patch, Turn, "load", load)


def notices_are_skipped(patch):
    def invoke(original, self, fn):
        return "" if self._call.action == "simulation.notify" else original(self, fn)

    around(patch, attempts.AttemptLoop, "_invoke", invoke)


def cancels_are_not_stored(patch):
    patch.setattr(Inboxes, "cancel", lambda *args: None)


def signals_to_children_are_dropped(patch):
    def signal(original, self, id, *args):
        return Delivery(id, b"", 1, None) if "/" in id else original(self, id, *args)

    around(patch, Inboxes, "signal", signal)


def signals_to_children_have_no_key(patch):
    def signal(original, self, id, workflow, name, body, once, *args):
        return original(self, id, workflow, name, body, None if "/" in id else once, *args)

    around(patch, Inboxes, "signal", signal)


def timeouts_are_halved(patch):
    around(patch, creating, "after", lambda original, at, length: original(at, length // 2))


def waits_are_halved(patch):
    around(patch, primitives, "after", lambda original, at, length: original(at, length // 2))


def no_point_of_no_return(patch):
    patch.setattr(marks.ClearCompensations, "step", lambda *args: Done())


def no_attempt_after_a_crash_without_an_undo(patch):
    def holds_up(original, turn, step):
        return original(turn, step) and (step.undoable or step.last.outcome != StepOutcome.LOST)

    around(patch, doubts, "holds_up_a_cancel", holds_up)


def no_transactions(patch):
    patch.setattr(Database, "transaction", Database.statement)


def half_a_transaction_is_kept(patch):
    def roll_back(original, self):
        self.driver.commit()
        original(self)

    around(patch, SharedDatabase, "roll_back", roll_back)


def machine_timers_are_halved(patch):
    for module in (position, loop):
        around(patch, module, "after", lambda original, at, length: original(at, length // 2))


def machine_timers_count_from_the_event(patch):
    patch.setattr(encoding.Entry, "timers_from", property(lambda entry: entry.at))


def no_after_hooks(patch):
    around(patch, position, "timers_of", lambda original, *args: original(*args)[-1:])


def late_events_beat_timers(patch):
    patch.setattr(EventWait, "comes_first", lambda self, mail, cancellation: not cancellation)


def late_workers_put_timers_first(patch):
    def comes_first(original, self, *args):
        return original(self, *args) and (self._until or 2**63) > self._turn.now()

    around(patch, EventWait, "comes_first", comes_first)


def kept_code_ignores_other_workers(patch):
    patch.setattr(History, "catch_up", lambda history, segments, tail: True)


def a_reissued_command_takes_a_new_ordinal(patch):
    patch.setattr(Cursor, "rewind", lambda cursor: None)


def a_parked_wait_leaves_its_draft_open(patch):
    def run(original, wait):
        if parked := original(wait):
            wait._draft.roll_back()
        return parked

    around(patch, LiveWait, "run", run)


def kept_machines_ignore_the_journal(patch):
    patch.setattr(loop.MachineProgram, "resume", lambda program, turn: None)


# Few seeds show these. Starting at one that does only saves time.
FIRST_SEEDS = {
    no_cancel_is_too_late: 1193,
    every_cancel_is_too_late: 202,
    cancels_wait_for_nothing: 146,
    lost_replies_leave_no_doubt: 109,
    every_error_is_deliberate: 72,
    cancels_hide_a_handled_error: 1054,
    cancels_pass_a_delayed_shipment: 750,
    eventual_saves_no_shipment: 345,
    no_attempt_after_a_crash_without_an_undo: 196,
    mail_is_dropped_with_its_parent: 363,
    signals_to_children_have_no_key: 432,
    late_events_beat_timers: 775,
    late_workers_put_timers_first: 226,
}
# A change of the engine moves those seeds, and the search then has to go further.
MOST_SEEDS = 3000


@pytest.mark.parametrize(
    ("sabotage", "kinds"),
    [
        (no_fencing, {"fencing", "rewritten"}),
        (no_inbox_counter, {"stranded"}),
        (no_sweeper, {"lost"}),
        (no_look_at_the_lease, {"expired"}),
        (no_answers_from_history, {"repeated"}),
        (no_checkpoints, {"unrecorded"}),
        (cancels_wait_for_nothing, {"shipped"}),
        (doubts_are_never_settled, {"kept"}),
        (lost_replies_leave_no_doubt, {"kept", "shipped"}),
        (every_error_is_deliberate, {"ending", "kept", "shipped"}),
        (network_trouble_is_not_retried, {"ending"}),
        (no_cancel_is_too_late, {"shipped"}),
        (every_cancel_is_too_late, {"cancel"}),
        (cancels_hide_a_handled_error, {"shipped"}),
        (cancels_pass_a_delayed_shipment, {"shipped"}),
        (eventual_saves_no_shipment, {"shipped"}),
        (completed_children_are_not_undone, {"kept"}),
        (mail_is_dropped_with_its_parent, {"dropped"}),
        (flags_wait_for_a_wait, {"unheeded"}),
        (no_regard_for_deadlines, {"deadline"}),
        (signals_lose_ties, {"deadline"}),
        (signals_apply_twice, {"signals"}),
        (signals_all_show_as_applied, {"signals"}),
        (undos_run_oldest_first, {"undo order"}),
        (keys_change_with_the_owner, {"keys"}),
        (a_lost_lease_blocks, {"blocked"}),
        (notices_are_skipped, {"skipped"}),
        (cancels_are_not_stored, {"cancel"}),
        (signals_to_children_are_dropped, {"lost"}),
        (signals_to_children_have_no_key, {"doubled"}),
        (timeouts_are_halved, {"early"}),
        (waits_are_halved, {"early"}),
        (no_point_of_no_return, {"shipped"}),
        (no_attempt_after_a_crash_without_an_undo, {"shipped"}),
        (no_transactions, {"stranded"}),
        (half_a_transaction_is_kept, {"stranded"}),
        (machine_timers_are_halved, {"early"}),
        (machine_timers_count_from_the_event, {"early"}),
        (no_after_hooks, {"machine"}),
        (late_events_beat_timers, {"deadline"}),
        (late_workers_put_timers_first, {"deadline"}),
        (kept_code_ignores_other_workers, {"repeated", "rewritten"}),
        (a_reissued_command_takes_a_new_ordinal, {"warm"}),
        (a_parked_wait_leaves_its_draft_open, {"warm"}),
        (kept_machines_ignore_the_journal, {"warm"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_simulation_notices(monkeypatch, sabotage, kinds):
    sabotage(monkeypatch)
    seen, first = set(), FIRST_SEEDS.get(sabotage, 0)
    for seed in range(first, first + MOST_SEEDS):
        seen.update(kind for kind, _ in simulate(seed).failures)
        if kinds <= seen or "error" in seen:  # then it is the sabotage itself that is broken
            break
    assert kinds <= seen


@pytest.mark.parametrize(
    ("unchecked", "kind", "first"),
    [((1, 2), "fencing", 39), ((3,), "stranded", 149)],
    ids=["the epoch", "the inbox"],
)
def test_the_simulation_of_shared_commits_notices(monkeypatch, unchecked, kind, first):
    def in_steps(original, namespace, updates, connection):
        def unfenced(update):
            wanted = {"_namespace": namespace, "_ids": [update.id]}
            stored = connection.execute(batch_updates._LOCK, wanted).one()[2:]
            fence = ((stored if n in unchecked else update.fence)[n] for n in range(len(stored)))
            return update._replace(fence=tuple(fence))

        return original(namespace, [*map(unfenced, updates)], connection)

    around(monkeypatch, batch_updates, "in_steps", in_steps)
    seeds = range(first, first + MOST_SEEDS)
    failures = (simulate(seed, pool="threads").failures for seed in seeds)
    assert any(kind == found for some in failures for found, _ in some)


def branches_replay_in_any_order(patch):
    patch.setattr(Branches, "resumes_later", lambda branches, key: False)


def items_are_known_by_chance(patch):
    patch.setattr(Branch, "draw_origin", lambda branch: os.urandom(16))


def turns_ignore_withdrawals(patch):
    patch.setattr(Inbox, "fence", None)
    patch.setattr(Inbox, "_read_withdrawals", lambda inbox: None)


@pytest.mark.parametrize(
    ("sabotage", "kinds"),
    [
        (branches_replay_in_any_order, {"blocked", "keys", "warm", "stream"}),
        (items_are_known_by_chance, {"stream"}),
        (turns_ignore_withdrawals, {"signals", "withdrawn"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_simulation_of_branches_notices(monkeypatch, sabotage, kinds):
    sabotage(monkeypatch)
    first = 51 if sabotage is turns_ignore_withdrawals else 0
    failures = (simulate(seed, "branches").failures for seed in range(first, first + MOST_SEEDS))
    assert next(filter(None, failures))[0][0] in kinds


def granted_permits_are_not_counted(patch):
    patch.setattr(Bucket, "places", property(lambda bucket: 3 - bucket.counts[PermitState.USED]))


def a_slow_commit_is_not_counted_again(patch):
    def note_commit(original, self, answer):
        return original(self, replace(answer, not_after=None))

    around(patch, TurnPermits, "note_commit", note_commit)


def rates_go_by_each_workers_clock(patch):
    patch.setattr(Process, "shared_now", lambda process, _: process.now())


def an_ending_keeps_the_runs_permits(patch):
    def change(original, self, columns, request, stops):
        return original(self, {**columns, "status": "RUNNING"}, request, stops)

    around(patch, TurnPermits, "change", change)


def ticks_ignore_the_run_before(patch):
    patch.setattr(Visit, "_latest_is_open", lambda visit: False)


@pytest.mark.parametrize(
    ("sabotage", "kinds"),
    [
        (granted_permits_are_not_counted, {"limit", "mutex"}),
        (a_slow_commit_is_not_counted_again, {"rate"}),
        (rates_go_by_each_workers_clock, {"rate"}),
        (an_ending_keeps_the_runs_permits, {"lost", "permit"}),
        (ticks_ignore_the_run_before, {"mutex"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_simulation_of_flow_notices(monkeypatch, sabotage, kinds):
    sabotage(monkeypatch)
    first = 143 if sabotage is rates_go_by_each_workers_clock else 0
    failures = (simulate(seed, "flow").failures for seed in range(first, first + MOST_SEEDS))
    assert next(filter(None, failures))[0][0] in kinds
