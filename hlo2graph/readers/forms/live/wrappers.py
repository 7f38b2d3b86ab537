"""What `eqx.filter_jit` and `nnx.jit` give in place of JAX's `Lowered` and `Compiled`."""

from __future__ import annotations

import inspect
import re
from dataclasses import replace
from typing import Any

import jax

from hlo2graph.hlo import Input, Module
from hlo2graph.readers.binding.weights import with_values
from hlo2graph.readers.forms import containers
from hlo2graph.readers.forms.live import jax as stages

_STAGES = (jax.stages.Traced, jax.stages.Lowered, jax.stages.Compiled)
_GROUPS = ("first", "fun", "rest")  # into which Equinox sorts the leaves of a call


def read(obj: Any) -> Module | None:
    found = (getattr(obj, name, None) for name in ("lowered", "compiled", "traced"))
    stage = next((each for each in found if isinstance(each, _STAGES)), None)
    if stage is None:
        return None
    module = stages.read(stage)
    assert isinstance(module, Module)
    return _of_equinox(module, stage, obj.info) if hasattr(obj, "info") else module


def _of_equinox(module: Module, stage: Any, info: Any) -> Module:
    """Equinox flattens the arguments, and keeps only the structure of the function itself."""
    signature, own, (_, structure), *_ = info
    numbered = structure.unflatten(range(structure.num_leaves))
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(numbered)]
    groups = {name: leaves for half in stage.args_info[0] for name, leaves in half.items()}
    names = _argument_names(signature, len(groups["first"]), len(groups["rest"]))
    ports: dict[tuple[str, int], Input] = {}
    flattened = jax.tree.leaves_with_path(stage.args_info[0])
    for port, ((_, group, place), _) in zip(module.inputs, flattened, strict=True):
        name = paths[place.idx] if group.key == "fun" else names[group.key][place.idx]
        ports[group.key, place.idx] = replace(port, name=name.removeprefix("."))
    order = sorted(ports, key=lambda at: (_GROUPS.index(at[0]), at[1]))
    # The first result is a marker, by which Equinox waits for errors.
    outputs = [
        replace(y, name=re.sub(r"^result\[1]", "result", y.name)) for y in module.outputs[1:]
    ]
    constants = module.weights
    module = replace(module, outputs=outputs)
    module = replace(
        containers.with_signature(module, [ports[at] for at in order]), weights=constants
    )
    values = {
        port: stages.value_for(port, own[place])
        for port, (group, place) in zip(module.inputs, order, strict=True)
        if group == "fun"
    }
    return with_values(module, values)


def _argument_names(signature: inspect.Signature, first: int, rest: int) -> dict[str, list[str]]:
    """Names for the leaves of the first argument, and for those of all the others."""
    parameters = list(signature.parameters.values())
    head = parameters[0].name if parameters else "args"
    required = [p for p in parameters[1:] if p.default is p.empty]
    positional = [p.name for p in required if p.kind <= p.POSITIONAL_OR_KEYWORD]
    one_each = len(positional) == len(required) == rest
    return {
        "first": [head] if first == 1 else [f"{head}[{i}]" for i in range(first)],
        "rest": positional if one_each else [f"rest[{i}]" for i in range(rest)],
    }
