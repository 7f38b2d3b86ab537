"""The notations for a sharding: Shardy's text, GSPMD's text, and XLA's proto.

Each reader gives None for a sharding that it does not know, or that holds partial sums.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hlo2graph.hlo.mesh import Sharding
from hlo2graph.readers.input import limits

Part = tuple[int, int, int]  # of a mesh's axis: its number, the size before the part, its size

_STRING = r'"(?:[^"\\]|\\.)*+"'
_SET = rf'\{{(?:{_STRING}|[^"{{}}])*+\}}'
_MESH = rf'<\[(?:{_STRING}|[^"\]])*+\](?:, device_ids=\[[\d, ]*\])?>'
_NAME = rf"{_STRING}|[\w$.-]++"
_SHARDY = re.compile(
    rf"(?:@({_NAME})|mesh({_MESH})), \[((?:{_SET}|[p\d, ])*+)\]((?:, \w+=\w*{_SET})*)"
)
_GSPMD = re.compile(
    r"\{(?:(?P<kind>replicated|manual|maximal device=(?P<device>\d+))"
    r"|devices=\[(?P<tiles>[\d,]*)\](?:<=\[(?P<iota>[\d,]+)\](?:T\((?P<order>[\d,]+)\))?"
    r"|(?P<ids>[\d,]+))(?P<copies> last_tile_dim_replicate)?(?: last_tile_dims=\{(?P<last>.*?)\})?"
    r"|(?P<other>\w))"
)
_REPLICATED, _MAXIMAL, _TUPLE, _TILED, _MANUAL = range(5)  # OpSharding.Type


@dataclass(frozen=True)
class Grid:
    """A mesh: named axes, and the device at each place."""

    axes: tuple[tuple[str, int], ...]
    ids: tuple[int, ...] = ()  # empty: in order

    @property
    def size(self) -> int:
        return math.prod(size for _, size in self.axes)

    def whole_axis(self, axis: int) -> Part:
        return axis, 1, self.axes[axis][1]

    def arranged(self, first: Sequence[Part], last: Sequence[Part] = ()) -> tuple[int, ...]:
        """The devices, with these parts of axes outermost and innermost, and the rest between."""
        cuts = [{1, size} for _, size in self.axes]
        for axis, before, size in (*first, *last):
            cuts[axis] |= {before, before * size}
        steps = [(i, a, b) for i, at in enumerate(cuts) for a, b in itertools.pairwise(sorted(at))]

        def within(parts: Sequence[Part]) -> list[int]:
            return [
                k
                for axis, before, size in parts
                for k, (i, a, _) in enumerate(steps)
                if i == axis and before <= a < before * size
            ]

        head, tail = within(first), within(last)
        order = [*head, *(k for k in range(len(steps)) if k not in head + tail), *tail]
        devices = np.array(self.ids) if self.ids else _in_order(self.size)
        return tuple(
            devices.reshape([b // a for _, a, b in steps]).transpose(order).ravel().tolist()
        )


def shardy_grid(text: str) -> Grid:
    """`<["data"=2, "model"=2], device_ids=[3, 2, 1, 0]>`"""
    axes = re.findall(rf"({_STRING})=(\d{{1,9}})", text)
    ids = re.search(r"device_ids=\[([\d, ]*)\]>$", text)
    return Grid(tuple((name[1:-1], int(size)) for name, size in axes), _ints(ids and ids[1]))


def shardy_grids(text: str) -> dict[str, Grid]:
    """`{mesh = #sdy.mesh<...>, ...}`, as HLO holds the meshes of a module."""
    found = re.findall(rf"(?<![\w$.-])({_NAME}) = #sdy.mesh({_MESH})", _unescaped(text))
    return {name.strip('"'): shardy_grid(mesh) for name, mesh in found}


def axis_names(text: str) -> tuple[str, ...]:
    """The whole axes that a set lists. A part of an axis is never manual."""
    found = re.findall(rf"({_STRING})(:?)", _unescaped(text))
    return tuple(name[1:-1] for name, part in found if not part)


def shardy(
    text: str, manual: Sequence[str], grids: Mapping[str, Grid]
) -> Iterator[Sharding | None]:
    """The shardings of a manual computation. Its other axes tell the groups apart."""
    for name, inline, dims, rest in _SHARDY.findall(_unescaped(text)):
        grid = shardy_grid(inline) if inline else grids[name.strip('"')]
        parts = {axis: grid.whole_axis(i) for i, (axis, _) in enumerate(grid.axes)}
        cuts = [
            [parts[a] for a in axis_names(dim) if a in manual] for dim in re.findall(_SET, dims)
        ]
        others = [part for axis, part in parts.items() if axis not in manual]
        yield None if "unreduced" in rest else _on_grid(grid, others, cuts)


def groups_by_axes(text: str, grids: Mapping[str, Grid]) -> np.ndarray | None:
    """StableHLO's replica groups as whole axes of a mesh, along which a group's members lie."""
    mesh = re.search(rf"<mesh = @({_NAME})", text)
    if not mesh or "sub_axis" in text:
        return None
    grid = grids[mesh[1].strip('"')]
    names = [name for name, _ in grid.axes]
    parts = [grid.whole_axis(names.index(name)) for name in axis_names(text[mesh.end() :])]
    return np.reshape(grid.arranged((), parts), (-1, parts_size(parts)))


def _on_grid(grid: Grid, groups: Sequence[Part], cuts: Sequence[Sequence[Part]]) -> Sharding:
    if not grid.axes:
        return Sharding()
    devices = grid.arranged([*groups, *itertools.chain(*cuts)])
    return Sharding(tuple(map(parts_size, cuts)), devices, parts_size(groups))


def parts_size(parts: Sequence[Part]) -> int:
    return math.prod(size for _, _, size in parts)


def gspmd(sharding: Any) -> list[Sharding | None]:
    """One for each array, from text such as `{devices=[2,1]0,1}` or from an OpSharding."""
    if isinstance(sharding, str):
        return list(map(_from_text, _GSPMD.finditer(re.sub(r" metadata=\{.*?\}+", "", sharding))))
    if sharding.type == _TUPLE:
        return [leaf for element in sharding.tuple_shardings for leaf in gspmd(element)]
    return [_from_proto(sharding)]


def _from_text(found: re.Match[str]) -> Sharding | None:
    if found["other"]:
        return None
    if found["kind"]:
        return Sharding(devices=_ints(found["device"]), groups=int(found["kind"] != "manual"))
    kinds = {"replicated": _REPLICATED, "manual": _MANUAL}
    last = [kinds.get(kind) for kind in re.findall(r"\w+", found["last"] or "")]
    ids = _ints(found["ids"]) or iota(_ints(found["iota"]), _ints(found["order"]))
    return _tiled(_ints(found["tiles"]), ids, [_REPLICATED] if found["copies"] else last)


def _from_proto(proto: Any) -> Sharding | None:
    if proto.HasField("named_sharding"):
        named = proto.named_sharding
        grid = proto_grid(named.mesh)
        cuts = [proto_parts(grid, dim.axes) for dim in named.dim_shardings]
        groups = proto_parts(grid, named.manual_axes)
        return None if named.unreduced_axes else _on_grid(grid, groups, cuts)
    ids = tuple(proto.tile_assignment_devices)
    if proto.type in (_REPLICATED, _MAXIMAL, _MANUAL):
        return Sharding(devices=ids, groups=int(proto.type != _MANUAL))
    if proto.type != _TILED:
        return None
    ids = ids or iota(proto.iota_reshape_dims, proto.iota_transpose_perm)
    last = [_REPLICATED] if proto.replicate_on_last_tile_dim else list(proto.last_tile_dims)
    return _tiled(tuple(proto.tile_assignment_dimensions), ids, last)


def _tiled(dims: Sequence[int], ids: Sequence[int], last: Sequence[int | None]) -> Sharding | None:
    """`last` says what each of the last dimensions stands for, which the array does not have."""
    if not set(last) <= {_REPLICATED, _MANUAL}:
        return None
    rank = len(dims) - len(last)
    manual = [rank + i for i, kind in enumerate(last) if kind == _MANUAL]
    order = manual + [axis for axis in range(len(dims)) if axis not in manual]
    devices = np.reshape(ids, dims).transpose(order).ravel().tolist()
    return Sharding(tuple(dims[:rank]), tuple(devices), math.prod(dims[axis] for axis in manual))


def proto_grid(mesh: Any) -> Grid:
    turn = mesh.iota_transform
    ids = iota(turn.reshape_dims, turn.transpose_perm) if turn.reshape_dims else mesh.device_ids
    return Grid(tuple((axis.name, axis.size) for axis in mesh.axes), tuple(ids))


def proto_parts(grid: Grid, references: Sequence[Any]) -> list[Part]:
    return [
        (axis.mesh_axis_index, axis.sub_axis_info.pre_size, axis.sub_axis_info.size)
        if axis.HasField("sub_axis_info")
        else grid.whole_axis(axis.mesh_axis_index)
        for axis in references
    ]


def iota(dims: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """XLA's short form of a list of devices: `<=[dims]T(order)`."""
    devices = _in_order(math.prod(dims)).reshape(dims)
    return tuple(devices.transpose(order or range(len(dims))).ravel().tolist())


def _in_order(count: int) -> np.ndarray:
    if count > limits.DEVICES:
        raise limits.past_limit(f"the program is for {count:,} devices", limits.DEVICES)
    return np.arange(count)


def _ints(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text or "")))


def _unescaped(text: str) -> str:
    """Older versions of Shardy escape the quotes in what they leave in HLO."""
    return text if re.search(r'(?<!\\)"', text) else text.replace('\\"', '"').replace("\\22", '"')
