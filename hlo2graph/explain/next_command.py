"""Which module of a dump to convert, and which of its inputs to keep, by the calls recorded."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Input, Module, roles
from hlo2graph.readers.forms.choice import Candidate

_READ = 20  # modules, of the largest; the rest are a framework's helpers
_LAYERS = {"dot", "convolution"}


@dataclass(frozen=True)
class Called:
    """A module whose last call was recorded. The names are as `--keep-inputs` takes them."""

    candidate: Candidate
    calls: int
    changed: list[str]
    keep: list[str]  # empty where every input is data, or none is
    trains: bool


def recorded(modules: Sequence[Candidate]) -> list[Called]:
    """The likeliest model comes first: one with layers, and before the step that trains it."""
    found = []
    for candidate in [each for each in modules if each.with_values][:_READ]:
        with contextlib.suppress(ConversionError):
            if (module := candidate.read_with_values()).recorded_calls:
                called = _called(candidate, module)
                has_layers = any(op.opcode in _LAYERS for op in module.instructions())
                size = sum(x.nbytes for x in module.recorded_inputs.values())
                # JAX compiles each op outside `jit` by itself.
                is_one_op = len(module.entry.instructions) <= len(module.inputs) + 1
                found.append(((has_layers, not is_one_op, not called.trains, size), called))
    return [called for _, called in sorted(found, key=lambda pair: pair[0], reverse=True)]


def _called(candidate: Candidate, module: Module) -> Called:
    guessed = roles.find(module)
    data = [x for x in module.inputs if x not in guessed.weights]
    changed = [x for x in module.inputs if x.leaf in module.changed_leaves]
    return Called(
        candidate,
        module.recorded_calls,
        _briefly(changed, module),
        _briefly(data, module) if guessed.weights else [],
        bool(guessed.feedback),
    )


def _briefly(ports: list[Input], module: Module) -> list[str]:
    """An argument stands for all of its arrays, and a position for a name with a comma."""
    chosen = set(ports)
    split = {roles.argument(x.name) for x in module.inputs if x not in chosen}
    names = []
    for place, port in enumerate(module.inputs):
        if port in chosen:
            whole = roles.argument(port.name)
            name = whole if whole and whole not in split else port.name
            names.append(str(place) if "," in name or name.startswith("-") else name)
    return list(dict.fromkeys(names))
