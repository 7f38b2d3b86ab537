"""Where code for each device begins and ends: whole arrays are cut up, and put together again."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from hlo2graph.hlo import Instruction, Shape
from hlo2graph.hlo.mesh import TO_SHARD, TO_WHOLE, Sharding
from hlo2graph.hlo.shape import types_in
from hlo2graph.transforms.axis import Tree, Value
from hlo2graph.transforms.axis.values import dims_of, flatten, unflatten
from hlo2graph.transforms.mesh.devices import Devices, among_devices


@among_devices(*TO_SHARD, *TO_WHOLE)
def edge(c: Devices, op: Instruction, *operands: Tree) -> Tree:
    xs, types = flatten(operands), types_in(op.shape)
    shardings = op.attributes.get("shardings", ())
    if len(shardings) != len(xs) or None in shardings:
        raise c.refusal(
            "its file does not say, in a way that is known here, how an array is sharded there",
            "export it with no unreduced axis at the ends of a shard_map, or for one device",
        )
    cross = _cut if op.attributes["target"] in TO_SHARD else _joined
    triples = zip(xs, types, shardings, strict=True)
    ys = (cross(c, op, x, t, s) if isinstance(t, Shape) else x for x, t, s in triples)
    return unflatten(op.shape, ys)


def _holders(c: Devices, op: Instruction, sharding: Sharding) -> np.ndarray:
    """The devices as [groups, tiles, copies]. Each replica is a mesh of its own."""
    count = c.count if sharding.stacked else c.mesh.partitions
    if len(sharding.devices) > 1 and sorted(sharding.devices) != list(range(count)):
        raise ValueError(f"its sharding does not name each of the {count} devices once")
    holders = sharding.holders(count)
    if "manual_axes" in op.attributes and c.where and c.where[1] not in c.manual:
        # No other axis is manual here, so the devices along those axes only hold copies.
        holders = holders.swapaxes(0, 1).reshape(1, holders.shape[1], -1)
    return np.concatenate([holders + first for first in range(0, c.count, count)])


def _tiled(sharding: Sharding, shard: Any, whole: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The number of tiles along each axis, and the dimensions of one."""
    if sharding.whole(shard) != whole:
        raise ValueError(f"tiles {sharding} of {list(shard)} do not make {list(whole)}")
    return sharding.counts(len(whole)), (1,) * sharding.stacked + shard


def _cut(c: Devices, op: Instruction, x: Value, shard: Shape, sharding: Sharding) -> Value:
    holders, b = _holders(c, op, sharding), c.draft
    if holders.shape[1] == 1 and x.shape == shard:
        return x
    counts, tile = _tiled(sharding, dims_of(shard), x.dims)
    rows = c.count if x.place else 1
    pairs = b.reshape(
        c.rows(x) if x.place else x.made, (rows, *itertools.chain(*zip(counts, tile, strict=True)))
    )
    rank = 2 * len(tile) + 1
    tiles = b.transpose(pairs, [0, *range(1, rank, 2), *range(2, rank, 2)])
    _, number, copies = holders.shape
    own = c.position_in(holders) // copies % number + np.arange(c.count) % rows * number
    return c.deliver(b.reshape(tiles, (rows * number, *tile)), own, shard)


def _joined(c: Devices, op: Instruction, x: Value, whole: Shape, sharding: Sharding) -> Value:
    """Of several copies of a tile, which should be equal, the first device's counts."""
    holders, b = _holders(c, op, sharding), c.draft
    if holders.shape[1] == 1 and x.shape == whole and not x.place:
        return x
    counts, tile = _tiled(sharding, x.dims, dims_of(whole))
    groups, rank = len(holders), len(tile)
    tiles = b.reshape(c.take(c.rows(x), holders.min(axis=2)), (groups, *counts, *tile))
    order = itertools.chain(*((1 + axis, 1 + rank + axis) for axis in range(rank)))
    return c.deliver(
        b.transpose(tiles, [0, *order]), c.position_in(holders) // holders[0].size, whole
    )
