"""A signature of ordinary TensorFlow ops, as TensorFlow's own compiler gives it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Dim, Input, Module, Shape, Symbol
from hlo2graph.readers.forms import containers, proto
from hlo2graph.readers.forms.saved_model import compiler, open_sizes
from hlo2graph.readers.forms.saved_model.signature import Signature
from hlo2graph.xla import child

_BATCH = "batch"  # the name of the first open dimension of each input


def read(folder: Path, signature: Signature, dims: Any) -> Module:
    """The inputs keep their open dimensions. Those in `dims` were compiled at the given size."""
    given = dims.items() if isinstance(dims, Mapping) else ()
    sizes = {key: int(n) for key, n in given if isinstance(n, Integral) and 0 < int(n) < 2**31}
    declared = {key: _named(key, node.shape(), sizes) for key, node in signature.inputs.items()}
    shapes = {
        key: [_size(dim, f"{key}:{axis}", sizes) for axis, dim in enumerate(shape.dims)]
        for key, shape in declared.items()
    }
    open_axes = [
        f"{key}:{i}" for key, each in shapes.items() for i, n in enumerate(each) if n is None
    ]
    fix = "fix the sizes, as in " + " ".join(f"--dim {axis}=8" for axis in open_axes[:8])
    if several := [key for key, each in shapes.items() if each.count(None) > 1]:
        raise ConversionError(
            f"the input {several[0]} has several open dimensions, and TensorFlow compiles for "
            "fixed sizes; only one, such as the batch, can stay open",
            fix,
        )
    outputs = list(signature.outputs)
    try:
        compiled = child.call(compiler.compile_signature, folder, signature.name, shapes, outputs)
    except ConversionError as error:
        raise ConversionError(
            f"TensorFlow cannot compile the signature {signature.name!r} with XLA: {error.reason}",
            error.fix
            or "it must run under tf.function(jit_compile=True)"
            + f"; if the cause is a shape, {fix}" * bool(open_axes),
        ) from None
    module = proto.read(compiled.code)
    try:
        if compiled.obstacle:
            raise ConversionError(compiled.obstacle)
        if compiled.larger:
            size, code = compiled.larger
            open_sizes.check_alike(module, proto.read(code), (compiler.SMALL, size))
    except ConversionError as error:
        raise ConversionError(
            f"{', '.join(open_axes)} cannot stay open: {error.reason}", fix
        ) from None
    if len(module.inputs) != len(declared) + len(compiled.variables):
        raise ConversionError(
            "a shape in this model depends on a variable, which XLA has built in",
            fix="save it with that size as a constant",
        )
    inputs = [Input(key, shape, leaf) for leaf, (key, shape) in enumerate(declared.items())]
    weights = dict(enumerate(compiled.variables, len(inputs)))
    # The new values of assigned variables follow the signature's own results.
    module = containers.with_signature(module, inputs, weights, outputs)
    return replace(module, producer="TensorFlow")


def _named(key: str, shape: Shape, sizes: Mapping[str, int]) -> Shape:
    axes = (i for i, dim in enumerate(shape.dims) if isinstance(dim, Symbol))
    first = next((i for i in axes if f"{key}:{i}" not in sizes), None)
    dims = (Symbol(_BATCH) if i == first else dim for i, dim in enumerate(shape.dims))
    return replace(shape, dims=tuple(dims))


def _size(dim: Dim, key: str, sizes: Mapping[str, int]) -> int | None:
    return dim if isinstance(dim, int) else sizes.get(dim.name or key)
