"""Write docs/reference.md from the source's signatures and docstrings. A test fails while that page is stale.

python scripts/reference.py
"""

import re
from functools import cache
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"
INTRODUCTION = """# API reference

These names are public, and anything else may change.
`python scripts/reference.py` writes this page from the docstrings.
"""
SECTIONS = {  # A section's title, and the modules whose public names it lists.
    "Answers": ["answer"],
    "Documents": ["text", "loading"],
    "Search": ["search"],
    "Models": ["models", "messages"],
    "Agent": ["agent", "tracing"],
    "Tools": ["tools", "toolbox", "agentforge", "memorizz", "_core.tool_definition"],
    "Memory and summaries": ["memory", "summarize"],
    "Serving and LangChain": ["server", "langchain"],
    "Quests": ["quests"],
    "Testing": ["testing"],
    "Errors": ["errors"],
}
OTHER_NAMES = [
    "answer.Row",
    "answer.Table",
    "answer.index_folder",
    "langchain.from_langchain",
    "langchain.to_langchain",
    "testing.FakeEmbedder",
    "testing.FakeModel",
]
LONGEST_LINE = 110
LONGEST_DEFAULT = 40


@cache
def package():
    return griffe.load("nanochain", search_paths=[ROOT / "src"], docstring_parser="google")


@cache
def public_objects():
    """Each public name, as it is written after `nanochain.`, with its definition."""
    import nanochain as nc

    names = [*nc.__all__, *OTHER_NAMES, *(f"quests.{name}" for name in nc.quests.__all__)]
    objects = {}
    for name in names:
        found = package()[name]
        objects[name] = found.final_target if found.is_alias else found
    return objects


def default_of(parameter):
    """A default as it is written, but with a constant's value in place of its name if the value is short."""
    default = parameter.default
    if isinstance(default, griffe.ExprName) and default.name.isupper() and default.resolved is not None:
        value = str(default.resolved.value)
        if len(value) <= LONGEST_DEFAULT:
            return value
    return str(default).replace("cast(Any, None)", "None")


def parameters_of(function):
    """A function's parameters, with each read option in place of `**options: Unpack[ReadKeywords]`."""
    parameters = []
    for parameter in function.parameters:
        if "ReadKeywords" in str(parameter.annotation):
            for name, option in package()["loading.options.ReadOptions"].attributes.items():
                keyword = griffe.ParameterKind.keyword_only
                parameters.append(
                    griffe.Parameter(name, annotation=option.annotation, kind=keyword, default=option.value)
                )
        elif parameter.name not in ("self", "cls"):
            parameters.append(parameter)
    return parameters


def signature(name, function):
    parts = []
    for parameter in parameters_of(function):
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind.value == "keyword-only" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        part = stars + parameter.name
        if parameter.annotation is not None:
            part += f": {parameter.annotation}"
        if parameter.default is not None and not stars:
            part += f" = {default_of(parameter)}"
        parts.append(part)

    prefix = "async " * ("async" in function.labels)
    ending = ""
    if function.returns is not None and function.name != "__init__":
        ending = f" -> {function.returns}"
    line = f"{prefix}{name}({', '.join(parts)}){ending}"
    if len(line) > LONGEST_LINE:
        line = "\n".join([f"{prefix}{name}(", *(f"    {part}," for part in parts), f"){ending}"])
    return f"```pyi\n{line}\n```"


def prose(definition):
    """A docstring as Markdown, with a list for each section of parameters, attributes or errors."""
    if definition.docstring is None:
        return []
    parts = []
    for section in definition.docstring.parse(warnings=False):
        kind = section.kind.value
        if kind == "text":
            parts.append(section.value)
        elif kind in ("parameters", "attributes"):
            parts.append("\n".join(map(list_item, section.value)))
        elif kind == "raises":
            parts.append(
                "\n".join(f"- Raises `{item.annotation}`: {one_line(item.description)}" for item in section.value)
            )
        elif kind in ("returns", "yields"):
            parts.append(f"{kind.title()}: " + " ".join(one_line(item.description) for item in section.value))
        elif kind == "admonition":
            parts.append(f"{section.title}:\n\n```\n{section.value.description}\n```")
    return parts


def list_item(item):
    if item.name == "**options" and item.description.startswith("The read options"):
        return prose(package()["loading.options.ReadOptions"])[1]
    return f"- `{item.name}`: {one_line(item.description)}"


def one_line(text):
    return re.sub(r"\s+", " ", text)


def describe(name, definition):
    parts = [f"### `{name}`"]
    if definition.is_function:
        return [*parts, signature(name, definition), *prose(definition)]
    if not definition.is_class:
        return parts + prose(definition)

    members = definition.all_members
    if "__init__" in members:
        parts.append(signature(name, members["__init__"]))
    parts += prose(definition)
    for member in members.values():
        if member.name.startswith("_") or member.docstring is None:
            continue
        if member.is_alias and member.final_target.parent in public_objects().values():
            continue  # It is inherited from a class that has its own entry.
        if member.is_function:
            parts += [signature(f"{definition.name}.{member.name}", member), *prose(member)]
        elif member.annotation is not None:
            parts += [f"```pyi\n{definition.name}.{member.name}: {member.annotation}\n```", *prose(member)]
    return parts


def undocumented():
    """The public names with no docstring, and the public parameters that no docstring names."""
    missing = []
    for name, definition in public_objects().items():
        functions = {name: definition}
        if definition.is_class:
            functions = {f"{name}.{each}": member for each, member in definition.members.items() if each[0] != "_"}
        if definition.docstring is None:
            missing.append(name)
        elif definition.is_class and "__init__" in definition.members:
            missing += unnamed_parameters(name, definition["__init__"], definition.docstring.value)
        for path, function in functions.items():
            if function.is_function and function.docstring is not None:
                missing += unnamed_parameters(path, function, function.docstring.value)
    return missing


def unnamed_parameters(path, function, docstring):
    if re.search(r"form of|same arguments", docstring):  # It refers to a function that names them.
        return []
    names = [parameter.name for parameter in function.parameters if parameter.name not in ("self", "cls")]
    return [f"{path}({name})" for name in names if not re.search(rf"\b{name}\b", docstring, re.IGNORECASE)]


def reference():
    """The text of the page."""
    sections = {title: [] for title in SECTIONS}
    for name, definition in sorted(public_objects().items(), key=lambda item: item[0].lower()):
        path = definition.path.removeprefix("nanochain.")
        [title] = [
            title for title, modules in SECTIONS.items() if path.startswith(tuple(f"{each}." for each in modules))
        ]
        sections[title] += describe(name, definition)

    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS)
    parts = [INTRODUCTION.strip(), contents]
    for title, entries in sections.items():
        parts += [f"## {title}", *entries]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
