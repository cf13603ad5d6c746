"""MemoRizz's MongoDB toolbox API, built on `Toolbox`."""

import atexit
import inspect
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nanochain._core.tool_definition import name_of
from nanochain.errors import InputError, NanochainError, warn
from nanochain.models.embedder import Embedder
from nanochain.models.openai_embedder import OpenAIEmbedder
from nanochain.search.stores.database_server import guarded
from nanochain.toolbox.index import id_of
from nanochain.toolbox.toolbox import Toolbox
from nanochain.tools.tool import Tool

if TYPE_CHECKING:
    from nanochain.search.stores.mongodb import MongoStore

# Python starts no threads while it exits, so what is left to store by then must fit one request.
MAX_WAITING = 64

Function = TypeVar("Function", bound=Callable[..., Any])
_open: list["_ToolCollection"] = []


@dataclass
class MongoDBToolsConfig:
    """The settings of `MongoDBTools`.

    Attributes:
        mongo_uri: The server. By default, `$MONGO_URI`.
        db_name: The database.
        collection_name: The collection that holds the tools.
        embedding_model: The name of an OpenAI embedding model.
        embeding_dimensions_size: The length of its vectors, or None for the model's own. The spelling is MemoRizz's.
        vector_search_candidates: How many candidates Atlas's vector search considers.
        vector_index_name: The name of Atlas's search index.
    """

    mongo_uri: str | None = field(default=None, repr=False)  # It may hold a password.
    db_name: str = "function_calling_db"
    collection_name: str = "tools"
    embedding_model: str = "text-embedding-3-small"
    embeding_dimensions_size: int | None = 256
    vector_search_candidates: int = 150
    vector_index_name: str = "vector_index"


def get_embedding(text: str, model: str = "text-embedding-3-small", dimensions: int | None = 256) -> list[float]:
    """Return OpenAI's vector for a text.

    Args:
        text: The text. Newlines are read as spaces.
        model: The name of an embedding model.
        dimensions: The vector's length, or None for the model's own.
    """
    if not isinstance(text, str):
        raise InputError(f"get_embedding takes one string, not {text!r:.80}.")
    vector: list[float] = OpenAIEmbedder(model, dimensions=dimensions).embed([text.replace("\n", " ")])[0].tolist()
    return vector


def get_mongodb_toolbox(config: MongoDBToolsConfig | None = None) -> Callable[..., Callable[[Function], Function]]:
    """Return the `mongodb_toolbox` method of a new `MongoDBTools`.

    Args:
        config: Its settings.
    """
    return MongoDBTools(config).mongodb_toolbox


class MongoDBTools:
    """Tools in a MongoDB collection, for programs written for MemoRizz.

    Args:
        config: The server, the collection and the embedding model.
        embedder: Takes the place of the config's OpenAI model.
    """

    def __init__(self, config: MongoDBToolsConfig | None = None, *, embedder: Embedder | None = None) -> None:
        if not isinstance(config, MongoDBToolsConfig | None):
            raise InputError("MongoDBTools takes a config, as in MongoDBTools(MongoDBToolsConfig(mongo_uri=...)).")
        self.config: MongoDBToolsConfig = config or MongoDBToolsConfig()
        self._uri = self.config.mongo_uri or os.environ.get("MONGO_URI", "")
        if not self._uri:
            raise InputError("No MongoDB address is set. Pass MongoDBToolsConfig(mongo_uri=...), or set MONGO_URI.")
        self._embedder = embedder or OpenAIEmbedder(
            self.config.embedding_model, dimensions=self.config.embeding_dimensions_size
        )
        self._collections: dict[tuple[str, str], _ToolCollection] = {}
        self._current = self._collection(self.config)
        self.mongo_client: Any = self._current.store.client
        self.db: Any = self._current.store.database

    @property
    def toolbox(self) -> Toolbox:
        """The Toolbox beneath: list, call or remove tools, or hand it to an agent."""
        return self._current.toolbox

    @property
    def tools_collection(self) -> Any:
        """pymongo's collection, with a document for each tool registered so far."""
        self._current.save()
        return self._current.store.collection

    def mongodb_toolbox(self, collection: Any = None) -> Callable[[Function], Function]:
        """Return a decorator that registers a function as a tool.

        Args:
            collection: Another collection to register it in: pymongo's object, or a name.
        """
        if inspect.isroutine(collection):
            raise InputError("mongodb_toolbox makes the decorator, so call it: @mongodb_toolbox().")
        other = self._collection(self._config_for(collection)) if collection is not None else None

        def register(function: Function) -> Function:
            (other or self._current).add(_tool_of(function))
            return function

        return register

    def populate_tools(self, user_query: str, num_tools: int = 2) -> list[dict[str, Any]]:
        """Return the best tools in OpenAI's format, of those registered here or, if none is, of all in the collection.

        Args:
            user_query: A request.
            num_tools: How many tools to return.
        """
        current = self._current
        if len(current.toolbox) > 0:
            current.save()
            return current.toolbox.populate_tools(user_query, num_tools)

        for other in _open:  # Another instance may have registered tools that are not stored yet.
            if other.place == current.place:
                other.save()
        return current.toolbox.populate_tools(user_query, num_tools, stored=True)

    def create_toolbox(
        self,
        collection_name: str,
        vector_index_definition: Mapping[str, Any] | None = None,
        index_name: str = "vector_index",
    ) -> bool:
        """Make or reuse a collection, use it from now on, and return True.

        Args:
            collection_name: The collection.
            vector_index_definition: Only its dimensions are checked. The index is defined to fit the embedder.
            index_name: The name of Atlas's search index.
        """
        expected = self.config.embeding_dimensions_size
        for size in re.findall(r'"(?:numD|d)imensions": (\d+)', json.dumps(vector_index_definition)):
            if expected and int(size) != expected:
                raise InputError(f"The index has {size} dimensions but the config has {expected}. Change one.")
        config = replace(self.config, collection_name=collection_name, vector_index_name=index_name)
        self._current = self._collection(config)
        self.config = config
        return True

    def close(self) -> None:
        """Store the tools that are still waiting, and disconnect. This also happens when Python exits."""
        while self._collections:
            _, collection = self._collections.popitem()
            collection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _config_for(self, collection: Any) -> MongoDBToolsConfig:
        if isinstance(collection, str):
            return replace(self.config, collection_name=collection)
        return replace(self.config, db_name=collection.database.name, collection_name=collection.name)

    def _collection(self, config: MongoDBToolsConfig) -> "_ToolCollection":
        key = (config.db_name, config.collection_name)
        if key not in self._collections:
            self._collections[key] = _ToolCollection(self._uri, config, self._embedder)
        return self._collections[key]


class _ToolCollection:
    """One collection, its Toolbox, and the tools that are waiting to be stored in it."""

    def __init__(self, uri: str, config: MongoDBToolsConfig, embedder: Embedder) -> None:
        from nanochain.search.stores.mongodb import MongoStore

        self.place = uri, config.db_name, config.collection_name
        self.store = MongoStore(
            uri,
            config.collection_name,
            embedder.name,
            database=config.db_name,
            collection=config.collection_name,
            index_name=config.vector_index_name,
            num_candidates=config.vector_search_candidates,
        )
        self.toolbox = Toolbox(store=self.store, embedder=embedder)
        self._waiting: list[str] = []
        _create_collection(self.store)
        _open.append(self)
        atexit.register(self._close_at_exit)

    def add(self, tool: Tool) -> None:
        if tool.name in self.toolbox and self.toolbox[tool.name].function is not tool.function:
            warn(f"A second tool named {tool.name!r} replaces the first.")
        self.toolbox.add(tool, replace=True)
        self._waiting.append(tool.name)
        if len(self._waiting) >= MAX_WAITING:
            self.save()

    def save(self) -> None:
        names = list(self._waiting)
        if names:
            self.toolbox.prepare()
            _publish(self.store, [self.toolbox[name] for name in names if name in self.toolbox])
            del self._waiting[: len(names)]

    def close(self) -> None:
        atexit.unregister(self._close_at_exit)
        _open.remove(self)
        with self.toolbox:
            self.save()

    def _close_at_exit(self) -> None:
        try:
            self.close()
        except NanochainError as error:
            warn(f"{len(self._waiting)} tools were not stored. {error}")


def _tool_of(function: Callable[..., Any]) -> Tool:
    if isinstance(function, Tool):
        return function
    docstring = inspect.getdoc(function)
    if not docstring:
        raise InputError(f"{name_of(function)} has no docstring. Write one: it is how the tool is found.")
    tool = Tool(name_of(function), docstring, function)
    declared = inspect.signature(function).parameters
    schema = tool.parameters
    schema["properties"] = {
        name: {"description": f"Parameter {name}", **details}
        for name, details in schema["properties"].items()
        if name in declared
    }
    schema["required"] = [name for name in schema.get("required", ()) if name in declared]
    schema["additionalProperties"] = False
    return tool


@guarded
def _create_collection(store: "MongoStore") -> None:
    from pymongo.errors import CollectionInvalid

    with suppress(CollectionInvalid):  # It exists.
        store.database.create_collection(store.collection.name)


@guarded
def _publish(store: "MongoStore", tools: list[Tool]) -> None:
    """Give each tool's document the fields that programs written for MemoRizz read from it."""
    from pymongo import UpdateOne

    if tools:
        store.collection.bulk_write([UpdateOne({"_id": id_of(t.name)}, {"$set": t.definition()}) for t in tools])
