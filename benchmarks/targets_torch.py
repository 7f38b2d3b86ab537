"""Pretrained models in PyTorch: their error against XLA, and their speed beside transformers.

    python benchmarks/targets_torch.py

Each is converted three times: with the weights closed over, which lets the optimizer fold them;
with the weights bound by name, which keeps them as they are for fine-tuning; and so again as a
tree of layers. It exits with 1 if an error passes 1e-4 of the largest output, or a model takes over
1.15 times as long as that of transformers.
"""

from __future__ import annotations

import argparse
import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import jax
import numpy as np
import pretrained
import steps
import torch
from timing import interleaved

import hlo2graph
from hlo2graph.parity import runners

NATIVE = "transformers"
SLOWEST = 1.15


def measure(name: str, folder: Path, rounds: int) -> bool:
    print(f"\n{name}")
    source, x = pretrained.torch_model(name), pretrained.example_input(name)
    model, params = pretrained.flax_model(name, source)
    output = pretrained.MODELS[name].output

    def forward(params: Any, x: Any) -> Any:
        return getattr(model(x, params=params), output)

    expected = np.asarray(jax.jit(forward)(params, x))
    program = steps.save_hlo(functools.partial(forward, params), x, folder)
    hlo2graph.convert(program, folder / "folded", to="torch")
    program = hlo2graph.load(hlo2graph.from_jax(forward, params, x), weights={"params": params})
    hlo2graph.convert(program, folder / "named", to="torch")
    hlo2graph.convert(program, folder / "layers", to="torch", layers=True)

    runs = {kind: runners.load(folder / kind) for kind in ("folded", "named", "layers")}
    verdicts = [steps.is_close(run([x])[0], expected, kind) for kind, run in runs.items()]
    contenders = {kind: functools.partial(run, [x]) for kind, run in runs.items()}
    with torch.no_grad():
        native = functools.partial(source, torch.from_numpy(x))
        seconds = interleaved(contenders | {NATIVE: native}, rounds=rounds)
    for kind, taken in seconds.items():
        print(f"{kind:14}{taken * 1000:8.1f} ms{taken / seconds[NATIVE]:6.2f} x {NATIVE}")
    return all(verdicts) and max(seconds.values()) <= SLOWEST * seconds[NATIVE]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=pretrained.MODELS, default=pretrained.MODELS)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--keep", type=Path, help="write the models here, to read them afterwards")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        results = [measure(name, folder / name, args.rounds) for name in args.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
