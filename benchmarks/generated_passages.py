"""Passages and vectors for the benchmarks of large indexes, made a block at a time so that none is embedded."""

from functools import cache

import numpy as np

DIMENSIONS = 384
BLOCK = 10_000
TOPICS = 1000
MEANINGS = 48  # Like real embeddings, the vectors vary mostly in a few dozen directions.


class Lookup:
    """An embedder, for nanochain and for LangChain, that knows the vectors of some texts."""

    name = "lookup"
    max_tokens = 256

    def __init__(self, vectors=()):
        self.vectors = dict(vectors)

    def embed(self, texts):
        return np.array([self.vectors[text] for text in texts])

    def embed_documents(self, texts):
        return self.embed(texts).tolist()

    def embed_query(self, text):
        return self.vectors[text].tolist()


@cache
def _language():
    random = np.random.default_rng(0)
    syllables = random.choice([first + second for first in "bcdfghklmnprtvz" for second in "aiou"], (200_000, 3))
    words = np.array(list(map("".join, syllables.tolist())))
    topic_words = random.integers(500, 30_000, (TOPICS, 200))
    return words, topic_words, random.normal(size=(TOPICS, MEANINGS)), random.normal(size=(MEANINGS, DIMENSIONS))


def _words_and_meanings(block):
    words, topic_words, topic_meanings, _ = _language()
    random = np.random.default_rng([1, block])
    frequency = 1 / (np.arange(len(words)) + 20)
    topics = random.integers(TOPICS, size=BLOCK)
    general = random.choice(len(words), (BLOCK, 40), p=frequency / frequency.sum())
    topical = topic_words[topics[:, None], random.integers(200, size=(BLOCK, 20))]
    chosen = words[random.permuted(np.hstack([general, topical]), axis=1)]
    return chosen.tolist(), topic_meanings[topics] + random.normal(size=(BLOCK, MEANINGS)), random


def _vectors(meanings, random):
    noise = 3 * random.standard_normal((len(meanings), DIMENSIONS), dtype=np.float32)
    vectors = (meanings @ _language()[3]).astype(np.float32) + noise
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def passages(block):
    """The vectors of a block's passages, by text. Each has 60 words on one topic, with Zipf's word frequencies."""
    words, meanings, random = _words_and_meanings(block)
    return dict(zip(map(" ".join, words), _vectors(meanings, random), strict=True))


def queries(count):
    """The vectors of queries, by text. Each is a vague echo of a passage in block 0, with two stray words."""
    words, meanings, random = _words_and_meanings(0)
    texts = [" ".join(words[number][:4] + words[number - 1][:2]) for number in range(count)]
    vectors = _vectors(meanings[:count] + 1.5 * random.normal(size=(count, MEANINGS)), random)
    return dict(zip(texts, vectors, strict=True))
