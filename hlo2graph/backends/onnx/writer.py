"""Builds an ONNX graph: scopes, names, initializers, and the arithmetic on sizes."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Size, Value, sizes
from hlo2graph.graph.sizes import Sizes, Var
from hlo2graph.hlo import Instruction
from hlo2graph.hlo.dtypes import DType
from hlo2graph.names import Namespace
from hlo2graph.options import Options
from hlo2graph.tables import registrar

X: TypeAlias = str  # an ONNX value, which is its name

# Each takes the writer, the node, its inputs as ONNX values, and its attributes.
SPELLINGS: dict[str, Callable[..., Any]] = {}
spells = registrar(SPELLINGS)


class Stored(NamedTuple):
    """An initializer. Its array is cast only as it is written, which saves memory."""

    array: np.ndarray
    dtype: DType


class Writer:
    def __init__(
        self, options: Options, own: Mapping[str, Callable[..., Any]], reserved: Iterable[str]
    ) -> None:
        self.options, self.opset = options, options.opset or 0
        self.spellings = {**SPELLINGS, **own}
        self.domains: set[str] = set()  # those of the runtime's own operators that were written
        self.nodes: list[NodeProto] = []  # of the graph that is being written
        self.types: dict[X, Value] = {}
        self.read: set[X] = set()  # by the nodes of finished graphs
        # The ONNX value of each graph value, and of each size as a vector of one, in this scope.
        self.values: ChainMap[Any, X] = ChainMap()
        self.sources: ChainMap[Var, tuple[X, int]] = ChainMap()
        self.initializers: dict[X, Stored] = {}
        self._constants: dict[Value, X] = {}
        self.origin: Instruction | None = None
        self.name = Namespace(reserved=reserved).claim

    def op(self, op_type: str, *inputs: X | None, **attributes: Any) -> X:
        return self.ops(op_type, inputs, 1, **attributes)[0]

    def ops(
        self, op_type: str, inputs: Sequence[X | None], count: int, **attributes: Any
    ) -> Sequence[X]:
        """A runtime's own operator has its domain in front, as `com.microsoft.FastGelu` has."""
        domain, _, op_type = op_type.rpartition(".")
        if domain:
            self.domains.add(domain)
        base = self.origin.name if self.origin else op_type
        outputs = [self.name(base) for _ in range(count)]
        note = f"{self.origin.opcode} {self.origin.metadata}".strip() if self.origin else None
        names = [x or "" for x in inputs]
        node = helper.make_node(
            op_type, names, outputs, outputs[0], note, domain or None, **attributes
        )
        self.nodes.append(node)
        return outputs

    def value(self, x: Value) -> X:
        if x.const is None:
            return self.values[x]
        if x.const.size == 0:  # OpenVINO reads an empty initializer as a scalar
            return self.op("Expand", self.constant(0, x.dtype), self.vector(x.shape))
        return self.stored(x, x)

    def stored(self, x: Value, source: Value) -> X:
        """An initializer for `x`: the constant `source`, cast when it is written if need be."""
        if x not in self._constants:
            name = self._constants[x] = self.name(source.name or "const")
            self.initializers[name] = Stored(np.asarray(source.const), x.dtype)
        return self._constants[x]

    def rearranged(self, x: Value, how: str, change: Callable[[np.ndarray], Any]) -> X:
        """A constant in the form that an operator wants. Each form is stored once."""
        assert x.const is not None
        if (x, how) not in (outermost := self.values.maps[-1]):
            outermost[x, how] = self.value(
                g.constant(change(x.const), name=x.name and f"{x.name}.{how}")
            )
        return outermost[x, how]

    def constant(self, value: Any, dtype: Any = np.int64) -> X:
        x = g.constant(value, np.dtype(dtype))
        return self.stored(x, x)

    def bind(self, x: Value, written: X) -> None:
        """Note what stands for `x`, and that its shape tells the variables that it holds."""
        self.values[x] = written
        for axis, size in enumerate(x.shape):
            if not isinstance(size, int) and size.var and size.var not in self.sources:
                self.sources[size.var] = written, axis

    def run(self, graph: Graph, inputs: Sequence[X]) -> list[X]:
        """Write the nodes of a graph into the current ONNX graph."""
        outer = self.origin
        for x, written in zip(graph.inputs, inputs, strict=True):
            self.bind(x, written)
        for node in graph.nodes:
            self.origin = node.origin
            self._write(node)
        self.origin = outer
        return [self.value(y) for y in graph.outputs]

    def _write(self, node: Node) -> None:
        result = self.spellings[node.op](self, node, *map(self.value, node.inputs), **node.attrs)
        results = [result] if isinstance(result, X) else result
        for y, written in zip(node.outputs, results, strict=True):
            self.types[written] = y
            self.bind(y, written)

    def scoped(self, function: Callable[[], Any]) -> Any:
        """Call `function`, and forget the values and sizes that it binds."""
        self.values, self.sources = self.values.new_child(), self.sources.new_child()
        result = function()
        self.values, self.sources = self.values.parents, self.sources.parents
        return result

    def subgraph(
        self,
        inputs: Sequence[Value],
        body: Callable[..., Sequence[X]],
        like: Sequence[Value],
    ) -> GraphProto:
        """The graph of `body(*inputs)`, whose results have the types of `like`."""
        outer, self.nodes = self.nodes, []
        given = {self.name("carried"): x for x in inputs}
        outputs = self.as_outputs(self.scoped(lambda: body(*given)), like)
        inner = self.finished(self.name("graph"), given, outputs)
        self.nodes = outer
        return inner

    def as_outputs(self, results: Sequence[X], like: Sequence[Value]) -> dict[X, Value]:
        """Each output of an ONNX graph is a value of its own, made by one of that graph's nodes.

        No inner graph reads it either: OpenVINO's If would return it in place of its own result.
        """
        free = {name for node in self.nodes for name in node.output} - self.read
        copy = self.spellings.get("Identity", lambda w, x, like: w.op("Identity", x))
        outputs = {}
        for result, y in zip(results, like, strict=True):
            outputs[result if result in free else copy(self, result, y)] = y
            free.discard(result)
        return outputs

    def rename(self, names: Mapping[X, X]) -> None:
        """Give outputs of the current graph other names."""
        for ends in (ends for node in self.nodes for ends in (node.input, node.output)):
            if not names.keys().isdisjoint(ends):
                ends[:] = [names.get(name, name) for name in ends]

    def finished(
        self, name: str, inputs: Mapping[X, Value], outputs: Mapping[X, Value]
    ) -> GraphProto:
        """The graph of the current nodes."""
        self.read.update(x for node in self.nodes for x in node.input)
        made = (y for node in self.nodes for y in node.output if y not in outputs)
        inner = [_described(y, self.types[y]) for y in made if y in self.types]
        takes, gives = ([_described(*each) for each in ends.items()] for ends in (inputs, outputs))
        return helper.make_graph(self.nodes, name, takes, gives, value_info=inner)

    def vector(self, wanted: Sequence[Size]) -> X:
        """Sizes as an int64 vector."""
        key = tuple(wanted)
        if sizes.is_static(key):
            return self.constant(key)
        if key not in self.values:
            runs = itertools.groupby(key, lambda size: isinstance(size, int))
            parts = [
                part
                for static, run in runs
                for part in ([self.constant(list(run))] if static else map(self._size, run))
            ]
            self.values[key] = self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        return self.values[key]

    def scalar(self, size: Size) -> X:
        if isinstance(size, int):
            return self.constant(size)
        if ("scalar", size) not in self.values:
            self.values["scalar", size] = self.op("Squeeze", self._size(size), self.constant([0]))
        return self.values["scalar", size]

    def _size(self, size: Size) -> X:
        if isinstance(size, int):
            return self.constant([size])
        if size not in self.values:
            self.values[size] = self._compute(sizes.last_step(size))
        return self.values[size]

    def _compute(self, step: Var | tuple[str, Sizes]) -> X:
        if isinstance(step, Var):
            if step in self.values:  # by a Bind
                return self.values[step]
            x, axis = self.sources[step]
            if self.opset >= 15:
                return self.op("Shape", x, start=axis, end=axis + 1)
            return self.op("Gather", self.op("Shape", x), self.constant([axis]))
        function, parts = step[0], [*map(self._size, step[1])]
        if function != "floordiv":
            return functools.reduce(functools.partial(self.op, function.title()), parts)
        top, bottom = parts
        if not sizes.never_negative(step[1][0]):
            top = self.op("Sub", top, self.op("Mod", top, bottom))
        return self.op("Div", top, bottom)


@functools.cache
def element_type(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def _described(name: X, x: Value) -> ValueInfoProto:
    """Only sizes that are made of the inputs' have a name."""
    shape = [size if isinstance(size, int) else sizes.label(size) for size in x.shape]
    return helper.make_tensor_value_info(name, element_type(x.dtype), shape)
