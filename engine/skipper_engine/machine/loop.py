"""The method of every machine: walk the journal, then take events and timers as they come."""

from datetime import datetime
from enum import Enum
from typing import TYPE_CHECKING, Any

from skipper_engine import context
from skipper_engine.clock import after, instant, nanos
from skipper_engine.errors import CodecError
from skipper_engine.execution.execution import Flow
from skipper_engine.execution.methods import is_bug
from skipper_engine.history.documents import SignalBody
from skipper_engine.logs import log
from skipper_engine.machine import encoding, position, results
from skipper_engine.machine.encoding import Entry, scope_of
from skipper_engine.machine.events import Event, UnknownName
from skipper_engine.machine.graph import Graph, Node
from skipper_engine.machine.journal import Journal
from skipper_engine.machine.position import TIMEOUT, Position, Timer
from skipper_engine.machine.rounds import Deadline, Rounds
from skipper_engine.machine.stepping import Stepping
from skipper_engine.machine.transitions import Outcome, Trigger
from skipper_engine.status import Status
from skipper_engine.steps import events
from skipper_engine.store.rows import EVENT_MARK, InboxMessage
from skipper_engine.turn.halts import Block, ContinueAsNew, Released, misfit

if TYPE_CHECKING:
    from skipper_engine.machine.definition import MachineDefinition


class Loop:
    def __init__(self, flow: Flow, definition: "MachineDefinition", graph: Graph) -> None:
        self.flow = flow
        self.definition = definition
        self.graph = graph
        self.journal = Journal()
        # How many entries it has been through.
        self._taken = 0
        self.node: Node | None = None
        self._position: Position | None = None
        # The entry that led to the state, and what came of the state's timers.
        self._entered_by: Entry | None = None
        self._timers: list[Timer] = []
        self._deadline: Deadline | None = None
        self._cut_off: list[str] = []
        self._rounds = Rounds(flow)
        # The event that the sender is still to hear about.
        self._answering: Entry | None = None
        # The after hooks that have fired since the state was entered, and their delays then.
        self._firings: dict[str, int | None] = {}
        self._timing = definition.timing(graph)
        flow.before_going_live = self._write_journal
        flow.more_fields = self._fields
        flow.instance.current_state = graph.initial

    def run(self) -> Enum:
        """Replay follows the journal, and never the clock. It may be called again after a park."""
        self.flow.durably(self._open_journal)
        self._await(self._taken)
        for entry in self.journal.entries[self._taken :]:
            self._take(entry, self.flow.durably(self._replay, entry))
        self.flow.durably(self._answer_late)
        while self.node is None or not self.node.terminal:
            self._take(*self.flow.durably(self._next))
        return self.node.state

    def enter(self, node: Node, at: int) -> None:
        self.node = node
        self._entered_by = self.journal.entries[self._taken]
        self._timers = []
        self._deadline = None
        self._cut_off = []
        self._firings = {}
        self._position = Position(node.state.name, at, terminal=node.terminal)
        self._position.moving = node.immediate is not None
        self.flow.instance.current_state = node.state

    def _take(self, entry: Entry, event: Event | None) -> None:
        is_live, flow = not entry.done, self.flow
        flow.time = max(flow.time or 0, entry.at)
        if self._position and entry.trigger in (Trigger.TIMEOUT, Trigger.AFTER):
            self._position.fired.append(entry.name or TIMEOUT)
            self._firings[entry.name or TIMEOUT] = entry.delay
        if entry.trigger is Trigger.EVENT:
            self._rounds.reset()
        if entry.trigger is not Trigger.AUTOMATIC:
            self._answering = entry if entry.seq else None
        stepping = Stepping(self, entry, event)
        try:
            stepping.run()
            self._await(entry.number + 1)
            if entry.outcome and entry.outcome.enters:
                self._start_timers(entry)
        except ContinueAsNew:
            if is_live and not flow.replay.has_unmatched_steps:
                flow.next_at = entry.at
                flow.durably(self._complete, Outcome.TRANSITION, self.graph.initial)
            raise
        except Exception as error:
            if not is_bug(flow, error):
                flow.durably(lambda _: self.journal.write())  # the run fails with this entry
            raise
        if is_live:
            flow.durably(self._complete, None, self._resting)
        stepping.complain()
        self._taken += 1

    def _write_journal(self) -> None:
        journal, node, entry = self.journal, self.node, self._entered_by
        journal.write()
        if node is None or entry is None or entry.hooks_done is None:
            return
        if (node.afters or node.timeout) and entry.hooks_done != entry.at:
            journal.remark(encoding.TIMERS_FOLLOW_HOOKS)
        if self._cut_off and not self.flow.replaying:
            state = node.state.name
            if new := [id for id in self._cut_off if journal.remark(encoding.CUT_OFF, state, id)]:
                log.warning(
                    "Run %r: the timeout of %s comes before its after hooks %s, which won't fire.",
                    *(self.flow.run_id, state, new),
                )

    def _await(self, number: int) -> None:
        is_past = number < len(self.journal.entries)
        self.flow.enter_scope(
            scope_of(number, None), (lambda: "its next event") if is_past else None
        )

    def _complete(self, flow: Flow, outcome: Outcome | None, resting: Enum | None) -> None:
        # A full history stops an entry only now, so that its handler could continue as new.
        flow.go_live(adds_record=flow.next_input is None)
        event = self._answering
        if event and event.seq and resting is not None:
            stored = results.receipt(outcome or event.outcome or Outcome.UNKNOWN, resting)
            flow.turn.inbox.outcomes[event.seq] = stored

    def _answer_late(self, flow: Flow) -> None:
        """For an event that was waiting on an immediate transition that newer code has dropped."""
        saved = Position.saved_in(flow.turn.run.state)
        if saved and saved.moving and self._resting is not None:
            self._complete(flow, None, self._resting)

    @property
    def _resting(self) -> Enum | None:
        return self.node.state if self.node and self.node.immediate is None else None

    def _open_journal(self, flow: Flow) -> None:
        """Fails on a name that the code has lost before any handler runs."""
        journal, vocabulary = self.journal, self.definition.vocabulary
        journal.open(flow.turn)
        for kind, name in journal.dictionary.names:
            if kind == encoding.EVENT:
                vocabulary.event(name)
            elif kind == encoding.STATE and vocabulary.state(name) not in self.graph.nodes:
                raise misfit(f"the run has been in {name}, which define() no longer has.")

    def _replay(self, flow: Flow, entry: Entry) -> Event | None:
        node = self.node
        # A wait in a state that now moves on by itself, or ends the run, would be another past.
        stayed = entry.trigger is not Trigger.AUTOMATIC
        if node and (node.terminal or (stayed and node.immediate is not None)):
            raise misfit(f"the run had stayed in {node.state.name}, which it now leaves at once.")
        events.recall(flow)
        if entry.trigger is Trigger.TIMEOUT:
            self._count_round(entry.number)  # it has fired, whatever the count says today
        if entry.trigger is not Trigger.EVENT:
            return None
        return self.definition.vocabulary.decode(entry.name or "", entry.payload or b"")

    def _next(self, flow: Flow) -> tuple[Entry, Event | None] | BaseException:
        journal = self.journal
        if flow.cancelled:
            return flow.cancelled  # a handler swallowed it
        if self.node is None or self._position is None:
            flow.go_live(adds_record=False)
            return self._begin(Trigger.INITIAL, flow.turn.start.at), None
        latest = journal.entries[-1].at
        if self.node.immediate is not None:
            events.recall(flow)
            flow.go_live(adds_record=False)
            return self._begin(Trigger.AUTOMATIC, latest), None
        self._check_hooks(self.node)
        timer = next(iter(position.unfired(self._timers, self._position.fired)), None)
        if self._rounds.is_looping and flow.cancellation():
            timer = None  # the loop may always have another deadline from before the cancel
        try:
            arrival = events.receive(flow, timer.due_at if timer else None, self._timing)
        except Released:
            resting = flow.turn.engine.resting
            flow.resume = self.run if resting and resting.suits(flow) else None
            raise
        if isinstance(arrival, BaseException):
            return arrival
        if arrival:
            name, payload, event = self._open(arrival)
            at = max(latest, arrival.sent_at)
            return self._begin(Trigger.EVENT, at, name, payload, arrival.seq), event
        assert timer is not None
        return self._fire(self.node, timer, max(latest, timer.due_at)), None

    def _begin(self, trigger: Trigger, at: int, *event: Any) -> Entry:
        self.flow.save_fields()  # now, because the new entry may block before it is written
        return self.journal.begin(trigger, at, *event)

    def _fire(self, node: Node, timer: Timer, at: int) -> Entry:
        if timer.id != TIMEOUT:
            entry = self._begin(Trigger.AFTER, at, timer.id)
            entry.delay = next(hook.delay for hook in node.afters if hook.id == timer.id)
            return entry
        if block := self._count_round(len(self.journal.entries)):
            raise block
        return self._begin(Trigger.TIMEOUT, at)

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

    def _open(self, message: InboxMessage) -> tuple[str, bytes, Event]:
        name = message.name.removeprefix(EVENT_MARK)
        try:
            payload = SignalBody.read(message.body).arguments
            return name, payload, self.definition.vocabulary.decode(name, payload)
        except UnknownName:
            # Another worker may know it, but a cancel is not to wait for that.
            status = Status.BLOCKED if self.flow.turn.cancel else Status.WAITING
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
        node, here = self.node, self._position
        if node is None or here is None:
            return
        here.timers_from = entry.timers_from
        if not node.terminal and node.immediate is None:
            self._deadline = self._deadline_of(node, entry)
            due_at = self._deadline and self._deadline.due_at
            self._timers = position.timers_of(node, here.timers_from, due_at)
            kept = {timer.id for timer in self._timers}
            self._cut_off = [hook.id for hook in node.afters if hook.id not in kept]

    def _deadline_of(self, node: Node, entry: Entry) -> Deadline | None:
        if node.timeout is None:
            return None
        flow, since = self.flow, entry.timers_from
        if isinstance(node.timeout.delay, int):
            length = node.timeout.delay
            return Deadline(after(since, length), length, since, is_computed=False)
        what = f"The length of the timeout of {node.state.name}"
        # There `now()` is when the timers begin, so that `deadline - now()` ends at the deadline.
        time, flow.time = flow.time, max(flow.time or 0, since)
        try:
            with context.entered(context.Replayed(what, flow, knows_the_time=True)):
                asked = node.timeout.delay()
            if isinstance(asked, datetime):
                at = instant("It", asked)
                return Deadline(max(entry.at, at), at - since, since, is_computed=True)
            length = nanos("It", asked)
            return Deadline(after(since, length), length, since, is_computed=True)
        except Exception as error:
            flow.refuse(f"{what} can't be computed. {type(error).__name__}: {error}")
        finally:
            flow.time = time

    def _fields(self) -> dict[str, bytes] | None:
        """Nothing is saved while the journal lags, so that the two always agree."""
        if self._position is None or not self.journal.is_written:
            return None
        self._position.timers = position.unfired(self._timers, self._position.fired)
        return {position.FIELD: self._position.encode()}
