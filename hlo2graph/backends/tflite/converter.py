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
    """A loop's body must not return an input in another place: TFLite would overwrite it first.

    The converter removes copies, so each is put into its output, as a cast to the same type.
    """
    options = [op.builtinOptions for graph in model.subgraphs for op in graph.operators or ()]
    loops = [option for option in options if isinstance(option, schema.WhileOptionsT)]
    cast = schema.OperatorCodeT()
    cast.builtinCode = cast.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
    for body in (model.subgraphs[loop.bodySubgraphIndex] for loop in loops):
        body.outputs, body.operators = list(body.outputs), body.operators or []
        for place, index in enumerate(body.outputs):
            if index in body.inputs and index != body.inputs[place]:
                if cast not in model.operatorCodes:
                    model.operatorCodes.append(cast)
                body.outputs[place] = len(body.tensors)
                body.tensors.append(copy.copy(body.tensors[index]))
                body.operators.append(op := schema.OperatorT())
                op.opcodeIndex = model.operatorCodes.index(cast)
                op.inputs, op.outputs = [index], [body.outputs[place]]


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
