"""`dims=`: sizes for symbolic dimensions and names for static ones, put into the signature."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Dim, Input, Module, Shape, Symbol, formulas
from hlo2graph.hlo.axes import freed_axes
from hlo2graph.names import listing
from hlo2graph.readers.binding.signature import Names, chosen_names

Dims = Mapping[str, int | str]
_LARGEST = 2**31 - 1  # XLA holds a dynamic size in an s32


def split_dims(module: Module, dims: Dims, new_names: Names | None) -> tuple[Dims, Dims]:
    """The entries that apply as the file is read, and those that name an input once renamed."""
    if not isinstance(dims, Mapping):
        raise ConversionError(f"dims must map names to sizes, as in {{'batch': 8}}: got {dims!r}")
    new = [name for name in chosen_names(new_names) if all(x.name != name for x in module.inputs)]
    late = {key: size for key, size in dims.items() if str(key).rpartition(":")[0] in new}
    return {key: size for key, size in dims.items() if key not in late}, late


def fix_dims(module: Module, dims: Dims) -> Module:
    """A key is a dimension's name, or `input:axis`, which also serves one that has no name."""
    for key, name in dims.items():
        if isinstance(name, str):
            module = _named(module, key, name)
    static = {f"{x.name}:{i}": (x, n) for x in module.inputs for i, n in enumerate(x.shape.dims)}
    kept = {key: x for key, (x, n) in static.items() if isinstance(n, int) and dims.get(key) == n}
    shared = module.shared | {x.leaf for x in kept.values() if x.leaf is not None}
    sizes = {key: n for key, n in dims.items() if not isinstance(n, str) and key not in kept}
    return _sized(replace(module, shared=shared), sizes)


def _named(module: Module, key: str, name: str) -> Module:
    """A static axis that gets a name is freed, which the transforms then have to prove right."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ConversionError(
            f"the size of {key} must be a number or a name, not {name!r}",
            fix="give a whole number to fix it, or a word such as batch to free it",
        )
    axes = {f"{x.name}:{axis}": (x, axis) for x in module.inputs for axis in range(x.shape.rank)}
    if key not in axes:
        inputs = listing(f"{x.name} {x.shape}" for x in module.inputs)
        raise ConversionError(
            f"{key!r} is no axis of an input",
            fix=f"write INPUT:AXIS, with axes counted from 0; the inputs are: {inputs}",
        )
    port, axis = axes[key]
    old = port.shape.dims[axis]
    if old == 0 or (
        isinstance(old, Symbol) and formulas.variables(old.name) not in ([], [old.name])
    ):
        raise ConversionError(f"{key} is {old}, and cannot be {name}", fix="leave it as it is")
    if isinstance(old, Symbol) and old.name:
        return with_sizes(module, {old.name: name})
    new = replace(old, name=name) if isinstance(old, Symbol) else Symbol(name)
    dims = (*port.shape.dims[:axis], new, *port.shape.dims[axis + 1 :])
    freed = replace(port, shape=replace(port.shape, dims=dims))
    module = replace(module, inputs=[freed if x is port else x for x in module.inputs])
    freed_axes(module)  # all that have one name must have had one size
    return module


def _sized(module: Module, dims: Mapping[str, int]) -> Module:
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
                fix=f"its dynamic dimensions are: {listing(dict.fromkeys(known))}; "
                "to free a static one, give it a name, as in --dim INPUT:0=batch",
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


def with_sizes(module: Module, sizes: Mapping[str, int | str]) -> Module:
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


def _dim(dim: Dim, key: str, sizes: Mapping[str, int | str]) -> Dim:
    if isinstance(dim, int):
        return dim
    size = sizes.get(dim.name or key)
    if isinstance(size, str):
        return replace(dim, name=size)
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
