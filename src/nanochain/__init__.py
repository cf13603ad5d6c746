"""Cited answers from documents, agents with tools, memory and chat quests."""

from importlib import import_module

TYPE_CHECKING = False  # Type checkers take this name as true; importing `typing` would cost 5 ms.
if TYPE_CHECKING:
    from nanochain._core.tool_definition import Context as Context
    from nanochain.agent.react import ReActAgent as ReActAgent
    from nanochain.agent.run import Event as Event
    from nanochain.agent.run import Run as Run
    from nanochain.agent.run import Step as Step
    from nanochain.agentforge.actions import load_yaml_actions as load_yaml_actions
    from nanochain.agentforge.tools import load_yaml_tools as load_yaml_tools
    from nanochain.answer import Answer as Answer
    from nanochain.answer import Evaluation as Evaluation
    from nanochain.answer import aask as aask
    from nanochain.answer import ask as ask
    from nanochain.answer import astream_ask as astream_ask
    from nanochain.answer import evaluate as evaluate
    from nanochain.answer import stream_ask as stream_ask
    from nanochain.answer.extraction import aextract as aextract
    from nanochain.answer.extraction import extract as extract
    from nanochain.errors import ContextOverflowError as ContextOverflowError
    from nanochain.errors import InputError as InputError
    from nanochain.errors import ModelError as ModelError
    from nanochain.errors import NanochainError as NanochainError
    from nanochain.errors import NanochainWarning as NanochainWarning
    from nanochain.errors import Stop as Stop
    from nanochain.errors import StoreError as StoreError
    from nanochain.errors import ToolError as ToolError
    from nanochain.errors import ToolNotFoundException as ToolNotFoundException
    from nanochain.loading.documents import load_documents as load_documents
    from nanochain.loading.documents import load_files_from_path as load_files_from_path
    from nanochain.loading.formats import register_reader as register_reader
    from nanochain.memorizz import MongoDBTools as MongoDBTools
    from nanochain.memorizz import MongoDBToolsConfig as MongoDBToolsConfig
    from nanochain.memorizz import get_embedding as get_embedding
    from nanochain.memorizz import get_mongodb_toolbox as get_mongodb_toolbox
    from nanochain.memory.summary_buffer import SummaryBufferMemory as SummaryBufferMemory
    from nanochain.messages import Attachment as Attachment
    from nanochain.messages import Call as Call
    from nanochain.messages import Message as Message
    from nanochain.messages import Reply as Reply
    from nanochain.messages import Request as Request
    from nanochain.messages import ToolCall as ToolCall
    from nanochain.messages import Usage as Usage
    from nanochain.models.chat import ChatModel as ChatModel
    from nanochain.models.chat import get_API_Response as get_API_Response
    from nanochain.models.embedder import Embedder as Embedder
    from nanochain.models.local_embedder import LocalEmbedder as LocalEmbedder
    from nanochain.models.openai_embedder import OpenAIEmbedder as OpenAIEmbedder
    from nanochain.models.providers.base import Provider as Provider
    from nanochain.search.index import vectorIndex as vectorIndex
    from nanochain.search.memscore import MemScore as MemScore
    from nanochain.search.passage import Passage as Passage
    from nanochain.search.stores.base import Store as Store
    from nanochain.search.sync import SyncReport as SyncReport
    from nanochain.server import asgi as asgi
    from nanochain.summarize import get_recursive_summary as get_recursive_summary
    from nanochain.text.document import Document as Document
    from nanochain.text.splitting import Chunk as Chunk
    from nanochain.text.splitting import split_text as split_text
    from nanochain.text.splitting import text_splitter as text_splitter
    from nanochain.toolbox.toolbox import Toolbox as Toolbox
    from nanochain.tools.directory import ToolLoader as ToolLoader
    from nanochain.tools.mcp import load_mcp_tools as load_mcp_tools
    from nanochain.tools.mcp.serving import serve_mcp as serve_mcp
    from nanochain.tools.openapi import load_openapi_tools as load_openapi_tools
    from nanochain.tools.tool import Tool as Tool
    from nanochain.tools.tool import tool as tool
    from nanochain.tracing import instrument as instrument

_NAMES_BY_MODULE = {
    "_core.tool_definition": "Context",
    "agent.react": "ReActAgent",
    "agent.run": "Event Run Step",
    "agentforge.actions": "load_yaml_actions",
    "agentforge.tools": "load_yaml_tools",
    "answer": "Answer Evaluation aask ask astream_ask evaluate stream_ask",
    "answer.extraction": "aextract extract",
    "errors": "ContextOverflowError InputError ModelError NanochainError NanochainWarning "
    "Stop StoreError ToolError ToolNotFoundException",
    "loading.documents": "load_documents load_files_from_path",
    "loading.formats": "register_reader",
    "memorizz": "MongoDBTools MongoDBToolsConfig get_embedding get_mongodb_toolbox",
    "memory.summary_buffer": "SummaryBufferMemory",
    "messages": "Attachment Call Message Reply Request ToolCall Usage",
    "models.chat": "ChatModel get_API_Response",
    "models.embedder": "Embedder",
    "models.local_embedder": "LocalEmbedder",
    "models.openai_embedder": "OpenAIEmbedder",
    "models.providers.base": "Provider",
    "search.index": "vectorIndex",
    "search.memscore": "MemScore",
    "search.passage": "Passage",
    "search.stores.base": "Store",
    "search.sync": "SyncReport",
    "server": "asgi",
    "summarize": "get_recursive_summary",
    "text.document": "Document",
    "text.splitting": "Chunk split_text text_splitter",
    "toolbox.toolbox": "Toolbox",
    "tools.directory": "ToolLoader",
    "tools.mcp": "load_mcp_tools",
    "tools.mcp.serving": "serve_mcp",
    "tools.openapi": "load_openapi_tools",
    "tools.tool": "Tool tool",
    "tracing": "instrument",
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        """Import each name on first use, so that `import nanochain` costs next to nothing."""
        if name not in _MODULES:
            from nanochain._core.lazy import submodule_loader

            return submodule_loader(__name__)(name)
        value = getattr(import_module(f"nanochain.{_MODULES[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__
