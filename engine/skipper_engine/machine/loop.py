"""The method of every machine: walk the journal, then take events and timers as they come."""

from collections.abc import Mapping
from datetime import datetime
from enum import Enum
from functools import partial
from typing import Any

from skipper_engine import context
from skipper_engine.clock import after, instant, nanos
from skipper_engine.errors import CodecError
from skipper_engine.execution.execution import Execution, execution_for
from skipper_engine.execution.methods import program_for
from skipper_engine.execution.verdicts import is_bug
from skipper_engine.history.documents import SignalBody
from skipper_engine.logs import log
from skipper_engine.machine import encoding, position, results
from skipper_engine.machine.definition import MachineDefinition, show_state
from skipper_engine.machine.encoding import Entry, scope_of
from skipper_engine.machine.entry_runner import EntryRunner
from skipper_engine.machine.events import Event, UnknownName
from skipper_engine.machine.graph import Graph, Node
from skipper_engine.machine.journal import Journal
from skipper_engine.machine.position import TIMEOUT, Position, Timer
from skipper_engine.machine.rounds import Deadline, Rounds
from skipper_engine.machine.transitions import Outcome, Trigger
from skipper_engine.status import Status
from skipper_engine.steps import events
from skipper_engine.steps.branch import Parked
from skipper_engine.steps.commands import Internal
from skipper_engine.steps.program import Program
from skipper_engine.store.rows import EVENT_MARK, InboxMessage
from skipper_engine.turn.halts import Block, ContinueAsNew, misfit
from skipper_engine.turn.turn import Turn


class MachineProgram(Program):
    """A machine as a program. Its journal goes before each effect, and its position is a field."""

    def __init__(self, definition: MachineDefinition, turn: Turn) -> None:
        super().__init__(turn, definition)
        self._machine = definition
        self._loop: Loop | None = None

    def run(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Enum:
        here, graph = execution_for("a machine's loop"), self._machine.describe(self.instance)
        self._loop = Loop(here, self._machine, graph)
        return self._loop.run()

    def resume(self, turn: Turn) -> None:
        if self._loop:
            self._loop.catch_up(turn)

    def before_going_live(self, turn: Turn) -> None:
        if self._loop:
            self._loop.write_journal(turn)

    def own_fields(self) -> dict[str, bytes] | None:
        return self._loop.saved_position() if self._loop else {}


program_for.register(MachineDefinition, MachineProgram)


class Loop:
    """Takes one entry after another: those that the journal has, and then new ones."""

    def __init__(self, here: Execution, definition: MachineDefinition, graph: Graph) -> None:
        self.here, self.branch = here, here.branch
        self.definition = definition
        self.graph = graph
        self.journal = Journal()
        # How many entries it has been through, and the one that it is in the middle of.
        self._taken = 0
        self._runner: EntryRunner | None = None
        self.node: Node | None = None
        # The entry that led to the state, and what came of the state's timers.
        self._entered_by: Entry | None = None
        self._timers_from = 0
        self._timers: list[Timer] = []
        self._deadline: Deadline | None = None
        self._cut_off: list[str] = []
        self._rounds = Rounds(self.branch)
        # The event that the sender is still to hear about, and whether replay has looked for one.
        self._answering: Entry | None = None
        self._is_caught_up = False
        # The timers that have fired since the state was entered, and the after hooks' delays then.
        self._firings: dict[str, int | None] = {}
        self._timing = definition.timing(graph)
        show_state(here.program.instance, graph.initial)

    def run(self) -> Enum:
        """Replay follows the journal, and never the clock."""
        self.here.ask(Internal(self.catch_up))
        while (taken := self.here.ask(Internal(self._next))) is not None:
            self._take(*taken)
        assert self.node
        return self.node.state

    def catch_up(self, turn: Turn) -> None:
        """Read what others have added to the journal. A name that the code has lost fails here."""
        journal, vocabulary = self.journal, self.definition.vocabulary
        journal.open(turn)
        for kind, name in journal.dictionary.names:
            if kind == encoding.EVENT:
                vocabulary.event(name)
            elif kind == encoding.STATE and vocabulary.state(name) not in self.graph.nodes:
                raise misfit(f"the run has been in {name}, which define() no longer has.")
        self._is_caught_up = False
        if self._runner:
            self._runner.catch_up()
        else:
            self._enter_wait(self._taken)

    def enter(self, node: Node, at: int) -> None:
        self.node = node
        self._entered_by = self.journal.entries[self._taken]
        self._timers_from, self._timers, self._deadline = at, [], None
        self._cut_off, self._firings = [], {}
        show_state(self.here.program.instance, node.state)

    def write_journal(self, turn: Turn) -> None:
        journal, node, entry = self.journal, self.node, self._entered_by
        journal.write(turn)
        if node is None or entry is None or entry.hooks_done is None:
            return
        if (node.afters or node.timeout) and entry.hooks_done != entry.at:
            journal.remark(turn, encoding.TIMERS_FOLLOW_HOOKS)
        if self._cut_off and not self.branch.replaying:
            remark = partial(journal.remark, turn, encoding.CUT_OFF, node.state.name)
            if new := list(filter(remark, self._cut_off)):
                log.warning(
                    "Run %r: the timeout of %s comes before its after hooks %s, which won't fire.",
                    *(turn.run.id, node.state.name, new),
                )

    def saved_position(self) -> dict[str, bytes] | None:
        """Nothing is saved while the journal lags, so that the two always agree."""
        if (node := self.node) is None or not self.journal.is_written:
            return None
        fired, is_moving = list(self._firings), node.immediate is not None
        timers = position.unfired(self._timers, fired)
        here = Position(node.state.name, self._timers_from, timers, fired, node.terminal, is_moving)
        return {position.FIELD: here.encode()}

    def _take(self, entry: Entry, event: Event | None) -> None:
        here, branch = self.here, self.branch
        branch.set_time(entry.at)
        if self.node and entry.trigger in (Trigger.TIMEOUT, Trigger.AFTER):
            self._firings[entry.name or TIMEOUT] = entry.delay
        if entry.trigger is Trigger.EVENT:
            self._rounds.reset()
        if entry.trigger is not Trigger.AUTOMATIC:
            self._answering = entry if entry.seq else None
        runner = self._runner = EntryRunner(self, entry, event)
        try:
            runner.run()
            self._enter_wait(entry.number + 1)
            if entry.outcome and entry.outcome.enters:
                self._start_timers(entry)
        except ContinueAsNew:
            if runner.is_live and branch.next_generation and not branch.cursor.has_unmatched_steps:
                branch.continue_as_new(branch.next_generation[0], entry.at)
                here.ask(Internal(partial(self._complete, Outcome.TRANSITION, self.graph.initial)))
            raise
        except Exception as error:
            here.ask(Internal(partial(self._note_failure, error)))
            raise
        if runner.is_live:
            here.ask(Internal(partial(self._complete, None, self._resting)))
        runner.complain()
        self._taken, self._runner = self._taken + 1, None

    def _note_failure(self, error: Exception, turn: Turn) -> None:
        if not is_bug(turn, self.here.program, error):
            self.journal.write(turn)  # the run fails with this entry

    def _enter_wait(self, number: int) -> None:
        is_past = number < len(self.journal.entries)
        self.branch.enter_scope(
            scope_of(number, None), (lambda: "its next event") if is_past else None
        )

    def _complete(self, outcome: Outcome | None, resting: Enum | None, turn: Turn) -> None:
        # A full history stops an entry only now, so that its handler could continue as new.
        self.branch.go_live(turn, adds_record=self.branch.next_generation is None)
        event = self._answering
        if event and event.seq and resting is not None:
            stored = results.receipt(outcome or event.outcome or Outcome.UNKNOWN, resting)
            turn.inbox.answer(event.seq, stored)

    def _answer_late(self, turn: Turn) -> None:
        """Answer an event that waited on an immediate transition which newer code has dropped."""
        saved = Position.saved_in(turn.run.state)
        if saved and saved.moving and self._resting is not None:
            self._complete(None, self._resting, turn)

    @property
    def _resting(self) -> Enum | None:
        return self.node.state if self.node and self.node.immediate is None else None

    def _next(self, turn: Turn) -> tuple[Entry, Event | None] | Parked | BaseException | None:
        """The entry to take next. None in a terminal state."""
        if self._taken < len(self.journal.entries):
            entry = self.journal.entries[self._taken]
            return entry, self._replay(entry)
        if not self._is_caught_up:
            self._answer_late(turn)
        self._is_caught_up = True
        return None if self.node and self.node.terminal else self._begin_entry(turn)

    def _replay(self, entry: Entry) -> Event | None:
        node = self.node
        # A wait in a state that now moves on by itself, or ends the run, would be another past.
        stayed = entry.trigger is not Trigger.AUTOMATIC
        if node and (node.terminal or (stayed and node.immediate is not None)):
            raise misfit(f"the run had stayed in {node.state.name}, which it now leaves at once.")
        events.recall(self.branch)
        if entry.trigger is Trigger.TIMEOUT:
            self._count_round(entry.number)  # it has fired, whatever the count says today
        if entry.trigger is not Trigger.EVENT:
            return None
        return self.definition.vocabulary.decode(entry.name or "", entry.payload or b"")

    def _begin_entry(self, turn: Turn) -> tuple[Entry, Event | None] | Parked | BaseException:
        branch, node = self.branch, self.node
        if branch.cancelled:
            return branch.cancelled  # a handler swallowed it
        if node is None:
            branch.go_live(turn, adds_record=False)
            return self._begin(turn, Trigger.INITIAL, turn.start.at), None
        latest = self.journal.entries[-1].at
        if node.immediate is not None:
            events.recall(branch)
            branch.go_live(turn, adds_record=False)
            return self._begin(turn, Trigger.AUTOMATIC, latest), None
        self._check_hooks(node)
        timer = next(iter(position.unfired(self._timers, self._firings)), None)
        if self._rounds.is_looping and branch.cancellation(turn):
            timer = None  # the loop may always have another deadline from before the cancel
        arrival = events.receive(turn, branch, timer.due_at if timer else None, self._timing)
        if isinstance(arrival, Parked | BaseException):
            return arrival
        if arrival:
            name, payload, event = self._open(turn, arrival)
            at, seq = max(latest, arrival.sent_at), arrival.seq
            return self._begin(turn, Trigger.EVENT, at, name=name, payload=payload, seq=seq), event
        assert timer is not None
        return self._fire(turn, node, timer, max(latest, timer.due_at)), None

    def _begin(self, turn: Turn, trigger: Trigger, at: int, **facts: Any) -> Entry:
        self.branch.save_fields(turn)  # now, because the new entry may block before it is written
        return self.journal.begin(trigger, at, turn.now(), **facts)

    def _fire(self, turn: Turn, node: Node, timer: Timer, at: int) -> Entry:
        if timer.id != TIMEOUT:
            delay = next(hook.delay for hook in node.afters if hook.id == timer.id)
            return self._begin(turn, Trigger.AFTER, at, name=timer.id, delay=delay)
        if block := self._count_round(len(self.journal.entries)):
            raise block
        return self._begin(turn, Trigger.TIMEOUT, at)

    def _count_round(self, number: int) -> Block | None:
        if self.node is None or self._deadline is None:
            return None
        return self._rounds.count(self.node.state.name, self._deadline, number)

    def _check_hooks(self, node: Node) -> None:
        """A hook that is known by its position must not fire again under another id."""
        delays = {hook.id: hook.delay for hook in node.afters}
        moved = {delay: id for id, delay in self._firings.items() if delays.get(id) != delay}
        for hook in node.afters:
            old = None if hook.id in self._firings else moved.get(hook.delay)
            if old and "#" in (old[0], hook.id[0]):
                raise misfit(
                    f"the after hook {hook.id!r} of {node.state.name} seems to be the one that "
                    f"has fired as {old!r}. Give it id={old!r}."
                )

    def _open(self, turn: Turn, message: InboxMessage) -> tuple[str, bytes, Event]:
        name = message.name.removeprefix(EVENT_MARK)
        try:
            payload = SignalBody.read(message.body).arguments
            return name, payload, self.definition.vocabulary.decode(name, payload)
        except UnknownName:
            # Another worker may know it, but a cancel is not to wait for that.
            status = Status.BLOCKED if turn.cancel else Status.WAITING
            problem = "which the last worker to try doesn't know."
        except CodecError as error:
            problem, status = f"which doesn't fit the code: {error}", Status.BLOCKED
        raise Block(
            f"Event {message.seq} is {name}, {problem} Deploy code that can read it, or call "
            f"discard({message.seq}).",
            status=status,
            signal=message.seq,
        )

    def _start_timers(self, entry: Entry) -> None:
        """Count from the end of the entry hooks, so that a notice they sent gets its full time."""
        if (node := self.node) is None:
            return
        self._timers_from = entry.timers_from
        if not node.terminal and node.immediate is None:
            self._deadline = self._deadline_of(node, entry)
            due_at = self._deadline and self._deadline.due_at
            self._timers = position.timers_of(node, entry.timers_from, due_at)
            kept = {timer.id for timer in self._timers}
            self._cut_off = [hook.id for hook in node.afters if hook.id not in kept]

    def _deadline_of(self, node: Node, entry: Entry) -> Deadline | None:
        if node.timeout is None:
            return None
        branch, since = self.branch, entry.timers_from
        if isinstance(node.timeout.delay, int):
            length = node.timeout.delay
            return Deadline(after(since, length), length, since, is_computed=False)
        what = f"The length of the timeout of {node.state.name}"
        # There `now()` is when the timers begin, so that `deadline - now()` ends at the deadline.
        time = branch.time
        branch.set_time(since)
        try:
            with context.entered(context.Replayed(what, self.here, knows_the_time=True)):
                asked = node.timeout.delay()
            if isinstance(asked, datetime):
                at = instant("It", asked)
                return Deadline(max(entry.at, at), at - since, since, is_computed=True)
            length = nanos("It", asked)
            return Deadline(after(since, length), length, since, is_computed=True)
        except Exception as error:
            self.here.refuse(f"{what} can't be computed. {type(error).__name__}: {error}")
        finally:
            branch.set_time(time, may_go_back=True)
