"""The `Embedder` protocol: what an index asks of an embedding model."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from nanochain.errors import InputError, ModelError, refuse_langchain
from nanochain.text.counting import estimate_tokens
from nanochain.tracing import embeddings_span

Vectors = NDArray[np.float32]


@runtime_checkable
class MinimalEmbedder(Protocol):
    """The three members that every embedder has. An object with only these gets the defaults of `Embedder`."""

    @property
    def name(self) -> str:
        """Stored with an index, so that vectors from different embedders are never mixed."""

    @property
    def max_tokens(self) -> int:
        """The most tokens of one text that the model reads."""

    def embed(self, texts: list[str], /) -> NDArray[np.floating[Any]]:
        """Return one row for each passage."""


@runtime_checkable
class Embedder(MinimalEmbedder, Protocol):
    """An embedding model: `name`, `max_tokens` and `embed(texts)`. The other members are optional.

    Attributes:
        batch_size: How many texts an index passes to `embed` at once. Each finished batch is stored.
    """

    batch_size: int = 4096

    def embed_query(self, text: str) -> NDArray[np.floating[Any]]:
        """Return the vector of a query's `text`. Override this if the model treats queries and passages differently."""
        vector: Vectors = _checked(self, self.embed([text]), 1)[0]
        return vector

    def count_tokens(self, text: str) -> int:
        """Return the text's length in tokens, so that passages are cut to fit. By default, an estimate."""
        return estimate_tokens(text)

    def familiarity(self, text: str) -> float:
        """Return how well the model knows the text's language, from 0 to 1. Keywords make up the rest."""
        return 1.0


class _WithDefaults(Embedder):
    """Gives an object that does not inherit from `Embedder` the members that it leaves out."""

    name = ""
    max_tokens = 0

    def __init__(self, embedder: MinimalEmbedder) -> None:
        self._embedder = embedder
        for member in ("name", "max_tokens", "batch_size", "embed_query", "count_tokens", "familiarity"):
            if hasattr(embedder, member):
                setattr(self, member, getattr(embedder, member))

    def embed(self, texts: list[str], /) -> NDArray[np.floating[Any]]:
        return self._embedder.embed(texts)


def as_embedder(embedder: MinimalEmbedder) -> Embedder:
    """Return the embedder with every member of the protocol."""
    if isinstance(embedder, Embedder):
        return embedder
    if not isinstance(embedder, MinimalEmbedder):
        refuse_langchain(embedder)
        raise InputError("An embedder needs .name, .max_tokens and .embed(texts), as LocalEmbedder has.")
    return _WithDefaults(embedder)


def unit_vectors(embedder: MinimalEmbedder, texts: Sequence[str]) -> Vectors:
    """Embed passages, check the result, and scale each row to length 1."""
    with embeddings_span(embedder.name, len(texts)):
        return normalized(_checked(embedder, embedder.embed(list(texts)), len(texts)))


def query_vector(embedder: Embedder, text: str) -> Vectors:
    """Embed a query, check the result, and scale it to length 1."""
    with embeddings_span(embedder.name, 1):
        return normalized(_checked(embedder, [embedder.embed_query(text)], 1)[0])


def normalized(vectors: Vectors) -> Vectors:
    """Scale to length 1 along the last axis. Zero vectors stay zero."""
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


def _checked(embedder: MinimalEmbedder, result: Any, count: int) -> Vectors:
    vectors = np.asarray(result, dtype=np.float32)
    if vectors.ndim != 2 or len(vectors) != count or not vectors.size or not np.isfinite(vectors).all():
        raise ModelError(
            f"The embedder {embedder.name!r} gave an array of shape {vectors.shape} for {count} texts. "
            "Its embed method must give one row of finite numbers for each text."
        )
    return vectors
