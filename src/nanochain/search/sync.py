"""Keeping an index in step with a folder."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from nanochain._core.progress import progress
from nanochain.errors import InputError
from nanochain.loading.file_warnings import FileWarnings
from nanochain.loading.folders import checked_path, describe_ignored, find_files
from nanochain.loading.formats import NoTextError, reader_version, why_unsupported
from nanochain.loading.keys import KeyFileError
from nanochain.loading.options import ReadOptions
from nanochain.loading.reading import FileResult, read_files
from nanochain.search import synced_folders
from nanochain.search.filters import from_sources
from nanochain.search.stores.base import Record
from nanochain.search.synced_files import DiskFile, stat_files
from nanochain.search.synced_folders import FolderState, given_path, root_of
from nanochain.search.synced_records import (
    by_file,
    citation_prefixes,
    content_key,
    file_of,
    group_hash,
    is_whole,
    revised,
    same_json,
    with_parents,
)
from nanochain.search.writing import Draft, Metadata, Writer, checked_metadata, digest, name_of

SMALL_FOLDER_PASSAGES = 600  # The local model embeds these in a few seconds.

FolderMetadata = Metadata | Callable[[Path], Metadata | None] | None
Lazy = bool | Literal["auto"]


@dataclass
class SyncReport:
    """What a sync did. Each list holds paths from the folder.

    Attributes:
        added: New files.
        changed: Files that were read again, or whose metadata changed.
        removed: Files that are gone, or are now left out.
        skipped: Files of a type that cannot be read, and what is left out for safety, such as links that lead outside.
        failed: Files and subfolders that could not be read. An earlier version, if any, stays in the index.
        unchanged: The other files.
        reasons: Why each skipped or failed file was not read.
        notes: What is left out of the files, such as a hidden sheet, whichever sync read them.
        moved_from: Where the folder was, if it has moved since the last sync.
    """

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list, repr=False)
    reasons: dict[str, str] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list, repr=False)
    moved_from: Path | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return (
            f"{len(self.added)} added, {len(self.changed)} changed, {len(self.removed)} removed, "
            f"{len(self.skipped)} skipped, {len(self.failed)} failed, {len(self.unchanged)} unchanged"
        )


def sync_folder(
    writer: Writer, path: str | os.PathLike[str], metadata: FolderMetadata, options: ReadOptions, lazy: Lazy
) -> SyncReport:
    """Do the work of `vectorIndex.sync`, which describes the arguments."""
    if lazy not in (True, False, "auto"):
        raise InputError(f"lazy must be True, False or 'auto', not {lazy!r:.80}.")
    if metadata is not None and not callable(metadata):
        metadata = checked_metadata(metadata)
    sync = _Sync(writer, checked_path(path), metadata, options)
    with closing(sync.warnings):
        sync.run(lazy=bool(lazy))
    if lazy is not True:
        sync.embed_pending(only_if_few=lazy == "auto")
    return sync.report


class _Sync:
    def __init__(self, writer: Writer, path: Path, metadata: FolderMetadata, options: ReadOptions) -> None:
        self.report = SyncReport()
        self.warnings = FileWarnings()
        self._writer = writer
        self._store = writer.store
        self._path = path
        self._root = root_of(path)
        self._given_metadata = metadata
        self._found = find_files(path, options)
        if not path.is_dir():
            options = replace(options, include=list(self._found.supported))  # Asked for by name, whatever it holds.
        self._options = options
        self._files, self._unreadable = stat_files(self._found.supported)
        self._unreadable.update(self._found.unreadable)
        self._state = FolderState()
        self._stored: dict[str, list[Record]] = {}  # by file, since a zip file or a mail gives several documents
        self._metadata: dict[str, dict[str, Any]] = {}  # by file
        self._other_roots: set[str] = set()
        self._outdated: set[str] = set()  # the ids of the documents of files that were read again or are gone
        self._written: set[str] = set()

    def run(self, lazy: bool) -> None:
        self._open_folder()
        self._report_unread()
        # First, so that narrower access holds even for a file that then fails, or if the sync is interrupted.
        relabelled = self._apply_metadata()
        try:
            self._read(self._files_to_read(), lazy)
            self._remove_missing()  # Last, so that a renamed file can reuse its vectors.
        finally:  # The files that were stored before an interruption will not be read again, so keep their notes.
            self._close_folder()

        report = self.report
        report.notes = [note for _, notes in sorted(self._state.notes.items()) for note in notes]
        report.changed = sorted(report.changed + [file for file in report.unchanged if file in relabelled])
        report.unchanged = sorted(file for file in report.unchanged if file not in relabelled)
        report.skipped.sort()
        report.failed.sort()

    def embed_pending(self, only_if_few: bool) -> None:
        if not self._store.pending(limit=1):
            return
        where = from_sources(record.source for record in self._store.list_records(self._root))
        if only_if_few and len(self._store.pending(where, SMALL_FOLDER_PASSAGES + 1)) > SMALL_FOLDER_PASSAGES:
            return
        self._writer.embed_pending(where)

    def _open_folder(self) -> None:
        """Load the folder's state and records, taking them from its old place if it has moved."""
        saved = self._store.folders()
        records = self._store.list_records(self._root)
        self._state = FolderState.load(self._root, saved.get(self._root, {}), records)
        self._unreadable.update(self._state.check_mounts(self._root, self._files))
        state = self._state
        if given_path(self._path) not in state.paths:
            synced_folders.inherit(self._store, saved, self._path, state, self._files, self._given_metadata)
            state.paths.append(given_path(self._path))
        self._other_roots = saved.keys() - {self._root, *state.moved_from}

        moving = [record for root in state.moved_from for record in self._store.list_records(root)]
        self._stored = by_file(moving) | by_file(records)
        self._choose_metadata()  # This may raise, and nothing has been written yet.
        if not same_json(vars(state), saved.get(self._root, {})):
            state.save(self._store, self._root)
        if state.moved_from:
            self._move(moving, {record.id for record in records})

    def _close_folder(self) -> None:
        """Save the folder's state, but keep any metadata that another process has given the folder meanwhile."""
        saved = self._store.folders().get(self._root, {})
        latest = saved.get("metadata", self._state.metadata)
        if digest(latest) != digest(self._state.metadata):
            self._state.metadata = latest
            if latest is not None:
                self._stored = by_file(self._store.list_records(self._root))
                self._metadata = dict.fromkeys(self._stored, latest)
                self._apply_metadata()
        if not same_json(vars(self._state), saved):
            self._state.save(self._store, self._root)

    def _choose_metadata(self) -> None:
        files = sorted(self._files.keys() | self._stored.keys())
        given = self._given_metadata
        if callable(given):
            self._state.metadata = None
            for file in files:
                if not self._is_missing(file):
                    self._metadata[file] = checked_metadata(given(Path(file)))
            return
        if given is not None:
            self._state.metadata = dict(given)
        if self._state.metadata is None:
            self._metadata = {file: records[0].metadata for file, records in self._stored.items()}
        else:
            self._metadata = dict.fromkeys(files, self._state.metadata)

    def _move(self, moving: list[Record], existing_ids: set[str]) -> None:
        prefixes = self._free_prefixes({file_of(record) for record in moving})
        changes = []
        for record in moving:
            file = file_of(record)
            inner_path = record.id.removeprefix(f"{record.root}//")
            new = replace(record, id=self._id(inner_path), root=self._root, source=prefixes[file] + inner_path)
            if new.id not in existing_ids:
                existing_ids.add(new.id)
                changes.append((record, revised(new, self._metadata.get(file, record.metadata))))
        self._writer.rewrite(changes)
        for root in self._state.moved_from:
            synced_folders.forget(self._store, root)
            self.report.moved_from = Path(root)
        self._state.moved_from = []
        self._state.save(self._store, self._root)
        self._stored = by_file(self._store.list_records(self._root))

    def _report_unread(self) -> None:
        for file, reason in self._found.refused.items():
            self._skip(file, reason)
        for file in self._found.ignored:
            self._skip(file, describe_ignored([file]))
        for file in self._found.unsupported:
            if file in self._stored:  # It was read with a reader or an option that this call lacks.
                self._fail(file, why_unsupported(file))
            else:
                self._skip(file, why_unsupported(file))
        for file, reason in self._unreadable.items():
            self._fail(file, reason)

    def _apply_metadata(self) -> set[str]:
        """Give every stored document its file's metadata, and return the files for which that is new."""
        changes = []
        for file, records in self._stored.items():
            for position, record in enumerate(records):
                if file in self._metadata and not same_json(record.metadata, self._metadata[file]):
                    records[position] = revised(record, self._metadata[file])
                    changes.append((record, records[position]))
        self._writer.rewrite(changes)
        return {file_of(old) for old, _ in changes}

    def _files_to_read(self) -> dict[str, DiskFile]:
        """The new and changed files. One that was only touched gets a new stamp, so that it is not hashed again."""
        to_read = {}
        restamped = []
        without_text, self._state.without_text = self._state.without_text, {}
        for name, file in self._files.items():
            reader = reader_version(name, self._options)
            records = self._stored.get(name, [])
            is_current = is_whole(records) and records[0].reader == reader
            if name not in self._metadata:
                self._fail(
                    name, f"{name} is new, and each file of this folder has its own metadata. Pass metadata= again."
                )
            elif file.stamp and without_text.get(name, [])[:2] == [file.stamp, reader]:
                self._found_no_text(name, without_text[name][2])
            elif is_current and file.stamp and all(record.file_stamp == file.stamp for record in records):
                self.report.unchanged.append(name)
            elif is_current and records[0].file_hash == group_hash(file.hash, len(records)):
                self.report.unchanged.append(name)
                restamped += [(old, replace(old, file_stamp=file.stamp, modified=file.modified)) for old in records]
            else:
                to_read[name] = file
        self._writer.rewrite([(old, new) for old, new in restamped if old != new])
        return to_read

    def _read(self, files: dict[str, DiskFile], lazy: bool) -> None:
        if not files:
            return
        # Hashed before they are read: if one changes in between, the next sync reads it again.
        hashes = {name: file.hash for name, file in files.items()}
        prefixes = self._free_prefixes(files)
        by_content = {content_key(record): record for records in self._stored.values() for record in records}

        def drafts(results: Iterable[FileResult], advance: Callable[[int], object]) -> Iterator[Draft]:
            for result in results:
                name, file = result.source, files[result.source]
                old = {record.id: record for record in self._stored.get(name, [])}
                self._report_result(result)
                if result.error is None:
                    self._outdated.update(old)
                if not result.documents:
                    advance(file.size // 1000)
                for document in result.documents:
                    id = self._id(document.source)
                    record = Record(
                        id=id,
                        revision=digest(id, document.text, document.page_starts, self._metadata[name]),
                        source=prefixes[name] + document.source,
                        metadata=self._metadata[name],
                        name=name_of(document.source),
                        root=self._root,
                        file_hash=group_hash(hashes[name], len(result.documents)),
                        file_stamp=file.stamp,
                        file=name,
                        modified=file.modified,
                        reader=reader_version(name, self._options),
                    )
                    self._written.add(id)
                    earlier = by_content.get(content_key(record), old.get(id))
                    yield Draft(record, document, earlier, work=file.size // 1000 // len(result.documents))

        results = read_files({name: file.path for name, file in files.items()}, self._options)
        with progress("Indexing", sum(file.size // 1000 for file in files.values()), "kB") as advance, closing(results):
            self._writer.write(drafts(results, advance), advance, lazy=lazy)

    def _report_result(self, result: FileResult) -> None:
        name = result.source
        if result.error is None:
            self._state.notes.pop(name, None)
        if result.notes:
            self._state.notes[name] = list(result.notes)
        for note in result.notes:
            self.warnings.warn(note, name)
        if isinstance(result.error, KeyFileError):
            del self._found.supported[name]  # So an earlier version is removed: it may hold the key too.
            self._skip(name, str(result.error))
        elif isinstance(result.error, NoTextError):
            self._found_no_text(name, str(result.error))
        elif result.error:
            self._fail(name, str(result.error))
        elif not result.documents:
            self._stored.pop(name, None)
            self._found_no_text(name, f"{name} holds no file that can be read.")
        elif name in self._stored:
            self.report.changed.append(name)
        else:
            self.report.added.append(name)

    def _remove_missing(self) -> None:
        self.report.removed = sorted(filter(self._is_missing, self._stored))
        self._state.notes = {file: notes for file, notes in self._state.notes.items() if not self._is_missing(file)}
        self._outdated.update(record.id for file in self.report.removed for record in self._stored[file])
        ids = self._outdated - self._written
        if ids:
            self._store.delete(sorted(ids))

    def _is_missing(self, file: str) -> bool:
        if file in self._found.supported or file in self._found.unsupported:
            return False
        return self._unreadable.keys().isdisjoint(with_parents(file))

    def _free_prefixes(self, files: Iterable[str]) -> dict[str, str]:
        if not self._other_roots:
            return dict.fromkeys(files, "")
        folder = PurePosixPath(self._root)
        if not self._path.is_dir():
            folder = folder.parent
        return citation_prefixes(self._store, folder, files, self._files.keys(), self._other_roots)

    def _id(self, inner_path: str) -> str:
        return f"{self._root}//{inner_path}"  # Two slashes keep a folder's documents apart from its subfolder's.

    def _found_no_text(self, name: str, reason: str) -> None:
        """Reading the same bytes again would give no more, so remember the result."""
        self._state.without_text[name] = [self._files[name].stamp, reader_version(name, self._options), reason]
        self._fail(name, reason)

    def _skip(self, name: str, reason: str) -> None:
        self.report.skipped.append(name)
        self.report.reasons[name] = reason

    def _fail(self, name: str, reason: str) -> None:
        self.report.failed.append(name)
        self.report.reasons[name] = reason
        message = f"Skipped a file. {reason}"
        if name in self._stored:
            message += " Its earlier version stays in the index."
        self.warnings.warn(message, name)
