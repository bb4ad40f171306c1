"""History keeps digests of large arguments, and replay is as strict and as lenient as ever."""

import random
from dataclasses import field, make_dataclass
from decimal import Decimal

import pytest

import skipper_celery as sk
from skipper_engine.client import check
from skipper_engine.codec import blob
from skipper_engine.history import History
from tests.support.asserting import DAY, assert_blocked, raising, status

LONG = "word " * 1000


def stored_bytes(h):
    """Expanded, so that compression hides nothing."""
    runs = h.engine.store.schedule.every_run()
    blobs = [b for r in runs for b in (r.start, r.history, *h.engine.store.runs.segments(r))]
    return sum(map(blob.size, blobs))


@pytest.mark.parametrize("delayed", [False, True])
def test_a_growing_transcript_takes_room_in_proportion_to_its_steps(h, delayed):
    @sk.action
    def ask(transcript: list[str]) -> str:
        return random.Random(len(transcript)).randbytes(500).hex()

    @sk.workflow
    def agent(steps: int) -> None:
        transcript = []
        for _ in range(steps):
            transcript.append(ask.delay(transcript).result() if delayed else ask(transcript))

    agent.handle().start(15).result()
    short = stored_bytes(h)
    agent.handle().start(45).result()
    assert stored_bytes(h) - short < 3 * short


def message_class(*fields):
    cls = make_dataclass("Message", [("text", str), *fields])
    cls.__module__ = __name__
    return cls


def deploy(h, Message, build, name="transcript", **options):
    h.engine  # noqa: B018 - from here on, code may be defined again
    namespace = {"Message": Message}
    exec(f"def ask({name}: list[Message] | dict) -> str: return 'answer'", namespace)
    ask = sk.action(namespace["ask"], name="ask", **options)

    @sk.workflow
    def agent() -> None:
        ask(build(Message))
        sk.sleep(DAY)

    return agent


ROLE = ("role", str, field(default="user"))
OLD = [("tokens", int, field(default=0))]


def talk(Message):
    return [Message(LONG), Message("bye")]


@pytest.mark.parametrize(
    ("fields", "build", "options", "fits"),
    [
        (OLD, talk, {}, True),
        (OLD, talk, {"name": "messages"}, True),
        ([*OLD, ROLE], talk, {}, True),
        ([], talk, {}, True),
        ([*OLD, ROLE], lambda M: [M(LONG), M("bye", role="tool")], {}, False),
        (OLD, lambda M: [M(LONG), M("bye", 1)], {}, False),
        (OLD, lambda M: [M(LONG[:2500] + "!" + LONG[2501:]), M("bye")], {}, False),
        (OLD, lambda M: talk(M)[::-1], {}, False),
        (OLD, lambda M: talk(M)[1:], {}, False),
        (OLD, lambda M: talk(M)[1:], {"may_change": ["transcript"]}, True),
    ],
)
def test_replay_compares_it_by_value(h, fields, build, options, fits):
    run = deploy(h, message_class(*OLD), talk).handle().start_inline()
    assert run.history()[0].arguments == {
        "transcript": "(5,057 bytes, not kept) [2 items, the last Message(…)]"
    }
    deploy(h, message_class(*fields), build, **options)
    assert check(h.engine).ok == fits


def test_the_order_of_a_dict_or_of_keywords_makes_no_difference(h, code):
    @sk.action
    def ask(**options: object) -> str:
        return "answer"

    @sk.workflow
    def agent() -> None:
        order, price = (-1, Decimal("1.50")) if code.new else (1, Decimal("1.5"))
        parts = dict([("a", LONG), ("b", dict([(1, price), (2, 2)][::order]))][::order])
        ask(**dict([("parts", parts), ("model", code.model)][::order]))
        sk.sleep(DAY)

    code.model = "small"
    run = agent.handle().start_inline()
    assert run.history()[0].arguments["options"]["model"] == "small"
    code.new = True
    assert check(h.engine).ok
    code.model = "large"
    assert "another value for model than" in check(h.engine).would_block[0].cause


def test_retries_undos_and_people_get_all_of_it(h, shop):
    @sk.workflow
    def job() -> None:
        shop.step(LONG)
        shop.charge(LONG)
        raise ValueError

    shop.during[LONG] = raising(sk.RetryableError())
    run = job.handle().start_inline()
    shop.during[LONG] = raising(TypeError())
    h.advance(60)
    assert [entry.arguments["name"] == LONG for entry in run.history()] == [False, True]
    run.retry()
    h.drain()
    assert shop.done == [LONG] * 3 + [f"charge {LONG}", f"refund pay-{LONG}"]
    stored = h.engine.store.runs.get(run.id)
    assert History(h.engine.store.runs.segments(stored), stored.history).floor == 2


def test_an_undo_that_was_added_later_is_never_given_a_preview(h, shop):
    @sk.action
    def upload(text: str) -> str:
        return "file"

    @sk.workflow
    def job() -> None:
        shop.charge("x")
        upload(LONG)
        sk.sleep(10)
        raise ValueError

    run = job.handle().start_inline()

    @upload.compensate
    def delete(file: str, text: str) -> None:
        shop.done.append(text)

    for _ in range(2):
        h.advance(60)
        assert_blocked(run, "were not kept", "by hand")
        run.retry()
    h.drain()
    run.resolve()
    h.drain()
    assert (status(run), shop.done) == (sk.Status.FAILED, ["charge x", "refund pay-x"])
