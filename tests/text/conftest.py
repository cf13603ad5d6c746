import pytest
import tiktoken


def small_encoding():
    """A real byte-pair encoding with a few merges, so that no test downloads a table."""
    merges = ["th", "he", "the", " t", " the", "in", "ing", "an", "and", " a", "go", " go", "on", " on", "\n\n", "  "]
    # "abc" is one token, but "ab" is two: cutting a text can raise its count.
    tokens = [bytes([byte]) for byte in range(256)] + [merge.encode() for merge in [*merges, "bc", "abc"]]
    return tiktoken.Encoding(
        "small",
        pat_str=r" ?\p{L}+| ?\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
        mergeable_ranks={token: rank for rank, token in enumerate(tokens)},
        special_tokens={"<|endoftext|>": len(tokens)},
    )


@pytest.fixture(scope="module")
def encoding():
    small = small_encoding()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tiktoken.registry.ENCODINGS, "o200k_base", small)
        yield small
