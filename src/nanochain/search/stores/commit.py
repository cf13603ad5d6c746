"""One write to an index that is kept in segments: noting it, putting it in the log, and clearing away after it."""

import json
import time
from collections.abc import Callable, Sequence

from nanochain.errors import StoreError
from nanochain.search.stores.change_log import HELD_UP, ChangeLog, Note, Position, Ref, all_keys, blob_ref
from nanochain.search.stores.replica import Replica
from nanochain.search.stores.segments import Segment, StoredDocument, encode, rearranged

WRITE_SECONDS = 6 * 3600  # A writer gives up after this,
ABANDONED_SECONDS = 24 * 3600  # well before others, whose clocks may differ, take it for dead.


class Commit:
    """Call `note` before storing passages, then `apply`, and last `clear_away` or, after an error, `abandon`.

    Args:
        log: The index's log.
        replica: Its replica.
        drop_rows: Removes passages from the server, given their keys.
    """

    def __init__(self, log: ChangeLog, replica: Replica, drop_rows: Callable[[Sequence[str]], None]) -> None:
        self._log = log
        self._replica = replica
        self._drop_rows = drop_rows
        self._began = time.time()
        self._notes: dict[str, Note] = {}
        self._noted: set[Ref] = set()
        self._written: dict[Ref, Segment] = {}
        self._in_doubt = False

    def note(self, copies: Sequence[Ref], blobs: Sequence[Ref] = ()) -> None:
        """Record copies and blobs that this write is about to store or to replace."""
        copies = [ref for ref in copies if ref not in self._noted]
        blobs = [ref for ref in blobs if ref not in self._noted]
        self._notes |= self._log.add_notes(copies, blobs)
        self._noted.update(copies, blobs)

    def apply(self, ids: set[str], added: Sequence[StoredDocument]) -> list[str]:
        """Remove the documents with these ids and add others, in one step. Return the ids of those that existed."""
        while True:
            position, segments = self._replica.current().version
            removed = [each.documents[id] for each in segments.values() for id in each.documents.keys() & ids]
            if not removed and not added:
                return []
            if position is None:
                self._log.begin()
                continue
            kept, new = rearranged(segments, ids, added)
            refs, blobs = self._named(new)
            listing = json.dumps([*kept, *refs]).encode()
            manifest = blob_ref(listing)
            blobs[manifest] = listing

            replaced = [position.manifest, *(ref for ref in segments if ref not in kept)]
            self.note([document.ref() for document in removed], [*blobs, *replaced])
            self._log.add_blobs(blobs)
            self._written.update(zip(refs, new, strict=True))
            if self._append(position, manifest):
                return [document.id for document in removed]

    def clear_away(self) -> None:
        """Remove what this write, and any writer that has died, has noted and the index does not use."""
        notes = self._notes | self._log.notes_before(time.time() - ABANDONED_SECONDS)
        self._drop_unused(notes)
        self._log.drop_notes(notes)

    def abandon(self) -> None:
        """Remove what this write has left unused. Its notes stay, as the server may yet act on its last request."""
        if not self._in_doubt:  # If that request was the log's entry, nothing is safe to remove yet.
            self._drop_unused(self._notes)

    def _named(self, segments: list[Segment]) -> tuple[list[Ref], dict[Ref, bytes]]:
        """A name for each segment, and the blobs to store. Those of an earlier attempt serve again."""
        written = {segment.copies(): ref for ref, segment in self._written.items()}
        refs, blobs = [], {}
        for segment in segments:
            ref = written.get(segment.copies())
            if ref is None:
                blob = encode(segment)
                ref = blob_ref(blob)
                blobs[ref] = blob
            refs.append(ref)
        return refs, blobs

    def _append(self, end: Position, manifest: Ref) -> bool:
        if time.time() - self._began > WRITE_SECONDS:
            raise StoreError(HELD_UP)
        self._in_doubt = True
        is_appended = self._log.append(end, manifest)
        self._in_doubt = False
        return is_appended

    def _drop_unused(self, notes: dict[str, Note]) -> None:
        """Their writers have finished, so what is not in use now never will be."""
        if not notes:
            return
        snapshot = self._replica.current(self._written)
        position, segments = snapshot.version
        copies = {ref for note in notes.values() for ref in note.copies if ref.name not in snapshot.by_copy}
        blobs = {ref for note in notes.values() for ref in note.blobs if ref not in segments}
        if position is not None:
            blobs.discard(position.manifest)
        self._drop_rows(all_keys(copies))
        self._log.drop_blobs(blobs)
