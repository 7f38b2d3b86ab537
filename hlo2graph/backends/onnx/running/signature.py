"""A runner for a runtime that does not say what a model takes: the file itself does."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import onnx

from hlo2graph.backends.runner import Arrays, Runner, declared
from hlo2graph.hlo import Shape


def read(model: Path | onnx.ModelProto) -> onnx.GraphProto:
    return (onnx.load(model, load_external_data=False) if isinstance(model, Path) else model).graph


def runner(
    runtime: str,
    graph: onnx.GraphProto,
    run: Callable[[Arrays], Arrays],
    cancel: Callable[[], None] | None = None,
) -> Runner:
    shapes = [_shape(x.type.tensor_type) for x in graph.input]
    inputs, outputs = ([x.name for x in values] for values in (graph.input, graph.output))
    return Runner(runtime, inputs, shapes, outputs, run, cancel)


def _shape(type_: onnx.TypeProto.Tensor) -> Shape:
    dims = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in type_.shape.dim
    ]
    return declared(onnx.helper.tensor_dtype_to_np_dtype(type_.elem_type), dims)
