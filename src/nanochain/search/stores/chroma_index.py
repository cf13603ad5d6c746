"""Embedded Chroma as an approximate vector index over the SQLite file, from which it can always be rebuilt.

Chroma rewrites its files in place, and damaged ones can crash the process. So it is used only under a file
lock, and only while a manifest, written after each finished change, matches its files.
"""

import json
import os
import shutil
import zlib
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from nanochain._core.files import write_atomically
from nanochain._core.forks import ForkSafeLock
from nanochain._core.progress import progress
from nanochain._core.sqlite import Database
from nanochain.errors import warn
from nanochain.models.embedder import Vectors
from nanochain.search.stores.sqlite import State, read_state, schema_for, vectors_after

EF_SEARCH = 400
MANIFEST = "manifest.json"


@dataclass
class _Manifest:
    uid: str  # of the SQLite file
    build: str  # A subfolder. Each rebuild takes a new one, since Chroma caches clients by path.
    last_vector: int = 0
    rows: int = 0
    checksums: dict[str, int] = field(default_factory=dict)


class _Session(NamedTuple):
    client: Any
    collection: Any
    manifest: _Manifest


class _Engine(ForkSafeLock):
    """Chroma in this process. Its threads do not survive a fork, after which any call to it would hang."""

    def __init__(self) -> None:
        super().__init__()
        # One client for each folder: a second one would share the first one's stale state.
        self.sessions: dict[Path, _Session] = {}
        self.started = False
        self.usable = True

    def after_fork(self) -> None:
        self.usable = not self.started


_engine = _Engine()


class ChromaIndex:
    """Use it inside a read transaction of the database.

    Args:
        folder: Where Chroma's files are.
        database: The SQLite file whose vectors it indexes.
    """

    def __init__(self, folder: Path, database: Database) -> None:
        self._folder = folder
        self._database = database
        self._failed = False

    def close(self) -> None:
        if _engine.usable:
            with suppress(OSError), _engine, FileLock(f"{self._folder}.lock"):
                self._disconnect()

    def search(self, state: State, vector: Vectors | None = None, count: int = 0) -> list[int]:
        """Add the vectors that Chroma lacks, and return the keys of the passages nearest to `vector`, if it is given.

        Some of those may be deleted. After a failure it rebuilds and tries once more, and then finds nothing.
        """
        if self._failed or not _engine.usable:
            return []
        for rebuild in (False, True):
            try:
                with _engine, FileLock(f"{self._folder}.lock"):
                    collection = self._session(state, rebuild).collection
                    if vector is None:
                        return []
                    return list(map(int, collection.query(vector[None], n_results=count, include=[])["ids"][0]))
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:  # A panic in Chroma's engine is not an Exception.
                problem = error
        self._failed = True
        warn(f"Chroma failed in {self._folder} ({problem}). Nothing is lost, but search is slower.")
        return []

    def _session(self, state: State, rebuild: bool) -> _Session:
        manifest = self._valid_manifest(state) if not rebuild else None
        session = _engine.sessions.get(self._folder)
        if session is None or session.manifest != manifest:
            self._disconnect()
            if manifest is None:
                shutil.rmtree(self._folder, ignore_errors=True)
                manifest = _Manifest(state.uid, os.urandom(8).hex())
            session = _engine.sessions[self._folder] = self._connect(manifest)
        if session.manifest.last_vector < state.last_vector:
            (self._folder / MANIFEST).unlink(missing_ok=True)
            self._catch_up(session, state)
            session.manifest.checksums = self._checksums_of(session.manifest.build)
            write_atomically(self._folder / MANIFEST, json.dumps(asdict(session.manifest)))
        return session

    def _valid_manifest(self, state: State) -> _Manifest | None:
        try:
            manifest = _Manifest(**json.loads((self._folder / MANIFEST).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        if manifest.last_vector > state.last_vector and manifest.last_vector > self._latest(state).last_vector:
            return None  # The SQLite file was restored from a backup.
        if manifest.uid != state.uid or manifest.rows > 2 * state.passages:
            return None
        if manifest.checksums != self._checksums_of(manifest.build):
            return None
        return manifest

    def _latest(self, state: State) -> State:
        """The state now, which may be newer than the one that the open transaction sees."""
        database = Database(self._database.path, schema_for(state.embedder))
        with closing(database), database.transaction() as connection:
            return read_state(connection)

    def _checksums_of(self, build: str) -> dict[str, int]:
        """Those of the graph's files. Damage to Chroma's own SQLite file raises an error instead."""
        files = {path: path.stat() for path in (self._folder / build).glob("*/*")}
        return {path.name: _checksum(path, status.st_size, status.st_mtime_ns) for path, status in files.items()}

    def _connect(self, manifest: _Manifest) -> _Session:
        import chromadb

        # Explicit, because Chroma fills whatever is unset from the environment and any .env file.
        settings = chromadb.config.Settings(
            _env_file=None,  # type: ignore[call-arg]
            anonymized_telemetry=False,
            chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
            chroma_otel_granularity=None,
        )
        _engine.started = True
        client: Any = chromadb.PersistentClient(self._folder / manifest.build, settings)
        try:
            collection = client.get_or_create_collection(
                "passages",
                configuration={"hnsw": {"space": "ip", "ef_search": EF_SEARCH}},
                embedding_function=None,
            )
            if collection.count() != manifest.rows:
                raise ValueError("it has lost rows")
        except BaseException:
            client.close()
            raise
        return _Session(client, collection, manifest)

    def _catch_up(self, session: _Session, state: State) -> None:
        manifest = session.manifest
        most = session.client.get_max_batch_size()
        total = min(state.passages, state.last_vector - manifest.last_vector)
        with progress("Building the vector index", total, "passages") as advance:
            for passages, vectors in vectors_after(self._database, manifest.last_vector, state.dimensions):
                for start in range(0, len(passages), most):
                    ids = list(map(str, passages[start : start + most]))
                    session.collection.add(ids=ids, embeddings=vectors[start : start + most])
                manifest.rows += len(passages)
                advance(len(passages))
        manifest.last_vector = state.last_vector

    def _disconnect(self) -> None:
        session = _engine.sessions.pop(self._folder, None)
        if session is not None:
            session.client.close()


@lru_cache
def _checksum(path: Path, *stamp: int) -> int:
    """A file is read again only once its stamp has changed."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
