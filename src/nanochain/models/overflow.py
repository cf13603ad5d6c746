"""Recovering from a prompt that outgrows the model's context. Every feature that sends less does it here."""

from collections.abc import Callable
from typing import TypeVar

from nanochain._core.effects import StreamSteps
from nanochain.errors import ContextOverflowError

T = TypeVar("T")
Item = TypeVar("Item")


def fit_context(
    attempt: Callable[[], StreamSteps[Item, T]], shrink: Callable[[ContextOverflowError], bool]
) -> StreamSteps[Item, T]:
    """Repeat a model call, with less text each time, until it fits.

    Args:
        attempt: Builds the request from the caller's current state and sends it.
        shrink: Makes that state smaller, by about half, and records what was left out for the user to see.
            It returns False if nothing more can go. The error's `usage` is what the failed try used.

    Raises:
        ContextOverflowError: Even the smallest request does not fit.
    """
    while True:
        try:
            return (yield from attempt())
        except ContextOverflowError as error:
            if not shrink(error):
                raise
