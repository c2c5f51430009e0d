"""Arithmetic, read as a syntax tree and never run as code."""

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from app.chats.outputs import Output
from app.tools.tool import Arguments, Tool, text_parameters
from engine.errors import DunnockError
from engine.stopping import StopFlag

MAX_CHARACTERS = 500
MAX_DIGITS = 1000

_TYPOGRAPHY = str.maketrans({"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi"})
_TOO_LARGE = 10**MAX_DIGITS
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}


def _power(base: float, exponent: float) -> float:
    if abs(base) > 1 and exponent * math.log10(abs(base)) > MAX_DIGITS:
        raise OverflowError
    is_exact = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
    return base**exponent if is_exact else math.pow(base, exponent)


def _small(number: int) -> int:
    """For a number with which the time of a function grows."""
    if abs(number) > MAX_DIGITS:
        raise OverflowError
    return number


def _rounded(value: float, places: int = 0) -> float:
    """As on paper: a half of the number as it is written goes away from zero."""
    scale = Fraction(10) ** operator.index(_small(places))
    size = math.floor(abs(Fraction(_spelled(value))) * scale + Fraction(1, 2)) / scale
    rounded = -size if value < 0 else size
    return int(rounded) if rounded.denominator == 1 else float(rounded)


def _spelled(value: float) -> str:
    # Fifteen digits are all that a float is sure of, so 0.1 + 0.2 shows as 0.3.
    return str(value) if isinstance(value, int) else f"{value:.15g}"


_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_MATH = (
    "sqrt cbrt exp log log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh "
    "degrees radians floor ceil hypot gcd lcm"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
    "ln": math.log,
    "abs": abs,
    "min": min,
    "max": max,
    "pow": _power,
    "round": _rounded,
    "factorial": lambda number: math.factorial(_small(number)),
}
_ALLOWED = f"numbers, + - * / // % ^, brackets, pi, e, and the functions {', '.join(_FUNCTIONS)}"


def calculate(expression: str) -> str:
    if len(expression) > MAX_CHARACTERS:
        raise DunnockError(f"The expression is longer than {MAX_CHARACTERS} characters.")
    try:
        source = " ".join(expression.translate(_TYPOGRAPHY).split())
        value = _value(ast.parse(source, mode="eval").body)
    except (SyntaxError, RecursionError) as error:
        raise DunnockError(f"The expression cannot be read. Use only {_ALLOWED}.") from error
    except ZeroDivisionError as error:
        raise DunnockError("The expression divides by zero.") from error
    except OverflowError as error:
        raise DunnockError("A number in the calculation is too large.") from error
    except (ValueError, TypeError) as error:
        raise DunnockError(f"The expression has no real value: {error}.") from error
    return _spelled(value)


def _value(node: ast.expr) -> float:
    result: float
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            result = number
        case ast.Name(name) if name in _CONSTANTS:
            result = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(left), _value(right))
        case ast.Call(ast.Name(name), values, []) if name in _FUNCTIONS:
            result = _FUNCTIONS[name](*map(_value, values))
        case _:
            raise SyntaxError
    if not abs(result) < _TOO_LARGE:
        raise OverflowError
    return result


def _run(arguments: Arguments, stop: StopFlag) -> Output:
    return Output(calculate(arguments["expression"]))


CALCULATOR = Tool(
    "calculator",
    "Calculate the value of a mathematical expression.",
    text_parameters(["expression"], expression="For example (12.5 + 3) * 2^10 or sqrt(2)"),
    _run,
    needs_approval=False,
)
