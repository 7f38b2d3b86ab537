"""More inputs, each of which shows faults that one mild draw hides."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import ml_dtypes
import numpy as np

from hlo2graph.hlo import Instruction, dtypes, leaves
from hlo2graph.hlo.dataflow import Array, Flow
from hlo2graph.hlo.uses import MOVES, Role
from hlo2graph.parity.arrays import Arrays

_TESTS = ("compare", "maximum", "minimum", "clamp")
_SIZES = ("get-dimension-size", "dynamic-iota")
_FARTHEST = 1e6  # a larger constant stands for infinity, or is a hash's
_MOST_THRESHOLDS = 3
TABLE = 1 << 22  # elements: a larger input is a table or a weight, and dear to hold many times
_FEW_INPUTS = 8
_MOST_IN_TURN = 16  # values of a scalar index, which then takes each of them

_Floats: TypeAlias = Callable[[np.ndarray], np.ndarray]  # from standard normal values


@dataclass(frozen=True)
class Constants:
    """The program's scalars."""

    floats: list[float]  # all of them
    thresholds: list[float]  # the floats that something is compared with
    integers: list[int]  # the same for integers
    sizes: list[int]  # those that a dynamic size, or a position along it, is compared with


def constants(flow: Flow) -> Constants:
    ops = list(flow.instructions())
    tests = [op for op in ops if op.opcode in _TESTS]
    sized = flow.downstream(flow.all_arrays(op for op in ops if op.opcode in _SIZES), _is_integer)
    on_sizes = [op for op in tests if not sized.isdisjoint(flow.all_arrays(op.operands))]

    def behind(tests: list[Instruction], through: Callable[[Array], bool]) -> list[float]:
        operands = flow.all_arrays(x for op in tests for x in op.operands)
        return _scalars(x.instruction for x in flow.upstream(operands, through, set()))

    compared = behind(tests, lambda x: x.instruction.opcode in MOVES)
    return Constants(
        [x for x in _scalars(iter(ops)) if isinstance(x, float)],
        [x for x in compared if isinstance(x, float)],
        [x for x in compared if isinstance(x, int)],
        [x for x in behind(on_sizes, _is_integer) if isinstance(x, int)],
    )


def is_large(flow: Flow) -> bool:
    """Whether a run is dear enough to count, beside what XLA takes to compile the program."""
    shapes = (shape for op in flow.instructions() for shape in leaves(op.shape))
    return sum(math.prod(n for n in x.dims if isinstance(n, int)) for x in shapes) > 1 << 24


def draws(
    usual: Arrays, roles: list[Role], found: Constants, seed: int
) -> Iterator[tuple[str, Arrays]]:
    """Inputs like `usual` but for their values, with no end. The most telling come first."""
    random = np.random.default_rng([seed, 1])
    plans = _plans(found, random)
    varied = _data(usual, roles)
    for number in itertools.count():
        name = list(plans)[number] if number < len(plans) else f"mixed, draw {number}"
        inputs = list(usual)
        for i, (x, role) in enumerate(zip(usual, roles, strict=True)):
            if i in varied:
                plan = plans.get(name) or list(plans.values())[random.integers(len(plans))]
                inputs[i] = _floats(x, role, plan, random)
            elif x.dtype == dtypes.PRED or dtypes.is_integer(x.dtype):
                inputs[i] = _integers(x, role, found, number, random)
        yield name, inputs


def out_of_range(usual: Arrays, roles: list[Role], seed: int) -> Iterator[tuple[str, Arrays]]:
    """Inputs whose indices lie before and past what they index, where XLA clamps or drops them."""
    random = np.random.default_rng([seed, 2])

    def moved(x: np.ndarray, role: Role, side: int) -> np.ndarray:
        if not role.limit or role.count or not dtypes.is_integer(x.dtype):
            return x
        near = random.integers(-2 * role.limit, 2 * role.limit, x.shape)
        values = (near, abs(near) + role.limit, -1 - abs(near) // 2, -1 - abs(near) - role.limit)
        return np.asarray(np.clip(values[side], *dtypes.limits(x.dtype))).astype(x.dtype)

    for side, name in enumerate(["around", "past", "just before", "far before"]):
        inputs = [moved(x, role, side) for x, role in zip(usual, roles, strict=True)]
        if any(new is not old for new, old in zip(inputs, usual, strict=True)):
            yield f"indices {name} their range", inputs


def _plans(found: Constants, random: np.random.Generator) -> dict[str, _Floats]:
    marks = np.array([*found.thresholds, *found.floats, 1.0])

    def near_constants(x: np.ndarray) -> np.ndarray:
        return random.choice(marks, x.shape) * random.choice([-1, 1, 1], x.shape) * (1 + x / 8)

    def beyond(mark: float, x: np.ndarray) -> np.ndarray:
        return mark * (1.1 + np.abs(x) / 2)

    plans: dict[str, _Floats] = {
        "8 times as wide": lambda x: 8 * x,
        "a thousandth as wide": lambda x: x / 1000,
        "near the program's constants": near_constants,
        "positive": np.abs,
        "negative": lambda x: -np.abs(x),
        "100 times as wide": lambda x: 100 * x,
        "a thirtieth as wide": lambda x: x / 30,
        "normal": lambda x: x,
    }
    by_decade = {round(math.log10(abs(x))): abs(x) for x in sorted(found.thresholds, key=abs) if x}
    for mark in list(by_decade.values())[::-1][:_MOST_THRESHOLDS]:
        plans[f"above {mark:g}"] = functools.partial(beyond, mark)
        plans[f"below {-mark:g}"] = functools.partial(beyond, -mark)
    return plans


def _data(inputs: Arrays, roles: list[Role]) -> list[int]:
    """The floats to vary. A network whose weights and gains all grow at once only overflows."""
    pairs = enumerate(zip(inputs, roles, strict=True))
    floats = [
        i for i, (x, r) in pairs if dtypes.is_float(dtypes.real_part(x.dtype)) and not r.solved
    ]
    data = [i for i in floats if roles[i].fan_in == 1] or floats
    data = [i for i in data if inputs[i].size <= TABLE] or data
    return data if len(data) <= _FEW_INPUTS else [i for i in data if inputs[i].ndim > 1] or data


def _floats(like: np.ndarray, role: Role, plan: _Floats, random: np.random.Generator) -> np.ndarray:
    values = plan(random.standard_normal(like.shape, float if like.itemsize > 4 else np.float32))
    if dtypes.is_complex(like.dtype):
        return np.asarray(values + 1j * plan(random.standard_normal(like.shape)), like.dtype)
    values = np.abs(values) if role.positive else values
    largest = float(ml_dtypes.finfo(like.dtype).max)
    return np.asarray(np.clip(values, -largest, largest)).astype(like.dtype)


def _integers(
    like: np.ndarray, role: Role, found: Constants, number: int, random: np.random.Generator
) -> np.ndarray:
    limit = 2 if like.dtype == dtypes.PRED or (role.mask and not role.limit) else role.limit
    if limit and like.size == 1 and number < limit <= _MOST_IN_TURN:  # such as a switch's index
        values = np.full(like.shape, number)
    elif role.mask and like.dtype == dtypes.U8:
        values = random.integers(256, size=like.shape)
    elif limit:
        values = random.integers(limit, size=like.shape)
    elif number % 2:
        values = random.integers(-100, 100, like.shape, endpoint=True)
    else:
        values = random.choice([0, *found.integers], like.shape) + random.integers(
            -1, 2, like.shape
        )
    bounds = (0, 1) if like.dtype == dtypes.PRED else dtypes.limits(like.dtype)
    return np.asarray(np.clip(values, *bounds)).astype(like.dtype)


def _is_integer(array: Array) -> bool:
    is_size = array.instruction.opcode in _SIZES
    return dtypes.is_integer(array.shape.dtype) and not is_size


def _scalars(ops: Iterator[Instruction]) -> list[float]:
    """The distinct numbers of the constants that hold only one, as ints or floats."""
    found: dict[tuple[type, float], float] = {}
    for op in ops:
        value = op.attributes["value"] if op.opcode == "constant" else None
        if isinstance(value, np.ndarray) and value.size and value.dtype.kind not in "bc":
            kind = int if dtypes.is_integer(value.dtype) else float
            if (value.size == 1 or not any(value.strides)) and abs(
                x := kind(value.flat[0])
            ) < _FARTHEST:
                found[kind, x] = x
    return list(found.values())
