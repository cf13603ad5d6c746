"""Embeddings from an ONNX model that runs on this machine."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from nanochain.errors import InputError
from nanochain.loading.workers import core_count
from nanochain.models.embedder import Embedder, Vectors, normalized
from nanochain.models.onnx_model import DEFAULT_NAME, ModelFiles, OnnxModel, shared_model
from nanochain.text.cleaning import clean_text
from nanochain.text.splitting import split_text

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
        folder = Path(name).expanduser()
        if name != DEFAULT_NAME and folder.is_dir():
            self._files = ModelFiles(str(folder.resolve()), in_folder=True)
        else:
            self._files = ModelFiles(os.fspath(name), in_folder=False)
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
        elif self._files.location != DEFAULT_NAME:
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
        vectors = self._model.token_vectors(self._model.tokenize(clean_text(text))[: self.max_tokens])
        if vectors is None:
            return None
        return normalized(vectors)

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
            unknown = sum(_script(letter) not in self._scripts for letter in letters)
            if unknown:
                return 1 - unknown / len(letters)
        words = [word for word in _WORD.findall(clean_text(text)) if word.islower()]  # Names are hard in any language.
        tokens = len(self._model.tokenize(" ".join(words))) - len(self._model.tokenize(""))
        if tokens <= FLUENT_TOKENS_PER_WORD * len(words) or len(self._scripts) > 1:
            return 1.0
        return FLUENT_TOKENS_PER_WORD * len(words) / tokens

    @property
    def _model(self) -> OnnxModel:
        return shared_model(self._files)

    @property
    def _passage_prompt(self) -> str:
        if self._given_passage_prompt is None:
            return self._files.settings.passage_prompt
        return self._given_passage_prompt

    @cached_property
    def _scripts(self) -> set[str]:
        vocabulary = self._model.vocabulary()
        if "Ġthe" in vocabulary:
            return {"LATIN"}  # A byte-level vocabulary spells every script in Latin letters.
        tokens = Counter(_script(token[-1]) for token in vocabulary if token[-1:].isalpha())
        return {script for script, count in tokens.items() if count >= TOKENS_OF_A_KNOWN_SCRIPT}

    def _embed(self, model: OnnxModel, prompt: str, text: str) -> Vectors:
        text = clean_text(text).strip()
        if not text:
            return np.zeros_like(model.embed(model.tokenize("a"), "", self._pooling))
        parts = self._tokenized_parts(model, prompt, text)
        return normalized(np.sum([len(ids) * model.embed(ids, prompt, self._pooling) for ids in parts], axis=0))

    def _tokenized_parts(self, model: OnnxModel, prompt: str, text: str) -> list[list[int]]:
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
