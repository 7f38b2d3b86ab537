"""The objects that JAX, TensorFlow and PyTorch/XLA hand out, and functions to be traced.

An object of a framework exists only once the user has imported it, so `read` imports none.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module
from hlo2graph.readers.input import limits


def read(obj: Any, args: Any = None) -> Module | bytes | str | None:
    """A module, or a file's content to be read in turn, or None if no framework made `obj`."""
    packages = {cls.__module__.partition(".")[0] for cls in type(obj).__mro__}
    if "tensorflow" in packages and callable(obj):
        from hlo2graph.readers.forms.live import tensorflow

        return tensorflow.read(obj, args)
    found = _content(obj, packages)
    if found is not None and args is not None:
        raise ConversionError(
            f"a {type(obj).__name__} is traced already, and takes no example arguments",
            fix="leave out args",
        )
    if found is None and callable(obj):
        torch = sys.modules.get("torch")
        call = "from_torch_xla" if torch and isinstance(obj, torch.nn.Module) else "from_jax"
        raise ConversionError(
            f"a {type(obj).__name__} is Python code, and no XLA program yet",
            fix=f"trace it with hlo2graph.{call}(it, *args)"
            + (", or wrap it in tf.function and pass args=" if call == "from_jax" else ""),
        )
    return found


def _content(obj: Any, packages: set[str]) -> Module | bytes | str | None:
    if packages & {"equinox", "flax"}:
        from hlo2graph.readers.forms.live import wrappers

        return wrappers.read(obj)
    if not packages & {"jax", "jaxlib"}:
        return None
    if hasattr(obj, "as_serialized_hlo_module_proto"):  # an XlaComputation or an HloModule
        return bytes(obj.as_serialized_hlo_module_proto())
    from hlo2graph.readers.forms.live import jax

    return jax.read(obj)


def from_jax(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Module:
    """Trace a JAX function, or a Flax NNX, Equinox or Keras model, whose weights are then bound.

    Each array of the arguments is an input, named by its pytree path, and so is each Python number
    that the function does not need in order to trace. An argument may be a `jax.ShapeDtypeStruct`,
    with the dimensions of `jax.export.symbolic_shape` where they are to stay dynamic. Arrays that
    the function closes over become constants.
    """
    from hlo2graph.readers.forms.live import jax_tracing

    module = jax_tracing.trace(fn, args, kwargs)
    limits.check_module(module)
    return module


def from_torch_xla(model: Any, /, *args: Any) -> Module:
    """Trace a `torch.nn.Module` with PyTorch/XLA, and leave it as it was.

    Its parameters and buffers are bound under their state-dict names, and the tensors among `args`
    are the inputs.
    """
    from hlo2graph.readers.forms.live import torch_xla

    return torch_xla.trace(model, args)
