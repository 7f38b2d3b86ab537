"""`random_weights=`: seeded values for weights that have none, each as its role asks."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.hlo import (
    Computation,
    Input,
    Instruction,
    Module,
    Original,
    Shape,
    dtypes,
    printer,
    uses,
)
from hlo2graph.hlo.dataflow import Array, Flow
from hlo2graph.names import listing
from hlo2graph.readers.binding.weights import with_values
from hlo2graph.readers.forms.proto.schema import message_class
from hlo2graph.readers.input import limits
from hlo2graph.varint import field_header

NOTE = "hlo2graph.random_weights"


def fill(module: Module, ports: Sequence[Input]) -> Module:
    """Give values to these inputs, and to every constant whose own the file has lost."""
    flow = Flow(module)
    # A flow has a copy of a callee for each call, and the copies share their attributes.
    lost = {id(op.attributes): flow.arrays(op) for op in flow.instructions() if uses.is_elided(op)}
    if not ports and not lost:
        warnings.warn("no weight lacks a value, so none is random", ConversionWarning, stacklevel=2)
        return module
    given = [flow.parameters[port.leaf] for port in ports if port.leaf is not None]
    arrays = [*given, *(array for each in lost.values() for array in each)]
    shapes = [*(port.shape for port in ports), *(array.shape for array in arrays[len(ports) :])]
    _check(shapes, [port.name for port in ports])
    drawn = dict(zip(arrays, _draw_all(flow, arrays, shapes), strict=True))
    module = with_values(module, {port: drawn[x] for port, x in zip(ports, given, strict=True)})
    if lost:
        module = _with_constants(module, {key: drawn[each[0]] for key, each in lost.items()})
    counts = [(len(ports), "parameter"), (len(lost), "elided constant")]
    what = " and ".join(f"{n} {noun}{'s' * (n > 1)}" for n, noun in counts if n)
    note = f"random values stand in for {what}, so the results mean nothing"
    left = listing(port.name for port in module.inputs)
    warnings.warn(f"{note}; the inputs are: {left}", ConversionWarning, stacklevel=2)
    return replace(module, notes=module.notes | {NOTE: note})


def _check(shapes: list[Shape], names: list[str]) -> None:
    for place, shape in enumerate(shapes):
        if not shape.is_static:
            name = names[place] if place < len(names) else "a constant"
            raise ConversionError(
                f"cannot make up {name}, whose shape {shape} is not fixed",
                fix="fix its sizes with --dim, or name it in --keep-inputs",
            )
    if (size := sum(math.prod(_sizes(x)) * x.dtype.itemsize for x in shapes)) > limits.RANDOM_BYTES:
        raise ConversionError(
            f"the random weights would take {size:,} bytes, past the limit of "
            f"{limits.RANDOM_BYTES:,}",
            fix="export a smaller model, such as one with fewer layers",
        )


def _sizes(shape: Shape) -> list[int]:
    return [size for size in shape.dims if isinstance(size, int)]


def _draw_all(flow: Flow, arrays: list[Array], shapes: list[Shape]) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    roles = uses.find(flow, arrays)
    return [_draw(random, shape, role) for shape, role in zip(shapes, roles, strict=True)]


def _draw(random: np.random.Generator, shape: Shape, role: uses.Role) -> np.ndarray:
    """As a network is initialised, so that its values neither die out nor overflow with depth."""
    dims, dtype = _sizes(shape), shape.dtype
    if dtype == dtypes.PRED:
        return np.ones(dims, dtype)
    if dtypes.is_integer(dtype):
        least, most = dtypes.limits(dtype)
        low, high = (0, role.limit - 1) if role.limit else (-3, 3) if role.fan_in > 1 else (0, 1)
        drawn = random.integers(max(low, least), min(high, most), dims, endpoint=True)
        return np.asarray(drawn).astype(dtype)
    values: np.ndarray = np.asarray(random.standard_normal(dims, np.float32))
    if role.fan_in > 1:
        values /= math.sqrt(role.fan_in)
    elif role.positive or role.factor:
        values = 1 + np.tanh(values) / 8
    elif not role.table:  # a bias, a mean, or an optimizer's moment, which must not be negative
        values = np.abs(values) / 32
    return np.asarray(values).astype(dtype, copy=False)


def _with_constants(module: Module, values: dict[int, np.ndarray]) -> Module:
    filled = {key: {"value": value} for key, value in values.items()}
    computations = _copied(module.computations, filled)
    original = Original("hlo", lambda: _for_xla(module, values)) if module.devices == 1 else None
    return replace(module, entry=computations[-1], computations=computations, original=original)


def _copied(
    computations: list[Computation], changes: dict[int, dict[str, Any]], prefix: str = ""
) -> list[Computation]:
    """The caller keeps its module. With `prefix`, a changed op is named by its key."""
    copies: dict[Computation, Computation] = {}

    def copy(value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Computation):
            return tuple(map(copy, value))
        return copies[value] if isinstance(value, Computation) else value

    for computation in computations:
        made: dict[Instruction, Instruction] = {}
        for op in computation.instructions:
            key = id(op.attributes)
            made[op] = replace(
                op,
                name=f"{prefix}{key}" if prefix and key in changes else op.name,
                operands=tuple(made[x] for x in op.operands),
                attributes={k: copy(v) for k, v in op.attributes.items()} | changes.get(key, {}),
            )
        parameters, root = [made[x] for x in computation.parameters], made[computation.root]
        copies[computation] = Computation(computation.name, parameters, [*made.values()], root)
    return list(copies.values())


def _for_xla(module: Module, values: dict[int, np.ndarray]) -> bytes:
    """The file has no such program, so XLA gets ours. Floats go in as bytes, and not as text."""
    floats = {f"random_{key}": x for key, x in values.items() if dtypes.is_float(x.dtype)}
    changes = {k: {} if f"random_{k}" in floats else {"value": x} for k, x in values.items()}
    text = printer.format_computations(_copied(module.computations, changes, "random_")[-1])
    from hlo2graph.xla import child, hlo  # which reading a proto does not need

    proto = message_class("HloModuleProto").FromString(child.call(hlo.parse_text, text))
    for op in (op for computation in proto.computations for op in computation.instructions):
        if (value := floats.get(op.name.partition(".")[0])) is not None:
            number = op.literal.DESCRIPTOR.fields_by_name[f"{dtypes.name(value.dtype)}s"].number
            op.literal.ParseFromString(field_header(number, value.nbytes) + value.tobytes())
            op.literal.shape.CopyFrom(op.shape)
    return proto.SerializeToString()
