"""A donkeycar `myconfig.py` as a setup. The file is parsed, and never run."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hairpin.config.base import Tree, nest
from hairpin.config.toml_files import LARGEST_FILE
from hairpin.errors import InputError

# Where two give the same setting, the later wins.
_SETTINGS = {
    "IMAGE_W": "sim.camera.width",
    "IMAGE_H": "sim.camera.height",
    "DRIVE_LOOP_HZ": "sim.race.tick_rate",
    "JOYSTICK_STEERING_SCALE": "sim.race.steer_limit",
    "JOYSTICK_MAX_THROTTLE": "sim.race.throttle_max",
    "HAIRPIN_MAX_THROTTLE": "sim.race.throttle_max",
    "MAX_SPEED": "sim.car.top_speed",
    "MAX_STEERING_ANGLE": "sim.car.max_steering",
}
_DEPTH = "IMAGE_DEPTH"
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "int": math.trunc,
    "float": float,
    "round": round,
    "math.radians": math.radians,
}
_PI = "math.pi", "np.pi", "numpy.pi"


def read_myconfig(path: Path) -> Tree:
    """Return the settings that the file's own lines give, over the preset `donkey`."""
    values: dict[str, float] = {}
    unknown: dict[str, int] = {}  # the line that last set each name to something else
    for statement in _parse(path).body:
        numbers = {name: _number(x, values) for name, x in _assignments(statement)}
        for name in _names_set_by(statement):
            if (number := numbers.get(name)) is None:
                unknown[name] = statement.lineno
                values.pop(name, None)
            else:
                values[name] = number
                unknown.pop(name, None)
    for name in sorted(unknown.keys() & {*_SETTINGS, _DEPTH}):
        raise InputError(
            f"{path}, line {unknown[name]}: only running the file would tell {name}, and Hairpin "
            "never does. Write it as a plain number."
        )
    if values.get(_DEPTH, 3) != 3:
        raise InputError(f"{path}: Hairpin's pilots see in colour, so {_DEPTH} should be 3.")
    if "JOYSTICK_STEERING_SCALE" in values:  # a sign turns the stick round, and the car clips it
        values["JOYSTICK_STEERING_SCALE"] = min(abs(values["JOYSTICK_STEERING_SCALE"]), 1)
    found = {key: values[name] for name, key in _SETTINGS.items() if name in values}
    whole = {key: int(x) for key, x in found.items() if ".camera." in key and x.is_integer()}
    return {"extends": "donkey", **nest(found | whole)}


def _parse(path: Path) -> ast.Module:
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is no file of under {LARGEST_FILE >> 20} MB.")
        content = path.read_bytes()
        with warnings.catch_warnings(action="ignore"):  # of escapes, as in Windows paths
            module = ast.parse(content)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{path} is not valid Python: {error}.") from error
    # donkeycar writes the file with all of its settings commented out.
    if "config" not in path.name.lower() and not any(x.encode() in content for x in _SETTINGS):
        raise InputError(f"{path} is not donkeycar's myconfig.py. Other setups are TOML files.")
    return module


def _assignments(statement: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    """List the names that a plain assignment sets, each with its expression."""
    if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
        yield statement.target.id, ast.BinOp(statement.target, statement.op, statement.value)
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return
    for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        pairs = [(target, statement.value)]
        if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            pairs = list(zip(target.elts, statement.value.elts, strict=False))
        yield from ((name.id, value) for name, value in pairs if isinstance(name, ast.Name))


def _names_set_by(statement: ast.stmt) -> Iterator[str]:
    """List all names that it may set, even under an `if` or by an import."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name


def _number(node: ast.expr, values: Mapping[str, float]) -> float | None:
    try:
        number = _evaluate(node, values)
    except (ArithmeticError, KeyError, RecursionError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _evaluate(node: ast.expr, values: Mapping[str, float]) -> float:
    """Work out arithmetic on numbers and earlier names, or raise KeyError."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name):
            return values[name]
        case ast.Attribute() if ast.unparse(node) in _PI:
            return math.pi
        case ast.UnaryOp(op=op, operand=operand):
            return float(_OPERATORS[type(op)](_evaluate(operand, values)))
        case ast.BinOp(left=left, op=op, right=right):
            return float(_OPERATORS[type(op)](_evaluate(left, values), _evaluate(right, values)))
        case ast.Call(func=function, args=[argument], keywords=[]):
            return float(_FUNCTIONS[ast.unparse(function)](_evaluate(argument, values)))
    raise KeyError(node)
