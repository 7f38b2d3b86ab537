"""Checks and times the ONNX files of one model, in a process of its own. It prints JSON."""

from __future__ import annotations

import functools
import json
import os
import random
import statistics
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from benchmarks.timing import interleaved
from hlo2graph.backends.onnx.model import count_nodes

TOLERANCE = 1e-4  # of the largest value
_SESSIONS = 5
_BALLAST_BYTES = 2 << 30
Call = Callable[[], Any]
Turn = tuple[str, int]  # a model, and which of its sessions
Inputs = np.ndarray | list[np.ndarray]


def session(model: Path | bytes, threads: int = 0) -> Any:
    """On so many threads, or on one for each core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or os.cpu_count() or 1
    options.log_severity_level = 3
    # Otherwise one session's idle threads would spin through the next one's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def in_onnxruntime(model: Path | bytes, x: Inputs, threads: int = 0) -> Call:
    return call_of(session(model, threads), x)


def call_of(loaded: Any, x: Inputs) -> Call:
    names = [value.name for value in loaded.get_inputs()]
    feeds = dict(zip(names, x if isinstance(x, list) else [x], strict=True))
    return lambda: loaded.run(None, feeds)[0]


def in_openvino(path: Path, x: np.ndarray) -> Call:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report the import
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda: compiled([x])[0]


def in_xla(path: Path, x: np.ndarray) -> Call:
    import jax
    from jax.extend.backend import get_backend
    from jaxlib import _jax

    client = get_backend("cpu")
    program = _jax.mlir.hlo_to_stablehlo(path.read_bytes())
    executable = client.compile_and_load(program, client.devices()[:1], _jax.CompileOptions())
    argument = jax.device_put(x)
    return lambda: executable.execute([argument])[0].block_until_ready()


def error(call: Call, expected: np.ndarray) -> float:
    """The largest difference from XLA's output, as a share of its largest value."""
    difference = np.asarray(call(), np.float64) - expected
    return float(np.abs(difference).max() / np.abs(expected).max())


@functools.cache
def _ballast() -> bytes:
    """Takes up the free pages that Linux hands out first, which lie scattered."""
    return b"1" * _BALLAST_BYTES


def sessions(models: Mapping[str, Path | bytes], count: int, threads: int) -> dict[Turn, Any]:
    """So many of each model.

    Whatever the file, the first sessions that a process loads can stay a fifth slower than later
    ones. So a ballast goes first, and the models take turns to load, each time in another order.
    """
    _ballast()
    shuffled = random.Random(0).sample
    turns = [(name, i) for i in range(count) for name in shuffled(list(models), len(models))]
    return {(name, turn): session(models[name], threads) for name, turn in turns}


def medians(calls: Mapping[Turn, Call], seconds: float, rounds: int = 10) -> dict[str, float]:
    times = interleaved(calls, rounds=rounds, seconds=seconds)
    return {
        name: statistics.median(time for (who, _), time in times.items() if who == name)
        for name, _ in calls
    }


def timed(
    models: Mapping[str, Path | bytes], x: Inputs, seconds: float, threads: int = 0, **others: Call
) -> dict[str, float]:
    """Each model's latency, as the median of several sessions, interleaved with the other calls."""
    calls = {key: call_of(one, x) for key, one in sessions(models, _SESSIONS, threads).items()}
    found = medians(calls | {(name, 0): call for name, call in others.items()}, seconds)
    return {name: found[name] for name in (*models, *others)}


def latencies(folder: Path, seconds: float, names: list[str]) -> dict[str, dict[str, Any]]:
    _ballast()
    x, expected = (np.load(folder / "sample.npz")[key] for key in "xy")
    paths = {name: folder / f"{name}.onnx" for name in names}
    results = {name: described(path) | checked(path, x, expected) for name, path in paths.items()}
    right = {name: path for name, path in paths.items() if "failure" not in results[name]}
    for name, latency in timed(right, x, seconds, xla=in_xla(folder / "source.pb", x)).items():
        results.setdefault(name, {})["latency"] = latency
    return results


def described(path: Path) -> dict[str, Any]:
    model = onnx.load(path, load_external_data=False)
    return {
        "nodes": sum(map(count_nodes, [model.graph, *model.functions])),
        "bytes": sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")),
    }


def checked(
    path: Path, x: Inputs, expected: np.ndarray, limit: float = TOLERANCE
) -> dict[str, Any]:
    try:
        found = error(in_onnxruntime(path, x), expected)
    except Exception as failure:  # onnxruntime's errors share no base but this one
        return {"failure": f"does not run: {str(failure).splitlines()[0][-200:]}"}
    return {"error": found} if found <= limit else {"failure": f"differs from XLA by {found:.1e}"}


def agreement(folder: Path, names: list[str]) -> dict[str, float]:
    x, expected = (np.load(folder / "sample.npz")[key] for key in "xy")
    runtimes = {"onnxruntime": in_onnxruntime, "OpenVINO": in_openvino}
    return {
        f"{name} in {runtime}": error(load(folder / f"{name}.onnx", x), expected)
        for name in names
        for runtime, load in runtimes.items()
    }


if __name__ == "__main__":
    _, task, place, *rest = sys.argv
    if task == "latencies":
        print(json.dumps(latencies(Path(place), float(rest[0]), rest[1:])))
    else:
        print(json.dumps(agreement(Path(place), rest)))
