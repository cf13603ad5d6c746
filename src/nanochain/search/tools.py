"""An index as tools for a model. The model chooses what to look for, and can never widen the filter."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from nanochain._core.tool_definition import Context
from nanochain.errors import InputError, ToolError, checked_count
from nanochain.search.filters import Where, parse_where
from nanochain.search.passage import Passages, without_repeats
from nanochain.text.cleaning import one_line
from nanochain.tools.tool import Tool

if TYPE_CHECKING:
    from nanochain.search.index import vectorIndex
    from nanochain.search.stores.base import Record

MAX_TOOL_PASSAGES = 20
RESULTS_PER_PASSAGE = 8  # Several results often lie on one page, and a model is shown each page once.
FILES_LISTED = 20
FILES_SUGGESTED = 5
MAX_FILES_SEARCHED = 50
TITLE_CHARS = 100

ToolFilter = Where | Callable[[Any], Where] | None

_QUERY = {"type": "string", "description": "A question, or the words to look for."}
_PAGE_WORDS = {"type": "string", "description": "Words that the page itself would use, such as its heading."}
_FILES = {"type": "array", "items": {"type": "string"}, "description": "Search only these files."}
_FILE_WORDS = {"type": "string", "description": "A name, subject or date. Leave it empty to list any."}


def search_tool(index: "vectorIndex", where: ToolFilter, k: int, name: str, description: str) -> Tool:
    """The tool that `vectorIndex.as_tool` returns."""
    _check_k(k)

    def search(where: Where | None, query: str) -> Passages:
        return Passages(without_repeats(index.search(query, RESULTS_PER_PASSAGE * k, where=where))[:k])

    return _filtered_tool(name, description, search, {"query": _QUERY}, ["query"], where)


def document_tools(index: "vectorIndex", where: ToolFilter, k: int) -> list[Tool]:
    """The tools that `vectorIndex.as_tools` returns."""
    _check_k(k)

    def search(where: Where | None, query: str, files: list[str] | None = None) -> Passages:
        if files:
            if len(files) > MAX_FILES_SEARCHED:
                raise ToolError(f"Name at most {MAX_FILES_SEARCHED} files, or none to search them all.")
            where = within([find_file(index, name, where).source for name in files], where)
        return Passages(index.search(query, RESULTS_PER_PASSAGE * k, where=where), limit=k)

    def read(where: Where | None, file: str, page: int = 1) -> Passages:
        document = find_file(index, file, where)
        if not 1 <= page <= document.pages:
            raise ToolError(f"{one_line(document.source)} has pages 1 to {document.pages}.")
        return Passages([index.read_page(document.source, page, where=where)])

    def list_files(where: Where | None, query: str = "") -> str:
        documents = index.list_documents(query, FILES_LISTED + 1, where=where)
        lines = [describe_file(document) for document in documents[:FILES_LISTED]]
        if len(documents) > FILES_LISTED:
            lines.append("There are more. Use a narrower query to see them.")
        return "\n".join(lines) or "No file was found."

    return [
        _filtered_tool(
            "search_documents",
            "Search the user's documents. Gives the best passages, each with its file and page.",
            search,
            {"query": _PAGE_WORDS, "files": _FILES},
            ["query"],
            where,
        ),
        _filtered_tool(
            "read_document",
            "Read one page of a file, such as the page after a passage. Pages count from 1.",
            read,
            {"file": {"type": "string"}, "page": {"type": "integer"}},
            ["file", "page"],
            where,
        ),
        _filtered_tool(
            "list_documents", "List the files that best fit a query.", list_files, {"query": _FILE_WORDS}, [], where
        ),
    ]


def describe_file(document: "Record") -> str:
    """One line of a list of files: the name, the number of pages and the title."""
    line = f"- {one_line(document.source)}"
    if document.pages > 1:
        line += f" ({document.pages} pages)"
    title = one_line(document.title)[:TITLE_CHARS]
    if title:
        line += f": {title}"
    return line


def _check_k(k: int) -> None:
    if not 1 <= checked_count("k", k) <= MAX_TOOL_PASSAGES:
        raise InputError(f"A tool's result has room for 1 to {MAX_TOOL_PASSAGES} passages, not {k}.")


def _filtered_tool(
    name: str,
    description: str,
    function: Callable[..., object],
    properties: dict[str, Any],
    required: list[str],
    where: ToolFilter,
) -> Tool:
    """Make a tool of a function whose first argument is the filter."""
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    if callable(where):
        filter_for = where

        def with_users_filter(context: Context[Any], **arguments: Any) -> object:
            return function(_users_filter(filter_for, context), **arguments)

        return Tool(name, description, with_users_filter, schema, read_only=True)

    fixed = deepcopy(where)
    parse_where(fixed)

    def with_fixed_filter(**arguments: Any) -> object:
        return function(fixed, **arguments)

    return Tool(name, description, with_fixed_filter, schema, read_only=True)


def _users_filter(filter_for: Callable[[Any], Where], context: Any) -> Where:
    """Call the `where` function. A model reads the error, so it holds nothing from the context."""
    try:
        where = filter_for(context)
        parse_where(where)
    except Exception as error:
        raise ToolError(f"The where= function gave no valid filter ({type(error).__name__}).") from error
    if where is None:  # A forgotten `return` must not open every document.
        raise ToolError("The where= function returned None. Return a filter, or {} to allow every document.")
    return where


def within(sources: list[str], where: Where | None) -> Where:
    """A filter for these files, among those that `where` allows."""
    named: Where = {"source": {"$in": sources}}
    if where:
        return {"$and": [where, named]}
    return named


def find_file(index: "vectorIndex", name: str, where: Where | None) -> "Record":
    """The file that a model means, which may leave out its folder or extension. One outside `where` does not exist."""
    exact = index.list_documents("", 1, where=within([name], where))
    if exact:
        return exact[0]
    likeliest = index.list_documents(name, FILES_LISTED, where=where)
    matching = [document for document in likeliest if name.strip().casefold() in _names_of(document.source)]
    if len({document.source for document in matching}) == 1:
        return matching[0]
    suggestions = [describe_file(document) for document in (matching or likeliest)[:FILES_SUGGESTED]]
    raise ToolError("\n".join([f"No single file is named {one_line(name)[:200]!r}. The closest are:", *suggestions]))


def _names_of(source: str) -> set[str]:
    path = PurePosixPath(source.casefold())
    return {one_line(source).casefold(), path.name, path.stem}
