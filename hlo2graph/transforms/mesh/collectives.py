"""What devices exchange, as operations on the axis that holds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hlo2graph.hlo import Computation, Instruction, Shape, dtypes, leaves, markers
from hlo2graph.transforms.axis import EXTRA, Tree, Value
from hlo2graph.transforms.axis.arrays import combiner
from hlo2graph.transforms.axis.control import started
from hlo2graph.transforms.axis.values import array, dims_of, flatten, unflatten
from hlo2graph.transforms.mesh.devices import Devices, among_devices

_ONE_DEVICE = "export the program for one device"
_WITH_GLOBAL_IDS = ("all-reduce", "all-gather", "reduce-scatter")


@among_devices("replica-id", "partition-id")
def device_id(c: Devices, op: Instruction) -> Value:
    ids = np.divmod(np.arange(c.count), c.mesh.partitions)[op.opcode == "partition-id"]
    if not ids.any():
        return c.constant(0, dtypes.U32)
    return Value(c.draft.constant(ids, dtypes.U32), op.shape, EXTRA)


def _in_devices(c: Devices, op: Instruction, rows: Sequence[Sequence[int]] | None) -> np.ndarray:
    """Groups or pairs of ids as rows of devices. None stands for one group of all.

    Without a channel the ids are replicas, and each partition has such groups of its own. With
    one they are partitions, within each replica; but a reduction or a gather then spans all the
    partitions of the replicas that it names, unless its ids are global.
    """
    devices = np.arange(c.count).reshape(c.mesh.replicas, c.mesh.partitions)
    if rows and len({len(row) for row in rows}) > 1:
        raise c.refusal(f"the groups of its {op.opcode} differ in size", _ONE_DEVICE)
    # Some compilers leave out the flag for global ids, or the channel, where there is one replica.
    is_global = c.mesh.replicas == 1 and any(map(any, rows or ()))
    spans = op.opcode.startswith(_WITH_GLOBAL_IDS)
    if is_global or op.attributes.get("use_global_device_ids"):
        named, spans = devices.reshape(-1, 1), False
    elif not op.attributes.get("channel_id"):
        named, spans = devices, False
    else:
        named = devices if spans else devices.T
    ids = np.array([range(len(named))] if rows is None else rows, int)
    if ids.size and not 0 <= ids.min() <= ids.max() < len(named):
        raise ValueError("it names a device that the program does not have")
    found = named[ids].swapaxes(1, 2)
    return found.reshape(len(ids), -1) if spans else found.reshape(-1, ids.shape[1])


def _groups(c: Devices, op: Instruction) -> np.ndarray:
    groups = _in_devices(c, op, op.attributes["replica_groups"] or None)
    if sorted(groups.ravel()) != list(range(c.count)):
        raise ValueError(f"its groups do not hold each of the {c.count} devices once")
    return groups


def _each(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Tree]]:
    """Register a collective that treats each operand on its own, and its `-start`."""

    def register(rule: Callable[..., Value]) -> Callable[..., Tree]:
        @among_devices(*names)
        def on_all(c: Devices, op: Instruction, *operands: Tree) -> Tree:
            is_paired = op.opcode in ("all-gather-start", "collective-permute-start")
            declared = op.shape[1] if is_paired and isinstance(op.shape, tuple) else op.shape
            pairs = zip(flatten(operands), leaves(declared), strict=True)
            result = unflatten(declared, (rule(c, op, x, shape) for x, shape in pairs))
            given = operands[0] if len(operands) == 1 else operands
            return started(c, op, given, result) if is_paired else result

        return on_all

    return register


def _reduced(c: Devices, op: Instruction, x: Value, groups: np.ndarray) -> Instruction:
    dtype, name = x.shape.dtype, _operation(op.attributes["to_apply"])
    if name is None:
        why = f"its {op.opcode} is no plain sum, product, minimum or maximum"
        raise c.refusal(why, _ONE_DEVICE)
    if dtype == dtypes.PRED or dtypes.is_integer(dtype):
        least, most = (0, 1) if dtype == dtypes.PRED else dtypes.limits(dtype)
    else:
        least, most = -np.inf, np.inf
    neutral = {"multiply": 1, "maximum": least, "minimum": most, "and": -1 if least else most}
    operands = c.take(c.rows(x), groups), c.draft.constant(neutral.get(name, 0), dtype)
    shape = array(dtype, (len(groups), *x.dims))
    return c.draft.add("reduce", shape, *operands, to_apply=combiner(name, dtype), dimensions=(1,))


def _operation(combine: Computation) -> str | None:
    """The one opcode that a combiner applies, under any hints and any widening of floats."""

    def bare(x: Instruction) -> Instruction:
        while x.attributes.get("target") in markers.ANNOTATIONS or (
            x.opcode == "convert"
            and all(dtypes.is_float(y.dtype) for y in leaves((x.shape, x.operands[0].shape)))
        ):
            (x,) = x.operands
        return x

    root = bare(combine.root)
    is_known = root.opcode in ("add", "multiply", "maximum", "minimum", "and", "or", "xor")
    return (
        root.opcode
        if is_known and set(map(bare, root.operands)) == set(combine.parameters)
        else None
    )


def _to_groups(c: Devices, y: Instruction, groups: np.ndarray, shape: Shape) -> Value:
    """`y` has a row for each group."""
    return c.deliver(y, c.position_in(groups) // groups.shape[1], shape)


def _to_members(c: Devices, y: Instruction, groups: np.ndarray, shape: Shape) -> Value:
    """`y` is [groups, members, ...]."""
    return c.deliver(c.draft.reshape(y, (c.count, *dims_of(shape))), c.position_in(groups), shape)


def _split(c: Devices, y: Instruction, axis: int, count: int) -> Instruction:
    """Cut an axis into a part for each member of a group, and make the members axis 1."""
    dims = dims_of(y)
    parts = c.draft.reshape(y, (*dims[:axis], count, dims[axis] // count, *dims[axis + 1 :]))
    return c.draft.moveaxis(parts, axis, 1)


@_each("all-reduce", "all-reduce-start")
def all_reduce(c: Devices, op: Instruction, x: Value, shape: Shape) -> Value:
    groups = _groups(c, op)
    return _to_groups(c, _reduced(c, op, x, groups), groups, shape)


@_each("reduce-scatter")
def reduce_scatter(c: Devices, op: Instruction, x: Value, shape: Shape) -> Value:
    groups, (axis,) = _groups(c, op), op.attributes["dimensions"]
    parts = _split(c, _reduced(c, op, x, groups), 1 + axis, groups.shape[1])
    return _to_members(c, parts, groups, shape)


@_each("all-gather", "all-gather-start")
def all_gather(c: Devices, op: Instruction, x: Value, shape: Shape) -> Value:
    groups, (axis,) = _groups(c, op), op.attributes["dimensions"]
    return _to_groups(c, c.draft.moveaxis(c.take(c.rows(x), groups), 1, 1 + axis), groups, shape)


def _exchanged(c: Devices, op: Instruction, x: Value, shape: Shape) -> Value:
    groups, (axis,) = _groups(c, op), op.attributes["dimensions"] or (0,)
    (joined,) = op.attributes["concat_dimensions"] or (axis,)
    parts = _split(c, c.take(c.rows(x), groups), 2 + axis, groups.shape[1])  # [groups, to, from...]
    return _to_members(c, c.draft.moveaxis(parts, 2, 2 + joined), groups, shape)


@among_devices("all-to-all")
def all_to_all(c: Devices, op: Instruction, *operands: Tree) -> Tree:
    """Without a dimension, it takes an operand for each member, and gives a result from each."""
    xs = flatten(operands)
    if op.attributes["dimensions"]:
        pairs = zip(xs, leaves(op.shape), strict=True)
        return unflatten(op.shape, (_exchanged(c, op, x, shape) for x, shape in pairs))
    b, dims, dtype = c.draft, xs[0].dims, xs[0].shape.dtype
    parts = [b.reshape(c.rows(x), (c.count, 1, *dims)) for x in xs]
    shape = array(dtype, (len(xs), *dims))
    stack = b.add("concatenate", c.grown(shape, EXTRA), *parts, dimension=1)
    y = c.rows(_exchanged(c, op, Value(stack, shape, EXTRA), shape))
    cuts = (b.reshape(b.narrow(y, 1, i, i + 1), (c.count, *dims)) for i in range(len(xs)))
    return unflatten(op.shape, (Value(cut, xs[0].shape, EXTRA) for cut in cuts))


def _sent(c: Devices, x: Value, sources: np.ndarray, targets: np.ndarray) -> Value:
    """A device to which nothing is sent gets zeros, which are a last row."""
    table, rows = np.full(c.count, c.count), c.rows(x)
    table[targets] = sources
    if c.count in table:
        none = (0,) * len(dims_of(rows))
        edges = {"low": none, "high": (1, *none[1:]), "interior": none}
        longer = array(x.shape.dtype, (c.count + 1, *x.dims))
        rows = c.draft.add("pad", longer, rows, c.draft.constant(0, x.shape.dtype), **edges)
    return c.deliver(rows, table, x.shape)


@_each("collective-permute", "collective-permute-start")
def collective_permute(c: Devices, op: Instruction, x: Value, shape: Shape) -> Value:
    given = op.attributes["source_target_pairs"]
    return _sent(c, x, *(_in_devices(c, op, given) if given else np.zeros((0, 2), int)).T)


@_each("collective-broadcast")
def collective_broadcast(c: Devices, op: Instruction, x: Value, shape: Shape) -> Value:
    groups = _in_devices(c, op, op.attributes["replica_groups"] or None)
    return _sent(c, x, groups[:, :1], groups)


@among_devices("ragged-all-to-all")
def ragged_all_to_all(c: Devices, op: Instruction, *operands: Tree) -> Tree:
    raise c.refusal("ragged-all-to-all is supported on one device only", _ONE_DEVICE)
