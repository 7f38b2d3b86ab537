"""Which inputs of a program look like weights and which like data, and how a training step loops.

These are guesses from how each input is used and named. They decide what is suggested and what
random weights fill, and never what a program computes.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hlo2graph.hlo import Input, Module, Output, dtypes
from hlo2graph.hlo.dataflow import Array, Flow
from hlo2graph.hlo.uses import MOVES

_ARGUMENT = re.compile(r"((?:kw)?args\[.*?]|[^\[./]+)[\[./]")
_WEIGHT_NAME = re.compile(
    r"^[wW]\d*$|(?<![a-z_])(params|weight|kernel|bias|batch_stats|opt_state|running_\w+)(?![a-z_])"
)
_DATA_NAME = re.compile(r"(x|inputs?|images?|tokens|batch|labels?|targets?)(?![a-z_])")
_UPDATES = MOVES | {"add", "subtract", "multiply", "select", "clamp", "custom-call"}
_LONGEST_UPDATE = 32  # steps from the old value of a weight to the new


@dataclass(frozen=True)
class Roles:
    weights: set[Input]  # an optimizer's state too; all other inputs are data
    feedback: dict[Output, Input]  # only of a training step: each output that an input takes next


def argument(name: str) -> str | None:
    """The pytree that an input is a part of: `params` for `params['w']`."""
    return found[1] if (found := _ARGUMENT.match(name)) else None


def find(module: Module) -> Roles:
    flow = Flow(module)
    ports = {flow.parameters[x.leaf]: x for x in module.inputs if x.leaf is not None}
    known = _by_use(flow, ports) | _by_name(module)
    feedback = _feedback(flow, ports)
    if not any(known.get(x) for x in feedback.values()):
        feedback = {}
    known |= dict.fromkeys(feedback.values(), True)
    votes: Counter[str | None] = Counter()
    for port, is_weight in known.items():
        votes[argument(port.name)] += 1 if is_weight else -1
    known |= {x: votes[a] > 0 for x in module.inputs if (a := argument(x.name)) and votes[a]}
    weights = {port for port, is_weight in known.items() if is_weight}
    if weights:  # or else the layers have theirs already, and even a vector is data
        weights |= _vectors(flow, ports, known)
    return Roles(_after_calls(module, weights), feedback)


class _Operand(NamedTuple):
    inputs: list[Input]  # of which it is a view
    is_plain: bool  # whether it is only ever a view of an input, a weight or a constant


def _by_use(flow: Flow, ports: dict[Array, Input]) -> dict[Input, bool]:
    """For each input that goes straight into a layer, whether it does so as the weight."""

    def operand(array: Array) -> _Operand:
        found = list(flow.upstream([array], _is_view, set()))
        computed = (x for x in found if x.instruction.operands and not _is_view(x))
        return _Operand(
            [ports[x] for x in found if x in ports and x.shape.rank],
            not any(x.shape.rank and dtypes.is_float(x.shape.dtype) for x in computed),
        )

    products, layers = [], []  # each of `layers` is its data, then its weight
    for op in flow.instructions():
        if op.opcode == "dot" and len(op.attributes["lhs_batch"]) < 2:
            products.append([operand(x) for x in flow.all_arrays(op.operands[:2])])
        elif op.opcode in ("convolution", "dynamic-convolution"):
            layers.append([operand(x) for x in flow.all_arrays(op.operands[:2])])
        elif op.opcode in ("gather", "dynamic-gather"):
            table, indices = flow.all_arrays(op.operands[:2])
            if table.shape.rank == 2 and dtypes.is_float(table.shape.dtype):
                reached = flow.upstream([indices], lambda x: x.shape.dtype.kind in "biu", set())
                ids = [ports[x] for x in reached if x in ports and x.shape.rank]
                layers.append([_Operand(ids, True), operand(table)])
    # The later layers show whether this program writes `x @ w` or `w @ x`.
    on_the_left = sum(left.is_plain - right.is_plain for left, right in products) > 0
    for left, right in products:
        if left.is_plain != right.is_plain:
            swap = left.is_plain
        else:
            swap = on_the_left if bool(left.inputs) == bool(right.inputs) else not left.inputs
        layers.append([right, left] if swap else [left, right])
    # Data comes last: to the layer that computes a gradient, it looks like a weight.
    weights = {x: True for _, weight in layers if weight.is_plain for x in weight.inputs}
    return weights | {x: False for data, weight in layers if weight.is_plain for x in data.inputs}


def _is_view(array: Array) -> bool:
    op = array.instruction
    return op.opcode in MOVES or "Sharding" in op.attributes.get("target", "")


def _by_name(module: Module) -> dict[Input, bool]:
    data = {x: False for x in module.inputs if _DATA_NAME.match(x.name)}
    return {x: True for x in module.inputs if x.closed_over or _WEIGHT_NAME.search(x.name)} | data


def _vectors(flow: Flow, ports: dict[Array, Input], known: dict[Input, bool]) -> set[Input]:
    """Biases, scales and the like: floats that serve each row of the data alike."""
    rows = {x.shape.dims[0] for x, weight in known.items() if not weight and x.shape.rank > 1}
    spreading = [
        x
        for op in flow.instructions()
        if op.opcode == "broadcast" and 0 not in op.attributes["dimensions"]
        for x in flow.arrays(op.operands[0])
    ]
    spread = set(flow.upstream(spreading, _is_view, set()))

    def is_vector(port: Input) -> bool:
        dims = port.shape.dims
        return len(dims) == 0 or (len(dims) == 1 and dims[0] not in rows)

    return {
        port
        for array, port in ports.items()
        if port not in known and dtypes.is_float(port.shape.dtype)
        if array in spread or is_vector(port)
    }


def _feedback(flow: Flow, ports: dict[Array, Input]) -> dict[Output, Input]:
    """An input's next value is the input itself and a little more, so the nearest pairs win."""
    results, outputs = flow.arrays(flow.module.entry.root), flow.module.outputs
    pairs = [(*found, y) for y in outputs for found in _updated(flow, results[y.leaf], ports)]
    taken: dict[Output, Input] = {}
    fed: set[Input] = set()
    for _, port, output in sorted(pairs, key=lambda pair: pair[0]):
        if output not in taken and port not in fed:
            taken[output] = port
            fed.add(port)
    return {y: taken[y] for y in outputs if y in taken}


def _updated(flow: Flow, result: Array, ports: dict[Array, Input]) -> Iterator[tuple[int, Input]]:
    """The inputs of its own type that a result comes from, element by element, and how far."""
    level, seen = {result}, {result}
    for distance in range(_LONGEST_UPDATE):
        near = sorted((ports[x] for x in level if x in ports), key=lambda port: port.name)
        yield from ((distance, x) for x in near if x.shape.dtype == result.shape.dtype)
        sources = (flow.sources(x) for x in level if x.instruction.opcode in _UPDATES)
        level = {x for x in itertools.chain(*sources) if x.shape.dims == result.shape.dims} - seen
        seen |= level


def _after_calls(module: Module, weights: set[Input]) -> set[Input]:
    """Unless the weights were being trained, what changed between calls tells best what is data."""
    changed = {x for x in module.inputs if x.leaf in module.changed_leaves}
    named = _by_name(module)
    trained = {x for x in changed & weights if argument(x.name) or named.get(x)}
    # One weight that changed while nothing else did is more likely data that was misjudged.
    most = len(changed & weights) > len(weights) / 2 and len(changed) > 1
    if not changed or trained or most:
        return weights
    steady = (x for x in module.inputs if x not in changed)
    return {x for x in steady if named.get(x, x in weights or dtypes.is_float(x.shape.dtype))}
