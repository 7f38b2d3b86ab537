"""A TFLite file of builtin ops, through TensorFlow's converter."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.tools import flatbuffer_utils

from hlo2graph import process
from hlo2graph.backends.target import Target, Written
from hlo2graph.backends.tensorflow import graphdef
from hlo2graph.backends.tensorflow.names import boundary_names
from hlo2graph.backends.tensorflow.saved_model import input_specs
from hlo2graph.backends.tensorflow.writer import write
from hlo2graph.backends.tflite import builtin_ops, kernels, running, xnnpack
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph
from hlo2graph.options import Options


def target(graph: Graph, options: Options) -> Target:
    return kernels.target(graph, options, partial(_write, quantize=options.quantize))


def _write(graph: Graph, output: Path | None, quantize: str | None) -> Written:
    graphdef.require_fit(graph, "a TFLite file")

    def run(*inputs: tf.Tensor) -> list[tf.Tensor]:
        return write(graph, inputs, graphdef.frozen_weights(graph), builtin_ops.SPELLINGS, tf.int32)

    specs = input_specs([(x.name, x.dtype, x.shape) for x in graph.inputs])
    function = tf.function(run, specs, autograph=False).get_concrete_function()
    model = flatbuffer_utils.read_model_from_bytearray(_convert(function, quantize))
    _copy_moved_loop_values(model)
    for place, y in enumerate(graph.outputs):
        if xnnpack.may_be_empty(y):  # LiteRT cannot read an empty constant or dynamic tensor
            _copy_output(model, model.subgraphs[0], place)
    _add_signature(model, [spec.name for spec in specs], boundary_names(graph.output_names))
    computes_shapes = schema.BuiltinOperator.SHAPE in [x.builtinCode for x in model.operatorCodes]
    for each in model.subgraphs if computes_shapes or xnnpack.may_fail_on(graph) else ():
        each.name = xnnpack.UNDELEGATED.encode() + (each.name or b"")
    _add_notes(model, graph.notes)
    content = bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    _require_loads(content)
    if output is None:
        return Written(content)
    output.write_bytes(content)
    return Written(nodes=sum(len(each.operators or ()) for each in model.subgraphs))


def _convert(function: tf.types.experimental.ConcreteFunction, quantize: str | None) -> bytes:
    # The converter for functions leaves its loops in the process, under names that then clash.
    graph_def = function.graph.as_graph_def(add_shapes=True)
    converter = tf.compat.v1.lite.TFLiteConverter(graph_def, function.inputs, function.outputs)
    converter._experimental_enable_dynamic_update_slice = True  # for the outputs of a scan
    converter.canonicalizing_inf_as_min_max_float = False
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16] if quantize == "float16" else []
    try:
        with process.without_native_messages():
            return converter.convert()
    except ConverterError as error:
        faults = "\n".join(re.findall(r"error: (.*)", str(error))) or str(error)
        if ops := dict.fromkeys(re.findall(r"'tfl?\.(\w+)'", faults)):
            reason = f"TFLite has no builtin op for: {', '.join(ops)}"
        else:
            reason = f"TFLite's converter fails on this program: {faults[:300]}"
        raise ConversionError(reason, kernels.OTHER_TARGET) from error


def _copy_moved_loop_values(model: schema.ModelT) -> None:
    """A loop's body must not return an input in another place: TFLite would overwrite it first."""
    options = [op.builtinOptions for graph in model.subgraphs for op in graph.operators or ()]
    loops = [option for option in options if isinstance(option, schema.WhileOptionsT)]
    for body in (model.subgraphs[loop.bodySubgraphIndex] for loop in loops):
        for place, index in enumerate(body.outputs):
            if index in body.inputs and index != body.inputs[place]:
                _copy_output(model, body, place)


def _copy_output(model: schema.ModelT, graph: schema.SubGraphT, place: int) -> None:
    """The converter removes copies, so this puts one into its result: a cast to the same type."""
    source, index = graph.outputs[place], len(graph.tensors)
    graph.outputs = [*graph.outputs[:place], index, *graph.outputs[place + 1 :]]
    graph.tensors.append(tensor := copy.copy(graph.tensors[source]))
    tensor.buffer = 0
    if tensor.shape is not None and 0 in tensor.shape:
        return  # there is nothing to copy
    cast = schema.OperatorCodeT()
    cast.builtinCode = cast.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
    model.operatorCodes = [*(model.operatorCodes or ()), cast]
    op = schema.OperatorT()
    op.opcodeIndex, op.inputs, op.outputs = len(model.operatorCodes) - 1, [source], [index]
    graph.operators = [*(graph.operators or ()), op]


def _add_signature(model: schema.ModelT, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    main = model.subgraphs[0]

    def entries(names: Sequence[str], indices: Sequence[int] | None) -> list[schema.TensorMapT]:
        found = []
        for name, index in zip(names, () if indices is None else indices, strict=True):
            found.append(entry := schema.TensorMapT())
            entry.name, entry.tensorIndex, main.tensors[index].name = name, index, name
        return found

    signature = schema.SignatureDefT()
    signature.signatureKey = "serving_default"
    signature.outputs = entries(outputs, main.outputs)
    signature.inputs = entries(inputs, main.inputs)
    model.signatureDefs = [signature]


def _add_notes(model: schema.ModelT, notes: Mapping[str, str]) -> None:
    for key, text in notes.items():
        entry, buffer = schema.MetadataT(), schema.BufferT()
        entry.name, entry.buffer = key, len(model.buffers)
        buffer.data = list(text.encode(errors="replace"))
        model.metadata = [*(model.metadata or ()), entry]
        model.buffers.append(buffer)


def _require_loads(content: bytes) -> None:
    """The converter writes some ops with types or attributes that their kernels then refuse."""
    try:
        with process.without_native_messages():
            running.open_model(content).allocate_tensors()
    except (RuntimeError, ValueError) as error:
        raise ConversionError(
            f"TFLite cannot run this program: {error}", kernels.OTHER_TARGET
        ) from error
