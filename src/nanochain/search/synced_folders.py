"""What an index remembers of each synced folder, and how it tells a moved folder from an unmounted one."""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from nanochain.errors import InputError, StoreError, warn
from nanochain.loading.folders import checked_path
from nanochain.search.stores.base import Record, Store
from nanochain.search.synced_files import DiskFile
from nanochain.search.synced_records import file_of

STATE_VERSION = 1


@dataclass
class FolderState:
    """A folder's own record, which outlives its files.

    Attributes:
        metadata: What every file gets, or None if each has its own, from a function.
        paths: The paths by which it was synced. They differ from its root if they pass through a link.
        mounts: The mount points of the drives that held its files.
        without_text: For each file that gave no document, its stamp, its reader's version and the reason.
        notes: For each file, what its reader left out.
        moved_from: The folders that it replaces, until their documents have been taken over.
        version: The format of this record.
    """

    metadata: dict[str, Any] | None = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)
    mounts: list[str] = field(default_factory=list)
    without_text: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    moved_from: list[str] = field(default_factory=list)
    version: int = STATE_VERSION

    @classmethod
    def load(cls, root: str, saved: Mapping[str, Any], records: Iterable[Record]) -> "FolderState":
        """Read a saved state. One from index format 1 is empty, and is worked out from the folder's records."""
        if saved.get("version", 0) > STATE_VERSION:
            raise StoreError(f"The folder {root} was synced by a newer nanochain. Upgrade nanochain.")
        if saved:
            return cls(**deepcopy(dict(saved)))
        each = [record.metadata for record in records] or [{}]
        if all(metadata == each[0] for metadata in each):
            return cls(each[0])
        return cls(None)

    def save(self, store: Store, root: str) -> None:
        store.save_folder(root, asdict(self))

    def unmounted(self) -> list[str]:
        """The mount points that have no drive now."""
        return [mount for mount in self.mounts if not os.path.ismount(mount)]

    def check_mounts(self, root: str, files: Mapping[str, DiskFile]) -> dict[str, str]:
        """Update `mounts`. An unmounted drive leaves an empty folder behind, whose files must not count as deleted.

        Returns:
            A message for each subfolder whose drive is away.

        Raises:
            InputError: If the whole folder's drive is away.
        """
        one_on_each_drive = {file.device: file.path for file in files.values()}
        mounts = mount_points([Path(root), *one_on_each_drive.values()])
        away = {}
        for mount in self.unmounted():
            if PurePosixPath(root).is_relative_to(mount):
                if not files:
                    raise InputError(
                        f"Cannot sync {root}: the drive at {mount} is not mounted. Mount it or, to drop the folder "
                        "from the index, use remove_folder."
                    )
            elif PurePosixPath(mount).is_relative_to(root) and _is_empty_folder(mount):
                name = PurePosixPath(mount).relative_to(root).as_posix()
                away[name] = f"The drive at {name} is not mounted. If it is gone for good, delete that empty folder."
                mounts.append(mount)
        self.mounts = sorted(mounts)
        return away


def root_of(path: str | Path) -> str:
    """The name under which a folder is stored: its real path, with any bytes that are not Unicode escaped."""
    return _storable(Path(os.path.realpath(path)))


def given_path(path: Path) -> str:
    """An absolute path that still passes through the same links."""
    return _storable(path.absolute())


def mount_points(paths: Iterable[Path]) -> list[str]:
    """The mount points of the drives that hold these files, other than the system's own."""
    mounts = set()
    for path in paths:
        folder = Path(os.path.realpath(path))
        while folder != folder.parent and not os.path.ismount(folder):
            folder = folder.parent
        if folder != Path("/"):
            mounts.add(_storable(folder))
    return sorted(mounts)


def list_folders(store: Store) -> list[Path]:
    """The synced folders and files, in order."""
    return sorted(Path(root) for root in store.folders())


def remove_folder(store: Store, path: str | os.PathLike[str]) -> int:
    """Remove a synced folder's documents and its metadata, and return how many documents there were."""
    folder = checked_path(path)
    saved = store.folders()
    given = given_path(folder)
    # The path may be a link that has since been deleted or repointed.
    roots = [
        root for root, state in saved.items() if root in (root_of(folder), given) or given in state.get("paths", ())
    ]
    if not roots:
        raise InputError(f"{given:.300} is not a synced folder of this index. index.folders() lists those that are.")
    return sum(forget(store, root) for root in roots)


def forget(store: Store, root: str) -> int:
    """Remove the documents and the state that are stored under a root, and count the documents."""
    removed = store.delete([record.id for record in store.list_records(root)])
    store.save_folder(root, None)
    return len(removed)


def inherit(
    store: Store,
    saved: Mapping[str, Mapping[str, Any]],
    path: Path,
    state: FolderState,
    files: Mapping[str, DiskFile],
    metadata: object,
) -> None:
    """Find the folders that `path` has replaced, and note them and their metadata in its `state`.

    Args:
        store: The index's store.
        saved: The saved state of every folder, by root.
        path: A path that is synced for the first time, or that now leads to another folder.
        state: The state of the folder that it leads to.
        files: That folder's files.
        metadata: What was passed to `sync`.
    """
    root = root_of(path)
    for old_root, old_saved in saved.items():
        old_paths = old_saved.get("paths", [])
        repointed = [old_path for old_path in old_paths if root_of(old_path) == root]
        if old_root == root or not (repointed or _is_gone(old_root)):
            continue
        records = store.list_records(old_root)
        old = FolderState.load(old_root, old_saved, records)
        if any(root_of(old_path) == old_root for old_path in old_paths) and not _is_gone(old_root):
            # It was also synced under a name that still leads to it, so it stays.
            old.paths = [old_path for old_path in old_paths if old_path not in repointed]
            old.save(store, old_root)
        elif repointed or (root not in saved and _has_moved(old, records, files, metadata)):
            state.moved_from.append(old_root)
            state.notes = old.notes | state.notes
            state.paths += [old_path for old_path in repointed if old_path != given_path(path)]
        else:
            continue
        if root not in saved:
            state.metadata = old.metadata
            if not repointed:
                return  # One folder cannot have come from two places.


def _is_gone(root: str) -> bool:
    try:
        Path(root).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return "\\x" not in root  # A name with escaped bytes cannot be looked up.
    except OSError:  # It may only be out of reach.
        return False
    return root_of(root) != root  # A link has taken its place.


def _has_moved(old: FolderState, records: list[Record], files: Mapping[str, DiskFile], metadata: object) -> bool:
    """Whether a folder that is gone had these files."""
    # Renaming a folder keeps its files' stamps. Copying it, as a move to another drive does, gives new ones.
    stamps = {name: file.stamp for name, file in files.items() if file.stamp}
    renamed = any(stamps.get(file_of(record)) == record.file_stamp for record in records)
    if not renamed and not _mostly_match(records, files):
        return False
    # A copy with other metadata may be another customer's copy of the same files.
    same_metadata = metadata is None or metadata == old.metadata or (callable(metadata) and old.metadata is None)
    if not old.unmounted() and (renamed or same_metadata):
        return True
    warn(
        f"The index also has these files from {records[0].root}, which is not there now. If that folder has moved "
        "here, drop it with remove_folder."
    )
    return False


def _mostly_match(records: list[Record], files: Mapping[str, DiskFile]) -> bool:
    """Whether most files are on both sides, by path or by content, and at least half of those are unedited."""
    old_hashes = {file_of(record): record.file_hash.partition("/")[0] for record in records}
    if 2 * len(old_hashes) < len(files):
        return False
    new_hashes = {file.hash for file in files.values()}
    unedited = {name for name, file_hash in old_hashes.items() if file_hash in new_hashes}
    shared = len(unedited | (old_hashes.keys() & files.keys()))
    return 2 * shared > len(old_hashes) and 2 * shared >= len(files) and 2 * len(unedited) >= shared


def _is_empty_folder(path: str) -> bool:
    """Whether this is a folder with nothing in it, as a mount point is without its drive."""
    try:
        return not any(Path(path).iterdir())
    except OSError:
        return False


def _storable(path: Path) -> str:
    return path.as_posix().encode(errors="backslashreplace").decode()
