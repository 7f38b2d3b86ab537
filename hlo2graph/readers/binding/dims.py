"""`dims=`: sizes for symbolic dimensions, put into a module's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Dim, Input, Module, Shape, Symbol, formulas
from hlo2graph.names import listing

_LARGEST = 2**31 - 1  # XLA holds a dynamic size in an s32


def fix_dims(module: Module, dims: Mapping[str, int]) -> Module:
    """A key is a dimension's name, or `input:axis`, which also serves one that has no name."""
    if not isinstance(dims, Mapping):
        raise ConversionError(f"dims must map names to sizes, as in {{'batch': 8}}: got {dims!r}")
    axes = {
        f"{port.name}:{axis}": dim
        for port in module.inputs
        for axis, dim in enumerate(port.shape.dims)
        if isinstance(dim, Symbol)
    }
    known = [name for key, dim in axes.items() for name in formulas.variables(dim.name) or [key]]
    sizes: dict[str, int] = {}
    for key, size in dims.items():
        if key not in axes and key not in known:
            raise ConversionError(
                f"the program has no dynamic dimension named {key!r}",
                fix=f"its dynamic dimensions are: {listing(dict.fromkeys(known))}",
            )
        if isinstance(size, bool) or not isinstance(size, Integral) or not 0 < size <= _LARGEST:
            raise ConversionError(f"the size of {key} must be from 1 to {_LARGEST:,}, not {size!r}")
        name = (axes[key].name or key) if key in axes else key
        if formulas.variables(name) != [name] and name != key:
            raise ConversionError(
                f"{key} is {name}", fix=f"set {listing(formulas.variables(name))}"
            )
        if sizes.setdefault(name, int(size)) != size:
            raise ConversionError(f"{name} is given two sizes, {sizes[name]} and {size}")
    return with_sizes(module, sizes)


def with_sizes(module: Module, sizes: Mapping[str, int]) -> Module:
    def fixed(shape: Shape, port: Input | None = None) -> Shape:
        keys = (f"{port.name}:{axis}" if port else "" for axis in range(shape.rank))
        return replace(
            shape, dims=tuple(_dim(d, k, sizes) for d, k in zip(shape.dims, keys, strict=True))
        )

    return replace(
        module,
        inputs=[replace(port, shape=fixed(port.shape, port)) for port in module.inputs],
        outputs=[replace(port, shape=fixed(port.shape)) for port in module.outputs],
    )


def _dim(dim: Dim, key: str, sizes: Mapping[str, int]) -> Dim:
    if isinstance(dim, int):
        return dim
    size = sizes.get(dim.name or key)
    if size is None:
        if not any(name in sizes for name in formulas.variables(dim.name)):
            return dim
        formula = formulas.substituted(dim.name, sizes)
        if formulas.variables(formula):
            return replace(dim, name=formula)
        if (size := formulas.value(formula)) is None:
            raise ConversionError(f"cannot work out the dimension {dim.name!r}")
    largest = _LARGEST if dim.bound is None else dim.bound
    if not 0 <= size <= largest:
        raise ConversionError(
            f"the dimension {dim.name or key} would be {size}, and must be from 0 to {largest:,}",
            fix="choose another size",
        )
    return size
