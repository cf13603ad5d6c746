"""The files of an ONNX embedding model, in a folder or on the Hugging Face hub, and what its settings ask for."""

import json
import mmap
import os
import re
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from nanochain._core.progress import someone_is_watching
from nanochain.errors import ModelError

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
# In ONNX's protobuf, the key "location", and then the length and the name of the file that holds a tensor.
_EXTERNAL_FILE = re.compile(rb"\n\x08location\x12([\x01-\x7f])", re.DOTALL)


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
        if self.location == DEFAULT_NAME or not self.graph.stat().st_size:
            return {}
        with self.graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            names = {data[found.end() : found.end() + found[1][0]].decode() for found in _EXTERNAL_FILE.finditer(data)}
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
        path = Path(self.location, file)
        if self.in_folder:
            if path.is_file():
                return path
            return None
        if self.location != DEFAULT_NAME:
            return _from_hub(self.location, file, None)

        # Importing the hub's client takes longer than a search, so look in its cache first.
        from huggingface_hub.constants import HF_HUB_CACHE

        cached = Path(HF_HUB_CACHE, f"models--{DEFAULT_NAME.replace('/', '--')}", "snapshots", DEFAULT_REVISION, file)
        if cached.is_file():
            return cached
        return _from_hub(DEFAULT_NAME, file, DEFAULT_REVISION)


def _from_hub(name: str, file: str, revision: str | None) -> Path | None:
    """The cached file, fetched first if need be, or None if the model has no such file."""
    from tqdm import TqdmWarning

    from nanochain._core.progress_bar import Bar

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TqdmWarning)  # In a notebook, the client asks for widgets that we never use.
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import RemoteEntryNotFoundError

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
