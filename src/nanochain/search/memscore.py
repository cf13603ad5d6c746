"""`MemScore`: relevance, adjusted by how recent and how important an item is."""

import math
from dataclasses import dataclass

from nanochain.errors import InputError


@dataclass(frozen=True)
class MemScore:
    """`relevance * (1 + recency * 0.5 ** (age / half_life) + importance * item's importance)`.

    The two weights add up to at most 1, so nothing overtakes an item that is over twice as relevant.

    Attributes:
        recency: The extra share that a brand-new item gets.
        importance: The extra share that an item of importance 1 gets.
        half_life: The age in seconds at which the share for recency is halved.
    """

    recency: float = 0.05
    importance: float = 0.05
    half_life: float = 7 * 24 * 3600  # seconds

    def __post_init__(self) -> None:
        if not all(isinstance(value, int | float) for value in vars(self).values()):
            raise InputError(f"MemScore takes numbers, not {self!r}.")
        if not (self.recency >= 0 and self.importance >= 0 and self.recency + self.importance <= 1):
            raise InputError("MemScore's recency and importance must be 0 or more, and add up to at most 1.")
        if not 0 < self.half_life < math.inf:
            raise InputError(f"MemScore's half_life must be a positive number of seconds, not {self.half_life!r}.")

    def score(self, relevance: float, age: float = math.inf, importance: float = 0.0) -> float:
        """Return an item's adjusted score.

        Args:
            relevance: How well it matches the query.
            age: Its age in seconds.
            importance: How much it matters, from 0 to 1.
        """
        freshness = math.pow(0.5, max(age, 0) / self.half_life)
        return relevance * (1 + self.recency * freshness + self.importance * min(max(importance, 0), 1))


def checked_memscore(memscore: object) -> MemScore | None:
    if memscore is None or isinstance(memscore, MemScore):
        return memscore
    raise InputError(f"memscore must be a MemScore, such as MemScore(recency=0.2), or None, not {memscore!r:.80}.")
