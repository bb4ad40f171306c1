"""Builds the rows of a rerun in memory, and tries them on today's code. It writes nothing."""

from contextlib import suppress
from dataclasses import replace

from skipper_engine.client.effects import Effect, EndedRun
from skipper_engine.client.rerun_cuts import Cut
from skipper_engine.client.rerun_plans import FamilySignals, Redo, has_any_effect
from skipper_engine.client.rerun_signals import Inheritance
from skipper_engine.clock import after
from skipper_engine.codec import failures
from skipper_engine.errors import CodecError, DefinitionError, RunConflict
from skipper_engine.execution import methods
from skipper_engine.execution.driver import Driver
from skipper_engine.history.documents import Start
from skipper_engine.history.lineage import Lineage, Origin
from skipper_engine.history.log import History
from skipper_engine.history.records import FORMAT, Attempt, Cleared, Floor
from skipper_engine.history.steps import Step
from skipper_engine.host.engine import Engine
from skipper_engine.host.observer import Observer
from skipper_engine.runs import creating, keys
from skipper_engine.runs.reading import definition_of
from skipper_engine.steps.branch import Mode
from skipper_engine.steps.draws import Draws
from skipper_engine.store.reruns import Rerun
from skipper_engine.store.rows import Run, rerun_uid
from skipper_engine.turn.halts import FIX_OR_ROLL_BACK, Block, HistoryEnded, ReplayAgain
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.turn import Turn


class RerunDraft:
    """The rerun of one ended run, with those of the children that it starts again."""

    def __init__(
        self,
        engine: Engine,
        ended: EndedRun,
        id: str,
        from_step: Step | None,
        resends: bool,
        signals: FamilySignals,
        parent: "RerunDraft | None" = None,
    ) -> None:
        old = ended.run
        self._engine, self._ended, self._resends, self._parent = engine, ended, resends, parent
        self._definition = engine.workflow(old.workflow) or definition_of(old)
        self.id, self.uid, self._now = id, rerun_uid(old.uid), engine.clock.now()
        self._signals = signals
        self.cut = cut = Cut(ended, from_step, signals.dropped)
        self._lineage: Lineage = Lineage(
            of=old.retired_id if id == old.id else old.id,
            alias=ended.lineage.alias or old.first_id,
            replaces=[
                *ended.lineage.replaces,
                *(parent._lineage.replaces if parent else ()),
                old.uid,
            ],
            from_step=from_step.position if from_step else None,
        )
        self.redo = Redo(ended.signals_sent(cut.kept))
        again = [step for step in cut.open if not cut.stays_ended(step)]
        self.first_redone = next(iter([*again, *cut.dropped]), None)
        self._history = self._kept_history(again)
        self._adopted = self._kept_children()
        self._below: list[Rerun] = []
        self.resent, self.left_out = list[str](), list[str]()
        for step in again:
            self._start_again(step)
        first_effect = cut.index if has_any_effect(self.redo.again) else None
        unknown, first = self.redo.add_the_rest(ended, cut.dropped)
        if first and first_effect is None:
            first_effect = cut.first_of(first)
        self._inbox = Inheritance(ended, cut.index, None if resends else first_effect, signals)
        self.resent += self._inbox.resent
        self.left_out += self._inbox.left_out
        records = len(self._history.records)
        self._lineage = replace(self._lineage.with_unknown(unknown), records=records)
        self._lineage = replace(self._lineage, origins=self._origins())

    @classmethod
    def of_a_family(
        cls, engine: Engine, ended: EndedRun, id: str, from_step: Step | None, resends: bool
    ) -> "RerunDraft":
        """A dropped signal moves the cut of the run that took it, which may drop further ones."""
        signals = FamilySignals()
        while True:
            draft = cls(engine, ended, id, from_step, resends, signals)
            dropped = signals.dropped | draft.redo.dropped_signals
            found = FamilySignals((signals.kept | draft.redo.kept_signals) - dropped, dropped)
            if found == signals:
                return draft
            signals = found

    def rows(self) -> list[Rerun]:
        """Gives its own first."""
        ended, packed = self._ended, self._history.pack(final=False)
        run = self._run(self._lineage, self._engine)
        run = replace(run, history=packed.tail, segments=len(packed.segments))
        signals, tags = self._inbox.outcomes, ended.start.tags
        return [Rerun(run, ended.run, tags, packed.segments, signals, self._adopted), *self._below]

    def _kept_history(self, again: list[Step]) -> History:
        ended, cut, history = self._ended, self.cut, History()
        delayed = {cut.child_of(step): step for step in again if not step.is_workflow}
        history.add(Floor(FORMAT))  # an older worker would give every call a new key
        for record in ended.history.records[: cut.index]:
            if isinstance(record, Attempt) and (step := delayed.get(record.child)):
                id, key = self._id_of_the_delayed(step), self._key_of_the_delayed(step)
                record = record._replace(child=id, given_key=key)
            if not isinstance(record, Floor):
                history.add(record)
        for step in sorted({*cut.open} - {*again}, key=lambda step: step.order):
            history.add(step.last)
        # What the ended run made final stays so, even if the rerun begins before it did that.
        cleared = [s.position for s in cut.kept if s.position in ended.history.cleared]
        if cleared := [position for position in cleared if position not in history.cleared]:
            history.add(Cleared(self._now, cleared))
        return history

    def _kept_children(self) -> list[str]:
        """Gives the ids of the ended child workflows that become the rerun's."""
        history, found = self._history, []
        for id, step in history.children.items():
            child = self._ended.children.get(id) if step.is_workflow and step.settled else None
            found += [child.id] if child else []
            is_needed = step.is_workflow and step.settled and step.position in history.undoable
            if is_needed and not (child and child.id == id):
                raise RunConflict(
                    f"Run {id!r}, which is a part of {self._ended.run.id!r}, has been deleted or "
                    "started afresh, so a rerun that keeps it could not undo it."
                )
        return found

    def _start_again(self, step: Step) -> None:
        """Make a new child for the step."""
        ended, how = self._ended, (self._resends, self._signals, self)
        if step.is_workflow and (below := ended.below(step)):
            draft = RerunDraft(self._engine, below, below.run.id, None, *how)
            self._below += draft.rows()
            self.redo.extend(draft.redo)
            self.resent += draft.resent
            self.left_out += draft.left_out
            return
        if (old := ended.child(step)) is None:
            raise RunConflict(f"Run {step.child!r} has been deleted meanwhile. Try again.")
        was, key = Start.read(old.start), self._key_of_the_delayed(step)
        # It still has to reckon with what it was given, unless it has repeated that.
        repeated = [step.given_key] if step.given_key and step.tried else []
        unknown = (Lineage.in_(was) or Lineage()).not_among(repeated)
        unknown += filter(None, [self.redo.add_call(ended, step)])
        lineage = Lineage(alias=self._lineage.alias).with_unknown(unknown).seal()
        start = replace(was, at=self._now, key=key, lineage=lineage)
        start = replace(start, holder=self._holder, has_stakes=self._has_stakes, trace=None)
        id = self._id_of_the_delayed(step)
        run = creating.new_run(self._engine, id, old.workflow, old.queue, start, old.priority)
        self._below.append(Rerun(self._as_a_child(run)))

    def _key_of_the_delayed(self, step: Step) -> str:
        ended = self._ended
        if ended.effect_of(step) is Effect.UNKNOWN or (step.given_key and not step.tried):
            return ended.keys.of(step.key)
        return keys.idempotency_key(keys.Generation(self.uid, ended.run.generation), step.key)

    def _id_of_the_delayed(self, step: Step) -> str:
        seed = keys.Generation(self.uid, self._ended.run.generation)
        return keys.child_id(self.id, keys.idempotency_key(seed, step.key))

    def _as_a_child(self, run: Run) -> Run:
        """It is not due until the rerun has begun, which its limits may hold up."""
        return replace(run, parent=self.uid, parent_id=self.id, due_at=None)

    @property
    def _holder(self) -> bytes | None:
        if self._definition.options.limits:
            return self.uid
        return self._parent._holder if self._parent else None

    @property
    def _has_stakes(self) -> bool | None:
        return bool(self._history.undoable or (self._parent and self._parent._has_stakes)) or None

    def _origins(self) -> list[list[object]]:
        """Replay the kept steps, to see that they fit and which random values they have used."""
        ended, count = self._ended, len(self.cut.kept)
        earlier = [*ended.lineage.every_origin, Origin(ended.run.uid, count, None)]
        draws = self._replay(replace(self._lineage, origins=[*map(list, earlier)]))
        used = draws.made if self.cut.is_at_a_doubt else draws.replayed
        origins: list[list[object]] = []
        for uid, steps, its_own in earlier:
            limits = used if its_own is None else its_own
            shared = {name: min(n, limits[name]) for name, n in used.items() if name in limits}
            origins.append([uid, min(steps, count), shared])
        if used != draws.made:
            self._replay(replace(self._lineage, origins=origins))
        return origins

    def _replay(self, lineage: Lineage) -> Draws:
        engine = replace(self._engine, observer=Observer(), hooks=None)
        lease = Lease(engine, replace(self._run(lineage, engine), inbox=0, applied=0, reports=0))
        while True:
            turn, history = Turn(lease, inline=False), History()
            for record in self._history.records:  # a copy, since a replay may add to it
                history.add(record)
            try:
                turn.load(history)
                main = methods.main_execution(turn, self._definition, Mode.CHECK)
                Driver(turn).run(main)
                if main.error and main.branch.cursor.has_unmatched_steps:
                    raise Block(f"Its replay raises {failures.describe(main.error)}.")
                main.branch.cursor.catch_up("returns")
            except ReplayAgain:
                continue
            except HistoryEnded:
                pass
            except (Block, CodecError, DefinitionError) as misfit:
                raise RunConflict(
                    f"Today's code doesn't fit the steps that a rerun of {self._ended.run.id!r} "
                    f"would keep. {str(misfit).removesuffix(FIX_OR_ROLL_BACK).strip()} Or give an "
                    "earlier from_step."
                ) from None
            return main.program.draws

    def _run(self, lineage: Lineage, engine: Engine) -> Run:
        old, was, now, parent = self._ended.run, self._ended.start, self._now, self._parent
        began = old.created_at if old.generation else was.at
        start = replace(
            was,
            at=now,
            deadline=was.deadline and after(now, was.deadline - began),
            lineage=lineage.seal(),
            previous=old.retired_id if self.id == old.id else None,
            holder=parent._holder if parent else None,
            has_stakes=parent._has_stakes if parent else None,
            # Its links have been told how the first run ended.
            then=None,
            then_input=None,
            trace=None,
            debounced_since=None,
        )
        if not (self._history.steps or self._history.notes or lineage.doubts):
            with suppress(CodecError):  # the replay says what is wrong
                today = self._definition.new_start(was.input, now)
                start = replace(start, fields=today.fields, versions=today.versions, format=FORMAT)
        run = creating.new_run(engine, self.id, old.workflow, old.queue, start, old.priority)
        run = replace(run, uid=self.uid, generation=old.generation, reports=old.reports)
        run = replace(run, inbox=old.inbox, applied=self._inbox.applied)
        return parent._as_a_child(run) if parent else creating.with_wake_up(engine, run)
