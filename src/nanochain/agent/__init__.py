"""The agent. Read `loop.py` first: `react.py` is its public face, and `runner.py` puts memory and saving around it."""

from nanochain._core.lazy import submodule_loader

__getattr__ = submodule_loader(__name__)
