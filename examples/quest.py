"""The Dark Light: a short quest with two model-led characters and a can of oil that you cannot do without.

Play it in a terminal, with OPENAI_API_KEY or OPENAI_BASE_URL set:

    python examples/quest.py

With SLACK_BOT_TOKEN, SLACK_APP_TOKEN, SLACK_CHANNEL and SLACK_ADMINS set, `--slack` serves it there.
"""

import asyncio
import os
import sys
from contextlib import suppress

from nanochain.quests import (
    ArbitraryAgentAction,
    ChangePathAction,
    LlmActionResolver,
    LlmTool,
    LlmToolResult,
    LocalInventory,
    MessageAgentAction,
    Path,
    PathResult,
    Quest,
    RemovePlayerAction,
    SequentialActionResolver,
    SlackMessager,
    SqliteDatastore,
    StakeActionResolver,
    TerminalMessager,
)

inventory = LocalInventory()

CHANDLER_GREETS = "Evening. I sell lamp oil, a coin a can. The ferry to the lighthouse leaves from the quay."
KEEPER_GREETS = "The lamp is dry and the boats are out. Tell me you have brought oil."


def has_oil(ctx):
    return inventory.has(ctx.player, "oil")


def always(ctx):
    return True


def fill_purse(path, player, player_actions):
    inventory.grant(player, "coin", 3)
    return PathResult()


def sell_oil(ctx, params):
    if not inventory.trade(ctx.player, take={"coin": 1}, give={"oil": 1}):
        return LlmToolResult([MessageAgentAction("Your purse is empty.")], "The customer has no coin.")
    return LlmToolResult([MessageAgentAction("You pay a coin and take a can of oil.")], "The oil is sold.")


def light_lamp(ctx, params):
    inventory.trade(ctx.player, take={"oil": 1})
    return ChangePathAction("dawn", next_action="path")


def going_to(path_id):
    return lambda ctx, params: ChangePathAction(path_id, next_action="path")


def playing(role, rules):
    """Small models call tools far more often when the prompt names each one and says when."""
    return (
        f"You are the {role} in a text game, and you act by calling functions. {rules} "
        "Otherwise answer in one sentence."
    )


def chandler_prompt(ctx):
    selling = "" if has_oil(ctx) else "When the player asks for oil, call sell_oil. "
    return playing("chandler", f"{selling}When the player leaves, call go_to_ferry.")


def keeper_prompt(ctx):
    if has_oil(ctx):
        return playing("lighthouse keeper", "When the player offers oil, call light_lamp.")
    return playing("lighthouse keeper", "The player has no oil. When they leave to fetch some, call row_back.")


def paths(model=None):
    chandler = LlmActionResolver(
        chandler_prompt,
        [
            LlmTool("sell_oil", "Sell the customer a can of oil.", [], lambda ctx: not has_oil(ctx), sell_oil),
            LlmTool("go_to_ferry", "Send the customer to the ferry.", [], always, going_to("ferry")),
        ],
        model=model,
        name="Chandler",
    )
    keeper = LlmActionResolver(
        keeper_prompt,
        [
            LlmTool("light_lamp", "Light the lamp with the visitor's oil.", [], has_oil, light_lamp),
            LlmTool("row_back", "Send the visitor back to the shop.", [], always, going_to("rowing_back")),
        ],
        model=model,
        name="Keeper",
    )
    harbour = SequentialActionResolver(
        ArbitraryAgentAction(fill_purse),
        MessageAgentAction("Dusk, and the lighthouse is dark. With three coins, you enter the chandler's shop."),
        MessageAgentAction(CHANDLER_GREETS, name="Chandler"),
        ChangePathAction("shop"),
    )
    ferry = StakeActionResolver(
        [("coin", 1)],
        on_paid=[ChangePathAction("crossing", next_action="path")],
        on_refused=[MessageAgentAction("You walk back to the shop."), ChangePathAction("shop")],
        name="Ferry pilot",
    )
    crossing = SequentialActionResolver(
        MessageAgentAction("The ferry noses through the fog. Ninety steps up, someone is waiting."),
        MessageAgentAction(KEEPER_GREETS, name="Keeper"),
        ChangePathAction("lamp_room"),
    )
    rowing_back = SequentialActionResolver(
        ArbitraryAgentAction(fill_purse),
        MessageAgentAction("The keeper lends you a skiff and three coins. You row back to the shop."),
        ChangePathAction("shop"),
    )
    dawn = SequentialActionResolver(
        MessageAgentAction("The wick catches. One by one, the boats turn for home. The end."),
        RemovePlayerAction(),
    )
    return [
        Path("harbour", True, harbour),
        Path("shop", False, chandler),
        Path("ferry", True, ferry),
        Path("crossing", True, crossing),
        Path("lamp_room", False, keeper),
        Path("rowing_back", True, rowing_back),
        Path("dawn", True, dawn),
    ]


def slack_messager(datastore):
    return SlackMessager(
        bot_token=os.environ["SLACK_BOT_TOKEN"],
        app_token=os.environ["SLACK_APP_TOKEN"],
        start_path="harbour",
        datastore=datastore,
        active_channel=os.environ["SLACK_CHANNEL"],
        reset_user_command="/quest-reset",
        admins=os.environ["SLACK_ADMINS"].split(","),
    )


if __name__ == "__main__":
    datastore = SqliteDatastore("dark-light.db")
    messager = slack_messager(datastore) if "--slack" in sys.argv else TerminalMessager(datastore)
    with suppress(KeyboardInterrupt):
        asyncio.run(Quest("The Dark Light", paths(), messager, datastore).run())
