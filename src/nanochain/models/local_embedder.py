"""Embeddings from an ONNX model that runs on this machine."""

import hashlib
import json
import os
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nanochain._core.progress import someone_is_watching
from nanochain.errors import InputError, ModelError
from nanochain.models.embedder import Embedder, Vectors, normalized
from nanochain.text.cleaning import clean_text

DEFAULT_NAME = "Xenova/all-MiniLM-L6-v2"
DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
DEFAULT_MAX_TOKENS = 256  # What MiniLM was trained on; its files claim 512.
WEIGHT_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
# An English vocabulary holds a few hundred characters of other scripts; a model that reads one holds more.
TOKENS_OF_A_KNOWN_SCRIPT = 1000
MAX_THREADS = 16

_models: dict[str, "_Model"] = {}
_loading = threading.Lock()


class LocalEmbedder(Embedder):
    """The default MiniLM, or any ONNX embedding model on the Hugging Face hub or in a folder.

    The model loads on first use, once per process. `pooling` is needed only for a model that wants its first
    token ("cls") and does not say so in a `1_Pooling/config.json`.
    """

    batch_size = 256

    def __init__(
        self, name: str | os.PathLike[str] = DEFAULT_NAME, *, pooling: Literal["mean", "cls"] | None = None
    ) -> None:
        if pooling not in (None, "mean", "cls"):
            raise InputError(f"pooling must be 'mean' or 'cls', not {pooling!r}.")
        folder = Path(name).expanduser()
        self._in_folder = name != DEFAULT_NAME and folder.is_dir()
        self._location = str(folder.resolve()) if self._in_folder else os.fspath(name)
        self._pooling = pooling

    def __repr__(self) -> str:
        return f"LocalEmbedder({self._location!r})"

    @cached_property
    def name(self) -> str:
        """The hub name or, for a folder, a hash of the weights, which stays the same if the folder moves."""
        name = self._location
        if self._in_folder:
            with self._model.weights.open("rb") as file:
                name = f"onnx-{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
        return f"{name} ({self._pooling})" if self._pooling else name

    @property
    def max_tokens(self) -> int:
        return DEFAULT_MAX_TOKENS if self._location == DEFAULT_NAME else self._model.max_tokens

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit vector for each text, and zeros for a blank. A long text is read whole, in windows."""
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise InputError("embed takes a list of strings. For one text, pass [text].")
        model = self._model
        pooling = self._pooling or model.pooling
        vectors = np.zeros((len(texts), model.dimensions), dtype=np.float32)

        def fill(row: int, text: str) -> None:
            vectors[row] = model.embed(text, pooling)

        # One text per run needs no padding, and keeps int8 results independent of the rest of the batch.
        if len(texts) == 1:
            fill(0, texts[0])
        else:
            with ThreadPoolExecutor(min(_cores(), MAX_THREADS)) as pool:
                list(pool.map(fill, range(len(texts)), texts))
        return vectors

    def count_tokens(self, text: str) -> int:
        return len(self._model.tokenizer.encode(text))

    def familiarity(self, text: str) -> float:
        """The share of the text's letters that are in a script that the model knows."""
        letters = [] if text.isascii() else [letter for letter in text if letter.isalpha()]
        if not letters:
            return 1.0
        return sum(_script(letter) in self._model.scripts for letter in letters) / len(letters)

    @property
    def _model(self) -> "_Model":
        with _loading:
            if self._location not in _models:
                _models[self._location] = _Model(self._location, self._in_folder)
            return _models[self._location]


class _Model:
    """A tokenizer and a single-threaded inference session, both safe to share between threads."""

    def __init__(self, location: str, in_folder: bool) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        def find(file: str) -> Path | None:
            if not in_folder:
                return _from_hub(location, file)
            return path if (path := Path(location, file)).is_file() else None

        def settings(file: str) -> dict[str, Any]:
            path = None if location == DEFAULT_NAME else find(file)
            return json.loads(path.read_bytes()) if path else {}

        weights = next(filter(None, map(find, WEIGHT_FILES)), None)
        if not weights or not (vocabulary := find("tokenizer.json")):
            raise ModelError(
                f"{location} is not an ONNX embedding model: it needs tokenizer.json and one of "
                f"{', '.join(WEIGHT_FILES)}."
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        onnxruntime.disable_telemetry_events()
        try:
            self.session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
            tokenizer = Tokenizer.from_file(str(vocabulary))
        except Exception as error:  # Neither library has an error class of its own to catch.
            raise ModelError(
                f"Cannot load the embedding model in {vocabulary.parent}: {error}. "
                "Delete its files and fetch them again."
            ) from error
        tokenizer.padding = tokenizer.truncation = None
        self.tokenizer = tokenizer.compile()
        self.weights = weights
        self.inputs = [node.name for node in self.session.get_inputs()]
        self.pooling = "cls" if settings("1_Pooling/config.json").get("pooling_mode_cls_token") else "mean"
        self.max_tokens: int = settings("sentence_bert_config.json").get("max_seq_length") or min(
            settings("tokenizer_config.json").get("model_max_length", DEFAULT_MAX_TOKENS), 512
        )
        self.dimensions = len(self._run(self.tokenizer.encode("a").ids, "mean"))

    @cached_property
    def scripts(self) -> set[str]:
        tokens = Counter(_script(token[-1]) for token in self.tokenizer.get_vocab() if token[-1:].isalpha())
        if any(script == "LATIN" for script in tokens) and "Ġthe" in self.tokenizer.get_vocab():
            return {"LATIN"}  # A byte-level vocabulary spells every script in Latin letters.
        return {script for script, count in tokens.items() if count >= TOKENS_OF_A_KNOWN_SCRIPT}

    def embed(self, text: str, pooling: str) -> Vectors:
        if not (text := clean_text(text)).strip():
            return np.zeros(self.dimensions, dtype=np.float32)
        ids = self.tokenizer.encode(text, encode_special_tokens=True).ids
        if len(ids) <= self.max_tokens:
            return normalized(self._run(ids, pooling))
        first, *body, last = ids
        room = self.max_tokens - 2
        windows = (body[start : start + room] for start in range(0, len(body), room))
        parts = [len(window) * self._run([first, *window, last], pooling) for window in windows]
        return normalized(np.sum(parts, axis=0))

    def _run(self, ids: list[int], pooling: str) -> Vectors:
        tokens = np.array([ids], dtype=np.int64)
        feed = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
            "position_ids": np.arange(len(ids), dtype=np.int64)[None],
        }
        output: Vectors = self.session.run(None, {name: feed[name] for name in self.inputs})[0][0]
        if output.ndim == 1:  # The model pools by itself.
            return output
        pooled: Vectors = output[0] if pooling == "cls" else output.mean(axis=0)
        return pooled


def _from_hub(name: str, file: str) -> Path | None:
    """The cached file, fetched first if need be, or None if the model has no such file."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    revision = DEFAULT_REVISION if name == DEFAULT_NAME else None
    try:
        if (cached := try_to_load_from_cache(name, file, revision=revision)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        from tqdm import tqdm

        bar: Any = partial(tqdm, disable=not someone_is_watching(), leave=False)
        return Path(hf_hub_download(name, file, revision=revision, tqdm_class=bar))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The hub client raises its own errors, its HTTP client's and the disk's.
        raise ModelError(
            f"Cannot fetch {file} of the embedding model {name!r} from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, which is needed only once, "
            "or pass LocalEmbedder a folder that holds the model."
        ) from error


def _script(letter: str) -> str:
    return unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "").partition(" ")[0]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
