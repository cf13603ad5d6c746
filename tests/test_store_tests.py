"""The contract fits a store that shares no code with the built-in ones, and catches one that is wrong."""

from dataclasses import replace

import pytest

from examples.dict_store import DictStore
from nanochain.search.filters import matches
from nanochain.store_tests import StoreContract


class TestDictStore(StoreContract):
    @pytest.fixture
    def store(self):
        return DictStore()


class IgnoresFilters(DictStore):
    def candidates(self, query):
        return super().candidates(replace(query, where=None))


class FiltersLast(DictStore):
    def candidates(self, query):
        found = super().candidates(replace(query, where=None))
        return [each for each in found if matches(query.where, self.entries[each.id].record)]


class SkipsKnownRevisions(DictStore):
    def write(self, entries):
        super().write([entry for entry in entries if not self.terms([entry.record.revision])])


@pytest.mark.parametrize(
    ("kind", "test"),
    [
        (IgnoresFilters, lambda contract, store: contract.test_filters(store)),
        (
            FiltersLast,
            lambda contract, store: contract.test_vectors_keywords_and_filters_each_reach_past_the_others(store),
        ),
        (
            SkipsKnownRevisions,
            lambda contract, store: contract.test_the_same_revision_can_get_a_new_record(store, store),
        ),
    ],
)
def test_a_faulty_store_fails(kind, test):
    with pytest.raises(AssertionError, match="assert"):
        test(StoreContract(), kind())
