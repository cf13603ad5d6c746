"""What a run shares with the sub-agents and actions that it calls: context, approval, usage and budget."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nanochain._core.effects import Steps, StreamSteps, relay, silent, wait
from nanochain.agent.claims import Claim
from nanochain.agent.run import Event
from nanochain.agent.state import RunState
from nanochain.errors import ModelError
from nanochain.messages import Reply, Request, ToolCall, Usage
from nanochain.models.budget import TokenMeter
from nanochain.models.chat import ChatModel
from nanochain.models.settings import as_stops

Approve = Callable[[ToolCall], object]
ShowText = Callable[[str], StreamSteps[Event, None]]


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
        meter: Measures the requests, and limits their replies to the budget.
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
    meter: TokenMeter = field(init=False)
    _unsent_notices: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.meter = TokenMeter(self.state.last_request)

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
            yield from wait(self.claim.checkpoint())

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
            exchange = partial(self._exchange, show=show)
            reply = yield from self.meter.send_within(tokens_left, request, self.model.settings, exchange)
        self.state.model = reply.model or self.model.name
        for notice in reply.notices:
            self.add_notice(notice)
        yield from self.notice_events()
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
        self.spend(self.meter.usage_of(request, reply))
        return reply
