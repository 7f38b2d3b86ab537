"""Builds the onnx-ir graph: scopes, names, initializers, and the arithmetic on sizes."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Size, Value, sizes
from hlo2graph.graph.sizes import Sizes, Var
from hlo2graph.hlo import Instruction
from hlo2graph.hlo.dtypes import DType
from hlo2graph.names import Namespace
from hlo2graph.options import Options
from hlo2graph.tables import registrar

# Each takes the writer, the node, its inputs as ONNX values, and its attributes.
SPELLINGS: dict[str, Callable[..., Any]] = {}
spells = registrar(SPELLINGS)


class Writer:
    def __init__(
        self, options: Options, own: Mapping[str, Callable[..., Any]], reserved: Iterable[str]
    ) -> None:
        self.options, self.opset = options, options.opset or 0
        self.spellings = {**SPELLINGS, **own}
        self.domains: set[str] = set()  # those of the runtime's own operators that were written
        self.nodes: list[ir.Node] = []
        # The ONNX value of each graph value, and of each size as a vector of one, in this scope.
        self.values: ChainMap[Any, ir.Value] = ChainMap()
        self.sources: ChainMap[Var, tuple[ir.Value, int]] = ChainMap()
        self.initializers: dict[Value, ir.Value] = {}
        self.origin: Instruction | None = None
        self.name = Namespace(reserved=reserved).claim

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.ops(op_type, inputs, 1, **attributes)[0]

    def ops(
        self, op_type: str, inputs: Sequence[ir.Value | None], count: int, **attributes: Any
    ) -> Sequence[ir.Value]:
        """A runtime's own operator has its domain in front, as `com.microsoft.FastGelu` has."""
        domain, _, op_type = op_type.rpartition(".")
        if domain:
            self.domains.add(domain)
        base = self.origin.name if self.origin else op_type
        outputs = [ir.Value(name=self.name(base)) for _ in range(count)]
        note = f"{self.origin.opcode} {self.origin.metadata}".strip() if self.origin else None
        attrs = ir.convenience.convert_attributes(attributes) if attributes else ()
        self.nodes.append(
            ir.Node(
                domain,
                op_type,
                inputs,
                attrs,
                outputs=outputs,
                name=outputs[0].name,
                doc_string=note,
            )
        )
        return outputs

    def value(self, x: Value) -> ir.Value:
        if x.const is None:
            return self.values[x]
        if x.const.size == 0:  # OpenVINO reads an empty initializer as a scalar
            return typed(self.op("Expand", self.constant(0, x.dtype), self.vector(x.shape)), x)
        return self.stored(x, x)

    def stored(self, x: Value, source: Value) -> ir.Value:
        """An initializer for `x`: the constant `source`, cast when it is written if need be."""
        if x not in self.initializers:
            name, array = self.name(source.name or "const"), np.asarray(source.const)
            written = self.initializers[x] = typed(ir.Value(name=name), x)
            written.const_value = ir.Tensor(array, name=name)
            if x is not source:
                written.const_value = ir.LazyTensor(
                    lambda: ir.Tensor(array.astype(x.dtype), name=name),
                    element_type(x.dtype),
                    ir.Shape(array.shape),
                    name=name,
                )
        return self.initializers[x]

    def rearranged(self, x: Value, how: str, change: Callable[[np.ndarray], Any]) -> ir.Value:
        """A constant in the form that an operator wants. Each form is stored once."""
        assert x.const is not None
        if (x, how) not in (outermost := self.values.maps[-1]):
            outermost[x, how] = self.value(
                g.constant(change(x.const), name=x.name and f"{x.name}.{how}")
            )
        return outermost[x, how]

    def constant(self, value: Any, dtype: Any = np.int64) -> ir.Value:
        x = g.constant(value, np.dtype(dtype))
        return self.stored(x, x)

    def bind(self, x: Value, written: ir.Value) -> None:
        """Note what stands for `x`, and that its shape tells the variables that it holds."""
        self.values[x] = written
        for axis, size in enumerate(x.shape):
            if not isinstance(size, int) and size.var and size.var not in self.sources:
                self.sources[size.var] = written, axis

    def run(self, graph: Graph, inputs: Sequence[ir.Value]) -> list[ir.Value]:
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
        results = [result] if isinstance(result, ir.Value) else result
        for y, written in zip(node.outputs, results, strict=True):
            self.bind(y, typed(written, y))

    def scoped(self, function: Callable[[], Any]) -> Any:
        """Call `function`, and forget the values and sizes that it binds."""
        self.values, self.sources = self.values.new_child(), self.sources.new_child()
        result = function()
        self.values, self.sources = self.values.parents, self.sources.parents
        return result

    def subgraph(
        self,
        inputs: Sequence[Value],
        body: Callable[..., Sequence[ir.Value]],
        like: Sequence[Value],
    ) -> ir.Graph:
        """The graph of `body(*inputs)`, whose results have the types of `like`."""
        outer, self.nodes = self.nodes, []
        written = [typed(ir.Value(name=self.name("carried")), x) for x in inputs]
        outputs = self.as_outputs(self.scoped(lambda: body(*written)), like)
        inner, self.nodes = self.nodes, outer
        return ir.Graph(written, outputs, nodes=inner, name=self.name("graph"))

    def as_outputs(self, results: Sequence[ir.Value], like: Sequence[Value]) -> list[ir.Value]:
        """Each output of an ONNX graph is a value of its own, made by one of that graph's nodes.

        No inner graph reads it either: OpenVINO's If would return it in place of its own result.
        """
        free = {value for node in self.nodes for value in node.outputs}
        free -= {y for y in results if any(use.node.graph is not None for use in y.uses())}
        copy = self.spellings.get("Identity", lambda w, x, like: w.op("Identity", x))
        outputs = []
        for result, y in zip(results, like, strict=True):
            outputs.append(typed(result if result in free else copy(self, result, y), y))
            free.discard(result)
        return outputs

    def vector(self, wanted: Sequence[Size]) -> ir.Value:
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

    def scalar(self, size: Size) -> ir.Value:
        if isinstance(size, int):
            return self.constant(size)
        if ("scalar", size) not in self.values:
            self.values["scalar", size] = self.op("Squeeze", self._size(size), self.constant([0]))
        return self.values["scalar", size]

    def _size(self, size: Size) -> ir.Value:
        if isinstance(size, int):
            return self.constant([size])
        if size not in self.values:
            self.values[size] = self._compute(sizes.last_step(size))
        return self.values[size]

    def _compute(self, step: Var | tuple[str, Sizes]) -> ir.Value:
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
def element_type(dtype: DType) -> ir.DataType:
    return ir.DataType.from_numpy(dtype)


def typed(written: ir.Value, x: Value) -> ir.Value:
    """Give an ONNX value the type and shape of `x`. Only sizes made of the inputs' have a name."""
    written.type = ir.TensorType(element_type(x.dtype))
    written.shape = ir.Shape(
        [size if isinstance(size, int) else sizes.label(size) for size in x.shape]
    )
    return written
