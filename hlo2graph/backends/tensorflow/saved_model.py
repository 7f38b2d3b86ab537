"""A module whose weights are variables, and which is saved with a serving signature."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from hlo2graph import graph as g
from hlo2graph.backends.target import Target, Written
from hlo2graph.backends.tensorflow import kernels
from hlo2graph.backends.tensorflow.graphdef import count_nodes
from hlo2graph.backends.tensorflow.names import boundary_names, node_name, unique
from hlo2graph.backends.tensorflow.spellings import SPELLINGS
from hlo2graph.backends.tensorflow.writer import static_shape, write
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, Value
from hlo2graph.graph.builder import is_small
from hlo2graph.hlo import dtypes
from hlo2graph.options import Options


class Model(tf.Module):
    """Call it, or `f`, with the inputs. `weights` holds the variables by their original names."""

    # These are properties of a tf.Module, which would be lost in saving. Lists are saved.
    variables: Sequence[tf.Variable] = ()
    trainable_variables: Sequence[tf.Variable] = ()

    def __init__(
        self,
        function: Callable[[Sequence[tf.Tensor], Sequence[tf.Tensor]], Sequence[tf.Tensor]],
        inputs: Sequence[tf.TensorSpec],
        output_names: Sequence[str],
        weights: Sequence[tuple[str, np.ndarray, bool]],
    ) -> None:
        """`function` takes the inputs and the weights, each a name, a value and `trainable`."""
        super().__init__(name="model")
        variables = [
            tf.Variable(value, trainable, name=node_name(name))
            for name, value, trainable in weights
        ]
        self.variables = variables
        self.trainable_variables = [x for x in variables if x.trainable]
        self.weights = dict(zip(unique(name for name, *_ in weights), variables, strict=True))

        def f(*tensors: tf.Tensor) -> Any:
            outputs = function(tensors, [x.value() for x in variables])
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        # This name is saved, and tells an earlier output from a folder that must not be replaced.
        def served_by_hlo2graph(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            outputs = tf.nest.flatten(self.f(*tensors))
            return dict(zip(boundary_names(output_names), outputs, strict=True))

        self.f = tf.function(f, inputs, autograph=False)
        self.serve = tf.function(served_by_hlo2graph, inputs, autograph=False)
        self.__call__ = self.f  # type: ignore[method-assign]  # a plain method is not saved
        self.f.get_concrete_function()

    def __call__(self, *inputs: Any) -> Any:
        return self.f(*inputs)

    def save(self, output: Path) -> None:
        try:
            tf.saved_model.save(self, str(output), {"serving_default": self.serve})
        except tf.errors.OpError as error:
            raise ConversionError(
                f"cannot write {output.name}: {error.message}",
                fix="choose an output in a folder that can be written and has room",
            ) from error


def written(model: Model, output: Path | None, notes: Mapping[str, str]) -> Written:
    if output is None:
        return Written(model)
    model.save(output)
    if notes:
        (output / "assets.extra").mkdir()
        (output / "assets.extra" / "hlo2graph.json").write_text(json.dumps(notes, indent=2) + "\n")
    (saved,) = SavedModel.FromString((output / "saved_model.pb").read_bytes()).meta_graphs
    return Written(nodes=count_nodes(saved.graph_def))


def input_specs(inputs: Sequence[tuple[str, dtypes.DType, Any]]) -> list[tf.TensorSpec]:
    """From each input's name, type and shape."""
    names = boundary_names(name for name, *_ in inputs)
    return [
        tf.TensorSpec(static_shape(shape), dtype, name)
        for name, (_, dtype, shape) in zip(names, inputs, strict=True)
    ]


def target(graph: Graph, options: Options) -> Target:
    plain = kernels.target(
        graph, options, lambda legal, output: written(_build(legal), output, legal.notes)
    )
    return dataclasses.replace(plain, keeps_weights=True, before=[_name_weights, *plain.before])


def _name_weights(graph: Graph) -> Graph:
    """The large float constants of a program are the weights that its function closed over."""
    numbers = itertools.count()

    def leaf(x: Value) -> Value:
        if x.const is None or x.name or is_small(x) or not dtypes.is_float(x.dtype):
            return x
        return g.constant(x.const, name=f"weight_{next(numbers)}")

    return g.rewrite(graph, leaf=leaf)


def _build(graph: Graph) -> Model:
    """Large tables become variables too, so that the graph itself stays far below 2 GB."""
    held = {x: x.const for x in graph.constants() if x.const is not None}
    held = {x: array for x, array in held.items() if x.name or not is_small(x)}

    def function(inputs: Sequence[tf.Tensor], weights: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return write(graph, inputs, dict(zip(held, weights, strict=True)), SPELLINGS)

    norms = (node for node in graph.walk() if node.op == "BatchNormalization.NHWC")
    statistics = {x for node in norms for x in node.inputs[3:]}
    trained = {x for x in held if x.name and dtypes.is_float(x.dtype)} - statistics
    weights = [(x.name or "table", array, x in trained) for x, array in held.items()]
    specs = input_specs([(x.name, x.dtype, x.shape) for x in graph.inputs])
    return Model(function, specs, graph.output_names, weights)
