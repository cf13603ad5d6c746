"""Importing a package's modules on first use, so that `nanochain.tools.directory` works after `import nanochain`."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType


def submodule_loader(package: str) -> Callable[[str], ModuleType]:
    """Make a `__getattr__` for the package of this name."""

    def load(name: str) -> ModuleType:
        module = f"{package}.{name}"
        try:
            if not name.startswith("__"):  # Tools that inspect a package must not run its __main__.
                return import_module(module)
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load
