"""Arrays on their way in and out: read from files, and checked against a signature."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hlo2graph.backends.runner import Arrays, to_pairs
from hlo2graph.errors import ConversionError
from hlo2graph.files import is_path
from hlo2graph.hlo import Shape, dtypes
from hlo2graph.hlo.dtypes import DType
from hlo2graph.names import listing
from hlo2graph.readers.binding import trees
from hlo2graph.readers.forms.live import models


class Port(Protocol):
    """An input or an output, of a module or of a converted model."""

    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> Shape: ...


def gather(names: Sequence[str], given: Any) -> list[Any]:
    """The user's inputs in order: from files, one array, a mapping by name, or a call's arguments.

    An argument may be a pytree or a model, as for `from_jax`.
    """
    if isinstance(given, list | tuple) and len(given) == 1 and is_path(given[0]):
        given = given[0]
    if is_path(given):
        given = read(Path(given))
    if isinstance(given, Mapping):
        is_exact = all(name in given for name in names) or any(type(key) is int for key in given)
        return (None if is_exact else _by_paths(names, [given])) or _in_order(names, given)
    is_call = isinstance(given, list | tuple) and not hasattr(given, "_fields")
    arguments = [_only_array(Path(x)) if _is_file(x) else x for x in given] if is_call else [given]
    found = _by_paths(names, arguments)
    if found is None and len(arguments) != len(names):  # the inputs may have been renamed
        found = [x for argument in arguments for _, x in sorted(trees.leaves(argument), key=_steps)]
    return arguments if found is None else found


def _by_paths(names: Sequence[str], arguments: Sequence[Any]) -> list[Any] | None:
    """The leaves whose paths end the inputs' names. The others are static, or bound as weights."""
    paths = [trees.parts(name) for name in names]
    for lists, numbers in ((True, True), (False, True), (False, False)):
        values: list[Any] = []
        for argument in arguments:
            left = {
                trees.parts(path[1:]): x
                for path, x in trees.leaves(argument, (0,), lists=lists)
                if models.is_array(x) or (numbers and trees.is_numbers(x))
            }
            while len(values) < len(names):
                path = paths[len(values)]
                endings = (path[start:] for start in range(len(path) + 1))
                if (ending := next((x for x in endings if x in left), None)) is None:
                    break
                values.append(left.pop(ending))
            if () in left:  # an array for which there is no input
                break
        else:
            if len(values) == len(names):
                return values
    return None


def _steps(leaf: tuple[trees.Path, Any]) -> list[str]:
    return [str(step).zfill(20) if isinstance(step, int) else step for step in leaf[0]]


def conform(ports: Sequence[Port], values: Sequence[Any]) -> Arrays:
    """Check values against a signature, and give each its input's type."""
    if len(values) != len(ports):
        listed = listing(f"{port.name} {port.shape}" for port in ports)
        raise ConversionError(
            f"got {len(values)} inputs for a program that takes {len(ports)}",
            fix=f"give these, by name or in order: {listed}" if ports else "give no inputs",
        )
    sizes: dict[str, int] = {}
    return [_conform(port, value, sizes) for port, value in zip(ports, values, strict=True)]


def widened(array: np.ndarray) -> np.ndarray:
    """The array in a type that NumPy files can hold, and that holds each of its values."""
    return array.astype(dtypes.at_boundary(array.dtype), copy=False)


def save(path: Path, named: Mapping[str, np.ndarray]) -> None:
    """Write an `.npz` file. `np.savez` would take some names for its own arguments."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in named.items():
            entry = zipfile.ZipInfo(f"{file_key(name)}.npy")  # with a fixed date
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, widened(array), allow_pickle=False)


def file_key(name: str) -> str:
    """A name as a key of an `.npz` file, where it must not read as a path."""
    return name.replace("/", "_").replace("\\", "_").replace("\0", "_")


def _conform(port: Port, value: Any, sizes: dict[str, int]) -> np.ndarray:
    array, shape = _as_array(port, value), port.shape
    if dtypes.is_complex(shape.dtype) and array.dtype.kind == "f" and array.ndim == shape.rank + 1:
        array = from_pairs(array) if array.shape[-1] == 2 else array
    if array.dtype.kind == "c" and shape.dims[array.ndim :] == (2,):
        array = to_pairs(array)
    fits = array.ndim == shape.rank
    for dim, size in zip(shape.dims, array.shape, strict=False):
        if isinstance(dim, int):
            fits &= dim == size
            continue
        fits &= dim.bound is None or size <= dim.bound
        if dim.name and sizes.setdefault(dim.name, size) != size:
            raise ConversionError(
                f"input {port.name!r} has {dim} = {size}, an earlier one {sizes[dim.name]}",
                fix="give a dimension the same size in every input",
            )
    if not fits:
        pairs = enumerate(zip(shape.dims, array.shape, strict=False))
        differ = [axis for axis, (dim, size) in pairs if isinstance(dim, int) and dim != size]
        fix = "give an array of that shape"
        if len(differ) == 1 and array.ndim == shape.rank:
            fix += f", or free that axis: convert with --dim {port.name}:{differ[0]}=batch"
        raise ConversionError(
            f"input {port.name!r} has the shape {list(array.shape)}, and must be {shape}",
            fix=fix,
        )
    return _cast(port, array, shape.dtype)


def from_pairs(array: np.ndarray) -> np.ndarray:
    """Complex numbers from a trailing axis of real and imaginary parts."""
    pairs = np.ascontiguousarray(array, np.promote_types(array.dtype, np.float32))
    return pairs.view(f"c{2 * pairs.itemsize}").reshape(array.shape[:-1])


def _as_array(port: Port, value: Any) -> np.ndarray:
    try:
        array = trees.to_numpy(value)
        array = array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array
        if dtypes.is_saved_form(array.dtype, port.shape.dtype):
            return array.view(port.shape.dtype)
        dtypes.name(array.dtype)
    except (KeyError, RuntimeError, TypeError, ValueError):
        raise ConversionError(
            f"input {port.name!r} is not an array of numbers", fix=f"give a {port.shape} array"
        ) from None
    return array


def _cast(port: Port, array: np.ndarray, dtype: DType) -> np.ndarray:
    """Floats may round. Anything else must keep its values."""
    if array.dtype == dtype:
        return array
    if dtypes.is_complex(dtype) or not dtypes.is_complex(array.dtype):
        with np.errstate(all="ignore"):
            cast = widened(array).astype(dtype)
        rounds = dtypes.is_float(dtype) or dtypes.is_complex(dtype)
        if rounds or np.array_equal(widened(cast), widened(array)):
            return cast
    raise ConversionError(
        f"input {port.name!r} holds {array.dtype} values that {port.shape} cannot hold",
        fix=f"give a {port.shape} array",
    )


def _in_order(names: Sequence[str], named: Mapping[Any, Any]) -> list[Any]:
    count = range(len(names))
    choices: list[list[Any]] = [list(names), list(map(file_key, names))]
    # TensorFlow and Python allow fewer characters in a name than the source does.
    spelled = {_letters(str(key)): key for key in named}
    if len(spelled) == len(named) and len(set(map(_letters, names))) == len(names):
        choices.append([spelled.get(_letters(name)) for name in names])
    if f"in{len(names)}" not in named:  # a record, which holds out0, out1, ... too
        choices.append([f"in{i}" for i in count])
    if len(named) == len(names):
        choices += [list(count), [f"arr_{i}" for i in count], list(named)[: len(named) == 1]]
    for keys in choices:
        if len(keys) == len(names) and all(key in named for key in keys):
            return [named[key] for key in keys]
    raise ConversionError(
        f"the given inputs are named {listing(map(repr, named)) if named else 'nothing'}",
        fix=f"name them {listing(map(repr, names))}, or give them in order with no names",
    )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _is_file(value: object) -> bool:
    """Among a call's arguments, a plain word is a static one."""
    is_word = isinstance(value, str) and value.isidentifier() and not Path(value).is_file()
    return is_path(value) and not is_word


def _only_array(path: Path) -> np.ndarray:
    if isinstance(array := read(path), np.ndarray):
        return array
    raise ConversionError(
        f"{path} is one of several input files, and is not an .npy file",
        fix="give one .npz file, or an .npy file for each input",
    )


def read(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        reason = error.strerror or str(error)
    except Exception:  # each layer (zip, zlib, the header's parser) has errors of its own
        reason = "it is not a whole .npz or .npy file of plain arrays"
    raise ConversionError(
        f"cannot read arrays from {path}: {reason}", fix="save them with np.savez or np.save"
    )
