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
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from nanochain._core.files import cache_folder, write_atomically
from nanochain._core.progress import progress
from nanochain._core.secrets import Secrets, secrets_in_text
from nanochain.errors import InputError, StoreError, ToolError
from nanochain.loading.folders import DistinctPaths, FoundFiles, checked_path, walk
from nanochain.loading.formats import MAX_FILE_BYTES, check_size, file_type, is_supported, why_unsupported
from nanochain.loading.options import ReadOptions
from nanochain.loading.reading import MAX_ABRIDGED_TABLE_BYTES, FileResult, read_data

if TYPE_CHECKING:
    from nanochain._core.http import Response

MAX_DOWNLOAD_BYTES = 100_000_000
DOWNLOAD_SECONDS = 120

_MIRROR_FORMAT = 1
_CONCURRENT_FETCHES = 16
_OBJECT_STORES = {"s3", "gcs", "memory"}
_LOCAL_URL = re.compile(r"(file|local)://", re.IGNORECASE)
# What file systems call the time of a file's last change, and of its last use.
_MODIFIED = ("LastModified", "last_modified", "mtime", "updated", "created")
_ACCESSED = ("time", "atime", "last_accessed_on")

# Servers give these types to files that they know nothing about.
_VAGUE_TYPES = {"", "text/plain", "application/octet-stream", "binary/octet-stream", "application/zip"}
_OFFICE = "application/vnd.openxmlformats-officedocument."
_KINDS = {
    "text/html": ".html",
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
    kind = _kind(response, options)
    if not is_supported(kind, options):
        raise InputError(why_unsupported(f"{source} ({response.media_type})", kind))
    charset = "" if options.encoding else response.charset or ""  # The user may know better than the server.
    return read_data(response.body, source, kind, options, charset)


def _kind(response: "Response", options: ReadOptions) -> str:
    """The reader to use: by the server's media type, or by the name in the URL if that type says little."""
    media_type = response.media_type
    name = unquote(urlsplit(response.url).path)
    if response.body.startswith(b"%PDF-"):
        return ".pdf"
    if media_type in _VAGUE_TYPES and is_supported(name, options):
        return file_type(name)
    kind = _KINDS.get(media_type) or mimetypes.guess_extension(media_type) or ""
    if is_supported(kind, options):
        return kind
    if is_supported(name, options):
        return file_type(name)
    if not media_type:
        return ".html"
    if media_type.startswith("text/") or media_type.endswith(("+json", "+xml")):
        return ".txt"
    return kind


def mirror_path(url: str) -> Path:
    """Where the mirror of an fsspec URL is. It has the name of the file or folder, and is the same for any password."""
    if _LOCAL_URL.match(url):
        return checked_path(_LOCAL_URL.sub("", url, count=1))
    address = re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url).rstrip("/")
    name = re.sub(r'[:*?"<>|]', "_", DistinctPaths.parts(address)[-1].rpartition("@")[2].strip(".") or "root")
    key = hashlib.sha256(address.encode(errors="replace")).hexdigest()[:24]
    return cache_folder().absolute() / "mirrors" / key / "files" / name


def update_mirror(url: str, options: ReadOptions) -> FoundFiles:
    """List an fsspec URL, and fetch those of its objects that the options select and that have changed.

    Raises:
        InputError: If the listing fails. The mirror is then as it was.
        StoreError: If the mirror cannot be written.
    """
    if _LOCAL_URL.match(url):
        return walk(mirror_path(url), options=options)
    from filelock import FileLock

    mirror = _Mirror(url)
    try:
        mirror.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(mirror.home / "lock"):
            return mirror.update(options)
    except OSError as error:
        raise StoreError(
            f"Cannot keep a copy of {_shown(url)}: {error.strerror}. Free space, or set NANOCHAIN_CACHE."
        ) from error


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
        self._manifest = self.home / "fetched.json"
        self._incoming = self.home / "incoming"
        self._objects: dict[Path, dict[str, Any]] = {}  # the listing, by where each object is mirrored
        self._fetched: dict[str, str] = {}  # the version of each object that the mirror holds, by its name

    def update(self, options: ReadOptions) -> FoundFiles:
        with self._driver_errors(f"Cannot list {_shown(self._url)}"):
            self._list()
        with suppress(FileNotFoundError, ValueError):
            manifest = json.loads(self._manifest.read_bytes())
            if manifest["format"] == _MIRROR_FORMAT:
                self._fetched = manifest["fetched"]
        problems = self._lay_out()
        try:
            self._fetch_all({self._source(path): path for path in self._objects if path.name == ".gitignore"})
            found = walk(self._root, options=options)
            problems |= self._fetch_all(found.supported)
        finally:
            write_atomically(self._manifest, json.dumps({"format": _MIRROR_FORMAT, "fetched": self._fetched}))
        if problems and not self._root.is_dir():
            raise InputError(*problems.values())
        for source, problem in problems.items():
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
            parts = paths.parts(name.lstrip("/").removeprefix(top))
            if sys.platform == "win32":
                parts = [part.replace(":", "_") for part in parts]  # "C:" would lead to another drive.
            if parts:
                self._objects[self._root / paths.add(parts)] = entry
            elif len(listing) == 1 and name.strip("/") == top:
                self._objects[self._root] = entry

    def _lay_out(self) -> dict[str, str]:
        """Remove what is gone, and give each new object an empty file. Returns why any could not have one."""
        needed = {*self._objects, *(folder for path in self._objects for folder in path.parents)}
        for path in sorted(self._root.parent.rglob("*"), reverse=True):  # A folder comes after what it holds.
            if not path.is_dir() and path not in self._objects:
                path.unlink()
            elif path.is_dir() and (path in self._objects or path not in needed):
                path.rmdir()
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir()
        if self._root not in self._objects:
            self._root.mkdir(parents=True, exist_ok=True)

        problems = {}
        fetched, self._fetched = self._fetched, {}
        for path in self._objects:
            source = self._source(path)
            try:
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch()
                elif source in fetched:
                    self._fetched[source] = fetched[source]
            except OSError as error:  # such as a name that is too long
                problems[source] = f"Cannot keep a copy of {source}: {error.strerror}."
        return problems

    def _fetch_all(self, files: dict[str, Path]) -> dict[str, str]:
        """Fetch those that have changed. Returns why any could not be fetched."""
        versions = {source: _version(self._objects[path]) for source, path in files.items() if path in self._objects}
        changed = [
            source for source, version in versions.items() if not version or self._fetched.get(source) != version
        ]
        problems: dict[str, str] = {}
        if not changed:
            return problems
        # Only the file systems that are built on asyncio are sure to be safe in threads.
        pool = ThreadPoolExecutor(_CONCURRENT_FETCHES if self._system.async_impl else 1)
        try:
            fetches = {source: pool.submit(self._fetch, files[source]) for source in changed}
            with progress("Fetching", len(fetches), "files") as advance:
                for source, fetch in fetches.items():
                    try:
                        fetch.result()
                    except InputError as error:
                        problems[source] = str(error)
                    advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
        return problems

    def _fetch(self, path: Path) -> None:
        entry, source = self._objects[path], self._source(path)
        limit = MAX_ABRIDGED_TABLE_BYTES if file_type(source) in (".csv", ".tsv") else MAX_FILE_BYTES
        check_size(source, entry.get("size") or 0, limit)
        part = self._incoming / os.urandom(8).hex()
        with self._driver_errors(f"Cannot fetch {source}"):
            self._system.get_file(entry["name"], str(part))
            modified = next(
                (entry[key] for key in _MODIFIED if isinstance(entry.get(key), datetime | int | float)), None
            )
            if modified is not None:
                seconds = modified.timestamp() if isinstance(modified, datetime) else modified
                os.utime(part, (seconds, seconds))
            part.replace(path)
        self._fetched[source] = _version(entry)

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
    """What changes whenever an object does, such as its ETag and time. Empty if the listing tells only its size."""
    stable = {key: value for key, value in entry.items() if key not in _ACCESSED}
    if stable.keys() <= {"name", "type", "size"}:
        return ""
    return hashlib.sha256(json.dumps(stable, sort_keys=True, default=str).encode()).hexdigest()[:24]
