import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain import ToolError
from nanochain.builtin_tools import calculator

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (" 2 + 3 * 4\n", 14),
        ("2 * 3^2", 18),
        ("-2**2", -4),
        ("0.1 + 0.2", 0.3),
        ("6 × 7 ÷ 4 − 1", 9.5),
        ("7 // 2 + 7 % 2", 4),
        ("2**100", 2**100),
        ("math.sqrt(16) + max(1, 2) + factorial(3)", 12),
        ("log(e) + cos(pi)", 0),
        ("round(2.5)", 3),
        ("round(-2.675, 2)", -2.68),
        ("round(1250, -2)", 1300),
        ("floor(0.29 * 100)", 29),
        ("ceil(1.1 * 100)", 110),
        ("ceil(sqrt(2) ** 2)", 2),
        ("0.3 // 0.1 + 0.3 % 0.1", 3),
        ("1000000.1 - 1000000", 0.1),
        ("0.1 + 0.2 - 0.3", 0),
        ("1 / 3 * 3 - 1", 0),
        ("3 ^ -1 * 3", 1),
        ("round(1.000001 ^ 1000000, 4)", 2.7183),
        ("gcd(120,360)", 120),
    ],
)
def test_values(expression, value):
    assert calculator(expression) == value


@pytest.mark.parametrize(
    "expression",
    ['open("x")', "open(1)", "().__class__", "x", "", "1,000 + 1", "100 + 10% - 5", "1 # + 2", "True", "1j", "1if 1"],
)
def test_only_arithmetic(expression):
    with pytest.raises(ToolError, match="not an arithmetic expression"):
        calculator(expression)


@pytest.mark.parametrize("expression", ["min(1,500, 2,300)", "max(1,000)"])
def test_a_thousands_separator_is_not_read_as_a_comma_between_arguments(expression):
    with pytest.raises(ToolError, match="without separators"):
        calculator(expression)


@pytest.mark.parametrize(
    ("expression", "problem"),
    [("1/0", "by zero"), ("sqrt(-1)", "no value"), ("(-8)**0.5", "not a real"), ("max()", "no value")],
)
def test_no_value(expression, problem):
    with pytest.raises(ToolError, match=problem):
        calculator(expression)


@pytest.mark.limit
@pytest.mark.parametrize(
    "expression",
    ["9**9**9", "pow(9, 10**9)", "factorial(10**8)", "round(5, -10**9)", "10**3000 * 10**3000", "1e308 * 10"],
)
def test_huge_numbers_are_refused(expression):
    with pytest.raises(ToolError, match="too large"):
        calculator(expression)


@pytest.mark.limit
@pytest.mark.parametrize("expression", ["1+" * 5000 + "1", "-" * 1990 + "1"], ids=["long", "deep"])
def test_huge_expressions_are_refused(expression):
    with pytest.raises(ToolError, match="Split it"):
        calculator(expression)


TOKENS = [*"0129.,()+-*/%^e j_", "**", "//", "1e308", "pi", "round(", "log(", "factorial(", "gcd(", "if", "0x"]


@given(st.lists(st.sampled_from(TOKENS), max_size=12).map("".join))
def test_any_text_gives_a_number_or_a_tool_error(expression):
    with suppress(ToolError):
        value = calculator(expression)
        assert type(value) is int or math.isfinite(value)
