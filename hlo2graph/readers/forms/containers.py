"""What the readers of containers share: their files, and their say over a module's signature."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Input, Instruction, Module, Output, Shape, Weight
from hlo2graph.hlo.shape import agree
from hlo2graph.names import Namespace


def member(folder: Path, *names: str) -> Path:
    """A file of a container. Neither its name nor a link may lead out of the folder."""
    label = "/".join(names)
    try:
        path = folder.joinpath(*names).resolve()
        inside = path.is_relative_to(folder.resolve())
        present = inside and path.is_file()
    except (OSError, RuntimeError, ValueError):
        raise ConversionError(f"{folder} names a file that cannot be opened: {label!r}") from None
    if not inside:
        raise ConversionError(
            f"{label!r} leads outside the folder {folder}",
            fix="copy the folder so that it holds its files themselves, not links to them",
        )
    if not present:
        raise ConversionError(f"{folder} lacks the file {label!r}", fix="copy the whole folder")
    return path


def with_signature(
    module: Module,
    inputs: Iterable[Input],
    weights: Mapping[int, tuple[str, np.ndarray]] | None = None,
    output_names: Sequence[str] = (),
) -> Module:
    """The module with a container's inputs, its weights by leaf, and its names for outputs."""
    names, shapes = Namespace(), {port.leaf: port.shape for port in module.inputs}
    ports = [replace(port, name=names.claim(port.name)) for port in inputs]
    bound = [Weight(names.claim(n), value, leaf) for leaf, (n, value) in (weights or {}).items()]
    for weight in bound:
        shape, value = shapes[weight.leaf], weight.value
        if value.dtype != shape.dtype or not agree(value.shape, shape.dims):
            raise ConversionError(
                f"the weight {weight.name!r} is {value.dtype}{list(value.shape)}, "
                f"and the program takes {shape}",
                fix="save the program and its weights together again",
            )
    given = zip(output_names or [""] * len(module.outputs), module.outputs, strict=False)
    outputs = [Output(names.claim(name or out.name), out.shape, out.leaf) for name, out in given]
    return replace(module, inputs=ports, weights=bound, outputs=outputs)


def places_among(parameters: Sequence[Shape], offered: Sequence[Shape]) -> list[int] | None:
    """Where each parameter is among arrays of which TensorFlow built some in, if that is sure."""

    def scan(step: int) -> list[int]:
        left = iter(range(len(offered))[::step])
        wanted = ((p.dtype, p.dims) for p in parameters[::step])
        found = (
            next((i for i in left if (offered[i].dtype, offered[i].dims) == p), -1) for p in wanted
        )
        return list(found)[::step]

    found = scan(1)
    return found if -1 not in found and found == scan(-1) else None


def make_constant(module: Module, leaves: Collection[int]) -> None:
    """Let the code read these weights as constants, which fold, and which nobody trains.

    Their parameters stay bound, since XLA runs the original with them.
    """
    entry = module.entry
    if not all(isinstance(parameter.shape, Shape) for parameter in entry.parameters):
        return
    constants = {
        entry.parameters[w.leaf]: Instruction(
            w.name, "constant", Shape(w.value.dtype, w.value.shape), (), {"value": w.value}
        )
        for w in module.weights
        if w.leaf in leaves
    }
    for instruction in entry.instructions:
        instruction.operands = tuple(constants.get(x, x) for x in instruction.operands)
    entry.instructions[:0] = constants.values()
    entry.root = constants.get(entry.root, entry.root)


def made_constant(module: Module) -> set[int]:
    """The leaves that `make_constant` was given. A new value for one would never be read."""
    ops = module.entry.instructions
    held = {id(op.attributes["value"]) for op in ops if op.opcode == "constant"}
    return {weight.leaf for weight in module.weights if id(weight.value) in held}
