"""The index, its ranking and folder sync."""

from nanochain._core.lazy import submodule_loader

__getattr__ = submodule_loader(__name__)
