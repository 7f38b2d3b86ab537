"""Runs a PyTorch module. Loading its folder runs the `model.py` in it."""

from __future__ import annotations

import inspect
import re
import types
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hlo2graph.backends.runner import Arrays, Runner, declared
from hlo2graph.hlo import Shape, dtypes

_PORT = re.compile(r"(\w+): (\w+)\[([^]]*)\]")  # in the docstring of `forward`


def load(model: Any) -> Runner:
    if isinstance(model, Path):
        model = _import(model.absolute() / "model.py").load()

    def run(inputs: Arrays) -> Arrays:
        with torch.no_grad():
            outputs = model(*map(_to_torch, inputs))
        outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs or []
        return [_from_torch(y) for y in outputs]

    names = list(inspect.signature(model.forward).parameters)
    ports = _PORT.findall(model.forward.__doc__ or "")
    if [name for name, _, _ in ports[: len(names)]] != names:  # someone has edited it
        return Runner("PyTorch", names, None, [], run)
    shapes = [_shape(dtype, dims) for _, dtype, dims in ports[: len(names)]]
    return Runner("PyTorch", names, shapes, [], run)


def _shape(dtype: str, dims: str) -> Shape:
    sizes = [int(dim) if dim.isdecimal() else None for dim in dims.split(", ") if dim]
    return declared(np.dtype(dtype), sizes)


def _import(path: Path) -> Any:
    """The import system would leave a `__pycache__` in the folder, and might read a stale one."""
    module = types.ModuleType("converted_model")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _to_torch(array: np.ndarray) -> Any:
    if array.dtype == dtypes.BF16:  # by its bits: torch's own cast sets the sign of a NaN
        return _to_torch(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.array(array, dtypes.at_boundary(array.dtype), order="C"))


def _from_torch(tensor: Any) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.float().numpy(force=True), dtypes.BF16)
    return np.asarray(tensor.numpy(force=True))
