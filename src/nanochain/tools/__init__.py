"""`Tool`, the running of a model's calls, and the sources of tools."""

from nanochain._core.lazy import submodule_loader

__getattr__ = submodule_loader(__name__)
