"""The tests that every `Store` must pass, to run with pytest on your own."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.contract")  # So that a failure shows its values.

from nanochain.store_tests.contract import StoreContract  # noqa: E402

__all__ = ["StoreContract"]
