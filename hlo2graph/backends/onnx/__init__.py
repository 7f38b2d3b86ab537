"""The ONNX backend."""

from __future__ import annotations

import dataclasses
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir

from hlo2graph import graph as g
from hlo2graph.backends.legalize import widen
from hlo2graph.backends.onnx import control, guards, kernels, runtimes, saving, spellings  # noqa: F401
from hlo2graph.backends.onnx.runtimes import Runtime
from hlo2graph.backends.onnx.writer import Writer, typed
from hlo2graph.backends.target import Target, Written
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16
from hlo2graph.options import OPSETS, Options

DEFAULT_OPSET = 20
_BITCAST_OPSET = 26
_FLOAT8_OPSET = 19
_FLOAT8 = [dtypes.BY_NAME[f"f8{kind}"] for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]


def target(graph: Graph, options: Options) -> Target:
    opset, runtime = _opset(graph, options), runtimes.named(options.runtime)
    options = dataclasses.replace(options, opset=opset)
    has_bitcast = opset >= _BITCAST_OPSET
    return Target(
        name=runtime.name,
        details=[f"opset {opset}", *([f"for {runtime.name}"] if options.runtime else [])],
        tuning=runtime.tuning,
        before=[
            partial(_with_onnx_types, options=options),
            partial(guards.keep_nan, strict=options.strict, has_bitcast=has_bitcast),
        ],
        kernels=runtime.kernels(kernels.standard(opset)),
        special=[
            *(partial(rule, options=options) for rule in runtime.special),
            partial(kernels.special, opset=opset),
        ],
        after=[partial(guard, options=options) for guard in runtime.guards],
        write=partial(_write, opset=opset, runtime=runtime),
    )


def _write(graph: Graph, output: Path | None, opset: int, runtime: Runtime) -> Written:
    model = _model(graph, opset, runtime)
    if output is not None:
        saving.save(model, output)
        return Written(nodes=sum(1 for _ in model.graph.all_nodes()))
    if saving.weight_bytes(model) > saving.PROTO_LIMIT:
        raise ConversionError(
            "the weights pass the 2 GB that one ONNX message can hold",
            fix="give an output path, so that they go to a file beside the model",
        )
    return Written(ir.to_proto(model))


def _with_onnx_types(graph: Graph, options: Options) -> Graph:
    if options.precision == "native":
        graph = widen(graph, boundary=[F16, BF16, *_FLOAT8])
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


def _opset(graph: Graph, options: Options) -> int:
    """The asked opset if it will do, or else the default, raised as far as the program needs."""
    needs = {OPSETS[0]: ""}
    is_native = options.precision == "native"
    if is_native and any(x.dtype in _FLOAT8 for x in (*graph.inputs, *graph.outputs)):
        needs[_FLOAT8_OPSET] = "an 8-bit float input or output"
    reader = next((node for node in graph.walk() if _reads_nan_bits(node, options)), None)
    if reader and (options.strict or options.opset is None):
        place = f" (%{reader.origin.name}, a {reader.origin.opcode})" if reader.origin else ""
        needs[_BITCAST_OPSET] = f"reading the bits of a NaN exactly{place}"
    lowest = max(needs)
    if options.opset is not None and options.opset < lowest:
        raise ConversionError(
            f"{needs[lowest]} cannot be written at opset {options.opset}",
            fix=f"the lowest opset that works is {lowest}: pass --opset {lowest}",
        )
    return options.opset or max(DEFAULT_OPSET, lowest)


def _reads_nan_bits(node: Node, options: Options) -> bool:
    strict, narrowest = options.strict, 16 if options.precision == "native" else 32
    if node.op == "BitCast" and dtypes.bits(node.output.dtype) >= narrowest:
        return strict or dtypes.is_float(node.inputs[0].dtype)
    return any(x.op == "TotalOrder" for x in node.inputs) and (strict or node.op != "TopK")


def _model(graph: Graph, opset: int, runtime: Runtime) -> ir.Model:
    names = [x.name for x in graph.inputs]
    writer = Writer(opset, runtime.spellings, reserved=[*names, *graph.output_names])
    inputs = [typed(ir.Value(name=x.name), x) for x in graph.inputs]
    outputs = writer.as_outputs(writer.run(graph, inputs), graph.outputs)
    for output, name in zip(outputs, graph.output_names, strict=True):
        output.name = writer.name(name) if name in names else name
    written = ir.Graph(
        inputs,
        outputs,
        nodes=writer.nodes,
        initializers=[x for x in writer.initializers.values() if x.uses()],
        opset_imports={"": opset} | dict.fromkeys(sorted(writer.domains), 1),
        name=graph.name or "main",
    )
    version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    return ir.Model(written, ir_version=version, producer_name="hlo2graph")
