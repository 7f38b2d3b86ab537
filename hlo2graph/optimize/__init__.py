"""The optimizer: passes that make the graph smaller and faster.

They may change rounding. Unless `Settings.strict` is set, a fused op may also treat NaN, the
infinities and overflow in its own way: docs/differences.md lists where.
"""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph.graph import Graph
from hlo2graph.optimize.driver import Pass, Rules, Settings, sweep, unless_trained
from hlo2graph.optimize.fuse import (
    activations,
    attention,
    channel_norms,
    convolutions,
    directions,
    error_function,
    experts,
    integers,
    masks,
    norms,
    rectifiers,
    recurrent,
    resize,
    rotary,
    small_weights,
    softmax,
)
from hlo2graph.optimize.loops import (
    all_trips,
    carried_indices,
    carried_values,
    counters,
    loop_bodies,
    scans,
    stacked_layers,
    unroll,
)
from hlo2graph.optimize.simplify import (
    algebra,
    bits,
    broadcasts,
    constants,
    early_slices,
    equal_weights,
    indices,
    lanes,
    moves,
    products,
    ranges,
    reshapes,
    short_forms,
    small_steps,
    splits,
    tables,
    transposes,
)

__all__ = ["PASSES", "Pass", "Settings", "optimize"]

_SHAPES = Rules(reshapes.merging, broadcasts.rules)
_FOLDING = Rules(constants.rules, _SHAPES)
_SIMPLE = Rules(_FOLDING, algebra.rules, ranges.rules, products.outer_products)
_NUMERICAL = Rules(indices.rules, bits.rules, small_steps.rules, small_steps.shapes, counters.rules)
_CURVES = Rules(activations.rules, rectifiers.rules, softmax.rules)
_LOOPS = ("While", "For")
_MOVES = ("Transpose", "Reshape")
_IMAGES = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
_NORMS = ("LayerNormalization", "GroupNormalization")
_WEIGHTED = (*_IMAGES, "MatMul")

PASSES: list[Pass] = [
    # The normal form, in which equal values are shared and a reduction keeps its axes.
    sweep("broadcasts", _SHAPES, algebra.rules, carried_values.invariants),
    Pass("loop bodies", loop_bodies.tidy, _LOOPS),
    sweep(
        "trip counts", _SHAPES, algebra.rules, ranges.rules, carried_values.counting, needs=_LOOPS
    ),
    sweep("sum pools", convolutions.sums),
    Pass("equal weights", equal_weights.share),
    sweep("folding", _SIMPLE, masks.normal_form),
    Pass("stacked layers", stacked_layers.unstack, ["For"]),
    sweep("resizes", _SHAPES, resize.rules, needs=["Gather", "MatMul", "Expand"]),
    sweep("reshapes", _SIMPLE, products.rules, reshapes.sinking, norms.normal_form),
    # Operators. A rule trusts the counts of uses, so it runs after the rules that it builds on.
    sweep("clips and erf", activations.clips, error_function.rules),
    sweep("activations", _FOLDING, _CURVES, needs=_CURVES.needed),
    sweep("layer norms", _FOLDING, algebra.rules, norms.layers, needs=norms.layers.needed),
    Pass("early slices", early_slices.slice_early, ["Slice"]),
    sweep("rotary embeddings", _FOLDING, rotary.rules, needs=["Concat"]),
    sweep("attention", _SIMPLE, attention.rules, needs=["Softmax", "Slice"]),
    sweep("masks and experts", _FOLDING, masks.rules, experts.rules, needs=["Where"]),
    sweep("transposes", _FOLDING, transposes.rules, reshapes.sinking, needs=_MOVES),
    sweep("scaled weights", _FOLDING, convolutions.rules, products.scaling, needs=_WEIGHTED),
    sweep("batch norms", _FOLDING, channel_norms.rules, needs=["Sub", *_IMAGES, *_NORMS]),
    # Scans.
    sweep("scan outputs", _SHAPES, scans.outputs, needs=["For"]),
    sweep("carried indices", _SHAPES, ranges.rules, carried_indices.rules, needs=["For"]),
    Pass("scan bodies", loop_bodies.tidy, _LOOPS),
    sweep("recurrent layers", _SHAPES, recurrent.rules, directions.rules, needs=["For"]),
    Pass("bidirectional layers", directions.pair, directions.LAYERS),
    sweep("scan inputs", _SHAPES, scans.inputs, needs=["For"]),
    # Fewer kernels for numerical code.
    unless_trained(Pass("short loops", unroll.short_loops, ["For"])),
    unless_trained(sweep("small steps", _SIMPLE, _NUMERICAL)),
    unless_trained(Pass("unrolled bodies", loop_bodies.tidy, _LOOPS)),
    unless_trained(sweep("all trips", all_trips.rules)),
    unless_trained(Pass("tables", tables.tabulate, ["ArgMax", "ArgMin", "Cast"])),
    # Short integers, once nothing else will move or fold their weights.
    sweep(
        "integer layers",
        _SHAPES,
        integers.rules,
        small_weights.layers,
        needs=(*_WEIGHTED, "Gather"),
    ),
    sweep("small weights", small_weights.others),
    # Small arrays, last, since no pattern is found in a merged vector.
    unless_trained(Pass("heads", splits.merge_heads, ["Slice"])),
    unless_trained(Pass("lanes", lanes.merge)),
    unless_trained(Pass("moves", moves.shorten)),
    # What is shorter than the normal form, now that no pattern needs that.
    sweep("short forms", constants.rules, products.dense_layers, short_forms.rules),
    Pass("splits", splits.merge, ["Slice", "Gather"]),
]


def optimize(graph: Graph, settings: Settings, passes: Sequence[Pass] = PASSES) -> Graph:
    for run in passes:
        graph = run(graph, settings)
    return graph
