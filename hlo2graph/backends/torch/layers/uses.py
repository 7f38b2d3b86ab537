"""Where a graph uses its weights: in one of torch's own layers, or in code of its own."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from hlo2graph.backends.torch.layers import kinds
from hlo2graph.backends.torch.layers.declarations import text
from hlo2graph.backends.torch.layers.keys import TorchKeys
from hlo2graph.backends.torch.layers.kinds import Reading
from hlo2graph.backends.torch.naming.parameters import is_additive_mask, is_stored, viewed
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.hlo import dtypes

MODULES = ("linear", "conv", "norm", "embedding")
_DEEPEST = 8  # steps of arithmetic on weights alone that each of their readers repeats
_KERNELS = {"MatMul": "linear", "Gemm": "linear", "Conv": "conv", "ConvTranspose": "conv"}
_ARITHMETIC = {"Mul": "scale", "Div": "scale", "Add": "bias", "Sub": "bias"}


@dataclass(eq=False)
class Use:
    """What one module holds: a layer, or else the weights that `node` is the first to read."""

    node: Node
    kind: str  # one of `MODULES`, or for a lone tensor "scale" or the like
    layer: Reading | None = None
    weights: list[Value] = field(default_factory=list)

    @property
    def sources(self) -> list[Value]:
        return [view.source for view in self.layer.tensors.values()] if self.layer else self.weights


class Uses:
    """Once any weight has a name, only those with names are weights. Otherwise their use tells."""

    def __init__(self, graph: Graph, keys: TorchKeys | None) -> None:
        self.nodes = list(graph.walk())
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for x in node.inputs:
                self.readers[x].append(node)
        self._reads, self._keys = Counter(graph.reads()), keys
        self.stored = [x for x in graph.constants() if is_stored(x)]
        self.is_named = any(x.name and dtypes.is_float(x.dtype) for x in self.stored)
        kernels = {viewed(n.inputs[1]) for n in self.nodes if n.op in _KERNELS}
        floats = [x for x in graph.inputs if dtypes.is_float(x.dtype)]
        self.unbound = [x for x in floats if x in kernels and _is_kernel(x, self.readers)]
        self._activations = [x for x in floats if x.rank > 1]
        if self.unbound:
            self.unbound += [x for x in floats if x.rank == 1]
        # For each value that is cheap to compute from these alone: those that it reads.
        self.leaves: dict[Value, tuple[Value, ...]] = dict.fromkeys(graph.constants(), ())
        self.leaves |= {x: (x,) for x in (*self.stored, *self.unbound * (not self.is_named))}
        self._find_leaves()
        self.calls: dict[Node, tuple[Use, Value]] = {}  # each with the layer's input
        self.covered: set[Node] = set()
        self._find_layers()
        self.all = list(self._in_order())

    def is_work(self, node: Node) -> bool:
        """Whether a node is more than a part of a layer, or arithmetic on constants."""
        is_fixed = bool(node.outputs) and node.output in self.leaves
        return node not in self.covered and not is_fixed

    def leaves_of(self, node: Node) -> list[Value]:
        return list(dict.fromkeys(y for x in node.inputs for y in self.leaves.get(x, ())))

    def _find_leaves(self) -> None:
        depths: Counter[Value] = Counter()
        for node in self.nodes:
            is_cheap = node.traits.elementwise or node.traits.moves or node.op == "FromSizes"
            if is_cheap and len(node.outputs) == 1 and all(x in self.leaves for x in node.inputs):
                depth = 1 + max((depths[x] for x in node.inputs), default=0)
                if depth <= _DEEPEST and not _is_lookup(node, self.leaves):
                    depths[node.output] = depth
                    self.leaves[node.output] = tuple(self.leaves_of(node))

    def _find_layers(self) -> None:
        """A weight changes its layout only if one layer is all that reads it."""
        nodes = [node for node in self.nodes if self.is_work(node)]
        found = kinds.readings(nodes, lambda x: self._reads[x] == 1)
        found = {node: reading for node, reading in found.items() if self._may_be(node, reading)}
        inner = {node for reading in found.values() for node in reading.covers}
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        for node, reading in found.items():
            views = [view.key for view in reading.tensors.values() if not view.is_filler]
            if node not in inner:
                alike[(text(reading.declaration), *views) if views else node].append(node)
        # How often each constant is read by real work, or returned.
        reads = Counter(y for node in nodes for x in node.inputs for y in self.leaves.get(x, ()))
        for x, leaves in self.leaves.items():
            reads.update(leaves if self._reads[x] > len(self.readers[x]) else ())
        taken: set[Value] = set()
        for calls in alike.values():
            reading = found[calls[0]]
            own = [view for view in reading.tensors.values() if not view.is_filler]
            is_free = len({view.source for view in own} - taken) == len(own)
            is_tied = self._keys is not None and self._keys.is_tied(reading)
            if is_tied or (
                is_free and all(x.is_unmoved or reads[x.source] == len(calls) for x in own)
            ):
                taken.update(view.source for view in own)
                use = Use(calls[0], reading.kind, reading)
                self.calls |= {node: (use, found[node].x) for node in calls}
                self.covered.update(inner for node in calls for inner in found[node].covers)

    def _may_be(self, node: Node, reading: Reading) -> bool:
        views = reading.tensors
        if self._keys:
            return self._keys.fit(reading)
        if self.is_named:
            trained = [view for role, view in views.items() if not role.startswith("running")]
            return bool(views) and all(view.source.name for view in trained)
        if not views:  # in halves, the norm's scale follows a cast
            return not self.unbound and all(n.op != "Cast" for n in self.readers[node.output])
        if reading.kind == "embedding" and _is_of_angles(views["weight"].source):
            return False
        return reading.kind == "norm" or is_stored(views["weight"].source)

    def _in_order(self) -> Iterator[Use]:
        layers = {use for use, _ in self.calls.values()}
        seen = {x for use in layers for x in use.sources}
        work = [node for node in self.nodes if self.is_work(node) and node not in self.calls]
        readers = Counter(x for node in work for x in self.leaves_of(node))
        after_a_layer = set(self._activations)
        for node in self.nodes:
            if (
                node in self.calls
                or node.op in _KERNELS
                or not after_a_layer.isdisjoint(node.inputs)
            ):
                after_a_layer.update(node.outputs)
            if node in self.calls:
                if (use := self.calls[node][0]).node is node:
                    yield use
            elif self.is_work(node):
                weights = [x for x in self.leaves_of(node) if x not in seen]
                is_late = not after_a_layer.isdisjoint(node.outputs)
                if weights := [x for x in weights if self._is_weight(x, node, readers[x], is_late)]:
                    seen.update(weights)
                    yield Use(node, self._kind(node, weights), weights=weights)

    def _is_weight(self, x: Value, node: Node, readers: int, is_after_a_layer: bool) -> bool:
        if x.name or self.is_named:
            return bool(x.name)
        if any(x in self.leaves.get(y, ()) for y in _kernel_operands(node)):
            return x.dtype != dtypes.PRED and not (node.op == "Gather" and _is_of_angles(x))
        if not dtypes.is_float(x.dtype) or not is_after_a_layer:
            return False
        is_vector = sum(size != 1 for size in x.shape) == 1
        is_mask = is_additive_mask(np.asarray(x.const))
        is_read_as_one = node.op in _ARITHMETIC or node.op.endswith("Normalization")
        return is_read_as_one and (is_vector or readers == 1) and not is_mask

    def _kind(self, node: Node, weights: list[Value]) -> str:
        others = [x.inputs[0] if x.op == "Cast" else x for x in node.inputs]
        is_norm = [x.op.endswith("Normalization") and x.node not in self.calls for x in others]
        if node.op.endswith("Normalization") or (node.op == "Mul" and any(is_norm)):
            return "norm"
        if node.op == "Gather":
            return "embedding"
        return (_KERNELS | _ARITHMETIC).get(node.op, "weight")


def _is_of_angles(table: Value) -> bool:
    """A table of sines and cosines starts with the angle 0."""
    return table.const is not None and set(np.unique(table.const[:1])) in ({1}, {0, 1})


def _is_kernel(x: Value, readers: dict[Value, list[Node]]) -> bool:
    """Of the inputs on the right of a product: a matrix, or what is reshaped or convolved."""
    return x.rank == 2 or all(node.op != "MatMul" for node in readers[x])


def _kernel_operands(node: Node) -> tuple[Value, ...]:
    return node.inputs if node.op in _KERNELS else node.inputs[:1] if node.op == "Gather" else ()


def _is_lookup(node: Node, leaves: dict[Value, tuple[Value, ...]]) -> bool:
    """An embedding of constant indices is a layer all the same."""
    return node.op == "Gather" and node.inputs[1].rank > 0 and bool(leaves[node.inputs[0]])
