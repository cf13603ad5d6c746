"""Embedded Chroma as an approximate vector index over a ledger, from which it can always be rebuilt.

Chroma rewrites its files in place, and damaged ones can crash the process. So it is used only under a file
lock, and only while a seal, written after each finished change, matches its files.
"""

import json
import os
import shutil
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from nanochain._core.files import write_atomically
from nanochain._core.progress import progress
from nanochain.errors import NanochainWarning
from nanochain.models.embedder import Vectors
from nanochain.search.stores.ledger import Keys, Ledger, State, as_vectors

EF_SEARCH = 400


@dataclass
class _Seal:
    ledger: str
    build: str  # A subfolder. Each rebuild takes a new one, since Chroma caches clients by path.
    last_piece: int = 0
    rows: int = 0
    checksums: dict[str, int] = field(default_factory=dict)


@dataclass
class _Session:
    client: Any
    collection: Any
    seal: _Seal


# One client for each folder: a second one in the same process would share the first one's stale state.
_sessions: dict[Path, _Session] = {}


class ChromaIndex:
    """Use it inside a read transaction of the ledger."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self._folder = folder
        self._ledger = ledger
        self._lock = FileLock(f"{folder}.lock")
        self._checksums: dict[tuple[Path, int, int], int] = {}
        self._given_up = False

    def nearest(self, state: State, vector: Vectors | None, count: int) -> Keys | None:
        """Bring Chroma up to date, then give the keys of the pieces nearest to the vector, if there is one.

        Some may be deleted pieces. None means that Chroma does not work here, even after a rebuild.
        """
        for rebuild in () if self._given_up else (False, True):
            try:
                with self._lock:
                    collection = self._ready(state, rebuild).collection
                    if vector is None:
                        return None
                    found = collection.query(query_embeddings=vector[None], n_results=count, include=[])
                    return np.array(found["ids"][0], dtype=np.int64)
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:  # A panic in Chroma's engine is not an Exception.
                problem = error
        if not self._given_up:
            self._given_up = True
            message = f"Chroma failed in {self._folder} ({problem}). Nothing is lost, but search is slower."
            warnings.warn(message, NanochainWarning, stacklevel=2)
        return None

    def close(self) -> None:
        with suppress(OSError), self._lock:
            self._disconnect()

    def _ready(self, state: State, rebuild: bool) -> _Session:
        seal = None if rebuild else self._trusted_seal(state)
        session = _sessions.get(self._folder)
        if not session or session.seal != seal:
            self._disconnect()
            if not seal:
                shutil.rmtree(self._folder, ignore_errors=True)
            seal = seal or _Seal(state.uid, os.urandom(8).hex())
            session = _sessions[self._folder] = self._connect(seal)
        if session.seal.last_piece < state.last_piece:
            (self._folder / "seal.json").unlink(missing_ok=True)
            self._catch_up(session, state)
            session.seal.checksums = dict(self._checksums_of(session.seal.build))
            write_atomically(self._folder / "seal.json", json.dumps(asdict(session.seal)))
        return session

    def _trusted_seal(self, state: State) -> _Seal | None:
        try:
            seal = _Seal(**json.loads((self._folder / "seal.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        if seal.last_piece > state.last_piece and seal.last_piece > self._ledger.latest_state().last_piece:
            return None  # The ledger was restored from a backup.
        mostly_live = seal.rows <= 2 * state.pieces
        intact = seal.checksums == dict(self._checksums_of(seal.build))
        return seal if seal.ledger == state.uid and mostly_live and intact else None

    def _checksums_of(self, build: str) -> Iterator[tuple[str, int]]:
        """Those of the graph's files. Damage to Chroma's own SQLite file raises an error instead."""
        known, self._checksums = self._checksums, {}
        for path in (self._folder / build).glob("*/*"):
            status = path.stat()
            stamp = (path, status.st_size, status.st_mtime_ns)
            self._checksums[stamp] = known[stamp] if stamp in known else _checksum(path)
            yield path.name, self._checksums[stamp]

    def _connect(self, seal: _Seal) -> _Session:
        import chromadb

        # Explicit, because Chroma fills whatever is unset from the environment and any .env file.
        settings = chromadb.config.Settings(
            _env_file=None,  # type: ignore[call-arg]
            anonymized_telemetry=False,
            chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
            chroma_otel_granularity=None,
        )
        client: Any = chromadb.PersistentClient(self._folder / seal.build, settings)
        try:
            collection = client.get_or_create_collection(
                "pieces",
                configuration={"hnsw": {"space": "ip", "ef_search": EF_SEARCH}},
                embedding_function=None,
            )
            if collection.count() != seal.rows:
                raise ValueError("it has lost rows")
        except BaseException:
            client.close()
            raise
        return _Session(client, collection, seal)

    def _catch_up(self, session: _Session, state: State) -> None:
        most, seal = session.client.get_max_batch_size(), session.seal
        total = min(state.pieces, state.last_piece - seal.last_piece)
        with progress("Building the vector index", total, "passages") as advance:
            for keys, vectors in self._ledger.pieces_after(seal.last_piece, "vector"):
                for start in range(0, len(keys), most):
                    ids = list(map(str, keys[start : start + most]))
                    session.collection.add(ids=ids, embeddings=as_vectors(vectors[start : start + most]))
                seal.rows += len(keys)
                advance(len(keys))
        seal.last_piece = state.last_piece

    def _disconnect(self) -> None:
        if session := _sessions.pop(self._folder, None):
            session.client.close()


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
