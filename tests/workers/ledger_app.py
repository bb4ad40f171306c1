"""The app of a worker that keeps the ledger: a plain one, or one built as Flask's guide says."""

import os

import sqlalchemy as sa
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

import skipper_celery as sk
from skipper_engine import context
from skipper_engine.host.action_context import InAction
from skipper_engine.store import dialects
from tests.support.apps import make_app
from tests.workers import ledger

dialects._IDLE_SECONDS = int(os.environ.get("LEDGER_IDLE_SECONDS", dialects._IDLE_SECONDS))

app = make_app()
skipper = sk.Skipper(app)

if os.environ.get("LEDGER_WAY") == "flask":
    web = Flask(__name__)
    web.config["SQLALCHEMY_DATABASE_URI"] = app.conf.skipper_database_url
    if level := os.environ.get("LEDGER_ISOLATION"):
        web.config["SQLALCHEMY_ENGINE_OPTIONS"] = {"isolation_level": level}
    app.conf.skipper_database_url = None
    SQLAlchemy(web)
    skipper.init_app(web)

    class FlaskTask(app.Task):
        def __call__(self, *args, **kwargs):
            with web.app_context():
                return self.run(*args, **kwargs)

    app.Task = FlaskTask

real_commit = sa.Connection.commit


def commit(connection):
    """The checkpoint's statement is the last one before this."""
    if not isinstance(context.current(), InAction):
        return real_commit(connection)
    ledger.reach("before the commit")
    real_commit(connection)
    ledger.reach("after the commit")


sa.Connection.commit = commit
