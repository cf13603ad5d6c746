import pytest

from nanochain.quests import ChangePathAction as Go
from nanochain.quests import Inventory, LocalInventory, Path, StakeActionResolver
from nanochain.quests import MessageAgentAction as Tell
from tests.quests.helpers import doing, in_a_loop, new_player, quest_of, saved, say, script, started

inventory = LocalInventory()


def toll(coins, *arguments, **options):
    purse = doing(lambda player, words: inventory.grant(player, "coin", coins))
    stake = StakeActionResolver([("coin", 2)], *arguments, **options)
    return quest_of(script("a", purse, Go("toll")), Path("toll", False, stake), script("beyond", Tell("in")))


def test_items_are_granted_listed_and_traded_whole_or_not_at_all():
    player = new_player()
    inventory.grant(player, "coin", 3)
    assert not inventory.trade(player, take={"coin": 1, "gem": 1}, give={"gem": 5})
    assert not inventory.trade(player, take=[("coin", 2), ("coin", 2)])
    assert inventory.has(player, "coin", 3)
    assert inventory.trade(player, take=[("coin", 3)], give={"oil": 1})
    inventory.items(player).clear()
    assert inventory.items(player) == {"oil": 1}
    assert not inventory.has(player, "coin")


@pytest.mark.parametrize("items", [{"coin": -1}, {"coin": 0}, {"coin": 1.5}, {"": 1}, ["coin"], ("coin", 2)])
def test_bad_items_are_refused(items):
    with pytest.raises(ValueError, match="not an item"):
        inventory.trade(new_player(), take=items)
    with pytest.raises(ValueError, match="not an item"):
        inventory.items(new_player(plugin_state={"inventory": items}))


def test_a_stakes_mistakes_are_reported_when_it_is_built():
    with pytest.raises(ValueError, match="at least one"):
        StakeActionResolver([])
    with pytest.raises(ValueError, match="'nowhere'"):
        toll(1, on_refused=[Go("nowhere")])


@in_a_loop
async def test_a_stake_holds_the_player_until_they_are_asked_and_agree():
    quest = toll(3, [Go("beyond", "path")])
    player = await started(quest)
    for words in ("yes", "no", "yes, but why?"):
        await say(quest, player, words)
        assert quest.messager.last == ["Hand over 2 x coin? Answer yes or no."]
    await say(quest, player, " Yes! ")
    assert quest.messager.last == ["You hand over 2 x coin.", "in"]
    assert inventory.items(await saved(quest)) == {"coin": 1}


@in_a_loop
async def test_a_player_who_lacks_the_items_keeps_what_they_have_and_may_refuse():
    quest = toll(1, [Go("beyond")], [Go("a")])
    player = await started(quest)
    for words in ("hello", "yes"):
        await say(quest, player, words)
    assert "You still need 1 x coin." in quest.messager.last[0]
    await say(quest, player, "no")
    assert (player.current_path, inventory.items(player)) == ("a", {"coin": 1})


@in_a_loop
async def test_a_stake_that_leads_nowhere_is_taken_once():
    quest = toll(4)
    player = await started(quest)
    for _ in range(5):
        await say(quest, player, "yes")
    assert inventory.items(player) == {"coin": 2}


@in_a_loop
async def test_items_come_back_if_the_turn_fails():
    quest = toll(2, [doing(lambda *_: 1 / 0)])
    player = await started(quest)
    await say(quest, player, "hello")
    with pytest.raises(ZeroDivisionError):
        await say(quest, player, "yes")
    assert inventory.items(await saved(quest)) == {"coin": 2}


@in_a_loop
async def test_a_backend_may_be_async():
    class Broke(Inventory):
        async def items(self, player):
            return {}

        async def trade(self, player, *, take=(), give=()):
            return False

    quest = toll(2, [Go("beyond")], inventory=Broke())
    player = await started(quest)
    for _ in range(2):
        await say(quest, player, "yes")
    assert "You still need 2 x coin." in quest.messager.last[0]
