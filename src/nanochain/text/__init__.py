"""Files to text, text to chunks, and counting."""

from nanochain._core.lazy import submodule_loader

__getattr__ = submodule_loader(__name__)
