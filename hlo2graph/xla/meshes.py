"""Lets XLA run a program on several CPU devices. Imported in the child process only.

Each argument is one array on each device, all of one shape, and so is each result. The mesh's
`inputs` and `outputs` say how those make up a whole array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlo2graph.hlo.mesh import Mesh
from hlo2graph.xla import private, unoptimize


def to_devices(value: np.ndarray, mesh: Mesh, leaf: int) -> Any:
    devices = private.cpu_client(mesh.devices).devices()[: mesh.devices]
    shards = [value] * mesh.devices
    if mesh.inputs:
        sharding = mesh.inputs[leaf]
        tiles = [value]
        for axis, count in enumerate(sharding.tiles):
            tiles = [part for tile in tiles for part in np.split(tile, count, axis)]
        shards = [tiles[0]] * mesh.devices
        for tile, holders in zip(tiles, sharding.holders(mesh.devices)[0], strict=True):
            for device in holders:
                shards[device] = tile
        shards = [shard[0, ...] for shard in shards] if sharding.stacked else shards
    with jax.enable_x64():
        placed = list(map(jax.device_put, shards, devices))
        if len(placed) == 1:
            return placed[0]
        on_each = jax.NamedSharding(jax.sharding.Mesh(devices, "all"), jax.P())
        return jax.make_array_from_single_device_arrays(placed[0].shape, on_each, placed)


def from_devices(shards: Sequence[Any], mesh: Mesh, leaf: int) -> np.ndarray:
    if not mesh.outputs:
        return np.asarray(shards[0])
    if leaf >= len(mesh.outputs):  # flags that were added to the program
        return np.any([np.asarray(shard) for shard in shards], axis=0)
    sharding = mesh.outputs[leaf]
    tiles = [np.asarray(shards[min(copies)]) for copies in sharding.holders(mesh.devices)[0]]
    tiles = [tile[None] for tile in tiles] if sharding.stacked else tiles
    for axis, count in reversed(list(enumerate(sharding.tiles))):
        tiles = [np.concatenate(tiles[i : i + count], axis) for i in range(0, len(tiles), count)]
    return tiles[0]


def as_replicas(module: Any, count: int) -> None:
    """XLA would partition a partitioned program again, so make a replica of each partition."""
    for op in unoptimize.operations(module):
        name = op.name.partition(".")[2]
        groups = op.attributes.get("replica_groups")
        if isinstance(groups, ir.DenseElementsAttr) and not any(groups):
            # One replica, and no global ids: with a channel the partitions all take part.
            shape = (1, count) if "channel_handle" in op.attributes else (count, 1)
            op.attributes["replica_groups"] = ir.DenseElementsAttr.get(
                np.arange(count).reshape(shape)
            )
        for attribute in ("mhlo.sharding", "channel_handle", "use_global_device_ids"):
            if attribute in op.attributes:
                del op.attributes[attribute]
        if name in ("partition_id", "replica_id"):
            with ir.InsertionPoint(op):
                zero = ir.Attribute.parse("dense<0> : tensor<ui32>")
                new = stablehlo.replica_id() if name == "partition_id" else stablehlo.constant(zero)
            op.result.replace_all_uses_with(new)
            op.erase()


def keep_to_shardy(module: Any) -> None:
    """What was HLO has GSPMD's shardings on its functions too, and XLA would go by those."""
    for op in module.body:
        for name in ("arg_attrs", "res_attrs"):
            if name in op.attributes:
                del op.attributes[name]
