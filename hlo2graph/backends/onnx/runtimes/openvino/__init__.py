"""OpenVINO, on a CPU. Its files are right in onnxruntime too."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.backends.legalize import data_type, table
from hlo2graph.backends.onnx.runtimes import limits, portable
from hlo2graph.backends.onnx.runtimes.openvino import integers, registers, ties
from hlo2graph.graph import Graph, Node, Value, contracts, floats
from hlo2graph.graph.contracts import Contract
from hlo2graph.graph.expansions import expand
from hlo2graph.graph.needs import Need
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, F32, PRED, S8, U8
from hlo2graph.options import Options

_NAME = "OpenVINO"


def _without_f64(graph: Graph, options: Options) -> Graph:
    return limits.without_f64(graph, _NAME)


def _special(node: Node, options: Options) -> Value | Sequence[Value] | None:
    is_float = bool(node.outputs) and dtypes.is_float(data_type(node))
    match node.op:
        case "While" if node.attrs["defines"]:
            raise limits.refusal(_NAME, node, "it errs where the values of a loop change shape")
        case "Max" | "Min" | "Relu" | "Clip" if is_float and not options.trust_inputs:
            return expand(node)  # they drop NaN
        case "Rem":  # it rounds the quotient
            return expand(node)
        case "FFT" if not _is_power_of_two(node.output.shape[node.attrs["axis"]]):
            return expand(node)  # onnxruntime would need float64
        case "Cast" if node.output.dtype == PRED:  # it gives false for NaN and the lowest integer
            return ~g.Equal(node.inputs[0], 0)
        case "Cast" if data_type(node) in (F16, BF16) and node.inputs[0].op == "Cast":
            # It drops a pair of casts that would round.
            (half,) = node.inputs
            return g.cast(
                floats.round_to(g.cast(half.inputs[0], F32), half.dtype), node.output.dtype
            )
    return None


def _is_power_of_two(size: g.Size) -> bool:
    return isinstance(size, int) and size & (size - 1) == 0


def _exp(node: Node, x: Value) -> Value:
    return g.Where(x < 88, g.Exp(x), g.Exp(x - 1) * math.e + x)


def _extreme(node: Node, x: Value) -> Value:
    end = g.neutral(node.op.removeprefix("Reduce"), x.dtype)
    others = g.ReduceMax(g.cast(~g.Equal(x, end), F32), **node.attrs)
    return g.Where(others > 0, g.apply(node, x)[0], end)


def _may_be_gelu(node: Node) -> bool:
    return any(y.op == "Erf" for x in node.inputs if x.op == "Add" for y in x.inputs)


_CONTRACTS = [
    # It fuses a GELU, which then gives 0 for -0.
    Contract("Mul", Need.SIGN, lambda _, *xs: g.Mul(*map(registers.copied, xs)), _may_be_gelu),
    Contract("Erf", Need.TAILS, contracts.expanded),  # it is right to 1e-7
    Contract("TopK", None, lambda node, x: ties.stable_top_k(x, **node.attrs)),
]
_UNLESS_FINITE = [
    Contract("Exp", None, _exp),  # it gives infinity for NaN, and from 88.4 on
    # These start from the last finite value.
    Contract("ReduceMax ReduceMin", None, _extreme, lambda node: node.output.dtype == F32),
]


def _keep(graph: Graph, options: Options) -> Graph:
    more = [] if options.trust_inputs else _UNLESS_FINITE
    return contracts.keep(graph, [*_CONTRACTS, *more], strict=options.strict)


RUNTIME = portable.RUNTIME.plus(
    name=_NAME,
    newest_opset=22,
    before=[_without_f64, integers.unfolded, integers.in_32_bits],
    lacks=[table(("MatMulInteger ConvInteger", {S8, U8}))],  # they add up in f32
    special=[_special, integers.exactly],
    guards=[_keep, registers.split_formulas],
)
