"""An agent over 300 tools, on a model whose context could not hold a tenth of them.

OPENAI_BASE_URL=http://localhost:8080/v1 python examples/many_tools.py "What is the humidity in the cellar?"
"""

import sys

import nanochain as nc

ROOMS = [
    "attic", "balcony", "bathroom", "bedroom", "cellar", "conservatory", "dining room", "garage", "greenhouse", "gym",
    "hall", "kitchen", "laundry", "library", "living room", "nursery", "office", "pantry", "porch", "workshop",
]  # fmt: skip
READINGS = {
    "temperature": "19 °C", "humidity": "62%", "noise level": "35 dB", "brightness": "300 lux",
    "carbon dioxide": "640 ppm", "power use": "120 W", "smoke alarm": "quiet", "window": "closed", "door": "locked",
    "motion": "none", "water leak": "dry", "air pressure": "1012 hPa", "blinds": "half open", "radiator": "off",
    "wireless signal": "strong",
}  # fmt: skip


def sensor(room: str, reading: str) -> nc.Tool:
    """A pretend sensor. Real tools would come from functions, OpenAPI, YAML or MCP."""
    name = f"{room} {reading}".replace(" ", "_")
    return nc.Tool(name, f"Read the {reading} in the {room}.", lambda: READINGS[reading])


toolbox = nc.Toolbox(sensor(room, reading) for room in ROOMS for reading in READINGS)
nc.ReActAgent(verbose=True, tools=toolbox).run(" ".join(sys.argv[1:]) or "What is the humidity in the cellar?")
