"""A `tf.function` with example arguments, or a concrete function, as TensorFlow compiles it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.hlo import Module, Shape
from hlo2graph.readers.forms import containers, proto

_TF_ERRORS = (TypeError, ValueError, tf.errors.OpError)


def read(function: Any, args: Any) -> Module:
    concrete, examples = _concrete(function, args)
    try:
        _ = concrete.variables
    except AssertionError:  # a function holds its variables only weakly
        raise ConversionError(
            "this function's variables have been deleted with the model that held them",
            fix="keep hold of what tf.saved_model.load returns, or pass the SavedModel's folder",
        ) from None
    fed = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
    if any(x.dtype == tf.resource for x in fed):
        raise ConversionError(
            "an argument of this function is a tf.Variable",
            fix="pass its value, or let the function close over the variable",
        )
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in fed]
    if examples is None and not all(spec.shape.is_fully_defined() for spec in specs):
        raise ConversionError(
            "TensorFlow compiles a function only for fixed shapes, and this one has dynamic ones",
            fix="pass example tensors as args=(x, ...)",
        )

    @tf.function(jit_compile=True, autograph=False)
    def flat(*tensors: Any) -> list[Any]:
        results = concrete._call_flat(list(tensors), concrete.captured_inputs)
        return [y for y in tf.nest.flatten(results, expand_composites=True) if tf.is_tensor(y)]

    given = specs if examples is None else examples
    try:
        traced = flat.get_concrete_function(*given)
        code = flat.experimental_get_compiler_ir(*given)(stage="hlo_serialized")
    except _TF_ERRORS as error:
        raise ConversionError(
            f"TensorFlow cannot compile this function with XLA: {str(error).strip()[:1500]}",
            fix="it must run under tf.function(jit_compile=True); pass tensors as args=(x, ...) "
            "where their values decide a shape",
        ) from None
    module = _bind(proto.read(code), [x.op.name for x in fed], traced, examples)
    keys = concrete.structured_outputs
    named = isinstance(keys, dict) and all(map(tf.is_tensor, keys.values()))
    if named:
        pairs = zip(module.outputs, sorted(keys), strict=True)
        module.outputs = [replace(output, name=str(key)) for output, key in pairs]
    return replace(module, form="tf.function", producer="TensorFlow")


def _concrete(function: Any, args: Any) -> tuple[Any, list[Any] | None]:
    """The concrete function, and a tensor for each of its inputs if the arguments are values."""
    args = args if args is None or isinstance(args, tuple | list) else (args,)
    args = tf.nest.map_structure(_as_tensor, args)
    try:
        if isinstance(function, tf.types.experimental.ConcreteFunction):
            concrete = function
        else:
            traceable = hasattr(function, "get_concrete_function")
            concrete = (function if traceable else tf.function(function)).get_concrete_function(
                *args or ()
            )
    except _TF_ERRORS as error:
        raise ConversionError(
            f"TensorFlow cannot trace this function: {str(error).strip()[:1500]}",
            fix="pass an example of each argument, as args=(x, ...)",
        ) from error
    tensors = [x for x in tf.nest.flatten(args) if tf.is_tensor(x) or isinstance(x, tf.TensorSpec)]
    count = len(concrete.inputs) - len(concrete.captured_inputs)
    if args is None or any(isinstance(x, tf.TensorSpec) for x in tensors):
        return concrete, None
    if len(tensors) != count:
        raise ConversionError(
            f"the function takes {count} tensors, and args holds {len(tensors)}",
            fix="pass a tensor or a NumPy array for each",
        )
    return concrete, tensors


def _as_tensor(value: Any) -> Any:
    return tf.constant(value) if isinstance(value, np.ndarray | np.generic) else value


def _bind(module: Module, names: list[str], traced: Any, examples: list[Any] | None) -> Module:
    """The parameters are the arguments and then the captures, less those needed to compile."""
    variables = {id(variable.handle): variable for variable in traced.variables}
    captures = [variables.get(id(x), x) for x in traced.captured_inputs]
    offered = [*traced.inputs[: len(names)], *captures]
    positions = _match([port.shape for port in module.inputs], offered)
    inputs, weights = [], {}
    for leaf, (port, at) in enumerate(zip(module.inputs, positions, strict=True)):
        if at < len(names):
            inputs.append(replace(port, name=names[at]))
            if examples is not None:
                module.recorded_inputs[leaf] = np.asarray(examples[at])
        else:
            name = offered[at].name if isinstance(offered[at], tf.Variable) else "constant"
            weights[leaf] = name.removesuffix(":0"), np.asarray(offered[at].numpy())
    if folded := [name for at, name in enumerate(names) if at not in positions]:
        warnings.warn(
            f"XLA needs {', '.join(folded)} to compile, so the example's value is built in, "
            "and it is no input",
            ConversionWarning,
            stacklevel=2,
        )
    # The new values of assigned variables follow the function's own results.
    module = replace(module, outputs=module.outputs[: len(traced.structured_outputs)])
    return containers.with_signature(module, inputs, weights)


def _match(parameters: Sequence[Shape], offered: Sequence[Any]) -> list[int]:
    shapes = [Shape(np.dtype(x.dtype.as_numpy_dtype), tuple(x.shape)) for x in offered]
    if (found := containers.places_among(parameters, shapes)) is None:
        raise ConversionError(
            "XLA built some of this function's tensors in, and does not say which",
            fix="pass axes and sizes as Python numbers, not as tensors",
        )
    return found
