"""What the index asks of an embedding model."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nanochain.errors import ModelError

Vectors = NDArray[np.float32]


class Embedder(Protocol):
    """Anything with a name, a token limit and `embed`.

    The index also uses these members where they exist: `count_tokens(text) -> int` to cut passages exactly,
    `familiarity(text) -> float` to lean on keywords for an unknown script, and `batch_size`, the number of
    texts to hand over at once.
    """

    @property
    def name(self) -> str:
        """Stored with the index: vectors from embedders of different names are never mixed."""

    @property
    def max_tokens(self) -> int:
        """The most tokens of one text that the model reads."""

    def embed(self, texts: list[str], /) -> NDArray[np.floating[Any]]:
        """One row for each text."""


def unit_vectors(embedder: Embedder, texts: Sequence[str]) -> Vectors:
    """Embed the texts, check the result, and scale each row to length 1."""
    vectors = np.asarray(embedder.embed(list(texts)), dtype=np.float32)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
        raise ModelError(
            f"The embedder {embedder.name!r} gave an array of shape {vectors.shape} for {len(texts)} texts. "
            "Its embed method must give one row of finite numbers for each text."
        )
    return normalized(vectors)


def normalized(vectors: Vectors) -> Vectors:
    """Scale to length 1 along the last axis. Zero vectors stay zero."""
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled
