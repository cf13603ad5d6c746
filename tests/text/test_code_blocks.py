import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain import split_text

BLOCK = "```python\n# Add them up.\ntotal = 0\n\n# Then print. It is short.\nprint(total)\n```"
PYTHON = [
    "import math\n\nTAU = 2 * math.pi",
    '# Cached.\n@cache\ndef area(r):\n    """One. Two."""\n\n    return r * r',
    "def grow(\n    r,\n):\n    r += 1\n\n    # More.\n    return r",
]
JAVASCRIPT = [
    "/** Adds. */\nfunction add(a)\n{\n  a++;\n\n  return a;\n}",
    "const b = () => {\n  go();\n\n  stop();\n};",
]


def pieces(*arguments, **options):
    return [chunk.text for chunk in split_text(*arguments, **options)]


@pytest.mark.parametrize("code", [True, None])
def test_python_is_cut_at_definitions(code):
    assert pieces("\n\n\n".join(PYTHON), 80, code=code) == PYTHON


def test_a_definition_keeps_its_comment_and_its_braces():
    assert pieces("\n".join(JAVASCRIPT), 75, code=True) == JAVASCRIPT


def test_a_long_class_is_cut_at_its_methods():
    methods = [f"def {name}(self):\n        x = 1\n\n        return x" for name in "abc"]
    source = "class A:\n    " + "\n\n    ".join(methods)
    assert pieces(source, 85) == [f"class A:\n    {methods[0]}", *methods[1:]]


@pytest.mark.parametrize("fence", ["```", "~~~~"])
@given(words=st.integers(0, 40), room=st.integers(0, 60), overlap=st.sampled_from([0, 30]), gap=st.sampled_from("12"))
def test_a_fenced_block_that_fits_is_never_cut(fence, words, room, overlap, gap):
    block = BLOCK.replace("```", fence)
    text = ("\n" * int(gap)).join(["# Use", "Do so. " * words, block, "And then. " * 9, block, "End."])
    chunks = pieces(text, len(block) + room, overlap)
    assert sum(chunk.count(block) for chunk in chunks) == 2
    assert all(fence not in chunk.replace(block, "") for chunk in chunks)


def test_a_long_fenced_block_is_cut_at_definitions():
    text = "Like so:\n\n```\n" + "\n\n".join(PYTHON[1:]) + "\n```"
    assert pieces(text, 100) == [f"Like so:\n\n```\n{PYTHON[1]}", f"{PYTHON[2]}\n```"]


def test_a_fence_that_never_closes_is_prose():
    assert pieces("```\nOne two.\n# B\nThree.", 16) == ["```\nOne two.", "# B\nThree."]
