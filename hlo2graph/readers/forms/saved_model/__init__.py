"""A SavedModel. No op of the file is ever run.

A signature of `XlaCallModule` and a few plain ops is written out as one StableHLO function, which
keeps every dynamic dimension. TensorFlow compiles any other.
"""

from __future__ import annotations

import importlib.util
from dataclasses import replace
from pathlib import Path
from typing import Any

from hlo2graph.errors import ConversionError, missing_extra
from hlo2graph.hlo import Module
from hlo2graph.readers.forms import containers, stablehlo
from hlo2graph.readers.forms.saved_model import compiled, flatten
from hlo2graph.readers.forms.saved_model.ops import RULES
from hlo2graph.readers.forms.saved_model.signature import Node, Signature
from hlo2graph.readers.forms.saved_model.writer import Tensor, Writer
from hlo2graph.xla import child, mlir


class _Unwritten(Exception):
    """An op has no rule, or has operands that its rule does not take."""


def read(folder: Path, *, entry: str | None = None, dims: Any = None) -> Module:
    if importlib.util.find_spec("tensorflow") is None:
        raise missing_extra("tensorflow", "reading a SavedModel")
    signature = child.call(flatten.read, folder, entry)
    try:
        module = _written(folder, signature)
    except _Unwritten:
        module = compiled.read(folder, signature, dims)
    return replace(module, name=signature.name, form="SavedModel")


def _written(folder: Path, signature: Signature) -> Module:
    given = set(signature.inputs.values())
    if any(node.op not in RULES and node not in given for node in signature.nodes):
        raise _Unwritten
    writer = Writer()
    tensors: dict[Node, list[Tensor]] = {
        node: [writer.argument(node.shape(0))] for node in signature.inputs.values()
    }

    def tensor(node: Node, index: int) -> Tensor:
        if not 0 <= index < len(tensors[node]):
            raise ConversionError(
                f"the graph in {folder} is damaged: {node.name!r} has no output {index}",
                fix="save the model again",
            )
        return tensors[node][index]

    for node in signature.nodes:
        if node not in tensors:
            tensors[node] = _write(writer, node, [tensor(*port) for port in node.inputs])
    results = [tensor(*port) for port in signature.outputs.values()]
    module = stablehlo.read(mlir.link(writer.finish(results), writer.modules))
    inputs = [
        replace(port, name=name, shape=writer.named(tensors[node][0].shape))
        for port, (name, node) in zip(module.inputs, signature.inputs.items(), strict=False)
    ]
    module = containers.with_signature(module, inputs, writer.weights, list(signature.outputs))
    return replace(module, producer=writer.producer)


def _write(writer: Writer, node: Node, operands: list[Tensor]) -> list[Tensor]:
    writer.location = node.name
    try:
        made = RULES[node.op](writer, node, *operands)
    except ConversionError as error:
        if node.op != "XlaCallModule":
            raise _Unwritten from None
        reason = f"cannot convert the TensorFlow op {node.op} ({node.name!r}): {error.reason}"
        raise ConversionError(reason, error.fix) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ConversionError(f"the op {node.op} ({node.name!r}) is malformed: {error}") from error
    return made if isinstance(made, list) else [made]
