"""The options that several commands share, each declared once."""

import dataclasses
import functools
import inspect
import json
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

import nanochain as nc
from nanochain.cli.console import report_other_warnings, report_problem
from nanochain.errors import InputError

if TYPE_CHECKING:
    from nanochain.loading.options import ReadOptions

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Where = Annotated[str | None, Option(metavar="JSON", help="""A filter, such as '{"folders": {"$contains": "hr"}}'.""")]
Allow = Annotated[list[str] | None, Option(metavar="TOOL", help="Let this tool run without approval.")]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter that is a dataclass into one option for each of its fields."""
    groups: dict[str, Any] = {}
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
        else:
            parameters.append(parameter)
    for group in groups.values():
        parameters += inspect.signature(group).parameters.values()

    @functools.wraps(command)
    def with_groups(**values: Any) -> None:
        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**fields)
        command(**values)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(with_groups)["__signature__"] = inspect.Signature(keywords)
    with_groups.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
    return with_groups


def parse_filter(text: str | None) -> dict[str, Any] | None:
    """The filter that `--where` gives."""
    if text is None:
        return None
    try:
        where = json.loads(text)
    except ValueError as error:
        raise InputError(f"""--where takes JSON, such as '{{"source": "a.pdf"}}': {error}.""") from None
    if not isinstance(where, dict):
        raise InputError("""--where takes a JSON object, such as '{"source": "a.pdf"}'.""")
    return where


@dataclass
class ModelOptions:
    model: Annotated[str | None, Option(help="The model's name. Default: $NANOCHAIN_MODEL, else gpt-6-luna.")] = None
    base_url: Annotated[str | None, Option(help="An OpenAI-compatible server. Default: $OPENAI_BASE_URL.")] = None

    def open(self, cache: Path | None = None) -> "nc.ChatModel":
        return nc.ChatModel(self.model, base_url=self.base_url, cache=cache)

    def open_if_named(self) -> "nc.ChatModel | None":
        if self.model or self.base_url:
            return self.open()
        return None


@dataclass
class FileOptions:
    include: Annotated[list[str] | None, Option(metavar="GLOB", help="Read only the files that match.")] = None
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Leave out the files that match.")] = None
    encoding: Annotated[str | None, Option(help="The encoding of text files that are not Unicode.")] = None
    ocr: Annotated[bool | None, Option(help="Read scans. Default: on if the ocr extra is installed.")] = None
    hidden: Annotated[bool, Option("--hidden", help="Read hidden files, sheets, slides and text too.")] = False
    follow_links: Annotated[bool, Option("--follow-links", help="Follow links that lead out of the folder.")] = False

    def keywords(self) -> dict[str, Any]:
        """These options as `load_documents` and `sync` take them."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(FileOptions)}

    def read_options(self) -> "ReadOptions":
        from nanochain.loading.options import ReadOptions

        return ReadOptions(**self.keywords())


@dataclass
class IndexOptions(FileOptions):
    store: Annotated[str | None, Option(help="An index's folder or database URL. Default: a cache for PATH.")] = None
    name: Annotated[str, Option(help="The index's name in the store.")] = "documents"
    embedder: Annotated[str | None, Option(help="A local embedding model: its Hugging Face name or its folder.")] = None

    def open(self, path: str | None, *, create: bool = False) -> "nc.vectorIndex":
        """Open the index in `--store`, or else the cached index of a path. Nothing is synced."""
        from nanochain.answer.cache import open_cached_index
        from nanochain.loading.folders import checked_path

        embedder = self._embedder()
        if self.store is not None and create:
            return nc.vectorIndex(store=self.store, name=self.name, embedder=embedder)
        if self.store is not None:
            return nc.vectorIndex.load(self.store, name=self.name, embedder=embedder)
        if path is None:
            raise InputError("Give the PATH of a folder or a file, or an index as --store.")
        return open_cached_index(checked_path(path), self.read_options(), embedder)

    def open_synced(self, path: str | None) -> "nc.vectorIndex":
        """Open the index and, if there is a path, bring it up to date. A large folder is embedded as needed."""
        index, _ = self.open_with_notices(path)
        return index

    def open_with_notices(self, path: str | None) -> "tuple[nc.vectorIndex, list[str]]":
        """Like `open_synced`, and also return what it reported of the files that were not read."""
        from nanochain.answer.cache import sync_cached_index, sync_lazily
        from nanochain.answer.sources import refuse_read_options
        from nanochain.answer.unread import describe_unread
        from nanochain.loading.folders import checked_path, is_url

        if path is None:
            refuse_read_options(self.read_options())
            return self.open(None), []
        if is_url(path) and self.store is None:
            return nc.vectorIndex(nc.load_documents(path, **self.keywords()), embedder=self._embedder()), []
        with warnings.catch_warnings(record=True) as caught:
            if self.store is None:
                index, synced = sync_cached_index(path, self.read_options(), self._embedder())
            else:
                root = checked_path(path)
                index = self.open(path, create=True)
                synced = sync_lazily(index, root, self.read_options())
        report_other_warnings(caught, synced)
        notices = describe_unread(synced)
        for notice in notices:
            report_problem(notice)
        return index, notices

    def _embedder(self) -> "nc.LocalEmbedder | None":
        if self.embedder is None:
            return None
        return nc.LocalEmbedder(self.embedder)


@dataclass
class ToolOptions:
    tools: Annotated[list[Path] | None, Option(help="A folder of YAML tools, or a project with .agentforge.")] = None
    actions: Annotated[list[Path] | None, Option(help="A folder of YAML actions.")] = None
    openapi: Annotated[list[str] | None, Option(help="An OpenAPI document: a path or URL.")] = None
    api_url: Annotated[str | None, Option(help="Where the OpenAPI service or integration really is.")] = None
    integration: Annotated[list[str] | None, Option(help="A Tool Directory integration's name.")] = None
    directory: Annotated[str | None, Option(help="The Tool Directory: a folder or URL.")] = None
    parameter: Annotated[list[str] | None, Option(help="NAME=VALUE, such as an API's key; hidden from the model.")] = (
        None
    )
    mcp: Annotated[list[str] | None, Option(help="An MCP server: a command or URL.")] = None

    def load(self, closing: ExitStack) -> "list[nc.Tool]":
        """The tools from every source. `closing` ends the connections to MCP servers."""
        presets = dict(_name_and_value(pair) for pair in self.parameter or ())
        tools: list[nc.Tool] = []
        for folder in self.tools or ():
            tools += nc.load_yaml_tools(folder)
        for spec in self.openapi or ():
            tools += nc.load_openapi_tools(spec, base_url=self.api_url, parameters=presets)
        for name in self.integration or ():
            tools += nc.ToolLoader(name, directory=self.directory).get_tools(presets, base_url=self.api_url)
        for server in self.mcp or ():
            tools += closing.enter_context(nc.load_mcp_tools(server))
        for folder in self.actions or ():
            tools += nc.load_yaml_actions(folder, tools)
        return tools


def _name_and_value(pair: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise BadParameter("Write --parameter NAME=VALUE.")
    return name, value
