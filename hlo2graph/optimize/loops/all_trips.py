"""What a trip computes from its number and its rows alone is computed for all trips at once.

A sampler's random bits are such work: two hundred small kernels on each trip, or as many larger
ones before the loop. A key that each trip splits off the last is found first, by a loop of its own.
"""

from __future__ import annotations

from collections import Counter

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.builder import is_small
from hlo2graph.graph.rewrite import Replayer
from hlo2graph.hlo import dtypes
from hlo2graph.optimize.driver import Rules, context
from hlo2graph.optimize.matching import is_light, padded
from hlo2graph.optimize.simplify.lanes import ROUND_ALIKE

rules = Rules()

_MOST_ELEMENTS = 1 << 18  # of one value for all trips: a megabyte, which stays in a cache
_LEAST_SAVED = 16  # kernels a trip. Less is index arithmetic, which reads better where it is
_MOVES = ("Reshape", "Expand", "Slice", "Concat", "Gather")


@rules.on("For")
def ahead_of_the_loop(node: Node) -> list[Value] | None:
    body, trips = g.prune(node.graphs[0]), node.attrs["trips"]
    if not isinstance(trips, int) or trips < 2 or ahead_of_the_loop in context().running[:-1]:
        return None
    index, *carried = body.inputs
    own, chains = body.own_values(), _chains(body)
    known, early = {index, *(carried[i] for i in chains)}, []
    for inner in body.nodes:
        varying = own.intersection(inner.inputs)
        if varying and varying <= known and _can_stack(inner, varying, trips):
            known.add(inner.output)
            early.append(inner)
    others = [i for i in range(len(body.outputs)) if i not in chains]
    rest = [inner for inner in body.nodes if known.isdisjoint(inner.outputs)]
    rest_of_body = g.prune(Graph((), rest, tuple(body.outputs[i] for i in others)))
    handed = known.intersection(rest_of_body.reads()) - {index}
    chain = g.prune(Graph(body.inputs, body.nodes, tuple(body.outputs[i] for i in chains)))
    cost = len(rest_of_body.nodes) + len(handed) + len(chain.nodes)
    if len(body.nodes) - cost < _LEAST_SAVED:
        return None

    def link(i: Value, *values: Value) -> list[Value]:
        given = dict(zip(chains, values, strict=True))
        return [*g.inline(chain, i, *(given.get(k, x) for k, x in enumerate(carried))), *values]

    linked = g.for_loop(trips, link, [node.inputs[i] for i in chains]) if chains else []
    stacked = dict(zip((carried[i] for i in chains), linked[len(chains) :], strict=True))
    stacked[index] = g.Range(size=trips)
    for inner in early:
        stacked[inner.output] = _for_all(inner, stacked, trips)
    kept = [i for i in others if i < len(carried)]

    def trip(i: Value, *values: Value) -> list[Value]:
        rows = {x: g.Gather(y, i, axis=0) for x, y in stacked.items() if x in handed}
        inputs = (index, *(carried[k] for k in kept), *rows)
        lean = Graph(inputs, rest_of_body.nodes, rest_of_body.outputs)
        return Replayer(None, Counter(lean.reads())).run(lean, [i, *values, *rows.values()])

    results = g.for_loop(trips, trip, [node.inputs[i] for i in kept]) if others else []
    final = dict(zip([*chains, *others], [*linked[: len(chains)], *results], strict=True))
    return [final[i] for i in range(len(node.outputs))]


def _chains(body: Graph) -> list[int]:
    """The carried integers that each follow from their own last value, and from no other."""
    carried = body.inputs[1:]
    roots: dict[Value, set[Value | None]] = {x: {x} for x in carried}
    for node in body.nodes:
        found = set().union(*(roots.get(x, ()) for x in node.inputs))
        is_plain = node.traits.pure and len(found) < 2
        roots.update(dict.fromkeys(node.outputs, found if is_plain else {None}))
    pairs = enumerate(zip(carried, body.outputs, strict=False))
    alone = [i for i, (x, y) in pairs if roots.get(y) == {x}]
    return [i for i in alone if dtypes.is_integer(carried[i].dtype) and is_small(carried[i])]


def _can_stack(node: Node, varying: set[Value], trips: int) -> bool:
    if node.op not in ROUND_ALIKE and node.op not in _MOVES:
        return False
    if node.has_symbolic_attrs or not is_light(node.output):
        return False
    if node.op == "Gather" and len(varying) > 1:
        return False
    return sizes.never_negative(_MOST_ELEMENTS - trips * sizes.product(node.output.shape))


def _for_all(node: Node, stacked: dict[Value, Value], trips: int) -> Value:
    """The node's result with a first axis for the trips, which its `stacked` operands have."""
    y, attrs = node.output, node.attrs
    whole = (trips, *y.shape)

    def aligned(x: Value) -> Value:
        if x not in stacked:
            return x
        return g.Reshape(stacked[x], shape=(trips, *padded(x.shape, y.rank)))

    match node.op, node.inputs:
        case "Reshape", [x]:
            return g.Reshape(stacked[x], shape=whole)
        case "Expand", [x]:
            return g.Expand(aligned(x), shape=whole)
        case "Slice", [x]:
            firsts = {"starts": 0, "stops": trips, "steps": 1}
            return g.Slice(stacked[x], **{name: (n, *attrs[name]) for name, n in firsts.items()})
        case "Concat", parts:
            parts = tuple(g.Expand(aligned(x), shape=(trips, *x.shape)) for x in parts)
            return g.Concat(*parts, axis=attrs["axis"] + 1)
        case "Gather", [x, at] if x in stacked:
            return g.Gather(stacked[x], at, axis=attrs["axis"] + 1)
        case "Gather", [x, at]:
            return g.moveaxis(g.Gather(x, stacked[at], **attrs), attrs["axis"], 0)
    return g.Expand(g.apply(node, *map(aligned, node.inputs))[0], shape=whole)
