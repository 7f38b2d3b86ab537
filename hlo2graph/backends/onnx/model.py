"""Builds the model from a legal graph, and writes it to a file or to memory."""

from __future__ import annotations

import importlib
import json
from collections.abc import Mapping
from pathlib import Path

import onnx

from hlo2graph.backends.onnx import saving
from hlo2graph.backends.onnx.runtimes import Runtime
from hlo2graph.backends.onnx.writer import Writer
from hlo2graph.backends.target import Written
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import DType
from hlo2graph.hlo.module import SOURCE_NOTE
from hlo2graph.options import Options

_VERSION = importlib.import_module("hlo2graph").__version__
OPTIONS = "hlo2graph.options"  # the metadata that gives the flags of the conversion
TYPES = "hlo2graph.types"  # the metadata that gives the true type of each widened input or output


def write(
    graph: Graph,
    output: Path | None,
    *,
    options: Options,
    runtime: Runtime,
    true_types: Mapping[str, DType],
) -> Written:
    model, weights = _model(graph, options, runtime)
    for key, text in sorted((graph.notes | _notes(graph, options, true_types)).items()):
        # A path may be any bytes.
        model.metadata_props.add(key=key, value=text.encode(errors="replace").decode())
    is_beside = options.external_data or saving.weight_bytes(weights) > saving.PROTO_LIMIT
    if output is not None:
        nodes = count_nodes(model.graph)
        (saving.save_with_data if is_beside else saving.save)(model, weights, output)
        return Written(nodes=nodes)
    if is_beside:
        raise ConversionError(
            "--external-data writes two files"
            if options.external_data
            else "the weights pass the 2 GB that one ONNX message can hold",
            fix="give an output path, so that the weights go to a file beside the model",
        )
    return Written(saving.with_weights(model, weights))


def count_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> int:
    inner = (x.g for node in graph.node for x in node.attribute if x.HasField("g"))
    return len(graph.node) + sum(map(count_nodes, inner))


def boundary_types(graph: Graph) -> dict[str, DType]:
    outputs = zip(graph.output_names, graph.outputs, strict=True)
    return {name: y.dtype for name, y in outputs} | {x.name: x.dtype for x in graph.inputs}


def _notes(graph: Graph, options: Options, true_types: Mapping[str, DType]) -> dict[str, str]:
    notes = {
        SOURCE_NOTE: graph.notes.get(SOURCE_NOTE, graph.name),
        "hlo2graph.version": _VERSION,
        OPTIONS: " ".join(options.flags()),
    }
    widened = {
        name: true.name
        for name, dtype in boundary_types(graph).items()
        if dtypes.is_integer(dtype) and (true := dtypes.at_boundary(true_types[name])) != dtype
    }
    return notes | ({TYPES: json.dumps(widened)} if widened else {})


def _model(
    graph: Graph, options: Options, runtime: Runtime
) -> tuple[onnx.ModelProto, saving.Weights]:
    """The model, and apart from it its initializers."""
    inputs = {x.name: x for x in graph.inputs}
    writer = Writer(options, runtime.spellings, reserved=[*inputs, *graph.output_names])
    outputs = writer.as_outputs(writer.run(graph, list(inputs)), graph.outputs)
    names = [writer.name(name) if name in inputs else name for name in graph.output_names]
    writer.rename(dict(zip(outputs, names, strict=True)))
    named = dict(zip(names, graph.outputs, strict=True))
    standard = onnx.helper.make_opsetid("", options.opset or 0)
    own = [onnx.helper.make_opsetid(domain, 1) for domain in sorted(writer.domains)]
    model = onnx.helper.make_model(
        writer.finished(graph.name or "main", inputs, named),
        opset_imports=[standard, *own],
        ir_version=onnx.helper.find_min_ir_version_for([standard]),
        producer_name="hlo2graph",
        producer_version=_VERSION,
    )
    return model, {name: x for name, x in writer.initializers.items() if name in writer.read}
