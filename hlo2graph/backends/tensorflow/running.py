"""Runs a GraphDef or a SavedModel in TensorFlow."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format

from hlo2graph.backends.runner import Arrays, Runner, declared
from hlo2graph.errors import ConversionError


def load_graph_def(graph: Any) -> Runner:
    """The inputs are the Placeholders, and the outputs the Identity nodes that nothing reads."""
    if isinstance(graph, Path):
        data, graph = graph.read_bytes(), tf.compat.v1.GraphDef()
        if data.lstrip().startswith((b"node {", b"library {", b"versions {")):
            text_format.Parse(data, graph)
        else:
            graph.ParseFromString(data)
    read = {name.lstrip("^").partition(":")[0] for node in graph.node for name in node.input}
    inputs = [node.name for node in graph.node if node.op == "Placeholder"]
    outputs = [node.name for node in graph.node if node.op == "Identity" and node.name not in read]
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    function = imported.prune([f"{x}:0" for x in inputs], [f"{y}:0" for y in outputs])
    return _runner(function, inputs, function.inputs[: len(inputs)], outputs)


def load_module(model: Any) -> Runner:
    """A SavedModel's folder, or a `tf.Module`. Either has the function `f`."""
    if isinstance(model, Path):
        model = tf.saved_model.load(str(model))
    if not hasattr(model, "f"):
        raise ConversionError(
            "this SavedModel has no function `f`, so it is not a converted model",
            fix="give the source first and the converted model second",
        )
    traced = getattr(model.f, "concrete_functions", None)
    concrete = traced[0] if traced else model.f
    concrete = concrete if hasattr(concrete, "graph") else concrete.get_concrete_function()
    specs = tf.nest.flatten(concrete.structured_input_signature)
    names = [spec.name or f"input_{i}" for i, spec in enumerate(specs)]
    return _runner(lambda *inputs: model.f(*inputs), names, specs, [])  # keeps the variables alive


def _runner(function: Any, names: list[str], specs: list[Any], outputs: list[str]) -> Runner:
    def run(arrays: Arrays) -> Arrays:
        return [y.numpy() for y in tf.nest.flatten(function(*map(tf.constant, arrays)))]

    shapes = [declared(spec.dtype.as_numpy_dtype, spec.shape.as_list()) for spec in specs]
    return Runner("TensorFlow", names, shapes, outputs, run)
