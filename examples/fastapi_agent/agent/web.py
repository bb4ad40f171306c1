"""The site: a page, and the three calls that it makes."""

import json
from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from a2wsgi import WSGIMiddleware
from fastapi import Body, FastAPI, Header, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse

import skipper_celery as sk
from agent.tasks import skipper
from agent.workflows import Agent
from skipper_celery.admin import User, wsgi_app

app = FastAPI()
# There are no logins here, so anyone on this machine may look, and nobody may change anything.
admin = wsgi_app(skipper, authorize=lambda request: User("visitor", may_change=False))
app.mount("/skipper", WSGIMiddleware(admin))


@app.exception_handler(sk.RunNotFound)
def no_such_chat(request: Request, error: sk.RunNotFound) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404)


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("page.html"))


@app.post("/chats")
async def start(question: Annotated[str, Body(embed=True, max_length=2000)]) -> dict[str, str]:
    chat = await Agent.handle().aio.start(question)
    return {"id": chat.id}


@app.get("/chats/{id}/events")
async def events(id: str, last_event_id: Annotated[int, Header(ge=0)] = 0) -> StreamingResponse:
    chat = Agent.handle(id).aio
    await chat.describe()  # so that an unknown id is a 404, and not a broken stream

    async def lines() -> AsyncIterator[str]:
        async for item in chat.stream(after=last_event_id):
            yield f"id: {item.number}\ndata: {json.dumps(asdict(item))}\n\n"
        yield f"event: end\ndata: {(await chat.describe()).status}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


@app.post("/chats/{id}/decision", status_code=204)
async def decide(id: str, approved: Annotated[bool, Body(embed=True)]) -> None:
    try:
        receipt = await Agent.handle(id).aio.signal(Agent.decide, approved)
        await receipt.result(10, withdraw=True)
    except (sk.Rejected, sk.RunFinished) as refusal:
        raise HTTPException(409, str(refusal)) from None
    except TimeoutError:
        raise HTTPException(503, "No worker took the decision, so it doesn't count.") from None
