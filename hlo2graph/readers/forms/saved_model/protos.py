"""TensorFlow's messages and checkpoints as Python values."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Shape, Symbol, dtypes
from hlo2graph.readers.forms.saved_model.signature import Node, Port
from hlo2graph.readers.input import limits

_LARGEST_FILLED = 2**16  # elements of a constant that is neither whole nor a splat


def meta_graph(path: Path) -> Any:
    from google.protobuf import text_format
    from google.protobuf.message import DecodeError
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    try:
        if path.suffix == ".pbtxt":
            graphs = text_format.Parse(path.read_bytes(), SavedModel()).meta_graphs
        else:
            graphs = SavedModel.FromString(path.read_bytes()).meta_graphs
    except (DecodeError, RecursionError, UnicodeError, text_format.ParseError):
        graphs = []
    if not graphs:
        raise ConversionError(f"{path} is empty, cut off or damaged", fix="copy the folder again")
    return next(
        (graph for graph in graphs if list(graph.meta_info_def.tags) == ["serve"]), graphs[0]
    )


def checkpoint(prefix: Path, keys: list[str]) -> list[np.ndarray]:
    import tensorflow as tf

    try:
        reader = tf.train.load_checkpoint(str(prefix.absolute()))
        return [np.asarray(reader.get_tensor(key)) for key in keys]
    except (tf.errors.OpError, IndexError, RuntimeError, ValueError) as error:
        raise ConversionError(
            f"the variables in {prefix.parent} are missing or damaged: {error}",
            fix="copy the whole folder again",
        ) from None


def node(definition: Any, inputs: list[Port]) -> Node:
    """The op with all its attributes: a SavedModel leaves out those that have their default."""
    made = Node(definition.name, definition.op, inputs)
    if (op := _op_def(definition.op)) is None:
        return made
    given = {a.name: definition.attr.get(a.name, a.default_value) for a in op.attr}
    made.attributes = {name: _attribute(value) for name, value in given.items()}
    if "_output_shapes" in definition.attr:
        sizes = definition.attr["_output_shapes"].list.shape
        for out, size in zip(op.output_arg, sizes, strict=False):
            made.shapes.append(
                shape(given[out.type_attr].type if out.type_attr else out.type, size)
            )
    return made


def output_position(op: str, name: str) -> int:
    definition = _op_def(op)
    return [out.name for out in definition.output_arg].index(name) if definition else 0


def shape(type_: int, sizes: Any) -> Shape | None:
    if sizes.unknown_rank or (dtype := _dtype(type_)) is None:
        return None
    return Shape(dtype, tuple(dim.size if dim.size >= 0 else Symbol() for dim in sizes.dim))


def _op_def(name: str) -> Any:
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(name)


def _dtype(type_: int) -> np.dtype | None:
    import tensorflow as tf

    try:
        dtype = np.dtype(tf.as_dtype(type_).as_numpy_dtype)
    except (KeyError, TypeError):
        return None
    return dtype if dtype in dtypes.BY_NAME.values() else None


def _attribute(value: Any) -> Any:

    match value.WhichOneof("value"):
        case "s" | "i" | "f" | "b" as kind:
            return getattr(value, kind)
        case "type":
            return _dtype(value.type)
        case "list":
            return [*value.list.s, *value.list.i, *value.list.f, *value.list.b]
        case "tensor":
            return _tensor(value.tensor)
    return None


def _tensor(message: Any) -> np.ndarray:
    """A constant may list only its first values. The last of them fills the rest."""
    import tensorflow as tf

    sizes, listed = [dim.size for dim in message.tensor_shape.dim], message.ByteSize()
    if (count := math.prod(sizes)) <= max(listed, _LARGEST_FILLED):
        return tf.make_ndarray(message)
    message.tensor_shape.CopyFrom(tf.TensorShape([listed]).as_proto())
    start = tf.make_ndarray(message)
    message.tensor_shape.CopyFrom(tf.TensorShape(sizes).as_proto())
    if start.tobytes() != start[:1].tobytes() * listed:
        raise limits.past_limit(f"a constant is filled up to {count:,} values", _LARGEST_FILLED)
    if (size := count * start.itemsize) > limits.SPLAT_BYTES:
        raise limits.past_limit(f"a splat constant expands to {size:,} bytes", limits.SPLAT_BYTES)
    return np.broadcast_to(start[0], sizes)
