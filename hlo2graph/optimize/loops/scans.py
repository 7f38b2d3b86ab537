"""A scan yields its rows instead of copying a buffer on each trip, and batches its projections."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Size, Value, sizes
from hlo2graph.graph.evaluate import known_sizes
from hlo2graph.graph.rewrite import Replayer
from hlo2graph.hlo import dtypes
from hlo2graph.optimize.driver import Rules, gave_up, is_kept, may_round

outputs = Rules()
inputs = Rules()

_DEEPEST_INDEX = 8  # a reversed scan's offset and sign, with a cast and a reshape round each
_WIDEST_PROJECTION = 8  # times its input: beyond that, the loop is there to save memory


def _linear(x: Value, index: Value, depth: int = _DEEPEST_INDEX) -> tuple[int, Size] | None:
    """`slope` and `offset`, if `x` is `slope * index + offset` as far as 32 bits tell."""
    if x is index:
        return 1, 0
    if not dtypes.is_integer(x.dtype) or dtypes.bits(x.dtype) < 32 or is_kept(x):
        return None
    if depth == 0:
        return gave_up(x, "steps from the index", _DEEPEST_INDEX)
    if (values := known_sizes(x)) is not None:
        return (0, values.item()) if values.size == 1 else None
    if x.op not in ("Cast", "Reshape", "Add", "Sub", "Mul"):
        return None
    parts = [part for y in x.inputs if (part := _linear(y, index, depth - 1))]
    match x.op, parts:
        case "Cast" | "Reshape", [part]:
            return part
        case "Add", [(a, b), (c, d)]:
            return a + c, b + d
        case "Sub", [(a, b), (c, d)]:
            return a - c, b - d
        case ("Mul", [(a, b), (0, int(d))]) | ("Mul", [(0, int(d)), (a, b)]):
            return a * d, b * d
    return None


def visited(at: Value, index: Value, trips: Size, length: Size) -> tuple[Size, bool] | None:
    """The lowest position and whether it goes backward, if `at` steps along an axis by one."""
    match _linear(at, index):
        case (1 | -1) as slope, offset:
            first = offset if slope == 1 else offset - trips + 1
            if sizes.never_negative(first) and sizes.never_negative(length - first - trips):
                return first, slope == -1
    return None


def scanned(x: Value, node: Node, own: set[Value]) -> Value | None:
    """The rows that a loop's `x` takes on, in order, if it steps through an outer array."""
    match x:
        case Value("Gather", [table, at], {"axis": axis}) if at.rank == 0 and table not in own:
            trips = node.attrs["trips"]
            if found := visited(at, node.graphs[0].inputs[0], trips, table.shape[axis]):
                rows = g.moveaxis(g.narrow(table, axis, found[0], found[0] + trips), axis, 0)
                return g.Flip(rows, axes=[0] * found[1])
        case Value("Reshape", [y]) if y.op == "Gather":
            if (plain := scanned(y, node, own)) is not None:
                return g.Reshape(plain, shape=(plain.shape[0], *x.shape))
    return None


@outputs.on("For")
def yield_rows(node: Node) -> list[Value] | None:
    """A carried buffer whose row i is only ever written, on trip i -> a yielded value."""
    body, trips = g.prune(node.graphs[0]), node.attrs["trips"]
    index, *carried = body.inputs
    reads = Counter(body.reads())
    buffers: dict[int, tuple[Value, int, Size, bool]] = {}
    for i, (x, y) in enumerate(zip(carried, body.outputs, strict=False)):
        match y:
            case Value("DynamicUpdateSlice", [target, row, at], {"axes": [axis]}) if target is x:
                place = visited(at, index, trips, x.shape[axis])
                whole = row.shape == g.replaced(x.shape, axis, 1)
                if place and whole and reads[x] == reads[y] == 1:
                    buffers[i] = row, axis, *place
    if not buffers:
        return None
    others = [i for i in range(len(body.outputs)) if i not in buffers]
    still_carried = [i for i in others if i < len(carried)]
    returned = (*(body.outputs[i] for i in others), *(row for row, *_ in buffers.values()))
    lean = g.prune(Graph((index, *(carried[i] for i in still_carried)), body.nodes, returned))

    def trip(*values: Value) -> list[Value]:
        results = g.inline(lean, *values)
        rows = zip(results[len(others) :], buffers.values(), strict=True)
        return [*results[: len(others)], *(g.pick(row, axis, 0) for row, (_, axis, *_) in rows)]

    stacked = g.for_loop(trips, trip, [node.inputs[i] for i in still_carried])
    final = dict(zip([*others, *buffers], stacked, strict=True))
    for i, (_, axis, first, backward) in buffers.items():
        rows, start = g.moveaxis(g.Flip(final[i], axes=[0] * backward), 0, axis), node.inputs[i]
        around = (
            g.narrow(start, axis, 0, first),
            g.narrow(start, axis, first + trips, start.shape[axis]),
        )
        final[i] = g.Reshape(g.Concat(around[0], rows, around[1], axis=axis), shape=start.shape)
    return [final[i] for i in range(len(node.outputs))]


@inputs.on("For")
def batch_projections(node: Node) -> Sequence[Value] | None:
    """xs[i] @ w on each trip -> (xs @ w)[i]: one large product is faster than many small ones."""
    body = g.prune(node.graphs[0])
    own = body.own_values()
    products = {}
    for inner in body.nodes:
        if inner.op == "MatMul" and inner.inputs[1] not in own and may_round(inner.output):
            x, w = inner.inputs
            modest = sizes.never_negative(_WIDEST_PROJECTION * w.shape[-2] - w.shape[-1])
            if w.rank == 2 and modest and (rows := scanned(x, node, own)) is not None:
                products[inner] = rows @ w
    if not products:
        return None

    def trip(index: Value, *carried: Value) -> list[Value]:
        def step(inner: Node, _: tuple[Value, ...]) -> list[Value] | None:
            return [g.Gather(products[inner], index, axis=0)] if inner in products else None

        return Replayer(step, Counter(body.reads())).run(body, [index, *carried])

    return g.for_loop(node.attrs["trips"], trip, node.inputs)
