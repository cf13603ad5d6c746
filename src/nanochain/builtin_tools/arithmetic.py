"""A calculator that walks a syntax tree and knows only arithmetic."""

import ast
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from nanochain.errors import ToolError
from nanochain.tools.tool import tool

MAX_EXPRESSION_CHARS = 2_000
MAX_DIGITS = 4_000
_TOO_LARGE = 10**MAX_DIGITS
_SIGNS = str.maketrans({"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi", "\n": " ", "\t": " "})

# What Python would misread or warn about: quotes and comments, "10% - 5" as a remainder, and "1in x".
_NOT_ARITHMETIC = re.compile(r"[^\w .,()+*/%-]|\S% *[-+]|[\d.]j?(?:and|else|for|i[fns]|not|or)")


def _power(base: float, exponent: float) -> Any:
    if abs(base) > 1 and exponent > 0 and exponent * math.log10(abs(base)) > MAX_DIGITS:
        raise OverflowError
    return base**exponent


def _factorial(number: int) -> int:
    if number > MAX_DIGITS:
        raise OverflowError
    return math.factorial(number)


def _round(number: float, places: int = 0) -> float:
    """Halves round away from zero, as on paper. Python's own round takes 2.5 to 2, and 2.675 to 2.67."""
    if abs(places) > MAX_DIGITS:
        raise OverflowError
    scale = Fraction(10) ** operator.index(places)
    if isinstance(number, int):
        exact = Fraction(number)
    else:
        exact = Fraction(f"{number:.15g}")
    rounded = math.floor(abs(exact) * scale + Fraction(1, 2)) / scale
    if number < 0:
        rounded = -rounded
    if rounded.denominator == 1:
        return int(rounded)
    return float(rounded)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FROM_MATH = "sqrt exp log log2 log10 sin cos tan asin acos atan degrees radians floor ceil gcd"
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(math, name) for name in _FROM_MATH.split()} | {
    "abs": abs,
    "min": min,
    "max": max,
    "ln": math.log,
    "pow": _power,
    "round": _round,
    "factorial": _factorial,
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_GRAMMAR = (
    "Write numbers without separators, units or percent signs. "
    f"There are + - * / // % **, brackets, pi, e and {', '.join(_FUNCTIONS)}."
)


@tool(name="Calculator", read_only=True)
def calculator(expression: str) -> float:
    """Work out an arithmetic expression. Has + - * / // % **, sqrt, log (natural), round, sin (radians) and more.

    Args:
        expression: Such as "(1200 - 950) / 950 * 100".
    """
    if len(expression) > MAX_EXPRESSION_CHARS:
        raise ToolError(f"The expression is over the limit of {MAX_EXPRESSION_CHARS:,} characters. Split it.")
    source = expression.translate(_SIGNS).strip()
    try:
        if _NOT_ARITHMETIC.search(source):
            raise SyntaxError
        result = _value(ast.parse(source, mode="eval").body)
    except SyntaxError:
        raise ToolError(f"That is not an arithmetic expression. {_GRAMMAR}") from None
    except (RecursionError, MemoryError):
        raise ToolError("The expression is nested too deeply. Split it.") from None
    except ZeroDivisionError:
        raise ToolError("The expression divides by zero.") from None
    except OverflowError:
        raise ToolError(f"A number is too large: the limit is {MAX_DIGITS:,} digits, or 1e308 if not whole.") from None
    except (ValueError, TypeError) as error:
        raise ToolError(f"The expression has no value: {error}.") from None
    if isinstance(result, int):
        return result
    tidy = float(f"{result:.15g}")  # 0.1 + 0.2 is 0.3
    if math.isfinite(tidy):
        return tidy
    return result


def _value(node: ast.expr) -> float:
    value: Any
    match node:
        case ast.Constant(number) if type(number) in (int, float):
            value = number
        case ast.Name(name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(left), _value(right))
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), values, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_value, values))
        case _:
            raise SyntaxError
    if isinstance(value, complex):
        raise ValueError("it is not a real number")
    if abs(value) >= _TOO_LARGE:
        raise OverflowError
    result: float = value
    return result
