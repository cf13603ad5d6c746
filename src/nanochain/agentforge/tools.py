"""Tools from YAML files in AgentForge's format."""

import builtins
import inspect
import os
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial, wraps
from inspect import Parameter
from pathlib import Path
from typing import Any

from nanochain._core.json_schema import Schema
from nanochain._core.secrets import secrets_among
from nanochain._core.tool_definition import is_context
from nanochain.agentforge.arguments import args_schema
from nanochain.agentforge.catalogue import tool_for_script
from nanochain.agentforge.files import Definition, project_root, read_definitions
from nanochain.agentforge.scripts import Scripts
from nanochain.errors import InputError
from nanochain.tools.choosing import as_names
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
    """Load the tools that YAML files define. Call it again to pick up changes.

    A broken file is skipped with a NanochainWarning that names its line.

    Args:
        folder: A project with `.agentforge/tools`, any other folder, or one file.
        root: The folder that scripts and file tools stay in. By default the project, or else `folder`.
        allow: Modules or functions outside `root` that a file may name, such as "math.sqrt".
        allow_hosts: Private hosts that Web Scrape may read.
    """
    if root is None:
        home = project_root(folder)
    else:
        home = Path(root).expanduser().resolve()
        if not home.is_dir():
            raise InputError(f"root must be a folder, and {home} is not one.")
    scripts = Scripts(home, as_names(allow))
    hosts = as_names(allow_hosts)

    def build(definition: Definition) -> Tool:
        script = definition.text("Script", required=True)
        if script.removeprefix(".").startswith(_BUILTIN_PACKAGE):
            command = definition.text("Command")
            with definition.errors_at("Script"):
                builtin = tool_for_script(script.rpartition(".")[2], command, home, hosts)
            return _make_tool(definition, builtin)
        if script in _PYTHON_BUILTINS:
            return _make_tool(definition, getattr(builtins, script))
        return _make_tool(definition, _find_function(definition, script, scripts))

    return read_definitions(folder, "tools", build)


def _find_function(definition: Definition, script: str, scripts: Scripts) -> Callable[..., Any]:
    """What `Command` names: a method of `Class` if the script has that class, or else a function."""
    command = definition.text("Command", required=True)
    class_name = definition.text("Class")
    with definition.errors_at("Script"):
        module = scripts.module(script, command, definition.path.parent)
    owner: Any = module
    place = script
    if isinstance(getattr(module, class_name, None), type):
        owner = getattr(module, class_name)
        place = f"{script}.{class_name}"
        with definition.errors_at("Class"):
            scripts.check(owner, script, class_name)

    with definition.errors_at("Command"):
        code: Callable[..., Any] | None = getattr(owner, command, None)
        if command.startswith("_") or not callable(code):
            raise InputError(f"{place} has no public function named {command!r}. Check Command and Class.")
        scripts.check(_undecorated(code), script, command)
    if owner is module:
        return code
    if isinstance(code, Tool) and "self" in inspect.signature(code.function).parameters:
        return code.with_function(_on_new_instance(owner, code.function))
    if inspect.isfunction(inspect.getattr_static(owner, command, None)):
        return _on_new_instance(owner, code)
    return code


def _undecorated(code: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(code, Tool):
        return code.function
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
        parameters = _checked_parameters(_undecorated(code), list(schema["properties"]))

    if isinstance(code, Tool):
        for argument, declared in schema["properties"].items():
            known = code.parameters["properties"].get(argument, {})
            for keyword in ("description", "enum", "minimum", "maximum"):
                if keyword in known:
                    declared.setdefault(keyword, known[keyword])
    secret_defaults = {}
    for argument, declared in schema["properties"].items():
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
    keywords = {each.name: each for each in parameters[positional_count:]}
    takes_any_keyword = any(each.kind is Parameter.VAR_KEYWORD for each in declared)
    for name in names[positional_count:]:
        if name not in keywords and not takes_any_keyword:
            taken = ", ".join(each.name for each in parameters) or "none"
            raise InputError(f"Args has {name!r}, which the function does not take. It takes: {taken}.")
    left_out = parameters[len(names) : positional_count]
    left_out += [each for name, each in keywords.items() if name not in names]
    for parameter in left_out:
        if parameter.default is Parameter.empty:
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
                values.append(arguments.pop(name, _default_of(parameter)))
        for parameter in parameters:
            if parameter.kind is not Parameter.POSITIONAL_ONLY and parameter.default is Parameter.empty:
                arguments.setdefault(parameter.name, None)
        return code(*values, **arguments)

    return run


def _default_of(parameter: Parameter) -> Any:
    if parameter.default is Parameter.empty:
        return None
    return parameter.default
