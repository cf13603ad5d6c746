"""JSON Schema's regular expressions, which are ECMA-262 and not Python's."""

import re
import warnings
from functools import lru_cache
from typing import Any

# Where ECMA-262 and Python read a pattern differently
_PATTERN_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\$")
_ECMA_TOKENS = {"$": r"\Z", "[^]": r"[\s\S]"} | {rf"\{letter}": rf"(?a:\{letter})" for letter in "dDwWbB"}
_ECMA_CLASSES = {r"\d": "[:digit:]", r"\w": "_A-Za-z[:digit:]"}


def matches(pattern: str, text: str) -> bool:
    """Whether the text matches. A pattern that cannot be read is left for the tool itself to apply."""
    compiled = _compile_pattern(pattern)
    return compiled is None or compiled.search(text) is not None


@lru_cache(maxsize=1024)
def _compile_pattern(pattern: str) -> Any:
    """Compile an ECMA-262 pattern, or return None if it is not valid."""
    import regex  # It has \p{L} and (?<name>...).

    pattern = re.sub(r"\\u\{([0-9A-Fa-f]{1,6})\}", lambda found: f"\\U{found[1]:0>8}", pattern)
    pattern = re.sub(r"\\k<(\w+)>", r"\\g<\1>", pattern)
    try:
        return regex.compile(_PATTERN_TOKEN.sub(_in_python_syntax, pattern))
    except (regex.error, OverflowError):
        return None


def _in_python_syntax(found: re.Match[str]) -> str:
    token = found[0]
    if token in _ECMA_TOKENS:
        return _ECMA_TOKENS[token]
    if token.startswith("["):
        return re.sub(r"\\.", lambda escape: _ECMA_CLASSES.get(escape[0], escape[0]), token)
    return token


@lru_cache(maxsize=1024)
def is_portable_pattern(pattern: str) -> bool:
    r"""Whether Python's `re` reads the pattern. OpenAI refuses a tool with any other, such as `\p{L}`."""
    if "[:" in pattern:  # A POSIX class, which `re` misreads
        return False
    with warnings.catch_warnings(action="error"):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, Warning):
            return False
    return True
