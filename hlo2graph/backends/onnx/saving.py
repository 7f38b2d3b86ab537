"""Writes a model to a file, one weight at a time."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from hlo2graph.backends.onnx.opsets import NIBBLES
from hlo2graph.backends.onnx.writer import Stored, element_type
from hlo2graph.varint import field_header

Weights: TypeAlias = Mapping[str, Stored]

PROTO_LIMIT = 2**31 - 2**26  # protobuf's 2 GB, less room for the nodes
_SMALL = 1024  # bytes: shapes and axes stay in the model, where shape inference reads them
_PAGE, _WINDOWS_PAGE = 1 << 12, 1 << 16


def weight_bytes(weights: Weights) -> int:
    return sum(map(_length, weights.values()))


def with_weights(model: onnx.ModelProto, weights: Weights) -> onnx.ModelProto:
    for name, weight in weights.items():
        model.graph.initializer.add(**_described(name, weight), raw_data=bytes(_bytes(weight)))
    return model


def save(model: onnx.ModelProto, weights: Weights, path: Path) -> None:
    # Serializing a whole ModelProto would hold every weight twice more. A message is just its
    # fields one after another, so the initializers can follow the rest of the graph.
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    headers = [_initializer_header(name, weight) for name, weight in weights.items()]
    length = len(graph) + sum(map(len, headers)) + weight_bytes(weights)
    with path.open("wb") as file:
        file.write(model.SerializeToString() + field_header(model.GRAPH_FIELD_NUMBER, length))
        file.write(graph)
        for header, weight in zip(headers, weights.values(), strict=True):
            file.write(header)
            file.write(_bytes(weight))


def save_with_data(model: onnx.ModelProto, weights: Weights, path: Path) -> None:
    """With the weights in a file beside it, each where a page starts, so that it can be mapped."""
    beside = path.with_name(f"{path.name}.data")
    with beside.open("wb") as file:
        for name, weight in weights.items():
            if (length := _length(weight)) < _SMALL:
                with_weights(model, {name: weight})
                continue
            page = _WINDOWS_PAGE if length >= 16 * _WINDOWS_PAGE else _PAGE
            file.write(bytes(-file.tell() % page))
            tensor = model.graph.initializer.add(**_described(name, weight))
            tensor.data_location = tensor.EXTERNAL
            place = {"location": beside.name, "offset": file.tell(), "length": length}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(_bytes(weight))
    path.write_bytes(model.SerializeToString())


def _described(name: str, weight: Stored) -> dict[str, Any]:
    return {"name": name, "data_type": element_type(weight.dtype), "dims": weight.array.shape}


def _length(weight: Stored) -> int:
    bits = 4 if weight.dtype in NIBBLES else 8 * weight.dtype.itemsize
    return -(-weight.array.size * bits // 8)


def _bytes(weight: Stored) -> memoryview:
    array = np.ascontiguousarray(weight.array, weight.dtype)
    if weight.dtype in NIBBLES:  # NumPy gives each of these a whole byte
        return memoryview(onnx.numpy_helper.from_array(array).raw_data)
    return array.reshape(-1).view(np.uint8).data


def _initializer_header(name: str, weight: Stored) -> bytes:
    """All of an initializer's field but the bytes of its values."""
    tensor, length = onnx.TensorProto(**_described(name, weight)), _length(weight)
    start = tensor.SerializeToString() + field_header(tensor.RAW_DATA_FIELD_NUMBER, length)
    return field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + length) + start
