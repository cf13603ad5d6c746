"""An ONNX embedding model: its files, in a folder or on the Hugging Face hub, its settings, and running it."""

import json
import operator
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from nanochain._core.forks import ForkSafeLock
from nanochain._core.progress import someone_is_watching
from nanochain.errors import ModelError
from nanochain.models.embedder import Vectors, normalized

DEFAULT_NAME = "Xenova/all-MiniLM-L6-v2"
DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
DEFAULT_MAX_TOKENS = 256  # What MiniLM was trained on; its files claim 512.
MOST_TOKENS = 512  # for a model that does not state what it was trained on
GRAPH_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")

# sentence-transformers wrote a flag for each pooling mode before it wrote their names. It joins them in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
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


@dataclass(frozen=True)
class Settings:
    """How a model is meant to be used, by the conventions of sentence-transformers.

    Attributes:
        max_tokens: The most tokens of one text that it reads.
        pooling: How its tokens' vectors become one. The results of several modes are joined end to end.
        has_cls_flag: Whether the older form of the settings asks for the first token alone. Indexes have always
            recorded such a model without naming its pooling.
        pools_prompt: Whether a prompt's tokens are pooled with the text's.
        query_prompt: What goes before a query.
        passage_prompt: What goes before a passage.
        lower_case: Whether text is put in lower case first.
        extra_layers: Layers after the pooling, such as "Dense", which the ONNX graph must then include.
    """

    max_tokens: int = DEFAULT_MAX_TOKENS
    pooling: tuple[str, ...] = ("mean",)
    has_cls_flag: bool = False
    pools_prompt: bool = True
    query_prompt: str = ""
    passage_prompt: str = ""
    lower_case: bool = False
    extra_layers: tuple[str, ...] = ()


class ModelFiles:
    """Finds one model's files, fetching each from the hub when it is first needed.

    Args:
        location: The model's name on the hub, or its folder.
        in_folder: Which of those it is.
    """

    def __init__(self, location: str, in_folder: bool) -> None:
        self.location = location
        self.in_folder = in_folder

    @cached_property
    def tokenizer(self) -> Path:
        return self._required("tokenizer.json")

    @cached_property
    def graph(self) -> Path:
        return self._required(*GRAPH_FILES)

    @cached_property
    def external_weights(self) -> dict[str, Path]:
        """The files that the graph refers to, by the names that it uses. Large models keep their weights in these."""
        if self.location == DEFAULT_NAME:
            return {}
        import onnx

        try:
            names = set(_weight_files(onnx.load(self.graph, format="protobuf", load_external_data=False)))
        except Exception as error:  # It raises its own errors, protobuf's and the disk's.
            raise ModelError(f"Cannot read {self.graph}: {error}. Delete its files and fetch them again.") from error
        folder = next(name for name in GRAPH_FILES if self._find(name)).removesuffix(self.graph.name)
        weights = {}
        for name in sorted(names):
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ModelError(f"The embedding model {self.location} refers to {name!r}, outside its folder.")
            weights[name] = self._required(folder + name)
        return weights

    @cached_property
    def settings(self) -> Settings:
        if self.location == DEFAULT_NAME:
            return Settings()
        try:
            return self._read_settings()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ModelError(
                f"Cannot read the settings of the embedding model {self.location}: {error!r}. "
                "Delete its files and fetch them again."
            ) from error

    def _read_settings(self) -> Settings:
        layers = {module["type"].rpartition(".")[2]: module["path"] for module in self._json("modules.json")}
        pooling = self._json(f"{layers.get('Pooling', '1_Pooling')}/config.json")
        modes = pooling.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(flag)]
        if isinstance(modes, str):
            modes = [modes]

        general = self._json("config_sentence_transformers.json")
        prompts = general.get("prompts") or {}
        default = prompts.get(general.get("default_prompt_name")) or ""
        transformer = self._json("sentence_bert_config.json")
        max_tokens = transformer.get("max_seq_length")
        if not max_tokens:
            max_tokens = min(
                self._json("tokenizer_config.json").get("model_max_length", DEFAULT_MAX_TOKENS), MOST_TOKENS
            )
        return Settings(
            max_tokens=int(max_tokens),
            pooling=tuple(modes) or ("mean",),
            has_cls_flag=modes == ["cls"] and "pooling_mode" not in pooling,
            pools_prompt=pooling.get("include_prompt", True),
            query_prompt=prompts.get("query") or default,
            passage_prompt=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default,
            lower_case=bool(transformer.get("do_lower_case")),
            extra_layers=tuple(layer for layer in layers if layer not in ("Transformer", "Pooling", "Normalize")),
        )

    def _json(self, file: str) -> Any:
        path = self._find(file)
        if path is None:
            return {}
        return json.loads(path.read_bytes())

    def _required(self, *files: str) -> Path:
        """The first of these files that the model has."""
        for file in files:
            path = self._find(file)
            if path is not None:
                return path
        raise ModelError(f"{self.location} is not a whole ONNX embedding model: it needs {' or '.join(files)}.")

    def _find(self, file: str) -> Path | None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        if self.location == DEFAULT_NAME:
            return _default_file(file)
        if not self.in_folder:
            return _from_hub(self.location, file, None)
        path = Path(self.location, file)
        if path.is_file():
            return path
        return None


def _weight_files(part: Any) -> Iterator[str]:
    """The names of the files that hold the tensors in a part of an ONNX model, at any depth."""
    if part.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in part.external_data if entry.key == "location")
        return
    for field, value in part.ListFields():
        if field.message_type is None:
            continue
        if hasattr(value, "ListFields"):  # One part, and not a list of them
            value = [value]
        for inner in value:
            yield from _weight_files(inner)


def _default_file(file: str) -> Path | None:
    """A file of the default model. Importing the hub's client takes longer than a search, so its answer is kept."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    note = Path(HF_ASSETS_CACHE, "nanochain", DEFAULT_REVISION, f"{file}.path")
    with suppress(OSError, ValueError):
        noted = Path(os.fsdecode(note.read_bytes()))
        if noted.is_file():
            return noted
    path = _from_hub(DEFAULT_NAME, file, DEFAULT_REVISION)
    if path is not None:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_bytes(os.fsencode(path))
    return path


def _from_hub(name: str, file: str, revision: str | None) -> Path | None:
    """The cached file, fetched first if need be, or None if the model has no such file."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    from nanochain._core.progress_bar import Bar

    try:
        cached = try_to_load_from_cache(name, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        if cached is not None:  # The cache remembers that there is no such file.
            return None
        bar: Any = partial(Bar, disable=not someone_is_watching(), leave=False)
        return Path(hf_hub_download(name, file, revision=revision, tqdm_class=bar))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The client raises its own errors, its HTTP client's and the disk's.
        raise ModelError(
            f"Cannot fetch {file} of the embedding model {name!r} from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, which is needed only once, "
            "or pass LocalEmbedder a folder that holds the model."
        ) from error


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
        name_suffixes: For the embedder's name: how its vectors differ from the usual pooling of the same weights.
    """

    def __init__(self, files: ModelFiles) -> None:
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

        self.name_suffixes: list[str] = []
        if self._token_output and settings.pooling != ("mean",) and not settings.has_cls_flag:
            self.name_suffixes = list(settings.pooling)
        if self._token_output and self._sentence_output:
            pooled = normalized(_pool(outputs[self._token_output], settings.pooling))
            own = normalized(outputs[self._sentence_output])
            if pooled.shape == own.shape and np.allclose(pooled, own, atol=1e-3):
                self._sentence_output = ""  # The same, but pooling here can leave out a prompt.
            else:
                self.name_suffixes = [self._sentence_output]
        if settings.extra_layers and not self._sentence_output:
            raise self._refusal(f"needs the layers {', '.join(settings.extra_layers)}, which its ONNX graph lacks")

    def vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def tokenize(self, text: str) -> list[int]:
        """The text's tokens. A literal "[SEP]" in it is ordinary text."""
        if self._settings.lower_case:
            text = text.lower()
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
            results = self._session.run(outputs, {name: feed[name] for name in self._inputs})
        except Exception as error:  # onnxruntime's errors have no base class of their own.
            raise self._refusal(f"failed on a text of {len(ids)} tokens ({error})") from error
        return [result[0].astype(np.float32, copy=False) for result in results]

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
