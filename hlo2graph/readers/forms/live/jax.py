"""JAX's `Traced`, `Lowered`, `Compiled` and `Exported`, and its MLIR modules."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from hlo2graph.errors import ConversionWarning
from hlo2graph.hlo import Input, Module, Shape, Weight, dtypes
from hlo2graph.names import Namespace
from hlo2graph.readers.binding.trees import to_numpy
from hlo2graph.readers.forms import containers, jax_export, proto, stablehlo
from hlo2graph.readers.forms.jax_export import Leaf
from hlo2graph.xla import mlir, private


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
        return replace(_with_arguments(module, obj), form="JAX Lowered")
    if isinstance(obj, jax.stages.Compiled):
        (optimized,) = obj.runtime_executable().hlo_modules()
        module = proto.read(optimized.as_serialized_hlo_module_proto())
        return replace(_with_arguments(module, obj), form="JAX Compiled")
    return _bytecode(obj) if type(obj).__name__ == "Module" else None


def value_for(port: Input, value: Any) -> np.ndarray:
    """The array that XLA gets for a Python number, a NumPy array, a key or a ref."""
    return to_numpy(value).astype(port.shape.dtype, copy=False)


def _bytecode(module: Any) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def _with_arguments(module: Module, stage: Any) -> Module:
    """The parameters are the closed-over arrays, the arguments in use, and the closed-over refs."""
    constants, kept, refs, written = private.jax_arguments(stage)
    ports, end = module.inputs, len(module.inputs) - len(refs)
    closed = zip(ports[: len(constants)] + ports[end:], [*constants, *refs], strict=True)
    arguments = _leaves(stage.in_tree, jax.tree.leaves(stage.args_info))
    module = replace(module, inputs=ports[len(constants) : end])
    module = jax_export.with_pytrees(module, arguments, kept)
    names = Namespace(reserved=[x.name for x in module.inputs] + [y.name for y in module.outputs])
    module.weights = [
        Weight(names.claim(f"constant_{port.leaf}"), value_for(port, value), port.leaf)
        for port, value in closed
        if port.leaf is not None
    ]
    module = _with_new_values(module, written)
    containers.make_constant(module, [weight.leaf for weight in module.weights])
    return module


def _with_new_values(module: Module, written: dict[int, int]) -> Module:
    """JAX adds a result for each ref. `written` has the parameter of each such result."""
    entry, outputs = module.entry, []
    results = entry.root.operands if entry.root.opcode == "tuple" else (entry.root,)
    inputs = {port.leaf: port for port in module.inputs}
    for port in module.outputs:
        if (leaf := written.get(port.leaf)) is None:
            outputs.append(port)
            continue
        result = results[port.leaf]
        if (result.operands[0] if result.opcode == "copy" else result) is entry.parameters[leaf]:
            continue
        if leaf in inputs:
            outputs.append(replace(port, name=f"new_{inputs[leaf].name}"))
        else:
            warnings.warn(
                f"the function writes to a {port.shape} ref that it closes over, and the converted "
                "model keeps no state: pass the ref as an argument to get its new value",
                ConversionWarning,
                stacklevel=2,
            )
    return replace(module, outputs=outputs)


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
