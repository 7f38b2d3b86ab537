"""Today's onnxruntime on a CPU, with the spellings that it alone runs fastest."""

from __future__ import annotations

from hlo2graph.backends.onnx.runtimes.onnxruntime import faults, one_row
from hlo2graph.optimize import Pass

RUNTIME = faults.RUNTIME.plus(
    tuning=[Pass("one-row products", one_row.unpack, ("While", "For"))],
)
