"""Payloads at rest: that none is plain, what a missing key does, and changing keys."""

import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from celery import Celery
from click.testing import CliRunner

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.cli import main
from skipper_celery.testing import Harness
from skipper_engine.store import schema
from tests.recovery import secretive
from tests.recovery.secretive import KINDS, NEW, OLD, readable
from tests.support.asserting import A_WHILE, assert_blocked, status
from tests.support.faults import Faults


@pytest.fixture
def code(h):
    return secretive.define()


@pytest.fixture
def with_keys(monkeypatch):
    """Opens a harness that has these keys, and goes on from the last one's time."""
    times = [datetime(2030, 1, 1, tzinfo=UTC)]

    @contextmanager
    def with_keys(url, *keys):
        monkeypatch.setattr(hosts, "newest", None)
        app = Celery(broker="memory://", set_as_current=False)
        skipper = sk.Skipper(app, encryption_keys=keys or None)
        with Harness(url, now=times[-1]) as harness:
            yield harness, skipper
            times.append(harness.now)

    return with_keys


def finish(code):
    run = code[0].handle("open")
    assert run.signal(code[0].note, "end").result() == "hush-reply"
    assert run.result() == ["hush-field", "hush-signal", "end"]


def test_no_table_has_a_plain_payload_and_everything_reads_back(database_url, with_keys, code):
    with with_keys(database_url, NEW) as (h, skipper):
        run = secretive.fill(h, *code)
        assert readable(h) == set()
        assert (run.describe().progress, run.history()[0].result) == (
            "hush-progress",
            "hush-result",
        )
        assert [item.value for item in run.emitted()] == ["hush-emitted", "hush-item"]
        assert skipper.runs(reason="hush-reason").page().runs[0].input == {"text": "hush-input"}
        assert skipper.describe_schedule("yearly").input == {"text": "hush-schedule"}
        coming = code[0].handle("coming").start("")
        h.drain()
        assert coming.fields()["notes"] == ["hush-field", "hush-early"]
        assert skipper.check_replay().ok and skipper.rekey().rewritten == 0
        finish(code)
        assert readable(h) == set()


def test_plain_rows_open_and_are_rekeyed(database_url, with_keys, code):
    with with_keys(database_url) as (h, _):
        secretive.fill(h, *code)
        assert readable(h) == KINDS  # so the search can see all that it looks for
    for keys in ([OLD], [NEW, OLD]):
        with with_keys(database_url, *keys) as (h, skipper):
            assert code[0].handle("open").describe().input == {"text": "hush-input"}
            to_do = skipper.rekey(dry_run=True).rewritten
            assert skipper.rekey() == sk.RekeyReport(to_do, [], []) and to_do > 20
            assert readable(h) == set() and skipper.rekey().rewritten == 0
    with with_keys(database_url, NEW):
        finish(code)


def test_a_rekey_that_is_cut_short_goes_on_from_there(sqlite_url, with_keys, code):
    def interrupt(runs):
        raise KeyboardInterrupt

    with with_keys(sqlite_url, OLD) as (h, _):
        secretive.fill(h, *code)
    with with_keys(sqlite_url, NEW, OLD) as (h, skipper):
        whole = skipper.rekey(dry_run=True).rewritten
        with pytest.raises(KeyboardInterrupt):
            skipper.rekey(progress=interrupt)
        assert 0 < skipper.rekey().rewritten < whole


def test_a_turn_goes_on_through_a_rekey_of_its_row(database_url, with_keys, code):
    Keeper = code[0]
    with with_keys(database_url, OLD) as (h, _):
        run = Keeper.handle("open").start("")
        h.drain()
        run.cancel("hush-reason")
    with with_keys(database_url, NEW, OLD) as (h, skipper):

        def meanwhile(*_):
            assert skipper.rekey().ok
            run.signal(Keeper.note, "late")  # so that the write compares the cancel

        faults = Faults(h.engine)
        faults.at("before_commit", do=meanwhile, once=True)
        h.drain()
        faults.check()
        assert (status(run), run.describe().reason) == ("CANCELLED", "hush-reason")


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_row_that_is_held_is_reported_and_left(request, kind, with_keys, code):
    url = request.getfixturevalue(f"{kind}_url")
    with with_keys(url, OLD):
        code[1].handle("held").start("")
    with (
        with_keys(url, NEW, OLD) as (h, skipper),
        h.engine.store.database.engine.connect() as other,
    ):
        other.execution_options(isolation_level="READ COMMITTED")
        other.execute(schema.runs.select().with_for_update())
        assert skipper.rekey() == sk.RekeyReport(0, ["held"], [])
        other.rollback()
        assert skipper.rekey() == sk.RekeyReport(1, [], [])


@pytest.mark.parametrize("wrong", [(), (OLD,)], ids=["no key", "a wrong key"])
def test_a_missing_key_blocks_the_run_and_destroys_nothing(sqlite_url, with_keys, code, wrong):
    with with_keys(sqlite_url, NEW) as (h, _):
        secretive.fill(h, *code)
        run = code[0].handle("r").start("")
        run.signal(code[0].note, "hush-signal").result()
        run.signal(code[0].note, "end")
    with with_keys(sqlite_url, *wrong) as (h, skipper):
        h.advance(A_WHILE)
        assert_blocked(run, "is encrypted", "encryption_keys")
        with pytest.raises(sk.KeyMissing):
            run.fields()
        with pytest.raises(sk.KeyMissing):
            code[1].handle("failed~rerun1").rerun()
        for send in (lambda: run.signal(code[0].note, "hush-signal"), run.cancel):
            with pytest.raises(sk.ConfigurationError, match="a key that this process lacks"):
                send()
        with pytest.raises(sk.KeyMissing, match="may have that reason"):
            skipper.erase(reason="hush", dry_run=True)
        assert readable(h) == set()
    with with_keys(sqlite_url, NEW) as (h, _):
        assert_blocked(run, "stored input can't be read")  # others can read why, too
        h.advance(A_WHILE)
        assert run.result() == ["hush-field", "hush-signal", "end"]


def test_a_run_that_began_plain_takes_no_more_plain_signals(sqlite_url, with_keys, code):
    with with_keys(sqlite_url):
        run = code[0].handle("r").start("")
    with with_keys(sqlite_url, NEW) as (h, _):
        h.drain()
    with with_keys(sqlite_url), pytest.raises(sk.ConfigurationError, match="this process lacks"):
        run.signal(code[0].note, "hush-signal")


def test_a_rekey_finds_a_run_that_a_restart_renames_meanwhile(
    sqlite_url, with_keys, code, monkeypatch
):
    with with_keys(sqlite_url, OLD) as (h, _):
        code[1].handle("r").start("text")
        h.advance(A_WHILE)
    with with_keys(sqlite_url, NEW, OLD) as (h, skipper):
        rewrite = h.engine.store.rekeying.rewrite

        def after_a_restart(rows):
            if "r" in (row.id for row in rows):
                code[1].handle("r", if_ended="restart").start("again")
            return rewrite(rows)

        monkeypatch.setattr(h.engine.store.rekeying, "rewrite", after_a_restart)
        assert skipper.rekey().ok and skipper.rekey(dry_run=True).rewritten == 0


def test_a_rekey_names_and_leaves_what_it_cannot_open(sqlite_url, with_keys, code):
    with with_keys(sqlite_url, OLD):
        run = code[1].handle("r").start("text")
    with with_keys(sqlite_url, NEW) as (_, skipper):
        result = CliRunner().invoke(main, ["rekey"], obj=skipper)
        assert result.exit_code == 1 and "No key opens rows of 'r'" in result.output
    with with_keys(sqlite_url, OLD):
        assert run.describe().input == {"text": "text"}


def test_a_blob_opens_only_in_its_own_run(sqlite_url, with_keys, code):
    with with_keys(sqlite_url, NEW) as (h, _):
        runs, failing = schema.runs, code[1]
        mine, theirs = (failing.handle(id).start(id) for id in ("mine", "theirs"))
        with h.engine.store.database.engine.begin() as connection:
            stolen = connection.execute(runs.select().filter_by(id="theirs")).one().start
            connection.execute(runs.update().filter_by(id="mine").values(start=stolen))
        h.drain()
        assert_blocked(mine, "the row is damaged")
        assert (mine.describe().input, status(theirs)) == (None, "FAILED")


@pytest.mark.parametrize("same", [f"{NEW}\n", NEW.encode()])
def test_a_key_from_a_file_or_as_bytes_is_the_same_key(sqlite_url, with_keys, code, same):
    with with_keys(sqlite_url, NEW):
        run = code[1].handle().start("text")
    with with_keys(sqlite_url, same):
        assert run.describe().input == {"text": "text"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (NEW, "must be a list"),
        ([], "would store plain text"),
        ([""], "fewer than 32"),
        ([NEW, None], "Key 2 is NoneType"),
        ([f"{NEW},{OLD}"], "several keys"),
    ],
)
def test_a_setting_that_would_protect_nothing_is_refused(keys, words):
    with pytest.raises(sk.ConfigurationError, match=words) as refusal:
        sk.Skipper(Celery(set_as_current=False), encryption_keys=keys)
    assert NEW not in str(refusal.value)


@pytest.mark.slow
def test_cryptography_is_only_needed_with_keys():
    script = f"""
import sys
sys.modules["cryptography"] = None
import celery, skipper_celery as sk
sk.Skipper(celery.Celery(), database_url="sqlite://").runs().count()
sk.Skipper(celery.Celery(), encryption_keys=[{NEW!r}])
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "line 6" in ran.stderr and "[encryption] extra" in ran.stderr


def test_a_process_without_the_key_erases_nothing(sqlite_url, with_keys, code):
    with with_keys(sqlite_url, NEW) as (h, skipper):
        sk.workflow(lambda: None, name="blank").handle("r").start()
        h.drain()
    with with_keys(sqlite_url) as (_, skipper):
        with pytest.raises(sk.KeyMissing, match="nothing was erased"):
            skipper.erase("r")
        assert skipper.runs().count() == 1
