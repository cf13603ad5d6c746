"""A synced folder: what the index remembers of it, and how its files on disk correspond to stored records."""

import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from nanochain.errors import InputError, StoreError
from nanochain.loading.folders import is_remote, local_path
from nanochain.loading.formats import MAX_FILE_BYTES, is_table
from nanochain.loading.reading import MAX_ABRIDGED_TABLE_BYTES
from nanochain.search.stores.base import Record, Store

if TYPE_CHECKING:
    from nanochain.loading.originals import Original

STATE_VERSION = 2
WITNESSES = 32

# A file system's clock moves in ticks. A file can change twice within one tick, and keep the same times.
FINE_TICK_SECONDS = 0.02
COARSE_TICK_SECONDS = 2.0  # where times have no fraction of a second, as on FAT


class DiskFile:
    """A file as it is now.

    Attributes:
        stamp: Its size and times, which change whenever it does. Empty if it is too recent for that to hold.
    """

    def __init__(self, path: Path, status: os.stat_result, now: float) -> None:
        self.path = path
        self.size = status.st_size
        self.modified = status.st_mtime
        self.device = status.st_dev
        self._is_regular = stat.S_ISREG(status.st_mode)
        self.stamp = self._first_stamp = _stamp(status)
        for seconds in (status.st_mtime, status.st_ctime):
            if seconds.is_integer() and abs(now - seconds) < COARSE_TICK_SECONDS:
                self.stamp = ""

    @cached_property
    def hash(self) -> str:
        """A hash of its bytes, or a value that equals no hash if they cannot be read. The reader then says why."""
        limit = MAX_ABRIDGED_TABLE_BYTES if is_table(self.path.name) else MAX_FILE_BYTES
        if self._is_regular and self.size <= limit:
            with suppress(OSError), self.path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        return os.urandom(16).hex()

    def has_changed(self) -> bool:
        """Whether it has been edited or deleted since it was looked at."""
        try:
            return _stamp(self.path.stat()) != self._first_stamp
        except OSError:
            return True


def stat_files(paths: Mapping[str, Path]) -> tuple[dict[str, DiskFile], dict[str, str]]:
    """Look at each file. Return those that exist, and a message for each of the others."""
    files = {}
    problems = {}
    just_written = False
    for name, path in paths.items():
        try:
            status = path.stat()
        except OSError as error:
            problems[name] = f"Cannot read {name}: {error.strerror}."
            continue
        now = time.time()
        files[name] = DiskFile(path, status, now)
        if abs(now - status.st_ctime) < FINE_TICK_SECONDS or abs(now - status.st_mtime) < FINE_TICK_SECONDS:
            just_written = True
    if just_written:
        time.sleep(FINE_TICK_SECONDS)  # Read only after this tick, so that any later change gives a new stamp.
    return files, problems


def file_of(record: Record) -> str:
    """The path from its folder of the file that a synced document came from."""
    return record.file or path_in_folder(record)


def path_in_folder(record: Record) -> str:
    """A synced document's path from its folder, which goes on inside a zip file or a mail."""
    return record.id.removeprefix(f"{record.root}//")


def bytes_hash(record: Record) -> str:
    """The hash of the file that a document came from, without the count of its documents."""
    return record.file_hash.partition("/")[0]


def is_whole(records: list[Record]) -> bool:
    """Whether these are all the documents of one reading of a file."""
    if len({(record.file_hash, record.reader) for record in records}) != 1:
        return False
    return int(records[0].file_hash.partition("/")[2] or 1) == len(records)


def content_key(record: Record) -> tuple[str, str]:
    """The same for a document whose file was renamed or copied."""
    return record.file_hash, path_in_folder(record).removeprefix(file_of(record))


def with_parents(path: str) -> list[str]:
    """The folders on a path, and the path itself."""
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names) + 1)]


def original_of(record: Record) -> "Original | None":
    """The file that a document was synced from, or None if it was added as text. Nothing is read yet."""
    from nanochain.loading.originals import Original

    if not record.root:
        return None
    file = file_of(record)
    path = local_path(record.root)
    if path.name != file or os.path.isdir(path):  # noqa: PTH112 - Otherwise that one file was synced.
        path /= file
    member = path_in_folder(record).removeprefix(file).removeprefix("/")
    return Original(str(path), record.source, record.file_hash, member, **record.read_with or {})


@dataclass
class FolderState:
    """A folder's own record, which outlives its files.

    Attributes:
        metadata: What every file gets, or None if each has its own, from a function.
        paths: The paths by which it was synced. They differ from its root if they pass through a link.
        mounts: The mount points of the drives that held its files.
        without_text: For each file that gave no document, its stamp, its reader's version and the reason.
        notes: For each file, what its reader left out.
        moved_from: The folders that it replaces, until their documents have been dealt with.
        directory: The directory's device and inode numbers.
        witnesses: For some of the directory's entries, the inode number and the time at which that last changed.
        settings: For "metadata" and "options", when the latest sync that set them began, and their digest.
        is_relabelling: Whether some documents may lack the metadata that the latest function gave them.
        version: The format of this record.
    """

    metadata: dict[str, Any] | None = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)
    mounts: list[str] = field(default_factory=list)
    without_text: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    moved_from: list[str] = field(default_factory=list)
    directory: str = ""
    witnesses: dict[str, str] = field(default_factory=dict)
    settings: dict[str, list[Any]] = field(default_factory=dict)
    is_relabelling: bool = False
    version: int = STATE_VERSION

    def identify(self, root: str, files: Iterable[str]) -> None:
        """Record what `is_same_directory` needs, given the paths of the folder's files."""
        names = islice(dict.fromkeys(file.partition("/")[0] for file in files), WITNESSES)
        self.directory = directory_of(root)
        self.witnesses = {name: _witness(root, name) for name in names}

    def is_same_directory(self, root: str) -> bool:
        """Whether the directory that was last synced is now at `root`.

        Its inode number is no proof, since numbers are reused. But an entry's inode gets a new time of change, which
        no program can set, whenever it is copied, moved or linked to another directory. Renaming its parent keeps it.
        """
        return self.directory == directory_of(root) and any(
            witness and witness == _witness(root, name) for name, witness in self.witnesses.items()
        )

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
            elif PurePosixPath(mount).is_relative_to(root) and next(os.walk(mount), None) == (mount, [], []):  # Empty.
                name = PurePosixPath(mount).relative_to(root).as_posix()
                away[name] = f"The drive at {name} is not mounted. If it is gone for good, delete that empty folder."
                mounts.append(mount)
        self.mounts = sorted(mounts)
        return away


def load_state(store: Store, root: str) -> FolderState | None:
    """A folder's state, or None if it has not been synced."""
    saved = store.folder_state(root) if hasattr(store, "folder_state") else store.folders().get(root)
    if saved is None:
        return None
    if saved.get("version", 0) > STATE_VERSION:
        raise StoreError(f"The folder {root} was synced by a newer nanochain. Upgrade nanochain.")
    if saved:
        return FolderState(**deepcopy(saved) | {"version": STATE_VERSION})
    # Index format 1 kept no state.
    first, *others = [record.metadata for record in store.list_records(root)] or [{}]
    return FolderState(first if all(metadata == first for metadata in others) else None, paths=[root])


def save_state(store: Store, root: str, state: FolderState) -> None:
    """Replace a folder's state."""
    store.save_folder(root, asdict(state))


def lock_folder(store: Store, root: str) -> AbstractContextManager[object]:
    """Keep other syncs of the folder waiting, if the store can. Run none of the user's code meanwhile."""
    return store.lock_folder(root) if hasattr(store, "lock_folder") else nullcontext()


def states_mentioning(store: Store, text: str) -> dict[str, dict[str, Any]]:
    """The saved states, by root, that hold this string. Others may come with them."""
    return store.folders_mentioning(json.dumps(text)) if hasattr(store, "folders_mentioning") else store.folders()


def roots_named(store: Store, path: str | os.PathLike[str]) -> list[str]:
    """The folders that were synced from this path. It may be a link that has since been deleted or repointed."""
    given = given_path(path)
    linked = [root for root, state in states_mentioning(store, given).items() if given in state.get("paths", ())]
    return [root for root in dict.fromkeys([given, root_of(path), *linked]) if load_state(store, root)]


def list_folders(store: Store) -> list[Path | str]:
    """The synced folders, files and URLs, in order."""
    return sorted((_bucket(root) or Path(root) for root in store.folders()), key=Path)


def remove_folder(store: Store, path: str | os.PathLike[str]) -> int:
    """Remove a synced folder's documents and its metadata, and return how many documents there were."""
    roots = roots_named(store, path)
    if not roots:
        raise not_synced(path)
    return sum(forget(store, root) for root in roots)


def not_synced(path: str | os.PathLike[str]) -> InputError:
    """The error for a path that should name a synced folder."""
    return InputError(
        f"{given_path(path):.300} is not a synced folder of this index. index.folders() lists those that are."
    )


def forget(store: Store, root: str) -> int:
    """Remove the documents and the state that are stored under a root, and count the documents."""
    with lock_folder(store, root):
        removed = store.delete([record.id for record in store.list_records(root)])
        store.save_folder(root, None)
    return len(removed)


def root_of(path: str | os.PathLike[str]) -> str:
    """The name under which a folder is stored: its real path, with any bytes that are not Unicode escaped."""
    return _bucket(path) or _storable(Path(os.path.realpath(local_path(path))))


def given_path(path: str | os.PathLike[str]) -> str:
    """An absolute path that still passes through the same links."""
    return _bucket(path) or _storable(local_path(path).absolute())


def directory_of(root: str) -> str:
    """A directory's device and inode numbers. For a single file, those of its directory, and its name."""
    directory = _directory(root)
    try:
        status = directory.stat()
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}:{Path(root).relative_to(directory)}"


def is_gone(root: str) -> bool:
    """Whether a synced folder is known not to be at its path any more."""
    try:
        Path(root).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return "\\x" not in root and not _bucket(root)  # Neither escaped bytes nor a URL can be looked up.
    except OSError:  # It may only be out of reach.
        return False
    return root_of(root) != root  # A link has taken its place.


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


def _bucket(path: str | os.PathLike[str]) -> str:
    """An fsspec URL without its password, or "" for a local path. Unlike its mirror, it is the same on any machine."""
    if not is_remote(path) or re.match("(file|local)://", str(path), re.IGNORECASE):
        return ""
    scheme, _, rest = re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", str(path)).partition("://")
    return f"{scheme}://{rest.rstrip('/')}"


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _directory(root: str) -> Path:
    return Path(root) if os.path.isdir(root) else Path(root).parent  # noqa: PTH112 - Path.is_dir can raise.


def _witness(root: str, name: str) -> str:
    """Empty if the entry is gone, or if its file system's times are too coarse to prove anything."""
    with suppress(OSError):
        status = (_directory(root) / name).lstat()
        if not status.st_ctime.is_integer():
            return f"{status.st_ino} {status.st_ctime_ns}"
    return ""


def _storable(path: Path) -> str:
    return path.as_posix().encode(errors="backslashreplace").decode()
