"""The data that everything passes around: messages, attachments, calls, requests, replies and usage."""

import base64
import json
import mimetypes
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self
from urllib.parse import urlsplit

from typing_extensions import TypeVar

from nanochain.errors import InputError, printable, refuse_langchain

Parsed = TypeVar("Parsed", covariant=True, default=Any)

ROLES = ("system", "developer", "user", "assistant", "tool")
MAX_ATTACHMENT_BYTES = 50_000_000
PDF = "application/pdf"
_UNKNOWN_TYPE = "application/octet-stream"
_IMAGE_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


@dataclass(frozen=True, init=False)
class Attachment:
    """An image or a PDF for a model to read.

    Args:
        source: A path, the file's bytes, a `data:` URL, or an http(s) URL. A file is read at once. An http(s) URL
            is passed on for the model's server to fetch.
        media_type: Such as "image/png" or "application/pdf". By default it is found from the bytes or the URL's
            extension, and a URL without one is taken for an image.
        name: The file name that the model is told for a PDF.
        detail: OpenAI's resolution for an image: "low", "high" or "auto".
        offset: Where it stands in its message's text, in characters. None puts it after the text.

    Attributes:
        url: The http(s) URL, or a `data:` URL that holds the bytes.

    Raises:
        InputError: The file cannot be read, is over 50 MB, or is neither an image nor a PDF.
    """

    url: str = field(repr=False)
    media_type: str
    name: str | None = None
    detail: str | None = field(default=None, repr=False)
    offset: int | None = field(default=None, repr=False)

    def __init__(
        self,
        source: str | bytes | os.PathLike[str],
        media_type: str | None = None,
        *,
        name: str | None = None,
        detail: str | None = None,
        offset: int | None = None,
    ) -> None:
        if isinstance(source, str) and _is_url(source):
            url = source
            media_type = media_type or _media_type_of_url(url)
        else:
            if isinstance(source, str | os.PathLike):
                name = name or Path(source).name
                source = _read_file(Path(source))
            if not isinstance(source, bytes | bytearray | memoryview):
                raise InputError(f"An attachment is a path, bytes or a URL, not a {type(source).__name__}.")
            media_type = media_type or _media_type_of_bytes(bytes(source[:1024]))
            url = f"data:{media_type};base64,{base64.b64encode(source).decode()}"
        label = name or "The attachment"
        if len(url) * 3 // 4 > MAX_ATTACHMENT_BYTES:
            raise InputError(f"{label} is over the limit of {MAX_ATTACHMENT_BYTES:,} bytes. Shrink or split it.")
        if media_type != PDF and not media_type.startswith("image/"):
            raise InputError(
                f"{label} is not a PDF or a PNG, JPEG, GIF or WebP image. "
                "Convert it, or read it with load_documents and put its text in the prompt."
            )
        vars(self).update(url=url, media_type=media_type, name=name, detail=detail, offset=offset)

    @property
    def is_image(self) -> bool:
        """True for an image, and False for a PDF."""
        return self.media_type != PDF

    @property
    def base64(self) -> str | None:
        """The bytes in base64, or None for an http(s) URL."""
        return self.url.partition(",")[2] if self.url.startswith("data:") else None

    @property
    def data(self) -> bytes | None:
        """The bytes, or None for an http(s) URL."""
        encoded = self.base64
        return None if encoded is None else base64.b64decode(encoded)


AttachmentLike = Attachment | str | bytes | os.PathLike[str]


def as_attachments(sources: Iterable[AttachmentLike]) -> tuple[Attachment, ...]:
    """Turn what a caller gave as `attachments=` into Attachments."""
    if isinstance(sources, Attachment | str | bytes | os.PathLike):
        raise InputError("attachments= takes a list. For one file, pass [file].")
    return tuple(source if isinstance(source, Attachment) else Attachment(source) for source in sources)


def _is_url(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://", "data:"))


def _read_file(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return file.read(MAX_ATTACHMENT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the attachment {str(path)[:200]}: {error.strerror}. Check the path.") from None


def _media_type_of_url(url: str) -> str:
    if url.startswith("data:"):
        header, _, start = url[:200].partition(",")
        if not header.endswith(";base64"):
            raise InputError("A data URL must be in base64, as in data:image/png;base64,iVBOR...")
        with suppress(ValueError):  # Many programs label every image as a JPEG, and Anthropic refuses a wrong label.
            found = _media_type_of_bytes(base64.b64decode(start[:16]))
            if found != _UNKNOWN_TYPE:
                return found
        return header.removeprefix("data:").partition(";")[0]
    guess = mimetypes.guess_type(urlsplit(url).path)[0]
    return guess or "image/*"


def _media_type_of_bytes(start: bytes) -> str:
    for signature, media_type in _IMAGE_SIGNATURES.items():
        if start.startswith(signature):
            return media_type
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return "image/webp"
    if b"%PDF-" in start:
        return PDF
    return _UNKNOWN_TYPE


class ToolSpec(Protocol):
    """What a model is told about a tool."""

    name: str
    parameters: dict[str, Any]

    def definition(self) -> dict[str, Any]:
        """The tool's `name`, `description` and `parameters`, which is a JSON Schema."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool.

    Attributes:
        id: Pairs the call with its result.
        name: The tool's name.
        arguments: The arguments, by name.
        problem: Why the model's arguments could not be read, or None if they could.
    """

    id: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None


def new_call_id() -> str:
    """A random id for a tool call, in a form that every server takes."""
    return secrets.token_hex(5)[:9]  # Mistral's servers take only nine letters or digits.


@dataclass(frozen=True)
class Message:
    """One turn of a conversation. Treat it as immutable: use `dataclasses.replace` to change it.

    Attributes:
        role: "system", "developer", "user", "assistant" or "tool".
        content: The text.
        tool_calls: The calls that an assistant message makes.
        tool_call_id: The call that a tool message answers.
        provider_data: Opaque data, such as reasoning, that is sent back only to the provider that gave it.
        attachments: The images and PDFs of a user or tool message. Paths, bytes and URLs become Attachments.
    """

    role: str
    content: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    provider_data: dict[str, Any] = field(default_factory=dict, repr=False)
    attachments: Sequence[Attachment] = ()
    if TYPE_CHECKING:
        # Providers keep the message's wire forms here, so that a long run encodes it only once.
        encodings: dict[str, list[dict[str, Any]]] = field(init=False)

    def __post_init__(self) -> None:
        if self.role not in ROLES or not isinstance(self.content, str):
            raise InputError(f"A message needs text as its content, and one of the roles {', '.join(ROLES)}.")
        object.__setattr__(self, "encodings", {})
        if self.attachments:
            if self.role not in ("user", "tool"):
                raise InputError(f"The {self.role} role cannot have attachments. Put them in a user message.")
            object.__setattr__(self, "attachments", as_attachments(self.attachments))

    def parts(self) -> list[str | Attachment]:
        """The pieces of text and the attachments, in reading order."""
        if not self.attachments:
            return [self.content] if self.content.strip() else []
        parts: list[str | Attachment] = []
        start = 0
        for attachment in self.attachments:
            end = len(self.content)
            if attachment.offset is not None:
                end = max(start, attachment.offset)
            parts += [self.content[start:end].removeprefix("\n"), attachment]
            start = end
        parts.append(self.content[start:].removeprefix("\n"))
        return [part for part in parts if isinstance(part, Attachment) or part.strip()]

    def to_dict(self) -> dict[str, Any]:
        """The message as plain JSON data, which `from_dict` reads."""
        data: dict[str, Any] = {"role": self.role, "content": self.content}
        optional = {
            "tool_calls": [asdict(call) for call in self.tool_calls],
            "tool_call_id": self.tool_call_id,
            "provider_data": self.provider_data,
            "attachments": [asdict(attachment) for attachment in self.attachments],
        }
        return data | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read a message from plain data. No file is read and no URL is fetched.

        Args:
            data: What `to_dict` gave, or a message in OpenAI's format, whose content may be a list of parts.

        Raises:
            InputError: The data is not a message, or has a content part that is not text, an image or a PDF.
        """
        try:
            calls = tuple(_read_call(call) for call in data.get("tool_calls") or ())
            text, attachments = _read_content(data.get("content") if calls else data["content"])
            attachments += [_attachment_at(**saved) for saved in data.get("attachments", ())]
            provider_data = data.get("provider_data", {})
            return cls(data["role"], text, calls, data.get("tool_call_id"), provider_data, tuple(attachments))
        except (AttributeError, KeyError, TypeError, json.JSONDecodeError):
            refuse_langchain(data)
            raise InputError(
                'A message is a Message, a {"role": ..., "content": ...} dict, or what Message.to_dict() gave.'
            ) from None


def _read_call(data: Mapping[str, Any]) -> ToolCall:
    if "function" in data:
        function = data["function"]
        return ToolCall(data["id"], function["name"], json.loads(function["arguments"] or "{}"))
    return ToolCall(**data)


def _read_content(content: Any) -> tuple[str, list[Attachment]]:
    if not isinstance(content, list | tuple):
        return content or "", []
    texts: list[str] = []
    attachments = []
    for part in content:
        if part.get("type", "text") in ("text", "input_text", "output_text"):
            texts.append(part["text"])
        else:
            attachments.append(_read_media_part(part, offset=len("\n".join(texts))))
    return "\n".join(texts), attachments


def _read_media_part(part: Mapping[str, Any], offset: int) -> Attachment:
    """An image or file part, in the form of either Chat Completions or Responses."""
    kind = part["type"]
    if kind not in ("image_url", "input_image", "file", "input_file"):
        raise InputError(f"Unsupported content type {kind!r}. A message can hold text, images and PDFs.")
    details = part.get(kind)
    if not isinstance(details, Mapping):
        details = part
    if details.get("file_id"):
        raise InputError("Unsupported content: a part with a file_id. Give the file's data or URL instead.")
    if kind in ("image_url", "input_image"):
        return _attachment_at(details.get("url") or details["image_url"], detail=details.get("detail"), offset=offset)
    url = details.get("file_url") or details["file_data"]
    if not _is_url(url):  # OpenAI also takes bare base64.
        url = f"data:{PDF};base64,{url}"
    media_type = None if url.startswith("data:") else PDF
    return _attachment_at(url, media_type=media_type, name=details.get("filename"), offset=offset)


def _attachment_at(url: str, **details: Any) -> Attachment:
    # Messages as data often come from a web client, which must not be able to name a local file.
    if not _is_url(url):
        raise InputError("An image or file in a message needs an http(s) or data URL. For a path, use attachments=.")
    return Attachment(url, **details)


Prompt = str | Message | Sequence[Message | Mapping[str, Any]]


def as_messages(prompt: Prompt) -> list[Message]:
    """Turn what a caller gave as a prompt into Messages."""
    if isinstance(prompt, str):
        return [Message("user", prompt)]
    if isinstance(prompt, Message):
        return [prompt]
    if not isinstance(prompt, Sequence) or len(prompt) == 0:
        refuse_langchain(prompt)
        raise InputError("The prompt must be a string, or a list of one or more messages.")
    messages: Sequence[Any] = prompt
    return [message if isinstance(message, Message) else Message.from_dict(message) for message in messages]


Charge = float | Callable[[], float | None] | None
_MAX_PENDING_CHARGES = 5000


class _LazyCost:
    """The `cost` field. It holds a list of charges, some not yet looked up, and adds them when it is read.

    Loading the price list and pricing a call take more CPU than the call does, and most programs never ask.
    """

    def __get__(self, usage: "Usage | None", owner: type) -> float | None:
        if usage is None:
            return None  # The field's default.
        costs = [charge() if callable(charge) else charge for charge in _charges(usage)]
        vars(usage)["cost"] = total = None if None in costs else sum(cost or 0.0 for cost in costs)
        return total

    def __set__(self, usage: "Usage", cost: Charge | list[Charge]) -> None:
        vars(usage)["cost"] = cost


def _charges(usage: "Usage") -> list[Charge]:
    cost = vars(usage)["cost"]
    return cost if isinstance(cost, list) else [cost]


@dataclass(frozen=True, eq=False)
class Usage:
    """What one or more model calls used. Usages add up with `+` or `sum`, and are equal if their token counts are.

    Attributes:
        input_tokens: All the tokens read, cached ones included.
        output_tokens: All the tokens written, reasoning included.
        cached_tokens: The input tokens that the provider read from its prompt cache.
        reasoning_tokens: The output tokens that went on reasoning.
        cost: US dollars at the model's list price, or None if any of the calls has no known price.
        cache_write_tokens: The input tokens that the provider wrote to its prompt cache.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    if TYPE_CHECKING:
        cost: _LazyCost = _LazyCost()
    else:
        cost: float | None = _LazyCost()
    cache_write_tokens: int = field(default=0, repr=False)

    @property
    def total_tokens(self) -> int:
        """The input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        charges = self._charges_to_add() + other._charges_to_add()
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            charges or None,
            self.cache_write_tokens + other.cache_write_tokens,
        )

    def __radd__(self, other: int) -> "Usage":
        if other != 0:  # which `sum` starts from
            return NotImplemented
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Usage) and self._counts() == other._counts()

    def __hash__(self) -> int:
        return hash(self._counts())

    def _counts(self) -> tuple[int, ...]:
        return tuple(getattr(self, each.name) for each in fields(self) if each.name != "cost")

    def _charges_to_add(self) -> list[Charge]:
        charges = _charges(self)
        if len(charges) > _MAX_PENDING_CHARGES:  # A program's running total must not grow for ever.
            return [self.cost]
        if not self.total_tokens and charges == [None]:  # An empty Usage leaves a sum's cost known.
            return []
        return charges


@dataclass(frozen=True, slots=True)
class Request:
    """What a provider is asked.

    Attributes:
        messages: The conversation so far.
        tools: The tools on offer. Each has a `name`, and a `definition()` with its description and schema.
        output_schema: The JSON Schema that the reply's text should fit. The messages ask for it too.
        stop: The reply ends before the first of these. A provider may ignore them, as the text is also cut here.
        stop_hint: More stop sequences, which only save tokens. The text is not cut at them here.
        settings: Such as `temperature` and `max_tokens`: the model's, with those of this call on top.
        model: The model's name.
        budget_limit: The most tokens that a budget leaves for the reply. A provider finds it in `settings` too.
        withheld_tools: Tools that were on offer earlier in the conversation, and may not be called now.
        optional_attachments: Attachments of user messages that may be left out if the model refuses them.
        run_id: The id of the agent's run that asks, for `on_call`. It is not sent.
    """

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Any] | None = None
    stop: Sequence[str] = ()
    stop_hint: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    model: str = ""
    budget_limit: int | None = None
    withheld_tools: Sequence[ToolSpec] = ()
    optional_attachments: Sequence[Attachment] = ()
    run_id: str | None = None


@dataclass(frozen=True)
class Reply(Generic[Parsed]):
    """A model's answer. `str(reply)` is its text, without the control characters that a terminal would obey.

    Attributes:
        message: The assistant's message, to send back when the conversation goes on.
        usage: The tokens and cost, including those of any failed tries.
        finish_reason: "stop", "tool_calls", or "length" for a reply that reached its token limit.
        parsed: The validated result if `output=` was given, or else None.
        model: The name of the model that answered, which is the fallback's if that took over.
        cached: Whether the reply was replayed from `cache=`. Its cost is then 0.
        notices: What was changed to get this reply, such as a fallback or a dropped parameter.
    """

    message: Message
    usage: Usage = Usage()
    finish_reason: str = "stop"
    parsed: Parsed = None  # type: ignore[assignment]
    model: str = ""
    cached: bool = False
    notices: Sequence[str] = ()

    @property
    def text(self) -> str:
        """The reply's text, without any reasoning."""
        return self.message.content

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model asks for."""
        return list(self.message.tool_calls)

    @property
    def is_empty(self) -> bool:
        """Whether the reply has neither text nor calls."""
        return not (self.text.strip() or self.message.tool_calls)

    @property
    def cut_off(self) -> bool:
        """Whether the reply reached its token limit before the model had finished."""
        return self.finish_reason == "length"

    def __str__(self) -> str:
        return printable(self.text)


@dataclass(frozen=True, slots=True)
class Call:
    """One exchange with a model, as `on_call` sees it.

    Attributes:
        request: The body as sent. Without a server, it is the body that Chat Completions would be sent.
        response: The body as received, joined up if it was streamed. None without a server.
        reply: The reply, or None if the call failed.
        duration: The seconds that the call took.
        cached: Whether the reply was replayed from `cache=`.
        error: Why the call failed, or None.
        time: When the request was sent, in seconds since 1970, as `time.time()` gives.
        run_id: The id of the agent's run that made the call, or None outside a run.
    """

    request: dict[str, Any]
    response: dict[str, Any] | None
    reply: Reply | None
    duration: float
    cached: bool = False
    error: Exception | None = None
    time: float = 0.0
    run_id: str | None = None

    @property
    def usage(self) -> Usage:
        """The reply's usage, which is empty if the call failed."""
        return self.reply.usage if self.reply else Usage()
