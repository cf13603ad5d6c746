"""Warnings that point at the user's own line of code."""

import inspect
import warnings

from nanochain.errors import NanochainWarning


def warn(message: str) -> None:
    """Give a NanochainWarning from the nearest caller outside nanochain, however deep this call is."""
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "nanochain":
        frame = frame.f_back
        level += 1
    warnings.warn(message, NanochainWarning, stacklevel=level)
