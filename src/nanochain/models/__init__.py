"""Chat and embedding models: the only code that knows a provider's wire format."""

from nanochain._core.lazy import submodule_loader

__getattr__ = submodule_loader(__name__)
