"""Slack's Web API and socket, within its rate limits. The only module that imports the Slack libraries."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic
from typing import Any

from aiohttp import ClientError
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from nanochain.errors import NanochainError
from nanochain.quests.concurrency import Recent

SECONDS_PER_POST = 1.0  # Slack allows a channel one message a second, and short bursts.
POST_BURST = 10
MAX_RATE_LIMITED_TRIES = 10
MAX_OUTAGE_RETRIES = 3
FIRST_RETRY_SECONDS = 0.5

FIXES = {
    "invalid_auth": "Check bot_token (xoxb-...) and app_token (xapp-...)",
    "not_in_channel": "Invite the app to the channel",
    "channel_not_found": "Give active_channel as the channel's id, and invite the app to it",
    "missing_scope": "Give the app the scopes in examples/slack-manifest.yaml and install it again",
    "ratelimited": "Send fewer messages, or spread the players over more channels",
}

logger = logging.getLogger("nanochain.quests")

# Bolt warns whenever SLACK_BOT_TOKEN is set beside a client of ours, which is the usual case.
bolt_logger = logging.getLogger("nanochain.quests.bolt")
bolt_logger.setLevel(logging.ERROR)


class SlackError(NanochainError):
    """Slack refused a call or could not be reached."""


class _Outage(SlackError):
    """Slack gave no proper answer, so the call may or may not have taken effect."""


class SlackApi:
    """One app's connection to Slack."""

    def __init__(self, bot_token: str, app_token: str, base_url: str | None) -> None:
        self._app_token = app_token
        # The SDK's own retries would repeat a post that had arrived.
        self._client = AsyncWebClient(bot_token, base_url or AsyncWebClient.BASE_URL, retry_handlers=[])
        self._posted = Recent()  # The ids of blocks that are known to be in Slack.
        self._paused_until: defaultdict[str, float] = defaultdict(float)  # By method.
        self._next_post = float("-inf")
        self.identity: Any = {}  # What `auth.test` said of the bot, once connected.

    async def call(self, method: str, *, wait: bool = True, **arguments: Any) -> Any:
        """Call a client method, such as `users_info`. With `wait=False`, a rate limit is an error."""
        return await _through_outages(partial(self._call_in_turn, method, arguments, wait))

    async def post(self, channel: str, post: dict[str, Any]) -> None:
        """Post in a thread, unless it is there already. Slack has no idempotency key, so a block's id serves as one."""
        post_id = post["blocks"][0]["block_id"]
        has_tried = False

        async def attempt() -> None:
            nonlocal has_tried
            if has_tried:
                await self.read_thread(channel, post["thread_ts"])
            if post_id not in self._posted:
                has_tried = True
                await self._call_in_turn("chat_postMessage", {"channel": channel, **post})
                self._posted.add(post_id)

        await _through_outages(attempt)

    async def read_thread(self, channel: str, thread: str) -> None:
        """Learn which posts a thread has, so that `post` does not repeat them."""
        arguments = {"channel": channel, "ts": thread}
        while True:
            try:
                page = await self._call_in_turn("conversations_replies", arguments)
            except _Outage:
                raise
            except SlackError as error:
                logger.warning("Cannot check whether a post has arrived, so it may appear twice. %s", error)
                return
            for message in page["messages"]:
                for block in message.get("blocks", ()):
                    self._posted.add(block.get("block_id"))
            if not page.get("has_more"):
                return
            arguments["cursor"] = page["response_metadata"]["next_cursor"]

    async def _call_in_turn(self, method: str, arguments: dict[str, Any], wait: bool = True) -> Any:
        """Call within the rate limit. The SDK would delay only the call that met a 429, while Slack means all."""
        for _ in range(MAX_RATE_LIMITED_TRIES):
            if not wait and self._paused_until[method] > monotonic():
                break
            await self._wait_for_slot(method)
            try:
                return await getattr(self._client, method)(**arguments)
            except SlackApiError as error:
                # A reply that is not JSON comes as aiohttp's own object.
                status = getattr(error.response, "status_code", None) or error.response.status
                if status >= 500:
                    raise _Outage(f"Slack answered {method} with the status {status}. Try again later.") from error
                if status != 429:
                    raise _refusal(method, _error_code(error)) from error
                resume = monotonic() + float(error.response.headers.get("Retry-After", 1))
                self._paused_until[method] = max(self._paused_until[method], resume)
            except (ClientError, TimeoutError) as error:
                raise _Outage(f"Cannot reach Slack for {method}: {error}. Check the network.") from error
        raise _refusal(method, "ratelimited")

    async def _wait_for_slot(self, method: str) -> None:
        while True:
            now = monotonic()
            slot = max(now, self._paused_until[method])
            if method == "chat_postMessage":
                self._next_post = max(self._next_post, slot - (POST_BURST - 1) * SECONDS_PER_POST)
                slot = max(slot, self._next_post)
                self._next_post += SECONDS_PER_POST
            await asyncio.sleep(slot - now)
            if self._paused_until[method] <= slot:  # Otherwise a new pause began during the sleep.
                return

    @asynccontextmanager
    async def connected(
        self,
        on_event: Callable[..., Awaitable[None]],
        command: str,
        on_command: Callable[..., Awaitable[None]],
    ) -> AsyncIterator[None]:
        """Check both tokens, then deliver events, each acknowledged at once, until the block ends."""
        self.identity = identity = await self.call("auth_test")
        # Asked for here because the socket client would retry a bad token for ever.
        socket = await self.call("apps_connections_open", app_token=self._app_token)

        async def authorize() -> AuthorizeResult:
            # Bolt's default calls Slack on the first events, which could reorder them.
            return AuthorizeResult.from_auth_test_response(bot_token=self._client.token, auth_test_response=identity)

        # Bolt sets the level of the logger that has the app's name.
        app = AsyncApp(name=bolt_logger.name, client=self._client, authorize=authorize, logger=bolt_logger)
        app.event("app_mention")(on_event)
        app.event("message")(on_event)
        app.command(command)(on_command)
        handler: Any = AsyncSocketModeHandler(app, self._app_token)
        handler.client.wss_uri = socket["url"]
        try:
            await handler.connect_async()
            yield
        finally:
            await handler.close_async()


async def _through_outages(attempt: Callable[[], Awaitable[Any]]) -> Any:
    for retry in range(MAX_OUTAGE_RETRIES):
        try:
            return await attempt()
        except _Outage:
            await asyncio.sleep(FIRST_RETRY_SECONDS * 2**retry)
    return await attempt()


def _error_code(error: SlackApiError) -> str:
    body = getattr(error.response, "data", None)
    if isinstance(body, dict) and body.get("error"):
        return str(body["error"])
    return "no usable reply"


def _refusal(method: str, code: str) -> SlackError:
    fix = FIXES.get(code, "See that method's errors in Slack's API reference")
    return SlackError(f"Slack refused {method}: {code}. {fix}.")
