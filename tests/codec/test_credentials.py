"""What is made of an exception holds no credential, and everything else that it said."""

import json
import math
from base64 import b64encode
from collections import OrderedDict
from dataclasses import dataclass

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skipper_engine.codec import failures
from skipper_engine.codec.credentials import redact

KEY = "s3cr3tXq81LmZp0Wv7Rt55Kd"
LOGIN = b64encode(f"ann:{KEY}".encode()).decode()

# Each has "<>" where the credential stands.
PLACES = [
    "https://<>@api.example/v1",
    "Can't reach amqp://<>@mq:5672/shop, or redis://<>@cache/0.",
    r'{"url": "https:\/\/<>@api.example\/v1"}',
    "402 Client Error: Payment Required for url: https://pay.example/v1?order=42&api_key=<>",
    "Max retries exceeded with url: /v1?api_key=<> (Caused by NewConnectionError())",
    "Client error '401' for url 'https://maps.example/geo?key=<>&q=Paris'",
    "/v1?access_token=<>&page_token=7, then /v2?auth[token]=<>.",
    "/v1?user%5Bpassword%5D=<>",
    '<a href="/v1?a=1&amp;apiKey=<>">',
    r'"/v1?a=1\u0026sig=<>"',
    "/login?next=/v1?key=<>",
    "/login?next=%2Fv1%3Fapi_key%3D<>%26a%3D1",
    "/login?next=https%3A%2F%2F<>%40api.example",
    "/callback?code=<>&state=7",
    "/callback#access_token=<>&expires_in=60",
    "/cart;jsessionid=<>?item=7",
    "/a.pdf?X-Amz-Credential=<>&X-Amz-Expires=60&X-Amz-Security-Token=<>&X-Amz-Signature=<>",
    "/a.pdf?AWSAccessKeyId=<>&Signature=<>&Expires=1",
    "/a.pdf?X-Goog-Signature=<> and /b.pdf?sv=2024&sig=<>",
    "https://hooks.slack.com/services/T0000000A/B0000000B/<>",
    "with url: /services/T0000000A/B0000000B/<> (Caused by",
    "https://discord.com/api/webhooks/123456789012345678/<>",
    "host=db user=ann password=<> dbname=shop",
    "grant_type=client_credentials&client_secret=<>",
    "BasicAuth(login='ann', password='<>', encoding='latin1')",
    "Authorization: <>\r\nAccept: */*",
    "GET / HTTP/1.1\r\nX-Api-Key: <>\r\nHost: pay.example",
    r"b'GET / HTTP/1.1\r\nx-auth-token: <>\r\nHost: pay.example'",
    "host:s3.example\nx-amz-security-token:<>\n",
    "{'Accept': '*/*', 'Authorization': '<>', 'Idempotency-Key': 'a1b2c3d4-e5'}",
    "<CIMultiDictProxy('Host': 'pay.example', 'Cookie': '<>', 'PRIVATE-TOKEN': '<>')>",
    "[(b'authorization', b'<>'), (b'x-api-key', b'<>')]",
    "{'X-Shopify-Access-Token': b'<>', 'Ocp-Apim-Subscription-Key': ['<>']}",
    '{"headers":{"Set-Cookie":"<>","Proxy-Authorization":"<>"},"order":"42"}',
    "{'HTTP_AUTHORIZATION': '<>', 'token': '<>'}",
    "The token Bearer <> has expired.",
    "Invalid api_key: <>.",
    "Illegal header value b'<>'",
    "/pay?security_key=<>&transaction_key=<>&merchant_key=<>&client_key=<>&user_key=<>",
    "/pay?serviceKey=<>&access_code=<>&secret_key_base=<>&wskey=<>&key1=<>&passcode=<>#id_token=<>",
    "merchant_key=<> was refused",
]


@pytest.mark.parametrize("place", PLACES)
def test_a_credential_is_masked_and_the_rest_stays(place):
    text, clean = place.replace("<>", KEY), place.replace("<>", "***")
    assert failures.describe(ValueError(text)).message == clean
    assert redact(clean) == clean
    for quoted in (repr(text), repr(repr(text)), json.dumps(text), repr(text.encode())):
        assert KEY not in redact(quoted)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("postgresql+psycopg://ann:pw@db:5432/shop", "postgresql+psycopg://***@db:5432/shop"),
        ("redis://:p@ss/w#rd@cache:6379/0 is down", "redis://***@cache:6379/0 is down"),
        ("smtp://ann@shop.example:p/w@mail:25", "smtp://***@mail:25"),
        ("mysql://ann:1234@db/shop?a=b@c", "mysql://***@db/shop?a=b@c"),
        ("postgresql://app:1234#x@db/shop", "postgresql://***@db/shop"),
        ("amqp://app:12/x@mq// and redis://:1;x@cache", "amqp://***@mq// and redis://***@cache"),
        ("https://app:12/x@pay.example", "https://***@pay.example"),
        ("dsn=app:p@ss@tcp(db:3306)/shop", "dsn=***@tcp(db:3306)/shop"),
        ("Can't reach app:pw@pay.example/v1", "Can't reach ***@pay.example/v1"),
        ("adapters were found for 'app:pw@pay'", "adapters were found for '***@pay'"),
        ("/v1?user_key=abc&n=1", "/v1?user_key=***&n=1"),
        ("password: hunter2\nAuthorization: sk_abc", "password: ***\nAuthorization: ***"),
        ("'https://sk_live:@pay.example'", "'https://***@pay.example'"),
        (f"/bot123456789:{KEY}/sendMessage", "/bot***/sendMessage"),
        ("Authorization: Bearer abc was refused", "Authorization: *** was refused"),
        (f"sent Basic {LOGIN}.", "sent Basic ***."),
        ('Authorization: Digest username="ann", response="f0"\nA: b', 'Authorization: ***"\nA: b'),
        (
            "Authorization: Bearer abc\nCookie: a=1; b=2\nA: b",
            "Authorization: ***\nCookie: ***\nA: b",
        ),
        ("{'authorization': 'Bot abc', 'n': 1}", "{'authorization': '***', 'n': 1}"),
        (r'{"password": "a\"b c\\", "n": 1}', '{"password": "***", "n": 1}'),
        (
            json.dumps(json.dumps({"password": 'a"b', "n": 1})),
            r'"{\"password\": \"***\", \"n\": 1}"',
        ),
        ("{'password': 'cut sho", "{'password': '***"),
    ],
)
def test_credentials_of_other_shapes(text, clean):
    assert (redact(text), redact(clean)) == (clean, clean)


@pytest.mark.parametrize(
    "text",
    [
        "Order 42 was declined: code=card_declined, key=sku-1234567, idempotency_key=a1b2c3d4e5",
        "https://pay.example:8443/v1/@ann?email=ann@shop.example&code=US&idempotency_key=a1b2c3d4",
        "https://pay.example?email=ann@shop.example&sort_key=name&author=ann&max_tokens=5",
        '{"url":"http://pay.example:80","email":"ann@shop.example"}',
        "['http://pay.example','ann@shop.example'] or http://[::1]:80/a@b",
        "Authorization: declined by the bank. Unexpected token: '}'. password: too short",
        "ExpiredToken: Token has expired. Pre-authorization: declined",
        "Basic authentication failed, and a Bearer token is required",
        "{'Idempotency-Key': 'a1b2c3d4e5f6', 'X-Idempotency-Key': 'a1b2c3d4e5f6', 'token': 'card'}",
        "The fields ('password', 'email') are missing, with password=None",
        'get(f"{base}/v1?api_key={key}")',
        "Run 'user:ann@shop.example' wrote to mailto:bob@shop.example, with app:v1@sha256:12ab",
        "http://users:8080/find?email=ann@shop.example or http://localhost:80/ann@shop.example",
        "/services/billing/invoices/42 and /bottles/12345",
    ],
)
def test_ordinary_text_stays(text):
    assert str(failures.decode(failures.encode(ValueError(text)))) == text


@dataclass
class Sent:
    url: str
    api_key: str
    order: str


def test_every_part_of_an_error():
    url = f"https://pay.example/v1?api_key={KEY}"
    cause = OSError(2, "gone", url)
    error = ValueError(url, [url.encode()], Sent(url, KEY, "42"), {1, url}, url.split)
    error.add_note(f"while calling {url}")
    error.__cause__, error.__context__ = cause, KeyError(url)
    error.password, error.raw = "short", bytearray(url.encode())
    error.headers = OrderedDict({"authorization": KEY, "x-request-id": "r1"})
    error.pairs = [(b"X-Api-Key", KEY.encode()), ("Accept", "*/*")]
    error.request = {
        "sent": {"user-agent": "shop", "cookie": KEY, b"Authorization": [KEY]},
        "cookies": {"visit": KEY},
        "query_params": {"key": KEY, "order": "42"},
        "auth": f"Token {KEY}",
        url: 3,
    }
    with pytest.raises(pydantic.ValidationError) as invalid:
        pydantic.TypeAdapter(int).validate_python(f"/?key={KEY}")
    stored = failures.encode(ExceptionGroup(url, [error, invalid.value]))

    assert KEY.encode() not in stored
    again, clean = failures.decode(stored).exceptions[0], "https://pay.example/v1?api_key=***"
    assert again.args[:3] == (clean, [clean.encode()], Sent(clean, "***", "42"))
    assert (again.password, again.__cause__.filename) == ("***", clean)
    assert again.headers == OrderedDict({"authorization": "***", "x-request-id": "r1"})
    assert again.pairs == [(b"X-Api-Key", b"***"), ("Accept", "*/*")]
    assert (error.args[0], error.request["cookies"]) == (url, {"visit": KEY})


def test_attributes_that_workflow_code_reads_stay():
    facts = {
        "order_id": "order-42",
        "code": "card_declined",
        "key": "a1b2c3d4-e5f6-4711-8899-aabbccddeeff",
        "idempotency_key": "a1b2c3d4-e5f6-4711-8899-aabbccddeeff",
        "token": "tok_1Nv0FGQ9RKHgCVdK",
        "authorization": "auth_1Nv0FGQ9RKHgCVdK",
        "headers": {"Retry-After": "30", "Idempotency-Key": "a1b2c3d4e5f6"},
        "missing": ("password", "email"),
        "account_key": "acct-1Nv0FGQ9RKHgCVdK",
        "license_key": "AAAA-1111-BBBB-2222",
        "booking": {"host": "Ann", "token": "tok_1", "authorization": "A17"},
        "file": {"content-type": "text/csv", "key": "a.csv", "token": "tok_1"},
        "run": "customer:ann@shop.example/7",
        "errors": {"password": ["too short"], "email": ["taken"]},
        "params": {"key": "a.pdf", "account_key": "acct-7"},
        "body": '{"token": "tok_1Nv0FGQ9RKHgCVdK", "password": ["too short"]}',
    }
    error = ValueError()
    vars(error).update(facts, details=facts)
    assert vars(failures.decode(failures.encode(error))) == facts | {"details": facts}


def test_entries_that_differ_only_in_a_credential_are_all_kept():
    clean = "https://files.example/get?key=***"
    urls = [clean.replace("***", f"{KEY}{n}") for n in range(3)]
    sizes = dict(zip([*urls, clean], range(4), strict=True))
    stored = failures.encode(ValueError(sizes, set(urls), {(url, 1): 1 for url in urls}))

    assert KEY.encode() not in stored
    by_url, members, by_pair = failures.decode(stored).args
    assert by_url == {f"{clean} (2)": 0, f"{clean} (3)": 1, f"{clean} (4)": 2, clean: 3}
    assert members == {clean, f"{clean} (2)", f"{clean} (3)"}
    assert set(by_pair) == {(url, 1) for url in members}
    assert failures.decode(failures.encode(failures.decode(stored))).args[0] == by_url


def test_a_member_that_equals_nothing_is_stored():
    ((member,),) = failures.decode(failures.encode(ValueError({math.nan}))).args
    assert math.isnan(member)


@pytest.mark.parametrize("padding", range(15_950, 16_010, 6))
def test_no_cut_of_a_long_text_uncovers_a_credential(padding):
    url = f"https://ann:{KEY}@pay.example"
    for text in ("x" * padding + url, url + " " * padding):
        stored = failures.encode(ValueError(text))
        assert KEY[:6].encode() not in stored and KEY[-6:].encode() not in stored


@pytest.mark.parametrize(
    "unit",
    [
        *(
            "a",
            "\\",
            "@",
            "://",
            "://a:",
            "://a:@",
            "://a@",
            "?a",
            "?a=",
            "&key=",
            "%3Fa",
            "%3A%2F%2F",
        ),
        *("=a:", " a:b@", "Invalid URL '", "http", "://a:1/?a"),
        *("token=", "token: ", "'token': '", "password='\\", "Bearer ", "Cookie: ", "auth=aws"),
        *("/bot1", "/services/T", "header value '", "x-token:.", "password=.", "\\n", "a-token:)"),
    ],
)
def test_hostile_text_is_redacted_too(unit):
    """With a pattern that took quadratic time, this would not end."""
    text = unit * (400_000 // len(unit)) + f"\n@ /v1?api_key={KEY}"
    assert KEY not in redact(text)


@given(st.lists(st.sampled_from(PLACES)), st.sampled_from(["\n", "\r\n"]))
def test_many_credentials_in_one_text(places, between):
    clean = redact(between.join(places).replace("<>", KEY))
    assert KEY not in clean and redact(clean) == clean
