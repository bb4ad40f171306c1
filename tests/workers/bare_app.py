"""A worker's app with Skipper and no workflows. It notes each message in the journal."""

import gc
import os
import threading

import psutil
import sqlalchemy as sa
from celery import signals
from kombu.transport import pyamqp

import skipper_celery as sk
from skipper_engine.store.rows import Run
from skipper_engine.turn.turn import Turn
from tests.support import journal
from tests.support.apps import make_app

app = make_app()
skipper = sk.Skipper(app)


@app.task(name="plain", shared=False)
def plain(label):
    journal.note("plain", label=label)
    journal.pass_gate("plain", label)


@app.task(name="census", shared=False)
def census():
    # A statement takes 300 objects there, and the sweeper first needs some only when it is busy.
    skipper.engine.store.database.engine.clear_compiled_cache()
    gc.collect()
    objects = gc.get_objects()
    journal.note(
        "census",
        threads=[thread.name for thread in threading.enumerate()],
        runs=sum(issubclass(type(o), Run | Turn | sk.Workflow) for o in objects),
        files=[file.path for file in psutil.Process().open_files()],
        objects=len(objects),
        memory=psutil.Process().memory_info().rss,
    )


@signals.task_received.connect
def _received(request, **_):
    eta = request.eta and request.eta.timestamp()
    sent = {"queue": request.delivery_info["routing_key"], "eta": eta}
    sent["priority"] = request.delivery_info["priority"]
    journal.note("received", task=request.name, subject=_first(request.args), **sent)


@signals.task_prerun.connect
def _began(task, args, **_):
    journal.note("began", task=task.name, subject=_first(args), eta=task.request.eta)


@signals.task_postrun.connect
def _ended(task, args, **_):
    journal.note("ended", task=task.name, subject=_first(args))


@signals.before_task_publish.connect
def _publishing(body, **_):
    journal.pass_gate(_first(body[0]), "publish")


def _first(args):
    return args[0] if args else None


if os.environ.get("AS_ON_RABBITMQ_4"):
    # From that version on, kombu says this, and Celery then keeps its prefetch as it is.
    pyamqp.Transport.qos_semantics_matches_spec = lambda *_: True

if os.environ.get("NOTE_STATEMENTS"):

    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def _executing(connection, cursor, statement, *_):
        journal.note("statement", sql=statement)
