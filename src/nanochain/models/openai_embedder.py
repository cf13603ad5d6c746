"""Embeddings from OpenAI or a compatible server."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from nanochain._core.effects import run_sync
from nanochain._core.threads import in_threads
from nanochain.errors import InputError, ModelError
from nanochain.models.providers.endpoint import MAX_RETRIES, TIMEOUT, Endpoint
from nanochain.text.counting import estimate_tokens

MAX_ITEMS = 2048
MAX_REQUEST_TOKENS = 300_000
Vectors = NDArray[np.float32]


class OpenAIEmbedder:
    """Embeds in batches that keep to the API's limits, `concurrency` of them at a time."""

    def __init__(
        self,
        name: str = "text-embedding-3-small",
        *,
        dimensions: int | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        max_tokens: int = 8192,
        batch_size: int = 512,
        concurrency: int = 4,
        timeout: float = TIMEOUT,
        max_retries: int = MAX_RETRIES,
    ) -> None:
        if not 0 < batch_size <= MAX_ITEMS or concurrency < 1 or max_tokens < 1:
            raise InputError(f"batch_size must be 1 to {MAX_ITEMS}, and concurrency and max_tokens at least 1.")
        # Vectors of different lengths cannot share an index, so the length is part of the name it records.
        self.name = f"{name}:{dimensions}" if dimensions else name
        self.max_tokens = max_tokens
        self._settings = {"model": name, "encoding_format": "float"} | (
            {"dimensions": dimensions} if dimensions else {}
        )
        self._width = dimensions
        self._batch_size, self._concurrency = batch_size, concurrency
        self._endpoint = Endpoint(base_url=base_url, api_key=api_key, timeout=timeout, max_retries=max_retries)
        self._salvaged: dict[str, Vectors] = {}  # paid for in a call that then failed

    def __repr__(self) -> str:
        return f"OpenAIEmbedder({self.name!r})"

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row a text. A blank text, which the API refuses, gets zeros."""
        if isinstance(texts, str):
            raise InputError("embed takes a list of texts. For one text, pass [text].")
        texts = list(texts)
        wanted = dict.fromkeys(text for text in texts if text.strip())
        found = {text: vector for text in wanted if (vector := self._salvaged.pop(text, None)) is not None}
        try:
            batches = list(self._batches([text for text in wanted if text not in found]))
            in_threads(lambda batch: found.update(self._request(batch)), batches, self._concurrency)
        except BaseException:
            self._salvaged.update(found)
            raise
        if texts and self._width is None:
            self._request(["width"])
        blank = np.zeros(self._width or 0, np.float32)
        return np.array([found.get(text, blank) for text in texts], np.float32).reshape(len(texts), len(blank))

    def _batches(self, texts: list[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        total = 0
        for text in texts:
            # Estimates run high, so only a text that is surely too long is refused here and not by the server.
            if (estimate := estimate_tokens(text)) > 2 * self.max_tokens:
                raise InputError(
                    f"A text of about {estimate:,} tokens is over the {self.max_tokens:,} that {self.name} reads. "
                    "Cut it with split_text, or add it to a vectorIndex, which does so."
                )
            most = min(len(text.encode(errors="replace")), 2 * estimate)  # A token is at least one byte.
            if batch and (len(batch) == self._batch_size or total + most > MAX_REQUEST_TOKENS):
                yield batch
                batch, total = [], 0
            batch.append(text)
            total += most
        if batch:
            yield batch

    def _request(self, batch: list[str]) -> dict[str, Vectors]:
        endpoint = self._endpoint
        response = run_sync(endpoint.fetch("/embeddings", {**self._settings, "input": batch}))
        try:
            rows = sorted(response["data"], key=lambda row: row.get("index") or 0)
            vectors = np.array([row["embedding"] for row in rows], np.float32)
            _, width = vectors.shape
            by_text = dict(zip(batch, vectors, strict=True))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ModelError(
                f"{endpoint} did not send one vector for each text. Check base_url and the model."
            ) from None
        if width != (self._width or width):
            raise ModelError(f"{endpoint} sent {width} dimensions, not {self._width}. Leave dimensions= unset.")
        self._width = width
        return by_text
