"""A frozen graph: Placeholders first, and last an Identity for each output."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format

from hlo2graph.backends.target import Target, Written
from hlo2graph.backends.tensorflow import kernels
from hlo2graph.backends.tensorflow.names import boundary_names, node_name
from hlo2graph.backends.tensorflow.spellings import SPELLINGS
from hlo2graph.backends.tensorflow.writer import static_shape, write
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, Value
from hlo2graph.graph.builder import is_small
from hlo2graph.options import Options

_PROTO_LIMIT = 2**31 - 2**24  # bytes of constants, which leaves room for the nodes


def target(graph: Graph, options: Options) -> Target:
    return kernels.target(graph, options, _write)


def count_nodes(graph_def: tf.compat.v1.GraphDef) -> int:
    return len(graph_def.node) + sum(len(f.node_def) for f in graph_def.library.function)


def _build(graph: Graph) -> tf.compat.v1.GraphDef:
    require_fit(graph, "a GraphDef")
    names = boundary_names([*(x.name for x in graph.inputs), *graph.output_names])
    input_names, output_names = names[: len(graph.inputs)], names[len(graph.inputs) :]

    def trace() -> None:
        inputs = [
            tf.compat.v1.placeholder(x.dtype, static_shape(x.shape), name)
            for x, name in zip(graph.inputs, input_names, strict=True)
        ]
        for name in output_names:
            tf.compat.v1.get_default_graph().unique_name(name)  # no other node may take it
        outputs = write(graph, inputs, frozen_weights(graph), SPELLINGS)
        for y, name in zip(outputs, output_names, strict=True):
            tf.raw_ops.Identity(input=y, name=f"{name}/")  # the slash asks for this exact name

    # Outside a function, TensorFlow would make each loop keep every value for a gradient.
    graph_def = tf.compat.v1.wrap_function(trace, []).graph.as_graph_def()
    _prune(graph_def, names)
    if graph.notes and graph_def.node:  # TensorFlow ignores an attribute whose name starts so
        graph_def.node[-1].attr["_hlo2graph"].s = json.dumps(graph.notes).encode()
    return graph_def


def _write(graph: Graph, output: Path | None) -> Written:
    graph_def = _build(graph)
    if output is None:
        return Written(graph_def)
    if output.suffix.lower() == ".pbtxt":
        with output.open("w", encoding="utf-8", newline="\n") as file:
            text_format.PrintMessage(graph_def, file)
    else:
        output.write_bytes(graph_def.SerializeToString(deterministic=True))
    return Written(nodes=count_nodes(graph_def))


def frozen_weights(graph: Graph) -> Mapping[Value, tf.Tensor]:
    """One node for each weight, however many loops and branches use it."""
    weights = [x for x in graph.constants() if x.name or not is_small(x)]
    return {x: tf.constant(x.const, name=node_name(x.name or "constant")) for x in weights}


def require_fit(graph: Graph, container: str) -> None:
    total = sum(x.const.nbytes for x in graph.constants() if x.const is not None)
    if total > _PROTO_LIMIT:
        raise ConversionError(
            f"the weights take {total / 2**30:.2f} GiB, and {container} holds less than 2 GiB",
            fix="use --to saved-model, which keeps the weights beside the graph",
        )


def _prune(graph_def: tf.compat.v1.GraphDef, names: list[str]) -> None:
    """Drop what the boundary does not need, such as the spare Identity nodes of a loop."""
    live = set(names)
    for index in reversed(range(len(graph_def.node))):
        node = graph_def.node[index]
        if node.name in live:
            live.update(name.lstrip("^").partition(":")[0] for name in node.input)
        else:
            del graph_def.node[index]
