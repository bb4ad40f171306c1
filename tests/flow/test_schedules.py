"""Schedules: their ticks, overlaps, downtime and deploys."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.client import declaring
from skipper_engine.clock import SECOND

HOUR, DAY = 3600, 86400
NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)


def job(cron=None, takes=0, **options):
    """Gives a workflow, and the ticks that its runs have begun for."""
    ticks = []

    @sk.action
    def note(tick: datetime, name: str) -> None:
        ticks.append(tick)
        if name == "fail":
            raise sk.NonRetryableError("no")

    @sk.workflow(schedule=cron, **options)
    def report(name: str = "all") -> str:
        note(sk.scheduled_at(), name)
        sk.sleep(takes)
        return name

    return report, ticks


def hours(ticks):
    return [(tick - NEW_YEAR) / timedelta(hours=1) for tick in ticks]


def downtime(h, seconds):
    h.engine.clock.move_to(h.engine.clock.now() + seconds * SECOND)


def test_each_tick_is_a_run_with_its_own_id_and_time(h, ops):
    report, ticks = job(sk.Cron("30 2 * * *", tz="Europe/Berlin"))
    h.advance(DAY)
    assert ticks == []  # until the test asks for it
    h.schedule(report)
    h.advance(2 * DAY)
    assert [str(tick) for tick in ticks] == [
        "2030-01-02 02:30:00+01:00",
        "2030-01-03 02:30:00+01:00",
    ]
    info = report.handle("report@2030-01-03T01:30:00Z").describe()
    assert (info.result, info.schedule, info.created_at) == ("all", "report", ticks[1])
    assert ops.describe_schedule(report).next_at == ticks[1] + timedelta(days=1)


@pytest.mark.parametrize(
    ("cron", "day", "times"),
    [
        ("30 2 * * *", (3, 30), ["30 02:30+0100", "31 03:00+0200", "01 02:30+0200"]),
        ("30 2 * * *", (10, 26), ["26 02:30+0200", "27 02:30+0200", "28 02:30+0100"]),
        ("0 2,3 31 3 *", (3, 30), ["31 03:00+0200"]),
    ],
)
def test_a_daily_job_fires_once_on_the_days_of_a_clock_change(cron, day, times):
    with Harness(now=datetime(2030, *day, tzinfo=ZoneInfo("Europe/Berlin"))) as h:
        report, ticks = job(sk.Cron(cron, "Europe/Berlin"))
        h.schedule(report)
        h.advance(3 * DAY - 2 * HOUR)
        assert [f"{tick:%d %H:%M%z}" for tick in ticks] == times


def test_an_hourly_job_keeps_its_pace_through_a_clock_change():
    with Harness(now=datetime(2030, 10, 26, 22, tzinfo=UTC)) as h:
        report, ticks = job(sk.Cron("0 * * * *", "Europe/Berlin"))
        h.schedule(report)
        h.advance(5 * HOUR)
        assert [tick.astimezone(UTC).hour for tick in ticks] == [23, 0, 1, 2, 3]


def test_one_schedule_a_customer_is_made_changed_and_deleted(anywhere, ops):
    report, ticks = job()
    for name in ("ann", "bob"):
        report.handle(name, tags={"who": name}, priority=2).schedule("0 * * * *", name)
    anywhere.advance(HOUR)
    report.handle("ann").schedule(sk.Cron("0 0 1 1 *"), name="anna")
    assert [report.handle("bob").unschedule() for _ in "12"] == [True, False]
    anywhere.advance(HOUR)
    (run,) = ops.runs(tags={"who": "bob"})
    assert (len(ticks), run.result, run.priority) == (2, "bob", 2)
    assert [(one.id, one.input) for one in ops.schedules()] == [("ann", {"name": "anna"})]


def test_scheduling_again_loses_no_tick_that_is_due(h):
    report, ticks = job()
    for _ in range(3):
        report.handle("s").schedule("0 * * * *")
        downtime(h, HOUR)
        report.handle("s").schedule("0 * * * *")
        h.drain()
    assert hours(ticks) == [1, 2, 3]


def test_a_failed_tick_does_not_end_the_schedule(h, ops):
    report, ticks = job()
    report.handle("s").schedule("@hourly", "fail")
    h.advance(3 * HOUR)
    assert (len(ticks), ops.runs(status="FAILED").count()) == (3, 3)


@pytest.mark.parametrize(
    ("overlap", "begun", "skipped"),
    [("queue", [1, 2, 3], 0), ("skip", [1, 4], 4), ("allow", [1, 2, 3, 4, 5, 6], 0)],
)
def test_ticks_that_come_during_a_run(h, ops, overlap, begun, skipped):
    report, ticks = job(sk.Cron("0 * * * *", overlap=overlap), takes=2.5 * HOUR)
    h.schedule(report)
    h.advance(6 * HOUR)
    assert (hours(ticks), ops.describe_schedule(report).skipped) == (begun, skipped)


def test_the_queue_is_bounded_and_what_it_skips_is_visible(anywhere, ops, caplog):
    report, ticks = job()
    report.handle("s").schedule("* * * * *")
    ops.pause(report)
    anywhere.advance(15 * 60)
    seen = ops.describe_schedule("s")
    assert (seen.queued, [(s.count, s.cause) for s in seen.skips]) == (10, [(4, "queue full")])
    assert "The schedule 's' has skipped ticks (queue full)" in caplog.text
    ops.resume(report)
    anywhere.drain()
    assert len(ticks) == 11 and ticks == sorted(ticks)


@pytest.mark.parametrize("overlap", ["queue", "skip", "allow"])
@pytest.mark.parametrize("catch_up", [False, True])
def test_after_downtime(h, ops, overlap, catch_up):
    report, ticks = job(sk.Cron("0 * * * *", overlap=overlap, catch_up=catch_up))
    h.schedule(report)
    downtime(h, 30 * HOUR + 60)
    h.drain()
    assert hours(ticks) == (list(range(1, 31)) if catch_up else [30])
    skips = [
        (*hours([s.first, s.last]), s.count, s.cause) for s in ops.describe_schedule(report).skips
    ]
    assert skips == ([] if catch_up else [(1, 29, 29, "missed")])


def test_a_very_long_gap_is_jumped_over(h, ops):
    report, ticks = job(sk.Cron("* * * * * *"))
    h.schedule(report)
    downtime(h, 365 * DAY)
    h.drain()
    (skip,) = ops.describe_schedule(report).skips
    assert (ticks, skip.last) == ([h.now], h.now - timedelta(seconds=1))


def test_catching_up_loses_nothing_when_the_queue_is_full(h, monkeypatch):
    monkeypatch.setattr("skipper_engine.runs.plans.BACKFILLED_TICKS", 3)
    report, ticks = job(sk.Cron("0 * * * *", catch_up=True), takes=1)
    h.schedule(report)
    downtime(h, 20 * HOUR)
    h.advance(60)
    assert hours(ticks) == list(range(1, 21))


@pytest.mark.parametrize("catch_up", [False, True])
def test_pause_trigger_and_resume(h, ops, catch_up):
    report, ticks = job(sk.Cron("0 * * * *", catch_up=catch_up))
    h.schedule(report)
    ops.pause_schedule(report, by="ann")
    h.advance(2.5 * HOUR)
    assert (ticks, ops.describe_schedule(report).paused_by) == ([], "ann")
    assert report.handle(ops.trigger(report)).result() == "all"
    ops.resume_schedule(report)
    h.advance(HOUR)
    assert hours(ticks) == ([2.5, 1, 2, 3] if catch_up else [2.5, 3])
    assert [s.cause for s in ops.describe_schedule(report).skips] == ["paused"] * (not catch_up)


def test_a_backfill_runs_only_the_past_ticks_that_have_no_run(h, ops):
    report, ticks = job(sk.Cron("0 * * * *"), takes=1)
    h.schedule(report)
    h.advance(HOUR + 5)
    since, until = NEW_YEAR - timedelta(hours=1), NEW_YEAR + timedelta(days=1)
    ids = ops.backfill(report, since, until)
    assert ids == ["report@2029-12-31T23:00:00Z", "report@2030-01-01T00:00:00Z"]
    assert ops.backfill(report, since, until) == []
    h.advance(5)
    assert hours(ticks) == [1, -1, 0]
    with pytest.raises(sk.LimitExceeded, match="shorter time"):
        ops.backfill(report, since - timedelta(days=90), until)


def test_old_and_new_workers_do_not_fight_and_a_rollback_still_counts(h, ops):
    old = job("0 1 * * *")[0].__skipper_definition__
    h.drain()
    new = job("0 2 * * *")[0].__skipper_definition__

    def after(*workers):
        seen = set()
        for _ in range(12):
            for worker in workers:
                declaring.declare_schedules(h.engine, [worker], vouches_for=60 * SECOND)
                seen.add(ops.describe_schedule("report").cron)
            h.advance(10)
        return seen

    assert after(old) == {"0 1 * * *"}
    assert after(new, old) == {"0 2 * * *"}
    after(old)
    assert after(old) == {"0 1 * * *"}


def test_a_schedule_that_the_code_has_lost_ends_once_no_worker_vouches_for_it(h, ops):
    report, _ = job("* * * * *")
    declaring.declare_schedules(h.engine, [report.__skipper_definition__], 90 * SECOND)
    with pytest.raises(sk.RunConflict, match="declared in code"):
        report.handle("report").unschedule()
    _, ticks = job()
    h.advance(600)
    assert (len(ticks), list(ops.schedules())) == (1, [])


def test_a_tick_whose_run_cannot_be_made_waits_and_says_why(h, ops, code):
    class Report(sk.Workflow):
        total: int = sk.state_field(factory=lambda: 1 // (not code.new))

        def run(self) -> None:
            pass

    Report.handle("s").schedule("0 * * * *")
    code.new = True
    h.advance(HOUR + 30)
    assert "ZeroDivisionError" in ops.describe_schedule("s").problem
    assert "schedule" in [problem.code for problem in ops.doctor()]
    code.new = False
    h.advance(30)
    assert (ops.describe_schedule("s").problem, ops.runs(status="COMPLETED").count()) == (None, 1)


def test_the_check_finds_a_schedule_that_no_longer_fits(h, ops):
    def define(is_new):
        def old(name: str) -> None: ...
        def new(name: str, region: str) -> None: ...

        new.__qualname__ = old.__qualname__
        return sk.workflow(name="sync")(new if is_new else old)

    define(False).handle("s").schedule("@daily", "ann")
    assert ops.check_replay().ok
    define(True)
    (finding,) = ops.check_replay().would_block
    assert finding.runs == ["s"] and "region" in finding.cause


def test_a_schedule_joins_the_callers_transaction(anywhere, ops):
    report, _ = job()
    with anywhere.engine.store.database.engine.connect() as connection:
        connection.execution_options(isolation_level="SERIALIZABLE")
        for id, end in (("kept", connection.commit), ("lost", connection.rollback)):
            report.handle(id).using(connection).schedule("@daily")
            end()
    assert [one.id for one in ops.schedules()] == ["kept"]


def test_a_subclass_does_not_inherit_the_schedule(h):
    class Base(sk.Workflow, schedule="@daily"):
        def run(self) -> None: ...

    class Other(Base):
        pass

    with pytest.raises(TypeError, match="not a workflow with a schedule"):
        h.schedule(Other)


@pytest.mark.parametrize(
    "written",
    [
        (" 0  0 * * * ", "utc"),
        ("@Daily", UTC),
        ("0\t0 * * *\n", ZoneInfo("UTC")),
        ("@midnight", " UTC"),
    ],
)
def test_cron_as_people_write_it(written):
    assert sk.Cron(*written) == sk.Cron("0 0 * * *")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sk.Cron("30 25 * * *"), "bad hour"),
        (lambda: sk.Cron("*/90 * * * *"), "counts anew after 60"),
        (lambda: sk.Cron("every day"), "five fields"),
        (lambda: sk.Cron("0 0 30 2 *"), "day-of-month"),
        (lambda: sk.Cron("@daily", "Europe/Berln"), "Did you mean 'Europe/Berlin'"),
        (lambda: sk.Cron("@daily", "../etc/passwd"), "no time zone"),
        (lambda: sk.Cron("@daily", overlap="wait"), "'queue', 'skip' or 'allow'"),
        (lambda: job(timedelta(hours=1)), "is an sk.Cron"),
        (lambda: sk.workflow(schedule="@daily")(lambda day: None), "no arguments"),
        (lambda: job()[0].handle().schedule("@daily"), "needs an id"),
        (lambda: job()[0].handle("s", countdown=5).schedule("@daily"), "leave the handle's other"),
        (lambda: job()[0].handle("s").schedule("@daily", 1, 2), "Wrong arguments"),
    ],
)
def test_a_wrong_schedule_is_refused(h, make, words):
    with pytest.raises((sk.SkipperError, ValueError), match=words):
        make()


def test_each_trigger_is_a_run_of_its_own(h, ops):
    report, ticks = job("* * * * *")
    h.schedule(report)
    h.advance(60)
    ids = {ops.trigger(report) for _ in range(3)}
    h.drain()
    assert (len(ids), len(ticks)) == (3, 4)


def test_a_space_in_a_list_adds_no_field():
    assert sk.Cron("0 9 * * 1, 3") == sk.Cron("0 9 * * 1,3")
