"""Shows that time and memory grow linearly with the program: `python -m benchmarks.scaling`.

Arguments pick among the kinds of program: chain, carried and joined.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from benchmarks import processes
from benchmarks.report import MB, print_header, print_row

# What grows in each kind of program, and its sizes. The first shows what starting up costs.
_KINDS = {
    "chain": ("instructions", (20, 10_000, 100_000)),
    "carried": ("values that a loop carries", (2, 500, 5_000)),
    "joined": ("dynamic inputs of a concatenation", (2, 1_000, 10_000)),
}
_LIMIT = 12
_ROUNDS = 3


def is_linear(kind: str) -> bool:
    title, sizes = _KINDS[kind]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(size)) for size in sizes]
        for size, folder in zip(sizes, folders, strict=True):
            folder.mkdir()
            if error := processes.python("-m", "benchmarks.generated", kind, size, folder).error:
                raise SystemExit(error)
        sources = [next(folder.iterdir()) for folder in folders]
        rounds = [
            [processes.hlo2graph("convert", x, "-o", x.with_suffix(".onnx")) for x in sources]
            for _ in range(_ROUNDS)
        ]
    best = [min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True)]
    print_header(title, "conversion, s", "peak memory, MB")
    for size, run in zip(sizes, best, strict=True):
        print_row(f"{size:,}", f"{run.seconds:.2f}", f"{run.peak_bytes / MB:.0f}")
    times, peaks = [run.seconds for run in best], [run.peak_bytes for run in best]
    whole = [large / small for _, small, large in (times, peaks)]
    net = [(large - start) / (small - start) for start, small, large in (times, peaks)]
    print_row("the last / the one before", *(f"{ratio:.1f}" for ratio in whole))
    print_row("the same, less start-up", *(f"{ratio:.1f}" for ratio in net))
    return max(whole) <= _LIMIT


if __name__ == "__main__":
    verdicts = [is_linear(kind) for kind in sys.argv[1:] or _KINDS]
    raise SystemExit(not all(verdicts))
