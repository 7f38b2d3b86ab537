"""HLO to the graph. Importing a file of rules registers them."""

# ruff: noqa: F401
from hlo2graph.lowering import linalg
from hlo2graph.lowering.custom_calls import builtin, gamma, resize, vendors
from hlo2graph.lowering.driver import lower, obstacles
from hlo2graph.lowering.obstacle import Obstacle
from hlo2graph.lowering.ops import (
    batch_norm,
    bits,
    bounded,
    collectives,
    control_flow,
    convolution,
    dot,
    elementwise,
    fft,
    gather,
    quantized,
    ragged,
    random,
    reduce,
    scatter,
    shape,
    sort,
    window,
)

__all__ = ["Obstacle", "lower", "obstacles"]
