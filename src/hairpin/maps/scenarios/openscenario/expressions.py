"""OpenSCENARIO's `${...}` expressions. They are parsed as arithmetic, and never run as code."""

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from hairpin.errors import InputError

_LONGEST = 1000  # characters
_PARAMETER = re.compile(r"\$([A-Za-z_]\w*)")
_PREFIX = "parameter_"  # so that a parameter may be called `in` or `max`
_CONSTANTS = {"pi": math.pi, "true": 1.0, "false": 0.0}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: math.fmod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.And: lambda *values: all(values),
    ast.Or: lambda *values: any(values),
}
_PLAIN = ("floor", "ceil", "sqrt", "pow", "sin", "cos", "tan", "asin", "acos", "atan")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _PLAIN},
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "sign": lambda x: (x > 0) - (x < 0),
    "abs": abs,
    "min": min,
    "max": max,
}


def evaluate(expression: str, look_up: Callable[[str], str]) -> float:
    """Return the value of what stands between `${` and `}`. True is 1, and false is 0."""

    def value_of(node: ast.expr) -> float:
        match node:
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.Name(id=name) if name.startswith(_PREFIX):
                written = look_up(name.removeprefix(_PREFIX))
                return _CONSTANTS[written] if written in ("true", "false") else float(written)
            case ast.Name(id=name) if name in _CONSTANTS:
                return _CONSTANTS[name]
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return float(_OPERATORS[type(op)](value_of(left), value_of(right)))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return float(_OPERATORS[type(op)](value_of(operand)))
            case ast.BoolOp(op, values):
                return float(_OPERATORS[type(op)](*map(value_of, values)))
            case ast.Call(ast.Name(id=name), arguments, []) if name in _FUNCTIONS:
                return float(_FUNCTIONS[name](*map(value_of, arguments)))
        raise SyntaxError

    if len(expression) > _LONGEST:
        raise InputError(f"an expression is over the limit of {_LONGEST:,} characters")
    source = " ".join(_PARAMETER.sub(rf"{_PREFIX}\1", expression).split())
    try:
        if not re.fullmatch(r"[\w .,+\-*/%()]+", source, re.ASCII):
            raise SyntaxError
        return value_of(ast.parse(source, mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        cause = "is not an expression of OpenSCENARIO"
    except (ArithmeticError, ValueError):
        cause = "has no value as a number"
    raise InputError(f"${{{expression[:80]}}} {cause}")
