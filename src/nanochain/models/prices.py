"""The cost of a call, from the price list that ships with genai-prices. Nothing is downloaded."""

from contextlib import suppress
from typing import Any

from nanochain.messages import Usage
from nanochain.models.providers.codec import count
from nanochain.models.providers.vendors import CLOSED_MODELS

_RATE_FIELDS = ("service_tier", "speed")


def list_price(usage: Usage, names: list[str], url: str | None, reported: dict[str, Any]) -> float | None:
    """The price in US dollars, or None if it is not known.

    Args:
        usage: The tokens.
        names: The model's names, to try in order. The first is the one that answered.
        url: Its server, if it has one.
        reported: The server's own account of the usage, which tells at which rates it is charged.
    """
    from genai_prices import Usage as PricedUsage
    from genai_prices import calc_price

    tokens = PricedUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens or None,
        cache_write_tokens=usage.cache_write_tokens or None,
        cache_write_1h_tokens=count(reported, "cache_creation", "ephemeral_1h_input_tokens") or None,
    )
    rates = {name: str(reported[name]) for name in _RATE_FIELDS if reported.get(name)}
    lookups: list[tuple[str, str | None]] = [(name, url) for name in names if url]
    # A local server may answer to any name, but it then gives its own, such as "qwen3:8b".
    if CLOSED_MODELS.search(names[0]) and not any(":" in name or name.endswith(".gguf") for name in names):
        lookups += [(name, None) for name in names if CLOSED_MODELS.search(name)]
    for name, api_url in lookups:
        with suppress(LookupError, ValueError):
            return float(calc_price(tokens, name, provider_api_url=api_url, price_context=rates).total_price)
    return None
