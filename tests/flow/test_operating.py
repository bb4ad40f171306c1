"""Operators see and change limits and schedules: in code, on the command line and on the site."""

import json

import pytest
from click.testing import CliRunner
from werkzeug import Client

import skipper_celery as sk
from skipper_celery.admin import User, wsgi_app
from skipper_celery.cli import main
from skipper_engine.client import declaring
from skipper_engine.clock import SECOND
from skipper_engine.history.declarations import Rule


@pytest.fixture
def busy(h):
    class Sync(sk.Workflow, limits=[sk.Limit("<b>each", concurrency=1, key="tenant")]):
        @sk.signal
        def poke(self) -> None: ...

        def run(self, tenant: str) -> None:
            sk.sleep(10**6)

    Sync.start_many({f"r{n}": ("<b>acme",) for n in range(4)})
    Sync.handle("<b>s").schedule(sk.Cron("0 * * * *", overlap="skip"), "other")
    Sync.handle("soon").early(10**6).signal(Sync.poke)
    h.advance(3 * 3600)


def use(ops):
    limit = ops.limits()[0]  # the modules of other tests declare some too
    return limit.concurrency, limit.holding, limit.waiting


def test_a_change_takes_effect_at_once_and_outlasts_a_deploy(h, ops, busy):
    assert use(ops) == (1, 2, 3)
    assert [(key.key, key.waiting) for key in ops.limits()[0].keys] == [
        ("<b>acme", 3),
        ("other", 0),
    ]
    ops.set_limit("<b>each", concurrency=3, by="ann")
    declaring.declare_all(h.engine, vouches_for=SECOND)
    h.drain()
    assert (use(ops), ops.runs(status="WAITING").count()) == ((3, 4, 1), 4)
    ops.reset_limit("<b>each")
    assert use(ops) == (1, 4, 1)
    with pytest.raises(sk.DefinitionError, match="Did you mean '<b>each'"):
        ops.set_limit("<b>eahc", rate=1)


def test_a_lowered_rate_holds_for_those_who_were_already_woken(h, ops):
    calls = []

    @sk.workflow(limits=sk.Limit("starts", rate=1, per=60))
    def job() -> None:
        sk.checkpoint("began", lambda: calls.append(1))

    job.start_many([()] * 5)
    h.drain()
    ops.set_limit("starts", rate=5)
    ops.set_limit("starts", rate=2)
    h.drain()
    assert len(calls) == 2


def test_old_and_new_workers_do_not_fight_over_a_limit(h):
    limits, old, new = h.engine.store.limits, Rule(1), Rule(2)

    def in_force_with(*workers):
        for rule in workers:
            limits.declare({"x": rule}, h.engine.clock.now(), vouches_for=60 * SECOND)
        h.advance(25)
        return limits.all()["x"].rule

    assert [in_force_with(*rules) for rules in [[old], *[[new, old]] * 5]] == [old, *[new] * 5]
    assert [in_force_with(old) for _ in range(4)][-1] == old


def test_the_commands(h, ops, busy):
    def run(*words, code=0):
        result = CliRunner().invoke(main, words, obj=ops, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    assert "the limit '<b>each' for '<b>acme'" in run("show", "r3")
    assert run("limits").splitlines()[3].split() == ["other", "1", "0"]
    assert "5 per 1 min for each key, set by ann" in run(
        "limit", "<b>each", "--rate=5", "--per=1m", "--by=ann"
    )
    assert json.loads(run("limit", "<b>each", "--reset", "--json"))[0]["rate"] is None
    assert "a concurrency, a rate or a per" in run("limit", "<b>each", code=2)
    assert "0 * * * *" in run("schedules") and "soon" in run("early")
    assert "overlap" in run("schedule", "pause", "<b>s").split("CAUSE")[1]
    assert run("schedule", "trigger", "<b>s") == "<b>s@2030-01-01T03:00:00Z\n"
    filled = run("schedule", "backfill", "<b>s", "--since=2030-01-01T02:00", "--until=2031-01-01")
    assert "<b>s@2030-01-01T02:00:00Z" in filled
    assert json.loads(run("schedule", "resume", "<b>s", "--json"))["queued"] == 2
    run("schedule", "delete", "<b>s")
    assert "no schedule with the id" in run("schedule", "show", "<b>s", code=3)


def test_the_site(h, ops, busy):
    site = Client(wsgi_app(ops, authorize=lambda request: "ann"))
    pages = {
        "/limits": "3 waiting",
        "/schedules": "0 * * * *",
        "/schedule?id=<b>s": "Skipped ticks",
        "/run?id=r3": "See the limits",
        "/run?id=<b>s@2030-01-01T01:00:00Z": "/schedule?id=",
        "/": "Signals that wait for their run",
    }
    for path, words in pages.items():
        page = site.get(path).text
        assert words in page and "<b>" not in page
    token = site.get("/limits").text.split('name="csrf" value="')[1].split('"')[0]

    def post(path, **fields):
        return site.post(path, data={"csrf": token, **fields}, follow_redirects=True)

    refused = post("/limit/set?name=<b>each", concurrency="1,5")
    assert refused.status_code == 400 and 'value="1,5"' in refused.text
    assert "by ann" in post("/limit/set?name=<b>each", concurrency=" 2 ", rate="", per="").text
    assert site.get("/api/limits").json["limits"][0]["concurrency"] == 2
    assert "Paused" in post("/schedule/pause?id=<b>s").text
    assert "were queued" in post("/schedule/backfill?id=<b>s", since="2030-01-01 02:00").text
    assert "nothing was queued" in post("/schedule/backfill?id=<b>s", since="2030-01-01 02:00").text
    assert "neither like" in post("/schedule/backfill?id=<b>s", since="1/2/2030").text
    assert site.post("/api/schedule/resume?id=<b>s", json={}).json == {}
    assert site.get("/api/schedules").json["schedules"][0]["queued"] == 2
    assert site.get("/api/early").json["early"][0]["id"] == "soon"
    assert site.get("/schedule?id=none").status_code == 404


def test_a_reader_can_change_nothing(ops, busy):
    site = Client(wsgi_app(ops, authorize=lambda request: User("bob", may_change=False)))
    assert 'method="post"' not in site.get("/limits").text + site.get("/schedule?id=<b>s").text
    for path in ("limit/set?name=<b>each", "schedule/trigger?id=<b>s"):
        assert site.post(f"/api/{path}", json={"rate": 1}).status_code == 403
