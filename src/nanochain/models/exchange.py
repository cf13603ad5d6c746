"""One request and its reply, with all that sits above a provider: the cache, the fallback, clean text and reports."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pydantic_core import from_json

from nanochain._core.effects import Steps, StreamSteps, relay, settle, wait
from nanochain.errors import ContextOverflowError, ModelError, ToolsRefusedError
from nanochain.messages import Call, Message, Reply, Request, Usage
from nanochain.models.cache import Recording, ReplyCache, cache_key
from nanochain.models.prices import with_cost
from nanochain.models.providers import chat_completions
from nanochain.models.providers.base import Attempt, BaseProvider, CustomProvider
from nanochain.models.providers.wire import Codec, encode_body
from nanochain.models.replies import is_finished, standard_finish_reason
from nanochain.models.settings import with_budget_limit
from nanochain.models.spans import traced_chat
from nanochain.models.visible_text import UntaggedReasoners, VisibleText, visible_text

OnCall = Callable[[Call], object]
Fallback = Callable[[], StreamSteps[str, Reply]]

# Callers change course after these, so a replay needs them too. A live run asks again.
_RECORDED_ERRORS = {error.__name__: error for error in (ContextOverflowError, ToolsRefusedError)}


class Exchanger:
    """Sends one model's requests.

    Args:
        provider: What answers them.
        cache: Where replies are recorded.
        replay: Whether only recorded replies may be given.
        names_server: Whether the caller chose the server, so that a replay must not use another's replies.

    Attributes:
        tool_refusals: What the provider said, for each model that has refused native tool calls.
    """

    def __init__(self, provider: BaseProvider, cache: ReplyCache | None, replay: bool, names_server: bool) -> None:
        self.provider = provider
        self.tool_refusals: dict[str, str] = {}
        self._cache = cache
        self._replay = replay
        self._names_server = names_server

    def exchange(
        self, request: Request, stream: bool, on_call: OnCall | None, fallback: Fallback | None
    ) -> StreamSteps[str, Reply]:
        """Return the reply, even an empty or cut one. With `stream`, yield its text on the way."""
        try:
            return (yield from self._exchange(request, stream, on_call, fallback))
        except ModelError as error:
            error.usage = error.usage or Usage()
            raise

    def forget(self, request: Request) -> Steps[None]:
        """Drop a useless reply from the cache, so that a rerun asks again."""
        if self._cache and not self._replay:
            yield from wait(partial(self._cache.drop, cache_key(request, self.provider.identity())))

    def _exchange(
        self, request: Request, stream: bool, on_call: OnCall | None, fallback: Fallback | None
    ) -> StreamSteps[str, Reply]:
        key = ""
        recorded = None
        if self._cache:
            key = cache_key(request, self.provider.identity())
            recorded = yield from self._look_up(self._cache, key, request)
        # A fallback's recorded reply stands in only while this model is still down.
        if recorded and (self._replay or not recorded.by_fallback):
            return (yield from _play_back(recorded.reply, request, stream, on_call))

        request = with_budget_limit(request)
        shown: list[str] = []
        by_fallback = False
        try:
            steps = self._ask(request, stream, on_call, shown)
            reply = yield from traced_chat(steps, request, self.provider.name)
        except (ContextOverflowError, ToolsRefusedError) as error:
            refusal = Reply(Message("assistant", str(error)), finish_reason=type(error).__name__)
            yield from self._record(key, Recording(refusal))
            raise
        except (ModelError, ConnectionError, TimeoutError) as error:
            if fallback is None or shown or not _is_outage(error):
                raise
            if recorded:
                return (yield from _play_back(recorded.reply, request, stream, on_call))
            reply = yield from _take_over(fallback, request.model, error)
            by_fallback = True
        if not (reply.cut_off or reply.is_empty):
            yield from self._record(key, Recording(reply, by_fallback))
        return reply

    def _look_up(self, cache: ReplyCache, key: str, request: Request) -> Steps[Recording | None]:
        recorded = yield from wait(partial(cache.get, key, any_server=self._replay and not self._names_server))
        if recorded and is_finished(recorded.reply):
            return recorded
        if not self._replay:
            return None
        if recorded and recorded.reply.finish_reason in _RECORDED_ERRORS:
            raise _RECORDED_ERRORS[recorded.reply.finish_reason](recorded.reply.text)
        raise ModelError(
            f"The cache {cache.path} has no reply to this request, which ends "
            f"{request.messages[-1].content[-80:]!r}. Run once without replay=True to record it."
        )

    def _record(self, key: str, recording: Recording) -> Steps[None]:
        if self._cache:
            yield from wait(partial(self._cache.put, key, recording))

    def _ask(self, request: Request, stream: bool, on_call: OnCall | None, shown: list[str]) -> StreamSteps[str, Reply]:
        """Ask the provider. Each piece of text that is yielded is also added to `shown`."""
        if request.tools and request.model in self.tool_refusals:
            raise ToolsRefusedError(self.tool_refusals[request.model])
        reasoners = self.provider.untagged_reasoners()
        visible = VisibleText(request.stop, request.model in reasoners)
        attempts: list[Attempt] = []
        started = time.perf_counter()

        def show(piece: str) -> StreamSteps[str, None]:
            text = visible.add(piece)
            if text:
                shown.append(text)
                yield text

        steps = self.provider.send(request, stream, attempts)
        if stream:
            steps = relay(steps, show)
        try:
            reply = self._cleaned((yield from steps), request, reasoners)
        except ModelError as error:
            if isinstance(error, ToolsRefusedError):
                self.tool_refusals[request.model] = str(error)
            yield from _report(on_call, request, attempts, started, error)
            raise
        yield from _report(on_call, request, attempts, started, reply)
        if not stream:
            return reply

        streamed = "".join(shown)
        if reply.text.startswith(streamed):
            rest = reply.text[len(streamed) :]
        else:
            rest = visible.end()
            if request.model in reasoners:
                notice = (
                    f"{request.model} reasons without an opening tag, so this stream showed its reasoning. "
                    "Later ones will not. To prevent it, turn on the server's reasoning parser."
                )
                reply = replace(reply, notices=(*reply.notices, notice))
        if rest:
            yield rest
        return reply

    def _cleaned(self, reply: Reply, request: Request, reasoners: UntaggedReasoners) -> Reply:
        """The reply without reasoning, cut at the first stop sequence, and with a standard finish reason."""
        message = reply.message
        text, stopped = visible_text(message.content, request.stop)
        finish_reason = "stop"
        if not stopped:
            finish_reason = standard_finish_reason(reply)
        if finish_reason != "length" or "</think>" in message.content:
            reasoners.observe(request.model, message.content)
        elif request.model in reasoners:
            text = ""  # It never got to the answer.
        if text != message.content:
            message = replace(message, content=text)
            if not message.tool_calls:  # The provider's own copy holds the uncut text.
                message = replace(message, provider_data={})
        ids = {call.id for call in message.tool_calls if call.id}
        if len(ids) < len(message.tool_calls):  # Two calls with one id would share an approval and a result.
            codec = Codec(request, "")
            calls = [replace(call, id=codec.unique_id(call.id)) for call in message.tool_calls]
            message = replace(message, tool_calls=calls)
        usage = reply.usage
        if isinstance(self.provider, CustomProvider) and usage.cost is None:
            usage = with_cost(usage, {}, request.model, None)
        model = reply.model or request.model
        return Reply(message, usage, finish_reason, model=model, cached=reply.cached, notices=reply.notices)


def _is_outage(error: Exception) -> bool:
    """Whether another model might succeed. A fault in the request or the key is the caller's to fix."""
    if not isinstance(error, ModelError) or error.status is None:
        return True
    return error.status in (402, 408, 409, 429) or not 400 <= error.status < 500


def _take_over(fallback: Fallback, model: str, outage: Exception) -> StreamSteps[str, Reply]:
    try:
        reply = yield from fallback()
    except ModelError as error:
        error.args = (f"{error} This was the fallback for {model}, which failed first: {outage}",)
        raise
    usage = reply.usage
    if isinstance(outage, ModelError) and outage.usage:
        usage += outage.usage
    notice = f"{reply.model} answered because {model} failed: {outage}"
    return replace(reply, usage=usage, notices=(notice, *reply.notices))


def _play_back(reply: Reply, request: Request, stream: bool, on_call: OnCall | None) -> StreamSteps[str, Reply]:
    reply = replace(reply, model=reply.model or request.model)  # Release 1.0 recorded no name.
    yield from _report(on_call, request, [], time.perf_counter(), reply)
    if stream and reply.text:
        yield reply.text
    return reply


def _report(
    on_call: OnCall | None, request: Request, attempts: list[Attempt], started: float, outcome: Reply | ModelError
) -> Steps[None]:
    """Give `on_call` each request that was sent. The last one had this outcome."""
    if on_call is None:
        return
    if not attempts:  # No server was asked, so show the body that one would have been sent.
        body = chat_completions.build(request, Codec(request, ""), stream=False)
        attempts = [Attempt(encode_body(body), started=started)]
    ends = [attempt.started for attempt in attempts[1:]] + [time.perf_counter()]
    for attempt, end in zip(attempts, ends, strict=True):
        call = Call(from_json(attempt.body), attempt.response, None, end - attempt.started, error=attempt.error)
        call = replace(call, time=time.time() - (ends[-1] - attempt.started), run_id=request.run_id)
        if attempt is attempts[-1] and isinstance(outcome, Reply):
            call = replace(call, reply=outcome, cached=outcome.cached)
        elif attempt is attempts[-1] and isinstance(outcome, ModelError):
            call = replace(call, error=outcome)
        yield from settle(on_call(call))
