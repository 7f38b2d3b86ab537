"""Arrays as people hold them: in nested containers and models, and of any framework."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import dtypes
from hlo2graph.readers.forms.live import models
from hlo2graph.readers.input import limits

Path = tuple[int | str, ...]

_PART = re.compile(r"[^\[\]'\"./]+")


def parts(path: str | Path) -> tuple[str, ...]:
    """The steps of `params['a'][0].b`, `a.0.b` or `a/0/b`."""
    return tuple(_PART.findall(path if isinstance(path, str) else spelled(path)))


def spelled(path: Path) -> str:
    return ".".join(str(step).removeprefix(".") for step in path)


def leaves(tree: Any, path: Path = (), *, lists: bool = True) -> Iterator[tuple[Path, Any]]:
    """Each leaf with its path. With `lists`, nested lists of numbers are one leaf, as an array."""
    limits.check_tuple_depth(len(path))
    if tree is None:
        return
    if (lists and path and is_numbers(tree)) or (children := _children(tree)) is None:
        yield path, tree
        return
    for key, child in children:
        yield from leaves(child, (*path, key), lists=lists)


def _children(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    if models.is_instance(tree, "flax.nnx", "Variable"):
        return [("value", tree.get_value())]
    if models.is_instance(tree, "torch.nn", "Module"):
        return tree.state_dict().items()
    if models.is_model(tree):
        return models.split(tree).arrays.items()
    if isinstance(tree, Mapping):
        return tree.items()
    if hasattr(tree, "_asdict"):
        return tree._asdict().items()
    if isinstance(tree, list | tuple):
        return enumerate(tree)
    if (jax := sys.modules.get("jax")) and not hasattr(tree, "__array__"):  # a pytree of its own
        found = jax.tree_util.tree_leaves_with_path(tree)
        if found and found[0][0]:
            return ((jax.tree_util.keystr(path), leaf) for path, leaf in found)
    return None


def is_numbers(value: Any) -> bool:
    """Whether this is a Python number or nested lists of them, which have no dtype yet."""
    for _ in range(limits.RANK):
        if not isinstance(value, list | tuple) or not value:
            break
        value = value[0]
    return isinstance(value, Number) and not isinstance(value, np.generic)


def to_numpy(value: Any) -> np.ndarray:
    """The value of a ref, the words of a typed key, or a tensor in a type that NumPy lacks too."""
    if models.is_instance(value, "torch", "Tensor"):
        tensor = value.detach().cpu()
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        if dtypes.at_boundary(dtype) == dtype:
            return tensor.numpy(force=True)
        whole = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")
        return tensor.view(whole).numpy().view(dtype)
    if models.is_instance(value, "jax", "Ref"):
        value = value[...]
    if models.is_instance(value, "jax", "Array"):
        jax = sys.modules["jax"]
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
    return np.asarray(value)


def as_array(value: Any, key: str) -> np.ndarray:
    try:
        return to_numpy(value)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ConversionError(f"the weight {key!r} is not an array: {error}") from None
