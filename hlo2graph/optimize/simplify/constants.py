"""Constant folding that never makes the file larger."""

from __future__ import annotations

import math

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, builder, sizes
from hlo2graph.graph.evaluate import evaluate
from hlo2graph.optimize.driver import Rules, context, gave_up, is_kept

rules = Rules()

_FOLDABLE = g.ops_where(lambda op: op.numpy and not op.structural)
NODE_BYTES = 256  # about what a node takes in a file, with its names and its source line
_DEEPEST_WEIGHT = 16  # moves and sums, as those that gather the gates of a cell
_LARGEST_TEMPORARY = 1 << 18  # elements: NumPy then takes about a millisecond for each node
_ALL_TEMPORARIES = 1 << 26  # bytes: less than the process takes before it reads a program


def known(x: Value) -> np.ndarray | None:
    """The elements of a constant, or of a modest value that depends on constants alone."""
    state = context()
    if x in state.arrays:
        return state.arrays[x]
    stack = [x]
    while stack:
        top = stack.pop()
        if top in state.arrays:
            continue
        if top.node is None:
            state.arrays[top] = None if is_kept(top) else top.const
        elif top.op not in _FOLDABLE or not _is_affordable(top):
            state.arrays[top] = None
        elif pending := [y for y in top.inputs if y not in state.arrays]:
            stack += [top, *pending]
        else:
            array = state.arrays[top] = _computed(top.node)
            state.array_bytes += array.nbytes if array is not None and array.flags.owndata else 0
    return state.arrays[x]


def stored(x: Value, depth: int = _DEEPEST_WEIGHT) -> Value:
    """A weight that a rule has rearranged, as a constant of any size if it is made of constants.

    The same steps give the same constant, so that a weight which two layers read is stored once.
    """
    if x.node is None or x.op not in _FOLDABLE or not depth or not sizes.is_static(x.shape):
        return x
    inputs = tuple(stored(y, depth - 1) for y in x.inputs)
    if any(y.const is None or is_kept(y) for y in inputs):
        return x
    made, key = builder.current().scopes[0].seen, ("stored", x.op, inputs, *x.attrs.values())
    if key not in made:
        array = evaluate(Node(x.op, inputs, x.attrs, [(x.dtype, x.shape)], None))
        name = next((y.name for y in inputs if y.name), "")
        made[key] = None if array is None else g.constant(array, name=name)
    return x if made[key] is None else made[key]


def _is_affordable(x: Value) -> bool:
    count = sizes.product(x.shape)
    if not isinstance(count, int):
        return False
    if count > _LARGEST_TEMPORARY:
        if all(y.const is not None for y in x.inputs):
            gave_up(x, "elements to compute", _LARGEST_TEMPORARY)
        return False
    if context().array_bytes >= _ALL_TEMPORARIES:
        return bool(gave_up(x, "bytes of computed constants", _ALL_TEMPORARIES))
    return True


def _computed(node: Node) -> np.ndarray | None:
    inputs = []
    for x in node.inputs:
        if (array := known(x)) is None:
            return None
        inputs.append(Value(x.dtype, x.shape, const=array))
    types = [(node.output.dtype, node.output.shape)]
    return evaluate(Node(node.op, tuple(inputs), node.attrs, types, None))


def bits(array: np.ndarray) -> np.ndarray:
    """A view in which equality tells -0 from 0, and holds for NaN."""
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


def without_repeats(array: np.ndarray) -> np.ndarray:
    """The smallest part of an array that broadcasts to the whole."""
    for axis in range(array.ndim):
        slices = np.moveaxis(bits(array), axis, 0)
        if len(slices) < 2:
            continue
        repeats = array.strides[axis] == 0 or (
            slices[0].flat[0] == slices[-1].flat[0] and all_equal(slices[1:], slices[:-1])
        )
        if repeats:
            array = array[(slice(None),) * axis + (slice(1),)]
    return array


def all_equal(a: np.ndarray, b: np.ndarray) -> bool:
    """Compares a few rows at a time: that stops early, and needs no memory to speak of."""
    step = max(1, (1 << 18) * len(a) // a.size)
    return all(np.array_equal(a[i : i + step], b[i : i + step]) for i in range(0, len(a), step))


@rules.on(*sorted(_FOLDABLE - {"Expand"}))
def fold(node: Node) -> Value | None:
    """An op on constants -> its value, if that takes no more room than what it sets free.

    So the transpose of a weight is folded, but not that of a tied weight, nor a causal mask.
    """
    for x in node.inputs:
        if known(x) is None:
            return None
    y = node.output
    if not isinstance(count := sizes.product(y.shape), int):
        return None
    dying = [x for x in set(node.inputs) if g.uses(x) <= node.inputs.count(x)]
    room = NODE_BYTES + sum(x.const.nbytes for x in dying if x.const is not None)
    array = _computed(node) if count * y.dtype.itemsize <= room else known(y)
    if array is None:
        return None
    weights = [x for x in node.inputs if x.name]
    name = max(weights, key=lambda x: math.prod(sizes.static(x.shape))).name if weights else ""
    if not name or array.nbytes > room:
        array = without_repeats(array)
    return g.Expand(g.constant(array, name=name), shape=y.shape) if array.nbytes <= room else None
