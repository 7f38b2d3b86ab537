"""A SavedModel that wraps `XlaCallModule`.

Its signature is written out as one StableHLO function that calls the embedded modules, so that XLA
can run the whole. No op of the file is ever run.
"""

from __future__ import annotations

import importlib.util
from collections import Counter
from dataclasses import replace
from pathlib import Path

from hlo2graph.errors import ConversionError, missing_extra
from hlo2graph.hlo import Module
from hlo2graph.readers.forms import containers, stablehlo
from hlo2graph.readers.forms.saved_model import flatten
from hlo2graph.readers.forms.saved_model.ops import RULES
from hlo2graph.readers.forms.saved_model.signature import Node, Signature
from hlo2graph.readers.forms.saved_model.writer import Tensor, Writer
from hlo2graph.xla import child, mlir

_OTHER_WAY = (
    "move these steps into the JAX function, or let TensorFlow compile the whole model: "
    'hlo2graph.convert(tf.saved_model.load(folder).signatures["serving_default"], ...)'
)


def read(folder: Path, *, entry: str | None = None) -> Module:
    if importlib.util.find_spec("tensorflow") is None:
        raise missing_extra("tensorflow", "reading a SavedModel")
    signature = child.call(flatten.read, folder, entry)
    _refuse_unknown(signature)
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
    return replace(module, name=signature.name, form="SavedModel", producer=writer.producer)


def _write(writer: Writer, node: Node, operands: list[Tensor]) -> list[Tensor]:
    writer.location = node.name
    try:
        made = RULES[node.op](writer, node, *operands)
    except ConversionError as error:
        raise ConversionError(
            f"cannot convert the TensorFlow op {node.op} ({node.name!r}): {error.reason}",
            fix=error.fix or _OTHER_WAY,
        ) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ConversionError(f"the op {node.op} ({node.name!r}) is malformed: {error}") from error
    return made if isinstance(made, list) else [made]


def _refuse_unknown(signature: Signature) -> None:
    given = set(signature.inputs.values())
    unknown = [node for node in signature.nodes if node.op not in RULES and node not in given]
    if unknown:
        counts, first = Counter(n.op for n in unknown), {n.op: n.name for n in reversed(unknown)}
        listed = "".join(f"\n  {op} ({n}), such as {first[op]!r}" for op, n in counts.items())
        raise ConversionError(
            f"the signature {signature.name!r} has TensorFlow ops that do not convert:{listed}",
            fix=_OTHER_WAY,
        )
