"""The records of synced files: how they are grouped, compared and named."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from nanochain.search.filters import Joined, from_folders, from_sources
from nanochain.search.stores.base import Record, Store
from nanochain.search.writing import digest


def file_of(record: Record) -> str:
    """The path from its folder of the file that a synced document came from."""
    return record.file or record.id.removeprefix(f"{record.root}//")


def by_file(records: Iterable[Record]) -> dict[str, list[Record]]:
    """A zip file or a mail gives several documents."""
    groups = defaultdict(list)
    for record in records:
        groups[file_of(record)].append(record)
    return dict(groups)


def group_hash(file_hash: str, documents: int) -> str:
    """The `file_hash` of a file's documents. It counts them, to show whether an interrupted sync stored them all."""
    if documents == 1:
        return file_hash
    return f"{file_hash}/{documents}"


def is_whole(records: list[Record]) -> bool:
    """Whether these are all the documents of one reading of a file."""
    if len({(record.file_hash, record.reader) for record in records}) != 1:
        return False
    return records[0].file_hash == group_hash(records[0].file_hash.partition("/")[0], len(records))


def content_key(record: Record) -> tuple[str, str]:
    """The same for a document whose file was renamed or copied."""
    return record.file_hash, record.id.removeprefix(f"{record.root}//{file_of(record)}")


def revised(record: Record, metadata: dict[str, Any]) -> Record:
    """The record with this metadata, and a revision of its own."""
    return replace(record, metadata=metadata, revision=digest(record.id, record.revision, metadata))


def same_json(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether a filter would see the same metadata. Python alone takes True for 1."""
    return first == second and (not first or digest(first) == digest(second))


def with_parents(path: str) -> list[str]:
    """The folders on a path, and the path itself."""
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names) + 1)]


def citation_prefixes(
    store: Store, folder: PurePosixPath, files: Iterable[str], own_files: Container[str], other_roots: Container[str]
) -> dict[str, str]:
    """Choose what goes before each file's path in citations, so that no other folder's file has the same name.

    Args:
        store: The index's store.
        folder: The folder that is being synced.
        files: The paths from it that need a prefix.
        own_files: The paths of all its files.
        other_roots: The other synced folders.

    Returns:
        For each file, "" or else as much of the end of the folder's path as it takes.
    """
    prefixes = dict.fromkeys(files, "")
    clashing = list(prefixes)
    for depth in range(1, len(folder.parts) + 1):
        wanted = {prefixes[file] + file: file for file in clashing}
        taken = {source for source, file in wanted.items() if source != file and source in own_files}
        # A zip file or a mail is a folder of its documents, but by its path without any prefix.
        endings = {source.split("/", cut)[-1] for source in wanted for cut in range(source.count("/") + 1)}
        for record in store.list_records(where=Joined("or", (from_sources(wanted), from_folders(endings)))):
            if record.root in other_roots:
                taken.update(with_parents(record.source))
        clashing = [file for source, file in wanted.items() if source in taken]
        if not clashing:
            break
        prefixes.update(dict.fromkeys(clashing, f"{PurePosixPath(*folder.parts[-depth:])}/"))
    return prefixes
