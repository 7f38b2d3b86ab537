"""Steps that numerical code and its libraries leave behind, each of which costs a kernel."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, F64, PRED, S32, S64
from hlo2graph.optimize.driver import Rules, is_private
from hlo2graph.optimize.matching import either, is_light, number, stripped, with_number
from hlo2graph.optimize.simplify.ranges import bounds

rules = Rules()
shapes = Rules()


@rules.on("MatMul")
def inner_product(node: Node) -> Value | None:
    """A row times a column -> the sum of their products, which needs no reshapes.

    onnxruntime would also add up a product that is then scaled in another order than its twin
    that is not, and a solver that waits for the two to agree would never stop.
    """
    (a, b), y = node.inputs, node.output
    if sizes.product(y.shape) != 1 or y.dtype not in (F32, F64):
        return None
    terms = g.Reshape(a, shape=a.shape[-1:]) * g.Reshape(b, shape=a.shape[-1:])
    return g.Reshape(g.ReduceSum(terms, axes=[0], keepdims=True), shape=y.shape)


@rules.on("If")
def opposite_branch(node: Node) -> tuple[Value, ...] | None:
    (condition,) = node.inputs
    if condition.op != "Not":
        return None
    return g.apply(node, *condition.inputs, graphs=node.graphs[::-1])


@rules.on("Abs", "Relu")
def never_negative(node: Node) -> Value | None:
    return node.inputs[0] if _has_no_sign(node.inputs[0]) else None


def _has_no_sign(x: Value) -> bool:
    """Whether no element is below 0, nor is -0."""
    if dtypes.is_integer(x.dtype):
        return sizes.never_negative(bounds(x)[0])
    if (found := with_number(x, "Mul")) and found[1] > 0 and found[0].op == "Cast":
        source = found[0].inputs[0]
        return dtypes.is_integer(source.dtype) and _has_no_sign(source)
    return False


@rules.on("Equal")
def equal_to_itself(node: Node) -> Value | None:
    a, b = node.inputs
    return g.full(a.shape, True, PRED) if a is b and not dtypes.is_float(a.dtype) else None


@rules.on("And")
def below_and_unequal(node: Node) -> Value | None:
    """a < b and a != b -> a < b, as in a remainder that takes the divisor's sign."""
    for order, other in either(node, "And"):
        match other:
            case Value("Not", [Value("Equal", operands)]) if order.op in ("Less", "Greater"):
                return order if {*operands} == {*order.inputs} else None
    return None


@rules.on("Where")
def choice_as_logic(node: Node) -> Value | None:
    """A choice takes three times as long as logic or a cast does."""
    condition, yes, no = node.inputs
    a, b = number(yes), number(no)
    if yes.dtype == PRED and a is not None:
        return condition | no if a else ~condition & no
    if yes.dtype == PRED and b is not None:
        return ~condition | yes if b else condition & yes
    if yes.dtype in (S32, S64) and a is not None and b is not None and 0 in (a, b):
        return g.cast(condition, yes.dtype) * yes if b == 0 else g.cast(~condition, no.dtype) * no
    return None


@rules.on("Add")
def needless_zero(node: Node) -> Value | None:
    """Adding 0 only turns -0 into 0. No square is -0, nor a sum with another number."""
    for x, zero in either(node, "Add"):
        if x.dtype in (F32, F64) and number(zero) == 0:
            is_sum = x.op in ("Add", "Sub") and any(abs(number(y) or 0) >= 1 for y in x.inputs)
            if is_sum or (x.op == "Mul" and len({*x.inputs}) == 1) or _has_no_sign(x):
                return x
    return None


@rules.on("Add")
def plus_a_negative(node: Node) -> Value | None:
    for a, b in either(node, "Add"):
        if b.op == "Neg" and is_private(b):
            return a - b.inputs[0]
    return None


@shapes.on(*sorted(g.ELEMENTWISE - {"Clip"}))
def whatever_the_rank(node: Node) -> Value | None:
    """f(Reshape(a), b) -> Reshape(f(a, b)), where the Reshape only adds or drops leading ones.

    Scalar code then needs one only where it meets an op that cares.
    """
    inputs = tuple(
        x.inputs[0] if x.op == "Reshape" and stripped(x.inputs[0].shape) == stripped(x.shape) else x
        for x in node.inputs
    )
    if inputs == node.inputs or not is_light(node.output):
        return None
    if sizes.product(node.output.shape) != 1 and max(x.rank for x in inputs) != node.output.rank:
        return None
    return g.Reshape(g.apply(node, *inputs)[0], shape=node.output.shape)
