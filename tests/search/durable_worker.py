"""A process that writes to or reads an index, for test_durability.py."""

import itertools
import sys
import warnings

import numpy as np

import nanochain as nc
from nanochain.search.keywords import term_hash


class Embedder:
    """Quick to import, and gives each word a direction of its own."""

    name = "words"
    max_tokens = 256

    def embed(self, texts):
        words = [map(term_hash, sorted(set(text.split()))) for text in texts]
        return np.array([sum(np.random.default_rng(h).normal(size=16) for h in each) for each in words])


def text_of(id, version=0):
    """Several passages long, so that half a document would show."""
    return "\n\n".join(f"key{id}x " + f"part{part}v{version} " * 50 for part in range(3))


def write(index, prefix, count):
    for number in itertools.islice(itertools.count(), count or None):
        id = f"{prefix}{number}"
        try:
            index.add_documents([text_of(id), text_of("shared", number)], ids=[id, "shared"])
        except nc.StoreError as error:
            sys.stdout.write(f"error {error}\n")
            return
        sys.stdout.write(f"{id}\n")
        sys.stdout.flush()


def read(index):
    """Each id on standard input has just been acknowledged to another process, so it must be found."""
    for id in map(str.strip, sys.stdin):
        found = index.query_documents(f"key{id}x", 1)
        assert (found["ids"], found["documents"]) == ([id], [text_of(id)]), found


if __name__ == "__main__":
    role, folder, engine, prefix, count, most_bytes = sys.argv[1:]
    if int(most_bytes):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (int(most_bytes),) * 2)
    else:
        warnings.simplefilter("error", nc.NanochainWarning)
    with nc.vectorIndex(store=folder, embedder=Embedder(), engine=engine) as opened:
        write(opened, prefix, int(count)) if role == "write" else read(opened)
