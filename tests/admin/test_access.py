"""Who gets in, alone and under Flask, and what a write must prove."""

import importlib
import re
import sys

import flask
import pytest
from flask_wtf import CSRFProtect
from werkzeug import Client

import skipper_celery as sk
from skipper_celery.admin import User
from skipper_celery.admin.server import StandaloneSite
from skipper_celery.flask import admin_blueprint
from tests.admin.reader import Visitor


def is_cancelled(run):
    return "cancel" in [entry.kind for entry in run.history()]


def mounted(skipper, authorize, before=None, after=None):
    app = flask.Flask(__name__)
    app.config.update(SECRET_KEY="tests", TESTING=True)
    app.add_url_rule("/own", "own", lambda: flask.url_for("skipper.index"), methods=["GET", "POST"])
    if before:
        before(app)
    app.register_blueprint(admin_blueprint(skipper, authorize=authorize), url_prefix="/ops")
    if after:
        after(app)
    return Visitor(app.test_client(), "/ops/")


def test_alone_it_wants_the_token(skipper):
    app = StandaloneSite(skipper)
    client = Client(app)
    for url in ("/", "/?token=", "/?token=%C3%A9", "/api/runs", f"/runs?token={app.token}"):
        assert client.get(url).status_code == 401
    for token, status in ((app.token, 200), (app.token[:-1], 401), ("é", 401)):
        headers = {"Authorization": f"Bearer {token}"}
        assert client.get("/api/runs", headers=headers).status_code == status

    response = client.get(f"/?token={app.token}")

    assert (response.status_code, response.location) == (303, "/")
    assert re.search("HttpOnly.*SameSite=Lax", response.headers["Set-Cookie"])
    assert client.get("/").status_code == 200


def test_alone_it_answers_to_no_strangers_name(skipper):
    app = StandaloneSite(skipper)
    hosts = {"localhost:1": 303, "[::1]:1": 303, "127.0.0.1": 303, "localhost.example": 421}
    for host, status in hosts.items():
        assert Client(app).get(f"/?token={app.token}", headers={"Host": host}).status_code == status


def test_forged_writes_are_refused(site, waiting):
    action, form = site.run("waiting").form("cancel")
    post, api = site.client.post, "/api/run/cancel?id=waiting"
    for token in ("", "wrong", "é"):
        assert post(action, data=form | {"csrf": token}).status_code == 403
    for headers in (
        {"Origin": "http://localhost:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Origin": "http://localhost"},
    ):
        assert post(action, data=form, headers=headers).status_code == 403
        assert post(api, json={}, headers=headers).status_code == 403
    assert post(api, data="{}", content_type="text/plain").status_code == 415
    site.client.delete_cookie("skipper_csrf")
    assert post(action, data=form | {"csrf": ""}).status_code == 403
    assert not is_cancelled(waiting)

    assert post(api, json={}, headers={"Origin": "http://localhost"}).status_code == 200
    assert is_cancelled(waiting)


def test_every_response_is_locked_down(site, skipper):
    responses = [site.client.get(url) for url in ("/", "/no", "/api/runs", "/static/admin.js")]
    for response in (*responses, Client(StandaloneSite(skipper)).get("/")):
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        names = ("Cache-Control", "X-Content-Type-Options", "Referrer-Policy")
        assert [response.headers[name] for name in names] == ["no-store", "nosniff", "same-origin"]


@pytest.mark.parametrize("when", ["before", "after"])
def test_under_flask_beside_flask_wtf(skipper, waiting, when):
    site = mounted(skipper, lambda: "bob", **{when: CSRFProtect})
    assert site.client.get("/own").text == site.open("/ops/").links["Overview"] == "/ops/"
    assert site.client.get("/ops/static/admin.css").mimetype == "text/css"

    site.submit(site.run("waiting"), "annotate", note="a")
    site.post("run/signal", {"name": "annotate", "args": ["b"]}, id="waiting")

    assert [entry.by for entry in waiting.history() if entry.kind == "signal"] == ["bob", "bob"]
    assert site.client.post("/ops/run/cancel?id=waiting").status_code == 403
    assert site.client.post("/own").status_code == 400


def test_someone_who_may_only_look(skipper, waiting):
    site = mounted(skipper, lambda: User("bob", may_change=False))
    assert list(site.run("waiting").forms) == list(site.open("/ops/").forms) == ["/ops/runs"]
    assert site.post("run/cancel", id="waiting").status_code == 403
    assert site.post("pause", workflow="Checkout").status_code == 403
    assert not is_cancelled(waiting)


def test_only_a_name_or_a_user_lets_anyone_in(skipper):
    async def later():
        return None

    for refusal in (None, False, ""):
        site = mounted(skipper, lambda answer=refusal: answer)
        assert site.open("/ops/").status == site.get("runs").status_code == 403
    assert mounted(skipper, lambda: flask.abort(flask.redirect("/in"))).open("/ops/").status == 302
    for mistake in (lambda: True, lambda: later(), lambda: flask.redirect("/in"), object):
        with pytest.raises(sk.ConfigurationError, match="not let in"):
            mounted(skipper, mistake).open("/ops/")
    for mistake in (later, None):
        with pytest.raises(sk.ConfigurationError, match="plain function"):
            admin_blueprint(skipper, authorize=mistake)
    with pytest.raises(TypeError, match="True or False"):
        User("bob", may_change=later)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "werkzeug", None)
    monkeypatch.delitem(sys.modules, "skipper_celery.admin")
    with pytest.raises(ImportError, match=r"needs werkzeug.*skipper-celery\[admin\]"):
        importlib.import_module("skipper_celery.admin")
