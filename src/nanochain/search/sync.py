"""Keeping an index in step with a folder.

Metadata decides who may find a document, so a sync keeps three rules, whatever fails or runs beside it:

- It first removes what is gone and applies new metadata, and only then reads or embeds anything.
- New metadata goes only on text that is known to be current. Any other version is removed.
- Before each write it checks that no later sync has set other metadata or options. If one has, it stops.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from nanochain._core.progress import progress
from nanochain.errors import InputError, warn
from nanochain.loading.file_warnings import FileWarnings
from nanochain.loading.folders import describe_ignored, find_files, is_remote, local_path
from nanochain.loading.formats import NoTextError, reader_version, why_unsupported
from nanochain.loading.keys import KeyFileError
from nanochain.loading.options import ReadOptions
from nanochain.loading.reading import FileResult, read_files
from nanochain.models.embedder import Vectors
from nanochain.search import folders, indexing
from nanochain.search.filters import Where, from_sources, matches, parse_where
from nanochain.search.folders import FolderState, content_key, file_of, load_state, path_in_folder, save_state
from nanochain.search.indexing import Draft, Metadata, Writer, checked_metadata, digest
from nanochain.search.stores.base import Entry, Record
from nanochain.text.document import Document

SMALL_FOLDER_PASSAGES = 600  # The local model embeds these in a few seconds.
SUPERSEDED = "This sync stopped early, because a later one has other metadata or options. That one does the rest."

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
        failed: Files and subfolders that could not be read.
        unchanged: The other files.
        reasons: Why each skipped or failed file was not read.
        notes: What is left out of the files, such as a hidden sheet, whichever sync read them.
        moved_from: Where the folder was, if it has moved since the last sync.
        stale: Those of `failed` whose earlier versions are still in the index.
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
    stale: list[str] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self._records: Mapping[str, Sequence[Record]] = {}  # by file: what a filter would see of it
        self._notes: Mapping[str, list[str]] = {}  # by file

    def within(self, where: Where | None) -> "SyncReport":
        """Return the part of this report that may be shown to someone who searches with a filter.

        Args:
            where: The filter. A file whose metadata is not known passes none.
        """
        test = parse_where(where)
        if test is None:
            return self
        seen = {file for file, records in self._records.items() if all(matches(test, each) for each in records)}
        lists = ("added", "changed", "removed", "skipped", "failed", "unchanged", "stale")
        report = SyncReport(reasons={file: reason for file, reason in self.reasons.items() if file in seen})
        for name in lists:
            getattr(report, name).extend(file for file in getattr(self, name) if file in seen)
        report._records = self._records
        report._notes = {file: notes for file, notes in self._notes.items() if file in seen}
        report.notes = [note for notes in report._notes.values() for note in notes]
        return report

    def __str__(self) -> str:
        return (
            f"{len(self.added)} added, {len(self.changed)} changed, {len(self.removed)} removed, "
            f"{len(self.skipped)} skipped, {len(self.failed)} failed, {len(self.unchanged)} unchanged"
        )


def sync_folder(
    writer: Writer,
    path: str | os.PathLike[str],
    metadata: FolderMetadata,
    options: ReadOptions,
    lazy: Lazy,
    moved_from: str | os.PathLike[str] | None = None,
) -> SyncReport:
    """Do the work of `vectorIndex.sync`, which describes the arguments."""
    if lazy not in (True, False, "auto"):
        raise InputError(f"lazy must be True, False or 'auto', not {lazy!r:.80}.")
    if metadata is not None and not callable(metadata):
        metadata = checked_metadata(metadata)
    sync = _Sync(writer, path, metadata, options)
    try:
        with sync.warnings:
            sync.run(moved_from, lazy=bool(lazy))
    except _Superseded:
        return SyncReport(notes=[SUPERSEDED])
    if lazy is not True:
        sync.embed_pending(only_if_few=lazy == "auto")
    return sync.report


class _Superseded(Exception):
    """A sync that began later has other metadata or options, or the folder was dropped from the index."""


class _Sync:
    def __init__(
        self, writer: Writer, path: str | os.PathLike[str], metadata: FolderMetadata, options: ReadOptions
    ) -> None:
        self.report = SyncReport()
        self.warnings = FileWarnings()
        self._writer = writer
        self._store = writer.store
        self._given_metadata = metadata
        self._path = local_path(path)
        self._given_path = folders.given_path(path)
        self._root = folders.root_of(path)
        self._saved = load_state(self._store, self._root)
        self._state = deepcopy(self._saved) or FolderState()
        # Later than any sync that this one follows, even if another machine's clock is ahead.
        self._began = max([time.time_ns(), *(began + 1 for began, _ in self._state.settings.values())])

        self._found = find_files(path, options)
        if not self._path.is_dir():
            options = replace(options, include=list(self._found.supported))  # Asked for by name, whatever it holds.
        self._options = options
        self._files, self._unreadable = folders.stat_files(self._found.supported)
        self._unreadable.update(self._found.unreadable)

        self._stored: dict[str, list[Record]] = {}  # by file, since a zip file or a mail gives several documents
        self._withdrawn: dict[str, list[Record]] = {}  # the same, of those that this sync has removed
        self._labels: dict[str, dict[str, Any]] = {}  # each file's metadata, where it is known
        self._same_folder = {self._root}  # its root, and any that it is known to have had before
        self._earlier: dict[tuple[str, str], Record] = {}  # by `content_key`: documents that can lend their vectors
        self._vectors: dict[str, Vectors] = {}  # by text: those of withdrawn documents

    def run(self, moved_from: str | os.PathLike[str] | None, lazy: bool) -> None:
        if callable(self._given_metadata):  # This may raise, and nothing has been written yet.
            self._labels = {file: checked_metadata(self._given_metadata(Path(file))) for file in self._found.supported}
        self._open_folder(moved_from)
        self._load_records()
        try:
            to_read = self._bring_stored_up_to_date()
        except BaseException:
            with suppress(Exception):  # The first failure is the one to report. A superseded sync removes nothing.
                self._withdraw([file for file in self._stored if self._has_other_label(file)])
            raise
        self._report_unread()
        try:
            # A failure of the embedder should not leave withdrawn files out of the index, so their text goes in first.
            self._read(to_read, lazy or not self._withdrawn.keys().isdisjoint(to_read))
        finally:  # The files that were stored before an interruption will not be read again, so keep their notes.
            self._save("without_text", "notes")
        self._finish_report()
        self._warn_of_copies()

    def embed_pending(self, only_if_few: bool) -> None:
        if not self._store.pending(limit=1):
            return
        where = from_sources(record.source for records in self._stored.values() for record in records)
        if only_if_few and len(self._store.pending(where, SMALL_FOLDER_PASSAGES + 1)) > SMALL_FOLDER_PASSAGES:
            return
        self._writer.embed_pending(where)

    # The folder's state

    def _open_folder(self, moved_from: str | os.PathLike[str] | None) -> None:
        """Record this sync's metadata and options as the folder's, unless a later sync has recorded its own."""
        replaced = self._replaced_folders(moved_from)
        self._saved = load_state(self._store, self._root)
        self._state = self._next_state(replaced)
        if self._state != self._saved or self._given_metadata is not None:  # Otherwise, the store may be read-only.
            with folders.lock_folder(self._store, self._root):
                self._saved = load_state(self._store, self._root)
                self._state = self._next_state(replaced)
                save_state(self._store, self._root, self._state)
        self._saved = deepcopy(self._state)

    def _replaced_folders(self, moved_from: str | os.PathLike[str] | None) -> dict[str, FolderState]:
        """The folders that this one takes the place of: itself under an earlier path, or a link's earlier target."""
        store, given = self._store, self._given_path
        earlier, linked = [], []
        if moved_from is not None:
            earlier = folders.roots_named(store, moved_from)
            if not earlier and self._saved is None:  # Otherwise, this call may be a repeat.
                raise folders.not_synced(moved_from)
            self._same_folder.update(earlier)
        elif self._saved is None and not is_remote(self._root):
            directory = folders.directory_of(self._root)
            states = folders.states_mentioning(store, directory)
            earlier = [root for root, state in states.items() if state.get("directory") == directory]
        if given not in self._state.paths:
            linked = folders.roots_named(store, given)

        replaced = {}
        for root in dict.fromkeys([*linked, *earlier]):
            old = load_state(store, root)
            if old is None or root == self._root:
                continue
            if folders.is_gone(root) and not old.unmounted() and old.is_same_directory(self._root):
                self._same_folder.add(root)
            if root in self._same_folder or root in linked:
                replaced[root] = old
        return replaced

    def _next_state(self, replaced: Mapping[str, FolderState]) -> FolderState:
        state = deepcopy(self._saved) or FolderState()
        if not is_remote(self._root):
            self._unreadable.update(state.check_mounts(self._root, self._files))
            state.identify(self._root, self._found.supported)
        given = self._given_path
        if given not in state.paths:
            state.paths.append(given)
        for root, old in replaced.items():
            if self._saved is None:
                state.metadata, state.is_relabelling = old.metadata, old.is_relabelling
            has_own_path = not folders.is_gone(root) and any(folders.root_of(path) == root for path in old.paths)
            if root in self._same_folder or not has_own_path:
                state.moved_from.append(root)
                state.notes = old.notes | state.notes
            elif given in old.paths:  # It was also synced by a path that still leads to it, so it stays.
                old.paths.remove(given)
                save_state(self._store, root, old)

        options = self._options
        settings = {"options": digest(options.include, options.exclude, options.hidden, options.follow_links)}
        if callable(self._given_metadata):
            settings["metadata"] = digest("each", self._labels)
            state.is_relabelling |= state.settings.get("metadata", [0, ""])[1] != settings["metadata"]
            state.metadata = None
        elif self._given_metadata is not None:
            settings["metadata"] = digest(self._given_metadata)
            state.metadata, state.is_relabelling = dict(self._given_metadata), False
        elif state.is_relabelling:
            raise InputError(
                f"A sync that gives each file of {self._root} its own metadata has not finished. "
                "If it was cut short, pass metadata= again."
            )
        for name, value in settings.items():
            began, latest = state.settings.get(name, [0, ""])
            if latest != value and began > self._began:
                raise _Superseded
            if latest != value or self._given_metadata is not None:
                state.settings[name] = [max(began, self._began), value]
        return state

    def _latest_state(self) -> FolderState:
        latest = load_state(self._store, self._root)
        if latest is None or _digests(latest) != _digests(self._state):
            raise _Superseded
        return latest

    def _save(self, *fields: str) -> None:
        """Save these fields of the state if they have changed. Another sync may have set the others."""
        changes = {name: getattr(self._state, name) for name in fields}
        if any(getattr(self._saved, name) != value for name, value in changes.items()):
            with folders.lock_folder(self._store, self._root):
                save_state(self._store, self._root, replace(self._latest_state(), **changes))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with folders.lock_folder(self._store, self._root):
            self._latest_state()
            yield

    def _write(self, entries: Sequence[Entry]) -> None:
        """Call it while `_writing`. On a store without locks a later sync may begin meanwhile, so look again."""
        if not entries:
            return
        self._store.write(entries)
        try:
            self._latest_state()
        except _Superseded:
            revisions = {entry.record.revision for entry in entries}
            stored = self._store.records([entry.record.id for entry in entries])
            self._store.delete([id for id, record in stored.items() if record.revision in revisions])
            raise

    # What is stored already

    def _load_records(self) -> None:
        """Load the folder's records, and work out the metadata of every file that the report may name."""
        for root in [*self._state.moved_from, self._root]:
            by_file = defaultdict(list)
            for record in self._store.list_records(root):
                by_file[file_of(record)].append(record)
            self._stored.update(by_file)

        found = self._found
        others = [*found.unsupported, *found.refused, *found.ignored, *self._unreadable, *self._stored]
        if self._state.metadata is not None:
            self._labels = dict.fromkeys([*found.supported, *others], self._state.metadata)
        elif callable(self._given_metadata):
            for file in dict.fromkeys(others).keys() - self._labels.keys():
                with suppress(Exception):  # The function need not know files that are not read.
                    if (file in self._stored and not self._is_missing(file)) or (self._path / file).is_file():
                        self._labels[file] = checked_metadata(self._given_metadata(Path(file)))
        else:
            self._labels = {file: records[0].metadata for file, records in self._stored.items()}

    def _bring_stored_up_to_date(self) -> list[str]:
        """Remove, relabel and move the stored documents, and return the files that are not among them as they are."""
        current = dict.fromkeys(filter(self._is_current, self._files))
        to_read = [file for file in self._files if file not in current]
        missing = list(filter(self._is_missing, self._stored))
        for file in current:
            (self.report.changed if self._has_other_label(file) else self.report.unchanged).append(file)

        outdated = [
            file
            for file, records in self._stored.items()
            if file not in current and (self._has_other_label(file) or records[0].root not in self._same_folder)
        ]
        # A renamed file is not embedded again.
        hashes = {self._files[file].hash for file in to_read} if missing else set()
        renamed = [file for file in missing if folders.bytes_hash(self._stored[file][0]) in hashes]
        lenders = {*renamed, *(file for file in outdated if file in self._files)}
        self._vectors = indexing.vectors_by_text(self._store, chain(*(self._stored[file] for file in lenders)))
        self._withdraw({*missing, *outdated})
        self.report.removed = [file for file in self._withdrawn if not self._is_listed(file)]
        self._state.notes = {file: notes for file, notes in self._state.notes.items() if not self._is_missing(file)}

        moving = {file: records for file, records in self._stored.items() if records[0].root != self._root}
        prefixes = self._prefixes({file: list(map(path_in_folder, records)) for file, records in moving.items()})
        changes = {}
        for file, records in self._stored.items():
            for record in records:
                changes[record.id] = self._updated(record, file in current, prefixes.get(file, ""))
        self._rewrite(changes)

        for root in self._state.moved_from:
            folders.forget(self._store, root)
            self.report.moved_from = Path(root)
        self._state.moved_from, self._state.is_relabelling = [], False
        self._save("moved_from", "is_relabelling")
        return to_read

    def _is_current(self, name: str) -> bool:
        """Whether the stored documents are all that reading the file would give."""
        file, records = self._files[name], self._stored.get(name)
        if not records or not folders.is_whole(records) or records[0].reader != reader_version(name, self._options):
            return False
        is_untouched = all(record.file_stamp == file.stamp and record.root in self._same_folder for record in records)
        return bool(file.stamp and is_untouched) or folders.bytes_hash(records[0]) == file.hash

    def _is_listed(self, file: str) -> bool:
        return file in self._found.supported or file in self._found.unsupported

    def _is_missing(self, file: str) -> bool:
        """A file in a subfolder that cannot be listed may still be there."""
        return not self._is_listed(file) and self._unreadable.keys().isdisjoint(folders.with_parents(file))

    def _has_other_label(self, file: str) -> bool:
        label = self._labels.get(file)
        return label is None or not all(_same_json(record.metadata, label) for record in self._stored[file])

    def _updated(self, record: Record, is_current: bool, prefix: str) -> Record:
        """The record in this folder, with its file's metadata. A touched file's new stamp saves hashing it again."""
        new, file = record, file_of(record)
        if record.root != self._root:
            path = path_in_folder(record)
            new = replace(new, id=self._id(path), root=self._root, source=prefix + path)
        if new.id != record.id or not _same_json(record.metadata, self._labels[file]):
            new = replace(new, metadata=self._labels[file], revision=digest(new.id, new.revision, self._labels[file]))
        if is_current and (record.stale or record.file_stamp != self._files[file].stamp):
            new = replace(new, file_stamp=self._files[file].stamp, modified=self._files[file].modified, stale="")
        return new

    def _rewrite(self, changes: Mapping[str, Record]) -> None:
        """Give the documents with these ids new records, without reading their files or embedding anything."""
        stored = [record for records in self._stored.values() for record in records]
        for batch in indexing.in_batches(old for old in stored if changes.get(old.id, old) is not old):
            with self._writing():
                self._write(indexing.copied_entries(self._store, {old.revision: changes[old.id] for old in batch}))
            done = {old.id for old in batch}
            for file in set(map(file_of, batch)):
                self._stored[file] = [changes[old.id] if old.id in done else old for old in self._stored[file]]

    def _withdraw(self, files: Iterable[str]) -> None:
        """Remove these files' documents."""
        gone = {file: self._stored[file] for file in files if file in self._stored}
        self._delete([record.id for records in gone.values() for record in records])
        for file in gone:
            self._withdrawn[file] = self._stored.pop(file)
            self._state.notes.pop(file, None)

    def _delete(self, ids: list[str]) -> None:
        if ids:
            with self._writing():
                self._store.delete(ids)

    # New and changed files

    def _read(self, names: list[str], lazy: bool) -> None:
        files = {}
        without_text, self._state.without_text = self._state.without_text, {}
        for name in names:
            file = self._files[name]
            if name not in self._labels:
                self._fail(name, f"{name} is new, and each file here has its own metadata. Pass metadata= again.")
            elif file.stamp and without_text.get(name, [])[:2] == [file.stamp, reader_version(name, self._options)]:
                self._found_no_text(name, without_text[name][2])
            else:
                files[name] = file
        if files:
            self._read_and_store(files, lazy)

        stale = {}
        for name in self.report.stale:
            for record in self._stored.get(name, ()):
                if record.stale != self.report.reasons[name]:
                    stale[record.id] = replace(record, stale=self.report.reasons[name])
        self._rewrite(stale)

    def _read_and_store(self, files: Mapping[str, folders.DiskFile], lazy: bool) -> None:
        # Hashed before they are read: if one changes in between, the next sync reads it again.
        hashes = {name: file.hash for name, file in files.items()}
        listed = {record.id: record for records in self._stored.values() for record in records}
        self._earlier = {content_key(record): record for record in listed.values()}
        prefixes = self._prefixes({name: [name] for name in files})

        def drafts(results: Iterable[FileResult], advance: Callable[[int], object]) -> Iterator[Draft]:
            for result in results:
                name, work = result.source, files[result.source].size // 1000
                if not self._accept(result):
                    advance(work)
                    continue
                prefix = prefixes[name]
                if result.documents[-1].source != name:  # The names inside a container are known only now.
                    prefix = self._prefixes({name: [document.source for document in result.documents]})[name]
                records = [self._record(result, document, hashes[name], prefix) for document in result.documents]
                self._replace_members(result, records)
                for record, document in zip(records, result.documents, strict=True):
                    earlier = self._earlier.get(content_key(record), listed.get(record.id))
                    yield Draft(record, document, earlier, work // len(records))

        results = read_files({name: file.path for name, file in files.items()}, self._options, abridge_tables=True)
        with progress("Indexing", sum(file.size // 1000 for file in files.values()), "kB") as advance, closing(results):
            for entries in self._writer.entries(drafts(results, advance), advance, self._vectors, lazy):
                with self._writing():
                    self._write([entry for entry in entries if not self._is_overtaken(entry.record, listed)])

    def _is_overtaken(self, record: Record, listed: Mapping[str, Record]) -> bool:
        """Whether the file has been deleted since it was read, or edited and then stored by another sync."""
        file = self._files[record.file]
        if not file.has_changed():
            return False
        stored = self._store.records([record.id]).get(record.id)
        return not os.path.lexists(file.path) or stored != listed.get(record.id)

    def _accept(self, result: FileResult) -> bool:
        """Report what reading a file gave, and return whether there is anything to store."""
        name = result.source
        if isinstance(result.error, KeyFileError):
            if name in self._stored or name in self._withdrawn:  # An earlier version may hold the key too.
                self._withdraw([name])
                self.report.removed.append(name)
            self._skip(name, str(result.error))
        elif isinstance(result.error, NoTextError):
            self._found_no_text(name, str(result.error))
        elif result.error:
            self._fail(name, str(result.error))
        elif not result.documents and result.retry:
            self._fail(name, f"No file inside {name} could be read just now.")
        elif not result.documents:
            self._withdraw([name])
            self._found_no_text(name, f"{name} holds no file that can be read.")
        elif name in self._stored or name in self._withdrawn:
            self.report.changed.append(name)
        else:
            self.report.added.append(name)

        if result.error is None:
            self._state.notes.pop(name, None)
        if result.notes:
            self._state.notes[name] = list(result.notes)
        for note in result.notes:
            self.warnings.warn(note, name)
        return bool(result.documents)

    def _record(self, result: FileResult, document: Document, file_hash: str, prefix: str) -> Record:
        name, id = result.source, self._id(document.source)
        # The hash counts the file's documents, to show whether all were stored. No file has 0, so it is read again.
        count = 0 if result.retry else len(result.documents)
        options = {"encoding": self._options.encoding, "hidden": self._options.hidden}
        return Record(
            id=id,
            revision=digest(id, document.text, document.page_starts, self._labels[name]),
            source=prefix + document.source,
            metadata=self._labels[name],
            name=indexing.name_of(document.source),
            root=self._root,
            file_hash=file_hash if count == 1 else f"{file_hash}/{count}",
            file_stamp=self._files[name].stamp,
            file=name,
            modified=self._files[name].modified,
            reader=reader_version(name, self._options),
            read_with={option: value for option, value in options.items() if value} or None,
        )

    def _replace_members(self, result: FileResult, records: list[Record]) -> None:
        """Remove the documents that a file no longer holds. One that could not be read just now stays, as stale."""
        name, ids = result.source, {record.id for record in records}
        others = [record for record in self._stored.get(name, ()) if record.id not in ids]
        unread = set(result.retry)
        kept = {
            record.id: replace(record, stale=f"{path_in_folder(record)} could not be read just now.")
            for record in others
            if not unread.isdisjoint(folders.with_parents(path_in_folder(record)))
        }
        self._delete([record.id for record in others if record.id not in kept])
        if kept:
            self._rewrite(kept)
        self._stored[name] = [*records, *kept.values()]

    def _prefixes(self, paths: Mapping[str, list[str]]) -> dict[str, str]:
        """Choose what goes before each file's path in citations, so that no other folder's document has that name.

        Args:
            paths: For each file, its documents' paths from the folder.

        Returns:
            For each file, "" or else as much of the end of the folder's path as it takes, but never all of it.
        """
        folder = PurePosixPath(self._root)
        names = (folder if self._path.is_dir() else folder.parent).parts[1:]
        choices = ["".join(f"{name}/" for name in names[start:]) for start in range(len(names), 0, -1)]
        prefixes, own_roots = {}, {"", self._root, *self._state.moved_from}
        for prefix in [*(choices or [""]), f"{digest(self._root)[:8]}/"]:
            if not paths:
                break
            prefixes.update(dict.fromkeys(paths, prefix))
            wanted = {prefix + path: file for file in paths for path in paths[file]}
            taken = {source for source in wanted if prefix and source in self._files}
            for record in self._store.list_records(where=from_sources(wanted)):
                if record.root not in own_roots:
                    taken.add(record.source)
                    self._earlier.setdefault(content_key(record), record)  # A copy's vectors are the same.
            paths = {file: paths[file] for source, file in wanted.items() if source in taken}
        return prefixes

    def _id(self, path: str) -> str:
        return f"{self._root}//{path}"  # Two slashes keep a folder's documents apart from its subfolder's.

    # The report

    def _report_unread(self) -> None:
        for file, reason in self._found.refused.items():
            self._skip(file, reason)
        for file in self._found.ignored:
            self._skip(file, describe_ignored([file]))
        for file in self._found.unsupported:
            if file in self._stored or file in self._withdrawn:  # It was read with a reader that this call lacks.
                self._fail(file, why_unsupported(file))
            else:
                self._skip(file, why_unsupported(file))
        for file, reason in self._unreadable.items():
            self._fail(file, reason)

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
            self.report.stale.append(name)
            message += " Its earlier version stays in the index."
        elif name in self._withdrawn:
            message += " Its earlier version was removed from the index."
        self.warnings.warn(message, name)

    def _finish_report(self) -> None:
        report = self.report
        for files in (report.changed, report.removed, report.skipped, report.failed, report.stale):
            files.sort()
        report._notes = dict(sorted(self._state.notes.items()))
        report.notes = [note for notes in report._notes.values() for note in notes]
        records = self._withdrawn | self._stored
        for name in report.reasons.keys() - self._stored.keys():
            records.pop(name, None)
            if name in self._labels:
                modified = self._files[name].modified if name in self._files else None
                # What is not a file may be a folder, which a filter on `folders` must also let through.
                paths = [name] if name in self._files or name in self._found.unsupported else [name, f"{name}/"]
                label = self._labels[name]
                records[name] = [
                    Record(self._id(each), "", each, label, root=self._root, modified=modified) for each in paths
                ]
        report._records = records

    def _warn_of_copies(self) -> None:
        """Equal files prove nothing, as they may be another customer's. But the user may have meant to move them."""
        copied = [self._earlier.get(content_key(self._stored[file][0])) for file in self.report.added]
        roots = Counter(record.root for record in copied if record)
        for root in [root for root, files in roots.items() if 2 * files > len(self._files) and folders.is_gone(root)]:
            warn(
                f"The index also has most of these files from {root}, which is not there now. If that folder has "
                "moved here, sync again with moved_from=, or drop it with remove_folder."
            )


def _digests(state: FolderState) -> dict[str, str]:
    return {name: value for name, (_, value) in state.settings.items()}


def _same_json(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether a filter would see the same metadata. Python alone takes True for 1."""
    return first == second and (repr(first) == repr(second) or digest(first) == digest(second))
