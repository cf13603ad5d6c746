"""A document to pieces that fit its embedder, and pieces back to the text around a passage."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from nanochain.models.embedder import Embedder
from nanochain.search.stores.base import Piece
from nanochain.text.counting import estimate_tokens
from nanochain.text.document import Document
from nanochain.text.splitting import split_text

PASSAGE_CHARS = 600
PAGE_CONTEXT_CHARS = 6000
PLAIN_CONTEXT_CHARS = 2000
CONTEXT_PIECES = 16  # on each side


def cut(document: Document, embedder: Embedder) -> list[Piece]:
    """Pieces that cover the text exactly, each with the whitespace after it. None crosses a page."""
    text, most = document.text, embedder.max_tokens
    count = getattr(embedder, "count_tokens", estimate_tokens)

    def fits(passage: str) -> bool:
        return len(passage) == 1 or count(passage) <= most

    bounds = sorted({0, *document.page_starts, len(text)})
    starts = [start for first, last in pairwise(bounds) for start in _starts(text, first, last, PASSAGE_CHARS, fits)]
    edges = [0, *starts[1:], len(text)]
    return [
        Piece(number, start, document.page_at(visible), text[start:end])
        for number, (visible, (start, end)) in enumerate(zip(starts or [0], pairwise(edges), strict=True))
    ]


def surroundings(pieces: Sequence[Piece], centre: Piece) -> list[Piece]:
    """The piece with its neighbours: its page if it has one of ordinary length, else the text nearby."""
    room = (PAGE_CONTEXT_CHARS if centre.page else PLAIN_CONTEXT_CHARS) - len(centre.text)
    chosen = [centre]
    for piece in sorted(pieces, key=lambda piece: (abs(piece.number - centre.number), piece.number)):
        if piece.page == centre.page and piece.number != centre.number:
            if (room := room - len(piece.text)) < 0:
                break
            chosen.append(piece)
    return sorted(chosen)


def _starts(text: str, first: int, last: int, size: int, fits: Callable[[str], bool]) -> Iterator[int]:
    for chunk in split_text(text[first:last], size):
        if fits(chunk.text):
            yield first + chunk.start
        else:
            yield from _starts(text, first + chunk.start, first + chunk.end, len(chunk.text) * 2 // 3, fits)
