import json
import shutil

import huggingface_hub
import numpy as np
import pytest

import nanochain as nc
from nanochain.models import local_embedder


@pytest.fixture(scope="module")
def embedder():
    return nc.LocalEmbedder()


@pytest.fixture
def folder(embedder, tmp_path):
    weights = embedder._model.weights
    shutil.copy(weights, tmp_path / "model.onnx")
    shutil.copy(weights.parents[1] / "tokenizer.json", tmp_path)
    return tmp_path


def test_like_meanings_are_near(embedder):
    cat, kitten, tax = vectors = embedder.embed(["a cat", "a kitten", "income tax"])
    assert (vectors.shape, vectors.dtype) == ((3, 384), np.float32)
    assert cat @ cat == pytest.approx(1, abs=1e-5)
    assert cat @ kitten > 0.6 > 0.3 > cat @ tax


def test_blanks_and_empty_lists(embedder):
    assert (embedder.embed([]).shape, embedder.embed([]).dtype) == ((0, 384), np.float32)
    vectors = embedder.embed(["", "a\x00\ud83d", " \n"])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([0, 1, 0], abs=1e-5)


def test_a_vector_does_not_depend_on_its_batch(embedder):
    assert (embedder.embed(["a cat"])[0] == embedder.embed(["long " * 99, "a cat"])[1]).all()


def test_the_end_of_a_long_text_counts(embedder):
    opening = "The meeting went on. " * 60
    pets, money, query = embedder.embed([opening + "Cats purr. " * 40, opening + "Tax is due. " * 40, "kitten"])
    assert pets @ query > money @ query + 0.03


def test_one_model_serves_the_process(embedder):
    assert nc.LocalEmbedder()._model is embedder._model


def test_familiarity(embedder):
    assert [embedder.familiarity(text) for text in ("cat", "café 1", "猫が好き", "ab да")] == [1, 1, 0, 0.5]


def test_a_model_in_a_folder_is_named_by_its_weights(embedder, folder):
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 128}))
    local = nc.LocalEmbedder(folder)
    assert (local.embed(["cat"]) == embedder.embed(["cat"])).all()
    assert local.max_tokens == 128
    assert local.name.startswith("onnx-")
    assert folder.name in repr(local)
    first_token = nc.LocalEmbedder(folder, pooling="cls")
    assert first_token.name != local.name
    assert (first_token.embed(["cat"]) != local.embed(["cat"])).any()


def test_a_broken_folder_gives_a_clear_error(folder):
    (folder / "model.onnx").write_text("cut short")
    with pytest.raises(nc.ModelError, match="fetch them again"):
        nc.LocalEmbedder(folder).embed(["cat"])
    (folder / "model.onnx").unlink()
    with pytest.raises(nc.ModelError, match=r"needs tokenizer\.json"):
        nc.LocalEmbedder(folder).embed(["cat"])


def test_no_network_on_first_use_gives_a_clear_error(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(nc.ModelError, match=r"'nobody/nothing'.*needed only once"):
        nc.LocalEmbedder("nobody/nothing").embed(["cat"])
    assert "nobody/nothing" not in local_embedder._models


def test_bad_arguments(embedder):
    with pytest.raises(nc.InputError, match=r"\[text\]"):
        embedder.embed("cat")
    with pytest.raises(nc.InputError, match="pooling"):
        nc.LocalEmbedder(pooling="max")
