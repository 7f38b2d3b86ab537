"""Types and numbers, as PyTorch source."""

from __future__ import annotations

import math
import re
from typing import Any

import ml_dtypes
import numpy as np

from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import DType


def dtype_name(dtype: DType) -> str:
    return f"torch.{dtype.name}"


def dtype_unless(dtype: DType, default: DType) -> str | None:
    """A `dtype=` argument, which is left out where it is what torch would choose."""
    return None if dtype == default else dtype_name(dtype)


def inferred(dtype: DType) -> DType:
    """The type that torch gives to the Python numbers that stand for `dtype`."""
    return dtypes.F32 if dtypes.is_float(dtype) else dtypes.S64 if dtype != dtypes.PRED else dtype


def number(value: Any, dtype: DType) -> str:
    """The shortest text that gives exactly `value`, in the type in which torch computes `dtype`."""
    if not dtypes.is_float(dtype):
        return repr(bool(value) if dtype == dtypes.PRED else int(value))
    value = float(value)
    if not math.isfinite(value):
        sign = "-" if math.copysign(1, value) < 0 else ""
        return f"{sign}torch.{'nan' if math.isnan(value) else 'inf'}"
    if dtype != dtypes.F64:
        short = float(str(np.float32(value)))
        # torch refuses a number that is above a type's largest, though it would round to that.
        if np.float32(short) == np.float32(value) and abs(short) <= float(
            ml_dtypes.finfo(dtype).max
        ):
            value = short
    is_round = abs(value) >= 1e5 and float(f"{value:.2g}") == value
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.2g}" if is_round else repr(value))


def is_uniform(array: np.ndarray) -> bool:
    """Whether all elements have the same bits."""
    bits = array.view(f"u{array.itemsize}")
    return not bits.size or bool(bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all())


def is_range(array: np.ndarray) -> bool:
    is_vector = array.ndim == 1 and array.dtype in (dtypes.S32, dtypes.S64)
    return is_vector and np.array_equal(array, np.arange(array.size))


def numbers(array: np.ndarray) -> Any:
    """An array as nested lists of `number`."""
    return [numbers(row) for row in array] if array.ndim else number(array, array.dtype)


def is_literal(array: np.ndarray) -> bool:
    """Whether a constant reads better in the code than as a tensor of the module."""
    if dtypes.is_complex(array.dtype):
        return False
    most = 2 if dtypes.is_float(array.dtype) else 8
    return array.size <= most or is_uniform(array) or is_range(array)
