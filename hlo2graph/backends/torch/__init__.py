"""The PyTorch backend: a readable model.py and its weights. Only the live module needs torch."""

from __future__ import annotations

import shutil
import types
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hlo2graph.backends.legalize import widen
from hlo2graph.backends.target import Target, Written
from hlo2graph.backends.torch.kernels import KERNELS, special
from hlo2graph.backends.torch.source import WEIGHTS_FILE, count_operations, model_source
from hlo2graph.backends.torch.weights import Weights
from hlo2graph.errors import missing_extra
from hlo2graph.graph import Graph
from hlo2graph.hlo.dtypes import BF16, F16
from hlo2graph.options import Options


def target(graph: Graph, options: Options) -> Target:
    # torch rounds halves after each op, as the source does, so only "float32" has work to do.
    halves = (F16, BF16) * (options.precision == "float32")
    return Target(
        name="PyTorch",
        keeps_weights=True,
        before=[partial(widen, halves=halves, round_halves=False)],
        kernels=KERNELS,
        special=[special],
        write=_write,
    )


def _write(graph: Graph, output: Path | None) -> Written:
    weights = Weights(graph)
    source = model_source(graph, weights)
    if output is None:
        return Written(_live(source, weights.arrays()))
    _save(output, source, weights.arrays())
    return Written(nodes=count_operations(source))


def _save(folder: Path, source: str, arrays: dict[str, np.ndarray]) -> None:
    import safetensors.numpy

    folder.mkdir()
    (folder / "model.py").write_text(source, "utf-8", newline="\n")
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    try:
        safetensors.numpy.save_file(contiguous, folder / WEIGHTS_FILE)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error
    shutil.copymode(folder / "model.py", folder / WEIGHTS_FILE)  # safetensors makes it private


def _live(source: str, arrays: dict[str, np.ndarray]) -> Any:
    try:
        import torch
    except ImportError as error:
        raise missing_extra("torch", "a live PyTorch module") from error

    def tensor(array: np.ndarray) -> Any:
        copy = np.array(array, order="C")
        if array.dtype == BF16:
            return torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(copy)

    module = types.ModuleType("converted_model")
    exec(compile(source, "<model.py by hlo2graph>", "exec", dont_inherit=True), vars(module))
    model = module.Model()
    for name, weight in model.state_dict().items():
        weight.copy_(tensor(arrays[name]))
    return model.eval()
