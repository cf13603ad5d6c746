"""Cutting a text by its sentences, or where its subject changes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from nanochain.errors import ToolError
from nanochain.text.breaks import SENTENCE_END
from nanochain.text.splitting import split_text
from nanochain.tools.tool import Tool, tool

if TYPE_CHECKING:
    from nanochain.models.embedder import Embedder, Vectors

MAX_SEMANTIC_CHARS = 1_000_000
_SENTENCES_PER_CHUNK = (5, 13, 34, 55)
_CONTEXT = 3  # sentences compared on each side of a possible cut
_BOUNDARY = re.compile(rf"{SENTENCE_END}|\n[ \t\r]*+\n|\n(?=- |\* |#+ )|\Z")
_Span = tuple[int, int]


@dataclass(frozen=True)
class SemanticChunk:
    content: str
    start: int
    end: int


@tool(name="Intelligent Chunk")
def sentence_chunk(text: str, chunk_size: Annotated[int, Field(ge=0, le=3)] = 0) -> list[str]:
    """Cut a text into chunks of whole sentences.

    Args:
        text: The text to cut.
        chunk_size: 0 gives 5 sentences to a chunk, 1 gives 13, 2 gives 34 and 3 gives 55.
    """
    spans, count = list(_sentences(text)), _SENTENCES_PER_CHUNK[chunk_size]
    groups = (spans[first : first + count] for first in range(0, len(spans), count))
    return [text[group[0][0] : group[-1][1]] for group in groups]


def semantic_chunker(embedder: "Embedder | None" = None) -> Tool:
    """The Semantic Chunk tool, on this embedder or else the local one."""

    @tool(name="Semantic Chunk")
    def chunk(
        text: str, min_length: Annotated[int, Field(ge=0)] = 200, max_length: Annotated[int, Field(ge=1)] = 2000
    ) -> list[SemanticChunk]:
        """Cut a text into chunks where its subject changes.

        Args:
            text: The text to cut.
            min_length: The fewest characters in a chunk, where the text allows.
            max_length: The most characters in a chunk.
        """
        from nanochain.models.embedder import unit_vectors
        from nanochain.models.local_embedder import LocalEmbedder

        if len(text) > MAX_SEMANTIC_CHARS:
            raise ToolError(f"The text is over the limit of {MAX_SEMANTIC_CHARS:,} characters. Pass a part.")
        spans = [
            (start + piece.start, start + piece.end)
            for start, end in _sentences(text)
            for piece in split_text(text[start:end], max_length)
        ]
        if len(spans) > 1 and len(text) > min(2 * min_length, max_length):
            vectors = unit_vectors(embedder or LocalEmbedder(), [text[start:end] for start, end in spans])
            firsts = _best_cuts(spans, _gains(vectors), min_length, max_length)
        else:
            firsts = [0, len(spans)] if spans else []
        groups = ((spans[first][0], spans[after - 1][1]) for first, after in pairwise(firsts))
        return [SemanticChunk(text[start:end], start, end) for start, end in groups]

    return chunk


def _sentences(text: str) -> Iterator[_Span]:
    start = 0
    for boundary in _BOUNDARY.finditer(text):
        piece = text[start : boundary.end()]
        if piece.strip():
            yield boundary.end() - len(piece.lstrip()), start + len(piece.rstrip())
        start = boundary.end()


def _gains(vectors: "Vectors") -> list[float]:
    """What a cut before each sentence is worth: above 0 only where the subject shifts unusually far."""
    import numpy as np

    shifts = np.array(
        [
            1 - (vectors[max(0, cut - _CONTEXT) : cut] @ vectors[cut : cut + _CONTEXT].T).mean()
            for cut in range(1, len(vectors))
        ]
    )
    neighbours = np.pad(shifts, 1)
    peaks = (shifts >= neighbours[:-2]) & (shifts >= neighbours[2:])
    gains = shifts - shifts.mean() - shifts.std() / 2 - 1e-4
    return [0.0, *np.where(peaks, gains, np.minimum(gains, -1e-4)).tolist()]


def _best_cuts(spans: list[_Span], gains: list[float], shortest: int, longest: int) -> list[int]:
    """The first sentence of each chunk, then the count of sentences: the cuts worth most within the lengths."""
    import numpy as np

    starts = np.array([start for start, _ in spans])
    worth = np.array([*gains, 0.0])  # the best total for a chunk to begin at each sentence
    previous = [0]
    for after, (_, end) in enumerate(spans, 1):
        earliest = int(np.searchsorted(starts, end - longest))
        options = worth[earliest:after] - 100 * (end - starts[earliest:after] < shortest)
        previous.append(earliest + int(options.argmax()))
        worth[after] += options.max()
    cuts = [len(spans)]
    while cuts[-1]:
        cuts.append(previous[cuts[-1]])
    return cuts[::-1]


semantic_chunk = semantic_chunker()
