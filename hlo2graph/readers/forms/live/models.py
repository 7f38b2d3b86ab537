"""Models that hold their own weights: Flax NNX, Equinox and Keras, and any pytree that is callable.

A library's object exists only once the user has imported it, so nothing here imports one.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.names import listing


@dataclass(frozen=True)
class Parts:
    """A model taken apart. `holding` lends a copy that has other values in place of its arrays."""

    arrays: dict[str, Any]  # by path, such as `.layers[0].weight`
    holding: Callable[[Sequence[Any]], contextlib.AbstractContextManager[Any]]


def is_instance(value: Any, library: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def is_model(value: Any) -> bool:
    classes = [("keras", "Layer"), ("flax.nnx", "Module"), ("flax.nnx", "Pytree")]
    return any(is_instance(value, *each) for each in [*classes, ("equinox", "Module")])


def is_array(value: Any) -> bool:
    """Whether this is an array or stands for one, as a ref or a `ShapeDtypeStruct` does."""
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)


def split(model: Any) -> Parts:
    if is_instance(model, "keras", "Layer"):
        return _keras(model)
    if is_model(model) and not is_instance(model, "equinox", "Module"):
        return _nnx(model)
    return _pytree(model)


def _pytree(model: Any) -> Parts:
    """As Equinox has it: the arrays are traced, and all other leaves are static."""
    import jax

    leaves, structure = jax.tree.flatten_with_path(model)

    def holding(values: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        left = iter(values)
        filled = [next(left) if is_array(x) else x for _, x in leaves]
        return contextlib.nullcontext(structure.unflatten(filled))

    return Parts({jax.tree_util.keystr(path): x for path, x in leaves if is_array(x)}, holding)


def _nnx(model: Any) -> Parts:
    """Unlike flattening it as a pytree, `split` keeps a shared variable as one."""
    import jax
    from flax import nnx

    graph, state = nnx.split(model)
    leaves, structure = jax.tree.flatten_with_path(state)

    def spelled(path: Sequence[Any]) -> str:
        steps = [getattr(step, "key", step) for step in path]
        return "".join(
            f".{x}" if isinstance(x, str) else f"[{x}]" if isinstance(x, int) else str(x)
            for x in steps
        )

    @contextlib.contextmanager
    def holding(values: Sequence[Any]) -> Iterator[Any]:
        copy = nnx.merge(graph, structure.unflatten(values))
        yield copy
        # A transform such as `nnx.scan` writes the parameters back, though it has not changed them.
        after = jax.tree.leaves_with_path(nnx.state(copy, nnx.Not(nnx.Param)))
        given = set(map(id, values))
        _warn_of([spelled(path) for path, x in after if id(x) not in given], "call its .eval()")

    return Parts({spelled(path): x for path, x in leaves}, holding)


def _keras(model: Any) -> Parts:
    import keras

    if (backend := keras.backend.backend()) != "jax":
        raise ConversionError(
            f"this Keras model runs on {backend}, not on JAX",
            fix="set KERAS_BACKEND=jax before Keras is imported, or convert the folder that "
            "model.export(folder) writes",
        )
    if not model.built:
        raise ConversionError(
            f"the Keras model {model.name!r} has no weights yet", fix="build it, or call it once"
        )
    variables = model.variables
    arrays: dict[str, Any] = {}
    for variable in variables:  # Keras lets two have one path
        path = f".{variable.path}"
        arrays[f"{path}_{len(arrays)}" if path in arrays else path] = variable.value

    @contextlib.contextmanager
    def holding(values: Sequence[Any]) -> Iterator[Any]:
        with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
            before = list(map(scope.get_current_value, variables))
            yield model
        pairs = zip(variables, before, strict=True)
        changed = [v.path for v, old in pairs if scope.get_current_value(v) is not old]
        _warn_of(changed, "leave out training=True")

    return Parts(arrays, holding)


def _warn_of(changed: list[str], remedy: str) -> None:
    if changed:
        names = listing((path.removeprefix(".").removesuffix(".value") for path in changed), 4)
        warnings.warn(
            f"the call writes to the model's {names}, and the converted model keeps no state: "
            f"for inference {remedy}, or else return the new values",
            ConversionWarning,
            stacklevel=2,
        )
