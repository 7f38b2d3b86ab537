"""Times these programs in onnxruntime and on XLA, on one core: `python -m benchmarks.numerical`.

Each file is first checked against XLA. With `--folder` the files are kept and used again.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnxruntime

import hlo2graph
from benchmarks.numerical.programs import PROGRAMS
from benchmarks.report import print_header, print_row
from benchmarks.runtimes import TOLERANCE, in_onnxruntime
from benchmarks.timing import interleaved

_OURS: dict[str, dict[str, Any]] = {
    "hlo2graph": {},
    "--runtime onnxruntime": {"runtime": "onnxruntime"},
    "--no-optimize": {"optimize": False},
}
_WRITERS = [*_OURS, "jax2onnx"]


def write(who: str, function: Callable[..., Any], inputs: list[np.ndarray], path: Path) -> None:
    if who in _OURS:
        hlo2graph.convert(jax.jit(function).lower(*inputs), path, **_OURS[who])
        return
    from jax2onnx import to_onnx

    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    try:
        to_onnx(function, specs, return_mode="file", output_path=str(path))
    except Exception:  # it has no one class for what it cannot convert
        path.write_bytes(b"")


def files(name: str, folder: Path) -> Iterator[tuple[str, Path]]:
    for who in _WRITERS:
        path = folder / f"{name} {who}.onnx"
        if not path.exists():
            write(who, *PROGRAMS[name](), path)
        yield who, path


def failure(path: Path, inputs: list[np.ndarray], expected: np.ndarray) -> str:
    if not path.stat().st_size:
        return "no export"
    try:
        y = in_onnxruntime(path, inputs, threads=1)()
    except Exception:  # onnxruntime's errors share no base class
        return "does not run"
    limit = TOLERANCE * np.abs(expected).max() * (expected.dtype.kind == "f")
    return "" if y.shape == expected.shape and np.abs(y - expected).max() <= limit else "differs"


def kernels(path: Path, inputs: list[np.ndarray]) -> int:
    """How many one call runs, by onnxruntime's profiler."""
    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/profile"
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(path, options)
        session.run(None, {x.name: y for x, y in zip(session.get_inputs(), inputs, strict=True)})
        events = json.loads(Path(session.end_profiling()).read_text())
    return sum(event["name"].endswith("_kernel_time") for event in events)


def measure(name: str, paths: dict[str, Path]) -> dict[str, float]:
    """Prints a row, and gives each right file's time over XLA's."""
    function, inputs = PROGRAMS[name]()
    compiled, arrays = jax.jit(function).lower(*inputs).compile(), jax.device_put(inputs)
    expected = np.asarray(compiled(*arrays))
    failures = {who: failure(path, inputs, expected) for who, path in paths.items()}
    calls = {who: in_onnxruntime(paths[who], inputs, 1) for who in paths if not failures[who]}
    times = interleaved({"XLA": lambda: compiled(*arrays).block_until_ready(), **calls}, rounds=15)
    ratios = {who: times[who] / times["XLA"] for who in calls}
    cells = [failures[who] or f"{ratios[who]:.1f}" for who in paths]
    print_row(
        name, f"{1000 * times['XLA']:.2f}", f"{kernels(paths['hlo2graph'], inputs):,}", *cells
    )
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=f"of {', '.join(PROGRAMS)}")
    parser.add_argument("--folder", type=Path, help="where to keep the files")
    parser.add_argument("--write-only", action="store_true", help="time nothing")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # before XLA sizes its pool of threads
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"there is no program {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        written = {name: dict(files(name, folder)) for name in options.names or PROGRAMS}
        if options.write_only:
            return 0
        print_header("program", "XLA, ms", "our kernels", *_WRITERS)
        rows = [measure(name, paths) for name, paths in written.items()]
    whole = [who for who in _WRITERS if all(who in row for row in rows)]
    means = {who: statistics.geometric_mean(row[who] for row in rows) for who in whole}
    print_row(
        "geometric mean", "", "", *(f"{means[w]:.1f}" if w in means else "" for w in _WRITERS)
    )
    return int(not set(_OURS) <= set(whole))


if __name__ == "__main__":
    raise SystemExit(main())
