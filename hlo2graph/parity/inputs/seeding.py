"""Makes inputs that suit a program: indices in range, loops that end, and finite results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module, dtypes, uses
from hlo2graph.hlo.dtypes import DType
from hlo2graph.hlo.uses import Role
from hlo2graph.parity import arrays, comparison
from hlo2graph.parity.arrays import Arrays
from hlo2graph.parity.inputs import sizes
from hlo2graph.parity.judge import Judge
from hlo2graph.parity.noise import Trial
from hlo2graph.parity.oracle import CannotJudge, Oracle, Trapped

_MOST_BYTES = 1 << 35
_HASTE = 10.0  # seconds


@dataclass(frozen=True)
class Range:
    name: str
    floats: Callable[[np.ndarray], np.ndarray]  # from standard normal values
    integers: tuple[int, int]
    is_definite: bool = False  # for every square matrix, as solvers and filters often need


RANGES = (
    Range("normal", lambda x: x, (-100, 100)),
    Range("half as wide", lambda x: x / 2, (-10, 10)),
    Range("small", lambda x: x / 16, (0, 3)),
    Range("between 0 and 1", lambda x: 0.5 + 0.4 * np.tanh(x), (1, 4)),
    Range("above 1", lambda x: 1.6 + 0.5 * np.tanh(x), (1, 2)),
    Range("positive definite", lambda x: x / 2, (0, 3), is_definite=True),
)


def known(xla: Oracle, given: Any) -> Trial | None:
    """Run XLA on the user's inputs, or else on those that came with the program, if any did."""
    module, origin = xla.module, "the given inputs"
    if given is not None:
        given = arrays.gather([x.name for x in module.inputs], given)
    elif (given := _recorded(module)) is not None:
        origin = "the recorded call" if module.recorded_calls else "the example arguments"
        origin = "the snapshot's arguments" if "Snapshot" in module.form else origin
    else:
        return None
    inputs = arrays.conform(module.inputs, given)
    try:
        return Trial(origin, inputs, xla(inputs))
    except TimeoutError:
        raise _endless(xla, origin) from None


def _recorded(module: Module) -> Arrays | None:
    values = []
    for x in module.inputs:
        if x.leaf in module.recorded_inputs:
            values.append(module.recorded_inputs[x.leaf])
        elif x.leaf is None and x.shape.is_static:  # nothing reads it
            values.append(np.zeros([n for n in x.shape.dims if isinstance(n, int)], x.shape.dtype))
        else:
            return None
    return values or None


def trials(xla: Oracle, seed: int = 0, judge: Judge | None = None) -> Iterator[Trial]:
    """One trial, or for a dynamic program two, at different sizes."""
    module = xla.module
    judge = judge or Judge(module, comparison.tolerances())
    found = uses.find(judge.flow)
    failures: list[CannotJudge] = []
    done = 0
    for dims in sizes.candidates([x.shape for x in module.inputs]):
        try:
            yield _best_trial(xla, judge, found, dims, seed)
        except CannotJudge as failure:
            if failures and failure.reason == failures[-1].reason and "shape" not in failure.reason:
                break  # the sizes are not the cause
            failures.append(failure)
        else:
            if (done := done + 1) == 2:
                break
    if not done:
        raise failures[0] if failures else CannotJudge("no sizes suit the program's inputs")


def _draw_one(
    random: np.random.Generator, dtype: DType, dims: tuple[int, ...], role: Role, span: Range
) -> np.ndarray:
    if dtype == dtypes.PRED:
        return np.asarray(random.random(dims) < 0.5)
    if dtypes.is_integer(dtype):
        return np.asarray(_integers(random, dtype, dims, role, span)).astype(dtype)
    values = _floats(random, dtype, dims, role, span)
    if dtypes.is_complex(dtype):
        imaginary = _floats(random, dtype, dims, role, span)
        values = values + 1j * imaginary
    if (role.solved or span.is_definite) and len(dims) >= 2 and dims[-1] == dims[-2]:
        values = values @ np.swapaxes(values, -1, -2).conj() / max(dims[-1], 1) + np.eye(dims[-1])
    if dtype in dtypes.TINY_FLOATS.values():
        values = np.clip(values, *dtypes.limits(dtype))
    return np.asarray(values).astype(dtype, copy=False)


def _best_trial(
    xla: Oracle, judge: Judge, found: list[Role], dims: sizes.Sizes, seed: int
) -> Trial:
    """XLA alone chooses the range, before the converted model has run."""

    def attempt(span: Range) -> tuple[tuple[float, bool, bool], Trial]:
        inputs = draw(xla.module, found, dims, span, seed)
        trial = Trial(f"seeded inputs ({span.name}, seed {seed})", inputs, xla(inputs))
        return (*_merit(trial.expected), judge.is_steady(xla, trial)), trial

    # A loop may spin on one range and end at once on the next, so the first wait is short.
    hasty = xla.timeout is not None and xla.timeout > _HASTE and uses.inputs_end_loops(judge.flow)
    trapped = None
    for limit in [_HASTE, xla.timeout] if hasty else [xla.timeout]:
        tried: list[tuple[tuple[float, bool, bool], Trial]] = []
        for span in RANGES if xla.module.inputs else RANGES[:1]:
            try:
                with xla.waiting(limit):
                    tried = [max([*tried, attempt(span)], key=lambda each: each[0])]
            except Trapped as error:
                trapped = error
            except TimeoutError:
                if limit and limit > _HASTE:
                    break
            if tried and tried[0][0] == (1, True, True):
                break
        if tried:
            return tried[0][1]
    raise trapped or _endless(xla, "any seeded inputs")


def _endless(xla: Oracle, origin: str) -> ConversionError:
    return ConversionError(
        f"the program did not end within {xla.timeout:g} s on {origin}",
        fix="give inputs on which its loops end with --inputs, or raise --timeout",
    )


def _merit(outputs: Arrays) -> tuple[float, bool]:
    """The share of finite values, and whether the outputs vary at all."""
    filled = [arrays.widened(y) for y in outputs if y.size]
    finite = [float(np.isfinite(y).mean()) for y in filled]
    varied = [bool((y != y.flat[0]).any()) for y in filled if y.size > 1]
    return sum(finite) / len(finite) if finite else 1, any(varied) or not varied


def draw(module: Module, found: list[Role], dims: sizes.Sizes, span: Range, seed: int) -> Arrays:
    kinds = [x.shape.dtype for x in module.inputs]
    needed = sum(math.prod(d) * dtype.itemsize for d, dtype in zip(dims, kinds, strict=True))
    if needed > _MOST_BYTES:
        raise ConversionError(
            f"seeded inputs for this program would take {needed >> 30} GiB, "
            f"and the limit is {_MOST_BYTES >> 30}",
            fix="export the program with smaller shapes",
        )
    if seed < 0:
        raise ConversionError(f"the seed cannot be {seed}", fix="give 0 or more")
    random = np.random.default_rng(seed)
    return [_draw_one(random, *each, span) for each in zip(kinds, dims, found, strict=True)]


def _integers(
    random: np.random.Generator, dtype: DType, dims: tuple[int, ...], role: Role, span: Range
) -> np.ndarray:
    low, high = span.integers
    if role.count and role.limit:
        high = role.limit - 1 if span is RANGES[0] else min(high, role.limit - 1)
        low = min(2 if span is RANGES[0] else low, high)
    elif role.limit:
        low, high = 0, role.limit - 1
    elif role.mask and dtype != dtypes.U8:
        return random.random(dims) < 0.8
    least, most = dtypes.limits(dtype)
    return random.integers(min(max(low, least), most), min(high, most), dims, endpoint=True)


def _floats(
    random: np.random.Generator, dtype: DType, dims: tuple[int, ...], role: Role, span: Range
) -> np.ndarray:
    wide = dtypes.real_part(dtype) == dtypes.F64
    values = random.standard_normal(dims, np.float64 if wide else np.float32)
    if role.positive and not role.solved and span in RANGES[:2]:
        return 1 + np.tanh(values) / 2
    values = span.floats(values)
    if role.fan_in > 1:  # as networks are initialised, so that depth does not magnify rounding
        values /= math.sqrt(role.fan_in) if span in RANGES[:3] else role.fan_in
    return values
