"""Elementwise ops. Operands broadcast as in NumPy, but only a static 1 stretches.

Each gives the IEEE result rounded to its type, and integers wrap. Where ONNX has the name, the
meaning is ONNX's. A Python number or a size takes the type of the other operand.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hlo2graph.graph import sizes
from hlo2graph.graph.builder import constant, emit, from_sizes
from hlo2graph.graph.core import Operand, Value
from hlo2graph.graph.ops.shapes import Expand, broadcast_shapes
from hlo2graph.graph.sizes import Expr, Size
from hlo2graph.graph.table import op
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import PRED, DType


def as_value(x: Operand, dtype: DType) -> Value:
    if isinstance(x, Value):
        return x
    return Cast(from_sizes(x), dtype=dtype) if isinstance(x, Expr) else constant(x, dtype)


def _same_type(operands: tuple[Operand, ...]) -> list[Value]:
    types = {x.dtype for x in operands if isinstance(x, Value)}
    if len(types) != 1:
        raise ValueError(f"operands of types {sorted(map(dtypes.name, types))} do not match")
    (dtype,) = types
    return [as_value(x, dtype) for x in operands]


def _define(
    name: str, numpy: Any = None, on_sizes: Any = None, result: DType | None = None, **traits: bool
) -> Callable[..., Value]:
    def apply(*operands: Operand) -> Value:
        xs = _same_type(operands)
        shape = broadcast_shapes(*[x.shape for x in xs])
        return emit(name, xs, xs[0].dtype if result is None else result, shape)

    apply.__name__ = name
    return op(elementwise=True, numpy=numpy, on_sizes=on_sizes, **traits)(apply)


def _divide(a: np.ndarray, b: np.ndarray) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _if_positive(function: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size | None]:
    """Python divides sizes as C does only if neither is negative."""
    return lambda a, b: function(a, b) if all(map(sizes.never_negative, (a, b - 1))) else None


def _comparison(name: str, numpy: Any, on_sizes: Any) -> Callable[..., Value]:
    return _define(name, numpy, on_sizes, PRED, ordered=True)


Add = _define("Add", np.add, operator.add, modular=True, linear=True)
Sub = _define("Sub", np.subtract, operator.sub, modular=True, linear=True)
Neg = _define("Neg", np.negative, operator.neg, modular=True, linear=True)
Mul = _define("Mul", np.multiply, operator.mul, modular=True, bilinear=True)
Fma = _define("Fma")  # a * b + c on floats, rounded once
# Of integers: toward zero, and never by zero or of the lowest value by -1. Rem is C's fmod and %.
Div = _define("Div", _divide, _if_positive(operator.floordiv))
Rem = _define("Rem", np.fmod, _if_positive(operator.mod))
Pow = _define("Pow", np.power)  # C's pow, on floats only
Max = _define("Max", np.maximum, sizes.maximum, ordered=True, exact=True)  # NaN where either is
Min = _define("Min", np.minimum, sizes.minimum, ordered=True, exact=True)
# The bounds are scalars.
Clip = _define("Clip", lambda x, a, b: np.minimum(np.maximum(x, a), b), ordered=True, exact=True)
Relu = _define("Relu", lambda x: np.maximum(x, 0), exact=True)
Abs = _define("Abs", np.abs, exact=True)
Sign = _define("Sign", np.sign, exact=True)  # any value for NaN, and either zero for zero
Floor, Ceil = _define("Floor", np.floor), _define("Ceil", np.ceil)
Round = _define("Round", np.rint)  # halves to even
Sqrt, Rsqrt = _define("Sqrt", np.sqrt), _define("Rsqrt", lambda x: 1 / np.sqrt(x))
Reciprocal = _define("Reciprocal", np.reciprocal)
Exp, Expm1 = _define("Exp", np.exp), _define("Expm1", np.expm1)
Log, Log1p = _define("Log", np.log), _define("Log1p", np.log1p)
Sin, Cos, Tanh = _define("Sin", np.sin), _define("Cos", np.cos), _define("Tanh", np.tanh)
Tan, Asin, Acos, Atan, Atan2 = map(_define, ["Tan", "Asin", "Acos", "Atan", "Atan2"])
Sinh, Cosh, Asinh, Acosh, Atanh = map(_define, ["Sinh", "Cosh", "Asinh", "Acosh", "Atanh"])
Erf, Erfc, Sigmoid, Silu = map(_define, ["Erf", "Erfc", "Sigmoid", "Silu"])
HardSwish, Softplus = _define("HardSwish"), _define("Softplus")
Not, And = _define("Not", np.logical_not), _define("And", np.logical_and)  # on pred
Or, Xor = _define("Or", np.logical_or), _define("Xor", np.logical_xor)
BitwiseNot = _define("BitwiseNot", np.invert, modular=True)  # on integers
BitwiseAnd = _define("BitwiseAnd", np.bitwise_and, modular=True)
BitwiseOr = _define("BitwiseOr", np.bitwise_or, modular=True)
BitwiseXor = _define("BitwiseXor", np.bitwise_xor, modular=True)
ShiftLeft = _define("ShiftLeft", np.left_shift, modular=True)  # by less than the width
ShiftRight = _define("ShiftRight", np.right_shift)  # it keeps the sign of a signed type
IsNaN = _define("IsNaN", np.isnan, result=PRED)
Equal = _define("Equal", np.equal, sizes.equal, PRED, modular=True)
Less = _comparison("Less", np.less, sizes.less)  # these four are not on pred
LessOrEqual = _comparison("LessOrEqual", np.less_equal, lambda a, b: sizes.less(a, b + 1))
Greater = _comparison("Greater", np.greater, lambda a, b: sizes.less(b, a))
GreaterOrEqual = _comparison("GreaterOrEqual", np.greater_equal, lambda a, b: sizes.less(b, a + 1))


@op(elementwise=True)
def Gelu(x: Value, *, approximate: bool) -> Value:
    """With `approximate`, the tanh form."""
    return emit("Gelu", [x], x.dtype, x.shape, approximate=approximate)


@op(elementwise=True)
def HardSigmoid(x: Value, *, alpha: float) -> Value:
    """`alpha * x + 1/2`, clipped to [0, 1]."""
    return emit("HardSigmoid", [x], x.dtype, x.shape, alpha=alpha)


@op(elementwise=True)
def LeakyRelu(x: Value, *, alpha: float) -> Value:
    return emit("LeakyRelu", [x], x.dtype, x.shape, alpha=alpha)


@op(elementwise=True)
def Elu(x: Value, *, alpha: float) -> Value:
    return emit("Elu", [x], x.dtype, x.shape, alpha=alpha)


@op(elementwise=True, moves=True, indices=[0], numpy=np.where, on_sizes=np.where)
def Where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    a, b = _same_type((if_true, if_false))
    shape = broadcast_shapes(condition.shape, a.shape, b.shape)
    if condition.const is not None and condition.const.size == 1:
        return Expand(a if condition.const.item() else b, shape=shape)
    return emit("Where", [condition, a, b], a.dtype, shape)


@op(elementwise=True, numpy=lambda x, dtype: x, on_sizes=lambda size: size)
def Cast(x: Value, *, dtype: DType) -> Value:
    """Floats round to even. To an integer they truncate, and out of range give any value."""
    if x.dtype == dtype:
        return x
    if dtypes.is_complex(dtype):
        part = dtypes.real_part(dtype)
        return Complex(Cast(Real(x), dtype=part), Cast(Imag(x), dtype=part))
    return emit("Cast", [Real(x)], dtype, x.shape, dtype=dtype)


@op(elementwise=True, view=True, numpy=lambda x, dtype: x.view(dtype))
def BitCast(x: Value, *, dtype: DType) -> Value:
    """The same bits as another type of the same width."""
    if x.op == "BitCast":
        x = x.inputs[0]
    if dtypes.is_integer(x.dtype) and dtypes.is_integer(dtype):
        return Cast(x, dtype=dtype)
    return x if x.dtype == dtype else emit("BitCast", [x], dtype, x.shape, dtype=dtype)


@op(elementwise=True)
def TotalOrder(x: Value) -> Value:
    """Integers in the order -NaN < -inf < ... < -0 < 0 < ... < inf < NaN of f32 or f64 values."""
    return emit("TotalOrder", [x], dtypes.integer(dtypes.bits(x.dtype), signed=True), x.shape)


# Every op on complex numbers is traced as ops on their parts. So in a finished graph, Real and
# Imag read only the model's inputs, and Complex makes only its outputs.


def _paired(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    return np.stack([real, imag], -1).view(f"c{2 * real.itemsize}")[..., 0]


@op(structural=True, numpy=_paired)
def Complex(real: Value, imag: Value) -> Value:
    shape = broadcast_shapes(real.shape, imag.shape)
    parts = [Expand(part, shape=shape) for part in (real, imag)]
    return emit("Complex", parts, dtypes.C128 if real.dtype == dtypes.F64 else dtypes.C64, shape)


@op(structural=True)
def Real(x: Value) -> Value:
    return _part(x, "Real", 0) if dtypes.is_complex(x.dtype) else x


@op(structural=True)
def Imag(x: Value) -> Value:
    if dtypes.is_complex(x.dtype):
        return _part(x, "Imag", 1)
    return Expand(constant(0, x.dtype), shape=x.shape)


def _part(x: Value, name: str, index: int) -> Value:
    if x.op == "Complex":
        return x.inputs[index]
    if x.const is not None:
        return constant((x.const.real, x.const.imag)[index], name=x.name and f"{x.name}.{name}")
    return emit(name, [x], dtypes.real_part(x.dtype), x.shape)
