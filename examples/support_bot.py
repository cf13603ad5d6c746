"""A support bot for many users: streamed, cited answers, documents by tenant, a memory each, and approved refunds.

Start orders_service.py, connect a model, and then, in this folder:

    uvicorn support_bot:app --workers 2
    curl -N localhost:8000/chat -H 'Token: demo-1' --json '{"message": "Refund order 7, please."}'
    curl localhost:8000/approvals/customer-1/RUN_ID -H 'Token: demo-staff' --json '{"approved": true}'

The chat's last line has the RUN_ID. To serve from several machines, set SUPPORT_STORE to a postgresql:// URL.
"""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import httpx2
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Response
from fastapi.responses import StreamingResponse

import nanochain as nc

STORE = os.environ.get("SUPPORT_STORE", "support-state")
ORDERS_URL = os.environ.get("ORDERS_URL", "http://127.0.0.1:8001")


@dataclass
class Customer:
    id: str
    tenant: str


# Stand-ins for your own sign-in. Who a user is must never come from their message.
CUSTOMERS = {f"customer-{n}": Customer(f"customer-{n}", ["camping", "cycles"][n % 2]) for n in range(1, 101)}
TOKENS = {f"demo-{n}": CUSTOMERS[f"customer-{n}"] for n in range(1, 101)}
STAFF_TOKEN = "demo-staff"


def signed_in(token: Annotated[str, Header()]) -> Customer:
    if token not in TOKENS:
        raise HTTPException(401)
    return TOKENS[token]


def served_by_staff(customer_id: str, token: Annotated[str, Header()]) -> Customer:
    if token != STAFF_TOKEN or customer_id not in CUSTOMERS:
        raise HTTPException(403)
    return CUSTOMERS[customer_id]


orders = httpx2.AsyncClient(base_url=ORDERS_URL, timeout=30)


async def get_order(number: int, customer: nc.Context[Customer]) -> dict:
    """Look up an order by its number."""
    response = await orders.get(f"/customers/{customer.id}/orders/{number}")
    return response.json()


@nc.tool(needs_approval=True)
async def refund_order(number: int, customer: nc.Context[Customer]) -> dict:
    """Refund an order."""
    response = await orders.post(f"/customers/{customer.id}/orders/{number}/refund")
    return response.json()


index = nc.vectorIndex()
index.sync(Path(__file__).with_name("documents"), metadata={"tenant": "cycles"})
index.add_documents([("returns", "Tents may be returned within 14 days.")], metadata={"tenant": "camping"})

agent = nc.ReActAgent(
    tools=[index.as_tool(where=lambda customer: {"tenant": customer.tenant}), get_order, refund_order],
    model=nc.ChatModel(fallback=os.environ.get("FALLBACK_MODEL")),
    memory=lambda customer: nc.SummaryBufferMemory(store=STORE, id=customer.id),
    store=STORE,
)
nc.instrument()  # Spans go to the OpenTelemetry exporter that you set up, if any.
app = FastAPI()


@app.post("/chat")
def chat(message: Annotated[str, Body(embed=True, pattern=r"\S")], customer: Annotated[Customer, Depends(signed_in)]):
    async def lines():
        try:
            async with agent.astream(message, context=customer) as events:
                async for event in events:
                    yield event.to_json() + "\n"
        except nc.NanochainError:
            logging.exception("A chat failed.")
            yield '{"type": "error", "text": "Please try again."}\n'

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.get("/approvals/{customer_id}/{run_id}", dependencies=[Depends(served_by_staff)])
def pending(run_id: str):
    run = agent.paused(run_id)
    if run is None:
        raise HTTPException(404, "Nothing waits for approval.")
    return run.pending


@app.post("/approvals/{customer_id}/{run_id}")
async def decide(
    run_id: str, approved: Annotated[bool, Body(embed=True)], customer: Annotated[Customer, Depends(served_by_staff)]
):
    try:
        run = await agent.aresume(run_id, approved=approved, context=customer)
    except nc.InputError as error:  # The run is unknown, another customer's, or being resumed right now.
        raise HTTPException(409, str(error)) from error
    except nc.NanochainError as error:  # Deciding again is safe: the run goes on from where it stopped.
        logging.exception("A run failed.")
        raise HTTPException(503, "Please try again.") from error
    return Response(run.to_json(), media_type="application/json")
