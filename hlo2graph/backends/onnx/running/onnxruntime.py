"""Runs an ONNX model in onnxruntime, on the CPU."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from hlo2graph.backends.onnx.running import signature
from hlo2graph.backends.runner import Arrays, Runner, declared
from hlo2graph.hlo import dtypes


def load(model: Path | onnx.ModelProto) -> Runner:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    try:
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    except NoKernel:
        proto = onnx.load(model) if isinstance(model, Path) else model
        if not _has_bfloat16(proto.graph):
            raise
        return _load_reference(proto)
    inputs, control = session.get_inputs(), onnxruntime.RunOptions()
    names = [value.name for value in inputs]

    def run(arrays: Arrays) -> Arrays:
        feeds = dict(zip(names, map(_to_runtime, arrays), strict=True))
        control.terminate = False
        return [_from_runtime(y) for y in session.run_with_ort_values(None, feeds, control)]

    def cancel() -> None:
        control.terminate = True

    shapes = [declared(_dtype(value.type), value.shape) for value in inputs]
    outputs = [value.name for value in session.get_outputs()]
    trusts = signature.trusts_inputs(session.get_modelmeta().custom_metadata_map)
    return Runner("onnxruntime", names, shapes, outputs, run, cancel, trusts)


def _has_bfloat16(graph: onnx.GraphProto) -> bool:
    values = [*graph.input, *graph.output, *graph.value_info]
    types = {value.type.tensor_type.elem_type for value in values}
    types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
    return onnx.TensorProto.BFLOAT16 in types


def _load_reference(model: onnx.ModelProto) -> Runner:
    """onnxruntime has hardly any bfloat16 kernels for the CPU. ONNX's slow evaluator has."""
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model)
    names = [value.name for value in model.graph.input]

    def run(arrays: Arrays) -> Arrays:
        with np.errstate(all="ignore"):
            return list(map(np.asarray, evaluator.run(None, dict(zip(names, arrays, strict=True)))))

    return signature.runner("onnx.reference", model, run)


def _dtype(type_name: str) -> dtypes.DType:
    """The type that onnxruntime calls, say, `tensor(float)`."""
    element = type_name.removeprefix("tensor(").removesuffix(")")
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element.upper()))


def _to_runtime(array: np.ndarray) -> Any:
    if array.dtype == dtypes.at_boundary(array.dtype):
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    bits = array.view(f"u{array.itemsize}")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element)


def _from_runtime(value: Any) -> np.ndarray:
    dtype = _dtype(value.data_type())
    if dtype == dtypes.at_boundary(dtype):
        return np.array(value.numpy())  # its own copy: an output may be an input's buffer
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, dtype).reshape(value.shape())
