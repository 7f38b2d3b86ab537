"""The PyTorch backend: a readable model.py and its weights. Only the live module needs torch."""

from __future__ import annotations

import shutil
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hlo2graph.backends.legalize import widen
from hlo2graph.backends.target import Target, Written
from hlo2graph.backends.torch import layers
from hlo2graph.backends.torch.flat import holding_modules
from hlo2graph.backends.torch.kernels import KERNELS, MORE_LAYERS, special
from hlo2graph.backends.torch.layers import rows
from hlo2graph.backends.torch.source import CONSTANTS_FILE, WEIGHTS_FILE, Folder, count_operations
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
        keeps_constants=not options.layers,
        # A slice that moves up into the last block makes that block unlike the others.
        skips=["early slices"] * options.layers,
        tuning=rows.PASSES * options.layers,
        before=[partial(widen, halves=halves, round_halves=False)],
        kernels={**KERNELS, **MORE_LAYERS} if options.layers else KERNELS,
        special=[partial(special, has_layers=options.layers)],
        write=partial(_write, layers.tree_of_modules if options.layers else holding_modules),
    )


def _write(form: Callable[[Graph], Folder], graph: Graph, output: Path | None) -> Written:
    folder = form(graph)
    if output is None:
        return Written(_live(folder))
    output.mkdir()
    (output / "model.py").write_text(folder.source, "utf-8", newline="\n")
    _save(folder.weights, output / WEIGHTS_FILE, graph.notes)
    if folder.constants:
        _save(folder.constants, output / CONSTANTS_FILE, {})
    return Written(nodes=count_operations(folder.source))


def _save(arrays: dict[str, np.ndarray], path: Path, notes: dict[str, str]) -> None:
    import safetensors.numpy

    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    try:
        safetensors.numpy.save_file(contiguous, path, notes or None)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error
    shutil.copymode(path.with_name("model.py"), path)  # safetensors makes it private


def _live(folder: Folder) -> Any:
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
    exec(compile(folder.source, "<model.py by hlo2graph>", "exec", dont_inherit=True), vars(module))
    vars(module)["read_constants"] = lambda: {k: tensor(x) for k, x in folder.constants.items()}
    model = module.Model()
    for name, weight in model.state_dict().items():
        weight.copy_(tensor(folder.weights[name]))
    return model.eval()
