"""`weights=`: values for some of a module's inputs, matched by name or position, and checked."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.hlo import Input, Module, Shape, Weight, dtypes
from hlo2graph.hlo.shape import agree
from hlo2graph.names import listing
from hlo2graph.readers.binding.dims import with_sizes
from hlo2graph.readers.binding.tensor_files import read_arrays
from hlo2graph.readers.forms import containers
from hlo2graph.readers.input import limits

_PART = re.compile(r"[^\[\]'\"./]+")  # of `params['a'][0].b`, `a.0.b` or `a/0/b`
_POSITION = re.compile(r"(?:arr_)?([0-9]{1,9})")  # numpy.savez names unnamed arrays so


def bind(module: Module, weights: Any) -> Module:
    """Turn inputs into weights. A weight that is bound already may be given a new value."""
    if isinstance(weights, str | os.PathLike):
        weights = read_arrays(Path(weights))
    bound = [Input(w.name, Shape(w.value.dtype, w.value.shape), w.leaf) for w in module.weights]
    index, built_in = _Index(module.inputs, bound), containers.made_constant(module)
    values: dict[Input, np.ndarray] = {}
    keys: dict[Input, str] = {}
    sizes: dict[str, int] = {}
    unused = []
    given = list(_flatten(weights))
    _refuse_two_readings(module.inputs, given)
    for key, value in given:
        if (port := index.find(key)) is None:
            unused.append(repr(key))
            continue
        if port in keys:
            raise ConversionError(
                f"the weights {keys[port]!r} and {key!r} are both for the input {port.name}",
                fix="leave one of them out",
            )
        if port.leaf in built_in:
            raise ConversionError(
                f"the weight {key!r} is for {port.name}, which is a constant of the program",
                fix="leave it out",
            )
        keys[port], values[port] = key, _typed(value, key, port)
        _check_shape(values[port], key, port, sizes)
    if unused:
        problem = f"the program has no input for the weights {listing(unused)}"
        left = listing(port.name for port in module.inputs if port not in values)
        if not values:
            fix = f"name each after an input, or by its position from 0; the inputs are: {left}"
            raise ConversionError(problem, fix)
        warnings.warn(f"{problem}; the inputs left are: {left}", ConversionWarning, stacklevel=2)
    by_leaf = {weight.leaf: weight for weight in module.weights} | {
        port.leaf: Weight(port.name, value, port.leaf)
        for port, value in values.items()
        if port.leaf is not None
    }
    inputs = [port for port in module.inputs if port not in values]
    weights = [by_leaf[leaf] for leaf in sorted(by_leaf)]
    return with_sizes(replace(module, inputs=inputs, weights=weights), sizes)


def _refuse_two_readings(inputs: list[Input], given: list[tuple[str, Any]]) -> None:
    """A list is for the first inputs. In `f(x, params)`, the user may well mean `params`."""
    if [key.removeprefix("arr_") for key, _ in given] != list(map(str, range(len(given)))):
        return
    lists: dict[str, list[Input]] = defaultdict(list)
    for port in inputs:
        if element := re.fullmatch(r"(\w+)\[\d+]", port.name):
            lists[element[1]].append(port)
    if not lists or inputs[: len(given)] in lists.values():
        return
    shapes = [as_array(value, key).shape for key, value in given]
    for name, ports in lists.items():
        if len(ports) == len(given) and all(map(agree, shapes, (x.shape.dims for x in ports))):
            raise ConversionError(
                f"the weights have no names, and could be for the first inputs or for {name}",
                fix=f"name them after their inputs, such as {ports[0].name}",
            )


class _Index:
    """Finds an input by its name, by its position, or by the end of its pytree path."""

    def __init__(self, inputs: list[Input], bound: list[Input]) -> None:
        self.inputs = inputs
        self.by_name = {port.name: port for port in (*bound, *inputs)}
        self.by_ending: dict[tuple[str, ...], list[tuple[int, Input]]] = defaultdict(list)
        for port in self.by_name.values():
            parts = tuple(_PART.findall(port.name))
            for skipped in range(len(parts)):
                # The whole path is best, then the path within an argument, then any ending.
                self.by_ending[parts[skipped:]].append((min(skipped, 2), port))

    def find(self, key: str) -> Input | None:
        if key in self.by_name:
            return self.by_name[key]
        if position := _POSITION.fullmatch(key):
            if int(position[1]) >= len(self.inputs):
                raise ConversionError(
                    f"a weight is for position {position[1]}, and the program has"
                    f" {len(self.inputs)} inputs",
                    fix="count positions from 0",
                )
            return self.inputs[int(position[1])]
        matches = self.by_ending.get(tuple(_PART.findall(key)), [])
        best = min((rank for rank, _ in matches), default=0)
        found = [port for rank, port in matches if rank == best]
        if len(found) > 1:
            raise ConversionError(
                f"the weight {key!r} could be for any of {listing(port.name for port in found)}",
                fix="give it the input's whole name",
            )
        return found[0] if found else None


def _flatten(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    limits.check_tuple_depth(len(path))
    if tree is None:
        return
    children = _children(tree) if not path or not _is_numbers(tree) else None
    if children is not None:
        for key, child in children:
            yield from _flatten(child, (*path, str(key)))
    elif path:
        yield ".".join(path), tree
    else:
        raise ConversionError(
            f"cannot take weights from a {type(tree).__name__}",
            fix="pass a .safetensors or .npz file, a mapping from names to arrays, or a list",
        )


def _children(tree: Any) -> Iterator[tuple[Any, Any]] | None:
    if isinstance(tree, Mapping):
        return iter(tree.items())
    if hasattr(tree, "_asdict"):
        return iter(tree._asdict().items())
    if isinstance(tree, list | tuple):
        return enumerate(tree)
    if (jax := sys.modules.get("jax")) and not hasattr(tree, "__array__"):  # a pytree of its own
        leaves = jax.tree_util.tree_leaves_with_path(tree)
        if leaves and leaves[0][0]:
            return ((jax.tree_util.keystr(path), leaf) for path, leaf in leaves)
    return None


def _is_numbers(value: Any) -> bool:
    """Whether this is a Python number or nested lists of them, which have no dtype yet."""
    for _ in range(limits.RANK):
        if not isinstance(value, list | tuple) or not value:
            break
        value = value[0]
    return isinstance(value, Number) and not isinstance(value, np.generic)


def _typed(value: Any, key: str, port: Input) -> np.ndarray:
    wanted = port.shape.dtype
    array = as_array(value, key)
    if array.dtype == wanted:
        return array
    if array.dtype.newbyteorder() == wanted:
        return array.astype(wanted)
    if dtypes.is_saved_form(array.dtype, wanted):
        return array.view(wanted)
    plain = dtypes.at_boundary(wanted)
    untyped = _is_numbers(value) and array.dtype.kind in "biuf" + "c" * dtypes.is_complex(wanted)
    if untyped or array.dtype == plain:
        with np.errstate(all="ignore"):
            cast = array.astype(wanted)
        may_round = untyped and (dtypes.is_float(wanted) or dtypes.is_complex(wanted))
        if may_round or np.array_equal(cast.astype(plain), array, equal_nan=True):
            return cast
    raise ConversionError(
        f"the weight {key!r} has dtype {array.dtype}, and the input {port.name} is {port.shape}",
        fix=f"cast it to {wanted} first",
    )


def as_array(value: Any, key: str) -> np.ndarray:
    try:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            tensor = value.detach().cpu()
            dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
            if dtypes.at_boundary(dtype) == dtype:
                return tensor.numpy(force=True)
            return tensor.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype)
        return np.asarray(value)
    except (KeyError, TypeError, ValueError) as error:
        raise ConversionError(f"the weight {key!r} is not an array: {error}") from None


def _check_shape(array: np.ndarray, key: str, port: Input, sizes: dict[str, int]) -> None:
    """A weight also fixes the symbolic dimensions of its input, in `sizes`."""
    fits = array.ndim == port.shape.rank
    for size, dim in zip(array.shape, port.shape.dims, strict=False):
        if isinstance(dim, int):
            fits &= size == dim
        else:
            fits &= size <= (size if dim.bound is None else dim.bound)
            fits &= dim.name is None or sizes.setdefault(dim.name, size) == size
    if not fits:
        raise ConversionError(
            f"the weight {key!r} has shape {list(array.shape)}, and the input {port.name} is"
            f" {port.shape}",
            fix="check that the weights belong to this program, and have its layout",
        )
