"""Calls of one list's modules, each on the results of the last, become `for layer in layers`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from hlo2graph.backends.torch.members import Member
from hlo2graph.graph import Graph, Node, Value

_LONGEST_TRIP = 16  # nodes: a call, and what follows it outside its module, such as an activation
_OWN = {"module", "roles"}  # the attributes in which the calls of one loop may differ
Slot = tuple[int, int]  # a node of a trip, and one of its inputs or outputs


def rolled(graph: Graph, chains: set[Member]) -> Graph:
    """A list of layers that is only a chain of calls is called itself, and added to `chains`."""
    nodes, result, start = graph.nodes, [], 0
    last_read: dict[Value, int] = defaultdict(int)
    for i, node in enumerate(nodes):
        last_read.update(dict.fromkeys(node.reads(), i))
    last_read.update(dict.fromkeys(graph.outputs, len(nodes)))
    while start < len(nodes):
        trips, links = _trips(nodes, start, last_read)
        result.append(_loop(trips, links, chains) if len(trips) > 1 else nodes[start])
        start += sum(map(len, trips)) if len(trips) > 1 else 1
    return Graph(graph.inputs, result, graph.outputs)


def _place(node: Node) -> tuple[Member | None, int]:
    module = node.attrs["module"] if node.op == "Call" else None
    return (module.parent, int(module.path[-1])) if module and module.parent.is_list else (None, 0)


def _trips(
    nodes: Sequence[Node], start: int, last_read: dict[Value, int]
) -> tuple[list[Sequence[Node]], dict[Slot, Slot]]:
    """The equal runs of nodes from `start` on, and from which output each input is handed on."""
    group, index = _place(nodes[start])
    following = range(start + 1, min(start + _LONGEST_TRIP, len(nodes)) if group else 0)
    period = next((i - start for i in following if _place(nodes[i]) == (group, index + 1)), 0)
    trips, links = [nodes[start : start + period]], dict[Slot, Slot]()
    for at in range(start + period, len(nodes) - period + 1, period) if period else ():
        trip, made = nodes[at : at + period], _slots(trips[-1])
        if _place(trip[0]) != (group, index + len(trips)):
            break
        found = _links(trips[-1], trip, links if len(trips) > 1 else None)
        if not found or any(last_read[y] >= at + period for y in made):
            break
        outputs = _slots(trip).items()
        if any(last_read[y] >= at + period and slot not in found.values() for y, slot in outputs):
            break
        trips.append(trip)
        links = found
    return trips, links


def _slots(trip: Sequence[Node]) -> dict[Value, Slot]:
    return {y: (i, j) for i, node in enumerate(trip) for j, y in enumerate(node.outputs)}


def _links(
    last: Sequence[Node], trip: Sequence[Node], known: dict[Slot, Slot] | None
) -> dict[Slot, Slot] | None:
    """None, unless `trip` does what `last` did, on the same values or on the results of `last`."""
    before, own, links = _slots(last), _slots(trip), {}
    starts: dict[Slot, Value] = {}
    for i, (a, b) in enumerate(zip(last, trip, strict=True)):
        attrs = b.attrs if i else b.attrs | {key: a.attrs[key] for key in a.attrs.keys() & _OWN}
        types = [[(y.dtype, len(trip) > 1 and y.shape) for y in n.outputs] for n in (a, b)]
        if (a.op, a.attrs, len(a.inputs), types[0]) != (b.op, attrs, len(b.inputs), types[1]):
            return None
        for j, (x, y) in enumerate(zip(a.inputs, b.inputs, strict=True)):
            if y in before and x not in before:
                is_alike = x.dtype == y.dtype and (len(trip) == 1 or x.shape == y.shape)
                if not is_alike or starts.setdefault(before[y], x) is not x:
                    return None
                links[i, j] = before[y]
            elif before.get(x, x) != own.get(y, y):
                return None
    return links if known is None or links == known else None


def _loop(trips: list[Sequence[Node]], links: dict[Slot, Slot], chains: set[Member]) -> Node:
    """The first trip is the body, and the values of the last are the results."""
    body, modules = list(trips[0]), [trip[0].attrs["module"] for trip in trips]
    starts = {source: body[i].inputs[j] for (i, j), source in links.items()}
    group = modules[0].parent
    if len(body) == 1 and len(modules) == len(group.members) and all(x.is_layer for x in modules):
        chains.add(group)
        node = Node("Call", body[0].inputs, body[0].attrs | {"module": group}, [], None)
    else:
        carried = {source: Value(x.dtype, x.shape) for source, x in starts.items()}
        for (i, j), source in links.items():
            body[i].inputs = (*body[i].inputs[:j], carried[source], *body[i].inputs[j + 1 :])
        results = tuple(body[i].outputs[j] for i, j in carried)
        attrs = {"graphs": (Graph(tuple(carried.values()), body, results),), "modules": modules}
        node = Node("Each", tuple(starts.values()), attrs, [], None)
    node.outputs = tuple(trips[-1][i].outputs[j] for i, j in starts)
    for y in node.outputs:
        y.node, y.op = node, node.op
    return node
