"""Quests on Slack: a thread for each player, over Socket Mode."""

import asyncio
import html
import logging
import os
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from nanochain.errors import InputError, NanochainError, needs_extra
from nanochain.quests.concurrency import PlayerLocks, Recent
from nanochain.quests.data import Message, Player, PlayerAction
from nanochain.quests.datastore import Backlog, Datastore
from nanochain.quests.messagers import Messager, StartInteraction, Tick, survived

MAX_WAITING_MESSAGES = 100  # For each player.
SPOKEN_SUBTYPES = (None, "thread_broadcast", "file_share", "me_message")
KEPT_FIELDS = ("type", "user", "channel", "ts", "thread_ts", "text")
# Reactions that every workspace has.
WORKING = "eyes"
DONE = "white_check_mark"
FAILED = "x"
DROPPED = "no_entry_sign"

Event = dict[str, Any]

logger = logging.getLogger("nanochain.quests")
_channel: ContextVar[str] = ContextVar("channel")  # Of the event in hand: a `Message` names only its thread.

MAX_SECTION = 3000  # Slack's limit on the text of a block.
HINT = {"type": "context", "elements": [{"type": "plain_text", "text": "Your turn: reply in this thread."}]}
INERT = {"link_names": False, "unfurl_links": False, "unfurl_media": False}
_LINK = re.compile(r"<(?P<url>[A-Za-z][A-Za-z0-9+.-]*:[^<>|]*)(?:\|(?P<label>[^<>]*))?>")
_CHANNEL = re.compile(r"<#\w+\|(?P<name>[^<>]+)>")
_GROUP = re.compile(r"<!(?P<name>here|channel|everyone|subteam\^\w+(?=\|))(?:\|@?(?P<label>[^<>]*))?>")
_SCHEME = re.compile(r"^(?:https?://|mailto:|tel:)")


class SlackMessager(Messager):
    """A mention in `active_channel` starts a game in that message's thread, and replies there are turns.

    Args:
        bot_token: The app's bot token, "xoxb-...".
        app_token: An app-level token with the scope `connections:write`, "xapp-...".
        start_path: The id of the path on which players begin, or None for the first.
        datastore: The same datastore as the quest's.
        active_channel: The id of the channel in which games are played.
        reset_user_command: The slash command that deletes a player's game.
        admins: The ids of the users who may run that command.
        workspace_name: The workspace's subdomain, for links to threads. By default, Slack is asked.
        base_url: Another Web API to use, such as a fake in a test.
    """

    def __init__(
        self,
        bot_token: str,
        app_token: str,
        start_path: str | None,
        datastore: Datastore,
        active_channel: str,
        reset_user_command: str,
        admins: Collection[str],
        workspace_name: str | None = None,
        *,
        base_url: str | None = None,
    ) -> None:
        with needs_extra("slack", "SlackMessager"):
            from nanochain.quests.slack_api import SlackApi
        if not bot_token or not app_token:
            raise InputError("SlackMessager needs a bot_token (xoxb-...) and an app_token (xapp-...).")
        if not re.fullmatch("[A-Z0-9_]+", active_channel):
            raise InputError(f"active_channel is {active_channel!r}. Give the channel's id, such as C0123ABCD.")
        if isinstance(admins, str):
            raise InputError("admins is one string. Give a list of Slack user ids.")
        self.start_path = start_path
        self.datastore = datastore
        self.active_channel = active_channel
        self.reset_user_command = "/" + reset_user_command.removeprefix("/")
        self.admins = {admin.strip() for admin in admins}
        self.workspace_name = workspace_name
        self._api = SlackApi(bot_token, app_token, base_url)
        self._backlog = Backlog(datastore, f"waiting_in_{active_channel}")  # Slack never repeats what was acknowledged.
        self._seen = Recent()
        self._locks = PlayerLocks()
        self._waiting: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def send_messages(self, messages: Sequence[Message], do_send_message_hint: bool) -> None:
        for thread in {message.interaction_id for message in messages if message.resent}:
            await self._api.read_thread(await self._channel_of_thread(thread), thread)
        for post in posts(messages, do_send_message_hint):
            await self._api.post(await self._channel_of_thread(post["thread_ts"]), post)

    async def start(self, tick: Tick, start_interaction: StartInteraction) -> None:
        self._tick = tick
        self._start_interaction = start_interaction
        self._seen = Recent()
        left_over = await self._backlog.read()
        try:
            async with self._api.connected(self._on_event, self.reset_user_command, self._on_reset):
                for event in sorted(left_over.values(), key=lambda event: event["ts"]):
                    await self._on_event(event)
                logger.info("Connected to Slack, and listening in %s.", self.active_channel)
                await asyncio.Event().wait()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _on_event(self, event: Event) -> None:
        if event.get("bot_id") or "user" not in event or event.get("subtype") not in SPOKEN_SUBTYPES:
            return
        if event["type"] == "message" and not _in_thread(event):
            return
        # A mention arrives as both types of event, and either may be delivered again.
        key = f"{event['type']} {event['channel']} {event['ts']}"
        if key not in self._seen:
            self._seen.add(key)
            self._spawn(self._in_order(key, event))

    async def _in_order(self, key: str, event: Event) -> None:
        user = event["user"]
        _channel.set(event["channel"])
        if self._waiting[user] >= MAX_WAITING_MESSAGES:
            self._spawn(self._react("add", DROPPED, event))
            self._whisper(event, "You have too many messages waiting. Send this one again in a while.")
            await self._backlog.write(key, None)
            return
        self._waiting[user] += 1
        kept = {name: event[name] for name in KEPT_FIELDS if name in event}
        saving = asyncio.create_task(self._backlog.write(key, kept))  # A task, so that the event keeps its place.
        try:
            async with self._locks.hold(user):
                await asyncio.shield(saving)
                if event["type"] == "message":
                    await survived(self._on_reply(event))
                else:
                    await survived(self._on_mention(event))
                await self._backlog.write(key, None)
        finally:
            self._waiting[user] -= 1
            if not self._waiting[user]:
                del self._waiting[user]
            await saving

    async def _on_mention(self, event: Event) -> None:
        if _in_thread(event) and await self._owner(event):
            return  # It also arrives as a reply.
        if _in_thread(event) or event["channel"] != self.active_channel:
            self._whisper(event, f"To play, mention me in a new message in <#{self.active_channel}>.")
            return
        player = await self.datastore.get_player_by_id(event["user"])
        if player is None:
            await self._open(event)
        elif player.interaction_id != event["ts"]:
            self._whisper(event, f"You are already playing, in <{self._link(player)}|this thread>.")

    async def _open(self, event: Event) -> None:
        user = event["user"]
        player = Player(user, self.start_path or "", await self._display_name(user), event["ts"])
        opened = await self._attempt(event, self._start_interaction(_with_event(player, event)))
        if not opened and await self.datastore.get_player_by_id(user) is None:
            self._whisper(event, "Your game did not start. Mention me in a new message to try again.")

    async def _on_reply(self, event: Event) -> None:
        player = await self._owner(event)
        if player is None:
            return
        if player.id != event["user"]:
            self._whisper(event, f"This game is someone else's. To play, mention me in <#{self.active_channel}>.")
            return
        text = as_typed(event.get("text", "").replace(f"<@{self._api.identity['user_id']}>", "")).strip()
        if text and event["ts"] not in player.messager_state.get("processed_messages", ()):
            action = PlayerAction.say(text, id=event["ts"])
            await self._attempt(event, self._tick(_with_event(player, event), [action]))

    async def _on_reset(self, ack: Callable[[str], Awaitable[Any]], command: Event) -> None:
        target = re.search(r"<@(\w+)", command.get("text", ""))
        if command["user_id"] not in self.admins:
            await ack("Only this quest's admins can reset a player.")
        elif target is None:
            await ack(f"Name the player: {self.reset_user_command} @someone")
        else:
            user = target[1]
            if self._waiting[user]:  # An opening turn may be running, with nothing saved yet to remove.
                self._spawn(survived(self._remove_after_turns(user)))
            if await survived(self.datastore.remove_player(user)):
                await ack(f"<@{user}> has been reset.")
            else:
                await ack("The reset failed. See the quest's log.")

    async def _remove_after_turns(self, user: str) -> None:
        async with self._locks.hold(user):
            await self.datastore.remove_player(user)

    async def _attempt(self, event: Event, turn: Awaitable[None]) -> bool:
        """Await a turn, and show its progress in reactions, which never hold it up."""
        working = self._spawn(self._react("add", WORKING, event))
        succeeded = await survived(turn)

        async def show_outcome() -> None:
            await working
            await self._react("add", DONE if succeeded else FAILED, event)
            await self._react("remove", WORKING, event)

        self._spawn(show_outcome())
        return succeeded

    async def _owner(self, event: Event) -> Player | None:
        """The player whose game is in the event's thread. A thread's id is unique only in its channel."""
        player = await self.datastore.get_player_by_interaction_id(event["thread_ts"])
        if player is None or self._channel_of(player) != event["channel"]:
            return None
        return player

    async def _channel_of_thread(self, thread: str) -> str:
        channel = _channel.get(None)
        if channel is not None:
            return channel
        # Messages are being sent again, with no event in hand.
        player = await self.datastore.get_player_by_interaction_id(thread)
        return self._channel_of(player) if player else self.active_channel

    def _channel_of(self, player: Player) -> str:
        return str(player.messager_state.get("channel", self.active_channel))

    def _link(self, player: Player) -> str:
        home = self._api.identity["url"]
        if self.workspace_name:
            home = f"https://{self.workspace_name}.slack.com/"
        return f"{home}archives/{self._channel_of(player)}/p{player.interaction_id.replace('.', '')}"

    async def _display_name(self, user: str) -> str:
        reply = await self._optional("users_info", user=user, wait=False)
        if reply is None:
            return user
        profile = reply["user"].get("profile", {})
        return str(profile.get("display_name") or profile.get("real_name") or user)

    def _whisper(self, event: Event, text: str) -> None:
        """Tell only the event's author. The text is our own, so it is not escaped."""
        place = {"channel": event["channel"]}
        if _in_thread(event):
            place["thread_ts"] = event["thread_ts"]
        self._spawn(self._optional("chat_postEphemeral", user=event["user"], text=text, **place))

    async def _react(self, change: str, emoji: str, event: Event) -> None:
        place = {"channel": event["channel"], "timestamp": event["ts"]}
        await self._optional(f"reactions_{change}", name=emoji, wait=False, **place)

    async def _optional(self, method: str, **arguments: Any) -> Any:
        """Make a call that the game can do without."""
        try:
            return await self._api.call(method, **arguments)
        except NanochainError as error:
            logger.warning("%s", error)
            return None

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _in_thread(event: Event) -> bool:
    return bool(event.get("thread_ts", event["ts"]) != event["ts"])


def _with_event(player: Player, event: Event) -> Player:
    """A copy of the player that holds only the `messager_state` which this event sets. The rest stays as saved."""
    state = {"channel": event["channel"], "last_unprocessed_message": None, "last_processed_message": event["ts"]}
    return replace(player, messager_state=state)


def escaped(text: str) -> str:
    """Text that cannot form `<!channel>`, `<@U123>` or a link under a false label."""
    return html.escape(text, quote=False)


def as_typed(text: str) -> str:
    """Return what a user typed, without Slack's markup. A mention that gives only an id stays, as `<@U123>`."""
    text = _LINK.sub(_typed_link, text)
    text = _CHANNEL.sub(r"#\g<name>", text)
    text = _GROUP.sub(lambda group: "@" + (group["label"] or group["name"]), text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")  # Slack encodes only these three.


def _typed_link(link: re.Match[str]) -> str:
    url, label = link["url"], link["label"]
    if url.startswith("tel:") and label:  # The number is typed with spaces or brackets that its link lacks.
        return label
    if not label:
        return url.removeprefix("mailto:").removeprefix("tel:")
    if label.rstrip("/") in (url.rstrip("/"), _SCHEME.sub("", url).rstrip("/")):
        return label
    return f"{label} ({url.removeprefix('mailto:')})"


def sections(text: str) -> Iterator[str]:
    """The text, escaped, in pieces that each fit a block, cut at a line end or space where one is near."""
    start = 0
    while start < len(text):
        end = start + MAX_SECTION
        while _width(text[start:end]) > MAX_SECTION:
            excess = _width(text[start:end]) - MAX_SECTION
            end = min(end, len(text)) - max(1, excess // len("&amp;"))
        if end < len(text):
            middle = (start + end) // 2
            end = text.rfind("\n", middle, end) + 1 or text.rfind(" ", middle, end) + 1 or end
        if text[start:end].strip():
            yield escaped(text[start:end])
        start = end


def _width(text: str) -> int:
    # In UTF-16 units, the larger of the two ways in which an emoji may be counted.
    return len(escaped(text).encode("utf-16-le", "surrogatepass")) // 2


def posts(messages: Sequence[Message], hint: bool) -> list[dict[str, Any]]:
    """The `chat.postMessage` arguments for a turn's messages, all but the channel."""
    result: list[dict[str, Any]] = []
    for message in messages:
        message_id = message.id or os.urandom(8).hex()
        for number, section in enumerate(sections(message.text)):
            # Without `verbatim`, Slack turns a plain @channel in a block into a mention.
            text = {"type": "mrkdwn", "text": section, "verbatim": True}
            block = {"type": "section", "block_id": f"{message_id}-{number}", "text": text}
            speaker = {"username": message.name, "icon_url": message.icon}
            result.append({"thread_ts": message.interaction_id, "text": section, "blocks": [block], **speaker, **INERT})
    if result and hint:
        result[-1]["blocks"].append(HINT)
    return result
