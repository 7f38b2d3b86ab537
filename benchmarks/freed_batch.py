"""Frees the batch of pretrained models that were traced for one row, and times them at eight.

`python -m benchmarks.freed_batch FOLDER` compares each with its export for a symbolic batch.
It keeps the models in the folder, so a second run only times them.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from pathlib import Path

import numpy as np

from benchmarks import runtimes
from benchmarks.report import print_header, print_row
from benchmarks.timing import interleaved

_BATCH, _MOST = 8, 1.05
_WAYS = "freed", "symbolic"
_SESSIONS = 2  # of each model: where a session's weights lie in memory changes its speed


def convert(name: str, folder: Path) -> None:
    import jax

    import hlo2graph
    from examples import pretrained

    forward, x = jax.jit(pretrained.jax_function(name)), pretrained.example_input(name, _BATCH)
    folder.mkdir(parents=True, exist_ok=True)
    proto = forward.lower(x[:1]).compiler_ir("hlo").as_serialized_hlo_module_proto()
    hlo2graph.convert(proto, folder / "freed.onnx", dims={"x:0": "batch"})
    del proto
    shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *x.shape[1:]), x.dtype)
    hlo2graph.convert(jax.export.export(forward)(shape), folder / "symbolic.onnx")
    np.savez(folder / "sample.npz", x=x, y=forward(x))


def measure(name: str, folder: Path, rounds: int) -> bool:
    x, expected = (np.load(folder / "sample.npz")[key] for key in "xy")
    paths = {way: folder / f"{way}.onnx" for way in _WAYS}
    calls = {(w, i): runtimes.in_onnxruntime(paths[w], x) for i in range(_SESSIONS) for w in _WAYS}
    error = np.abs(calls["freed", 0]() - expected).max() / np.abs(expected).max()
    times = interleaved(calls, rounds=rounds)
    freed, symbolic = (statistics.mean(times[way, i] for i in range(_SESSIONS)) for way in _WAYS)
    nodes = [runtimes.described(path)["nodes"] for path in paths.values()]
    print_row(name, f"{error:.1e}", *nodes, f"{freed / symbolic:.2f}")
    return bool(error <= runtimes.TOLERANCE and freed <= _MOST * symbolic)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["resnet-50", "bert-base"])
    parser.add_argument("--rounds", type=int, default=10, help="with 0, only convert")
    args = parser.parse_args()
    for name in args.models:
        if not (args.folder / name / "sample.npz").exists():
            convert(name, args.folder / name)
    if not args.rounds:
        return 0
    print_header(
        "model", "error against XLA", "nodes, freed", "nodes, symbolic", "time, freed over symbolic"
    )
    held = [measure(name, args.folder / name, args.rounds) for name in args.models]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
