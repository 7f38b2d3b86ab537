"""How far each element of an output may be off, given the program's own noise.

docs/parity.md explains the method. All arrays here have the output's shape.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_TIMES_NOISE = 8  # an element may be off by this many times the noise around it
_TIMES_MEAN_NOISE = 3  # and all of them together by this many
_MOST = 0.5  # of its size, whatever the noise
_ENOUGH = 4  # elements, to tell the scale of a row or a column
_MANY = 16  # elements, to compare mean errors
_QUARTILE_OVER_MEAN = 2.2  # of the sizes of normal values; the mean is the geometric one
_SELDOM = 1e3  # a right output fails by chance about once in so many


@dataclass(frozen=True)
class Allowance:
    error: np.ndarray
    size: np.ndarray  # what the error is measured against
    wrong: np.ndarray
    rtol: float  # the typical allowance, over the size
    is_noise: bool = False  # XLA's other answers are off about as often, and as far


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """It is 0 between two NaNs, and infinite where one side alone is not finite."""
    if b.dtype.kind not in "fc":
        high, low = (f(a, b).astype(np.uint64) for f in (np.maximum, np.minimum))
        return np.asarray(high - low, np.float64)
    if b.dtype.kind == "c":
        return np.hypot(distance(a.real, b.real), distance(a.imag, b.imag))
    apart = np.abs(a.astype(np.float64) - b)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(apart), np.inf, apart))


def fixed(got: np.ndarray, want: np.ndarray, rtol: float, atol: float) -> Allowance:
    """`atol + rtol * max(|want|, scale)`, with one scale for the whole output."""
    error, own = distance(got, want), _magnitude(want)
    size = np.maximum(own, _quartile(own[(error > 0) & np.isfinite(want)]))
    return Allowance(error, size, error > atol + rtol * size, rtol)


def by_noise(
    got: np.ndarray,
    want: np.ndarray,
    nudged: Sequence[np.ndarray],
    precise: np.ndarray | None,
    *,
    rtol: float,
    atol: float,
    step: float,
) -> Allowance:
    """`rtol` and `atol` are the least that is allowed, and `step` is the type's rounding error."""
    error, own = distance(got, want), _magnitude(want)
    noises = [distance(y, want) for y in nudged]
    rounding = np.zeros(want.shape) if precise is None else distance(precise, want)
    inexact = (error + sum(noises) + rounding > 0) & np.isfinite(want)
    if precise is not None:
        error = np.minimum(error, distance(got, precise))
        noises.append(np.maximum(rounding, step * own))
    if not rtol:  # integers
        size, allowed, typical = np.maximum(own, 1), np.zeros(want.shape), 0.0
        wrong = error > 0
    else:
        size = np.maximum(own, _scale(own, inexact, noises, rtol))
        relative = np.minimum(rounding / size, 1)
        typical = max(rtol, min(_TIMES_NOISE * _quartile(relative[inexact], 0), _MOST))
        nearby = [np.sqrt(mean) for mean, _ in _slices(relative**2, inexact, whole=False)]
        local = np.maximum.reduce(np.broadcast_arrays(relative, *nearby))
        allowed = atol + size * np.clip(_TIMES_NOISE * local, typical, max(_MOST, rtol))
        wrong = error > allowed
        if precise is not None and inexact.sum() >= _MANY:
            ours = _root_mean_square(np.minimum(np.maximum(error - atol, 0) / size, 1)[inexact])
            if ours > _TIMES_MEAN_NOISE * _root_mean_square(relative[inexact]) + rtol:
                wrong, typical = error > atol + rtol * size, rtol
    if typical >= _MOST and not wrong.any():  # with that much allowed, agreeing shows nothing
        return Allowance(error, size, error > atol + rtol * size, typical, is_noise=True)
    felt = np.minimum(allowed / 2, atol + _TIMES_NOISE * rtol * size)
    flips = [np.where(x > felt, x / size if rtol else 1, 0) for x in noises]
    is_noise = _is_noise(error / size, flips, wrong)
    return Allowance(error, size, wrong, typical, is_noise)


def _scale(
    own: np.ndarray, inexact: np.ndarray, noises: Sequence[np.ndarray], rtol: float
) -> np.ndarray:
    """A sum that cancels keeps the error of its terms, so its own size is too strict a measure.

    The output's scale would let large columns hide a small one. So an element takes the least scale
    among its row, its column and so on, unless their noise shows that they have cancelled.
    """
    overall = _quartile(own[inexact])
    scale = np.full(own.shape, overall)
    for logarithm, count in _slices(np.log(np.where(own > 0, own, 1)), inexact & (own > 0)):
        scale = np.minimum(scale, _QUARTILE_OVER_MEAN * np.exp(logarithm) * (count >= _ENOUGH))
    if noises:
        noise, seen = np.maximum.reduce(noises), np.sum([x > 0 for x in noises], 0, dtype=float)
        pairs = zip(_slices(noise**2, noise > 0), _slices(seen, noise > 0), strict=True)
        shown = np.full(own.shape, overall)
        for (square, count), (each, _) in pairs:
            shown = np.minimum(shown, _luck(each * count, own.size) * np.sqrt(square) / rtol)
        scale = np.maximum(scale, shown)
    return np.maximum(np.where(own > 0, scale, overall), np.finfo(float).tiny)


def _is_noise(error: np.ndarray, flips: Sequence[np.ndarray], wrong: np.ndarray) -> bool:
    """Near a threshold, rounding flips some elements in XLA's answers, and others in a model's."""
    if not (seen := sum(np.unique(x[x > 0]).size for x in flips)) or not wrong.any():
        return False
    furthest = np.maximum.reduce(flips)
    if wrong.sum() > 3 * np.count_nonzero(furthest) + 3:
        return False
    return bool(min(error[wrong].max(), 1) <= _luck(seen, 1) * furthest.max())


def _luck(samples: Any, elements: int) -> Any:
    """How far noise may exceed its samples: m of them are all f times too small once in f**m."""
    return np.maximum((_SELDOM * elements) ** (1 / np.maximum(samples, 1)), _TIMES_NOISE)


def _slices(
    values: np.ndarray, chosen: np.ndarray, *, whole: bool = True
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each axis, the mean and the count of the chosen values at each index along it."""
    kept = np.where(chosen, values, 0)
    for axis, length in enumerate(values.shape):
        if whole or length > 1:
            others = tuple(i for i in range(values.ndim) if i != axis)
            count = chosen.sum(others, keepdims=True)
            yield kept.sum(others, keepdims=True) / np.maximum(count, 1), count


def _magnitude(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), np.abs(values.astype(np.result_type(values, float))), 0)


def _quartile(values: np.ndarray, default: float = 1) -> float:
    return float(np.quantile(values, 0.75, method="lower")) if values.size else default


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
