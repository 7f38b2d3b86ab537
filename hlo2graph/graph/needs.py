"""What the consumers of each float need of it, beyond an error of a few roundings of 1.

A fast form may have a flaw, such as few digits in its tails. It is used only where no consumer
needs what it lacks. One backward sweep finds that, through loops and branches too. An op that is
not described here needs everything.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.hlo import dtypes


class Need(enum.Flag):
    NONE = 0
    TAILS = enum.auto()  # a value near zero has its digits, as a logarithm or a division needs
    RANGE = enum.auto()  # it never leaves its function's range: a tanh is at most 1
    EXACT = enum.auto()  # it rounds as the program's steps do, so whole numbers stay whole
    SIGN = enum.auto()  # a zero has its sign
    DEEP = enum.auto()  # the first two hold for the terms of a dense layer before it too
    SAME = enum.auto()  # it is compared with what may be the same computation, so must round alike
    ALL = TAILS | RANGE | EXACT | SIGN | DEEP | SAME


_SMALL = Need.TAILS | Need.DEEP
_EDGES = _SMALL | Need.RANGE
_ODD = _SMALL | Need.SIGN | Need.SAME
_ANYTHING = ~Need.SAME  # of one value
_ORDER = Need.TAILS | Need.RANGE | Need.EXACT

# For each op, what it needs of its operands, and which needs of its result it hands on to them.
_DEMANDS = {
    op: (own, passed)
    for ops, own, passed in [
        ("Neg Cast Complex Real Imag Add Sub Mul Div Fma Max Min Clip Relu", Need.NONE, Need.ALL),
        ("Abs ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin CumSum", Need.NONE, ~Need.SIGN),
        ("MaxPool AveragePool SumPool Resize ScatterRows FFT", Need.NONE, ~Need.SIGN),
        ("MatMul Gemm Conv ConvTranspose Attention", Need.NONE, ~Need.SIGN),
        # These go through zero with a moderate slope.
        ("Tanh Sin Sinh Atan Asinh Erf Expm1 Gelu Silu Elu HardSwish", Need.NONE, _ODD),
        # These make a small relative error of a small absolute one.
        ("Exp Cos Cosh Erfc Sigmoid Softmax LogSoftmax", Need.NONE, Need.SAME),
        ("LSTM GRU Softplus IsNaN", Need.NONE, Need.NONE),
        ("LeakyRelu RotaryEmbedding", Need.NONE, Need.ALL),
        ("HardSigmoid", Need.NONE, Need.RANGE),
        ("RaggedMatMul BlockMatMul GroupNormalization", Need.NONE, Need.TAILS),
        ("LayerNormalization RMSNormalization BatchNormalization", Need.NONE, Need.TAILS),
        ("Equal Less LessOrEqual Greater GreaterOrEqual ArgMax ArgMin TopK", _ORDER, Need.NONE),
        ("Floor Ceil Sign", _ORDER, Need.SIGN),
        ("Round Quantize", Need.EXACT, Need.SIGN),
        ("Log", _EDGES | Need.EXACT, Need.SAME),
        ("Sqrt", _EDGES, Need.ALL),
        ("Log1p Asin Acos Atanh Acosh", Need.RANGE, Need.ALL),
    ]
    for op in ops.split()
}
PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Attention")
_ROOTS = ("Sqrt", "Rsqrt", "Pow")
_ORDINARY = 1e-2  # beside a number of this size, an error of one rounding of 1 does not show
_LARGE = 1e3  # and times a factor of this size, it does
_SAMPLE = 4096  # elements of a weight
_STEPS = 8  # back from an operand, to see what it is


def needs_in(graph: Graph, of_outputs: Need = Need.NONE) -> dict[Value, Need]:
    """The needs of each value of a graph."""
    found: dict[Value, Need] = {}
    sources: dict[Value, list[Value]] = defaultdict(list)
    for node in graph.walk():
        for y, x in _wiring(node):
            sources[y].append(x)
    pending = [(y, of_outputs & _ANYTHING) for y in graph.outputs]
    pending += [(y, Need.NONE) for node in graph.walk() for y in node.outputs]
    while pending:
        y, need = pending.pop()
        if (old := found.get(y)) is not None and need in old:
            continue
        found[y] = need = need if old is None else need | old
        pending += [(x, need) for x in sources.get(y, ())]
        if y.node is not None and not y.node.graphs:
            pending += _demands(y.node, need)
    return found


def _wiring(node: Node) -> Iterator[tuple[Value, Value]]:
    """Each value of a loop or a branch, with each value that it may be."""
    if not node.graphs:
        return
    for graph in node.graphs[node.op == "While" :]:
        yield from zip(node.outputs, graph.outputs, strict=True)
    if node.op != "If":
        count = len(node.inputs)
        carried = [graph.inputs[len(graph.inputs) - count :] for graph in node.graphs]
        for values in (node.outputs, *carried):
            yield from zip(values, node.inputs, strict=False)
            yield from zip(values, node.graphs[-1].outputs, strict=False)


def _demands(node: Node, need: Need) -> Iterator[tuple[Value, Need]]:
    default = (Need.NONE, Need.ALL) if node.traits.moves else (_ANYTHING, Need.ALL)
    is_product = node.op == "Pow" and g.scalar(node.inputs[1]) in (1, 2, 3, 4)
    own, passed = _DEMANDS.get("Mul" if is_product else node.op, default)
    for position, x in enumerate(node.inputs):
        if x.const is None and dtypes.is_float(dtypes.real_part(x.dtype)):
            yield x, _refined(node, position, own | (need & passed))


def _refined(node: Node, position: int, need: Need) -> Need:
    """What depends on the node's other operand, or on its type."""
    x, other = node.inputs[position], node.inputs[min(position == 0, len(node.inputs) - 1)]
    match node.op:
        case "Cast" if not dtypes.is_float(node.output.dtype):
            return _ORDER
        case "Sub" if Need.EXACT in need and _may_be_twins(x, other):
            return need | Need.SAME
        case "Add" | "Sub":
            return _shifted(need, other)
        case "Max" | "Clip" if _magnitudes(other)[0] >= _ORDINARY and _is_unsigned(other):
            return need & ~(_SMALL | Need.SIGN)
        case "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual":
            if other is x or _magnitudes(other)[0] == np.inf:  # it asks only if `x` is finite
                return Need.NONE
            return need | Need.SAME if _may_be_twins(x, other) else _shifted(need, other)
        case "Sqrt" | "Rsqrt" | "Pow" if _is_variance(x):
            return Need.NONE
        case "Div" if position == 1:
            return Need.NONE if _is_norm(x) else need | _EDGES | Need.SIGN
        case "Mul" | "Div":
            return _scaled(need, x, other, divides=node.op == "Div")
        case op if op in PRODUCTS and (position < 2 or op == "Attention"):
            return _mixed(need if len(node.inputs) < 3 else _shifted(need, node.inputs[2]), other)
    return need


def _may_be_twins(a: Value, b: Value) -> bool:
    """Whether both are computed, and one is not just picked from the other, as a maximum is."""
    if sizes.product(_source(a).shape) != sizes.product(_source(b).shape):
        return False
    a, b = _picked_from(a), _picked_from(b)
    return a is not b and not any(x.const is not None or x.name for x in (a, b))


def _picked_from(x: Value) -> Value:
    for _ in range(_STEPS):
        if x.node is not None and (x.traits.exact or x.op == "Cast") and len(x.node.data) == 1:
            x = x.node.data[0]
    return x


def _shifted(need: Need, offset: Value) -> Need:
    least, most = _magnitudes(offset) if need else (0, 0)
    if least > 0:
        need &= ~Need.SIGN
    if most >= _ORDINARY:
        need &= ~(_SMALL if least >= _ORDINARY else Need.DEEP)
    return need


def _scaled(need: Need, x: Value, factor: Value, divides: bool) -> Need:
    if factor is x:
        return need & ~Need.SIGN
    if _is_norm(factor) or _is_norm(x):
        return need & Need.TAILS
    least, most = _magnitudes(factor)
    source = _source(factor)
    if divides:
        shifts = map(_magnitudes, source.inputs if source.op == "Add" else ())
        least = max([least, float(source.op == "FromSizes"), *(low for low, _ in shifts)])
        return need | _SMALL if least < 1 / _LARGE else need
    magnifies = most > _LARGE or source.op in ("Exp", "Reciprocal", "Rsqrt")
    return need | _SMALL if magnifies else need


def _mixed(need: Need, weights: Value) -> Need:
    """A dense layer adds many terms in its own order, so one small term seldom shows."""
    if (sample := _sample(weights)) is not None:
        if Need.EXACT in need and not is_coarse(sample):
            need &= ~Need.EXACT
        if np.abs(sample).max() > _LARGE:  # as when a large factor has been folded into them
            need |= _SMALL
        if sample.min() >= 0:
            return need
    return need if Need.DEEP in need else need & (Need.EXACT | Need.SAME)


def is_coarse(array: np.ndarray) -> bool:
    """Whether its numbers are so short, as those of a box filter, that their sums are exact."""
    sample = np.asarray(array.flat[:_SAMPLE], np.float64) * 256
    return bool(np.all(sample == np.rint(sample)))


def _source(x: Value) -> Value:
    while x.op in ("Expand", "Reshape", "Transpose", "Cast"):
        x = x.inputs[0]
    return x


def _sample(x: Value) -> np.ndarray | None:
    array = _source(x).const
    if array is None or not array.size or array.dtype.kind == "c":
        return None
    return np.asarray(array.flat[:_SAMPLE], np.float64)


def _magnitudes(x: Value) -> tuple[float, float]:
    """The least and the greatest in a constant. Of any other value, both are 0."""
    if (sample := _sample(x)) is None:
        return 0, 0
    if sample.size == 1:
        return abs(sample.item()), abs(sample.item())
    return float(np.abs(sample).min()), float(np.abs(sample).max())


def _is_unsigned(x: Value) -> bool:
    return (sample := _sample(x)) is not None and bool(sample.min() >= 0)


def _without_epsilon(x: Value) -> Value | None:
    """`y`, if `x` is `y + epsilon`."""
    x = _source(x)
    for y, epsilon in (x.inputs, x.inputs[::-1]) if x.op == "Add" else ():
        if _magnitudes(epsilon)[0] > 0 and _is_unsigned(epsilon):
            return y
    return None


def _is_norm(factor: Value, steps: int = 3) -> bool:
    """Whether it is made of the root of a variance, or of a given statistic, and an epsilon."""
    factor = _source(factor)
    if factor.op in ("Mul", "Div", "Reciprocal"):
        return steps > 0 and any(_is_norm(x, steps - 1) for x in factor.inputs)
    if factor.op not in _ROOTS or (inner := _without_epsilon(factor.inputs[0])) is None:
        return False
    return _source(inner).node is None or _is_variance(factor.inputs[0])


def _is_variance(x: Value) -> bool:
    """Whether it is an epsilon plus a sum of squares, in which a small error is smaller still."""
    y, is_summed = _without_epsilon(x), False
    for _ in range(_STEPS):
        if y is None or not (y := _source(y)).inputs:
            break
        is_summed |= y.traits.reduces or y.traits.on_images
        if y.op == "Pow" or (y.op == "Mul" and _source(y.inputs[0]) is _source(y.inputs[1])):
            return is_summed and (y.op == "Mul" or g.scalar(y.inputs[1]) == 2)
        y = next((z for z in y.node.data if _source(z).const is None), None) if y.node else None
    return False
