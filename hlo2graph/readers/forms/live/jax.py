"""JAX's `Traced`, `Lowered`, `Compiled` and `Exported`, its MLIR modules, and its functions."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module, Shape, dtypes
from hlo2graph.readers.forms import jax_export, proto, stablehlo
from hlo2graph.readers.forms.jax_export import Leaf
from hlo2graph.xla import mlir


def read(obj: Any) -> Module | bytes | None:
    if isinstance(obj, jax.export.Exported):
        module = stablehlo.read(mlir.for_cpu(obj.mlir_module_serialized, obj.platforms))
        inputs, outputs = _leaves(obj.in_tree, obj.in_avals), _leaves(obj.out_tree, obj.out_avals)
        module = jax_export.with_pytrees(module, inputs, obj.module_kept_var_idx, outputs)
        return replace(module, form="JAX Exported")
    if isinstance(obj, jax.stages.Traced):
        return read(obj.lower())
    if isinstance(obj, jax.stages.Lowered):
        module = stablehlo.read(_bytecode(obj.compiler_ir("stablehlo")))
        kept = obj._lowering.compile_args["kept_var_idx"]
        return replace(_with_arguments(module, obj, kept), form="JAX Lowered")
    if isinstance(obj, jax.stages.Compiled):
        (optimized,) = obj.runtime_executable().hlo_modules()
        module = proto.read(optimized.as_serialized_hlo_module_proto())
        kept = obj._executable._kept_var_idx
        return replace(_with_arguments(module, obj, kept), form="JAX Compiled")
    return _bytecode(obj) if type(obj).__name__ == "Module" else None


def trace(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Module:
    if not callable(fn):
        raise ConversionError(
            f"from_jax takes a function, not a {type(fn).__name__}",
            fix="pass a Lowered, a Compiled or an Exported straight to convert or load",
        )
    # A function that is jitted already keeps its own static arguments.
    jitted = fn if isinstance(fn, jax.stages.Wrapped) else jax.jit(fn, keep_unused=True)
    sizes = [size for x in jax.tree.leaves((args, kwargs)) for size in getattr(x, "shape", ())]
    if any(map(jax.export.is_symbolic_dim, sizes)):
        module = read(jax.export.export(jitted, platforms=["cpu"])(*args, **kwargs))
    else:
        module = read(jitted.trace(*args, **kwargs).lower(lowering_platforms=("cpu",)))
    assert isinstance(module, Module)
    return replace(module, form="JAX function")


def _bytecode(module: Any) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def _with_arguments(module: Module, stage: Any, kept: Iterable[int]) -> Module:
    inputs = _leaves(stage.in_tree, jax.tree.leaves(stage.args_info))
    return jax_export.with_pytrees(module, inputs, sorted(kept))


def _leaves(tree: Any, avals: Iterable[Any]) -> list[Leaf]:
    return [Leaf(path, _shape(aval)) for path, aval in zip(_paths(tree), avals, strict=True)]


def _paths(tree: Any) -> list[jax_export.Path]:
    """From the structure alone: a user's class may refuse to hold anything but arrays."""
    if (node := tree.node_data()) is None:
        return [()]
    children = tree.children()
    keys = node[1] if node[0] is dict else range(len(children))
    return [(k, *path) for k, child in zip(keys, children, strict=True) for path in _paths(child)]


def _shape(aval: Any) -> Shape:
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        words = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct((), aval.dtype))
        dtype, sizes = words.dtype, (*aval.shape, *words.shape)
    else:
        dtype, sizes = dtypes.PRED if aval.dtype == jax.dtypes.float0 else aval.dtype, aval.shape
    return Shape(np.dtype(dtype), tuple(jax_export.dimension(str(size)) for size in sizes))
