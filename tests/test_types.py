"""What a user's type checker sees. Under --strict, an ignore that silences nothing is itself an error."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

import nanochain as nc


@dataclass
class Invoice:
    total: float


@nc.tool
def stock(item: str, shelf: int = 1) -> int:
    return 3


@nc.tool(needs_approval=True)
async def refund(order: int) -> str:
    return "Done."


class Echo:
    def complete(self, request: nc.Request) -> nc.Reply:
        return nc.Reply(nc.Message("assistant", request.messages[-1].content))


model = nc.ChatModel("echo", provider=Echo(), fallback=Echo())
agent = nc.ReActAgent(tools=[stock, refund], model=model)

assert_type(model.complete("?", output=Invoice).parsed, Invoice)
assert_type(model.complete("?", output=list[Invoice]).parsed, list[Invoice])
assert_type(model.stream("?", output=int).result, nc.Reply[int] | None)
assert_type(model.map(["?"], output=Invoice)[0], nc.Reply[Invoice] | nc.ModelError)
assert_type(model.complete("?").usage.cost, float | None)
assert_type(agent.solve("?", output=Invoice).parsed, Invoice)
assert_type(nc.ask("?", "folder", output=Invoice).parsed, Invoice)
model.complete("?", output=Invoice | None)
model.complete("?", output={"type": "object"})
model.complete("?", output=Invoice).parsed.totl  # type: ignore[attr-defined]

assert_type(stock("nails", shelf=2), int)
stock(7)  # type: ignore[arg-type]
stock("nails", self=2)  # type: ignore[call-arg]
refund(order="7")  # type: ignore[arg-type]


async def main() -> None:
    assert_type((await model.acomplete("?", output=Invoice)).parsed, Invoice)
    assert_type((await model.amap(["?"], output=Invoice))[0], nc.Reply[Invoice] | nc.ModelError)
    assert_type((await agent.asolve("?", output=Invoice)).parsed, Invoice)
    async for piece in model.astream("?"):
        assert_type(piece, str)
"""


def test_parsed_has_the_output_type_and_a_tool_keeps_its_signature(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # Reading the dependencies too would take several times as long.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--no-site-packages", "program.py"]
    environment = {**os.environ, "MYPYPATH": str(ROOT / "src")}
    checked = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr
