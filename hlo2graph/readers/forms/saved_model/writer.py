"""Writes one StableHLO function as text, with the shape arithmetic that dynamic sizes need."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Dim, Shape, Symbol, Token, Type, dtypes
from hlo2graph.hlo.dtypes import DType
from hlo2graph.xla.mlir import Source

_ELEMENTS = {"pred": "i1", "c64": "complex<f32>", "c128": "complex<f64>"}


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    value: np.ndarray | None = None  # a constant's

    @property
    def dtype(self) -> DType:
        return self.shape.dtype

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.shape.dims

    @property
    def rank(self) -> int:
        return self.shape.rank

    def ints(self) -> list[int]:
        if self.value is None:
            raise ConversionError("an axis or a size that it takes is not a constant")
        return [int(item) for item in self.value.ravel()]


Size: TypeAlias = int | Tensor  # an s32 scalar


def type_text(type_: Type) -> str:
    if isinstance(type_, Token):
        return "!stablehlo.token"
    if isinstance(type_, tuple):
        raise ConversionError("its module takes or gives a tuple")
    name = dtypes.name(type_.dtype)
    element = _ELEMENTS.get(name) or name.replace("u", "ui", name[0] == "u").replace("s", "i", 1)
    if type_.dtype in dtypes.TINY_FLOATS.values():
        element = "f" + name[1:].upper()
    return (
        f"tensor<{''.join(f'{d}x' if isinstance(d, int) else '?x' for d in type_.dims)}{element}>"
    )


def array(items: Sequence[int]) -> str:
    return f"array<i64: {', '.join(map(str, items))}>" if items else "array<i64>"


class Writer:
    def __init__(self) -> None:
        self.arguments: list[Tensor] = []
        self.weights: dict[int, tuple[str, np.ndarray]] = {}
        self.modules: list[Source] = []  # the main function of number i is @module<i>.main
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self.symbols: dict[Dim, Dim] = {}  # the modules' own names for the inputs' dimensions
        self.location = ""
        self.producer = "TensorFlow"

    def argument(self, shape: Shape) -> Tensor:
        name = f"%a{len(self.arguments)}"
        self.arguments.append(Tensor(name, _labelled(shape, name)))
        return self.arguments[-1]

    def named(self, shape: Shape) -> Shape:
        dims = (d if isinstance(d, int) else self.symbols.get(d, Symbol()) for d in shape.dims)
        return replace(shape, dims=tuple(dims))

    def weight(self, name: str, value: np.ndarray) -> Tensor:
        self.weights[len(self.arguments)] = name, value
        return self.argument(_shape_of(value))

    def finish(self, results: Sequence[Tensor]) -> str:
        arguments = ", ".join(f"{x.name}: {type_text(x.shape)}" for x in self.arguments)
        types = ", ".join(type_text(x.shape) for x in results)
        end = f'"func.return"({", ".join(x.name for x in results)}) : ({types}) -> ()'
        body = "\n".join([*self.lines, end])
        return "\n".join(
            [f"func.func @main({arguments}) -> ({types}) {{", body, "}", *self.declarations]
        )

    def ops(
        self, name: str, results: Sequence[Any], operands: Sequence[Tensor], rest: str = ""
    ) -> list[Tensor]:
        """An op in MLIR's generic form. `rest` is its region and its attributes."""
        names = [f"%v{len(self.lines)}_{i}" for i in range(len(results))]
        takes = ", ".join(type_text(x.shape) for x in operands)
        place = re.sub(r"[^\w./-]", "_", self.location, flags=re.ASCII)
        self.lines.append(
            f'{", ".join(names)} = "{name if "." in name else "stablehlo." + name}"'
            f"({', '.join(x.name for x in operands)}) {rest} : "
            f'({takes}) -> ({", ".join(map(type_text, results))}) loc("{place}")'
        )
        return [Tensor(n, _labelled(t, n)) for n, t in zip(names, results, strict=True)]

    def op(self, name: str, shape: Shape, /, *operands: Tensor, **attributes: object) -> Tensor:
        listed = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        return self.ops(name, [shape], operands, f"{{{listed}}}")[0]

    def constant(self, value: Any, dtype: DType) -> Tensor:
        data = np.asarray(value, dtype)
        shape = _shape_of(data)
        text = f'"0x{data.tobytes().hex()}"' if data.size else ""
        if dtype == dtypes.PRED and data.size:
            text = str(data.tolist()).lower()
        made = self.op("constant", shape, value=f"dense<{text}> : {type_text(shape)}")
        return replace(made, value=data)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.op("convert", replace(x.shape, dtype=dtype), x)

    def size(self, x: Tensor, axis: int) -> Size:
        if isinstance(size := x.dims[axis], int):
            return size
        return self.op("get_dimension_size", Shape(dtypes.S32), x, dimension=axis % x.rank)

    def sizes(self, x: Tensor) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def scalar(self, size: Size) -> Tensor:
        return self.constant(size, dtypes.S32) if isinstance(size, int) else size

    def product(self, sizes: Sequence[Size]) -> Tensor:
        return functools.reduce(
            functools.partial(self.map, "multiply"), map(self.scalar, [1, *sizes])
        )

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, dtypes.S32)
        parts = [self.op("reshape", Shape(dtypes.S32, (1,)), self.scalar(size)) for size in sizes]
        return self.op("concatenate", Shape(dtypes.S32, (len(parts),)), *parts, dimension=0)

    def reshape(self, x: Tensor, dims: Sequence[Dim], sizes: Sequence[Size]) -> Tensor:
        shape = replace(x.shape, dims=tuple(dims))
        if shape.is_static and x.shape.is_static:
            return self.op("reshape", shape, x)
        return self.op("dynamic_reshape", shape, x, self.vector(sizes))

    def insert_axes(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        dims, sizes = list(x.dims), self.sizes(x)
        for axis in sorted(axes):
            dims.insert(axis, 1)
            sizes.insert(axis, 1)
        return self.reshape(x, dims, sizes)

    def remove_axes(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        kept = [axis for axis in range(x.rank) if axis not in axes]
        return self.reshape(x, [x.dims[i] for i in kept], [self.size(x, i) for i in kept])

    def broadcast(self, *operands: Tensor) -> list[Tensor]:
        """NumPy's rule. A dynamic dimension may turn out to be 1."""
        rank = max(x.rank for x in operands)
        columns = [self._widest(operands, axis) for axis in range(-rank, 0)]
        dims, sizes = tuple(dim for dim, _ in columns), [size for _, size in columns]
        return [self._grow(x, dims, sizes) for x in operands]

    def _widest(self, operands: Sequence[Tensor], axis: int) -> tuple[Dim, Size]:
        wide = {x.dims[axis]: x for x in operands if x.rank >= -axis and x.dims[axis] != 1}
        if fixed := [dim for dim in wide or [1] if isinstance(dim, int)]:
            return fixed[0], fixed[0]
        size, *others = (self.scalar(self.size(x, axis)) for x in wide.values())
        for other in others:
            size = self.map("select", self.compare("EQ", size, self.scalar(1)), other, size)
        return Symbol(size.name) if others else next(iter(wide)), size

    def _grow(self, x: Tensor, dims: tuple[Dim, ...], sizes: Sequence[Size]) -> Tensor:
        if x.dims == dims:
            return x
        shape, axes = replace(x.shape, dims=dims), array(range(len(dims) - x.rank, len(dims)))
        if shape.is_static and x.shape.is_static:
            return self.op("broadcast_in_dim", shape, x, broadcast_dimensions=axes)
        size = self.vector(sizes)
        return self.op("dynamic_broadcast_in_dim", shape, x, size, broadcast_dimensions=axes)

    def map(self, name: str, x: Tensor, *others: Tensor | float) -> Tensor:
        rest = [y if isinstance(y, Tensor) else self.constant(y, x.dtype) for y in others]
        operands = self.broadcast(x, *rest) if others else [x]
        return self.op(name, operands[-1].shape, *operands)

    def compare(self, direction: str, x: Tensor, y: Tensor) -> Tensor:
        x, y = self.broadcast(x, y)
        how = f"#stablehlo<comparison_direction {direction}>"
        return self.op(
            "compare", replace(x.shape, dtype=dtypes.PRED), x, y, comparison_direction=how
        )

    def reduce(self, name: str, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
        low, high = dtypes.limits(x.dtype) if name in ("maximum", "minimum") else (0, 0)
        start = {"add": 0, "or": 0, "multiply": 1, "and": 1, "maximum": low, "minimum": high}[name]
        t, axes = type_text(Shape(x.dtype)), sorted({axis % x.rank for axis in axes})
        body = f"^b(%x: {t}, %y: {t}): %r = stablehlo.{name} %x, %y : {t} stablehlo.return %r : {t}"
        shape = replace(x.shape, dims=tuple(d for i, d in enumerate(x.dims) if i not in axes))
        rest = f"({{{body}}}) {{dimensions = {array(axes)}}}"
        (result,) = self.ops("reduce", [shape], [x, self.constant(start, x.dtype)], rest)
        return self.insert_axes(result, axes) if keep else result

    def slice(self, x: Tensor, windows: dict[int, range]) -> Tensor:
        """A rising range along some axes, and the whole of the others."""
        starts = [windows[i].start if i in windows else 0 for i in range(x.rank)]
        steps = [windows[i].step if i in windows else 1 for i in range(x.rank)]
        dims = tuple(len(windows[i]) if i in windows else d for i, d in enumerate(x.dims))
        stops: list[Any] = self.sizes(x)
        for axis, window in windows.items():
            stops[axis] = window[-1] + 1 if window else window.start
        shape = replace(x.shape, dims=dims)
        if not x.shape.is_static:
            return self.op(
                "real_dynamic_slice", shape, x, *map(self.vector, (starts, stops, steps))
            )
        bounds = {"start_indices": starts, "limit_indices": stops, "strides": steps}
        return self.op("slice", shape, x, **{key: array(v) for key, v in bounds.items()})

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        shape = replace(x.shape, dims=x.dims[:axis] + indices.dims + x.dims[axis + 1 :])
        offsets = [i for i in range(shape.rank) if not axis <= i < axis + indices.rank]
        numbers = (
            f"#stablehlo.gather<offset_dims = {offsets}, collapsed_slice_dims = [{axis}], "
            f"start_index_map = [{axis}], index_vector_dim = {indices.rank}>"
        )
        sizes: list[Any] = [1 if i == axis else self.size(x, i) for i in range(x.rank)]
        if all(isinstance(size, int) for size in sizes):
            fixed = array(sizes)
            return self.op(
                "gather", shape, x, indices, dimension_numbers=numbers, slice_sizes=fixed
            )
        window = self.vector(sizes)
        return self.op("dynamic_gather", shape, x, indices, window, dimension_numbers=numbers)


def _labelled(shape: Any, value: str) -> Any:
    """Each new dynamic dimension gets a name, by which it is known wherever it goes."""
    if not isinstance(shape, Shape):
        return shape
    dims = (Symbol(f"{value}:{i}") if d == Symbol() else d for i, d in enumerate(shape.dims))
    return replace(shape, dims=tuple(dims))


def _shape_of(value: np.ndarray) -> Shape:
    if value.dtype not in dtypes.BY_NAME.values():
        raise ConversionError("it holds strings or another type that XLA lacks")
    return Shape(value.dtype, value.shape)
