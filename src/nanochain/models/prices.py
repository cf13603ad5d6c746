"""The cost of a call, from the price list that ships with genai-prices. Nothing is downloaded."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from nanochain.messages import Usage

# Nobody can run these on a server of their own, so an unknown address must be a gateway to their maker.
_CLOSED_MODEL = re.compile(r"gpt-(?!oss)|^o\d|claude|gemini|grok")


def with_cost(usage: Usage, response: dict[str, Any], model: str, url: str | None) -> Usage:
    """The usage with the cost that the server reported, or else one that is looked up when it is first read."""
    reported = (response.get("usage") or {}).get("cost")
    if isinstance(reported, int | float):
        return replace(usage, cost=float(reported))
    if not usage.total_tokens:
        return usage
    # The server's name for the model comes first, since an Azure deployment can be called anything.
    names = [str(response.get("model") or model), model]
    return replace(usage, cost=partial(_list_price, usage, names, url))


def _list_price(usage: Usage, names: list[str], url: str | None) -> float | None:
    from genai_prices import Usage as PricedUsage
    from genai_prices import calc_price

    tokens = PricedUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens or None,
        cache_write_tokens=usage.cache_write_tokens or None,
    )
    lookups: list[tuple[str, str | None]] = [(name, url) for name in names if url]
    # A local server may answer to any name, but it then gives its own, such as "qwen3:8b".
    if not any(":" in name or name.endswith(".gguf") for name in names):
        lookups += [(name, None) for name in names if _CLOSED_MODEL.search(name.lower())]
    for name, api_url in lookups:
        with suppress(LookupError, ValueError):
            return float(calc_price(tokens, name, provider_api_url=api_url).total_price)
    return None
