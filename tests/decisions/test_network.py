"""Network trouble is retried, whichever client raised it. The clients and the sockets are real."""

import asyncio
import http.client
import smtplib
import socket
import struct
import threading
import urllib.request
from contextlib import closing, contextmanager
from datetime import timedelta
from email.utils import format_datetime

import aiohttp
import boto3
import botocore.config
import httpx
import kombu
import psycopg
import pymysql
import pytest
import redis
import requests
import stripe
import urllib3

import skipper_celery as sk
from tests.support.asserting import DAY, assert_blocked, raising, status
from tests.support.http import QuietHandler, serving

PATIENCE = 0.2


class Handler(QuietHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server = self.server
        server.keys.append(self.headers.get("Idempotency-Key"))
        if server.fault == "silence":
            server.closing.wait()
        elif server.fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        else:
            body = b'{"error": {"message": "no"}}' if server.fault else b"{}"
            self.send_response(server.fault or 200)
            self.send_header("Content-Length", str(len(body)))
            if server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST


@pytest.fixture
def server():
    ending = threading.Event()
    with serving(Handler, fault=None, retry_after=None, keys=[], closing=ending) as server:
        yield server
        ending.set()


@pytest.fixture
def closed_port():
    """It is bound, so nothing else can take it, and nothing listens on it."""
    with closing(socket.socket()) as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def with_requests(url, timeout):
    requests.post(url, timeout=timeout).raise_for_status()


def with_httpx(url, timeout):
    httpx.post(url, timeout=timeout, verify=False).raise_for_status()


def with_urllib(url, timeout):
    urllib.request.urlopen(url, timeout=timeout).read()


def with_aiohttp(url, timeout):
    async def post():
        limit = aiohttp.ClientTimeout(total=timeout)
        async with aiohttp.ClientSession(raise_for_status=True, timeout=limit) as session:
            await session.post(url)

    asyncio.run(post())


def with_boto3(url, timeout):
    config = botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=timeout)
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    boto3.client("sqs", "eu-west-1", endpoint_url=url, config=config, **keys).list_queues()


def with_stripe(url, timeout):
    client = stripe.StripeClient(
        "sk_test_none",
        base_addresses={"api": url},
        max_network_retries=0,
        http_client=stripe.RequestsClient(timeout=timeout),
    )
    client.v1.customers.create()


def with_urllib3(url, timeout):
    urllib3.request("POST", url, timeout=timeout, retries=urllib3.Retry(0))


def with_http_client(url, timeout):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=timeout)) as peer:
        peer.request("POST", "/")
        peer.getresponse()


def with_the_apps_own_wrapper(url, timeout):
    try:
        with_requests(url, timeout)
    except requests.RequestException as error:
        raise RuntimeError("The carrier failed.") from error


WITH_STATUSES = [with_requests, with_httpx, with_urllib, with_aiohttp, with_boto3, with_stripe]
HTTP = [*WITH_STATUSES, with_urllib3, with_http_client, with_the_apps_own_wrapper]
OTHERS = {
    "smtplib": lambda port: smtplib.SMTP("127.0.0.1", port, "localhost"),
    "redis": lambda port: redis.Redis("127.0.0.1", port, retry=None).ping(),
    "psycopg": lambda port: psycopg.connect(host="127.0.0.1", port=port),
    "pymysql": lambda port: pymysql.connect(host="127.0.0.1", port=port),
    "kombu": lambda port: kombu.Connection(f"amqp://127.0.0.1:{port}").ensure_connection(
        max_retries=0
    ),
}


def assert_retrying(run, shop):
    assert (status(run), shop.done) == (sk.Status.RETRYING, ["charge a"]), run.describe().reason


@pytest.mark.parametrize("client", HTTP)
def test_a_refused_connection_is_retried(shop, after_a_charge, server, closed_port, client):
    assert_retrying(after_a_charge(lambda: client(f"http://127.0.0.1:{closed_port}", 30)), shop)


@pytest.mark.parametrize("client", OTHERS)
def test_so_is_that_of_any_other_protocol(shop, after_a_charge, closed_port, client):
    assert_retrying(after_a_charge(lambda: OTHERS[client](closed_port)), shop)


@pytest.mark.parametrize("client", HTTP)
def test_a_name_that_does_not_resolve_is_retried(shop, after_a_charge, server, monkeypatch, client):
    failure = socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
    monkeypatch.setattr(socket, "getaddrinfo", raising(failure))
    url = f"http://localhost:{server.server_port}"
    assert_retrying(after_a_charge(lambda: client(url, 30)), shop)
    assert server.keys == []


@pytest.mark.parametrize("fault", ["silence", "reset"])
@pytest.mark.parametrize("client", HTTP)
def test_a_lost_reply_is_retried_and_holds_up_a_cancel(
    h, shop, after_a_charge, server, client, fault
):
    server.fault = fault
    run = after_a_charge(lambda: client(server.url, PATIENCE if server.fault == "silence" else 30))
    run.cancel()
    h.drain()
    assert_retrying(run, shop)
    server.fault = None
    h.advance(1)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge a"])


@pytest.mark.parametrize("code", [408, 429, 502, 503, 504])
@pytest.mark.parametrize("client", WITH_STATUSES)
def test_a_passing_status_is_retried_when_the_server_says(h, after_a_charge, server, client, code):
    server.fault, server.retry_after = code, "120"
    run = after_a_charge(lambda: client(server.url, 30))
    assert run.describe().wake_at == h.now + timedelta(seconds=120)
    server.fault = None
    h.advance(120)
    assert status(run) == sk.Status.COMPLETED


@pytest.mark.parametrize("code", [400, 404, 500])
@pytest.mark.parametrize("client", WITH_STATUSES)
def test_any_other_status_blocks(shop, after_a_charge, server, client, code):
    server.fault = code
    assert_blocked(after_a_charge(lambda: client(server.url, 30)), "fail_on")
    assert shop.done == ["charge a"]


def test_retry_after_may_be_a_date_or_nonsense(h, after_a_charge, server):
    later = h.now + timedelta(hours=2)
    server.fault, server.retry_after = 503, format_datetime(later, usegmt=True)
    run = after_a_charge(lambda: with_requests(server.url, 30))
    assert run.describe().wake_at == later
    server.retry_after = "soon"
    h.advance(timedelta(hours=2))
    assert later < run.describe().wake_at <= later + timedelta(seconds=2)


@pytest.mark.parametrize("code", [500, 503])
def test_a_status_that_a_wrapper_makes_up_hides_no_lost_reply(
    h, shop, after_a_charge, server, code
):
    class ApiError(Exception):
        status_code = code

    def work():
        try:
            with_requests(server.url, 30)
        except requests.RequestException as error:
            raise ApiError from error

    server.fault = "reset"
    run = after_a_charge(work)
    run.cancel()
    h.drain()
    assert_retrying(run, shop)


def test_a_database_that_hangs_up_in_a_statement_may_have_committed(h, shop, after_a_charge):
    error = pymysql.OperationalError(2013, "Lost connection to MySQL server during query")
    run = after_a_charge(raising(error))
    run.cancel()
    h.drain()
    assert_retrying(run, shop)


def test_a_bad_url_is_no_trouble(after_a_charge):
    assert_blocked(after_a_charge(lambda: httpx.get("example")), "UnsupportedProtocol")


def test_the_apps_own_class_names_mean_nothing(after_a_charge):
    class ApprovalTimeoutError(Exception):
        code = 408

    assert status(after_a_charge(raising(ApprovalTimeoutError()))) == sk.Status.FAILED


def test_a_typo_while_handling_trouble_is_no_trouble(after_a_charge):
    def work():
        try:
            raise TimeoutError
        except TimeoutError:
            return {}["fallback"]

    assert_blocked(after_a_charge(work), "KeyError")


@contextmanager
def mail_server(port_holder):
    port_holder.listen()

    def greet():
        with port_holder.accept()[0] as peer:
            peer.sendall(b"220 ready\r\n")

    thread = threading.Thread(target=greet)
    thread.start()
    yield
    thread.join()


@pytest.mark.slow
def test_an_outage_of_the_mail_server_refunds_no_shipped_order(h, shop, caplog):
    @sk.action
    def mail() -> None:
        smtplib.SMTP(*held.getsockname(), "localhost").close()

    @sk.workflow
    def order() -> None:
        shop.charge("a")
        shop.step("ship")
        mail()

    with closing(socket.socket()) as held:
        held.bind(("127.0.0.1", 0))
        run = order.handle().start()
        h.advance(DAY)
        info = run.describe()
        assert "It has been retrying for 2" in info.reason
        assert h.now - info.retrying_since == DAY
        assert info.wake_at - h.now <= timedelta(minutes=10)
        with mail_server(held):
            h.advance(600)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge a", "ship"])
    assert ["has been retrying mail #1" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("ending", ["cancel", "timeout"])
def test_a_charge_whose_reply_was_lost_is_found_and_refunded(h, server, ending):
    refunds = []

    @sk.action
    def pay() -> str:
        headers = {"Idempotency-Key": sk.idempotency_key()}
        reply = requests.post(server.url, headers=headers, timeout=30)
        reply.raise_for_status()
        return reply.text

    @pay.compensate
    def pay_back(payment: str) -> None:
        refunds.append((payment, sk.original_key()))

    @sk.workflow(timeout=5 if ending == "timeout" else None)
    def order() -> None:
        pay()
        sk.sleep(DAY)

    server.fault = "reset"
    run = order.handle().start_inline()
    if ending == "cancel":
        run.cancel()
    h.advance(10)
    server.fault = 503
    h.advance(60)
    assert "The cancel waits" in run.describe().reason
    server.fault = None
    h.advance(600)
    assert status(run).is_final
    assert {("{}", key) for key in server.keys} == set(refunds) and len(refunds) == 1


@pytest.mark.parametrize(
    ("faults", "ending"),
    [
        (["reset"], "BLOCKED"),
        ([500], "BLOCKED"),
        (["reset", 409], "BLOCKED"),
        (["reset", 402], "FAILED"),
        ([409], "FAILED"),
    ],
)
def test_the_apps_own_error_settles_a_charge_only_after_an_answer(h, server, faults, ending):
    @sk.action
    def pay() -> None:
        server.fault = faults[sk.attempt() - 1]
        try:
            with_requests(server.url, 30)
        except requests.RequestException:
            if sk.attempt() < len(faults):
                raise
            raise ValueError("The payment failed.") from None

    pay.compensate(lambda result: None)

    @sk.workflow
    def order() -> None:
        pay()

    run = order.handle().start()
    h.advance(1)
    assert status(run) == ending


@pytest.mark.parametrize("after", [30, timedelta(seconds=30)])
def test_a_retryable_error_sets_the_next_pause_and_uses_an_attempt(h, after_a_charge, after):
    work = raising(sk.RetryableError("busy", after=after))
    run = after_a_charge(work, retry=sk.Retry(attempts=2))
    assert run.describe().wake_at == h.now + timedelta(seconds=30)
    h.advance(30)
    assert status(run) == sk.Status.FAILED
