"""Moving from LangChain one piece at a time: its tools, embeddings and documents in; tools and a retriever out."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np

from nanochain._core.json_schema import compatible_schema
from nanochain._core.tool_definition import tool_aliases
from nanochain.errors import InputError, needs_extra
from nanochain.messages import ToolCall
from nanochain.models.embedder import Embedder, Vectors
from nanochain.search.filters import Where, parse_where
from nanochain.search.index import vectorIndex
from nanochain.search.tools import DocumentTools
from nanochain.text.document import Document
from nanochain.tools.calls import ToolResult, acall_tool, call_tool, render
from nanochain.tools.choosing import Names, allowed_to_write
from nanochain.tools.tool import Tool, require_context, tools_by_name

with needs_extra("langchain", "nanochain.langchain"):
    from langchain_core.documents import Document as LangChainDocument
    from langchain_core.embeddings import Embeddings
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.tools import BaseTool, BaseToolkit, StructuredTool, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_tool


def from_langchain(value: Any, *, name: str | None = None, max_tokens: int = 256) -> Any:
    """Convert a LangChain tool, toolkit, `Embeddings` or `Document`, or a list of them.

    Args:
        value: What to convert. A list gives a list, in which the pages from a PDF loader become one document again.
        name: For embeddings, the name that an index stores, so that two models' vectors are never mixed. By default,
            their class with its `model` and `dimensions`.
        max_tokens: For embeddings, the most tokens of one text that the model reads.

    Raises:
        InputError: It is none of those, or is a tool that needs LangChain's runtime.
    """
    if isinstance(value, BaseTool):
        return _tool_from(value)
    if isinstance(value, Embeddings):
        return _LangChainEmbedder(value, name, max_tokens)
    if isinstance(value, LangChainDocument):
        return _document_from([value])
    if isinstance(value, BaseToolkit):
        value = value.get_tools()
    if not isinstance(value, Iterable) or isinstance(value, str | dict) or hasattr(value, "model_dump"):
        raise InputError(
            f"from_langchain takes tools, embeddings and documents, not a {type(value).__name__}. "
            "In place of a chat model use ChatModel(name), and of a retriever its as_tool() or a vectorIndex."
        )
    converted = []
    for pdf, items in groupby(value, _pdf_of):
        if pdf is None:
            converted += [from_langchain(item, name=name, max_tokens=max_tokens) for item in items]
        else:
            converted.append(_document_from(list(items)))
    return converted


def to_langchain(
    value: Any, *, k: int = 4, where: Where | None = None, context: Any = None, allow_writes: bool | Names = False
) -> Any:
    """Convert a `vectorIndex` to a LangChain retriever, or a tool or a list of tools to LangChain's.

    Args:
        value: What to convert. A list gives a list.
        k: How many documents the retriever gives. Each is a page, or the text around a match.
        where: The retriever's filter.
        context: The value for the tools' `Context` parameters.
        allow_writes: True, or the names of tools to convert although they need approval. LangChain will not ask.

    Raises:
        InputError: A tool needs approval or a context, and has neither.
    """
    if isinstance(value, vectorIndex):
        parse_where(where)
        return _IndexRetriever(index=value, k=k, where=where)
    if where is not None:
        raise InputError("where= filters a retriever. For an index's tools, give it to as_tools().")
    is_one = not isinstance(value, list | tuple) or (len(value) == 3 and isinstance(value[0], str))
    tools = tools_by_name([value] if is_one else value)
    allowed = allowed_to_write(allow_writes, {name: [name] for name in tools})
    for name, tool in tools.items():
        if tool.needs_approval and name not in allowed:
            raise InputError(f"{name} needs approval, and LangChain would run it unasked. Name it in allow_writes=.")
        require_context(tool, context)
    converted = [_tool_to(tools[name], alias, context) for name, alias in tool_aliases(tools).items()]
    return converted[0] if is_one else converted


def _tool_from(tool: BaseTool) -> Tool:
    schema = convert_to_openai_tool(tool)["function"]["parameters"]
    if isinstance(tool.args_schema, type):
        schema["additionalProperties"] = False  # Nor may a model set an argument that LangChain hides from it.
        for name, field in getattr(tool.args_schema, "model_fields", {}).items():
            if field.is_required() and not {name, field.alias} & schema["properties"].keys():
                raise InputError(
                    f"LangChain's runtime gives {tool.name} its {name}. Make it a function with a Context parameter."
                )

    def call(**arguments: Any) -> Any:
        if getattr(tool, "func", call) is None:  # It is only async.
            return tool.ainvoke(arguments)
        return tool.invoke(arguments)

    async def acall(**arguments: Any) -> Any:
        return await tool.ainvoke(arguments)

    return Tool(tool.name, tool.description, call, schema, async_function=acall)


def _tool_to(tool: Tool, alias: str, context: Any) -> BaseTool:
    def call(**arguments: Any) -> Any:
        return _content_of(call_tool(ToolCall(alias, tool.name, arguments), tool, context=context))

    async def acall(**arguments: Any) -> Any:
        return _content_of(await acall_tool(ToolCall(alias, tool.name, arguments), tool, context=context))

    return StructuredTool(
        name=alias,
        description=tool.description,
        args_schema=compatible_schema(tool.parameters),
        func=call,
        coroutine=acall,
        handle_tool_error=True,
    )


def _content_of(result: ToolResult) -> Any:
    """What a model would be told: plain data as it is, unless something in it was masked or cut."""
    if result.is_error:
        raise ToolException(result.text)
    if result.attachments:
        blocks: list[dict[str, Any]] = [{"type": "text", "text": result.text}]
        for attachment in result.attachments:
            if attachment.is_image:
                blocks.append({"type": "image_url", "image_url": {"url": attachment.url}})
            else:
                blocks.append({"type": "file", "url": attachment.url, "mime_type": attachment.media_type})
        return blocks
    if type(result.value) in (int, float, bool, list, dict) and render(result.value) == result.text:
        return result.value
    return result.text


def _pdf_of(item: object) -> dict[str, Any] | None:
    """What a page from one of LangChain's PDF loaders shares with the others. Pages labelled differently stay apart."""
    if isinstance(item, LangChainDocument) and item.metadata.keys() >= {"source", "page", "total_pages"}:
        return {key: value for key, value in item.metadata.items() if key not in ("page", "page_label", "start_index")}
    return None


def _document_from(parts: list[LangChainDocument]) -> Document:
    first = parts[0]
    source, shared = str(first.metadata.get("source") or first.id or ""), _pdf_of(first)
    if shared is None:
        return Document(source, first.page_content, metadata=dict(first.metadata))
    pages: dict[int, list[str]] = defaultdict(list)
    for part in parts:
        pages[part.metadata["page"]].append(part.page_content)  # The loaders count from 0.
    whole = Document.from_pages(source, ["\n".join(pages[page]) for page in range(max(pages) + 1)])
    return Document(source, whole.text, whole.page_starts, metadata=shared)


class _LangChainEmbedder(Embedder):
    name = ""
    max_tokens = 0

    def __init__(self, embeddings: Embeddings, name: str | None, max_tokens: int) -> None:
        settings = ("model", "model_name", "model_id", "deployment", "dimensions", "size")
        values = [getattr(embeddings, each, None) for each in settings]
        details = [str(value) for value in values if isinstance(value, str | int)]
        self._embeddings = embeddings
        self.name = name or ":".join(["langchain", type(embeddings).__name__, *details])
        self.max_tokens = max_tokens

    def embed(self, texts: list[str], /) -> Vectors:
        return np.asarray(self._embeddings.embed_documents(texts), dtype=np.float32)

    def embed_query(self, text: str) -> Vectors:
        return np.asarray(self._embeddings.embed_query(text), dtype=np.float32)


class _IndexRetriever(BaseRetriever):
    index: Any
    k: int
    where: Any

    def _get_relevant_documents(self, query: str, **_: Any) -> list[LangChainDocument]:  # What LangChain asks for
        documents = []
        for passage in DocumentTools(self.index, self.where, self.k).search(query):
            found = {"source": passage.source, "page": passage.page, "place": passage.place, "score": passage.score}
            documents.append(LangChainDocument(passage.context or passage.text, metadata=passage.metadata | found))
        return documents
