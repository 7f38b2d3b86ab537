"""Compares hlo2graph's ONNX files with those of torch.onnx.export and jax2onnx.

    python -m benchmarks.compare [MODEL ...] [--chart docs/images/benchmark.png]

It prints a table, then each target with its measured ratio, and exits with 1 if one is missed.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import processes, report
from benchmarks.exporters import OURS, PEERS
from benchmarks.models import NAMES

_CONVERSIONS = 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=60, help="to time each model for")
    parser.add_argument("--chart", type=Path, help="draw the results into this image")
    parser.add_argument("--json", type=Path, help="write the results into this file")
    parser.add_argument("--keep", type=Path, help="keep sources and peers' exports here, to reuse")
    args = parser.parse_args()
    if unknown := set(args.models) - set(NAMES):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")

    results = {}
    for name in args.models or NAMES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (args.keep or Path(scratch)).resolve() / name
            folder.mkdir(parents=True, exist_ok=True)
            results[name] = measure(name, folder, args.peers, args.seconds)
        report.print_model(name, results[name])
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    if args.chart:
        from benchmarks import chart

        chart.draw(results, args.chart)
    report.print_speeds(results)
    return 0 if report.print_targets([*report.targets_of(results)]) else 1


def measure(name: str, folder: Path, peers: list[str], seconds: float) -> dict[str, Any]:
    source = folder / "source.pb"
    if not (folder / "sample.npz").exists():
        _run("exporters", name, "source", folder)
    rows = {who: convert(source, folder / f"{who}.onnx", *flags) for who, flags in OURS.items()}
    rows |= {peer: export(name, peer, folder) for peer in peers}
    written = [who for who, row in rows.items() if "failure" not in row]
    for who, row in json.loads(_run("runtimes", "latencies", folder, seconds, *written)).items():
        rows[who] = rows.get(who, {}) | row
    processes.hlo2graph("convert", source, "-o", folder / "opset-17.onnx", "--opset", 17)
    agreement = json.loads(_run("runtimes", "agreement", folder, "hlo2graph", "opset-17"))
    return {"rows": rows, "source_bytes": source.stat().st_size, "agreement": agreement}


def convert(source: Path, output: Path, *flags: str) -> dict[str, Any]:
    """The whole command, from the start of Python to its exit."""
    runs = []
    for _ in range(_CONVERSIONS):
        output.unlink(missing_ok=True)
        runs.append(processes.hlo2graph("convert", source, "-o", output, *flags))
    seconds = statistics.median(run.seconds for run in runs)
    return {"seconds": seconds, "peak_bytes": max(run.peak_bytes for run in runs)}


def export(name: str, peer: str, folder: Path) -> dict[str, Any]:
    record = folder / f"{peer}.json"
    if not record.exists():
        run = processes.python("-m", "benchmarks.exporters", name, peer, folder)
        row: dict[str, Any] = {"failure": f"does not export: {run.error}"}
        if not run.error:
            row = {"seconds": float(run.output.split()[-1]), "peak_bytes": run.peak_bytes}
        record.write_text(json.dumps(row))
    return dict(json.loads(record.read_text()))


def _run(module: str, *arguments: object) -> str:
    run = processes.python("-m", f"benchmarks.{module}", *arguments)
    if run.error:
        raise SystemExit(f"{module} {arguments[0]} failed: {run.error}")
    return run.output.splitlines()[-1] if run.output else ""


if __name__ == "__main__":
    raise SystemExit(main())
