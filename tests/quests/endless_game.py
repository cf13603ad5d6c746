"""A game that saves without pause, to be killed: python endless_game.py STORE_CLASS FILE PLAYERS"""

import asyncio
import subprocess
import sys
import time

from nanochain import quests as q

inventory = q.LocalInventory()


def step(path, player, actions):
    player.path_states["steps"] = steps = player.path_states.get("steps", 0) + 1
    player.path_states["padding"] = str(steps) * 2000
    inventory.grant(player, "coin")
    return q.PathResult(messages=[q.Message(f"{player.id} {steps}", player.id)])


class Printing(q.ScriptedMessager):
    async def send_messages(self, messages, do_send_message_hint):
        print(messages[0].text, flush=True)


async def whole_after_a_kill(store_class, file, players, delay):
    """How many players are whole after a kill, and have every turn that they were told of."""
    command = [sys.executable, __file__, store_class.__name__, file, str(players)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as game:
        lines = [game.stdout.readline() for _ in range(3 * players)]
        time.sleep(delay)
        game.kill()
        lines += game.stdout.readlines()
    store, whole = store_class(file), 0
    for player_id, told in dict(line.split() for line in lines if line.endswith("\n")).items():
        player = await store.get_player_by_id(player_id)
        steps = player.path_states["steps"]
        whole += (
            steps - int(told) in (0, 1)
            and player.path_states["padding"] == str(steps) * 2000
            and inventory.items(player) == {"coin": steps}
        )
    return whole


if __name__ == "__main__":
    store = getattr(q, sys.argv[1])(sys.argv[2])
    path = q.Path("walk", True, q.SequentialActionResolver(q.ArbitraryAgentAction(step)))
    scripts = dict.fromkeys(map(str, range(int(sys.argv[3]))), ("go",) * 10**5)
    asyncio.run(q.Quest("Steps", [path], Printing(store, scripts), store).run())
