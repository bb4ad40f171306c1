"""pydantic's secrets are stored only under encryption, and are shown nowhere."""

import logging
from dataclasses import dataclass

import pytest
from celery import Celery
from click.testing import CliRunner
from pydantic import SecretBytes, SecretStr
from werkzeug import Client

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.admin import wsgi_app
from skipper_celery.cli import main
from tests.admin.reader import Visitor
from tests.recovery.secretive import NEW
from tests.support.asserting import assert_blocked, undeploy

BYTES = SecretBytes(b"hush-bytes")


@dataclass
class Login:
    user: str
    password: SecretStr


@pytest.fixture
def code(request):
    issued = []

    @sk.action(name=f"issue {request.node.name}")
    def issue() -> Login:
        issued.append(True)
        return Login("ann", SecretStr("hush-result"))

    @sk.action(name=f"use {request.node.name}")
    def use(token: SecretBytes, login: Login) -> None:
        sk.progress(token), sk.emit(login)
        raise ValueError(token, login)

    class Vault(sk.Workflow, name=request.node.name):
        token: SecretStr | None = sk.state_field(None)

        def run(self, first: SecretStr | None = None) -> None:
            login = issue()
            sk.wait_until(lambda: self.token)
            use(BYTES, login)

        @sk.signal
        def rotate(self, token: SecretStr, days: int) -> None:
            self.token = token

        @sk.query
        def current(self) -> SecretStr | None:
            return self.token

    return Vault, issued


@pytest.fixture
def make(monkeypatch, sqlite_url):
    monkeypatch.setattr(hosts, "newest", None)

    def make(**settings):
        app = Celery(broker="memory://", set_as_current=False)
        return sk.Skipper(app, database_url=sqlite_url, **settings)

    return make


def test_without_keys_the_refusal_says_what_to_set(make, code):
    make()
    Vault, issued = code
    with pytest.raises(sk.CodecError, match=r"first is a SecretStr.*Set encryption_keys"):
        Vault.handle().start(SecretStr("hush"))
    assert_blocked(Vault.handle().start_inline(), "was not called", "encryption_keys")
    assert not issued


def test_it_is_the_keys_of_the_handles_own_skipper_that_count(make, code):
    plain, keyed = make(namespace="plain"), make(encryption_keys=[NEW])
    with plain.as_current():
        code[0].handle("r").start()
    with keyed.as_current():
        code[0].handle("r").start(SecretStr("hush"))
        with pytest.raises(sk.CodecError, match="encryption_keys"):
            plain.handle("r").signal("rotate", SecretStr("hush"), 1)


def test_with_keys_they_are_stored_and_never_shown(make, code, caplog):
    caplog.set_level(logging.DEBUG, "skipper")
    skipper, (Vault, _) = make(encryption_keys=[NEW]), code
    skipper.app.conf.task_always_eager = True
    site = Visitor(Client(wsgi_app(skipper, authorize=lambda _: "ann")))
    run = Vault.handle("r").start_inline(SecretStr("hush-input"))

    action, form = site.run("r").form("rotate")
    form |= {"secret.token": "hush-signal"}
    refused = site.client.post(action, data=form | {"field.days": "some"})
    assert refused.status_code == 400 and 'type="password"' in refused.text
    site.client.post(action, data=form | {"field.days": "1"})
    with pytest.raises(sk.RunFailed):
        run.result(10)
    assert run.query(Vault.current).get_secret_value() == "hush-signal"

    def everything():
        commands = (["show", "r", "-v"], ["show", "r", "--json"], ["stream", "r"], ["list"])
        yield from (CliRunner().invoke(main, words, obj=skipper).output for words in commands)
        yield from (
            site.open(url).html for url in ("/", "/runs", "/run?id=r", "/run?id=r&tab=stream")
        )
        yield from (site.get(path, id="r").text for path in ("run", "run/timeline", "run/stream"))

    shown = [refused.text, caplog.text, *everything()]
    undeploy(run)
    shown += everything()
    assert sum("ValueError" in text for text in shown) > 10
    assert [text for text in shown if "hush-" in text] == []


def test_an_error_that_quotes_a_secret_is_masked(h, caplog):
    @sk.action
    def parse(token: SecretStr) -> int:
        return int(token.get_secret_value())

    @sk.workflow
    def careless(token: SecretStr) -> int:
        return parse(token)

    run = careless.handle().start(SecretStr("hush-" + "quoted"))
    h.drain()
    assert_blocked(run, "invalid literal for int() with base 10: '***'")
    assert "invalid literal" in caplog.text and "hush-quoted" not in caplog.text
