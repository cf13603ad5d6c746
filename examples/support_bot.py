"""A support bot for many users: streaming, a memory each, documents by tenant, and refunds that staff approve.

Start orders_service.py, connect a model, and then, in this folder:

    uvicorn support_bot:app
    curl -N localhost:8000/chat -H 'Token: demo-1' --json '{"message": "Refund order 7, please."}'
    curl localhost:8000/approvals/customer-1 -H 'Token: demo-staff' --json '{"approved": true}'
"""

import json
import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse

import nanochain as nc

ORDERS_URL = os.environ.get("ORDERS_URL", "http://127.0.0.1:8001")
# Stand-ins for your own sign-in. Who a user is must never come from their message.
CUSTOMERS = {"demo-1": "customer-1", "demo-2": "customer-2"}
TENANTS = {"customer-1": "cycles", "customer-2": "camping"}
STAFF_TOKEN = "demo-staff"

app = FastAPI()
index = nc.vectorIndex()
index.sync(Path(__file__).with_name("documents"), metadata={"tenant": "cycles"})
index.add_documents(["Tents may be returned within 14 days."], metadata={"tenant": "camping", "source": "returns"})


@dataclass
class Session:
    agent: nc.ReActAgent
    waiting: list[nc.Run] = field(default_factory=list)  # runs stopped for approval, oldest first


@cache
def session_of(customer: str) -> Session:
    # The model can change neither the filter nor the preset customer. Operations that write need approval.
    search = index.as_tool(where={"tenant": TENANTS[customer]})
    orders = nc.load_openapi_tools(f"{ORDERS_URL}/openapi.json", parameters={"customer": customer})
    return Session(nc.ReActAgent(tools=[search, *orders], memory=nc.SummaryBufferMemory()))


def signed_in(token: Annotated[str, Header()]) -> Session:
    if token not in CUSTOMERS:
        raise HTTPException(401)
    return session_of(CUSTOMERS[token])


def for_staff(customer: str, token: Annotated[str, Header()]) -> Session:
    if token != STAFF_TOKEN or customer not in TENANTS:
        raise HTTPException(403)
    return session_of(customer)


def outcome(run: nc.Run, session: Session) -> dict:
    if run.stop_reason == "approval":
        session.waiting.append(run)  # run.state is plain JSON, so a database could hold it.
    return {"text": run.text, "status": run.stop_reason, "sources": [passage.place for passage in run.citations]}


@app.post("/chat")
async def chat(
    message: Annotated[str, Body(embed=True, pattern=r"\S")], session: Annotated[Session, Depends(signed_in)]
):
    async def lines():
        try:
            async with session.agent.astream(message) as events:
                async for event in events:
                    if event.type == "text":
                        yield json.dumps({"piece": event.text}) + "\n"
            yield json.dumps(outcome(events.result, session)) + "\n"
        except nc.ModelError:
            yield json.dumps({"text": "Please try again.", "status": "error"}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.get("/approvals/{customer}")
def pending(session: Annotated[Session, Depends(for_staff)]):
    return [run.pending for run in session.waiting]


@app.post("/approvals/{customer}")
async def decide(approved: Annotated[bool, Body(embed=True)], session: Annotated[Session, Depends(for_staff)]):
    if not session.waiting:
        raise HTTPException(404, "Nothing waits for approval.")
    return outcome(await session.agent.aresume(session.waiting.pop(0).state, approved=approved), session)
