"""The agent: one loop, its two protocols, approval and teams."""

from nanochain._core.lazy import submodule_loader

__getattr__ = submodule_loader(__name__)
