"""Operators, functions of each element, and casts."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.backends.torch import literals
from hlo2graph.backends.torch.python.expressions import (
    Bulk,
    Code,
    Expression,
    attribute,
    binary,
    call,
    method,
    unary,
)
from hlo2graph.backends.torch.spellings.registry import spells
from hlo2graph.backends.torch.writer import Writer
from hlo2graph.graph import Node, Value
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64, PRED, S32, S64

COMPARISONS = {
    "Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">=",
}  # fmt: skip
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPERATORS = {
    "Mul": "*", "ShiftLeft": "<<", "ShiftRight": ">>",
    "And": "&", "Or": "|", "Xor": "^", "BitwiseAnd": "&", "BitwiseOr": "|", "BitwiseXor": "^",
}  # fmt: skip
_IN_TORCH = """Abs Sign Floor Ceil Round Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan
    Atan2 Tanh Asinh Acosh Atanh Erf Erfc Sigmoid IsNaN"""
_FUNCTIONS = {op: f"torch.{op.lower()}" for op in _IN_TORCH.split()}
_FUNCTIONS |= {"Relu": "F.relu", "Silu": "F.silu", "Sinh": "sinh", "Cosh": "cosh"}
_FUNCTIONS |= {op: f"F.{op.lower()}" for op in ("HardSwish", "HardSigmoid", "Softplus")}
_CASTS = {F32: "float", F64: "double", F16: "half", BF16: "bfloat16", S32: "int", S64: "long"}


@spells(*_FUNCTIONS)
def _function(w: Writer, node: Node) -> Expression:
    return call(_FUNCTIONS[node.op], *w.tensors(node.inputs))


@spells("LeakyRelu", "Elu")
def _with_a_slope(w: Writer, node: Node) -> Expression:
    function, usual = ("F.elu", "1.0") if node.op == "Elu" else ("F.leaky_relu", "0.01")
    alpha = literals.number(node.attrs["alpha"], node.output.dtype)
    return call(function, *w.tensors(node.inputs), *[alpha] * (alpha != usual))


@spells("Gelu")
def _gelu(w: Writer, node: Node) -> Expression:
    form = '"tanh"' if node.attrs["approximate"] else None
    return call("F.gelu", *w.tensors(node.inputs), approximate=form)


@spells(*_OPERATORS)
def _operator(w: Writer, node: Node) -> Expression:
    left, right = w.operands(node.inputs)
    if node.op.startswith("Bitwise") and isinstance(right, str) and abs(int(right)) > 9:
        right = f"{int(right):#X}".replace("X", "x")
    return binary(left, _OPERATORS[node.op], right)


@spells("Add", "Sub")
def _add(w: Writer, node: Node) -> Expression:
    left, right = w.operands(node.inputs)
    adds, lowest = node.op == "Add", dtypes.limits(node.output.dtype)[0]
    if isinstance(right, str) and right.startswith("-") and right != str(lowest):
        adds, right = not adds, right[1:]
    return binary(left, "+" if adds else "-", right)


@spells("Div")
def _divide(w: Writer, node: Node) -> Expression:
    left, right = w.operands(node.inputs)
    if not dtypes.is_float(node.output.dtype):
        return call("torch.div", w.tensor(node.inputs[0]), right, rounding_mode='"trunc"')
    if left != "1.0" and left == w.number(node.inputs[0]):
        return call("torch.div", left, right)  # `number / x` rounds twice: it is number * (1 / x)
    return binary(left, "/", right)


@spells("Reciprocal")
def _reciprocal(w: Writer, node: Node) -> Expression:
    return binary(1, "/", w.tensor(node.inputs[0]))


@spells("Rem")
def _remainder(w: Writer, node: Node) -> Expression:
    x, divisor = node.inputs
    if dtypes.is_float(x.dtype) and abs(g.scalar(divisor) or 0) < 1:
        return call("fmod", *w.tensors(node.inputs))
    return call("torch.fmod", w.tensor(x), w.operands(node.inputs)[1])


@spells("Pow")
def _power(w: Writer, node: Node) -> Expression:
    # torch has short cuts for some exponents that are Python numbers. The square root differs
    # from C's pow at -0 and -inf, and in halves the others round twice.
    base, exponent = w.operands(node.inputs)
    if exponent in ("0.5", "-0.5") or (node.output.dtype in (F16, BF16) and exponent != "2.0"):
        base, exponent = w.tensors(node.inputs)
    return binary(
        base, "**", exponent.removesuffix(".0") if exponent in ("2.0", "3.0") else exponent
    )


@spells("Max", "Min")
def _extreme(w: Writer, node: Node) -> Expression:
    bound = "min" if node.op == "Max" else "max"
    for x, other in (node.inputs, node.inputs[::-1]):
        number = w.number(other)
        if number is not None and x.rank >= other.rank and x.dtype != PRED:
            return method(w.tensor(x), "clamp", **{bound: number})
    return call(f"torch.{node.op.lower()}imum", *w.tensors(node.inputs))


@spells("Clip")
def _clip(w: Writer, node: Node) -> Expression:
    x, *bounds = node.inputs
    numbers = [number for y in bounds if (number := w.number(y)) is not None]
    fits = len(numbers) == 2 and x.rank == node.output.rank
    return method(w.tensor(x), "clamp", *(numbers if fits else w.tensors(bounds)))


@spells("Neg", "BitwiseNot")
def _unary(w: Writer, node: Node) -> Expression:
    return unary("-" if node.op == "Neg" else "~", w.tensor(node.inputs[0]))


@spells("Not")
def _not(w: Writer, node: Node) -> Expression:
    (x,) = node.inputs
    if x.op == "Equal" and x not in w.bounds:
        return _compare(w, *x.inputs, symbol="!=")
    return unary("~", w.tensor(x))


@spells(*COMPARISONS)
def _comparison(w: Writer, node: Node) -> Expression:
    return _compare(w, *node.inputs, symbol=COMPARISONS[node.op])


def _compare(w: Writer, *xs: Value, symbol: str) -> Expression:
    a, b = xs
    if a is b:  # the test for NaN, which linters take for a slip
        is_nan = method(w.tensor(a), "isnan")
        if symbol in ("<", ">"):
            return w.filled(a.shape, "False", PRED)
        return is_nan if symbol == "!=" else unary("~", is_nan)
    left, right = w.tensors(xs) if a.dtype == PRED else w.operands(xs)
    return compared(left, symbol, right)


def compared(left: Expression, symbol: str, right: Expression) -> Code:
    """A comparison, with a literal on its right."""
    if isinstance(left, str):
        return binary(right, _MIRRORED[symbol], left)
    return binary(left, symbol, right)


@spells("Where")
def _where(w: Writer, node: Node) -> Expression:
    condition, *choices = node.inputs
    literal = [w.number(x) for x in choices if x.const is not None]
    dtype, shape = node.output.dtype, node.output.shape
    if len(literal) == 2 and condition.shape == shape and dtype == literals.inferred(dtype):
        numbers = [number for number in literal if number is not None]
        if len(numbers) == 2:
            return call("torch.where", w.tensor(condition), *numbers)
    return call("torch.where", w.tensor(condition), *w.operands(choices, condition))


@spells("Cast", bulk=Bulk.TRIVIAL)
def _cast(w: Writer, node: Node) -> Expression:
    (x,), dtype = node.inputs, node.output.dtype
    if dtype in _CASTS or dtype == PRED:
        return method(w.tensor(x), _CASTS.get(dtype, "bool"))
    return method(w.tensor(x), "to", literals.dtype_name(dtype))


@spells("BitCast", bulk=Bulk.TRIVIAL)
def _bitcast(w: Writer, node: Node) -> Expression:
    return method(w.tensor(node.inputs[0]), "view", literals.dtype_name(node.output.dtype))


@spells("Real", "Imag", bulk=Bulk.TRIVIAL)
def _part(w: Writer, node: Node) -> Expression:
    return attribute(w.tensor(node.inputs[0]), node.op.lower())


@spells("Complex")
def _complex(w: Writer, node: Node) -> Expression:
    return call("torch.complex", *w.tensors(node.inputs))
