"""A program that serves tools. Its argument is the keywords for `serve_mcp`, as JSON."""

import json
import os
import sys
from functools import partial

import nanochain as nc
from nanochain.messages import Attachment


@nc.tool(name="Stock level", read_only=True, strict=True)
def stock(items: list[str], shop: nc.Context[str], left: int = 42) -> dict:
    """How many are left."""
    print("Counting", end="")
    os.write(1, b"noise\n")
    return {"shop": shop, **dict.fromkeys(items, left)}


async def leaflet() -> list:
    return ["Here \ud83d", Attachment(b"\x89PNG"), Attachment(b"%PDF-", name="price list.pdf")]


def weather(api_key: str) -> str:
    raise ConnectionError(f"Refused {api_key}")


tools = [
    stock,
    leaflet,
    partial(weather, api_key="FAKEKEY1"),
    nc.tool(lambda: "Ordered.", name="order", needs_approval=True),
    nc.tool(lambda: "Refunded.", name="refund", needs_approval=True),
]
nc.serve_mcp(tools, name="shop", instructions="Be kind.", context="Oslo", **json.loads(sys.argv[1]))
