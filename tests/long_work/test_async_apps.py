"""SQLAlchemy's async sessions and connections, and the admin site under ASGI."""

import asyncio
from contextlib import asynccontextmanager

import pytest
import sqlalchemy as sa
from a2wsgi import WSGIMiddleware
from fastapi import FastAPI
from fastapi.testclient import TestClient
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from werkzeug.exceptions import abort
from werkzeug.utils import redirect

import skipper_celery as sk
from skipper_celery.admin import wsgi_app
from skipper_celery.worker.publisher import Publisher
from skipper_engine.execution import run_due
from tests.support import eventually


def define_order():
    class Order(sk.Workflow):
        notes: list[str] = sk.state_field([])

        def run(self, item: str) -> list[str]:
            sk.wait_until(lambda: bool(self.notes))
            return [item, *self.notes]

        @sk.signal
        def note(self, text: str) -> None:
            self.notes.append(text)

    return Order


@asynccontextmanager
async def opened(url, driver, kind):
    url = sa.make_url(url)
    engine = create_async_engine(url.set(drivername=f"{url.get_backend_name()}+{driver}"))
    try:
        async with AsyncSession(engine) if kind == "session" else engine.connect() as source:
            yield source
    finally:
        await engine.dispose()


@pytest.mark.parametrize("kind", ["session", "connection"])
@pytest.mark.parametrize(
    ("database", "driver"),
    [("sqlite", "aiosqlite"), ("postgresql", "asyncpg"), ("postgresql", "psycopg")],
)
def test_calls_join_an_async_transaction(
    request, make_skipper, monkeypatch, database, driver, kind
):
    url, woken = request.getfixturevalue(f"{database}_url"), []
    skipper, Order = make_skipper(url), define_order()
    monkeypatch.setattr(Publisher, "send", lambda _, sent: woken.extend(m.args[0] for m in sent))

    async def main():
        async with opened(url, driver, kind) as source:
            await Order.handle("dropped").using(source).aio.start("desk")
            await source.rollback()
            run = await Order.handle("kept", tags={"a": "b"}).aio.using(source).start("lamp")
            receipt = await run.once("1").signal(Order.note, "gift")
            assert (await run.once("1").signal(Order.note, "gift")).number == receipt.number
            assert ((await run.describe()).status, await receipt.status()) == ("PENDING", "pending")
            assert (await run.fields(), len(await run.history())) == ({"notes": []}, 1)
            with pytest.raises(sk.DefinitionError, match="Commit first"):
                await run.result()
            with pytest.raises(sk.DefinitionError, match="have to be awaited"):
                run.sync.cancel()
            assert woken == []
            await source.commit()

            await asyncio.to_thread(run_due, skipper.engine)
            assert await run.result(60) == ["lamp", "gift"]
            other = await Order.handle("cancelled").using(source).aio.start("rug")
            await other.cancel("no")
            await source.commit()
            assert (await other.describe()).pending_cancel.reason == "no"

    asyncio.run(main())
    assert sorted(run.id for run in skipper.runs()) == ["cancelled", "kept"]
    eventually(lambda: "kept" in woken)
    assert "dropped" not in woken


def test_the_site_mounts_in_an_asgi_app_and_is_closed_by_default(make_skipper, sqlite_url):
    skipper, Order = make_skipper(sqlite_url), define_order()
    run = Order.handle("a/b é").start_inline("lamp")

    def authorize(request):
        return request.headers.get("X-User") or abort(redirect("/login"))

    app = FastAPI()
    app.mount("/closed", WSGIMiddleware(wsgi_app(skipper)))
    app.mount("/ops/skipper", WSGIMiddleware(wsgi_app(skipper, authorize=authorize)))
    stranger, ann = (
        TestClient(app, follow_redirects=False),
        TestClient(app, headers={"X-User": "ann"}),
    )
    assert [ann.get(f"/closed/{path}").status_code for path in ("", "api/runs")] == [403, 403]
    assert stranger.get("/ops/skipper/").headers["Location"] == "/login"

    page = ann.get("/ops/skipper/run", params={"id": run.id})
    assert 'href="/ops/skipper/static/admin.css' in page.text
    assert ann.get("/ops/skipper/static/admin.css").status_code == 200
    ann.post("/ops/skipper/api/run/cancel", params={"id": run.id}, json={}).raise_for_status()
    assert [entry.by for entry in run.history() if entry.by] == ["ann"]
    assert "A cancel is pending" in ann.get("/ops/skipper/run", params={"id": run.id}).text
