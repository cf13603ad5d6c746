import pytest

from nanochain.testing import FakeModel


def test_the_fake_model_fails_on_extra_requests_and_unused_replies():
    with FakeModel("One.") as model:
        assert model.complete("?").text == "One."
    with pytest.raises(AssertionError, match="no reply for request 2"):
        model.complete("?")
    with pytest.raises(AssertionError, match="1 unused"), FakeModel(["One."]):
        pass
