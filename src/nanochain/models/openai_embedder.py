"""Embeddings from OpenAI or a compatible server."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nanochain._core.batches import batches_by_weight
from nanochain._core.effects import run_sync
from nanochain._core.threads import in_threads
from nanochain.errors import InputError, ModelError
from nanochain.models.embedder import Embedder, Vectors
from nanochain.models.providers.endpoint import MALFORMED, MAX_RETRIES, TIMEOUT, ApiCall, ApiKey, Endpoint
from nanochain.text.counting import estimate_tokens

if TYPE_CHECKING:
    import httpx2

DEFAULT_REQUEST_TEXTS = 100  # Gemini takes no more.
MAX_REQUEST_TEXTS = 2048
MAX_REQUEST_TOKENS = 300_000


class OpenAIEmbedder(Embedder):
    """An embedding model behind OpenAI's `/embeddings` API, on any server.

    Args:
        name: The model's name on the server.
        dimensions: The length of the vectors, for a model that can shorten them.
        base_url: The server. By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api_key: The key, or a function that returns a fresh one for each request. By default `OPENAI_API_KEY`.
        max_tokens: The most tokens of one text that the model reads.
        batch_size: The most texts in one request, up to 2,048.
        concurrency: How many requests to send at once.
        timeout: How many seconds to wait for the server.
        max_retries: How often to try again after a 408, 409, 429, 5xx, timeout or lost connection.
        extra_headers: Headers for every request.
        extra_query: Query parameters for every request.
        http_client: An `httpx2.Client`, for a proxy or your own certificates. You close it.
    """

    def __init__(
        self,
        name: str = "text-embedding-3-small",
        *,
        dimensions: int | None = None,
        base_url: str | None = None,
        api_key: ApiKey = None,
        max_tokens: int = 8192,
        batch_size: int = DEFAULT_REQUEST_TEXTS,
        concurrency: int = 8,
        timeout: float = TIMEOUT,
        max_retries: int = MAX_RETRIES,
        extra_headers: Mapping[str, str] | None = None,
        extra_query: Mapping[str, object] | None = None,
        http_client: "httpx2.Client | None" = None,
    ) -> None:
        if not 0 < batch_size <= MAX_REQUEST_TEXTS or concurrency < 1 or max_tokens < 1:
            raise InputError(f"batch_size must be 1 to {MAX_REQUEST_TEXTS}, and concurrency and max_tokens at least 1.")
        self._name = name
        self._settings: dict[str, Any] = {"model": name, "encoding_format": "float"}
        if dimensions:
            self._settings["dimensions"] = dimensions
            self._name = f"{name}:{dimensions}"  # Vectors of different lengths cannot share an index.
        self._max_tokens = max_tokens
        self._dimensions = dimensions or 0
        self._request_texts = batch_size
        self._concurrency = concurrency
        headers, query = dict(extra_headers or {}), dict(extra_query or {})
        self._endpoint = Endpoint(base_url, api_key, timeout, max_retries, headers, query, http_client)
        self._salvaged: dict[str, Vectors] = {}  # Paid for in a call that then failed.

    def __repr__(self) -> str:
        return f"OpenAIEmbedder({self.name!r})"

    @property
    def name(self) -> str:
        """The model's name, followed by `dimensions` if that was given."""
        return self._name

    @property
    def max_tokens(self) -> int:
        """The most tokens of one text that the model reads."""
        return self._max_tokens

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return one row for each text. If a request fails, the others' vectors are kept for the next call.

        Args:
            texts: The texts. A blank one, which the API refuses, gets zeros.
        """
        if isinstance(texts, str):
            raise InputError("embed takes a list of texts. For one text, pass [text].")
        texts = list(texts)
        found = {}
        missing = []
        for text in dict.fromkeys(texts):
            salvaged = self._salvaged.pop(text, None)
            if salvaged is not None:
                found[text] = salvaged
            elif text.strip():
                missing.append(text)
        try:
            batches = list(batches_by_weight(missing, self._most_tokens, MAX_REQUEST_TOKENS, self._request_texts))
            in_threads(lambda batch: found.update(self._request(batch)), batches, self._concurrency)
        except BaseException:
            self._salvaged.update(found)
            raise
        if texts and not self._dimensions:
            self._request(["blank"])  # Any word tells how long a vector is.
        blank = np.zeros(self._dimensions, np.float32)
        return np.array([found.get(text, blank) for text in texts], np.float32).reshape(len(texts), len(blank))

    def _most_tokens(self, text: str) -> int:
        estimate = estimate_tokens(text)
        # Estimates run high, so only a text that is surely too long is refused here and not by the server.
        if estimate > 2 * self.max_tokens:
            raise InputError(
                f"A text of about {estimate:,} tokens is over the {self.max_tokens:,} that {self.name} reads. "
                "Cut it with split_text, or add it to a vectorIndex, which does so."
            )
        return min(len(text.encode(errors="replace")), 2 * estimate)  # A token is at least one byte.

    def _request(self, batch: list[str]) -> dict[str, Vectors]:
        connection = self._endpoint.connection()
        api_call = ApiCall(self._endpoint, connection, "/embeddings", {**self._settings, "input": batch})
        response = run_sync(api_call.send())
        try:
            rows = sorted(response["data"], key=lambda row: row.get("index") or 0)
            vectors = np.array([row["embedding"] for row in rows], np.float32)
            _, dimensions = vectors.shape
            by_text = dict(zip(batch, vectors, strict=True))
        except MALFORMED:
            message = f"{connection.url} did not send one vector for each text. Check base_url and the model."
            raise ModelError(message) from None
        if self._dimensions and dimensions != self._dimensions:
            raise ModelError(f"The server sent {dimensions} dimensions, not {self._dimensions}. Unset dimensions=.")
        self._dimensions = dimensions
        return by_text
