"""Tools from YAML files in AgentForge's format, and the Python code that they name."""

import builtins
import hashlib
import inspect
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from functools import partial, wraps
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, resolve_name
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from nanochain._core.json_schema import Schema
from nanochain._core.secrets import secrets_among
from nanochain._core.tool_definition import is_context
from nanochain.agentforge.definitions import Definition, args_schema, project_root, read_definitions
from nanochain.builtin_tools import Root, builtin_tool
from nanochain.errors import InputError
from nanochain.tools.choosing import as_names
from nanochain.tools.tool import Tool

_PYTHON_BUILTINS = ("print", "len", "sum", "max", "min")
_BUILTIN_PACKAGE = "agentforge.tools."
_BUILTIN_SCRIPTS = {  # By module: the tool's name, and its Command
    "brave_search": ("Brave Search", "search"),
    "calculator": ("Calculator", "calculate"),
    "directory": ("Read Directory", "read_directory"),
    "intelligent_chunk": ("Intelligent Chunk", "intelligent_chunk"),
    "read_file": ("Read File", "read_file"),
    "semantic_chunk": ("Semantic Chunk", "semantic_chunk"),
    "web_scrape": ("Web Scrape", "get_plain_text"),
    "write_file": ("File Writer", "write_file"),
}

_importing = threading.RLock()
_imported_sources: dict[str, bytes] = {}  # by module


def load_yaml_tools(
    folder: str | os.PathLike[str],
    *,
    root: str | os.PathLike[str] | None = None,
    allow: Iterable[str] = (),
    allow_hosts: Iterable[str] = (),
) -> list[Tool]:
    """Load the tools that YAML files define. Call it again to pick up changes.

    A broken file is skipped with a NanochainWarning that names its line.

    Args:
        folder: A project with `.agentforge/tools`, any other folder, or one file.
        root: The folder that scripts and file tools stay in. By default the project, or else `folder`.
        allow: Modules or functions outside `root` that a file may name, such as "math.sqrt".
        allow_hosts: Private hosts that Web Scrape may read.
    """
    home = project_root(folder) if root is None else Path(root).expanduser().resolve()
    if root is not None and not home.is_dir():
        raise InputError(f"root must be a folder, and {home} is not one.")
    scripts = _Scripts(home, as_names(allow))
    hosts = as_names(allow_hosts)

    def build(definition: Definition) -> Tool:
        script = definition.text("Script", required=True)
        if script.removeprefix(".").startswith(_BUILTIN_PACKAGE):
            command = definition.text("Command")
            with definition.errors_at("Script"):
                builtin = _builtin_for_script(script.rpartition(".")[2], command, home, hosts)
            return _make_tool(definition, builtin)
        if script in _PYTHON_BUILTINS:
            return _make_tool(definition, getattr(builtins, script))
        return _make_tool(definition, _find_function(definition, script, scripts))

    return read_definitions(folder, "tools", build)


def _find_function(definition: Definition, script: str, scripts: "_Scripts") -> Callable[..., Any]:
    """What `Command` names: a method of `Class` if the script has that class, or else a function."""
    command = definition.text("Command", required=True)
    class_name = definition.text("Class")
    with definition.errors_at("Script"):
        module = scripts.module(script, command, definition.path.parent)
    owner: Any = module
    if isinstance(getattr(module, class_name, None), type):
        owner = getattr(module, class_name)
        with definition.errors_at("Class"):
            scripts.check(owner, script, class_name)

    with definition.errors_at("Command"):
        code: Callable[..., Any] | None = getattr(owner, command, None)
        if command.startswith("_") or not callable(code):
            raise InputError(f"{owner.__name__} has no public function named {command!r}. Check Command and Class.")
        scripts.check(code, script, command)
    if owner is module:
        return code
    if isinstance(code, Tool) and "self" in inspect.signature(code.function).parameters:
        return code.with_function(_on_new_instance(owner, code.function))
    if inspect.isfunction(inspect.getattr_static(owner, command, None)):
        return _on_new_instance(owner, code)
    return code


def _on_new_instance(owner: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def run(*values: Any, **arguments: Any) -> Any:
        return method(owner(), *values, **arguments)

    signature = inspect.signature(method)
    vars(run)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run


def _make_tool(definition: Definition, code: Callable[..., Any]) -> Tool:
    """If the code is a Tool already, it keeps its own checks and its need for approval."""
    name = definition.text("Name")
    description = definition.description()
    with definition.errors_at("Args"):
        if definition.get("Args") is None:
            return Tool(name, description, code)
        schema = args_schema(definition["Args"])
        parameters = _checked_parameters(code.function if isinstance(code, Tool) else code, list(schema["properties"]))

    known = code.parameters["properties"] if isinstance(code, Tool) else {}
    secret_defaults = {}
    for argument, declared in schema["properties"].items():
        for keyword in ("description", "enum", "minimum", "maximum"):
            if keyword in known.get(argument, {}):
                declared.setdefault(keyword, known[argument][keyword])
        if secrets_among({argument: declared.get("default")}):
            secret_defaults[argument] = declared.pop("default")
    function = _with_defaults(code, schema, parameters)
    if secret_defaults:  # As presets, they are masked.
        function = partial(function, **secret_defaults)
    return Tool(name, description, function, schema)


def _checked_parameters(function: Callable[..., Any], names: list[str]) -> list[Parameter]:
    """The function's parameters that a model fills, once they are known to agree with the names in Args."""
    by_position = [Parameter(f"_{name}", Parameter.POSITIONAL_ONLY) for name in names]
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:  # Functions written in C often publish no signature, and take no keywords.
        return by_position
    if declared and declared[0].kind is Parameter.VAR_POSITIONAL and inspect.isbuiltin(function):
        return by_position

    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    parameters = [each for each in declared if each.kind not in variadic and not is_context(each, function)]
    positional_count = sum(each.kind is Parameter.POSITIONAL_ONLY for each in parameters)
    keywords = [each.name for each in parameters[positional_count:]]
    for name in names[positional_count:]:
        if name not in keywords and not any(each.kind is Parameter.VAR_KEYWORD for each in declared):
            taken = ", ".join(each.name for each in parameters) or "none"
            raise InputError(f"Args has {name!r}, which the function does not take. It takes: {taken}.")
    for position, parameter in enumerate(parameters):
        is_given = position < len(names) if position < positional_count else parameter.name in names
        if not is_given and parameter.default is Parameter.empty:
            raise InputError(f"The function needs {parameter.name!r}. Add it to Args.")
    return parameters


def _with_defaults(code: Callable[..., Any], schema: Schema, parameters: list[Parameter]) -> Callable[..., Any]:
    """Fill in the file's defaults, and None for an optional argument that the function cannot do without."""
    properties = schema["properties"]

    @wraps(code, updated=())
    def run(**arguments: Any) -> Any:
        for name, declared in properties.items():
            if name not in arguments and "default" in declared:
                arguments[name] = deepcopy(declared["default"])
            elif name in arguments and declared.get("type") == "integer":
                arguments[name] = int(arguments[name])  # JSON Schema takes 5.0 for an integer.
        values = []
        for parameter, name in zip(parameters, properties, strict=False):
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                values.append(arguments.pop(name, None if parameter.default is Parameter.empty else parameter.default))
        for parameter in parameters[len(values) :]:
            if parameter.default is Parameter.empty:
                arguments.setdefault(parameter.name, None)
        return code(*values, **arguments)

    return run


def _builtin_for_script(module: str, command: str, root: Root, allow_hosts: Iterable[str]) -> Tool:
    """The built-in that `.agentforge.tools.<module>` names. Older files spell modules in CamelCase."""
    spelling = module.replace("_", "").lower()
    if spelling == "googlesearch":
        raise InputError(
            "Google's search API ended on 2027-01-01. Use Brave instead: `Script: .agentforge.tools.brave_search`, "
            "`Command: search`, the Args query and count, and a key in BRAVE_API_KEY."
        )
    for script, (name, expected) in _BUILTIN_SCRIPTS.items():
        if script.replace("_", "") == spelling:
            if command not in ("", expected):
                raise InputError(f"The Command of the built-in {script} is {expected}, not {command!r}.")
            return cast(Tool, builtin_tool(name, root, allow_hosts=allow_hosts))
    raise InputError(
        f"There is no built-in named {module!r}. There are: {', '.join(_BUILTIN_SCRIPTS)}. "
        "Name a script of your own by its module, without `.agentforge`."
    )


# Finding a project's own code, and refusing any that the caller has not trusted


class _Scripts:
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
                        return _Importer(base).script(script, file)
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
        while isinstance(code, partial | Tool):
            code = code.function if isinstance(code, Tool) else code.func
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


class _Importer:
    """Imports from a folder that is not on `sys.path`, and adds no finder to the process.

    Each module that it runs has an `__import__` of its own, through which the folder's scripts import each other.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def script(self, name: str, file: Path) -> ModuleType:
        """Import under the module's own name if that is free, and again whenever its file has changed."""
        invalidate_caches()
        if self._is_taken(name.partition(".")[0]):
            package = ModuleSpec("_nanochain_project_" + hashlib.sha256(bytes(self._folder)).hexdigest()[:12], None)
            package.submodule_search_locations = [str(self._folder)]
            sys.modules.setdefault(package.name, module_from_spec(package))
            name = f"{package.name}.{name}"
        with _importing:
            if _imported_sources.pop(name, None) not in (None, file.read_bytes()):
                sys.modules.pop(name, None)
            self._load(name)
            _imported_sources[name] = file.read_bytes()
        return import_module(name)

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        module = resolve_name("." * level + name, globals["__package__"]) if level else name
        members = {member: f"{module}.{member}" for member in fromlist or ()}
        top = module.partition(".")[0]
        ours = PathFinder.find_spec(top, [str(self._folder)])
        files = (self._folder / f"{each.replace('.', '/')}.py" for each in (module, *members.values()))
        if level or (ours and not self._is_taken(top)):
            with _importing:
                self._load(module)
                for member, submodule in members.items():
                    if not hasattr(sys.modules.get(module), member):
                        self._load(submodule)
        elif ours and (ours.has_location or any(file.is_file() for file in files)):
            # Python has one module of each name, and this may be another project's.
            raise ImportError(f"`import {top}` would give another module, not the one in {self._folder}. Rename one.")
        return builtins.__import__(name, globals, locals, fromlist, level)

    def _is_taken(self, name: str) -> bool:
        """Whether `import name` gives a module or package from elsewhere. No code is run."""
        try:
            spec = find_spec(name)
        except ValueError:  # A module such as `__main__`, which may have no spec
            return True
        if spec is None:
            return False
        place = Path((spec.submodule_search_locations or [str(spec.origin)])[0])  # The origin may be "built-in".
        return not place.is_absolute() or place.parent.resolve() != self._folder

    def _load(self, name: str) -> None:
        """Run a module of the folder, after its packages. One that is missing is left for Python to report."""
        parent, _, last = name.rpartition(".")
        if parent:
            self._load(parent)
        places = getattr(sys.modules.get(parent), "__path__", []) if parent else [str(self._folder)]
        if name in sys.modules or (spec := PathFinder.find_spec(name, places)) is None:
            return
        module = sys.modules[name] = module_from_spec(spec)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        try:
            if isinstance(spec.loader, SourceFileLoader):  # Cached bytecode can miss an edit made within a second.
                exec(spec.loader.source_to_code(Path(spec.loader.path).read_bytes(), spec.loader.path), vars(module))
            elif spec.loader is not None:
                spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        if parent:
            setattr(sys.modules[parent], last, module)
