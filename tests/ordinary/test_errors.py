"""What `except` catches and reads is the same the first time and on replay."""

import asyncio
import urllib.error
import urllib.request

import aiohttp
import boto3
import httpx
import psycopg
import pydantic
import pytest
import requests
import stripe

import skipper_celery as sk
from skipper_engine.codec import failures
from tests.support.asserting import assert_blocked, raising

DECLINED = {"error": {"type": "card_error", "message": "No", "decline_code": "lost_card"}}


@pytest.fixture
def catching(h):
    """Starts a run that catches what `work` raises. `seen` gets what `read` makes of that."""

    def start(work, caught, read):
        act = sk.action(work, name="work", retry=sk.Retry(attempts=1))

        @sk.workflow
        def careful() -> None:
            try:
                act()
            except caught as error:
                start.seen.append(read(error))
            sk.sleep(1)

        run = careful.handle().start()
        h.advance(1)
        return run

    start.seen = []
    return start


async def with_aiohttp(url):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.get(url)


def with_stripe(url):
    stripe.StripeClient("sk_test_none", base_addresses={"api": url}).v1.customers.create()


def of_a_response(error):
    got = error.response
    seen = got.status_code, got.headers["x-request-id"], got.headers.get("absent"), got.json()
    return *seen, got.text, got.content, got.request.method, str(got.url), bool(got), str(error)


CLIENTS = {
    "requests": (
        lambda url: requests.get(url).raise_for_status(),
        requests.HTTPError,
        lambda e: (*of_a_response(e), e.response.ok, isinstance(e.response, requests.Response)),
    ),
    "httpx": (
        lambda url: httpx.get(url).raise_for_status(),
        httpx.HTTPStatusError,
        lambda e: (*of_a_response(e), e.response.is_client_error, e.request.method),
    ),
    "urllib": (
        urllib.request.urlopen,
        urllib.error.HTTPError,
        lambda e: (
            e.code,
            e.status,
            e.reason,
            e.headers["X-Request-Id"],
            e.headers["Absent"],
            e.read(),
        ),
    ),
    "aiohttp": (
        lambda url: asyncio.run(with_aiohttp(url)),
        aiohttp.ClientResponseError,
        lambda e: (e.status, e.message, e.headers["X-Request-Id"], e.request_info.method, str(e)),
    ),
    "stripe": (
        with_stripe,
        stripe.CardError,
        lambda e: (
            *(e.http_status, e.user_message, e.json_body, e.headers["X-Request-Id"], str(e)),
            *(e.error.decline_code, e.error["type"], getattr(e.error, "absent", None)),
        ),
    ),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_response_reads_as_it_does_outside_a_run(catching, server, client):
    vars(server).update(status=402, headers={"X-Request-Id": "r-1"}, body=DECLINED)
    call, caught, read = CLIENTS[client]
    with pytest.raises(caught) as outside:
        call(server.url)

    run = catching(lambda: call(server.url), caught, read)

    assert run.result() is None
    assert catching.seen == [read(outside.value)] * 2


@pytest.mark.parametrize(
    ("read", "named"),
    [
        (lambda e: e.response.cookies, "response.cookies"),
        (lambda e: getattr(e.response, "elapsed", None), "response.elapsed"),
        (lambda e: hasattr(e.response, "raw"), "response.raw"),
        (lambda e: e.request.headers, "request.headers"),
        (lambda e: e.response.json(), "response.json()"),
    ],
)
def test_using_what_was_not_kept_blocks_and_names_it(catching, server, read, named):
    vars(server).update(status=400, body={"padding": "x" * 100_000})
    run = catching(lambda: requests.get(server.url).raise_for_status(), Exception, read)
    assert_blocked(run, named)
    assert catching.seen == []


def test_a_body_that_is_not_json_raises_the_clients_own_error(catching, server):
    vars(server).update(status=400, body=b"<html>")

    def read(error):
        with pytest.raises(requests.JSONDecodeError):
            error.response.json()
        return error.response != None  # noqa: E711 - people write this

    catching(lambda: requests.get(server.url).raise_for_status(), Exception, read)
    assert catching.seen == [True, True]


class GatewayClient:
    def __init__(self):
        self.login = "hush"


class Reply:
    def __init__(self):
        self.code, self.key, self._raw = 51, "hush", "hush"


class Declined(Exception):
    def __init__(self):
        self.client, self.reply = GatewayClient(), Reply()
        self.signing = pydantic.SecretStr("hush")


def test_an_errors_own_objects_are_kept_without_their_secrets(catching):
    assert b"hush" not in failures.encode(Declined())
    catching(raising(Declined()), Declined, lambda error: error.reply.code)
    assert catching.seen == [51, 51]


def test_a_private_part_never_reads_as_absent_either(catching):
    run = catching(raising(Declined()), Declined, lambda error: getattr(error.reply, "_raw", None))
    assert_blocked(run, "reply._raw")


def test_nor_does_a_part_of_an_error_that_cannot_be_taken_apart(catching, monkeypatch):
    monkeypatch.setattr(failures, "flatten", raising(RecursionError()))
    run = catching(raising(Declined()), Declined, lambda error: getattr(error.reply, "code", None))
    assert_blocked(run, "reply.code")


def test_an_error_keeps_the_one_that_it_was_raised_in_handling(catching):
    def work():
        try:
            int("x")
        except ValueError:
            raise Declined  # noqa: B904

    catching(work, Declined, lambda error: type(error.__context__))
    assert catching.seen == [ValueError, ValueError]


def test_a_body_is_bounded_and_credentials_are_left_out(catching, server):
    vars(server).update(status=400, body=b"x" * 10**6, headers={"Set-Cookie": "session=hush"})

    def call():
        requests.get(server.url, headers={"Authorization": "Bearer hush"}).raise_for_status()

    catching(call, Exception, lambda e: (len(e.response.text), e.response.headers["Set-Cookie"]))
    assert catching.seen == [(64 * 1024, "***")] * 2


def test_a_database_error_keeps_its_diagnostics(catching, postgresql_url):
    def insert_twice():
        with psycopg.connect("postgresql:" + postgresql_url.partition(":")[2]) as connection:
            connection.execute("CREATE TABLE t (n int CONSTRAINT once UNIQUE)")
            connection.execute("INSERT INTO t VALUES (1), (1)")

    catching(insert_twice, psycopg.IntegrityError, lambda e: (e.sqlstate, e.diag.constraint_name))
    assert catching.seen == [("23505", "once")] * 2


def aws(service, url):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(service, "eu-west-1", endpoint_url=url, **keys)


NOT_FOUND = {"__type": "ResourceNotFoundException", "message": "gone"}


@pytest.mark.parametrize("raiser", [0, 1])
def test_each_aws_service_catches_its_own_error(h, server, raiser):
    vars(server).update(status=400, body=NOT_FOUND)
    ddb, secrets = aws("dynamodb", server.url), aws("secretsmanager", server.url)

    @sk.action
    def look_up() -> None:
        secrets.describe_secret(SecretId="a") if raiser else ddb.describe_table(TableName="abc")

    @sk.workflow
    def careful() -> tuple[int, str]:
        try:
            look_up()
        except ddb.exceptions.ResourceNotFoundException as error:
            caught = 0, error.response["Error"]["Message"]
        except secrets.exceptions.ResourceNotFoundException as error:
            caught = 1, error.response["Error"]["Message"]
        sk.sleep(1)
        return caught

    run = careful.handle().start()
    h.advance(1)
    assert run.result() == (raiser, "gone")


LATE_CLIENTS = """
    import functools, sys
    import boto3
    import skipper_celery as sk
    from skipper_celery.testing import Harness

    @functools.cache
    def client(service):
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        return boto3.client(service, "eu-west-1", endpoint_url=sys.argv[1], **keys)

    @sk.action
    def look_up() -> None:
        client("dynamodb").describe_table(TableName="abc")

    @sk.workflow
    def careful() -> str:
        try:
            look_up()
        except client("secretsmanager").exceptions.ResourceNotFoundException:
            caught = "secret"
        except client("dynamodb").exceptions.ResourceNotFoundException:
            caught = "table"
        sk.sleep(60)
        return caught

    with Harness("sqlite:///runs.db") as h:
        run = careful.handle("one").start()
        h.advance(int(sys.argv[2]))
        print(run.describe().status, run.describe().result)
"""


@pytest.mark.slow
def test_also_in_a_process_that_makes_the_class_only_in_the_except(python, server):
    vars(server).update(status=400, body=NOT_FOUND)
    assert python(LATE_CLIENTS, server.url, "0") == "WAITING None"
    assert python(LATE_CLIENTS, server.url, "120") == "COMPLETED table"


def error_class():
    class ProviderError(Exception): ...

    return ProviderError


PROVIDER_ERRORS = {"eu": error_class(), "us": error_class()}


@pytest.mark.parametrize("provider", PROVIDER_ERRORS)
def test_classes_from_one_factory_are_told_apart(catching, provider):
    def which(error):
        return [name for name, cls in PROVIDER_ERRORS.items() if isinstance(error, cls)]

    catching(raising(PROVIDER_ERRORS[provider]()), Exception, which)
    assert catching.seen == [[provider]] * 2


VALIDATION = """
    import django
    from django.conf import settings
    settings.configure()
    django.setup()
    from django import forms
    from django.core.exceptions import ValidationError
    from rest_framework import serializers
    import skipper_celery as sk
    from skipper_celery.testing import Harness

    class Signup(serializers.Serializer):
        age = serializers.IntegerField()
        password = serializers.CharField()

    class Form(forms.Form):
        email = forms.EmailField()

    @sk.action
    def validate(how: str) -> None:
        if how == "field":
            forms.EmailField(max_length=3).clean("nobody")
        if how == "dict":
            raise ValidationError({"age": ValidationError("%(n)s%% off", "odd", {"n": 5})})
        if how == "form":
            raise ValidationError(Form({"email": "x"}).errors)
        Signup(data={"age": "x"}).is_valid(raise_exception=True)

    def read(how):
        try:
            validate(how)
        except ValidationError as e:
            if hasattr(e, "error_dict"):
                return [e.messages, e.message_dict, [*e.error_dict.values()][0][0].code, str(e)]
            return [e.messages, [each.code for each in e.error_list], str(e)]
        except serializers.ValidationError as e:
            return [e.status_code, e.get_codes(), str(e.detail["password"][0])]

    @sk.workflow
    def careful(how: str) -> None:
        print(read(how))
        sk.sleep(1)

    for how in ("field", "dict", "serializer", "form"):
        print(read(how))
        with Harness() as h:
            run = careful.handle().start(how)
            h.advance(1)
            run.result()
"""


@pytest.mark.slow
def test_djangos_validation_errors_read_as_they_do_outside_a_run(python):
    lines = python(VALIDATION).splitlines()
    assert lines == [outside for outside in lines[::3] for _ in range(3)]
    assert "at most 3 characters" in lines[0] and "5% off" in lines[3] and "invalid" in lines[6]
