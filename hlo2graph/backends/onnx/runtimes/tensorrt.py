"""TensorRT, as its published table of operators describes it. It has not been run.

The files keep to onnxruntime's limits too, because that is where `verify` runs them.
"""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.backends.legalize import carry, data_type, table
from hlo2graph.backends.legalize.loops import yields_in_buffers
from hlo2graph.backends.legalize.products import integer_product
from hlo2graph.backends.onnx import spellings
from hlo2graph.backends.onnx.runtimes import limits
from hlo2graph.backends.onnx.runtimes.onnxruntime import faults
from hlo2graph.backends.onnx.writer import SPELLINGS, Writer, X
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, PRED, S8, S16, S32, S64, U8, U16, U32, U64, DType
from hlo2graph.options import Options

_NAME = "TensorRT"
_LONGEST_TOP_K = 3839
_ABSENT = [S8, S16, U8, U16, U32, U64]
_BOUNDARY = {S8: S32, S16: S32, U16: S32, U32: S64, U64: S64}  # u8 may be an input or an output

_LACKS = table(
    (" ".join({*SPELLINGS} - {"Cast"}), _ABSENT),
    ("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot ShiftLeft ShiftRight", {S32, S64}),
    ("BitCast RaggedMatMul", dtypes.BY_NAME.values()),
    ("CumSum", {S32, S64}),
    ("Equal Pad ScatterRows DynamicUpdateSlice", {PRED}),
)


def _in_its_types(graph: Graph, options: Options) -> Graph:
    return carry(limits.without_f64(graph, _NAME), types=_ABSENT, boundary=_BOUNDARY)


def _special(node: Node, options: Options) -> Value | Sequence[Value] | None:
    is_integer = bool(node.outputs) and dtypes.is_integer(data_type(node))
    match node.op:
        case "While" if node.attrs["defines"]:
            raise limits.refusal(_NAME, node, "the values of a loop cannot change their shapes")
        case "TopK" if isinstance(k := node.attrs["k"], int) and k > _LONGEST_TOP_K:
            raise limits.refusal(_NAME, node, f"it sorts at most {_LONGEST_TOP_K:,} elements")
        case "For" if _yields_at_run_time(node):
            return yields_in_buffers(node)
        case "MatMul" if is_integer:
            return integer_product(*node.inputs)
        case "ShiftRight":  # a division that rounds down
            x, power = node.inputs[0], 1 << node.inputs[1]
            return g.Where(x < 0, -1 - (-1 - x) / power, x / power)
        case "Clip" if is_integer:
            return expand(node)
        case "FFT" | "Rem":  # it has no DFT, and its Mod of floats is a rounded division
            return expand(node)
        case "ScatterRows" if node.attrs["unique"] and node.attrs["reduction"] != "set":
            return expand(node)
        case "MaxPool" if max(node.attrs["dilations"]) > 1:
            return expand(node)
        case "MaxPool" | "AveragePool" if node.output.rank == 3:
            return _on_two_axes(node)
    return None


def _yields_at_run_time(loop: Node) -> bool:
    """Whether it stacks a number of values that is not known before it runs."""
    return len(loop.outputs) > len(loop.inputs) and not isinstance(loop.attrs["trips"], int)


def _on_two_axes(pool: Node) -> Value:
    lists = {key: value for key, value in pool.attrs.items() if isinstance(value, tuple)}
    longer = {key: (*value, int(key not in ("low", "high"))) for key, value in lists.items()}
    (y,) = g.apply(pool, g.unsqueeze(pool.inputs[0], 3), **longer)
    return g.Reshape(y, shape=pool.output.shape)


def _cast(w: Writer, node: Node, x: X, *, dtype: DType) -> X:
    """It casts u8 only from and to floats."""
    types = (node.inputs[0].dtype, dtype)
    if U8 in types and not any(map(dtypes.is_float, types)):
        x = spellings.cast_to(w, x, F32)
    return spellings.cast(w, node, x, dtype=dtype)


RUNTIME = faults.RUNTIME.plus(
    name=_NAME,
    newest_opset=24,
    before=[_in_its_types],
    lacks=[_LACKS],
    adds=[table(("ReduceSum", {S64}))],
    special=[_special],
    spellings={"Cast": _cast},
)
