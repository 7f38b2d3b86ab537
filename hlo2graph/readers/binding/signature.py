"""A module's inputs and outputs: their default names, and the user's own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Computation, Input, Module, Output, Weight, leaves
from hlo2graph.names import Namespace, listing
from hlo2graph.readers.forms.ordering import needs_first

Names = Sequence[str] | Mapping[str, str] | str
Port = TypeVar("Port", Input, Output)

_PRODUCERS = {
    "JAX": ("jit_", "pjit_", "pmap_", "xla_computation"),
    "TensorFlow": ("a_inference", "cluster_"),
    "PyTorch/XLA": ("IrToHlo", "SyncTensorsGraph", "PyLoweringContext"),
}


def plain_module(
    name: str,
    entry: Computation,
    *,
    input_names: Iterable[str | None] = (),
    output_names: Iterable[str | None] = (),
    **fields: Any,
) -> Module:
    """The module whose signature is its entry's. `fields` are `Module`'s optional ones.

    There is a name for each array, in order. Missing ones become arg0, arg1... and out0, out1...
    """
    names, given_in, given_out = Namespace(), iter(input_names), iter(output_names)
    inputs = [
        Input(names.claim(next(given_in, None) or f"arg{leaf}"), shape, leaf)
        for leaf, shape in enumerate(entry.parameter_leaves)
    ]
    outputs = [
        Output(names.claim(next(given_out, None) or f"out{leaf}"), shape, leaf)
        for leaf, shape in enumerate(leaves(entry.root.shape))
    ]
    return Module(name, entry, callees_first(entry), inputs, outputs, **fields)


def callees_first(entry: Computation) -> list[Computation]:
    return needs_first(
        [entry],
        lambda caller: (callee for op in caller.instructions for callee in op.called),
        lambda computation: recursive(computation.name),
    )


def producer_of(module_name: str) -> str:
    """The framework that gives its modules such names; empty if there is none."""
    return next((name for name, starts in _PRODUCERS.items() if module_name.startswith(starts)), "")


def recursive(name: str) -> ConversionError:
    return ConversionError(
        f"the module is malformed: computation {name!r} calls itself, directly or through others",
        fix="write the recursion as a loop",
    )


def rename(module: Module, inputs: Names | None, outputs: Names | None) -> Module:
    """Give the user's names: all of them in order, or some as a mapping from old to new."""
    renamed = replace(
        module,
        inputs=_renamed(module.inputs, inputs, "input"),
        outputs=_renamed(module.outputs, outputs, "output"),
    )
    chosen = {*chosen_names(inputs), *chosen_names(outputs)}
    seen: set[str] = set()
    ports: list[Input | Output | Weight] = [*renamed.inputs, *renamed.outputs, *renamed.weights]
    for port in ports:
        if port.name in seen and port.name in chosen:
            raise ConversionError(
                f"the name {port.name!r} is used twice",
                fix="give every input and output a name of its own",
            )
        seen.add(port.name)
    return renamed


def chosen_names(names: Names | None) -> list[str]:
    if isinstance(names, str):
        return [names]
    return list(names.values() if isinstance(names, Mapping) else names or ())


def _renamed(ports: list[Port], names: Names | None, kind: str) -> list[Port]:
    if names is None:
        return ports
    old, new = [port.name for port in ports], chosen_names(names)
    if not all(isinstance(name, str) and name and name.isprintable() for name in new):
        raise ConversionError(f"each {kind} name must be printable text, not empty: got {new!r}")
    if isinstance(names, Mapping):
        if unknown := [repr(name) for name in names if name not in old]:
            raise ConversionError(
                f"the program has no {kind} named {listing(unknown)}",
                fix=f"its {kind}s are: {listing(old)}",
            )
        new = [names.get(name, name) for name in old]
    if len(new) != len(old):
        raise ConversionError(
            f"{len(new)} {kind} names were given, and the program has {len(old)}: {listing(old)}",
            fix=f"give one name for each {kind}, in order",
        )
    return [replace(port, name=name) for port, name in zip(ports, new, strict=True)]
