"""`jax.export`'s serialized `Exported`: a flatbuffer around a portable StableHLO artifact.

JAX's own reader refuses a pytree class that is not registered, so this one reads the tables.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from flatbuffers import number_types
from flatbuffers.table import Table

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Dim, Input, Module, Shape, Symbol, dtypes
from hlo2graph.hlo.shape import agree
from hlo2graph.readers.forms import containers, stablehlo
from hlo2graph.xla import mlir

# The slots of the tables Exported, PyTreeDef and AbstractValue.
_VERSION, _NAME, _IN_TREE, _IN_AVALS, _OUT_TREE, _OUT_AVALS = range(6)
_PLATFORMS, _MODULE, _KEPT, _UNIQUE_AVALS, _IN_INDICES, _OUT_INDICES = 9, 13, 15, 19, 22, 23
_KIND, _CHILDREN, _KEYS = range(3)
_SHAPE, _DTYPE = 1, 2

_LEAF = 0
_DTYPES = """
    pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 c64 c128 bf16 s4 u4 f8e4m3b11fnuz f8e4m3fn
    f8e4m3fnuz f8e5m2 f8e5m2fnuz pred f8e4m3 f8e3m4 f8e8m0fnu f4e2m1fn
""".split()  # noqa: SIM905
_KEY_WORDS = {27: 2, 28: 4, 29: 4}  # a PRNG key is so many u32
_DAMAGED = (struct.error, IndexError, TypeError, ValueError)  # from a read outside the file

Path = tuple[int | str, ...]


@dataclass(frozen=True)
class Leaf:
    """An array of a pytree, and the indices and keys that lead to it."""

    path: Path
    shape: Shape


def looks_like(data: mlir.Source) -> bool:
    """There is no magic number, so this checks that the root table has an export's first slots."""
    try:
        root = _root(data)
        slots = (_NAME, _IN_TREE, _OUT_TREE, _MODULE)
        return root.Pos in range(8, 257, 4) and all(map(root.field, slots))
    except _DAMAGED:
        return False


def read(data: mlir.Source) -> Module:
    try:
        root = _root(data)
        unique = [_shape(aval) for aval in root.tables(_UNIQUE_AVALS)]
        inputs = _leaves(root, _IN_TREE, _IN_AVALS, [unique[i] for i in root.ints(_IN_INDICES)])
        outputs = _leaves(root, _OUT_TREE, _OUT_AVALS, [unique[i] for i in root.ints(_OUT_INDICES)])
        code, name = root.table(_MODULE).blob(), root.table(_NAME).blob()
        platforms = root.strings(_PLATFORMS)
        kept = root.ints(_KEPT, number_types.Uint16Flags)
    except _DAMAGED:
        raise ConversionError(
            "this jax.export file is cut off or damaged", fix="copy or serialize it again"
        ) from None
    module = stablehlo.read(mlir.for_cpu(code, platforms))
    module = with_pytrees(module, inputs, kept, outputs)
    return replace(module, name=str(name, "utf-8", "replace"), form="jax.export Exported")


def with_pytrees(
    module: Module, inputs: Sequence[Leaf], kept: Sequence[int], outputs: Sequence[Leaf] = ()
) -> Module:
    """Give a module back the arguments that `jit` dropped, and the names of its dimensions."""
    inputs = [replace(leaf, path=leaf.path[1:]) for leaf in inputs]  # they are of (args, kwargs)
    ports = dict(zip(kept, module.inputs, strict=False))
    if not len(ports) == len(kept) == len(module.inputs) or max(kept, default=-1) >= len(inputs):
        raise ConversionError(
            f"JAX lists {len(kept)} of {len(inputs)} arguments as used, "
            f"and the program takes {len(module.inputs)}"
        )
    roots: dict[Path, str] = {}  # only the module knows what the function calls each argument
    for index, port in ports.items():
        if port.name != f"arg{port.leaf}":
            roots[inputs[index].path[:1]] = port.name.removesuffix(_spell(inputs[index].path[1:]))

    def restored(index: int, leaf: Leaf) -> Input:
        first = leaf.path[0] if leaf.path else index
        root = roots.get(leaf.path[:1], f"arg{first}" if isinstance(first, int) else first)
        name = root.partition("[")[0] if len(leaf.path) > 1 else root
        if (port := ports.get(index)) is None:
            return Input(name + _spell(leaf.path[1:]), leaf.shape, None)
        name = name + _spell(leaf.path[1:]) if port.name == f"arg{port.leaf}" else port.name
        return Input(name, _named(port.shape, leaf.shape), port.leaf)

    module = containers.with_signature(module, itertools.starmap(restored, enumerate(inputs)))
    if len(outputs) == len(module.outputs):
        pairs = zip(module.outputs, outputs, strict=True)
        module.outputs = [replace(out, shape=_named(out.shape, leaf.shape)) for out, leaf in pairs]
    return replace(module, producer="JAX")


def dimension(text: str) -> Dim:
    return int(text) if text.isdecimal() else Symbol(text)


def _spell(path: Path) -> str:
    return "".join(f"[{step!r}]" for step in path)


def _named(actual: Shape, declared: Shape) -> Shape:
    if not agree(declared.dims, actual.dims):
        raise ConversionError(f"JAX declares the array {declared}, and its program has {actual}")
    pairs = zip(actual.dims, declared.dims, strict=True)
    return replace(actual, dims=tuple(a if isinstance(a, int) else b for a, b in pairs))


class _Table(Table):
    """A flatbuffer table, whose fields are read by their slots. An absent vector is empty."""

    def field(self, slot: int) -> int:
        return self.Offset(4 + 2 * slot)

    def follow(self, at: int) -> _Table:
        return _Table(self.Bytes, self.Indirect(at))

    def table(self, slot: int) -> _Table:
        return self.follow(self.Pos + self.field(slot))

    def byte(self, slot: int) -> int:
        return self.GetSlot(4 + 2 * slot, 0, number_types.Uint8Flags)

    def blob(self) -> memoryview:
        """The bytes of the string or vector that lies here. `String` would copy them."""
        size = self.Get(number_types.Uint32Flags, self.Pos)
        if len(view := self.Bytes[self.Pos + 4 :][:size]) < size:
            raise IndexError
        return view

    def ints(self, slot: int, kind: type = number_types.Uint32Flags) -> list[int]:
        return self.GetVectorAsNumpy(kind, at).tolist() if (at := self.field(slot)) else []

    def tables(self, slot: int) -> list[_Table]:
        count = len(self.ints(slot))
        return [self.follow(self.Vector(self.field(slot)) + 4 * i) for i in range(count)]

    def strings(self, slot: int) -> list[str]:
        return [str(item.blob(), "utf-8") for item in self.tables(slot)]


def _root(data: mlir.Source) -> _Table:
    return _Table(memoryview(data), 0).follow(0)


def _shape(aval: _Table) -> Shape:
    dims, kind = tuple(map(dimension, aval.strings(_SHAPE))), aval.byte(_DTYPE)
    if kind in _KEY_WORDS:
        return Shape(dtypes.U32, (*dims, _KEY_WORDS[kind]))
    if kind >= len(_DTYPES):
        raise ConversionError(f"this jax.export file has an element type unknown here: {kind}")
    return Shape(dtypes.BY_NAME[_DTYPES[kind]], dims)


def _leaves(root: _Table, tree: int, avals: int, shapes: list[Shape]) -> list[Leaf]:
    shapes = shapes or [_shape(aval) for aval in root.tables(avals)]
    paths = _paths(root.table(tree))
    return [Leaf(path, shape) for path, shape in zip(paths, shapes, strict=True)]


def _paths(tree: _Table) -> Iterator[Path]:
    pending: list[tuple[_Table, Path]] = [(tree, ())]
    seen: set[int] = set()
    while pending:
        node, path = pending.pop()
        if node.Pos in seen or len(path) > 1000:  # JAX shares no node; sharing could explode
            raise ValueError
        seen.add(node.Pos)
        if node.byte(_KIND) == _LEAF:
            yield path
        children = node.tables(_CHILDREN)
        keys: Sequence[int | str] = node.strings(_KEYS) or range(len(children))
        pending += [(c, (*path, key)) for c, key in zip(children, keys, strict=True)][::-1]
