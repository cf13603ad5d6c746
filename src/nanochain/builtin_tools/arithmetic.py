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
_THOUSANDS = re.compile(r"\d,\d{3}\b")

Number = int | Fraction | float  # Arithmetic is exact. Only roots, logarithms and the like give floats.


def _divide(dividend: Number, divisor: Number) -> Number:
    return dividend * Fraction(1) / divisor  # Two whole numbers would give a float.


def _power(base: Number, exponent: Number) -> Any:
    exact = Fraction(base)
    digits_of_base = math.log10(max(abs(exact.numerator), exact.denominator))
    if abs(Fraction(exponent)) * Fraction(digits_of_base) > MAX_DIGITS:
        return float(base) ** exponent  # Too long to be exact. This overflows if it is also too large.
    if exponent < 0:
        return exact**exponent
    return base**exponent


def _factorial(number: int) -> int:
    if number > MAX_DIGITS:
        raise OverflowError
    return math.factorial(number)


def _round(number: Number, places: int = 0) -> Number:
    """Halves round away from zero, as on paper. Python's own round takes 2.5 to 2, and 2.675 to 2.67."""
    if abs(places) > MAX_DIGITS:
        raise OverflowError
    scale = Fraction(10) ** operator.index(places)
    rounded = math.floor(abs(_exact(number)) * scale + Fraction(1, 2)) / scale
    if number < 0:
        rounded = -rounded
    if rounded.denominator == 1:
        return int(rounded)
    return rounded


def _exact(number: Number) -> Fraction:
    """A float without the error in its last digits, which could tip it over a whole number."""
    if isinstance(number, float):
        return Fraction(f"{number:.15g}")
    return Fraction(number)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FROM_MATH = "sqrt exp log log2 log10 sin cos tan asin acos atan degrees radians gcd"
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(math, name) for name in _FROM_MATH.split()} | {
    "abs": abs,
    "min": min,
    "max": max,
    "floor": lambda number: math.floor(_exact(number)),
    "ceil": lambda number: math.ceil(_exact(number)),
    "ln": math.log,
    "pow": _power,
    "round": _round,
    "factorial": _factorial,
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_GRAMMAR = (
    "Write numbers without separators, units or percent signs, and put a space after each comma. "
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
        if _NOT_ARITHMETIC.search(source) or _has_separators(source):
            raise SyntaxError
        result = _value(ast.parse(source, mode="eval").body)
        if isinstance(result, Fraction):
            result = float(result)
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
    tidy = float(f"{result:.15g}")  # sqrt(2) ** 2 is 2
    if math.isfinite(tidy):
        return tidy
    return result


def _has_separators(source: str) -> bool:
    """Whether a comma stands inside a number, as in `min(1,500, 2,000)`, which Python reads as four numbers."""
    groups = _THOUSANDS.findall(source)
    return bool(groups) and (", " in source or any(",0" in group for group in groups))


def _value(node: ast.expr) -> Number:
    value: Any
    match node:
        case ast.Constant(number) if type(number) is int:
            value = number
        case ast.Constant(float(number)):
            if math.isinf(number):
                raise OverflowError
            value = Fraction(repr(number))  # As it was written: no float is exactly 0.1.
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
    if isinstance(value, Fraction) and value.denominator >= _TOO_LARGE:
        return float(value)
    result: Number = value
    return result
