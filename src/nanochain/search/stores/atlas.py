"""MongoDB's vector search index, on Atlas and wherever else `mongot` runs."""

import time
from collections.abc import Callable

from pymongo.collection import Collection
from pymongo.errors import OperationFailure
from pymongo.operations import SearchIndexModel

from nanochain.errors import warn
from nanochain.search.stores.server import Json

WAIT_SECONDS = 300
POLL_SECONDS = 0.25
MOST_CANDIDATES = 10_000  # Atlas refuses more.
CANDIDATES_PER_RESULT = 20  # as MongoDB advises
_NO_SEARCH_PROCESS = {59, 115, 31082, 40324, 6047401}  # How servers of various versions say so.


class VectorSearchIndex:
    """Where it cannot serve, `stage` gives None and the store compares vectors exactly."""

    def __init__(self, passages: Collection[Json], name: str, num_candidates: int | None) -> None:
        self._passages = passages
        self._name = name
        self._num_candidates = num_candidates
        self._queryable = False
        self._usable = True

    def stage(self, vector: object, dimensions: int, limit: int, filter: Json) -> Json | None:
        if limit > MOST_CANDIDATES or not self.is_ready(dimensions):
            return None
        candidates = min(max(self._num_candidates or CANDIDATES_PER_RESULT * limit, limit), MOST_CANDIDATES)
        return self._stage(vector, limit, filter, numCandidates=candidates)

    def wait_for(self, key: str, vector: object, dimensions: int) -> None:
        """The index follows writes in order, a moment late. Return once it has this passage, or that is gone."""
        if self.is_ready(dimensions):
            probe = [self._stage(vector, 1, {"_id": {"$eq": key}}, exact=True), {"$project": {"_id": 1}}]
            self._wait(lambda: any(self._passages.aggregate(probe)) or not self._passages.find_one(key, ["_id"]))

    def _stage(self, vector: object, limit: int, filter: Json, **how: object) -> Json:
        search = {"index": self._name, "path": "embedding", "queryVector": vector, "limit": limit, **how}
        if filter:
            search["filter"] = filter
        return {"$vectorSearch": search}

    def is_ready(self, dimensions: int) -> bool:
        if self._usable and not self._queryable:
            try:
                if not self._status():
                    self._create(dimensions)
                self._wait(self._has_settled)
            except OperationFailure as error:
                self._usable = False
                if error.code not in _NO_SEARCH_PROCESS:
                    self._give_up(f"is not available ({(error.details or {}).get('errmsg', error.code)})")
        return self._usable

    def _create(self, dimensions: int) -> None:
        fields = [
            {"type": "vector", "path": "embedding", "numDimensions": dimensions, "similarity": "cosine"},
            {"type": "filter", "path": "tags"},
            {"type": "filter", "path": "_id"},
        ]
        try:
            self._passages.create_search_index(SearchIndexModel({"fields": fields}, self._name, "vectorSearch"))
        except OperationFailure:
            if not self._status():  # Otherwise another client has just made it.
                raise

    def _has_settled(self) -> bool:
        status = self._status()
        if status.get("status") == "FAILED":
            self._give_up("has failed to build")
        self._queryable = bool(status.get("queryable"))
        return self._queryable or not self._usable

    def _status(self) -> Json:
        return dict(next(self._passages.list_search_indexes(self._name), {}))

    def _wait(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        while not is_done():
            if time.monotonic() > deadline:
                self._give_up(f"is not up to date after {WAIT_SECONDS} seconds")
                return
            time.sleep(POLL_SECONDS)

    def _give_up(self, problem: str) -> None:
        self._usable = False
        warn(
            f"The vector search index {self._name!r} on {self._passages.full_name} {problem}. Nothing is lost, "
            "but search is slower. Check the index in Atlas, then open the store again."
        )
