"""The devices as rows, and the way to move an array's rows from one device to another."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hlo2graph.graph import sizes
from hlo2graph.hlo import Computation, Instruction, Module, Type
from hlo2graph.hlo.axes import manual_bodies
from hlo2graph.hlo.draft import reachable
from hlo2graph.hlo.dtypes import S32
from hlo2graph.tables import registrar
from hlo2graph.transforms.axis import EXTRA, Carrier, Value
from hlo2graph.transforms.axis.carrier import Rules
from hlo2graph.transforms.axis.values import array, dims_of, dtype_of

RULES: Rules = {}
among_devices = registrar(RULES)


class Devices(Carrier):
    """The program was traced for one device. A value that is the same on all has no rows."""

    def __init__(self, module: Module) -> None:
        subject = f"cannot convert the code for {module.devices} devices"
        super().__init__(1, module.devices, subject, RULES)
        self.mesh, self.count = module.mesh, module.devices
        self.manual = _manual_computations(module)

    def rows(self, x: Value) -> Instruction:
        return self.at(x, EXTRA).made

    def take(self, x: Instruction, table: np.ndarray) -> Instruction:
        """`x[table]`. The table of a regular mesh needs no index: it reshapes and transposes."""
        b, (length, *dims) = self.draft, sizes.static(dims_of(x))
        steps = _steps(table.ravel())
        if steps is None or (cuts := _cuts(steps, length)) is None:
            return b.add(
                "gather",
                array(dtype_of(x), (*table.shape, *dims)),
                x,
                b.constant(table, S32),
                offset_dims=tuple(range(table.ndim, table.ndim + len(dims))),
                collapsed_slice_dims=(0,),
                start_index_map=(0,),
                index_vector_dim=table.ndim,
                slice_sizes=(1, *dims),
                operand_batching_dims=(),
                start_indices_batching_dims=(),
            )
        x = b.reshape(x, (*(size for size, _ in cuts), *dims))
        for axis, cut in enumerate(cuts):
            x = x if cut in steps else b.narrow(x, axis, 0, 1)
        kept = [cut for cut in cuts if cut in steps]
        order = [kept.index(step) for step in steps if step[1]]
        x = b.reshape(x, (*(size for size, _ in kept), *dims))
        x = b.transpose(x, [*order, *range(len(kept), len(kept) + len(dims))])
        axes = [axis for axis, (_, stride) in enumerate([*steps, *[(0, 1)] * len(dims)]) if stride]
        x = b.broadcast(x, (*(size for size, _ in steps), *dims), axes)
        return b.reshape(x, (*table.shape, *dims))

    def deliver(self, x: Instruction, sources: np.ndarray, shape: Type) -> Value:
        """Device `d` gets `x[sources[d]]`. If they all get the same, they share it."""
        dims = dims_of(shape)
        x = self.draft.reshape(x, (dims_of(x)[0], *dims))
        if dims_of(x)[0] == 1:
            return Value(self.draft.reshape(x, dims), shape)
        return Value(self.take(x, sources), shape, EXTRA)

    def position_in(self, table: np.ndarray) -> np.ndarray:
        """For each device, where it stands in a table of devices; 0 if it is not there."""
        positions = np.zeros(self.count, int)
        positions[table.ravel()] = range(table.size)
        return positions


Step = tuple[int, int]  # a length and a stride


def _steps(rest: np.ndarray) -> list[Step] | None:
    """A table as nested counting loops from 0, the outermost first, if it is such."""
    steps: list[Step] = []
    while len(rest) > 1 and rest[0] == 0:
        stride = int(rest[1])
        breaks = np.flatnonzero(rest != stride * np.arange(len(rest)))
        length = math.gcd(int(breaks[0]), len(rest)) if len(breaks) else len(rest)
        if length == 1 or (rest.reshape(-1, length) != rest[::length, None] + rest[:length]).any():
            return None
        steps, rest = [(length, stride), *steps], rest[::length]
    return None if rest[0] else steps


def _cuts(steps: Sequence[Step], length: int) -> list[Step] | None:
    """Axes that an axis of that length splits into, among which are those that the steps run on."""
    cuts, reached = [], 1
    for size, stride in [*sorted((s for s in steps if s[1]), key=lambda s: s[1]), (1, length)]:
        if stride % reached:
            return None
        cuts += [(stride // reached, reached), (size, stride)]
        reached = size * stride
    return [cut for cut in reversed(cuts) if cut[0] > 1]


def _manual_computations(module: Module) -> set[Computation]:
    """Shardy's manual bodies, and all that they call."""
    return {inner for body in manual_bodies(module) for inner in reachable(body)}
