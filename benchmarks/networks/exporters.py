"""Writes networks in one way, in a process of its own, since jax2onnx patches JAX."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np

from benchmarks.networks import images, language, recurrent
from benchmarks.networks.network import Network

NETWORKS = language.NETWORKS | recurrent.NETWORKS | images.NETWORKS


def source(network: Network, folder: Path) -> None:
    """The program with the weights in it, the inputs, and XLA's first output for them."""
    weights, inputs = network.arrays()
    function = jax.jit(partial(network.in_jax, weights))
    (folder / "source.mlir").write_bytes(
        jax.export.export(function)(*inputs).mlir_module_serialized
    )
    np.savez(folder / "sample.npz", *inputs, y=jax.tree.leaves(function(*inputs))[0])


def by_torch(network: Network, folder: Path) -> None:
    import torch

    weights, inputs = network.arrays()
    if network.in_torch:
        module = network.in_torch(weights).eval()
        torch.onnx.export(module, tuple(map(torch.from_numpy, inputs)), folder / "torch.onnx")


def by_jax2onnx(network: Network, folder: Path) -> None:
    from jax2onnx import to_onnx

    weights, inputs = network.arrays()
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    path = str(folder / "jax2onnx.onnx")
    to_onnx(lambda *xs: network.in_jax(weights, *xs), specs, return_mode="file", output_path=path)


WAYS = {"source": source, "torch": by_torch, "jax2onnx": by_jax2onnx}


def main(way: str, root: str, *names: str) -> None:
    """Each try leaves a note, so that it is not made again. A peer's note may hold its error."""
    for name in names:
        (folder := Path(root, name)).mkdir(parents=True, exist_ok=True)
        error = ""
        try:
            WAYS[way](NETWORKS[name], folder)
        except Exception as failure:  # the peers' errors share no other base
            if way == "source":
                raise
            error = f"{type(failure).__name__}: {failure}"
        (folder / f"{way}.txt").write_text(error)


if __name__ == "__main__":
    main(*sys.argv[1:])
