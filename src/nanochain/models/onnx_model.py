"""Running an ONNX embedding model: text to tokens, and tokens to one vector."""

import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import numpy as np

from nanochain._core.forks import ForkSafeLock, after_fork
from nanochain.errors import ModelError
from nanochain.models.embedder import Vectors, normalized
from nanochain.models.embedder_files import ModelFiles

# Each takes a row for each token. The result's length does not matter, as it is normalised.
_POOLERS: dict[str, Callable[[Vectors], Any]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens: np.average(tokens, axis=0, weights=np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens: tokens[-1],
}
_TOKEN_OUTPUTS = ("last_hidden_state", "token_embeddings")
_SENTENCE_OUTPUTS = ("sentence_embedding", "text_embeds")  # Not BERT's pooler_output, which is for classifiers.

_models: dict[str, "OnnxModel"] = {}
_loading = ForkSafeLock(fork_wait=0)


def shared_model(files: ModelFiles) -> "OnnxModel":
    """This process's one copy of the model, loaded on the first call."""
    with _loading:
        if files.location not in _models:
            _models[files.location] = OnnxModel(files)
        return _models[files.location]


class OnnxModel:
    """A tokenizer and a single-threaded inference session, both safe to share between threads.

    Args:
        files: The model's files.

    Attributes:
        distinctions: What sets its vectors apart from those of the same weights pooled in the usual way.
        calls: An item for each call that is running now.
    """

    def __init__(self, files: ModelFiles) -> None:
        self.calls: list[None] = []
        self._location = files.location
        self._settings = settings = files.settings
        self._session, self._tokenizer = _load(files)
        self._inputs = [node.name for node in self._session.get_inputs()]
        if not set(settings.pooling) <= _POOLERS.keys():
            raise self._refusal(f"asks for the pooling {' and '.join(settings.pooling)}, which is unknown")

        names = [node.name for node in self._session.get_outputs()]
        outputs = dict(zip(names, self._run(self.tokenize("a short passage"), names), strict=True))
        self._token_output = _find_output(outputs, _TOKEN_OUTPUTS, dimensions=2)
        self._sentence_output = _find_output(outputs, _SENTENCE_OUTPUTS, dimensions=1)
        if not self._sentence_output and not self._token_output:
            raise self._refusal(f"gives no embeddings, but only {', '.join(names)}")

        self.distinctions: list[str] = []
        if self._token_output and settings.pooling != ("mean",) and not settings.has_cls_flag:
            self.distinctions = list(settings.pooling)
        if self._token_output and self._sentence_output:
            pooled = normalized(_pool(outputs[self._token_output], settings.pooling))
            own = normalized(outputs[self._sentence_output])
            if pooled.shape == own.shape and np.allclose(pooled, own, atol=1e-3):
                self._sentence_output = ""  # The same, but pooling here can leave out a prompt.
            else:
                self.distinctions = [self._sentence_output]
        if settings.extra_layers and not self._sentence_output:
            raise self._refusal(f"needs the layers {', '.join(settings.extra_layers)}, which its ONNX graph lacks")

    def vocabulary(self) -> dict[str, int]:
        with self._call():
            return dict(self._tokenizer.get_vocab())

    def tokenize(self, text: str) -> list[int]:
        """The text's tokens. A literal "[SEP]" in it is ordinary text."""
        if self._settings.lower_case:
            text = text.lower()
        with self._call():
            return list(self._tokenizer.encode(text, encode_special_tokens=True).ids)

    def embed(self, ids: list[int], prompt: str, pooling: str | None) -> Vectors:
        """One vector, of any length, for tokens that start with the prompt's. `pooling` overrides the model's own."""
        skips_prompt = prompt and not self._settings.pools_prompt
        if self._sentence_output and not (pooling and self._token_output):
            if skips_prompt:
                raise self._refusal("must leave its prompt out of the pooling, which its ONNX graph cannot do")
            return self._run(ids, [self._sentence_output])[0]
        [tokens] = self._run(ids, [self._token_output])
        if skips_prompt:
            shared = takewhile(bool, map(operator.eq, self.tokenize(prompt.strip()), ids[:-1]))
            tokens = tokens[len(list(shared)) :]
        if pooling:
            return _pool(tokens, (pooling,))
        return _pool(tokens, self._settings.pooling)

    def token_vectors(self, ids: list[int]) -> Vectors | None:
        """A vector for each token, or None if the model's own vectors are not simply pooled from those."""
        if self._sentence_output:
            return None
        return self._run(ids, [self._token_output])[0]

    def _run(self, ids: list[int], outputs: list[str]) -> list[Vectors]:
        tokens = np.array([ids], dtype=np.int64)
        feed = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
            "position_ids": np.arange(len(ids), dtype=np.int64)[None],
        }
        unknown = [name for name in self._inputs if name not in feed]
        if unknown:
            raise self._refusal(f"needs inputs besides the text: {', '.join(unknown[:3])}")
        try:
            with self._call():
                results = self._session.run(outputs, {name: feed[name] for name in self._inputs})
        except Exception as error:  # onnxruntime's errors have no base class of their own.
            raise self._refusal(f"failed on a text of {len(ids)} tokens ({error})") from error
        return [result[0].astype(np.float32, copy=False) for result in results]

    @contextmanager
    def _call(self) -> Iterator[None]:
        self.calls.append(None)
        try:
            yield
        finally:
            self.calls.pop()

    def _refusal(self, problem: str) -> ModelError:
        return ModelError(
            f"The embedding model {self._location} {problem}. Export the whole model to ONNX again, "
            "or run it in an Embedder of your own."
        )


def _load(files: ModelFiles) -> tuple[Any, Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from tokenizers import Tokenizer

    graph, vocabulary, weights = files.graph, files.tokenizer, files.external_weights
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    onnxruntime.disable_telemetry_events()
    try:
        if weights:  # In the hub's cache they are links to another folder, which onnxruntime will not follow.
            buffers = [np.memmap(path, mode="c") for path in weights.values()]
            options.add_external_initializers_from_files_in_memory(list(weights), buffers, list(map(len, buffers)))
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        tokenizer = Tokenizer.from_file(str(vocabulary))
    except Exception as error:  # Neither library has an error class of its own to catch.
        raise ModelError(
            f"Cannot load the embedding model in {vocabulary.parent}: {error}. Delete its files and fetch them again."
        ) from error
    tokenizer.padding = tokenizer.truncation = None
    return session, tokenizer.compile()


def _find_output(outputs: dict[str, Vectors], usual_names: tuple[str, ...], dimensions: int) -> str:
    """The output with one of these names, or else the first if it has this many dimensions. Empty if neither."""
    for name in (*usual_names, next(iter(outputs))):
        if name in outputs and name != "logits" and outputs[name].ndim == dimensions:
            return name
    return ""


def _pool(tokens: Vectors, modes: tuple[str, ...]) -> Vectors:
    return np.concatenate([_POOLERS[mode](tokens) for mode in modes], dtype=np.float32)


def _forget_busy_models() -> None:
    """A call in another thread may have held one of the libraries' own locks, which a child could never take."""
    for location, model in list(_models.items()):
        if model.calls:
            _abandoned.append(_models.pop(location))


_abandoned: list[OnnxModel] = []  # Freeing them could wait on those locks too.
after_fork(_forget_busy_models)
