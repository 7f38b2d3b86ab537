"""The other kind of SavedModel: the unchanged program, as StableHLO in one XlaCallModule."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from hlo2graph import hlo
from hlo2graph.backends.target import Written
from hlo2graph.backends.tensorflow.saved_model import Model, input_specs, written
from hlo2graph.backends.tensorflow.writer import static_shape
from hlo2graph.errors import ConversionError
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.axes import freed_axes
from hlo2graph.xla import child, portable

_CALLING_CONVENTION = 10
_ONLY_IN_JAXLIB = re.compile(r"lapack_|blas_|(dynamic_)?ducc_fft|xla_(ffi_)?python_")
_TINY = {*dtypes.TINY_FLOATS.values(), *dtypes.TINY_INTS.values()}
_PLAIN = "convert it without --embed"


def write(module: hlo.Module, output: Path | None) -> Written:
    original = _check(module)
    weights = [(w.name, w.value, dtypes.is_float(w.value.dtype)) for w in module.weights]
    specs = input_specs([(x.name, x.shape.dtype, x.shape.dims) for x in module.inputs])
    leaves = [x.leaf for x in module.inputs] + [w.leaf for w in module.weights]
    shapes = [spec.shape.as_list() for spec in specs] + [w.value.shape for w in module.weights]
    used = sorted((leaf, i) for i, leaf in enumerate(leaves) if leaf is not None)
    code = child.call(
        portable.serialize,
        original.kind,
        original.read(),
        original.entry,
        [shapes[i] for _, i in used],
    )
    declared = list(hlo.leaves(module.entry.root.shape))

    def function(inputs: Sequence[tf.Tensor], values: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        given = [*inputs, *values]
        results = xla.call_module(
            [given[i] for _, i in used],
            version=_CALLING_CONVENTION,
            module=code,
            Tout=[tf.as_dtype(y.dtype) for y in declared],
            Sout=[static_shape(y.dims) for y in declared],
            platforms=["CPU"],
            disabled_checks=[xla.call_module_disable_check_platform()],
            use_shardy_partitioner=True,
        )
        return [results[y.leaf] for y in module.outputs]

    model = Model(function, specs, [y.name for y in module.outputs], weights)
    return written(model, output, module.notes)


def _check(module: hlo.Module) -> hlo.Original:
    if module.original is None:
        raise ConversionError("this module does not hold its original program", _PLAIN)
    if module.devices > 1:
        raise ConversionError(
            f"the program is for {module.devices} devices, and a SavedModel's call runs on one",
            fix=_PLAIN,
        )
    if freed_axes(module):
        raise ConversionError("--embed keeps the program unchanged, so it frees no axis", _PLAIN)
    for computation in module.computations:
        for op in computation.instructions:
            if isinstance(lost := op.attributes.get("value"), hlo.Elided):
                raise ConversionError(f"the values of the constant %{op.name} are elided", lost.fix)
            if any(getattr(dim, "bound", None) for y in hlo.leaves(op.shape) for dim in y.dims):
                raise ConversionError(
                    f"cannot embed %{op.name}: XlaCallModule takes no bounded dimensions", _PLAIN
                )
            if op.opcode == "custom-call" and _ONLY_IN_JAXLIB.match(op.attributes["target"]):
                raise ConversionError(
                    f'cannot embed custom-call "{op.attributes["target"]}", at %{op.name}: '
                    "its code is in jaxlib, and TensorFlow's XLA does not have it",
                    _PLAIN,
                )
    entry = module.entry
    for shape in hlo.leaves((*(p.shape for p in entry.parameters), entry.root.shape)):
        if shape.dtype in _TINY:
            raise ConversionError(f"an embedded program cannot take or give {shape}", _PLAIN)
    return module.original
