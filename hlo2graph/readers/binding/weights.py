"""`weights=`: values for some of a module's inputs, matched by name or position, and checked."""

from __future__ import annotations

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.files import is_path
from hlo2graph.hlo import Input, Module, Weight, dtypes, roles
from hlo2graph.hlo.shape import agree
from hlo2graph.names import listing
from hlo2graph.readers.binding import checkpoints, trees
from hlo2graph.readers.binding.dims import with_sizes
from hlo2graph.readers.binding.index import Index
from hlo2graph.readers.binding.trees import as_array
from hlo2graph.readers.forms import containers
from hlo2graph.readers.forms.live import models

Given = list[tuple[trees.Path, Any]]


def bind(module: Module, weights: Any) -> Module:
    """Turn inputs into weights. A weight that is bound already may be given a new value."""
    index, built_in = Index(module), containers.made_constant(module)
    values: dict[Input, np.ndarray] = {}
    keys: dict[Input, str] = {}
    sizes: dict[str, int] = {}
    unused = []
    for path, value in (item for each in _sources(weights) for item in _given(each, index)):
        key = trees.spelled(path)
        if (port := index.find(path)) is None:
            unused.append(repr(key))
            continue
        if port.leaf in built_in:
            raise ConversionError(
                f"the weight {key!r} is for {port.name}, which is a constant of the program",
                fix="leave it out",
            )
        array = _typed(value, key, port)
        _check_shape(array, key, port, sizes)
        if port in keys and (key != keys[port] or array.tobytes() != values[port].tobytes()):
            raise ConversionError(
                f"the weights {keys[port]!r} and {key!r} are both for the input {port.name}",
                fix="leave one of them out",
            )
        keys[port], values[port] = key, array
    if unused:
        problem = f"the program has no input for the weights {listing(unused)}"
        left = listing(port.name for port in module.inputs if port not in values)
        if not values:
            fix = f"name each after an input, or by its position from 0; the inputs are: {left}"
            raise ConversionError(problem, fix)
        warnings.warn(f"{problem}; the inputs left are: {left}", ConversionWarning, stacklevel=2)
    return with_values(module, values)


def with_values(module: Module, values: Mapping[Input, np.ndarray]) -> Module:
    """The module in which these inputs, or these weights, have these values of their own types."""
    sizes: dict[str, int] = {}
    by_leaf = {weight.leaf: weight for weight in module.weights}
    for port, value in values.items():
        _check_shape(value, port.name, port, sizes)
        if port.leaf is not None:
            by_leaf[port.leaf] = Weight(port.name, value, port.leaf)
    inputs = [port for port in module.inputs if port not in values]
    weights = [by_leaf[leaf] for leaf in sorted(by_leaf)]
    return with_sizes(replace(module, inputs=inputs, weights=weights), sizes)


def warn_of_partial_trees(before: Module, after: Module) -> None:
    """Half of a model that stays among the inputs is more often a slip than a wish."""
    left = {port.name for port in after.inputs}
    arguments: dict[str, list[str]] = defaultdict(list)
    for port in before.inputs:
        if name := roles.argument(port.name):
            arguments[name].append(port.name)
    for name, ports in arguments.items():
        if 0 < len(unbound := [x for x in ports if x in left]) < len(ports):
            warnings.warn(
                f"only {len(ports) - len(unbound)} of the {len(ports)} arrays of {name} are bound;"
                f" these are still inputs: {listing(unbound)}",
                ConversionWarning,
                stacklevel=2,
            )


def _sources(weights: Any) -> list[Any]:
    several = isinstance(weights, list | tuple) and all(map(is_path, weights))
    return list(weights) if several else [weights]


def _given(source: Any, index: Index) -> Given:
    """The arrays of one source, under the names that suit the program best."""
    readings = [
        list(trees.leaves(tree))
        for tree in (checkpoints.read(Path(source)) if is_path(source) else [source])
    ]
    if any(not path for given in readings for path, _ in given):
        raise ConversionError(
            f"cannot take weights from a {type(readings[0][0][1]).__name__}",
            fix="pass a file, a model, a mapping from names to arrays, or a list",
        )

    def known(given: Given) -> int:
        return sum(index.knows(trees.parts(path)) for path, _ in given)

    if not known(given := max(readings, key=known)):
        given = next(filter(None, (_subtree(each, index) for each in readings)), given)
    if models.is_instance(source, "equinox", "Module") and not known(given):
        given = [((place,), x) for place, (_, x) in enumerate(given)]  # filter_jit drops the names
    _refuse_two_readings(index.inputs, [(trees.spelled(path), x) for path, x in given])
    return given


def _subtree(given: Given, index: Index) -> Given:
    """A checkpoint may hold the model under a name, such as `params`, beside other state.

    An optimizer's moments repeat the model's paths, but they lie deeper.
    """
    paths = [trees.parts(path) for path, _ in given]
    counts = Counter(
        path[:depth]
        for path in paths
        for depth in range(1, len(path))
        if index.knows(path[depth:], endings=False)
    )
    best = max(((count, -len(start)) for start, count in counts.items()), default=None)
    starts = [start for start, count in counts.items() if (count, -len(start)) == best]
    if len(starts) > 1:
        raise ConversionError(
            f"the weights hold the model more than once: under {listing(map('.'.join, starts))}",
            fix="load them in Python, and pass the one that you mean as weights=",
        )
    return [
        (path[len(start) :] if path[: len(start)] == start else path, value)
        for start in starts
        for path, (_, value) in zip(paths, given, strict=True)
    ]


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
    untyped = trees.is_numbers(value)
    untyped &= array.dtype.kind in "biuf" + "c" * dtypes.is_complex(wanted)
    if untyped or array.dtype == plain or _may_fit(array.dtype, wanted):
        with np.errstate(all="ignore"):
            cast = array.astype(wanted)
        may_round = untyped and (dtypes.is_float(wanted) or dtypes.is_complex(wanted))
        if may_round or np.array_equal(cast.astype(plain), array, equal_nan=True):
            return cast
    raise ConversionError(
        f"the weight {key!r} has dtype {array.dtype}, and the input {port.name} is {port.shape}",
        fix=f"cast it to {wanted} first",
    )


def _may_fit(found: np.dtype, wanted: np.dtype) -> bool:
    """A narrower float, or any integer for another. Integers for floats may lack their scale."""
    if found not in dtypes.BY_NAME.values():
        return False
    floats = dtypes.is_float(found) and dtypes.is_float(wanted) and found.itemsize < wanted.itemsize
    return floats or (dtypes.is_integer(found) and dtypes.is_integer(wanted))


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
