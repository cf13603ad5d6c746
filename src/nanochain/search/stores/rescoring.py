"""Both scores for a few passages that a server has picked, where the server cannot compute them itself."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nanochain.search.stores.server import Search


def packed(terms: Counter[int]) -> bytes:
    """Each term and its count, as little-endian 32-bit integers."""
    return np.array(list(terms.items()), dtype="<i4").tobytes()


def packed_scores(search: Search, passages: Sequence[bytes]) -> list[float]:
    """The keyword score of each passage, given as its packed terms."""
    terms, counts = np.frombuffer(b"".join(passages), dtype="<i4").reshape(-1, 2).T
    owners = np.arange(len(passages)).repeat([len(passage) // 8 for passage in passages])
    damping = search.floor + search.slope * np.bincount(owners, counts, len(passages))
    scores = np.zeros(len(passages))
    for term, weight in search.weights.items():
        at = np.flatnonzero(terms == term)
        scores[owners[at]] += weight * counts[at] / (counts[at] + damping[owners[at]])
    return list(scores.tolist())
