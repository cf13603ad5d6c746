"""Embeddings from an ONNX model that runs on this machine: the embedder, its files and settings, and running it."""

import hashlib
import json
import operator
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from nanochain._core.forks import ForkSafeLock
from nanochain._core.progress import someone_is_watching
from nanochain.errors import InputError, ModelError
from nanochain.loading.workers import core_count
from nanochain.models.embedder import Embedder, Vectors, normalized
from nanochain.text.cleaning import clean_text
from nanochain.text.splitting import split_text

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

# An English vocabulary holds a few hundred characters of other scripts; a model that reads one holds more.
TOKENS_OF_A_KNOWN_SCRIPT = 1000
FLUENT_TOKENS_PER_WORD = 2  # A model of one language cuts the words of a distant one into more pieces than this.
MAX_THREADS = 16
_WORD = re.compile(r"[^\W\d_]+")

Pooling = Literal["mean", "cls", "max", "lasttoken", "weightedmean"]


class LocalEmbedder(Embedder):
    """The default MiniLM, or any ONNX embedding model on the Hugging Face hub or in a folder.

    The model loads on first use, once per process. Its pooling and prompts are read from the settings files of
    sentence-transformers, so the options are needed only for a model that lacks those.

    Args:
        name: The model's name on the hub, or its folder.
        pooling: How the tokens' vectors become one.
        query_prompt: What goes before each query, such as "query: " for the E5 models.
        passage_prompt: What goes before each passage, such as "passage: ".

    Raises:
        ModelError: On first use, if the model cannot be fetched, or cannot be run as its settings ask.
    """

    batch_size = 256

    def __init__(
        self,
        name: str | os.PathLike[str] = DEFAULT_NAME,
        *,
        pooling: Pooling | None = None,
        query_prompt: str | None = None,
        passage_prompt: str | None = None,
    ) -> None:
        if pooling is not None and pooling not in get_args(Pooling):
            raise InputError(f"pooling must be one of {', '.join(get_args(Pooling))}, not {pooling!r}.")
        if not isinstance(query_prompt, str | None) or not isinstance(passage_prompt, str | None):
            raise InputError("query_prompt and passage_prompt must be strings.")
        self._files = ModelFiles(name)
        self._pooling = pooling
        self._given_query_prompt = query_prompt
        self._given_passage_prompt = passage_prompt

    def __repr__(self) -> str:
        return f"LocalEmbedder({self._files.location!r})"

    @cached_property
    def name(self) -> str:
        """The hub name or a hash of the weights, followed by any choice that changes the passages' vectors."""
        name = self._files.location
        if self._files.in_folder:
            name = f"onnx-{_hash_of([self._files.graph])}"
        choices: list[str] = []
        if self._pooling:
            choices.append(self._pooling)
        elif name != DEFAULT_NAME:
            choices += self._model.name_suffixes
        if self._passage_prompt:
            choices.append(repr(self._passage_prompt))
        if choices:
            name += f" ({', '.join(choices)})"
        if self._files.in_folder and self._files.external_weights:
            name += f" with weights {_hash_of(self._files.external_weights.values())}"
        return name

    @property
    def max_tokens(self) -> int:
        """The most tokens of one text that the model reads at once."""
        return self._files.settings.max_tokens

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each passage.

        Args:
            texts: The passages. A long one is read whole, in parts. A blank one gets zeros.
        """
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise InputError("embed takes a list of strings. For one text, pass [text].")
        embed_one = partial(self._embed, self._model, self._passage_prompt)
        if not len(texts):
            return embed_one("")[None][:0]
        if len(texts) == 1:
            return embed_one(texts[0])[None]
        # One text per run needs no padding, and keeps int8 results independent of the rest of the batch.
        with ThreadPoolExecutor(min(core_count(), MAX_THREADS)) as pool:
            return np.stack(list(pool.map(embed_one, texts)))

    def embed_query(self, text: str) -> Vectors:
        """Return the unit vector of a query.

        Args:
            text: The query, without its prompt.
        """
        prompt = self._given_query_prompt
        if prompt is None:
            prompt = self._files.settings.query_prompt
        return self._embed(self._model, prompt, text)

    def token_vectors(self, text: str) -> Vectors | None:
        """Return a unit vector for each token, or None if this model's cannot be compared with those of passages.

        Args:
            text: A short text. Only its first `max_tokens` tokens are read.
        """
        return self._model.token_vectors(self._model.tokenize(clean_text(text))[: self.max_tokens])

    def count_tokens(self, text: str) -> int:
        """Return the length of a passage in tokens, with its prompt and the model's special tokens.

        Args:
            text: The passage.
        """
        return len(self._model.tokenize(self._passage_prompt + text))

    def familiarity(self, text: str) -> float:
        """Return how well the model knows the text's language, from 0 to 1.

        Args:
            text: A query.
        """
        if not text.isascii():
            letters = [letter for letter in text if letter.isalpha()]
            unknown = sum(_script(letter) not in self._model.scripts for letter in letters)
            if unknown:
                return 1 - unknown / len(letters)
        words = [word for word in _WORD.findall(clean_text(text)) if word.islower()]  # Names are hard in any language.
        tokens = len(self._model.tokenize(" ".join(words))) - len(self._model.tokenize(""))
        if tokens <= FLUENT_TOKENS_PER_WORD * len(words) or len(self._model.scripts) > 1:
            return 1.0
        return FLUENT_TOKENS_PER_WORD * len(words) / tokens

    @property
    def _model(self) -> "OnnxModel":
        """This process's one copy of the model, loaded on first use."""
        location = self._files.location
        with _loading:
            if location not in _models:
                _models[location] = OnnxModel(self._files)
            return _models[location]

    @property
    def _passage_prompt(self) -> str:
        if self._given_passage_prompt is None:
            return self._files.settings.passage_prompt
        return self._given_passage_prompt

    def _embed(self, model: "OnnxModel", prompt: str, text: str) -> Vectors:
        text = clean_text(text).strip()
        if not text:
            return np.zeros_like(model.embed(model.tokenize("a"), "", self._pooling))
        parts = self._tokenized_parts(model, prompt, text)
        return normalized(np.sum([len(ids) * model.embed(ids, prompt, self._pooling) for ids in parts], axis=0))

    def _tokenized_parts(self, model: "OnnxModel", prompt: str, text: str) -> list[list[int]]:
        """The text's tokens, in parts that fit the model. Each part starts with the prompt."""
        ids = model.tokenize(prompt + text)
        if len(ids) <= self.max_tokens or len(text) == 1:
            return [ids[: self.max_tokens]]
        size = max(len(text) * self.max_tokens * 9 // (len(ids) * 10), 1)
        return [part for chunk in split_text(text, size) for part in self._tokenized_parts(model, prompt, chunk.text)]


def _hash_of(paths: Iterable[Path]) -> str:
    """It stays the same if the model's folder moves."""
    hasher = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    return hasher.hexdigest()[:12]


def _script(letter: str) -> str:
    return unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "").partition(" ")[0]


class Settings:
    """How a model is meant to be used, by the conventions of sentence-transformers.

    Args:
        read: Gives the content of one of the model's JSON files, or {} if it has no such file.
    """

    def __init__(self, read: Callable[[str], Any]) -> None:
        layers = {module["type"].rpartition(".")[2]: module["path"] for module in read("modules.json")}
        # Layers after the pooling, such as "Dense", which the ONNX graph must then include
        self.extra_layers = [layer for layer in layers if layer not in ("Transformer", "Pooling", "Normalize")]

        pooling = read(f"{layers.get('Pooling', '1_Pooling')}/config.json")
        flagged = [mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(flag)]
        modes = pooling.get("pooling_mode") or flagged or "mean"
        self.pooling: list[str] = [modes] if isinstance(modes, str) else modes  # Their results are joined end to end.
        self.pools_prompt = pooling.get("include_prompt", True)
        # Indexes have always recorded these two kinds of model without naming their pooling.
        self.has_usual_pooling = self.pooling == ["mean"] or (modes is flagged and flagged == ["cls"])

        general = read("config_sentence_transformers.json")
        prompts = general.get("prompts") or {}
        default = prompts.get(general.get("default_prompt_name")) or ""
        self.query_prompt: str = prompts.get("query") or default
        self.passage_prompt: str = prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default

        transformer = read("sentence_bert_config.json")
        self.lower_case = bool(transformer.get("do_lower_case"))
        self.max_tokens = int(
            transformer.get("max_seq_length")
            or min(read("tokenizer_config.json").get("model_max_length", DEFAULT_MAX_TOKENS), MOST_TOKENS)
        )


class ModelFiles:
    """Finds the files of the model with this name or folder, fetching each from the hub when it is first needed."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        folder = Path(name).expanduser()
        self.in_folder = name != DEFAULT_NAME and folder.is_dir()
        self.location = str(folder.resolve()) if self.in_folder else os.fspath(name)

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
            tensors = onnx.load(self.graph, format="protobuf", load_external_data=False).graph.initializer
        except Exception as error:  # It raises its own errors, protobuf's and the disk's.
            raise self.damaged(error) from error
        names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
            raise ModelError(f"The embedding model {self.location} refers to weights outside its folder.")
        folder = next(name for name in GRAPH_FILES if self._find(name)).removesuffix(self.graph.name)
        return {name: self._required(folder + name) for name in sorted(names)}

    @cached_property
    def settings(self) -> Settings:
        try:
            return Settings(self._json)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise self.damaged(error) from error

    def damaged(self, error: Exception) -> ModelError:
        """The error for a file that cannot be read."""
        advice = "Delete its files and fetch them again."
        return ModelError(f"Cannot load the embedding model {self.location}: {error!r}. {advice}")

    def _json(self, file: str) -> Any:
        path = self.location != DEFAULT_NAME and self._find(file)  # The defaults are the default model's.
        return json.loads(path.read_bytes()) if path else {}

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
        return path if path.is_file() else None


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
        self._load(files)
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
        if self._token_output and not settings.has_usual_pooling:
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

    def _load(self, files: ModelFiles) -> None:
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
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            tokenizer: Any = Tokenizer.from_file(str(vocabulary))
        except Exception as error:  # Neither library has an error class of its own to catch.
            raise files.damaged(error) from error
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()

    @cached_property
    def scripts(self) -> set[str]:
        """The writing systems that the model reads, such as "LATIN"."""
        vocabulary = self._tokenizer.get_vocab()
        if "Ġthe" in vocabulary:
            return {"LATIN"}  # A byte-level vocabulary spells every script in Latin letters.
        tokens = Counter(_script(token[-1]) for token in vocabulary if token[-1:].isalpha())
        return {script for script, count in tokens.items() if count >= TOKENS_OF_A_KNOWN_SCRIPT}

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
        return _pool(tokens, [pooling] if pooling else self._settings.pooling)

    def token_vectors(self, ids: list[int]) -> Vectors | None:
        """A unit vector for each token, or None if the model's own vectors are not simply pooled from those."""
        if self._sentence_output:
            return None
        return normalized(self._run(ids, [self._token_output])[0])

    def _run(self, ids: list[int], outputs: list[str]) -> list[Vectors]:
        tokens = np.array([ids], dtype=np.int64)
        feed = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
            "position_ids": np.arange(len(ids), dtype=np.int64)[None],
        }
        try:
            results = self._session.run(outputs, {name: feed[name] for name in self._inputs if name in feed})
        except Exception as error:  # onnxruntime's errors have no base class of their own.
            raise self._refusal(f"failed on a text of {len(ids)} tokens ({error})") from error
        return [result[0].astype(np.float32, copy=False) for result in results]

    def _refusal(self, problem: str) -> ModelError:
        advice = "Export the whole model to ONNX again, or run it in an Embedder of your own."
        return ModelError(f"The embedding model {self._location} {problem}. {advice}")


def _find_output(outputs: dict[str, Vectors], usual_names: tuple[str, ...], dimensions: int) -> str:
    """The output with one of these names, or else the first if it has this many dimensions. Empty if neither."""
    for name in (*usual_names, next(iter(outputs))):
        if name in outputs and name != "logits" and outputs[name].ndim == dimensions:
            return name
    return ""


def _pool(tokens: Vectors, modes: list[str]) -> Vectors:
    return np.concatenate([_POOLERS[mode](tokens) for mode in modes], dtype=np.float32)
