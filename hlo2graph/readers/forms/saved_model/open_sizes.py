"""Whether a TensorFlow graph treats every size of its open dimension alike.

TensorFlow compiles for one size, and builds in whatever follows from it. Two checks together show
that nothing was built in but the lengths of axes. The first, on the graph, lets a size be used only
as a length, after sums and products, so that no single size can be special. The second compares the
code for two sizes, of which one lies past the bounds of every slice.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Computation, Instruction, Module, dtypes, leaves
from hlo2graph.hlo.dataflow import CALLS, PLUMBING, Flow
from hlo2graph.readers.forms.ordering import needs_first
from hlo2graph.readers.forms.saved_model import flatten, protos

_SOURCES = {
    "Shape",
    "ShapeN",
    "Size",
    "TensorListLength",
    "TensorListElementShape",
    "VariableShape",
}
_ARITHMETIC = {"Add", "AddV2", "BroadcastArgs", "ConcatV2", "Identity", "Mul", "Pack", "Prod"}
_REARRANGING = {"Cast", "ExpandDims", "GatherV2", "Reshape", "Squeeze", "StridedSlice", "Unpack"}
_LENGTHS = {"BroadcastTo": 1, "Conv2DBackpropInput": 0, "Conv3DBackpropInputV2": 0, "Fill": 0}
_LENGTHS |= {"Range": 1, "Reshape": 1, "Slice": 2, "Tile": 1, "TensorListReserve": 0}  # by operand
_LARGEST_BOUND = 2**16


def telling_size(graph: Any) -> int:
    """A size at which any slice of the open axis would show. It runs in the child process."""
    bounds = [_check_uses(graph.node, {})]
    for function in graph.library.function:
        arguments = enumerate(function.signature.input_arg)
        shapes = {x.name: function.arg_attr[place].attr for place, x in arguments}
        bounds.append(_check_uses(function.node_def, shapes))
    if max(bounds) > _LARGEST_BOUND:
        raise ConversionError(f"a slice ends at {max(bounds):,}, which is too far out to try")
    return max(5, *bounds) + 2 | 1


def _check_uses(nodes: Sequence[Any], arguments: dict[str, Any]) -> int:
    """Refuse any other use of an open size, and give the farthest bound of a slice."""
    by_name = {node.name: node for node in nodes}

    def operands(name: str) -> list[str]:
        given = by_name[name].input if name in by_name else ()
        return [x.partition(":")[0] for x in given if not x.startswith("^")]

    def constant(name: str) -> np.ndarray | None:
        node = by_name.get(name)
        return protos.node(node, []).attributes["value"] if node and node.op == "Const" else None

    def unknown(name: str) -> np.ndarray | None:
        """Which of the sizes of a node's only output are open."""
        attributes = by_name[name].attr if name in by_name else arguments[name]
        shapes = attributes["_output_shapes"].list.shape if "_output_shapes" in attributes else []
        if len(shapes) != 1 or shapes[0].unknown_rank:
            return None
        return np.array([dim.size < 0 for dim in shapes[0].dim], bool)

    def picks_fixed_sizes(node: Any, inputs: list[str]) -> bool:
        """As `tf.shape(x)[-1]` and `tf.shape(x)[1:]` may."""
        if node.op != "StridedSlice" or getattr(by_name.get(inputs[0]), "op", "") != "Shape":
            return False
        mask, limits = unknown(operands(inputs[0])[0]), list(map(constant, inputs[1:]))
        flags = protos.node(node, []).attributes
        if mask is None or flags["ellipsis_mask"] or flags["new_axis_mask"]:
            return False
        if len(known := [x.item() for x in limits if x is not None and x.size == 1]) < 3:
            return False
        start, stop = (
            None if flags[f"{end}_mask"] else at
            for end, at in zip(("begin", "end"), known, strict=False)
        )
        return not mask[
            known[0] if flags["shrink_axis_mask"] else slice(start, stop, known[2])
        ].any()

    sizes: set[str] = set()  # the nodes whose values follow from an open size
    farthest = 0
    for name in needs_first(by_name, operands, flatten.cycle):
        if (node := by_name.get(name)) is None:
            continue
        inputs = operands(name)
        is_open = bool(inputs) and ((mask := unknown(inputs[0])) is None or mask.any())
        if (
            node.op == "Squeeze"
            and is_open
            and not protos.node(node, []).attributes["squeeze_dims"]
        ):
            raise ConversionError(f"the op Squeeze ({name!r}) would also drop a batch of one")
        if node.op == "StridedSlice" and is_open:
            for limit in map(constant, inputs[1:3]):
                # A bound that is computed is not known here, and may lie anywhere.
                farthest = max(farthest, 1024 if limit is None else int(abs(limit).max(initial=0)))
        places = [i for i, x in enumerate(inputs) if x in sizes and i != _LENGTHS.get(node.op)]
        if node.op in _SOURCES:
            sizes |= {name} if is_open or node.op != "Shape" else set()
        elif places and not picks_fixed_sizes(node, inputs):
            is_whole = node.op != "Cast" or dtypes.is_integer(
                protos.node(node, []).attributes["DstT"]
            )
            if node.op not in _ARITHMETIC and not (
                node.op in _REARRANGING and places == [0] and is_whole
            ):
                raise ConversionError(f"the op {node.op} ({name!r}) computes with that size")
            sizes.add(name)
    unread = sizes - {x for name in by_name for x in operands(name)}
    if returned := [name for name in unread if by_name[name].op == "Identity"]:
        raise ConversionError(f"a function returns that size, as {min(returned)!r}")
    return farthest


def check_alike(small: Module, large: Module, sizes: tuple[int, int]) -> None:
    """The code must differ only in one axis of some arrays, which no op may remove."""

    def scales(a: Any, b: Any) -> bool:
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            if a.shape != b.shape:  # each must repeat one value
                a, b = np.unique(a), np.unique(b)
            return a.shape == b.shape and a.tobytes() == b.tobytes()
        if isinstance(a, tuple) and isinstance(b, tuple):
            return len(a) == len(b) and all(map(scales, a, b))
        if isinstance(a, Computation):
            return bool(small.computations.index(a) == large.computations.index(b))
        return bool(a == b) or (type(a) is type(b) is int and a * sizes[1] == b * sizes[0])

    ops = [[op for each in x.computations for op in _live(each)] for x in (small, large)]
    if len(ops[0]) != len(ops[1]):
        raise ConversionError("TensorFlow compiles other code for each size")
    twins = dict(zip(*ops, strict=True))

    def open_axes(op: Instruction) -> list[int]:
        pairs = zip(leaves(op.shape), leaves(twins[op].shape), strict=True)
        return [sum(m != n for m, n in zip(a.dims, b.dims, strict=True)) for a, b in pairs]

    for op, twin in twins.items():
        dims = [tuple(shape.dims for shape in leaves(x.shape)) for x in (op, twin)]
        same = op.opcode == twin.opcode and tuple(map(twins.get, op.operands)) == twin.operands
        same = same and scales(*dims) and op.attributes.keys() == twin.attributes.keys()
        where = repr(op.metadata.op_name or op.name)
        if not same or not all(scales(x, twin.attributes[k]) for k, x in op.attributes.items()):
            raise ConversionError(f"the op {where} is another one for each size")
        if op.opcode not in PLUMBING | CALLS:
            takes_rows = any(count for x in op.operands for count in open_axes(x))
            if max(open_axes(op), default=0) not in ((1,) if takes_rows else (0, 1)):
                raise ConversionError(f"the rows mix in the op {where}")
    flow = Flow(small)
    pairs = zip(flow.parameters, large.entry.parameters, strict=True)
    rows = {array for array, twin in pairs if array.shape != twin.shape}
    for follows, count in zip(
        flow.outputs_after(rows.__contains__), open_axes(small.entry.root), strict=True
    ):
        if count and not follows:
            raise ConversionError("an output has that size, and does not depend on the rows")


def _live(computation: Computation) -> list[Instruction]:
    """TensorFlow leaves each size that it has built in behind, as a constant that nothing reads."""
    live = {computation.root, *computation.parameters}
    for op in reversed(computation.instructions):
        live.update(op.operands if op in live else ())
    return [op for op in computation.instructions if op in live]
