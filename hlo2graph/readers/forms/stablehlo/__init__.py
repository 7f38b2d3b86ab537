"""StableHLO, MHLO and CHLO, as MLIR text, bytecode or a portable artifact."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module, Original
from hlo2graph.names import listing
from hlo2graph.readers.binding.signature import plain_module, recursive
from hlo2graph.readers.forms import devices
from hlo2graph.readers.forms.devices import notations
from hlo2graph.readers.forms.ordering import needs_first
from hlo2graph.readers.forms.stablehlo import boundary, control, custom_calls, ops, retired, shapes
from hlo2graph.readers.forms.stablehlo.builder import Reader
from hlo2graph.xla import mlir
from hlo2graph.xla.mlir_records import Op, Program

_RULES = {**ops.RULES, **control.RULES, **custom_calls.RULES, **retired.RULES, **shapes.RULES}


def read(data: mlir.Source | str, *, entry: str | None = None) -> Module:
    source = data.encode(errors="replace") if isinstance(data, str) else data
    program = mlir.parse(source)
    entry = _choose_entry(program, entry)
    reader = Reader(_RULES, _stated(program))
    for name in needs_first([entry], lambda name: _callees(_function(program, name)), recursive):
        reader.function(name, program.functions[name])
    main = program.functions[entry]
    given = zip(
        reader.functions[entry].parameters, main.attributes.get("arg_attrs", ()), strict=False
    )
    reader.stated.gspmd |= {x: _text(attributes.get("mhlo.sharding")) for x, attributes in given}
    module = plain_module(
        program.attributes.get("sym_name", entry),
        reader.functions[entry],
        input_names=boundary.input_names(program, main),
        output_names=boundary.output_names(main),
        original=Original("stablehlo", functools.partial(mlir.for_xla, source), entry),
        form=_form(source),
        aliases=boundary.written_names(source, main),
        producer=boundary.producer(program),
    )
    named = zip(module.inputs, boundary.input_shapes(program, main), strict=True)
    lacking = boundary.closed_over(main)
    module.inputs = [replace(x, shape=shape, closed_over=x.leaf in lacking) for x, shape in named]
    return devices.applied(module, reader.stated)


def _stated(program: Program) -> devices.Stated:
    said = program.attributes
    counts = [said.get(f"mhlo.num_{what}", 1) for what in ("replicas", "partitions")]
    replicas, partitions = (max(count, 1) if isinstance(count, int) else 1 for count in counts)
    frontend = said.get("mhlo.frontend_attributes")
    grids = notations.shardy_grids(
        str(frontend.get(devices.MESHES)) if isinstance(frontend, dict) else ""
    )
    grids |= {name: notations.shardy_grid(text) for name, text in program.meshes.items()}
    shardings = said.get("mhlo.spmd_parameters_shardings")
    parameters = list(map(_text, shardings)) if isinstance(shardings, tuple) else []
    result = _text(said.get("mhlo.spmd_output_sharding"))
    return devices.Stated(replicas, partitions, grids, parameters=parameters, result=result)


def _text(attribute: object) -> str | None:
    return attribute if isinstance(attribute, str) else None


def _form(source: mlir.Source) -> str:
    if source[:4] != b"ML\xefR":
        return "StableHLO text"
    return "StableHLO portable artifact" if source[5:14] == b"StableHLO" else "StableHLO bytecode"


def _choose_entry(program: Program, asked: str | None) -> str:
    """The function asked for, or else `main`, or else the only one that is public."""
    defined = {
        name: function
        for name, function in program.functions.items()
        if name == function.attributes["sym_name"] and function.regions[0]
    }
    if not defined:
        raise ConversionError("this MLIR defines no function", fix="export the whole module")
    if (wanted := (asked or "main").removeprefix("@")) in defined:
        return wanted
    public = [n for n, f in defined.items() if f.attributes.get("sym_visibility") != "private"]
    candidates = public or list(defined)
    if asked is None and len(candidates) == 1:
        return candidates[0]
    listed = listing(map(repr, defined), 30)
    raise ConversionError(
        f"this module has no function named {wanted!r}", fix=f"choose one with --entry: {listed}"
    )


def _function(program: Program, name: str) -> Op:
    if name not in program.functions or not program.functions[name].regions[0]:
        raise ConversionError(f"the function {name!r} is called, but the file has no body for it")
    return program.functions[name]


def _callees(op: Op) -> Iterator[str]:
    if op.name == "func.call":
        yield op.attributes["callee"]
    elif op.name in ("stablehlo.composite", "mhlo.composite"):
        yield op.attributes["decomposition"]
    elif op.name in ("stablehlo.custom_call", "mhlo.custom_call"):
        yield from op.attributes.get("called_computations", ())
    for region in op.regions:
        for block in region:
            for inner in block.ops:
                yield from _callees(inner)
