"""OpenVINO has one integer type that wraps, s32, and computes some of its ops in f32."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.backends.legalize import carry, computed_in, data_type
from hlo2graph.backends.legalize.products import WHOLE_IN_F32, integer_product
from hlo2graph.backends.onnx.runtimes import limits, portable
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo import leaves
from hlo2graph.hlo.dtypes import F32, S8, S16, S32, S64, U8, U16, U32, U64
from hlo2graph.optimize import Pass
from hlo2graph.optimize.simplify.ranges import bounds, magnitude
from hlo2graph.options import Options


def in_32_bits(graph: Graph, options: Options) -> Graph:
    """It saturates 8 bits, never wraps 16, reads u32 as signed, and cuts 64 bits to 32."""
    Pass("64 bits", lambda graph: _require_narrow(graph, options))(graph)
    return carry(graph, types=[S8, S16, U8, U16, U32, U64])


def unfolded(graph: Graph, options: Options) -> Graph:
    """It cuts a u32 constant to 2**31 - 1. So an output that no input decides gets a random 0."""
    varying: set[Value] = set(graph.inputs)
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    fixed = {y for y in graph.outputs if y.dtype == U32} - varying

    def run(*inputs: Value) -> list[Value]:
        zero = g.cast(g.RandomUniform(shape=(), dtype=F32) > 2, S32)
        pairs = zip(graph.outputs, g.inline(graph, *inputs), strict=True)
        return [g.cast(g.cast(y, S32) + zero, U32) if old in fixed else y for old, y in pairs]

    return g.rebuild(graph, graph.inputs, run) if fixed else graph


def _require_narrow(graph: Graph, options: Options) -> Graph:
    for x, reader in _data_of_outputs(graph).items():
        if x.dtype in (S64, U64) and _may_be_wide(x, options):
            promise = ", or promise with --trust-inputs that the values fit" * (x.const is None)
            fix = f"export the program with 32-bit types{promise}"
            reason = "it holds 64-bit integers in 32 bits"
            raise limits.refusal("OpenVINO", x.node or reader, reason, fix)
    return graph


def _data_of_outputs(graph: Graph) -> dict[Value, Node | None]:
    """The values that reach an output other than as an index, each with a node that reads it."""
    found: dict[Value, Node | None] = dict.fromkeys(graph.outputs)
    for node in graph.walk():
        found |= {y: node for inner in node.graphs for y in inner.outputs}
    for node in reversed(list(graph.walk())):
        if any(y in found for y in node.outputs):
            found |= dict.fromkeys(node.inputs if node.op == "Where" else node.data, node)
    return found


def _may_be_wide(x: Value, options: Options) -> bool:
    if x.const is not None:
        return bool(x.const.size) and not -(1 << 31) <= x.const.min() <= x.const.max() < 1 << 31
    if options.trust_inputs or x.node is None:
        return not options.trust_inputs and bool(x.name)  # an input of the model
    if x.node.traits.structural or g.arithmetic(x.node).exact or x.node.origin is None:
        return False
    # The other 64-bit values are our own, and count elements.
    is_programs = any(shape.dtype in (S64, U64) for shape in leaves(x.node.origin.shape))
    return is_programs and any(isinstance(end, int) and abs(end) > 1 << 31 for end in bounds(x))


def exactly(node: Node, options: Options) -> Value | Sequence[Value] | None:
    """The ops that it computes in f32, for values with more digits than that has."""
    if not node.inputs or (dtype := data_type(node)) not in (S32, S64):
        return None
    x = node.inputs[0]
    match node.op:
        case "MatMul":
            return integer_product(*node.inputs)
        case "ReduceSum":
            terms = sizes.product([x.shape[axis] for axis in node.attrs["axes"]])
            is_short = isinstance(terms, int) and terms * magnitude(x) <= WHOLE_IN_F32
            return computed_in(node, F32) if is_short else _sum(node)
        case "ReduceMax" | "ReduceMin" if magnitude(x) > WHOLE_IN_F32:
            rows = _rows(node, g.neutral(node.op.removeprefix("Reduce"), S32))
            at = g.OPS[node.op.replace("Reduce", "Arg")](rows, axis=1)
            y = g.GatherElements(rows, g.unsqueeze(at, 1), axis=1)
            return g.Reshape(g.cast(y, dtype), shape=node.output.shape)
        case "ArgMax" | "ArgMin" if dtype == S64:
            return computed_in(node, S32)
        case "ShiftRight":
            amount = g.cast(g.Min(node.inputs[1], 31) if dtype == S64 else node.inputs[1], S32)
            return g.cast(portable.shift_right(g.cast(x, S32), amount, divides=False), dtype)
        case "Div" if magnitude(x) >= WHOLE_IN_F32 // 2:
            return g.cast(_quotient(*(g.cast(y, S32) for y in node.inputs)), dtype)
        case "Pad" if magnitude(node.inputs[1]) > WHOLE_IN_F32:
            return expand(node)
    return None


def _rows(reduction: Node, neutral: Value) -> Value:
    """One row of s32 for each result, and none of them empty."""
    x, axes = g.cast(reduction.inputs[0], S32), reduction.attrs["axes"]
    rows = g.grouped(x, [axis for axis in range(x.rank) if axis not in axes], axes)
    return rows if isinstance(rows.shape[1], int) else g.pad_axis(rows, neutral, 1, 1, 0)


def _sum(node: Node) -> Value:
    totals = g.CumSum(_rows(node, g.constant(0, S32)), axis=1, reverse=True)
    return g.Reshape(g.cast(g.pick(totals, 1, 0), node.output.dtype), shape=node.output.shape)


def _quotient(a: Value, b: Value) -> Value:
    """A guess in f32 and a guess at what that left over are off by one at most."""

    def guess(x: Value) -> Value:
        return g.cast(x, F32) / g.cast(b, F32)

    def below_zero(x: Value) -> Value:
        return g.Min(x, -x)

    quotient = g.cast(guess(a) * (1 - 2.0**-22), S32)  # short of the truth, so nothing overflows
    quotient = quotient + g.cast(guess(a - quotient * b), S32)
    rest = a - quotient * b
    too_far = g.Where(a < 0, -rest, rest) < 0
    too_near = below_zero(rest) <= below_zero(b)
    change = g.Where(too_far, g.constant(-1, S32), g.cast(too_near, S32))
    return quotient + g.Where((a < 0) ^ (b < 0), -change, change)
