"""The optimizer: passes that make the graph smaller and faster. They may change rounding only.

The early passes bring each idiom to one spelling, so that each later pattern has one form to match.
"""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph.graph import Graph
from hlo2graph.optimize.driver import Pass, Rules, Settings, sweep
from hlo2graph.optimize.fuse import (
    activations,
    attention,
    convolutions,
    error_function,
    lstm,
    norms,
    resize,
    softmax,
)
from hlo2graph.optimize.loops import carried_indices, carried_values, loop_bodies, scans
from hlo2graph.optimize.simplify import (
    algebra,
    broadcasts,
    constants,
    early_slices,
    equal_weights,
    products,
    ranges,
    reshapes,
    short_forms,
    splits,
    transposes,
)

__all__ = ["PASSES", "Pass", "Settings", "optimize"]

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
    sweep("broadcasts", _SHAPES, algebra.rules, carried_values.invariants),
    Pass("loop bodies", loop_bodies.tidy, _LOOPS),
    sweep(
        "trip counts", _SHAPES, algebra.rules, ranges.rules, carried_values.counting, needs=_LOOPS
    ),
    Pass("equal weights", equal_weights.share),
    sweep("folding", _SIMPLE, attention.spelling),
    sweep("resizes", _SHAPES, resize.rules, needs=["Gather", "MatMul", "Expand"]),
    sweep("reshapes", _SIMPLE, products.rules, reshapes.sinking, norms.spelling),
    # Operators. A rule trusts the counts of uses, so it runs after the rules that it builds on.
    sweep("clips and erf", activations.clips, error_function.rules),
    sweep("activations", _FOLDING, activations.rules, softmax.rules, needs=_CURVES),
    sweep("layer norms", _FOLDING, algebra.rules, norms.layers, needs=["ReduceMean"]),
    Pass("early slices", early_slices.slice_early, ["Slice"]),
    sweep("attention", _SIMPLE, attention.rules, needs=["Softmax", "Slice"]),
    sweep("transposes", _FOLDING, transposes.rules, reshapes.sinking, needs=_MOVES),
    sweep("scaled weights", _FOLDING, convolutions.rules, products.scaling, needs=_WEIGHTED),
    sweep("batch norms", _FOLDING, norms.batches, needs=["Sub", *_IMAGES]),
    # Scans.
    sweep("scan outputs", _SHAPES, scans.outputs, needs=["For"]),
    sweep("carried indices", _SHAPES, ranges.rules, carried_indices.rules, needs=["For"]),
    Pass("scan bodies", loop_bodies.tidy, _LOOPS),
    sweep("LSTM", _SHAPES, lstm.rules, needs=["For"]),
    sweep("scan inputs", _SHAPES, scans.inputs, needs=["For"]),
    # The last touches.
    sweep("finishing", constants.rules, products.last, short_forms.rules),
    Pass("splits", splits.merge, ["Slice"]),
]


def optimize(graph: Graph, settings: Settings, passes: Sequence[Pass] = PASSES) -> Graph:
    for run in passes:
        graph = run(graph, settings)
    return graph
