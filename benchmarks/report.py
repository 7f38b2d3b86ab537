"""The comparison's tables, in Markdown, and the targets that its ratios must meet."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.exporters import PEERS
from benchmarks.models import PRETRAINED

MB = 1e6
DEFAULT_PEERS = ("torch", "jax2onnx")
_RACES = [
    ("hlo2graph", DEFAULT_PEERS),
    ("hlo2graph", tuple(PEERS)),
    ("hlo2graph-onnxruntime", DEFAULT_PEERS),
    ("hlo2graph-opset-23", ("torch-opset-23",)),
]
# The heading, the key, its unit and its decimals.
_COLUMNS = [
    ("nodes", "nodes", 1, 0),
    ("file, MB", "bytes", MB, 1),
    ("latency, ms", "latency", 1e-3, 1),
    ("conversion, s", "seconds", 1, 1),
    ("peak memory, MB", "peak_bytes", MB, 0),
]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_model(name: str, result: dict[str, Any]) -> None:
    print_header(name, *(heading for heading, *_ in _COLUMNS))
    for who, row in result["rows"].items():
        cells = [f"{row[k] / unit:.{n}f}" if k in row else "" for _, k, unit, n in _COLUMNS]
        if "failure" in row:
            cells[2] = f"FAILS: {row['failure']}"
        print_row(who, *cells)


def print_speeds(results: dict[str, Any]) -> None:
    print_header("latency of", "over the fastest of", *results, "geometric mean")
    for who, peers in _RACES:
        speeds = [_speed(result["rows"], who, peers) for result in results.values()]
        if all(speeds):
            cells = (f"{speed:.2f}" for speed in (*speeds, statistics.geometric_mean(speeds)))
            print_row(who, ", ".join(peers), *cells)


def _speed(rows: dict[str, Any], who: str, peers: Sequence[str]) -> float:
    """The latency over that of the fastest peer that ran, or 0 if there is nothing to compare."""
    times = [rows[peer]["latency"] for peer in peers if "latency" in rows.get(peer, {})]
    return float(rows[who].get("latency", 0) / min(times)) if times else 0


def print_targets(targets: Sequence[tuple[str, float, float]]) -> bool:
    """Whether all are met. Each has a name, its measure, and its limit."""
    print_header("target", "measured", "limit", "met")
    for what, measured, limit in targets:
        print_row(what, f"{measured:.3g}", limit, "yes" if measured <= limit else "NO")
    return all(measured <= limit for _, measured, limit in targets)


def targets_of(results: dict[str, Any]) -> Iterator[tuple[str, float, float]]:
    speeds = []
    for name, result in results.items():
        ours, rows = result["rows"]["hlo2graph"], result["rows"]
        if "failure" in ours:
            yield f"{name}: hlo2graph's file {ours['failure']}", 1, 0
            continue
        peers = {who: row for who, row in rows.items() if who in PEERS and "failure" not in row}
        if speed := _speed(rows, "hlo2graph", DEFAULT_PEERS):
            speeds.append(speed)
            yield f"{name}: latency / the faster default peer's", speed, 1.05
        for where, error in result["agreement"].items():
            yield f"{name}: error of {where}", error, 1e-4
        if name not in PRETRAINED:
            continue
        if "torch" in peers:
            yield f"{name}: nodes / torch's", ours["nodes"] / peers["torch"]["nodes"], 1.1
            yield f"{name}: file size / torch's", ours["bytes"] / peers["torch"]["bytes"], 1.02
        if calls := [peers[who]["seconds"] for who in DEFAULT_PEERS if who in peers]:
            yield (
                f"{name}: conversion / the faster default export",
                ours["seconds"] / min(calls),
                0.5,
            )
        allowed = 2.5 * result["source_bytes"] + 300 * MB
        yield f"{name}: peak memory / (2.5 x source + 300 MB)", ours["peak_bytes"] / allowed, 1
    if speeds:
        yield "latency, geometric mean", statistics.geometric_mean(speeds), 1
