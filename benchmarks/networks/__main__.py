"""Times today's networks in onnxruntime, beside the files of torch.onnx.export and jax2onnx.

    python -m benchmarks.networks [NETWORK ...] [--keep FOLDER]

It prints a table, then each target with its measured ratio, and exits with 1 if one is missed.
"""

from __future__ import annotations

import argparse
import math
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import hlo2graph
from benchmarks import processes, runtimes
from benchmarks.networks.exporters import NETWORKS, WAYS
from benchmarks.report import print_header, print_row, print_targets

OURS: dict[str, dict[str, Any]] = {"hlo2graph": {}, "onnxruntime": {"runtime": "onnxruntime"}}
_PEERS = ("torch", "jax2onnx")
Times = dict[str, dict[str, float]]  # for each network, of each file that is right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"of {', '.join(NETWORKS)}")
    parser.add_argument("--seconds", type=float, default=3, help="to time each family for")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="keep sources and peers' exports here, to reuse")
    args = parser.parse_args()
    if unknown := set(args.networks) - set(NETWORKS):
        parser.error(f"no such network: {', '.join(sorted(unknown))}")
    asked = {*args.networks, *(NETWORKS[name].plain for name in args.networks)}
    names = [name for name in NETWORKS if name in asked or not asked]

    times: Times = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = (args.keep or Path(scratch)).resolve()
        export(root, names)
        for head in (name for name in names if not NETWORKS[name].plain):
            family = [head, *(name for name in names if NETWORKS[name].plain == head)]
            times |= measure(root, family, args.seconds, args.threads)
    print_times(times)
    return 0 if print_targets([*targets(times)]) else 1


def export(root: Path, names: list[str]) -> None:
    for way in WAYS:
        if missing := [name for name in names if not (root / name / f"{way}.txt").exists()]:
            run = processes.python("-m", "benchmarks.networks.exporters", way, root, *missing)
            if run.error:
                raise SystemExit(f"exporting by {way} failed: {run.error}")
    for name in names:
        for who, options in OURS.items():
            hlo2graph.convert(root / name / "source.mlir", root / name / f"{who}.onnx", **options)


def measure(root: Path, family: list[str], seconds: float, threads: int) -> Times:
    """The forms of one network take the same inputs, and are timed against each other."""
    right = {}
    for name in family:
        sample = dict(np.load(root / name / "sample.npz"))
        expected, inputs = sample.pop("y"), list(sample.values())
        for who in (*OURS, *_PEERS):
            if (path := root / name / f"{who}.onnx").exists():
                found = runtimes.checked(path, inputs, expected, NETWORKS[name].tolerance)
                if "failure" in found:
                    print(f"{name}: the file of {who} {found['failure']}")
                else:
                    right[f"{name}/{who}"] = path
    times: Times = {name: {} for name in family}
    for key, time in runtimes.timed(right, inputs, seconds, threads).items():
        name, who = key.split("/")
        times[name][who] = time
    return times


def ratio(times: Times, name: str, who: str) -> float:
    """Over torch's export, or over our own file of the plain form. A failure counts as endless."""
    plain = NETWORKS[name].plain
    rival = times[plain].get(who) if plain else times[name].get("torch")
    return times[name].get(who, math.inf) / rival if rival else math.inf


def print_times(times: Times) -> None:
    tuned = "`--runtime onnxruntime`"
    print_header("network", "against", "ratio", f"with {tuned}", "ours, ms", "torch", "jax2onnx")
    for name, own in times.items():
        ratios = (f"{ratio(times, name, who):.2f}" for who in OURS)
        cells = (f"{own[who] * 1e3:.2f}" if who in own else "-" for who in ("hlo2graph", *_PEERS))
        print_row(name, NETWORKS[name].plain or "torch", *ratios, *cells)


def targets(times: Times) -> Iterator[tuple[str, float, float]]:
    ratios = {name: ratio(times, name, "hlo2graph") for name in times}
    for name, found in ratios.items():
        yield f"{name} / {NETWORKS[name].plain or 'torch'}", found, 1.05
    raced = [found for name, found in ratios.items() if not NETWORKS[name].plain]
    yield "geometric mean, against torch", statistics.geometric_mean(raced), 0.95


if __name__ == "__main__":
    raise SystemExit(main())
