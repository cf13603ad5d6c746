"""Finding the Python code that a YAML tool names, and refusing any that the caller has not trusted."""

import ast
import hashlib
import sys
import sysconfig
import threading
from collections.abc import Collection
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import cache_from_source, find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from nanochain.errors import InputError

_importing = threading.RLock()
_imported_sources: dict[str, bytes] = {}


class Scripts:
    """The code that may be named: the project's own, and the modules or functions in `allow`."""

    def __init__(self, root: Path, allow: Collection[str]) -> None:
        self._root = root
        self._allow = allow

    def module(self, script: str, command: str, beside: Path) -> ModuleType:
        """Import the script, from the root or from beside its YAML file. A refused script is never run."""
        parts = script.split(".")
        if not all(part.isidentifier() for part in parts):
            raise InputError(f"Script must be a dotted module name, such as shop.stock, not {script[:80]!r}.")
        try:
            for base in (self._root, beside.resolve()):
                for file in (base.joinpath(*parts, "__init__.py"), base.joinpath(*parts).with_suffix(".py")):
                    if file.is_file() and self._owns(file):
                        return _import_file(script, base, file)
            if self._allows(script, command):
                return import_module(script)
        except (Exception, SystemExit) as error:
            raise InputError(f"Importing {script} failed with {type(error).__name__}: {error}") from error
        raise InputError(
            f"Script {script} is not a module of the project in {self._root}. "
            f"Check the name and root=, or pass allow=[{script!r}] if you trust that module."
        )

    def check(self, code: Any, script: str, command: str) -> None:
        """Refuse what a project's module merely imports or inherits, such as `os.system`."""
        while isinstance(code, partial):
            code = code.func
        home = getattr(code, "__module__", None) or ""
        file = getattr(sys.modules.get(home), "__file__", None)
        is_own = file is not None and self._owns(Path(file))
        if not (is_own or self._allows(script, command) or self._allows(home, command)):
            raise InputError(
                f"{command} comes from {home or 'Python itself'}, which is outside the project. "
                f"Call it from a function of your own, or pass allow=['{script}.{command}']."
            )

    def _allows(self, module: str, command: str) -> bool:
        return any(f"{module}.{command}.".startswith(f"{entry}.") for entry in self._allow)

    def _owns(self, file: Path) -> bool:
        file = file.resolve()
        installed = not {"site-packages", "dist-packages"}.isdisjoint(part.lower() for part in file.parts)
        standard = file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
        return file.is_relative_to(self._root) and not installed and not standard


class _ProjectFinder:
    """Lets scripts import each other. Python asks it last, so a project's file never replaces another module."""

    def __init__(self) -> None:
        self.folders: list[str] = []

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:  # A package finds its own submodules.
            return None
        return PathFinder.find_spec(name, self.folders)


_finder = _ProjectFinder()


def _import_file(name: str, base: Path, file: Path) -> ModuleType:
    """Import under the module's own name if that is free, and again whenever its file has changed."""
    with _importing:
        if _finder not in sys.meta_path:
            sys.meta_path.append(_finder)
        if str(base) not in _finder.folders:
            _finder.folders.append(str(base))
        invalidate_caches()
        if not _is_imported_from(base, name.partition(".")[0]):
            name = f"{_private_package(base)}.{name}"
        source = file.read_bytes()
        if _imported_sources.get(name, source) != source:
            sys.modules.pop(name, None)
            Path(cache_from_source(str(file))).unlink(missing_ok=True)  # It can miss an edit within a second.
        _check_imports(source, base)
        _imported_sources[name] = source
        return import_module(name)


def _check_imports(source: bytes, base: Path) -> None:
    """Python has one module of each name, so a script could otherwise run another project's helper."""
    imported = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imported.append(node.module)
    for module in imported:
        name = module.partition(".")[0]
        in_project = (base / f"{name}.py").is_file() or (base / name / "__init__.py").is_file()
        if in_project and not _is_imported_from(base, name):
            raise ImportError(f"`import {name}` would give another module, not the one in {base}. Rename one.")


def _is_imported_from(folder: Path, name: str) -> bool:
    """Whether `import name` gives the module or package in this folder. No code is run."""
    try:
        spec = find_spec(name)
    except ValueError:  # A module such as `__main__`, which may have no spec
        return False
    if spec is None:
        return False
    places = list(spec.submodule_search_locations or ())
    if not places and spec.has_location:
        places = [str(spec.origin)]
    return bool(places) and Path(places[0]).parent.resolve() == folder


def _private_package(base: Path) -> str:
    """A package that stands for the folder, for a script whose name another project or library has taken."""
    name = "_nanochain_project_" + hashlib.sha256(bytes(base)).hexdigest()[:12]
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(base)]
    sys.modules.setdefault(name, module_from_spec(spec))
    return name
