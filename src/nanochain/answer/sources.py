"""Turning what a caller gave as the source of an answer into an index."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from nanochain.answer.cache import sync_cached_index
from nanochain.answer.unread import describe_unread, warn_of_skipped
from nanochain.errors import InputError
from nanochain.loading.documents import load_documents
from nanochain.loading.folders import is_url
from nanochain.loading.options import ReadOptions
from nanochain.search.index import vectorIndex
from nanochain.search.passage import Passage

Searchable = str | os.PathLike[str] | vectorIndex
Source = Searchable | Sequence[Passage]


def open_source(source: object, options: ReadOptions, closing: ExitStack) -> tuple[vectorIndex, list[str]]:
    """The index of a source, and notices of the files that are not in it. `closing` closes what this opened."""
    if isinstance(source, vectorIndex):
        refuse_read_options(options)
        return source, []
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise InputError(f"source must be a folder, a file, a URL, a vectorIndex or a list of Passages, not a {kind}.")
    if is_url(source):
        return closing.enter_context(vectorIndex(load_documents(source, **vars(options)))), []
    index, report = sync_cached_index(source, options)
    closing.enter_context(index)
    warn_of_skipped(report)
    return index, describe_unread(report)


def refuse_swapped_arguments(question: str, source: object) -> None:
    """The command line takes the path first, so people try that order here too."""
    if not isinstance(source, str) or is_url(source):
        return
    if os.path.exists(question) and not os.path.exists(source):  # noqa: PTH110 (Path raises for a long name)
        raise InputError(f"There is no file or folder at {source[:300]!r}. Put the question first, then the source.")


def refuse_read_options(options: ReadOptions) -> None:
    """An `exclude=` that did nothing would show the model the files that it was meant to hide."""
    if options != ReadOptions():
        raise InputError(
            "include=, exclude= and the other options for reading files apply to a folder or a file. "
            "Give them to sync, or search part of an index with where=."
        )
