"""Writes TensorFlow's forms of a model: a GraphDef, a SavedModel or a TFLite file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from hlo2graph import hlo
from hlo2graph.backends import Options
from hlo2graph.backends.tensorflow import embedding, graphdef, kernels, saved_model
from hlo2graph.backends.tflite import converter
from hlo2graph.graph import Graph


def export(graph: Graph, output: Path | None, to: str, options: Options) -> Any:
    """Write the model to `output`, or without one return a GraphDef, a tf.Module or bytes."""
    if to == "graphdef":
        graph_def = graphdef.build(kernels.prepare(graph, options))
        return graphdef.save(graph_def, output) if output else graph_def
    if to == "saved-model":
        model = saved_model.build(kernels.prepare(saved_model.name_weights(graph), options))
        return model.save(output) if output else model
    content = converter.build(graph, options)
    if output is None:
        return content
    output.write_bytes(content)
    return None


def embed(module: hlo.Module, output: Path | None) -> Any:
    """Write or return a SavedModel that holds the unchanged program in one XlaCallModule."""
    model = embedding.build(module)
    return model.save(output) if output else model
