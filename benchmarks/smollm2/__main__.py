"""Times SmolLM2's prompt and its decoding in onnxruntime, beside torch.onnx.export's file.

It prints a table, then each target with its measured ratio, and exits with 1 if one is missed.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import processes, runtimes
from benchmarks.report import print_header, print_row, print_targets

_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILES = ("hlo2graph", "onnxruntime", "torch")
_LIMITS = {("step", "onnxruntime"): 0.87}
_SESSIONS = 3  # of each file; each holds 0.7 GB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=15, help="to time each phase for")
    parser.add_argument("--threads", type=int, default=0, help="by default, one for each core")
    parser.add_argument("--keep", type=Path, help="keep the files here, and reuse those that are")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        export(folder)
        times = measure(folder, args.seconds, args.threads)

    print_header("phase", *(f"{who}, ms" for who in _FILES))
    for phase, own in times.items():
        print_row(phase, *(f"{own[who] * 1e3:.1f}" for who in _FILES))
    targets = [
        (f"{phase}: {who} / torch", own[who] / own["torch"], _LIMITS.get((phase, who), 1.05))
        for phase, own in times.items()
        for who in _FILES[:2]
    ]
    return 0 if print_targets(targets) else 1


def export(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ways = {
        "onnxruntime": ("in_jax", folder),
        "torch": ("in_torch", _REPOSITORY, folder / "torch.onnx"),
    }
    for who, (module, *arguments) in ways.items():
        if (folder / f"{who}.onnx").exists():
            continue
        if error := processes.python("-m", f"benchmarks.smollm2.{module}", *arguments).error:
            raise SystemExit(f"{module} failed: {error}")


def measure(folder: Path, seconds: float, threads: int) -> dict[str, dict[str, float]]:
    """The whole prompt, and its last token after the others. Both must give XLA's logits."""
    sample = dict(np.load(folder / "sample.npz"))
    tokens, expected = sample.pop("tokens"), sample.pop("y")
    phases = {
        "prompt": [tokens, *(x[:, :, :0] for x in sample.values())],
        "step": [tokens[:, -1:], *(x[:, :, :-1].copy() for x in sample.values())],
    }
    paths = {who: folder / f"{who}.onnx" for who in _FILES}
    loaded = runtimes.sessions(paths, _SESSIONS, threads)
    times = {}
    for phase, inputs in phases.items():
        calls = {key: runtimes.call_of(session, inputs) for key, session in loaded.items()}
        for who in _FILES:
            if not (error := runtimes.error(calls[who, 0], expected)) <= runtimes.TOLERANCE:
                raise SystemExit(f"{phase}: the file of {who} differs from XLA by {error:.1e}")
        times[phase] = runtimes.medians(calls, seconds, rounds=3)
    return times


if __name__ == "__main__":
    raise SystemExit(main())
