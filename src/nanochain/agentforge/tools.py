"""Tools from YAML files in AgentForge's format."""

import builtins
import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial, wraps
from pathlib import Path
from typing import Any

from nanochain._core.json_schema import Schema
from nanochain.agentforge import catalogue
from nanochain.agentforge.arguments import args_schema
from nanochain.agentforge.files import Definition, project_root
from nanochain.agentforge.files import read_definitions as read_definitions
from nanochain.agentforge.scripts import Scripts
from nanochain.errors import InputError
from nanochain.tools.tool import Tool

_PYTHON_BUILTINS = ("print", "len", "sum", "max", "min")
_BUILTIN_PACKAGE = "agentforge.tools."


def load_yaml_tools(
    folder: str | os.PathLike[str],
    *,
    root: str | os.PathLike[str] | None = None,
    allow: Iterable[str] = (),
    allow_hosts: Iterable[str] = (),
) -> list[Tool]:
    """The tools in a project's `.agentforge/tools`, or under any folder. Call it again to pick up changes.

    Scripts and file tools stay inside `root`: by default the project, or else the folder. `allow` names other
    modules or functions that a file may use, and `allow_hosts` the private hosts that the scraper may read.
    """
    home = project_root(folder) if root is None else Path(root).expanduser().resolve()
    if root is not None and not home.is_dir():
        raise InputError(f"root must be a folder, and {home} is not one.")
    scripts, hosts = Scripts(home, _names(allow)), _names(allow_hosts)

    def build(definition: Definition) -> Tool:
        script = definition.text("Script", required=True)
        if script.removeprefix(".").startswith(_BUILTIN_PACKAGE):
            command = definition.text("Command")
            with _blaming(definition, "Script"):
                # Built-ins use the layers above this one, so they are looked up only when a file names one.
                builtin = catalogue.tool_for_script(script.rpartition(".")[2], command, home, hosts)
            return _tool(definition, builtin)
        if script in _PYTHON_BUILTINS:
            return _tool(definition, getattr(builtins, script))
        return _tool(definition, _code(definition, script, scripts))

    return read_definitions(folder, "tools", build)


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@contextmanager
def _blaming(definition: Definition, key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise definition.problem(key, str(error)) from error


def _code(definition: Definition, script: str, scripts: Scripts) -> Callable[..., Any]:
    command, class_name = definition.text("Command", required=True), definition.text("Class")
    with _blaming(definition, "Script"):
        module = scripts.module(script, command, definition.path.parent)
    owner = getattr(module, class_name, None)
    if isinstance(owner, type):
        with _blaming(definition, "Class"):
            scripts.check(owner, script, class_name)
    else:
        owner = module
    with _blaming(definition, "Command"):
        code: Callable[..., Any] | None = getattr(owner, command, None)
        if command.startswith("_") or not callable(code):
            place = script if owner is module else f"{script}.{class_name}"
            raise InputError(f"{place} has no public function named {command!r}. Check Command and Class.")
        scripts.check(code.function if isinstance(code, Tool) else code, script, command)
    if isinstance(code, Tool) and owner is not module and "self" in code.parameters["properties"]:
        method = _on_new_instance(owner, code.function)
        return Tool(code.name, code.description, method, needs_approval=code.needs_approval, timeout=code.timeout)
    is_method = owner is not module and inspect.isfunction(inspect.getattr_static(owner, command, None))
    return _on_new_instance(owner, code) if is_method else code


def _on_new_instance(owner: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def run(*values: Any, **arguments: Any) -> Any:
        return method(owner(), *values, **arguments)

    signature = inspect.signature(method)
    vars(run)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run


def _tool(definition: Definition, code: Callable[..., Any]) -> Tool:
    """If the code is a Tool already, it keeps its own checks and its need for approval."""
    name, description = definition.text("Name"), definition.description()
    inner = code if isinstance(code, Tool) else None
    needs_approval = bool(inner and inner.needs_approval)
    with _blaming(definition, "Args"):
        if definition.get("Args") is None:
            own_schema = inner.parameters if inner else None
            return Tool(name, description, code, own_schema, needs_approval=needs_approval)
        schema = args_schema(definition["Args"])
        run = partial(_call, code, schema, _parameters(inner.function if inner else code, schema))
    for argument, declared in schema["properties"].items():
        known = inner.parameters["properties"].get(argument, {}) if inner else {}
        for key in ("description", "enum", "minimum", "maximum"):
            if key in known:
                declared.setdefault(key, known[key])
    return Tool(name, description, run, schema, needs_approval=needs_approval)


def _parameters(function: Callable[..., Any], schema: Schema) -> list[inspect.Parameter]:
    """The function's named parameters, once they are known to agree with Args."""
    names = list(schema["properties"])
    by_position = [inspect.Parameter(f"_{name}", inspect.Parameter.POSITIONAL_ONLY) for name in names]
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:  # Functions written in C often publish no signature, and take no keywords.
        return by_position
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if declared and declared[0].kind is inspect.Parameter.VAR_POSITIONAL and inspect.isbuiltin(function):
        return by_position
    positional = sum(p.kind is p.POSITIONAL_ONLY for p in named)
    keywords = {p.name: p for p in named[positional:]}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in declared)
    if unknown := [name for name in names[positional:] if name not in keywords and not takes_any]:
        takes = ", ".join(p.name for p in named) or "none"
        raise InputError(f"Args has {unknown[0]!r}, which the function does not take. It takes: {takes}.")
    left_out = named[len(names) : positional] + [p for name, p in keywords.items() if name not in names]
    if missing := [p.name for p in left_out if p.default is p.empty]:
        raise InputError(f"The function needs {missing[0]!r}. Add it to Args.")
    return named


def _call(code: Callable[..., Any], schema: Schema, parameters: list[inspect.Parameter], /, **given: Any) -> Any:
    """Fill in the file's defaults, and None for an optional argument that the function cannot do without."""
    properties = schema["properties"]
    arguments = {name: deepcopy(each["default"]) for name, each in properties.items() if "default" in each}
    for name, value in given.items():
        arguments[name] = int(value) if properties[name].get("type") == "integer" else value  # JSON's 5.0
    positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
    values = [
        arguments.pop(name, None if p.default is p.empty else p.default)
        for name, p in zip(properties, positional, strict=False)
    ]
    unset = {p.name: None for p in parameters[len(positional) :] if p.default is p.empty}
    return code(*values, **unset | arguments)
