"""Writes the least program that shows a fault, without the model that it came from."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hlo2graph import files, readers
from hlo2graph.backends.formats import FORMATS
from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Computation, Instruction, Module, printer
from hlo2graph.parity import arrays, comparison
from hlo2graph.parity.bisection import pieces
from hlo2graph.parity.bisection.both_sides import Bench
from hlo2graph.parity.bisection.pieces import Piece
from hlo2graph.parity.inputs import seeding
from hlo2graph.parity.oracle import Oracle

_FILES = {"README.txt", "program.hlo", "inputs.npz", "weights.npz"}
_OUTPUTS = {name: "".join(["model", *each.suffixes[:1]]) for name, each in FORMATS.items()}
_TITLE = "A fault that `hlo2graph verify --bisect` found. In this folder, run:"


@dataclass(frozen=True)
class Reproducer:
    folder: str
    commands: list[str]
    holds_model_values: bool
    reproduces: bool

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        if not self.reproduces:
            return f"wrote {self.folder}, but the op is right there: it fails only in the model"
        if self.holds_model_values:
            return (
                f"wrote a reproducer to {self.folder}/; it holds values from your model and "
                "inputs, as seeded ones do not show the fault"
            )
        return (
            f"wrote a reproducer to {self.folder}/; it holds no weights, inputs or names of yours"
        )


def check_folder(folder: Path) -> None:
    """Only an empty folder, or an earlier reproducer, may be replaced."""
    try:
        names = {entry.name for entry in folder.iterdir()} if folder.exists() else set()
        if not names or (
            names <= _FILES | set(_OUTPUTS.values())
            and (folder / "README.txt").read_bytes().startswith(_TITLE.encode())
        ):
            return
    except OSError:
        pass
    raise ConversionError(
        f"{folder} exists, and is not an earlier reproducer", fix="choose another with --reproducer"
    )


def write(piece: Piece, bench: Bench, folder: Path) -> Reproducer:
    piece = bench.adapted(piece)
    text = printer.format_computations(_anonymous(piece.module.entry, {}), "reproducer")
    module = readers.load(text.encode())
    seeded = next((x for x in _seeded(piece, module) if bench.mismatches(x)), None)
    chosen = seeded or _bound(piece, module, piece.arguments)
    inputs = dict(zip([x.name for x in chosen.module.inputs], chosen.inputs, strict=True))
    weights = {weight.name: weight.value for weight in chosen.module.weights}
    commands = _commands(bench, bool(weights))
    with files.replacing(folder) as scratch:
        scratch.mkdir()
        (scratch / "program.hlo").write_text(text, encoding="utf-8")
        (scratch / "README.txt").write_text("\n".join([_TITLE, "", *commands, ""]))
        arrays.save(scratch / "inputs.npz", inputs)
        if weights:
            arrays.save(scratch / "weights.npz", weights)
    reproduces = bool(seeded or bench.mismatches(chosen))
    return Reproducer(str(folder), commands, not seeded or _holds_weights(module), reproduces)


def _seeded(piece: Piece, module: Module) -> Iterator[Piece]:
    for seed in range(3):
        with Oracle(module, 20) as xla:
            try:
                values = next(seeding.trials(xla, seed)).inputs
            except ConversionError:
                return
        yield _bound(piece, module, values)


def _bound(piece: Piece, module: Module, values: arrays.Arrays) -> Piece:
    """`module` on these values, with the same parameters bound as in `piece`."""
    weights = {module.inputs[x.leaf].name: values[x.leaf] for x in piece.module.weights}
    inputs = [
        value for x, value in zip(module.inputs, values, strict=True) if x.name not in weights
    ]
    return Piece(readers.load(module, weights=weights or None), inputs, piece.results)


def _holds_weights(module: Module) -> bool:
    """A large constant inside a called computation cannot be made a parameter."""
    return any(map(pieces.is_weight, module.instructions()))


def _anonymous(computation: Computation, done: dict[Computation, Computation]) -> Computation:
    """A copy without the user's names, file paths and line numbers."""

    def attribute(value: Any) -> Any:
        if isinstance(value, Computation):
            return done.get(value) or _anonymous(value, done)
        return tuple(map(attribute, value)) if isinstance(value, tuple) else value

    copies: dict[Instruction, Instruction] = {}
    for index, op in enumerate(computation.instructions):
        copies[op] = Instruction(
            f"{op.opcode}.{index}",
            op.opcode,
            op.shape,
            tuple(copies[x] for x in op.operands),
            {name: attribute(value) for name, value in op.attributes.items()},
        )
    parameters = [copies[op] for op in computation.parameters]
    done[computation] = Computation(
        f"function.{len(done)}", parameters, list(copies.values()), copies[computation.root]
    )
    return done[computation]


def _commands(bench: Bench, has_weights: bool) -> list[str]:
    output = _OUTPUTS[bench.to.name]
    weights = " --weights weights.npz" * has_weights
    flags = "".join(f" {flag}" for flag in bench.options.flags())
    limits = "".join(
        f" --rtol {name}={x.rtol} --atol {name}={x.atol}"
        for name, x in bench.tolerances.items()
        if x != comparison.tolerances()[name]
    )
    return [
        f"hlo2graph convert program.hlo -o {output} --to {bench.to.name}{weights}{flags}",
        f"hlo2graph verify program.hlo {output} --inputs inputs.npz{weights}{limits}",
    ]
