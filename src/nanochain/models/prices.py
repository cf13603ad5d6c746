"""The cost of a call, from the price list that ships with genai-prices. Nothing is downloaded."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from nanochain.messages import Usage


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
    # A gateway is taken to charge the maker's price. A name like "deepseek-r1:8b" is a model run at home.
    urls = [url, None]
    if any(":" in name or name.endswith(".gguf") for name in names):
        urls = [url for url in urls if url]
    for api_url in urls:
        for name in names:
            with suppress(LookupError, ValueError):
                return float(calc_price(tokens, name, provider_api_url=api_url).total_price)
    return None
