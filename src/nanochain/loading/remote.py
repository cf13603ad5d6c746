"""Files that are not on this machine: a web page by its URL, and a bucket or any other fsspec URL as a folder.

An fsspec URL is mirrored in the cache, and the mirror is read like any folder.
"""

import hashlib
import json
import mimetypes
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from nanochain._core.files import cache_folder, write_atomically
from nanochain._core.progress import progress
from nanochain._core.secrets import Secrets, secrets_in_text
from nanochain.errors import InputError, StoreError, ToolError
from nanochain.loading.folders import DistinctPaths, FoundFiles, safe_parts, walk
from nanochain.loading.formats import MAX_FILE_BYTES, check_size, file_type, is_supported, why_unsupported
from nanochain.loading.options import ReadOptions
from nanochain.loading.reading import MAX_ABRIDGED_TABLE_BYTES, FileResult, read_data

MAX_DOWNLOAD_BYTES = 100_000_000
DOWNLOAD_SECONDS = 120

_MIRROR_FORMAT = 1
_CONCURRENT_FETCHES = 16
_OBJECT_STORES = {"s3", "gcs", "memory"}
# What file systems call the time of a file's last change, and of its last use.
_MODIFIED = ("LastModified", "last_modified", "mtime", "updated", "created")
_ACCESSED = ("time", "atime", "last_accessed_on")

# Servers give these types to files that they know nothing about.
_VAGUE_TYPES = {"", "text/plain", "application/octet-stream", "binary/octet-stream", "application/zip"}
_OFFICE = "application/vnd.openxmlformats-officedocument."
_KINDS = {
    "": ".html",
    "application/xhtml+xml": ".html",
    "application/xml": ".xml",
    "text/markdown": ".md",
    _OFFICE + "wordprocessingml.document": ".docx",
    _OFFICE + "presentationml.presentation": ".pptx",
    _OFFICE + "spreadsheetml.sheet": ".xlsx",
}


def read_url(url: str, options: ReadOptions) -> FileResult:
    """Download and read one document. Its source is the URL, without any password or key in it.

    Raises:
        InputError: If the download fails, is too large, or is of a type that has no reader.
    """
    from nanochain._core.http import HttpRequest, fetch

    secrets = Secrets(secrets_in_text(url))
    source = _shown(url)
    request = HttpRequest(
        "GET", url, secrets=secrets, timeout=DOWNLOAD_SECONDS, max_bytes=MAX_DOWNLOAD_BYTES, same_host_only=False
    )
    try:
        response = fetch(request)
    except ToolError as error:
        raise InputError(f"Cannot read {source}. {error}") from None
    if response.status != 200:
        raise InputError(f"Cannot read {source}: the server answered {response.status} {response.reason}.")
    if response.cut:
        raise InputError(f"{source} is over the limit of {MAX_DOWNLOAD_BYTES // 10**6} MB. Download it, and read that.")
    kind = _kind(response.media_type, unquote(urlsplit(response.url).path), options)
    if response.body.startswith(b"%PDF-"):
        kind = ".pdf"
    if not is_supported(kind, options):
        raise InputError(why_unsupported(f"{source} ({response.media_type})", kind))
    charset = "" if options.encoding else response.charset or ""  # The user may know better than the server.
    return read_data(response.body, source, kind, options, charset)


def _kind(media_type: str, name: str, options: ReadOptions) -> str:
    """The reader to use: by the server's media type, or by the name in the URL if that type says little."""
    kind = _KINDS.get(media_type) or mimetypes.guess_extension(media_type) or ""
    if is_supported(name, options) and (media_type in _VAGUE_TYPES or not is_supported(kind, options)):
        return file_type(name)
    is_text = media_type.startswith("text/") or media_type.endswith(("+json", "+xml"))
    return ".txt" if is_text and not is_supported(kind, options) else kind


def mirror_path(url: str) -> Path:
    """Where the mirror of an fsspec URL is. It has the name of the file or folder, and is the same for any password."""
    address = re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url).rstrip("/")
    name = re.sub(r'[:*?"<>|]', "_", safe_parts(address)[-1].rpartition("@")[2].strip(".") or "root")
    key = hashlib.sha256(address.encode(errors="replace")).hexdigest()[:24]
    return cache_folder().absolute() / "mirrors" / key / "files" / name


def update_mirror(url: str, options: ReadOptions) -> FoundFiles:
    """List an fsspec URL, and fetch those of its objects that the options select and that have changed.

    Raises:
        InputError: If the listing fails. The mirror is then as it was.
        StoreError: If the mirror cannot be written.
    """
    from filelock import FileLock

    mirror = _Mirror(url)
    try:
        mirror.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(mirror.home / "lock"):
            return mirror.update(options)
    except OSError as error:
        problem = f"Cannot keep a copy of {_shown(url)}: {error.strerror}."
        raise StoreError(f"{problem} Free space, or set NANOCHAIN_CACHE.") from error


def _shown(url: str) -> str:
    return Secrets(secrets_in_text(url)).redact(re.sub(r"(?<=://)[^/?#]*@", "", url, count=1))


class _Mirror:
    """A local copy of an fsspec URL.

    Every object has a file, which stays empty until it is needed. So the rules that choose among a folder's files also
    choose what is fetched.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._root = mirror_path(url)
        self.home = self._root.parents[1]
        self._incoming = self.home / "incoming"
        self._objects: dict[Path, dict[str, Any]] = {}  # the listing, by where each object is mirrored
        self._fetched: dict[str, str] = {}  # the version of each object that the mirror holds, by its source
        self._problems: dict[str, str] = {}  # why an object is not in the mirror, by its source

    def update(self, options: ReadOptions) -> FoundFiles:
        with self._driver_errors(f"Cannot list {_shown(self._url)}"):
            self._list()
        manifest = self.home / "fetched.json"
        saved = {}
        with suppress(FileNotFoundError, ValueError):
            saved = json.loads(manifest.read_bytes())
        self._lay_out(saved["fetched"] if saved.get("format") == _MIRROR_FORMAT else {})
        try:
            self._fetch_changed(path for path in self._objects if path.name == ".gitignore")
            found = walk(self._root, options=options)
            self._fetch_changed(found.supported.values())
        finally:
            write_atomically(manifest, json.dumps({"format": _MIRROR_FORMAT, "fetched": self._fetched}))
        if self._problems and not self._root.is_dir():
            raise InputError(*self._problems.values())
        for source, problem in self._problems.items():
            found.supported.pop(source, None)
            found.unreadable[source] = problem
        return found

    def _list(self) -> None:
        from fsspec import url_to_fs  # type: ignore[import-untyped, unused-ignore]

        self._system, top = url_to_fs(self._url)
        self._system.invalidate_cache()
        listing = {entry["name"]: entry for entry in _objects_under(self._system, top) if entry["name"][-1] != "/"}
        top = top.strip("/")
        if not listing and not self._system.isdir(top or "/"):
            raise FileNotFoundError("there is no such file or folder")
        paths = DistinctPaths(ignore_case=sys.platform != "linux")
        folders = {str(folder) for name in listing for folder in PurePosixPath(name).parents}
        # The deepest come first, so that a folder keeps its name, on which globs and labels depend.
        for name, entry in sorted(listing.items(), key=lambda item: (-item[0].count("/"), item[0])):
            if name in folders and not entry.get("size"):  # Some programs mark a folder with an empty object.
                continue
            parts = safe_parts(name.lstrip("/").removeprefix(top))
            if sys.platform == "win32":
                parts = [part.replace(":", "_") for part in parts]  # "C:" would lead to another drive.
            if parts:
                self._objects[self._root / paths.add(parts)] = entry
            elif len(listing) == 1 and name.strip("/") == top:
                self._objects[self._root] = entry

    def _lay_out(self, fetched: dict[str, str]) -> None:
        """Remove what is gone, and give each new object an empty file."""
        folders = {folder for path in self._objects for folder in path.parents}
        for path in sorted(self._root.parent.rglob("*"), reverse=True):  # A folder comes after what it holds.
            if path.is_dir() and path not in folders:
                path.rmdir()
            elif not path.is_dir() and path not in self._objects:
                path.unlink()
        if self._root not in self._objects:
            self._root.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir()
        for path in self._objects:
            source = self._source(path)
            try:
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch()
                elif source in fetched:
                    self._fetched[source] = fetched[source]
            except OSError as error:  # such as a name that is too long
                self._problems[source] = f"Cannot keep a copy of {source}: {error.strerror}."

    def _fetch_changed(self, paths: Iterable[Path]) -> None:
        changed = [path for path in paths if self._fetched.get(self._source(path)) != _version(self._objects[path])]
        # Only the file systems that are built on asyncio are sure to be safe in threads.
        pool = ThreadPoolExecutor(_CONCURRENT_FETCHES if self._system.async_impl else 1)
        with pool, progress("Fetching", len(changed), "files") as advance:
            for _ in pool.map(self._fetch, changed):
                advance(1)

    def _fetch(self, path: Path) -> None:
        entry, source = self._objects[path], self._source(path)
        limit = MAX_ABRIDGED_TABLE_BYTES if file_type(source) in (".csv", ".tsv") else MAX_FILE_BYTES
        part = self._incoming / os.urandom(8).hex()
        try:
            check_size(source, entry.get("size") or 0, limit)
            with self._driver_errors(f"Cannot fetch {source}"):
                self._system.get_file(entry["name"], str(part))
                times = [time for time in map(entry.get, _MODIFIED) if isinstance(time, datetime | int | float)]
                if times:
                    seconds = times[0].timestamp() if isinstance(times[0], datetime) else times[0]
                    os.utime(part, (seconds, seconds))
                part.replace(path)
            self._fetched[source] = _version(entry)
        except InputError as error:
            self._problems[source] = str(error)

    def _source(self, path: Path) -> str:
        return path.name if path == self._root else path.relative_to(self._root).as_posix()

    @contextmanager
    def _driver_errors(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each file system has its own errors. Some show the whole URL.
            cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
            cause = Secrets(secrets_in_text(self._url)).redact(f"{type(error).__name__}: {cause}")
            advice = "" if isinstance(error, ImportError) else " Check the address and your credentials."
            raise InputError(f"{what} ({cause[:300]}).{advice}") from None


def _objects_under(system: Any, top: str) -> Iterator[dict[str, Any]]:
    """fsspec's own `find` omits a subfolder that fails, except on an object store, which lists all in one go."""
    protocols = [system.protocol] if isinstance(system.protocol, str) else system.protocol
    is_object_store = not _OBJECT_STORES.isdisjoint(protocols)
    for entry in system.find(top, detail=True).values() if is_object_store else system.ls(top, detail=True):
        if entry["type"] == "file":
            yield entry
        elif entry["type"] == "directory" and not is_object_store and entry["name"].strip("/") != top.strip("/"):
            yield from _objects_under(system, entry["name"])


def _version(entry: dict[str, Any]) -> str:
    """What changes whenever an object does, such as its ETag and time. If only its size is told, it is always new."""
    stable = {key: value for key, value in entry.items() if key not in _ACCESSED}
    if stable.keys() <= {"name", "type", "size"}:
        return os.urandom(8).hex()
    return hashlib.sha256(json.dumps(stable, sort_keys=True, default=str).encode()).hexdigest()[:24]
