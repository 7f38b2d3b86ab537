"""The optimizer: passes that make the graph smaller and faster. They may change rounding only.

The early passes bring each idiom to one spelling, so that each later pattern has one form to match.
"""

from __future__ import annotations

from collections.abc import Collection

from hlo2graph.graph import Graph
from hlo2graph.optimize import (
    activations,
    algebra,
    attention,
    broadcasts,
    carried_indices,
    constants,
    convolutions,
    error_function,
    finishing,
    loop_bodies,
    loops,
    lstm,
    normalization,
    one_row,
    products,
    ranges,
    reshapes,
    resize,
    scans,
    softmax,
    splits,
    transposes,
    weights,
    windows,
)
from hlo2graph.optimize.layout import channels_first, channels_last
from hlo2graph.optimize.rules import Pass, Rules, Settings, sweep

__all__ = ["PASSES", "Pass", "Settings", "channels_first", "channels_last", "optimize"]

_SHAPES = Rules(reshapes.merging, broadcasts.rules)
_FOLDING = Rules(constants.rules, _SHAPES)
_SIMPLE = Rules(_FOLDING, algebra.rules, ranges.rules, products.outer)
_LOOPS = ("While", "For")
_MOVES = ("Transpose", "Reshape")
_CURVES = ("Exp", "Tanh", "Erf", "Erfc", "Sigmoid")
_IMAGES = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
_WEIGHTED = (*_IMAGES, "MatMul")

PASSES: list[Pass] = [
    # One spelling.
    sweep("broadcasts", _SHAPES, algebra.rules, loops.invariants),
    Pass("loop bodies", loop_bodies.tidy, _LOOPS),
    sweep("trip counts", _SHAPES, algebra.rules, ranges.rules, loops.counting, needs=_LOOPS),
    Pass("equal weights", weights.share),
    sweep("folding", _SIMPLE, attention.spelling),
    sweep("resizes", _SHAPES, resize.rules, needs=["Gather", "MatMul", "Expand"]),
    sweep("reshapes", _SIMPLE, products.rules, reshapes.sinking, normalization.spelling),
    # Operators. A rule trusts the counts of uses, so it runs after the rules that it builds on.
    sweep("clips and erf", activations.clips, error_function.rules),
    sweep("activations", _FOLDING, activations.rules, softmax.rules, needs=_CURVES),
    sweep("layer norms", _FOLDING, algebra.rules, normalization.layers, needs=["ReduceMean"]),
    Pass("early slices", windows.slice_early, ["Slice"]),
    sweep("attention", _SIMPLE, attention.rules, needs=["Softmax", "Slice"]),
    sweep("transposes", _FOLDING, transposes.rules, reshapes.sinking, needs=_MOVES),
    sweep("scaled weights", _FOLDING, convolutions.rules, products.scaling, needs=_WEIGHTED),
    sweep("batch norms", _FOLDING, normalization.batches, needs=["Sub", *_IMAGES]),
    # Scans.
    sweep("scan outputs", _SHAPES, scans.outputs, needs=["For"]),
    sweep("carried indices", _SHAPES, ranges.rules, carried_indices.rules, needs=["For"]),
    Pass("scan bodies", loop_bodies.tidy, _LOOPS),
    sweep("LSTM", _SHAPES, lstm.rules, needs=["For"]),
    sweep("scan inputs", _SHAPES, scans.inputs, needs=["For"]),
    # The last touches.
    sweep("finishing", constants.rules, products.last, finishing.rules),
    Pass("splits", splits.merge, ["Slice"]),
    Pass("one-row products", one_row.unpack, _LOOPS),
]


def optimize(
    graph: Graph,
    *,
    strict: bool = False,
    keep_weights: bool = False,
    round_halves: bool = True,
    lacking: Collection[str] = (),
    for_onnxruntime: bool = False,
) -> Graph:
    """`Settings` says what each option means."""
    settings = Settings(strict, keep_weights, round_halves, lacking, for_onnxruntime)
    for run in PASSES:
        graph = run(graph, settings)
    return graph
