"""Lets XLA run a program on several CPU devices. Imported in the child process only.

Each argument is one array on each device, all of one shape, and so is each result. They are
copies of a whole array, unless the program takes shards.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir

from hlo2graph.hlo.mesh import Mesh
from hlo2graph.xla import private, unoptimize


def to_devices(value: np.ndarray, mesh: Mesh, leaf: int) -> Any:
    devices = private.cpu_client(mesh.devices).devices()[: mesh.devices]
    shards = [value] * mesh.devices
    if mesh.inputs:
        sharding = mesh.inputs[leaf]
        counts = sharding.counts(value.ndim)
        sizes = [size // count for size, count in zip(value.shape, counts, strict=True)]
        tiles = [
            value[(*(slice(i * n, i * n + n) for i, n in zip(at, sizes, strict=True)), ...)]
            for at in np.ndindex(counts)
        ]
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


def as_manual(module: Any, main: Any, partitions: int) -> None:
    """XLA would partition a partitioned program again, so put all of it in a manual computation.

    That calls its arguments replicated, which leaves each device the array that it was given.
    """
    for op in unoptimize.operations(module):
        if "mhlo.sharding" in op.attributes:
            del op.attributes["mhlo.sharding"]
    takes, gives = list(main.type.inputs), list(main.type.results)

    def listed(items: Any) -> str:
        return ", ".join(map(str, items))

    def names(prefix: str, types: Sequence[Any], typed: bool = False) -> str:
        return listed(f"%{prefix}{i}" + f": {t}" * typed for i, t in enumerate(types))

    def whole(types: Sequence[Any]) -> str:
        return listed(f"<@all.devices, [{listed(['{}'] * t.rank)}]>" for t in types)

    type_ = f"({listed(takes)}) -> ({listed(gives)})"
    wrapper = ir.Module.parse(f"""
        sdy.mesh @all.devices = <["all"={partitions}]>
        func.func @main({names("a", takes, True)}) -> ({listed(gives)}) {{
          {names("z", gives)} = sdy.manual_computation({names("a", takes)})
              in_shardings=[{whole(takes)}] out_shardings=[{whole(gives)}] manual_axes={{"all"}}
              ({names("b", takes, True)}) {{
            {names("y", gives)} = func.call @each.device({names("b", takes)}) : {type_}
            sdy.return {names("y", gives)} : {listed(gives)}
          }} : {type_}
          return {names("z", gives)} : {listed(gives)}
        }}
        func.func private @each.device{type_}""")
    ir.SymbolTable.set_symbol_name(main, "each.device")
    main.attributes["sym_visibility"] = ir.StringAttr.get("private")
    for op in list(wrapper.body)[:2]:
        module.body.append(op)
