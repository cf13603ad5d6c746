"""Items that players hold, and a path that asks for some of them."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from nanochain.errors import InputError
from nanochain.quests.data import MaybeAsync, Player, PlayerAction, settled, speech
from nanochain.quests.paths import ActionResolver, AgentAction, MessageAgentAction, checked_actions

Items = Mapping[str, int] | Iterable[tuple[str, int]]

YES = ("yes", "y", "yeah", "yep", "ok", "okay", "sure", "yes please")
NO = ("no", "n", "nope", "no thanks")


class Inventory(ABC):
    """Where players' items are kept. A backend that waits on a network should make these methods async."""

    @abstractmethod
    def items(self, player: Player) -> MaybeAsync[dict[str, int]]:
        """Return how many of each item `player` holds."""

    @abstractmethod
    def trade(self, player: Player, *, take: Items = (), give: Items = ()) -> MaybeAsync[bool]:
        """Swap the items in `take` for those in `give`. If `player` lacks any, change nothing and return False."""

    def grant(self, player: Player, item: str, quantity: int = 1) -> MaybeAsync[bool]:
        """Give `player` this `quantity` of `item`."""
        return self.trade(player, give={item: quantity})


class LocalInventory(Inventory):
    """Keeps items in `player.plugin_state["inventory"]`, so they are saved or undone with the turn."""

    def items(self, player: Player) -> dict[str, int]:
        return dict(_counted(player.plugin_state.get("inventory", {})))

    def has(self, player: Player, item: str, quantity: int = 1) -> bool:
        """Return whether `player` holds at least `quantity` of `item`."""
        return self.items(player).get(item, 0) >= quantity

    def trade(self, player: Player, *, take: Items = (), give: Items = ()) -> bool:
        held = Counter(self.items(player))
        taken = _counted(take)
        given = _counted(give)
        if not taken <= held:
            return False
        player.plugin_state["inventory"] = dict(held - taken + given)
        return True


class StakeActionResolver(ActionResolver):
    """Holds the player on a path until they agree to hand over some items.

    Args:
        items: The stake, as (name, quantity) pairs or a dict.
        on_paid: The actions to run once it is paid. It is due on each visit or, with no actions here, only once.
        on_refused: The actions to run if the player says no.
        inventory: Where items are kept. By default, a `LocalInventory`.
        name: The name of the speaker who asks.
        icon_url: The URL of the speaker's picture.
    """

    def __init__(
        self,
        items: Items,
        on_paid: Iterable[AgentAction] = (),
        on_refused: Iterable[AgentAction] = (),
        *,
        inventory: Inventory | None = None,
        name: str | None = None,
        icon_url: str | None = None,
    ) -> None:
        self.items = _counted(items)
        if not self.items:
            raise InputError("A stake needs at least one item, such as [('coin', 2)].")
        self.on_paid = checked_actions(on_paid, "on_paid")
        self.on_refused = checked_actions(on_refused, "on_refused")
        self.fixed_actions = [*self.on_paid, *self.on_refused]
        self.inventory = inventory or LocalInventory()
        self.name = name
        self.icon_url = icon_url

    async def tick(self, player: Player, player_actions: Sequence[PlayerAction]) -> Sequence[AgentAction]:
        state = player.path_states.setdefault(player.current_path, {})
        if state.get("stake") == "paid":
            return []
        # A yes counts only as the answer to this question, never to one from an earlier path.
        answer = ""
        if state.pop("stake", None) == "asked":
            said = " ".join(speech(player_actions)).lower()
            answer = " ".join(re.findall(r"\w+", said))
        if answer in YES and await settled(self.inventory.trade(player, take=self.items)):
            if not self.on_paid:
                state["stake"] = "paid"
            return [self._say(f"You hand over {_listed(self.items)}."), *self.on_paid]
        if answer in NO and self.on_refused:
            return self.on_refused
        state["stake"] = "asked"
        held: dict[str, int] = await settled(self.inventory.items(player))
        lacking = self.items - Counter(held)
        shortfall = f" You still need {_listed(lacking)}." if lacking else ""
        return [self._say(f"Hand over {_listed(self.items)}?{shortfall} Answer yes or no.")]

    def _say(self, text: str) -> AgentAction:
        return MessageAgentAction(text, self.name, self.icon_url)


def _counted(items: Items) -> Counter[str]:
    if isinstance(items, Mapping):
        items = items.items()
    counts: Counter[str] = Counter()
    for pair in items:
        match pair:
            case (str(name), int(quantity)) if name and quantity > 0:
                counts[name] += quantity
            case _:
                raise InputError(f"{pair!r} is not an item. Give a name and a whole number above 0: ('coin', 2).")
    return counts


def _listed(items: Mapping[str, int]) -> str:
    return ", ".join(f"{quantity} x {name}" for name, quantity in items.items())
