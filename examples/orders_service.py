"""A stand-in for your own API, which support_bot.py calls. Run: uvicorn orders_service:app --port 8001"""

from fastapi import FastAPI, HTTPException

app = FastAPI(title="Orders")
ORDERS = {(f"customer-{n}", 7): {"item": "Helmet", "price": 45, "refunds": 0} for n in range(1, 101)}


@app.get("/customers/{customer}/orders/{number}", operation_id="get_order")
def get_order(customer: str, number: int) -> dict:
    """Look up an order by its number."""
    if (customer, number) not in ORDERS:
        raise HTTPException(404, "There is no such order.")
    return ORDERS[customer, number]


@app.post("/customers/{customer}/orders/{number}/refund", operation_id="refund_order")
def refund_order(customer: str, number: int) -> dict:
    """Pay the price back, each time that this is called."""
    order = get_order(customer, number)
    order["refunds"] += 1
    return order
