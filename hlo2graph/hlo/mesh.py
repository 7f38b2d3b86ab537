"""The devices that a program is for, and how an array lies on them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

# The custom calls at which a whole array becomes each device's shard, and the other way.
TO_SHARD = ("xla.sdy.GlobalToLocalShape", "SPMDFullToShardShape")
TO_WHOLE = ("xla.sdy.LocalToGlobalShape", "SPMDShardToFullShape")


@dataclass(frozen=True, slots=True)
class Sharding:
    """An array cut into equal tiles, and the devices that hold each tile."""

    tiles: tuple[int, ...] = ()  # their number along each axis; axes that are left out are whole
    devices: tuple[int, ...] = ()  # laid out as [groups, *tiles, copies]; empty: all, in order
    groups: int = 1  # of devices, each group with an array of its own; 0: each device is one
    stacked: bool = False  # the tiles lie along a leading axis, which a shard does not have

    def holders(self, count: int) -> np.ndarray:
        """The ids of the devices, among `count`, as an array of [groups, tiles, copies]."""
        devices = np.array(self.devices or range(count))
        return devices.reshape(self.groups or count, math.prod(self.tiles), -1)

    def counts(self, rank: int) -> tuple[int, ...]:
        """The number of tiles along each axis of an array."""
        return self.tiles + (1,) * (rank - len(self.tiles))

    def whole(self, shard: tuple[int, ...]) -> tuple[int, ...]:
        """The dimensions of the array whose shards have these."""
        dims = (1,) * self.stacked + shard
        return tuple(n * size for n, size in zip(self.counts(len(dims)), dims, strict=True))

    def __str__(self) -> str:
        return f"[{','.join(map(str, self.tiles))}]" if math.prod(self.tiles) > 1 else "whole"


@dataclass(frozen=True, slots=True)
class Mesh:
    """Device `replica * partitions + partition` is one of `replicas * partitions`."""

    replicas: int = 1
    partitions: int = 1
    axes: tuple[tuple[str, int], ...] = ()  # of the partitions, where the file names them
    partitioned: bool = False  # the original's entry is the code of one partition
    # Where the original's entry takes and gives shards: how each array is made of them, by leaf.
    inputs: tuple[Sharding, ...] = ()
    outputs: tuple[Sharding, ...] = ()

    @property
    def devices(self) -> int:
        return self.replicas * self.partitions

    def __str__(self) -> str:
        replicas = [f"{self.replicas} replicas"] * (self.replicas > 1)
        axes = [f"{name}={size}" for name, size in self.axes]
        return " x ".join(
            replicas + (axes or [f"{self.partitions} partitions"] * (self.partitions > 1))
        )
