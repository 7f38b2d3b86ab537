"""A runner for a runtime that does not say what a model takes: the file itself does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

import onnx

from hlo2graph.backends.onnx.model import OPTIONS
from hlo2graph.backends.runner import Arrays, Runner, declared
from hlo2graph.hlo import Shape


def read(model: Path | onnx.ModelProto) -> onnx.ModelProto:
    return onnx.load(model, load_external_data=False) if isinstance(model, Path) else model


def metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def trusts_inputs(notes: Mapping[str, str]) -> bool:
    return "--trust-inputs" in notes.get(OPTIONS, "").split()


def runner(
    runtime: str,
    model: onnx.ModelProto,
    run: Callable[[Arrays], Arrays],
    cancel: Callable[[], None] | None = None,
) -> Runner:
    graph = model.graph
    shapes = [_shape(x.type.tensor_type) for x in graph.input]
    inputs, outputs = ([x.name for x in values] for values in (graph.input, graph.output))
    return Runner(runtime, inputs, shapes, outputs, run, cancel, trusts_inputs(metadata(model)))


def _shape(type_: onnx.TypeProto.Tensor) -> Shape:
    dims = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in type_.shape.dim
    ]
    return declared(onnx.helper.tensor_dtype_to_np_dtype(type_.elem_type), dims)
