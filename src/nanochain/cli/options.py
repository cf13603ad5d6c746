"""The options that several commands share, each declared once."""

import dataclasses
import functools
import inspect
import json
import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

import nanochain as nc
from nanochain.cli.console import report_other_warnings, report_problem
from nanochain.errors import InputError

if TYPE_CHECKING:
    from nanochain.answer.sources import Folder

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Where = Annotated[str | None, Option(metavar="JSON", help="""A filter, such as '{"folders": {"$contains": "hr"}}'.""")]
Allow = Annotated[list[str] | None, Option(metavar="TOOL", help="Let this tool run without approval.")]


def _option(placeholder: str, help_text: str) -> Any:
    return Option(metavar=placeholder, help=help_text)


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
    with suppress(ValueError):
        if isinstance(where := json.loads(text), dict):
            return where
    raise InputError("""--where takes a JSON object, such as '{"source": "a.pdf"}'.""")


@dataclass
class ModelOptions:
    model: Annotated[str | None, _option("NAME", "The model. Default: $NANOCHAIN_MODEL, else the server's.")] = None
    base_url: Annotated[str | None, _option("URL", "An OpenAI-compatible server. Default: $OPENAI_BASE_URL.")] = None

    def open(self, cache: Path | None = None) -> "nc.ChatModel":
        """The model. If none is named, the server is asked for its own now, before any file is read."""
        from nanochain.models.chat import find_default_model, model_is_configured

        name = self.model
        if name is None and self.base_url is None and model_is_configured():
            name = find_default_model()
        return nc.ChatModel(name, base_url=self.base_url, cache=cache)

    def open_if_set(self, cache: Path | None = None) -> "nc.ChatModel | None":
        from nanochain.models.chat import model_is_configured

        if self.model or self.base_url or model_is_configured():
            return self.open(cache)
        return None


@dataclass
class FileOptions:
    include: Annotated[list[str] | None, Option(metavar="GLOB", help="Read only the files that match.")] = None
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Leave out the files that match.")] = None
    encoding: Annotated[str | None, _option("NAME", "The encoding of text files that are not Unicode.")] = None
    ocr: Annotated[bool | None, Option(help="Read scans. Default: on if the ocr extra is installed.")] = None
    hidden: Annotated[bool, Option("--hidden", help="Read hidden files, sheets, slides and text too.")] = False
    follow_links: Annotated[bool, Option("--follow-links", help="Follow links that lead out of the folder.")] = False

    def keywords(self) -> dict[str, Any]:
        """These options as `load_documents` and `sync` take them."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(FileOptions)}


@dataclass
class IndexOptions(FileOptions):
    store: Annotated[str | None, _option("PLACE", "An index's folder or database URL. Default: a cache.")] = None
    name: Annotated[str, _option("NAME", "The index's name in the store.")] = "documents"
    embedder: Annotated[str | None, _option("NAME", "An embedding model: a Hugging Face name or a folder.")] = None

    def open(self, path: str | None) -> "Folder | nc.vectorIndex":
        """A path with its index, which is the one in `--store` or else a cached one. Nothing is synced.

        With no path, it is the index in `--store` as it is.
        """
        from nanochain.answer.sources import Folder, refuse_read_options
        from nanochain.loading.folders import is_url, local_path
        from nanochain.loading.options import ReadOptions

        reading = ReadOptions(**self.keywords())
        if path is None:
            if self.store is None:
                raise InputError("Give the PATH of a folder or a file, or an index as --store.")
            refuse_read_options(reading)
            return nc.vectorIndex.load(self.store, name=self.name, embedder=self._embedder())
        if not is_url(path):
            local_path(path)  # A bad path must not leave a new store behind.
        if self.store is None:
            return Folder(path, reading, embedder=self._embedder())
        return Folder(path, reading, index=nc.vectorIndex(store=self.store, name=self.name, embedder=self._embedder()))

    def _embedder(self) -> "nc.LocalEmbedder | None":
        return None if self.embedder is None else nc.LocalEmbedder(self.embedder)


def synced(
    source: "Folder | nc.vectorIndex", where: dict[str, Any] | None = None, already_said: Collection[str] = ()
) -> "tuple[nc.vectorIndex, list[str]]":
    """The source's index, up to date, and the notices of files that it lacks, which this also reports."""
    if isinstance(source, nc.vectorIndex):
        return source, []
    with warnings.catch_warnings(record=True) as caught:
        source.refresh(where)
    report_other_warnings(caught, source.report)
    notices = source.notices(where)
    for notice in notices:
        if notice not in already_said:
            report_problem(notice)
    return source.index, notices


@dataclass
class ToolOptions:
    tools: Annotated[list[Path] | None, _option("FOLDER", "YAML tools, or a project with .agentforge.")] = None
    actions: Annotated[list[Path] | None, _option("FOLDER", "YAML actions.")] = None
    openapi: Annotated[list[str] | None, _option("SPEC", "An OpenAPI document: a path or URL.")] = None
    api_url: Annotated[str | None, _option("URL", "Where the OpenAPI service or integration really is.")] = None
    integration: Annotated[list[str] | None, _option("NAME", "A Tool Directory integration.")] = None
    directory: Annotated[str | None, _option("PLACE", "The Tool Directory: a folder or URL.")] = None
    parameter: Annotated[list[str] | None, _option("NAME=VALUE", "Hidden from the model, such as an API's key.")] = None
    mcp: Annotated[list[str] | None, _option("SERVER", "An MCP server: a command or URL.")] = None

    def load(self, closing: ExitStack) -> "list[nc.Tool]":
        """The tools from every source. `closing` ends the connections to MCP servers."""
        if not all("=" in pair for pair in self.parameter or ()):
            raise BadParameter("Write --parameter NAME=VALUE.")
        presets = dict(pair.split("=", 1) for pair in self.parameter or ())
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
