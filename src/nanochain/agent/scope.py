"""What a run shares with the sub-agents and actions that it calls: context, approval, usage and budget."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nanochain._core.effects import Steps, StreamSteps, relay, silent
from nanochain.agent.budget import OverBudget, TokenEstimator, message_tokens, predict_input_tokens
from nanochain.agent.claims import Claim
from nanochain.agent.run import Event
from nanochain.agent.state import LastRequest, RunState
from nanochain.errors import ContextOverflowError, ModelError, ToolsRefusedError
from nanochain.messages import Reply, Request, ToolCall, Usage
from nanochain.models.chat import ChatModel
from nanochain.models.providers.wire import LENGTH_SETTINGS
from nanochain.models.settings import as_stops, merged_settings

Approve = Callable[[ToolCall], object]
ShowText = Callable[[str], StreamSteps[Event, None]]

_SHORTEST_REPLY_TOKENS = 16  # OpenAI refuses a lower limit.
_LONGEST_REPLY_TOKENS = 128_000  # No model writes more, so a higher limit need not be sent.


@dataclass
class Scope:
    """A run's state, with the parts that cannot be saved. Every request of a run goes through `send`.

    Attributes:
        state: The run's progress.
        model: The model that is asked.
        approve: Decides on calls that need approval. Without it, such a call pauses the whole team.
        context: The value for the tools' `Context` parameters.
        settings: Model settings for this run only.
        token_budget: The most tokens that this run and its children may use.
        claim: Where a resumed run writes its progress.
        parent: The scope of the run that called this one as a tool.
        name: The name of that tool.
        last_sent: The latest request.
        reply_was_limited: Whether the budget set the length limit of that request.
    """

    state: RunState
    model: ChatModel
    approve: Approve | None = None
    context: Any = field(default=None, repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict)
    token_budget: int | None = None
    claim: Claim | None = None
    parent: "Scope | None" = None
    name: str | None = None
    last_sent: Request = field(default_factory=lambda: Request([]), init=False)
    reply_was_limited: bool = field(default=False, init=False)
    _longest_reply: int = field(default=_LONGEST_REPLY_TOKENS, init=False)
    _estimator: TokenEstimator = field(default_factory=TokenEstimator, init=False)
    _unsent_notices: list[str] = field(default_factory=list, init=False)

    def child(self, state: RunState, name: str) -> "Scope":
        """The scope of a sub-agent or action that this run calls."""
        return Scope(state, self.model, self.approve, self.context, claim=self.claim, parent=self, name=name)

    def lineage(self) -> list["Scope"]:
        """This scope, its parent, and so on up to the top-level run."""
        if self.parent is None:
            return [self]
        return [self, *self.parent.lineage()]

    def spend(self, usage: Usage) -> None:
        """Add to the usage of this run and of those above it."""
        for scope in self.lineage():
            scope.state.usage += usage

    def tokens_left(self) -> int | None:
        """What the tightest budget still allows, or None if there is no budget."""
        budgets = []
        for scope in self.lineage():
            if scope.token_budget is not None:
                budgets.append(scope.token_budget - scope.state.usage.total_tokens)
        return min(budgets, default=None)

    def add_notice(self, notice: str) -> None:
        """Record a notice, once, for this run and those above it. `notice_events` gives its event."""
        if notice in self.state.notices:
            return
        self._unsent_notices.append(notice)
        for scope in self.lineage():
            if notice not in scope.state.notices:
                scope.state.notices.append(notice)
            notice = f"{scope.name}: {notice}"

    def notice_events(self) -> Iterator[Event]:
        """An event for each notice that has had none."""
        while self._unsent_notices:
            yield Event("notice", self._unsent_notices.pop(0), agent=self.name)

    def checkpoint(self) -> Steps[None]:
        """Write a resumed run's progress to its store. Does nothing in other runs."""
        if self.claim is not None:
            yield from self.claim.checkpoint()

    def send(self, request: Request, show: ShowText | None = None) -> StreamSteps[Event, Reply]:
        """Send one request, and record its usage and notices. With `show`, the reply's text is streamed to it.

        Raises:
            OverBudget: The budget does not cover the request, so it was not sent.
        """
        yield from self.notice_events()
        if self.settings:
            settings = dict(self.settings)
            request = replace(request, stop=as_stops(settings.pop("stop", None)), settings=settings)
        tokens_left = self.tokens_left()
        if tokens_left is None:
            reply = yield from self._exchange(request, show)
        else:
            reply = yield from self._exchange_within(tokens_left, request, show)
        self.state.model = reply.model or self.model.name
        for notice in reply.notices:
            self.add_notice(notice)
        yield from self.notice_events()
        return reply

    def _exchange_within(self, tokens_left: int, request: Request, show: ShowText | None) -> StreamSteps[Event, Reply]:
        last = self.state.last_request
        estimate = self._estimator.request_tokens(request)
        room = tokens_left - predict_input_tokens(estimate, last)  # for the reply
        if room < max(last.output_tokens, _SHORTEST_REPLY_TOKENS):
            raise OverBudget
        uncounted = estimate  # What the server has not seen yet, and may count as more than the estimate.
        if last.input_tokens:
            uncounted = max(estimate - last.estimated_tokens, 0)
        room = max(room - uncounted // 2, room // 2, _SHORTEST_REPLY_TOKENS)

        settings = merged_settings(self.model.settings, request.settings)
        limits = [settings[name] for name in LENGTH_SETTINGS & settings.keys()]
        self.reply_was_limited = room < min([*limits, self._longest_reply])
        if self.reply_was_limited:
            reply = yield from self._exchange_with_limit(room, request, show)
        else:
            reply = yield from self._exchange(request, show)
        self.state.last_request = LastRequest(estimate, reply.usage.input_tokens, reply.usage.output_tokens)
        return reply

    def _exchange_with_limit(self, limit: int, request: Request, show: ShowText | None) -> StreamSteps[Event, Reply]:
        settings = {name: value for name, value in request.settings.items() if name not in LENGTH_SETTINGS}
        try:
            return (yield from self._exchange(replace(request, settings=settings | {"max_tokens": limit}), show))
        except ModelError as error:
            if error.status not in (400, 422) or isinstance(error, ToolsRefusedError):
                raise
            if isinstance(error, ContextOverflowError) and error.usage.total_tokens:
                raise
        # Servers refuse a limit above their own. If that was the cause, their own limit is within the budget.
        self.reply_was_limited = False
        reply = yield from self._exchange(request, show)
        self._longest_reply = limit // 2
        return reply

    def _exchange(self, request: Request, show: ShowText | None) -> StreamSteps[Event, Reply]:
        self.last_sent = request
        try:
            if show is None:
                reply = yield from silent(self.model.exchange(request))
            else:
                reply = yield from relay(self.model.exchange(request, stream=True), show)
        except ModelError as error:
            self.spend(error.usage)
            raise
        if reply.usage.total_tokens or reply.cached:
            self.spend(reply.usage)
        else:  # The server reports no usage.
            self.spend(Usage(self._estimator.request_tokens(request), message_tokens(reply.message)))
        return reply
