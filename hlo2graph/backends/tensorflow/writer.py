"""Traces a legal graph into the TensorFlow graph that is being built: values, sizes and loops."""

from __future__ import annotations

import dataclasses
import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from hlo2graph.backends.tensorflow.grappler import Fences
from hlo2graph.backends.tensorflow.names import node_name
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.sizes import Expr, Size, Sizes, Var
from hlo2graph.names import Namespace

# Writes one op: `spelling(writer, *tensors, **attributes)`.
Spelling: TypeAlias = Callable[..., Any]

_ON_SIZES = {"add": tf.add, "sub": tf.subtract, "mul": tf.multiply, "mod": tf.math.floormod}
_ON_SIZES |= {"floordiv": tf.math.floordiv, "max": tf.maximum, "min": tf.minimum}


def static_shape(shape: Sequence[object]) -> tf.TensorShape:
    return tf.TensorShape([size if isinstance(size, int) else None for size in shape])


def write(
    graph: Graph,
    inputs: Sequence[tf.Tensor],
    weights: Mapping[Value, tf.Tensor],
    spellings: Mapping[str, Spelling],
    index_type: tf.DType = tf.int64,
) -> list[tf.Tensor]:
    """The outputs of `graph`. A constant that `weights` lacks is written where it is used."""
    writer = Writer(spellings, index_type, Fences(graph), ChainMap(dict(weights)), ChainMap())
    return writer.run(graph, inputs)


@dataclasses.dataclass
class Writer:
    spellings: Mapping[str, Spelling]
    index_type: tf.DType  # of sizes
    fences: Fences
    tensors: ChainMap[Any, tf.Tensor]  # of values and of sizes
    measures: ChainMap[Var, tuple[tf.Tensor, int]]  # a tensor and its axis that has this size
    loop_names: Namespace = dataclasses.field(default_factory=Namespace)
    node: Node = dataclasses.field(init=False)  # the one being written

    def run(self, graph: Graph, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Write `graph` in a scope of its own, which sees what this one holds."""
        inner = dataclasses.replace(
            self, tensors=self.tensors.new_child(), measures=self.measures.new_child()
        )
        inner._bind(graph.inputs, inputs)
        for node in graph.nodes:
            name = node_name(node.origin.name if node.origin else node.op)
            # A loop's functions are named after its scope, and the names must differ in all graphs.
            with tf.name_scope(self.loop_names.claim(name) if node.graphs else name):
                inner._bind(node.outputs, inner._write(node))
        return list(map(inner._tensor, graph.outputs))

    def size(self, size: Size) -> tf.Tensor | int:
        if not isinstance(size, Expr):
            return size
        if size not in self.tensors:
            self.tensors[size] = self._compute(sizes.last_step(size))
        return self.tensors[size]

    def scalar(self, size: Size) -> tf.Tensor:
        return tf.convert_to_tensor(self.size(size), self.index_type)

    def vector(self, values: Sequence[Size]) -> tf.Tensor:
        values = tuple(values)
        if sizes.is_static(values):
            return tf.constant(values, self.index_type)
        if values not in self.tensors:
            self.tensors[values] = tf.stack(list(map(self.scalar, values)))
        return self.tensors[values]

    def _compute(self, step: Var | tuple[str, Sizes]) -> tf.Tensor:
        if not isinstance(step, Var):
            return functools.reduce(_ON_SIZES[step[0]], map(self.scalar, step[1]))
        if step not in self.tensors:
            tensor, axis = self.measures[step]
            self.tensors[step] = tf.shape(tensor, self.index_type)[axis]
        return self.tensors[step]

    def _tensor(self, x: Value) -> tf.Tensor:
        if x not in self.tensors:
            assert x.const is not None, x
            self.tensors[x] = tf.constant(x.const)
        return self.tensors[x]

    def _bind(self, values: Sequence[Value], tensors: Sequence[tf.Tensor]) -> None:
        for x, tensor in zip(values, tensors, strict=True):
            assert tensor.dtype == x.dtype, (x, tensor)
            tensor.set_shape(static_shape(x.shape))
            self.tensors[x] = tensor
            for axis, size in enumerate(x.shape):
                if isinstance(size, Expr) and size.var:
                    self.measures.setdefault(size.var, (tensor, axis))

    def _write(self, node: Node) -> Sequence[tf.Tensor]:
        self.node = node
        inputs = [self.fences.guard(node, i, self._tensor(x)) for i, x in enumerate(node.inputs)]
        spelling = _CONTROL.get(node.op) or self.spellings[node.op]
        results = spelling(self, *inputs, **node.attrs)
        return results if isinstance(results, list | tuple) else [results]


def _bind_size(w: Writer, x: tf.Tensor, *, defines: tuple[Var]) -> list[tf.Tensor]:
    w.tensors[defines[0]] = tf.cast(x, w.index_type)
    return []


def _if(w: Writer, condition: tf.Tensor, *, graphs: Sequence[Graph], **_: Any) -> list[tf.Tensor]:
    return tf.cond(condition, lambda: w.run(graphs[0], []), lambda: w.run(graphs[1], []))


def _while(
    w: Writer, *initial: tf.Tensor, graphs: Sequence[Graph], shapes: Sequence[Sizes], **_: Any
) -> list[tf.Tensor]:
    return tf.while_loop(
        lambda *carried: w.run(graphs[0], carried)[0],
        lambda *carried: w.run(graphs[1], carried),
        list(initial),
        shape_invariants=list(map(static_shape, shapes)),
    )


def _for(w: Writer, *initial: tf.Tensor, graphs: Sequence[Graph], trips: Size) -> list[tf.Tensor]:
    (body,) = graphs
    kept = len(initial)
    count = tf.cast(w.scalar(sizes.maximum(trips, 0)), tf.int32)
    stacks = [
        tf.TensorArray(tf.as_dtype(y.dtype), count, element_shape=static_shape(y.shape))
        for y in body.outputs[kept:]
    ]

    def step(i: tf.Tensor, carried: list[tf.Tensor], stacks: list[tf.TensorArray]) -> list[Any]:
        results = w.run(body, [tf.cast(i, tf.int64), *carried])
        written = [stack.write(i, y) for stack, y in zip(stacks, results[kept:], strict=True)]
        return [i + 1, results[:kept], written]

    shapes = [
        [static_shape(x.shape) for x in body.inputs[1:]],
        [tf.TensorShape(None)] * len(stacks),
    ]
    _, carried, stacks = tf.while_loop(
        lambda i, *_: i < count,
        step,
        [tf.constant(0), list(initial), stacks],
        shape_invariants=[tf.TensorShape([]), *shapes],
    )
    return [*carried, *(stack.stack() for stack in stacks)]


_CONTROL: dict[str, Spelling] = {"Bind": _bind_size, "If": _if, "While": _while, "For": _for}
