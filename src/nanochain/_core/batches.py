"""Grouping items into batches that a server or a database will take."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batches_by_weight(
    items: Iterable[T], weight: Callable[[T], int], max_weight: int, max_items: int | None = None
) -> Iterator[list[T]]:
    """The items in order, in batches within both limits. An item over `max_weight` is a batch by itself."""
    batch: list[T] = []
    total = 0
    for item in items:
        size = weight(item)
        if batch and (total + size > max_weight or len(batch) == max_items):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch
