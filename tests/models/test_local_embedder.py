import json
import shutil

import huggingface_hub
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from tokenizers import Tokenizer, models, pre_tokenizers

import nanochain as nc
from nanochain.models.local_embedder import DEFAULT_NAME, ModelFiles


@pytest.fixture(scope="module")
def embedder():
    return nc.LocalEmbedder()


@pytest.fixture
def folder(tmp_path):
    files = ModelFiles(DEFAULT_NAME)
    shutil.copy(files.graph, tmp_path / "model.onnx")
    shutil.copy(files.tokenizer, tmp_path)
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
    assert embedder.familiarity("Bisikletlerin garantisi ne kadar sürüyor?") < 1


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
    with pytest.raises(nc.ModelError, match=r"needs onnx/model"):
        nc.LocalEmbedder(folder).embed(["cat"])


def test_no_network_on_first_use_gives_a_clear_error(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(nc.ModelError, match=r"'nobody/nothing'.*needed only once"):
        nc.LocalEmbedder("nobody/nothing").embed(["cat"])


def test_bad_arguments(embedder):
    with pytest.raises(nc.InputError, match=r"\[text\]"):
        embedder.embed("cat")
    with pytest.raises(nc.InputError, match="pooling"):
        nc.LocalEmbedder(pooling="median")


WORDS = ["[UNK]", "query", "passage", "red", "green", "blue"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype(np.float32)
PROMPTS = {"prompts": {"query": "query ", "document": "passage "}}
DENSE = [{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]


def tiny_model(folder, files=None, pools=False, table=TABLE, **saving):
    """A model whose vector for a token is its row of the table. If it `pools`, it also gives the rows' minimum."""
    outputs = "float[1, n, 4] last_hidden_state"
    body = "last_hidden_state = Gather(table, input_ids)"
    if pools:
        outputs += ", float[1, 4] sentence_embedding"
        body += " sentence_embedding = ReduceMin<axes=[1], keepdims=0>(last_hidden_state)"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> tiny (int64[1, n] input_ids) => ({outputs}) {{ {body} }}'
    )
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", **saving)
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return nc.LocalEmbedder(folder)


def rows(text):
    return TABLE[[WORDS.index(word) for word in text.split()]]


def unit(vector):
    return pytest.approx(vector / np.linalg.norm(vector), abs=1e-6)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, TABLE[3:].mean(axis=0)),
        ({"pooling_mode": "cls"}, TABLE[3]),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, TABLE[3]),
        ({"pooling_mode": "lasttoken"}, TABLE[5]),
        ({"pooling_mode_max_tokens": True}, TABLE[3:].max(axis=0)),
        ({"pooling_mode": "weightedmean"}, TABLE[3] + 2 * TABLE[4] + 3 * TABLE[5]),
        ({"pooling_mode": ["cls", "mean"]}, np.concatenate([TABLE[3], TABLE[3:].mean(axis=0)])),
    ],
)
def test_a_models_own_pooling_is_used(tmp_path, config, expected):
    assert tiny_model(tmp_path, {"1_Pooling/config.json": config}).embed(["red green blue"])[0] == unit(expected)


def test_prompts_come_from_the_model_or_the_caller(tmp_path):
    embedder = tiny_model(tmp_path, {"config_sentence_transformers.json": PROMPTS})
    assert embedder.embed(["red"])[0] == unit(rows("passage red").sum(axis=0))
    assert embedder.embed_query("red") == unit(rows("query red").sum(axis=0))
    assert embedder.count_tokens("red") == 2
    other = nc.LocalEmbedder(tmp_path, query_prompt="blue ", passage_prompt="")
    assert other.embed(["red"])[0] == unit(rows("red")[0])
    assert other.embed_query("red") == unit(rows("blue red").sum(axis=0))
    assert other.name != embedder.name


def test_a_prompt_can_be_left_out_of_the_pooling(tmp_path):
    files = {"config_sentence_transformers.json": PROMPTS, "1_Pooling/config.json": {"include_prompt": False}}
    assert tiny_model(tmp_path, files).embed_query("red green") == unit(rows("red green").sum(axis=0))


def test_a_graph_that_pools_by_itself_is_trusted(tmp_path):
    embedder = tiny_model(tmp_path, {"modules.json": DENSE}, pools=True)
    assert embedder.embed(["red green"])[0] == unit(rows("red green").min(axis=0))


@pytest.mark.parametrize(
    ("files", "cause"),
    [({"modules.json": DENSE}, "Dense"), ({"1_Pooling/config.json": {"pooling_mode": "x"}}, "pooling x")],
)
def test_a_model_that_cannot_be_run_as_it_asks_is_refused(tmp_path, files, cause):
    with pytest.raises(nc.ModelError, match=cause):
        tiny_model(tmp_path, files).embed(["red"])


def test_external_weights_are_read_through_links_and_tell_models_apart(tmp_path):
    saving = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 0}
    embedder = tiny_model(tmp_path / "one", **saving)
    weights = tmp_path / "one" / "model.onnx_data"
    weights.symlink_to(weights.rename(tmp_path / "blob"))  # as in the hub's cache
    assert embedder.embed(["red"])[0] == unit(TABLE[3])
    assert tiny_model(tmp_path / "two", table=-TABLE, **saving).name != embedder.name
