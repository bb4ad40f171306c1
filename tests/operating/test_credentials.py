"""The errors of real clients leave no credential in the tables, the logs, the spans or the CLI."""

import asyncio
import io
import logging
import socket
import urllib.error
import urllib.request
from contextlib import suppress
from xml.sax.saxutils import escape

import aiohttp
import botocore.config
import botocore.session
import httpx
import pytest
import requests
import sentry_sdk
import sqlalchemy as sa
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sentry_sdk.integrations.logging import LoggingIntegration

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.codec import blob, failures, flattening
from skipper_engine.errors import CodecError
from skipper_engine.history import documents
from skipper_engine.store import schema
from tests.support.http import QuietHandler, serving

KEY = "s3cr3tXq81LmZp0Wv7Rt55Kd"
HEADERS = {"Authorization": f"Bearer {KEY}", "X-Api-Key": KEY, "Cookie": f"visit={KEY}"}
URL = f"https://pay.example/v1?order=42&api_key={KEY}"
CLEAN = "https://pay.example/v1?order=42&api_key=***"
log = logging.getLogger("skipper")


class Refusing(QuietHandler):
    """Like S3, it quotes the request that it refuses."""

    def do_GET(self):
        quoted = escape(f"{self.path}\n{self.headers}")
        body = f"<Error><Code>Denied</Code><Message>{quoted}</Message></Error>".encode()
        self.send_response(403)
        self.send_header("Set-Cookie", f"visit={KEY}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def addresses():
    """One where a server refuses every request, and one where nothing listens."""
    with serving(Refusing) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{server.server_port}", f"127.0.0.1:{deaf.getsockname()[1]}"


@pytest.fixture
def spans(monkeypatch):
    exporter, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", tracers.get_tracer)
    return lambda: "".join(span.to_json() for span in exporter.get_finished_spans())


@pytest.fixture
def h(skipper, spans, monkeypatch, caplog):
    monkeypatch.setenv("no_proxy", "*")
    caplog.set_level(logging.DEBUG, "skipper")
    skipper.app.conf.skipper_telemetry = True
    with Harness() as harness:
        yield harness


def with_requests(url, headers):
    requests.get(url, headers=headers).raise_for_status()


def with_httpx(url, headers):
    httpx.get(url, headers=headers).raise_for_status()


def with_urllib(url, headers):
    urllib.request.build_opener().open(urllib.request.Request(url, headers=headers))


def with_aiohttp(url, headers):
    async def get():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.get(url, headers=headers)

    asyncio.run(get())


def s3(address):
    config = botocore.config.Config(retries={"total_max_attempts": 1}, signature_version="s3v4")
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": "x", "aws_session_token": KEY}
    return botocore.session.Session().create_client(
        "s3", "us-east-1", endpoint_url=f"http://{address}", config=config, **keys
    )


OBJECT = {"Bucket": "orders", "Key": "42.pdf"}
SLACK = f"/services/T0000000A/B0000000B/{KEY}"
CALLS = {
    "requests": lambda up, down: with_requests(f"http://ann:{KEY}@{up}/?api_key={KEY}", HEADERS),
    "requests, down": lambda up, down: with_requests(f"http://{down}/v1?api_key={KEY}", HEADERS),
    "requests, key": lambda up, down: with_requests(f"http://{up}/?merchant_key={KEY}", {}),
    "requests, no scheme": lambda up, down: with_requests(f"ann:{KEY}@{up}/pay", {}),
    "requests, Slack": lambda up, down: with_requests(f"http://{down}{SLACK}", {}),
    "requests, header": lambda up, down: with_requests(f"http://{up}", {"X-Api-Key": f"{KEY}\n"}),
    "httpx": lambda up, down: with_httpx(f"http://ann:{KEY}@{up}/?token={KEY}", HEADERS),
    "httpx, Telegram": lambda up, down: with_httpx(f"http://{up}/bot123456:{KEY}/getMe", {}),
    "httpx, header": lambda up, down: with_httpx(f"http://{up}", {"X-Api-Key": f"{KEY}\n"}),
    "urllib": lambda up, down: with_urllib(f"http://{up}/?key={KEY}", HEADERS),
    "urllib, space": lambda up, down: with_urllib(f"http://{up}/a b?key={KEY}", {}),
    "urllib, userinfo": lambda up, down: with_urllib(f"http://ann:{KEY}@127.0.0.1/", {}),
    "urllib, header": lambda up, down: with_urllib(f"http://{up}", {"X-Api-Key": f"{KEY}\n"}),
    "aiohttp": lambda up, down: with_aiohttp(f"http://{up}/?api_key={KEY}", HEADERS),
    "botocore": lambda up, down: s3(up).get_object(**OBJECT),
    "botocore, down": lambda up, down: s3(f"{down}/?token={KEY}").get_object(**OBJECT),
    "signed URL": lambda up, down: with_requests(
        s3(up).generate_presigned_url("get_object", OBJECT), {}
    ),
}


def everything_stored(h):
    """Every cell of every table, decompressed."""

    def read(connection):
        return [
            row for t in schema.metadata.sorted_tables for row in connection.execute(t.select())
        ]

    cells = [cell for row in h.engine.store.database.statement(read) for cell in row]
    for cell in [cell for cell in cells if isinstance(cell, bytes)]:
        with suppress(CodecError):
            cells.append(blob.unseal(cell, "cell"))
    return repr(cells)


@pytest.mark.parametrize("call", CALLS)
def test_a_real_clients_error(h, run, addresses, spans, caplog, call):
    raised = []

    @sk.action(retry=sk.Retry(attempts=2, on=(Exception,), then_block=True))
    def blocking() -> None:
        try:
            CALLS[call](*addresses)
        except Exception as error:
            raised.append(error)
            log.exception("It raised %r, or %s.", error, error)
            raise

    @sk.action
    def failing() -> None:
        raise sk.NonRetryableError(f"It raised {raised[0]!r}") from raised[0]

    sk.workflow(name="blocks")(lambda: blocking()).handle("blocked").start()
    h.advance(60)
    child = sk.workflow(name="child")(lambda: failing.delay().result())
    sk.workflow(name="fails")(lambda: child.handle("c").start().result()).handle("failed").start()
    h.drain()

    assert KEY in repr((raised[0], vars(raised[0])))
    assert [run("show", id, "--json")["status"] for id in ("blocked", "failed")] == [
        *("BLOCKED", "FAILED")
    ]
    shown = run("show", "blocked", "-v") + run("show", "failed", "-v")
    for text in (everything_stored(h), caplog.text, spans(), shown):
        assert type(raised[0]).__name__ in text
        assert KEY not in text


def test_workflow_code_acts_on_the_data_that_people_see_masked(h, caplog):
    class Overdrawn(Exception):
        def __init__(self, account_key):
            super().__init__(f"overdrawn: account_key={account_key}")
            self.account_key = account_key

    frozen = []

    @sk.action
    def debit() -> None:
        raise Overdrawn(KEY)

    @sk.action
    def freeze(account_key: str) -> None:
        frozen.append(account_key)

    @sk.workflow
    def paying() -> None:
        try:
            debit()
        except Overdrawn as error:
            freeze(error.account_key)
            raise

    info = paying.handle().start_inline().describe()
    assert (frozen, info.error.message) == ([KEY], "overdrawn: account_key=***")
    assert "Overdrawn" in caplog.text and KEY not in caplog.text


def test_reasons_that_come_of_no_stored_error(h, caplog):
    class Unsteady(sk.Workflow):
        def run(self) -> None:
            sk.sleep(60)

    cancelled = Unsteady.handle().start_inline()
    cancelled.cancel(reason=f"{URL} is down")
    h.drain()
    assert cancelled.describe().reason == f"{CLEAN} is down"
    assert KEY not in everything_stored(h) + caplog.text


def test_what_an_earlier_release_stored_is_shown_clean(h, run, monkeypatch):
    @sk.action
    def charge() -> None:
        raise sk.NonRetryableError(URL)

    with monkeypatch.context() as earlier:
        earlier.setattr(documents, "redact", str)
        earlier.setattr(flattening, "redact", str)
        earlier.setattr(flattening, "redact_tree", lambda tree, name: tree)
        old = sk.workflow(name="old")(lambda: charge()).handle("old").start_inline()

    assert KEY in everything_stored(h)
    assert (old.describe().error.message, old.history()[0].error.message) == (CLEAN, CLEAN)
    assert KEY not in repr((old.describe(), old.history())) + run("show", "old", "-v")
    with pytest.raises(sk.RunFailed) as failed:
        old.result()
    assert KEY not in str(failed.value)


def raised(error):
    try:
        raise error
    except BaseException:
        return error


@pytest.mark.parametrize("logger", ["skipper", "skipper.workflow", "skipper.admin"])
@pytest.mark.parametrize(
    "words",
    [
        (URL,),
        (ValueError(URL),),
        ("%s", URL),
        ("%s", ValueError(URL)),
        ("%(url)s", {"url": URL}),
        ("https://pay.example/v1?order=%d&api_key=%s", 42, KEY),
    ],
)
def test_a_log_message(caplog, logger, words):
    logging.getLogger(logger).warning(*words)
    (record,) = caplog.records
    assert record.getMessage() == CLEAN
    assert KEY not in repr(vars(record))


def test_a_record_without_credentials_stays_as_it_is(caplog):
    error = raised(ValueError("declined"))
    log.error("Run %r: %s", "r", error, exc_info=error)
    (record,) = caplog.records
    assert (record.msg, record.args) == ("Run %r: %s", ("r", error))
    assert record.exc_info == (ValueError, error, error.__traceback__)


def test_a_logged_error_keeps_its_class_its_chain_and_its_tracebacks(caplog):
    class Composed(Exception):
        def __str__(self):
            return f"/v1?api_key={self.args[0]}"

    member, context = raised(requests.HTTPError(URL)), raised(Composed(KEY))
    member.__context__ = context
    group = raised(ExceptionGroup(URL, [member]))
    group.add_note(URL)
    log.error("It failed.", exc_info=group)

    _, logged, traceback = caplog.records[0].exc_info
    (logged_member,) = logged.exceptions
    assert traceback is logged.__traceback__ is group.__traceback__
    assert (type(logged_member), str(logged_member)) == (requests.HTTPError, CLEAN)
    assert isinstance(logged_member.__context__, Composed)
    assert logged_member.__context__.__traceback__ is context.__traceback__
    assert (logged.__notes__, str(member)) == ([CLEAN], URL)
    assert KEY not in caplog.text


def test_a_revived_error_whose_attributes_cannot_be_probed(caplog):
    error = urllib.error.HTTPError("https://pay.example", 402, "Pay", {}, io.BytesIO())
    log.error("It failed.", exc_info=failures.decode(failures.encode(error)))
    assert "urllib.error.HTTPError: HTTP Error 402: Pay" in caplog.text


def test_a_credential_in_a_line_of_source(caplog):
    try:
        sa.create_engine("nothing://ann:spelt-out@db/shop")
    except sa.exc.NoSuchModuleError as error:
        log.exception("It failed.")
        assert "nothing://***@db/shop" in failures.describe(error).traceback
    assert "nothing://***@db/shop" in caplog.text


@pytest.mark.parametrize("is_stored", [False, True])
def test_sentry_reports_a_logged_error(is_stored):
    events, error = [], raised(requests.HTTPError(URL))
    if is_stored:
        error = failures.decode(failures.encode(error)).with_traceback(error.__traceback__)
    client = sentry_sdk.Client(
        before_send=lambda event, hint: events.append(event),
        default_integrations=False,
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
        data_collection={"stack_frame_variables": False},
    )
    with sentry_sdk.new_scope() as scope:
        scope.set_client(client)
        log.error("Run %r failed with %s", "r", error, exc_info=error)

    (event,) = events
    (reported,) = event["exception"]["values"]
    assert (reported["type"], reported["value"]) == ("HTTPError", CLEAN)
    assert [frame["function"] for frame in reported["stacktrace"]["frames"]] == ["raised"]
    assert event["logentry"]["message"] == "Run %r failed with %s"
    assert KEY not in repr(event)
