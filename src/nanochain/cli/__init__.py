"""The `nanochain` command."""

from nanochain.cli.commands import main

__all__ = ["main"]
