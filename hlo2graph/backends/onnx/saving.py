"""Writes a model to a file, one weight at a time."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from hlo2graph.varint import field_header

PROTO_LIMIT = 2**31 - 2**26  # protobuf's 2 GB, less room for the nodes
_SMALL = 1024  # bytes: shapes and axes stay in the model, where shape inference reads them
_PAGE, _WINDOWS_PAGE = 1 << 12, 1 << 16


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in _tensors(model))


def save(model: ir.Model, path: Path) -> None:
    # Serializing a whole ModelProto would hold every weight twice more. A message is just its
    # fields one after another, so the initializers can follow the rest of the graph.
    tensors = _tensors(model)
    proto = _without_weights(model)
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    headers = list(map(_initializer_header, tensors))
    length = len(graph) + sum(map(len, headers)) + sum(tensor.nbytes for tensor in tensors)
    with path.open("wb") as file:
        file.write(
            proto.SerializeToString() + field_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, length)
        )
        file.write(graph)
        for header, tensor in zip(headers, tensors, strict=True):
            file.write(header)
            file.write(_bytes(tensor))


def save_with_data(model: ir.Model, path: Path) -> None:
    """With the weights in a file beside it, each where a page starts, so that it can be mapped."""
    beside = path.with_name(f"{path.name}.data")
    with beside.open("wb") as file:
        for value, tensor in zip(model.graph.initializers.values(), _tensors(model), strict=True):
            if tensor.nbytes < _SMALL:
                continue
            page = _WINDOWS_PAGE if tensor.nbytes >= 16 * _WINDOWS_PAGE else _PAGE
            file.write(bytes(-file.tell() % page))
            place = beside.name, file.tell(), tensor.nbytes
            value.const_value = ir.ExternalTensor(
                *place, tensor.dtype, shape=ir.Shape(tensor.shape.numpy()), name=str(value.name)
            )
            file.write(_bytes(tensor))
    path.write_bytes(ir.to_proto(model).SerializeToString())


def _bytes(tensor: ir.TensorProtocol) -> memoryview:
    if tensor.dtype.bitwidth < 8:  # NumPy gives each of these a whole byte
        return memoryview(tensor.tobytes())
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data


def _tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    return [x.const_value for x in model.graph.initializers.values() if x.const_value is not None]


def _without_weights(model: ir.Model) -> onnx.ModelProto:
    for value in model.graph.initializers.values():
        value.const_value = ir.Tensor(np.zeros(0, np.uint8))
    proto = ir.to_proto(model)
    proto.graph.ClearField("initializer")
    return proto


def _initializer_header(tensor: ir.TensorProtocol) -> bytes:
    """All of an initializer's field but the bytes of its values."""
    described = onnx.TensorProto(
        name=tensor.name, data_type=tensor.dtype, dims=tensor.shape.numpy()
    )
    start = described.SerializeToString() + field_header(
        described.RAW_DATA_FIELD_NUMBER, tensor.nbytes
    )
    return (
        field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + tensor.nbytes) + start
    )
