"""Cutting a text by its sentences, or where its subject changes."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from nanochain.errors import ToolError
from nanochain.text.splitting import split_sentences, split_text
from nanochain.tools.tool import Tool, tool

if TYPE_CHECKING:
    from nanochain.models.embedder import Embedder, Vectors

MAX_SEMANTIC_CHARS = 1_000_000
_SENTENCES_PER_CHUNK = (5, 13, 34, 55)
_CONTEXT = 3  # Sentences compared on each side of a possible cut
_SHORT_CHUNK_PENALTY = 100  # Far more than any cut gains
_Span = tuple[int, int]


@dataclass(frozen=True)
class SemanticChunk:
    """A chunk's text, and where it starts and ends in the whole text."""

    content: str
    start: int
    end: int


@tool(name="Intelligent Chunk", read_only=True)
def sentence_chunk(text: str, chunk_size: Annotated[int, Field(ge=0, le=3)] = 0) -> list[str]:
    """Cut a text into chunks of whole sentences.

    Args:
        text: The text to cut.
        chunk_size: 0 gives 5 sentences to a chunk, 1 gives 13, 2 gives 34 and 3 gives 55.
    """
    sentences = split_sentences(text)
    count = _SENTENCES_PER_CHUNK[chunk_size]
    chunks = []
    for first in range(0, len(sentences), count):
        group = sentences[first : first + count]
        chunks.append(text[group[0].start : group[-1].end])
    return chunks


def semantic_chunker(embedder: "Embedder | None" = None) -> Tool:
    """Make a Semantic Chunk tool.

    Args:
        embedder: Embeds the sentences. By default, the local model.
    """

    @tool(name="Semantic Chunk", read_only=True)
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
        spans = _sentence_spans(text, max_length)
        if not spans:
            return []
        cuts = [0, len(spans)]
        if len(spans) > 1 and len(text) > min(2 * min_length, max_length):
            vectors = unit_vectors(embedder or LocalEmbedder(), [text[start:end] for start, end in spans])
            cuts = _best_cuts(spans, _gains(vectors), min_length, max_length)
        chunks = []
        for first, after_last in pairwise(cuts):
            start, end = spans[first][0], spans[after_last - 1][1]
            chunks.append(SemanticChunk(text[start:end], start, end))
        return chunks

    return chunk


def _sentence_spans(text: str, max_length: int) -> list[_Span]:
    """Where each sentence starts and ends. One that is too long counts as several."""
    spans = []
    for sentence in split_sentences(text):
        for piece in split_text(sentence.text, max_length):
            spans.append((sentence.start + piece.start, sentence.start + piece.end))
    return spans


def _gains(vectors: "Vectors") -> list[float]:
    """What a cut before each sentence is worth: above 0 only where the subject shifts unusually far."""
    import numpy as np

    shifts = np.zeros(len(vectors) - 1)
    for cut in range(1, len(vectors)):
        before = vectors[max(0, cut - _CONTEXT) : cut]
        after = vectors[cut : cut + _CONTEXT]
        shifts[cut - 1] = 1 - (before @ after.T).mean()
    neighbours = np.pad(shifts, 1)
    peaks = (shifts >= neighbours[:-2]) & (shifts >= neighbours[2:])
    gains = shifts - shifts.mean() - shifts.std() / 2 - 1e-4
    return [0.0, *np.where(peaks, gains, np.minimum(gains, -1e-4)).tolist()]


def _best_cuts(spans: list[_Span], gains: list[float], shortest: int, longest: int) -> list[int]:
    """The first sentence of each chunk, then the count of sentences: the cuts worth most within the lengths."""
    import numpy as np

    starts = np.array([start for start, _ in spans])
    worth = np.array([*gains, 0.0])  # The best total for a chunk to begin at each sentence
    previous = [0]
    for after, (_, end) in enumerate(spans, 1):
        earliest = int(np.searchsorted(starts, end - longest))
        too_short = end - starts[earliest:after] < shortest
        options = worth[earliest:after] - _SHORT_CHUNK_PENALTY * too_short
        previous.append(earliest + int(options.argmax()))
        worth[after] += options.max()
    cuts = [len(spans)]
    while cuts[-1]:
        cuts.append(previous[cuts[-1]])
    return cuts[::-1]


semantic_chunk = semantic_chunker()
