"""Compares one output of a converted model with XLA's."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Shape, dtypes
from hlo2graph.hlo.dtypes import DType
from hlo2graph.parity import allowance, arrays

Setting: TypeAlias = float | Mapping[str, float] | None  # for every type, or by type name
Verdict: TypeAlias = Literal["agree", "mismatch", "unjudged"]

# (rtol, atol), from the coarsest type to the finest. The 8-bit and smaller floats count as bf16.
DEFAULTS = {"bf16": (4e-2, 1e-4), "f16": (5e-3, 1e-5), "f32": (1e-4, 1e-6), "f64": (1e-9, 1e-13)}
# Where the program's noise decides: the least rtol, and the rounding error of one step.
_LEAST = {
    "bf16": (1e-2, 2**-8),
    "f16": (2e-3, 2**-11),
    "f32": (1e-4, 2**-24),
    "f64": (1e-9, 2**-53),
}


@dataclass(frozen=True)
class Tolerance:
    """An element agrees where `|got - want| <= atol + rtol * max(|want|, scale)`."""

    rtol: float = 0
    atol: float = 0
    precision: str = ""  # the type that it is meant for; empty for integers, which must be equal
    explicit: bool = False  # the user has set it, so the program's noise does not change it


@dataclass(frozen=True)
class Others:
    """XLA's other answers for one output."""

    nudged: Sequence[np.ndarray] = ()  # on inputs that are slightly off
    precise: Sequence[np.ndarray] = ()  # in another precision: one, or none
    is_last: bool = False  # no more will come


@dataclass(frozen=True)
class Comparison:
    """How one output compares. `problem` is set where the values could not be compared."""

    name: str
    type: str
    verdict: Verdict
    tolerance: Tolerance = Tolerance()
    elements: int = 0
    mismatches: int = 0
    max_error: float = 0
    max_relative_error: float = 0  # relative to `max(|want|, scale)`
    worst: tuple[int, ...] | None = None  # the index of the mismatch that is furthest off
    got: str = ""
    want: str = ""
    problem: str = ""
    up_to_sign: bool = False  # only the absolute values agree, and only those must
    reason: Literal["", "random", "rounding", "nan"] = ""  # for which it is unjudged


def precision_of(dtype: DType) -> str:
    """The key of `DEFAULTS` for a type, or "" for an exact one."""
    real = dtypes.real_part(dtype)
    if not dtypes.is_float(real):
        return ""
    return dtypes.name(real) if dtypes.name(real) in DEFAULTS else "bf16"


def tolerances(rtol: Setting = None, atol: Setting = None) -> dict[str, Tolerance]:
    """The tolerance of each precision: the defaults, less what the user set."""
    relative, absolute = _by_precision("rtol", rtol), _by_precision("atol", atol)
    return {"": Tolerance()} | {
        name: Tolerance(
            relative.get(name, rtol), absolute.get(name, atol), name, name in relative | absolute
        )
        for name, (rtol, atol) in DEFAULTS.items()
    }


def compare(
    name: str,
    got: np.ndarray,
    want: np.ndarray,
    tolerance: Tolerance,
    others: Others | None = None,
    *,
    is_probe: bool = False,
) -> Comparison:
    """`want` has its true type, and `got` that or the one that stands for it at a boundary.

    With `others`, the program's own noise decides what is allowed, and without them `tolerance`.
    A probe is one of many, so it is never held to less than that, and only where `want` is finite.
    """
    type_ = Shape(want.dtype, want.shape)
    if dtypes.is_complex(want.dtype) and got.dtype.kind == "f" and got.shape[-1:] == (2,):
        got = arrays.from_pairs(got)
    allowed = (
        want.dtype,
        dtypes.F32 if want.dtype == dtypes.F16 else dtypes.at_boundary(want.dtype),
    )
    if got.dtype not in allowed or got.shape != want.shape:
        known = got.dtype in dtypes.BY_NAME.values()
        problem = f"the model gives {Shape(got.dtype, got.shape) if known else got.dtype}"
        return Comparison(name, str(type_), "mismatch", problem=problem)
    shape, got, want = want.shape, _plain(got), _plain(want)
    got = np.where(np.isfinite(want), got, want) if is_probe else got
    with np.errstate(all="ignore"):
        if others is None:
            found = allowance.fixed(got, want, tolerance.rtol, tolerance.atol)
        else:
            least, step = _LEAST.get(tolerance.precision, (0, 0))
            nudged = [_plain(y) for y in others.nudged if y.shape == shape]
            precise = next((_plain(y) for y in others.precise if y.shape == shape), None)
            is_blind = others.is_last and precise is None
            rtol = tolerance.rtol if is_probe or is_blind else least
            found = allowance.by_noise(
                got, want, nudged, precise, rtol=rtol, atol=tolerance.atol, step=step
            )
            tolerance = dataclasses.replace(tolerance, rtol=found.rtol)
        relative = np.where(found.error > 0, found.error / found.size, 0)
    count = int(found.wrong.sum())
    errors = float(found.error.max(initial=0)), float(relative.max(initial=0))
    result = Comparison(name, str(type_), "agree", tolerance, want.size, count, *errors)
    if not count:
        is_nan = want.size and np.isnan(want).all()
        return dataclasses.replace(result, verdict="unjudged", reason="nan") if is_nan else result
    if found.is_noise:
        return dataclasses.replace(result, verdict="unjudged", reason="rounding")
    worst = np.argmax(np.where(found.wrong, relative, -1))
    return dataclasses.replace(
        result,
        verdict="mismatch",
        worst=tuple(map(int, np.unravel_index(worst, shape))),
        got=str(got.flat[worst]),
        want=str(want.flat[worst]),
    )


def _plain(array: np.ndarray) -> np.ndarray:
    return np.atleast_1d(arrays.widened(array))


def emptiness(want: np.ndarray, tolerance: Tolerance) -> str:
    """Why agreeing with these values would show little; empty if it would show something."""
    values = arrays.widened(want)
    if not values.size:
        return "empty"
    if np.isnan(values).all():
        return "all NaN"
    if not np.isfinite(values).any():
        return "nowhere finite"
    if values.size > 1 and (values == values.flat[0]).all():
        return "constant"
    if np.isnan(values).mean() > 0.5:
        return "mostly NaN"
    if tolerance.atol and np.abs(values).max() <= tolerance.atol:
        return "smaller than atol"
    return ""


def _by_precision(option: str, setting: Setting) -> dict[str, float]:
    if setting is None:
        return {}
    named = setting if isinstance(setting, Mapping) else dict.fromkeys(DEFAULTS, setting)
    for name, value in named.items():
        if name not in DEFAULTS:
            raise ConversionError(
                f"{option} is given for {name!r}, which has no tolerance of its own",
                fix=f"name one of {', '.join(DEFAULTS)}",
            )
        if not isinstance(value, int | float | np.floating) or not 0 <= value < math.inf:
            raise ConversionError(
                f"{option} cannot be {value!r}", fix="give a finite number that is not negative"
            )
    return {name: float(value) for name, value in named.items()}
