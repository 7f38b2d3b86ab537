"""The ONNX backend."""

from __future__ import annotations

import dataclasses
from functools import partial

from hlo2graph import graph as g
from hlo2graph.backends.legalize import widen
from hlo2graph.backends.onnx import (  # noqa: F401
    control,
    guards,
    kernels,
    layers,
    model,
    nesting,
    opsets,
    runtimes,
    spellings,
)
from hlo2graph.backends.target import Target
from hlo2graph.graph import Graph, Value
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16
from hlo2graph.options import Options


def target(graph: Graph, options: Options) -> Target:
    runtime = runtimes.named(options.runtime)
    opset = opsets.choose(graph, options, runtime)
    asked, options = options, dataclasses.replace(options, opset=opset)
    true_types = model.boundary_types(graph)
    return Target(
        name=runtime.name,
        details=[f"opset {opset}", *([f"for {runtime.name}"] if options.runtime else [])],
        tuning=runtime.tuning,
        before=[
            partial(opsets.warn_of_nan_bits, options=asked, runtime=runtime),
            partial(_with_onnx_types, options=options),
            partial(guards.keep_nan, options=options, has_bitcast=opset >= opsets.BITCAST),
            *(partial(step, options=options) for step in runtime.before),
        ],
        kernels=runtime.kernels(kernels.standard(opset)),
        special=[partial(rule, options=options) for rule in (*runtime.special, kernels.special)],
        guards=[*(partial(guard, options=options) for guard in runtime.guards), nesting.flatten],
        after=[guards.without_wrap_arounds] if options.trust_inputs else [],
        write=partial(model.write, options=options, runtime=runtime, true_types=true_types),
    )


def _with_onnx_types(graph: Graph, options: Options) -> Graph:
    if options.precision == "native":
        graph = widen(graph, boundary=[F16, BF16, *opsets.FLOAT8_TYPES])
    else:
        rounds = options.precision == "source"
        graph = widen(graph, halves=[F16, BF16], round_halves=rounds, boundary=[F16])
    if not any(dtypes.is_complex(x.dtype) for x in (*graph.inputs, *graph.outputs)):
        return graph

    def as_pairs(*inputs: Value) -> list[Value]:
        whole = [
            g.Complex(*(g.pick(x, old.rank, i) for i in range(2))) if x.rank > old.rank else x
            for old, x in zip(graph.inputs, inputs, strict=True)
        ]
        return [
            g.stack([g.Real(y), g.Imag(y)], y.rank) if dtypes.is_complex(y.dtype) else y
            for y in g.inline(graph, *whole)
        ]

    inputs = [
        Value(dtypes.real_part(x.dtype), x.shape + (2,) * dtypes.is_complex(x.dtype), name=x.name)
        for x in graph.inputs
    ]
    return g.rebuild(graph, inputs, as_pairs)
