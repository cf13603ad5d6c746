"""One call of `ChatModel.complete`: its arguments as a request, and its tries until the reply is usable."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from nanochain._core.effects import Steps, StreamSteps, relay, settle, silent
from nanochain._core.tool_definition import ToolLike, define_tools
from nanochain.errors import InputError, ModelError
from nanochain.messages import AttachmentLike, Message, Prompt, Reply, Request, Usage, as_attachments, as_messages
from nanochain.models.output import OUTPUT_RETRIES, Output
from nanochain.models.providers.wire import LENGTH_SETTINGS
from nanochain.models.replies import require_usable
from nanochain.models.settings import as_stops, checked_settings, merged_settings

Tools = Iterable[ToolLike]
Stop = str | Sequence[str] | None
OnText = Callable[[str], object] | None
Exchange = Callable[[Request, bool], StreamSteps[str, Reply]]


class _Model(Protocol):
    settings: dict[str, Any]
    output_prompt: str

    def forget(self, request: Request) -> Steps[None]: ...


class _CallbackFailed(BaseException):
    """Carries an error in `on_text` past the handlers that would take it for the model's."""


class Completion:
    """The checked arguments of one call. `ChatModel.complete` documents them."""

    def __init__(
        self,
        model: _Model,
        prompt: Prompt | Request,
        /,
        attachments: Iterable[AttachmentLike] = (),
        tools: Tools = (),
        output: Any = None,
        stop: Stop = None,
        on_text: OnText = None,
        **settings: Any,
    ) -> None:
        self._model = model
        self._on_text = on_text
        self._output = None
        self._request: Request
        if isinstance(prompt, Request):  # A model can serve as another's provider.
            self._request = prompt
            return
        messages = _with_attachments(as_messages(prompt), attachments)
        schema = None
        if output is not None:
            self._output = Output.of(output, model.output_prompt)
            messages = _with_instruction(messages, self._output.instruction)
            schema = self._output.schema
        self._request = Request(messages, define_tools(tools), schema, as_stops(stop), (), checked_settings(settings))

    def run(self, exchange: Exchange, stream: bool = False) -> StreamSteps[str, Reply]:
        """Return a usable reply. With `stream`, yield its text on the way."""
        if self._on_text is None:
            return (yield from self._usable_reply(exchange, stream))
        on_text = self._on_text

        def hand_over(text: str) -> StreamSteps[str, None]:
            try:
                yield from settle(on_text(text))
            except Exception as error:
                raise _CallbackFailed(error) from None
            yield text

        try:
            return (yield from relay(self._usable_reply(exchange, True), hand_over))
        except _CallbackFailed as failure:
            [error] = failure.args
        raise error

    def _usable_reply(self, exchange: Exchange, stream: bool) -> StreamSteps[str, Reply]:
        if self._output is None:
            reply = yield from exchange(self._request, stream)
            settings = merged_settings(self._model.settings, self._request.settings)
            require_usable(reply, may_be_cut=bool(settings.keys() & LENGTH_SETTINGS))
            return reply
        reply = yield from silent(self._valid_reply(exchange, stream, self._output))  # A failed try is never shown.
        if stream and reply.text:
            yield reply.text
        return reply

    def _valid_reply(self, exchange: Exchange, stream: bool, output: Output) -> StreamSteps[str, Reply]:
        request = self._request
        earlier = Usage()  # what the failed tries used
        for tries_left in range(OUTPUT_RETRIES, -1, -1):
            try:
                reply = yield from exchange(request, stream)
                require_usable(reply, may_be_cut=False)
            except ModelError as error:
                error.usage = earlier + (error.usage or Usage())
                raise
            usage = earlier + reply.usage
            if reply.tool_calls:
                return replace(reply, usage=usage)
            try:
                return replace(reply, usage=usage, parsed=output.parse(reply.text))
            except InputError as error:
                problem = str(error)
            earlier = usage
            if tries_left:
                request = replace(request, messages=[*request.messages, reply.message, Message("user", problem)])

        yield from self._model.forget(request)
        failure = ModelError(
            f"No valid result after {1 + OUTPUT_RETRIES} tries. {problem} Try a simpler type or a stronger model."
        )
        failure.usage = earlier
        raise failure


def _with_attachments(messages: list[Message], sources: Iterable[AttachmentLike] | None) -> list[Message]:
    attachments = as_attachments(sources or ())
    if not attachments:
        return messages
    last = messages[-1]
    if last.role != "user":
        return [*messages, Message("user", attachments=attachments)]
    return [*messages[:-1], replace(last, attachments=(*last.attachments, *attachments))]


def _with_instruction(messages: list[Message], instruction: str) -> list[Message]:
    if messages[0].role == "system":  # Many chat templates take only one system message.
        return [Message("system", f"{messages[0].content}\n\n{instruction}"), *messages[1:]]
    return [Message("system", instruction), *messages]
