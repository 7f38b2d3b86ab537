"""Converts the example's SmolLM2, and records XLA's logits for a prompt."""

from __future__ import annotations

import sys
from pathlib import Path

import jax
import numpy as np

import hlo2graph
from examples.llama import Llama

_PROMPT = 128


def main(folder: Path) -> None:
    model = Llama()
    module = model.load()
    hlo2graph.convert(module, folder / "hlo2graph.onnx")
    hlo2graph.convert(module, folder / "onnxruntime.onnx", runtime="onnxruntime")
    if not (folder / "sample.npz").exists():
        tokens = np.random.default_rng(0).integers(1000, 30000, (1, _PROMPT), np.int32)
        logits, *present = jax.jit(model.step)(model.weights, tokens, model.empty_past())
        np.savez(folder / "sample.npz", *present, tokens=tokens, y=logits)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
