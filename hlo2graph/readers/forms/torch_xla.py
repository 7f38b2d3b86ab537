"""The folder that PyTorch/XLA's `save_as_stablehlo` writes. Reading it needs no torch."""

from __future__ import annotations

import contextlib
import json
import tokenize
import warnings
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.hlo import Input, Module, Shape, Symbol, dtypes
from hlo2graph.readers.forms import containers, stablehlo

_MAPPED_FROM = 2**22  # bytes; each mapped file keeps a descriptor open
_DTYPES = {str(dtype): dtype for dtype in dtypes.BY_NAME.values()}  # torch has NumPy's names


def read(folder: Path) -> Module:
    text = containers.member(folder, "functions", "forward.meta").read_bytes()
    module = stablehlo.read(containers.member(folder, "functions", "forward.bytecode").read_bytes())
    try:
        module = _bind(module, json.loads(text), folder)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ConversionError(
            f"{folder}: functions/forward.meta is damaged, or does not describe its program "
            f"({type(error).__name__}: {error})",
            fix="save the program again with torch_xla.stablehlo.save_as_stablehlo",
        ) from None
    return replace(module, form="PyTorch/XLA saved folder", producer="PyTorch/XLA")


def _bind(module: Module, meta: dict[str, Any], folder: Path) -> Module:
    arguments: dict[int, Input] = {}
    weights: dict[int, tuple[str, np.ndarray]] = {}
    constants, unsaved = set(), []
    saved = any((folder / "data").glob("*"))
    locations = zip(module.inputs, meta["input_locations"], strict=True)
    for leaf, (port, location) in enumerate(locations):
        match location:
            case {"type_": "input_arg", "position": int(position)} if position not in arguments:
                arguments[position] = port
            case {"type_": "parameter", "name": str(name)} if saved:
                weights[leaf] = name, _array(containers.member(folder, "data", name))
            case {"type_": "parameter", "name": str(name)}:
                unsaved.append(replace(port, name=name))
            case {"type_": "constant", "position": int(position)}:
                value = _array(containers.member(folder, "constants", str(position)))
                weights[leaf] = f"constant_{position}", value
                constants.add(leaf)
            case _:
                raise ValueError(f"argument {leaf} has the location {location!r:.200}")
    for location, signature in meta.get("unused_inputs") or ():
        if signature["dtype"] in _DTYPES and location["position"] not in arguments:
            arguments[location["position"]] = Input("", _shape(signature), None)
    if unsaved:
        warnings.warn(
            f"{folder} was saved without its weights, so {len(unsaved)} of them are inputs; "
            "bind them with --weights",
            ConversionWarning,
            stacklevel=2,
        )
    keys = dict(enumerate(_keys(meta.get("input_pytree_spec"), skip=2)))
    inputs = [replace(arguments[i], name=keys.get(i) or f"arg{i}") for i in sorted(arguments)]
    names = _keys(meta.get("output_pytree_spec"))
    names = names if len(names) == len(module.outputs) else []
    module = containers.with_signature(module, inputs + unsaved, weights, names)
    containers.make_constant(module, constants)
    used = dict(entry for leaf, entry in weights.items() if leaf not in constants)
    return replace(module, state_dict=_unused(folder, used) | used)


def _unused(folder: Path, used: Container[str]) -> dict[str, np.ndarray]:
    """The rest of the model's `state_dict`. The program needs none of it, so none is an error."""
    found = {}
    for name in sorted(path.name for path in (folder / "data").glob("*")):
        if name not in used:
            with contextlib.suppress(ConversionError):
                found[name] = _array(containers.member(folder, "data", name))
    return found


def _shape(signature: dict[str, Any]) -> Shape:
    dynamic = signature.get("dynamic_dims") or ()
    dims = (Symbol() if i in dynamic else int(size) for i, size in enumerate(signature["shape"]))
    return Shape(_DTYPES[signature["dtype"]], tuple(dims))


def _array(path: Path) -> np.ndarray:
    try:
        if path.stat().st_size >= _MAPPED_FROM:
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (MemoryError, OSError, OverflowError, ValueError, tokenize.TokenError) as error:
        raise ConversionError(
            f"{path} is not a plain NumPy array: {error}", fix="save the program again"
        ) from None


def _keys(spec: str | None, skip: int = 0) -> list[str]:
    """For each leaf of a pytree, its path if that holds a key of a dict, and "" otherwise."""
    paths = _paths(json.loads(spec)[1]) if spec else ()
    return [
        ".".join(map(str, path[skip:]))
        if any(isinstance(step, str) for step in path[skip:])
        else ""
        for path in paths
    ]


def _paths(node: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    if node["type"] is None:
        yield ()
    children, context = node["children_spec"], node["context"]
    keys = json.loads(context) if isinstance(context, str) and context.startswith("[") else ()
    for index, child in enumerate(children):
        key = keys[index] if len(keys) == len(children) else index
        yield from ((key, *path) for path in _paths(child))
