"""The smallest complete `Store`: it keeps an index in two dicts, and searches by looking at every passage.

Copy it as the start of a store for your own database. `nanochain.Store` describes each method.
"""

import threading
from dataclasses import replace

import nanochain as nc
from nanochain.search.filters import matches
from nanochain.search.keywords import Statistics
from nanochain.search.stores.base import Candidate, PassageKey


class DictStore:
    """Each write swaps in a new dict of entries, so that readers need no lock."""

    def __init__(self):
        self.entries = {}
        self.folder_states = {}
        self.write_lock = threading.Lock()

    def count(self):
        return len(self.entries)

    def records(self, ids):
        entries = self.entries
        return {id: entries[id].record for id in ids if id in entries}

    def list_records(self, root=None, *, where=None, limit=None):
        records = [entry.record for entry in self.entries.values()]
        return [record for record in records if root in (None, record.root) and matches(where, record)][:limit]

    def write(self, entries):
        new = {entry.record.id: replace(entry, vectors=list(entry.vectors)) for entry in entries}
        with self.write_lock:
            self.entries = self.entries | new

    def delete(self, ids):
        with self.write_lock:
            gone = self.records(ids)
            self.entries = {id: entry for id, entry in self.entries.items() if id not in gone}
        return list(gone)

    def read(self, ranges):
        stored = {entry.record.revision: entry.passages for entry in self.entries.values()}
        found = []
        for revision, first, last in ranges:
            found.append([passage for passage in stored.get(revision, []) if first <= passage.number <= last])
        return found

    def statistics(self, terms):
        passages = [counts for *_, counts in self._passages()]
        average_length = sum(counts.total() for counts in passages) / max(len(passages), 1)
        frequencies = [sum(term in counts for counts in passages) for term in terms]
        return Statistics(self.count(), len(passages), average_length, frequencies)

    def candidates(self, query):
        nearest, matching = [], []
        for entry, key, vector, counts in self._passages(query.where):
            similarity = None
            if vector is not None and query.vector is not None:
                similarity = float(vector @ query.vector)
            held = tuple(counts[term] for term in query.terms)
            candidate = Candidate(entry.record.id, key.revision, key.number, similarity, counts.total(), held)
            if similarity is not None:
                nearest.append((similarity, candidate))
            if any(held):
                matching.append((sum(weight for term, weight in query.terms.items() if counts[term]), candidate))
        best = sorted(nearest, reverse=True)[: query.limit] + sorted(matching, reverse=True)[: query.limit]
        return list({candidate for _, candidate in best})

    def terms(self, revisions):
        stored = {entry.record.revision: entry.terms for entry in self.entries.values()}
        return {revision: stored[revision] for revision in revisions if revision in stored}

    def vectors(self, keys):
        stored = {key: vector for _, key, vector, _ in self._passages() if vector is not None}
        return {key: stored[key] for key in keys if key in stored}

    def pending(self, where=None, limit=None):
        return [key for _, key, vector, _ in self._passages(where) if vector is None][:limit]

    def add_vectors(self, vectors):
        for entry, key, vector, _ in self._passages():
            if vector is None and key in vectors:
                entry.vectors[key.number] = vectors[key]

    def folders(self):
        return dict(self.folder_states)

    def save_folder(self, root, state):
        if state is None:
            self.folder_states.pop(root, None)
        else:
            self.folder_states[root] = state

    def close(self):
        pass

    def _passages(self, where=None):
        """The entry, key, vector and term counts of each passage that passes the filter."""
        for entry in self.entries.values():
            if matches(where, entry.record):
                for number, counts in enumerate(entry.terms.counts()):
                    yield entry, PassageKey(entry.record.revision, number), entry.vectors[number], counts


if __name__ == "__main__":
    index = nc.vectorIndex(["Refunds take five days.", "Parking is free."], store=DictStore())
    print(index.search("When do I get my money back?", 1)[0].text)
