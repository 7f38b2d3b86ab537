"""Writes one model in one way, in a process of its own: `python -m benchmarks.exporters`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import models

OURS = {  # and the command's flags
    "hlo2graph": (),
    "hlo2graph-opset-23": ("--opset", "23"),
    "hlo2graph-onnxruntime": ("--runtime", "onnxruntime"),
}
# Each peer with its defaults, then the other settings that can make its file or its call faster.
PEERS: dict[str, dict[str, Any]] = {
    "torch": {},
    "jax2onnx": {},
    "torch-opset-23": {"opset_version": 23},
    "torch-legacy": {"dynamo": False},
}


def write_source(name: str, folder: Path) -> None:
    """The HloModuleProto with the weights in it, an input, and XLA's output for that."""
    import jax

    x = models.example_input(name)
    lowered = jax.jit(models.jax_function(name)).lower(x)
    (folder / "source.pb").write_bytes(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
    np.savez(folder / "sample.npz", x=x, y=lowered.compile()(x))


def export_call(name: str, peer: str, path: Path) -> Callable[[], object]:
    """The peer's call alone: its imports, and the loading of the model, are done before."""
    x = models.example_input(name)
    if peer == "jax2onnx":
        import jax
        from jax2onnx import to_onnx

        function, spec = models.jax_function(name), jax.ShapeDtypeStruct(x.shape, x.dtype)
        return lambda: to_onnx(function, [spec], return_mode="file", output_path=str(path))
    import torch

    module, inputs = models.torch_module(name), (torch.from_numpy(x),)
    return lambda: torch.onnx.export(module, inputs, str(path), **PEERS[peer])


def main(name: str, who: str, folder: str) -> None:
    if who == "source":
        write_source(name, Path(folder))
        return
    call = export_call(name, who, Path(folder, f"{who}.onnx"))
    start = time.perf_counter()
    call()
    print(f"\n{time.perf_counter() - start}")


if __name__ == "__main__":
    main(*sys.argv[1:])
