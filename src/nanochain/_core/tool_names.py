"""Tool names in the form that model servers take."""

import hashlib
import re
from collections.abc import Iterable

_MAX_LENGTH = 64
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def tool_aliases(names: Iterable[str]) -> dict[str, str]:
    """A distinct alias of up to 64 legal characters for each name. A legal name is its own alias."""
    aliases = {name: _ILLEGAL.sub("_", name)[:_MAX_LENGTH] for name in names}
    taken = {name for name, alias in aliases.items() if name == alias}
    for name in sorted(aliases.keys() - taken):
        if aliases[name] in taken or not aliases[name].strip("_"):
            suffix = "_" + hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
            aliases[name] = aliases[name][: _MAX_LENGTH - len(suffix)] + suffix
        taken.add(aliases[name])
    return aliases
