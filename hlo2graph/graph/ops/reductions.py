"""Ops along axes: reductions, scans, sorting and the Fourier transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlo2graph.graph.builder import constant, emit, emit_many
from hlo2graph.graph.core import Value
from hlo2graph.graph.ops.shapes import Expand, Reshape, replaced
from hlo2graph.graph.sizes import Size
from hlo2graph.graph.table import op
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import S64, DType


def neutral(combiner: str, dtype: DType) -> Value:
    """The scalar that changes nothing under Add, Mul, Max or Min."""
    if combiner in ("Max", "Min"):
        return constant(dtypes.limits(dtype)[combiner == "Min"], dtype)
    return constant(int(combiner == "Mul"), dtype)


def _define(name: str, combiner: str, numpy: Any, **traits: bool) -> Callable[..., Value]:
    def apply(x: Value, *, axes: Sequence[int], keepdims: bool = False) -> Value:
        axes = tuple(sorted(axes))
        kept = [(1 if i in axes else n) for i, n in enumerate(x.shape) if keepdims or i not in axes]
        if all(x.shape[axis] == 1 for axis in axes):
            return Reshape(x, shape=kept)
        if 0 in x.shape:
            return Expand(neutral(combiner, x.dtype), shape=kept)
        return emit(name, [x], x.dtype, tuple(kept), axes=axes, keepdims=keepdims)

    def meaning(x: np.ndarray, axes: Sequence[int], keepdims: bool) -> Any:
        return numpy(x, axis=axes, keepdims=keepdims)

    apply.__name__ = name
    return op(reduces=True, numpy=meaning, **traits)(apply)


ReduceSum = _define("ReduceSum", "Add", np.sum, modular=True, linear=True)
ReduceProd = _define("ReduceProd", "Mul", np.prod, modular=True)
# NaN if any is. On pred: whether any is true, and whether all are.
ReduceMax = _define("ReduceMax", "Max", np.max, ordered=True, exact=True)
ReduceMin = _define("ReduceMin", "Min", np.min, ordered=True, exact=True)
ReduceMean = _define("ReduceMean", "Add", np.mean, linear=True)  # of floats, and never of none


@op(locates=True, ordered=True, any_layout=True)
def ArgMax(x: Value, *, axis: int) -> Value:
    """The s64 index of the first NaN, or else of the first largest element. `axis` is dropped."""
    return emit("ArgMax", [x], S64, replaced(x.shape, axis), axis=axis)


@op(locates=True, ordered=True, any_layout=True)
def ArgMin(x: Value, *, axis: int) -> Value:
    """As ArgMax, for the smallest. Here too a NaN wins."""
    return emit("ArgMin", [x], S64, replaced(x.shape, axis), axis=axis)


@op(modular=True, linear=True, any_layout=True)
def CumSum(x: Value, *, axis: int, reverse: bool = False) -> Value:
    return emit("CumSum", [x], x.dtype, x.shape, axis=axis, reverse=reverse)


@op(locates=True, ordered=True)
def TopK(x: Value, *, axis: int, k: Size, largest: bool) -> Value:
    """The s64 indices of the first `k` elements in a stable sort. `x` holds no NaN; -0 is 0."""
    if isinstance(spare := x.shape[axis] - k, int) and spare < 0:
        raise ValueError(f"{k} elements cannot be taken from {x.shape[axis]}")
    return emit("TopK", [x], S64, replaced(x.shape, axis, k), axis=axis, k=k, largest=largest)


@op()
def FFT(real: Value, imag: Value, *, axis: int, inverse: bool) -> tuple[Value, ...]:
    """The parts of the complex transform along one axis of any length. The inverse is scaled."""
    types = [(real.dtype, real.shape)] * 2
    return emit_many("FFT", [real, imag], types, axis=axis, inverse=inverse)
