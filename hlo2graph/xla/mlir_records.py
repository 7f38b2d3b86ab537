"""An MLIR program as plain records, so that only the child process needs MLIR's bindings.

Ops refer to values and values to nothing, so a chain of any length crosses the pipe flat.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from hlo2graph.hlo import Metadata, Type
from hlo2graph.hlo.dtypes import DType


@dataclass(frozen=True, slots=True)
class Quantization:
    expressed: DType
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    storage_min: int
    storage_max: int


@dataclass(eq=False, slots=True)
class Value:
    """A result or an argument. A quantized tensor has its storage type, and `index` is s64."""

    type: Type
    quantization: Quantization | None = None
    name: str = ""  # an argument's location


@dataclass(eq=False, slots=True)
class Op:
    """Attributes are Python values and arrays. A dialect's enum is its name, such as `GE`, its
    struct a dict, and any other attribute its text."""

    name: str
    operands: list[Value]
    results: list[Value]
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[list[Block]] = field(default_factory=list)
    successors: tuple[int, ...] = ()  # positions of blocks in the same region
    metadata: Metadata = field(default_factory=Metadata)
    texts: tuple[str, ...] = ()  # the names of the attributes that are plain strings


@dataclass(eq=False, slots=True)
class Block:
    arguments: list[Value]
    ops: list[Op]  # the last is the terminator


@dataclass(slots=True)
class Program:
    attributes: dict[str, Any]
    functions: dict[str, Op]
    meshes: dict[str, str]  # the text of each `sdy.mesh`
