"""Runs through a program, and writes it again for another number of rows.

The rows stay in the axis where they are, as long as each instruction has a lane there. Where one
has none, several rows mix, and that is refused. A program for one row cannot mix any: there the
rows move to a new leading axis, and the instruction is lifted to take that.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hlo2graph.errors import ConversionError
from hlo2graph.graph import Size, sizes
from hlo2graph.graph.declared import exact_sizes
from hlo2graph.hlo import Computation, Instruction, Module, Shape, Type, format_type, leaves
from hlo2graph.hlo.draft import reachable
from hlo2graph.tables import registrar
from hlo2graph.transforms.axis.alike import Alike
from hlo2graph.transforms.axis.arrays import Arrays, as_limit
from hlo2graph.transforms.axis.lanes import Lane, lanes
from hlo2graph.transforms.axis.values import (
    EXTRA,
    Dynamic,
    Place,
    Refused,
    Tree,
    Value,
    array,
    dims_of,
    flatten,
    mapped,
)

# A rule takes the carrier, the instruction, and its operands, and gives its value.
Rules = dict[str, Callable[..., Any]]

RULES: Rules = {}  # by opcode or custom call: these take the place of `Carrier.carry`
LIFTS: Rules = {}  # by opcode: `carry` for one row, or None
carries, lifts = registrar(RULES), registrar(LIFTS)

_WINDOWS = {"slice": "limits", "dynamic-slice": "sizes", "gather": "slice_sizes"}
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, StopIteration)


class Carrier:
    """`traced` rows become `size` rows. `subject` says in an error what could not be done."""

    def __init__(self, traced: int, size: Size, subject: str, rules: Mapping[str, Any]) -> None:
        self.traced, self.size, self.subject = traced, size, subject
        self.rules = {**RULES, **rules}
        self.alike = Alike(traced)
        self.draft = Arrays("", itertools.count())
        self.active: Value | None = None  # whether a row is in the branch or the loop being run
        self.loops: dict[object, Any] = {}  # what is known of the loops that were seen before
        self.where: tuple[Instruction, Computation] | None = None

    def arguments(
        self, module: Module, places: Mapping[int, Place]
    ) -> tuple[list[Tree], list[Value]]:
        """The new entry's parameters, as trees and by leaf. `places` is by leaf too."""
        self.draft.name, numbers = module.entry.name, itertools.count()
        trees, arrays = [], []
        for old in module.entry.parameters:
            at = mapped(
                lambda t: places.get(next(numbers)) if isinstance(t, Shape) else None, old.shape
            )
            trees.append(
                self.unpacked(
                    self.draft.parameter(mapped(self.grown, old.shape, at)), old.shape, at
                )
            )
            arrays += [x for x in flatten(trees[-1]) if isinstance(x.shape, Shape)]
        return trees, arrays

    def outputs(self, module: Module, arguments: Sequence[Tree]) -> list[Value]:
        """The value of each of the module's outputs."""
        root = module.entry.root
        found: list[Tree] = []

        def collect(type_: Type, tree: Any) -> None:
            if isinstance(type_, tuple):
                for index, element in enumerate(type_):
                    collect(element, tree if isinstance(tree, Refused) else tree[index])
            elif isinstance(type_, Shape):
                found.append(tree)

        collect(root.shape, self.run(module.entry, arguments))
        return flatten(tuple(found[y.leaf] for y in module.outputs))

    def finished(self, module: Module, results: Sequence[Instruction]) -> Module:
        entry = self.draft.finish([self.draft.pack(results)])
        shapes = zip(module.outputs, leaves(entry.root.shape), strict=True)
        outputs = [
            replace(y, shape=y.shape if exact_sizes(shape) is None else shape, leaf=leaf)
            for leaf, (y, shape) in enumerate(shapes)
        ]
        return replace(module, entry=entry, computations=reachable(entry), outputs=outputs)

    def run(self, computation: Computation, arguments: Sequence[Tree]) -> Tree:
        """Add a computation's instructions to the draft."""
        values = dict(zip(computation.parameters, arguments, strict=True))
        caller = self.where, self.draft.metadata
        for op in computation.instructions:
            if op.opcode != "parameter":
                self.where, self.draft.metadata = (op, computation), op.metadata
                values[op] = self._guarded(op, [values[x] for x in op.operands])
        self.where, self.draft.metadata = caller
        return values[computation.root]

    def _guarded(self, op: Instruction, operands: list[Any]) -> Tree:
        try:
            return self.apply(op, operands)
        except Dynamic as error:
            return Refused(ConversionError(error.reason + self.location(), error.fix))
        except ConversionError as error:
            is_first = not any(isinstance(x, Refused) for x in operands)
            return Refused(error, op, tuple(operands)) if is_first else Refused(error)
        except _MALFORMED as error:
            fix = "check that XLA runs this program; if it does, please report this as a bug"
            return Refused(self.refusal(f"{op.opcode} is malformed: {error}", fix))

    def apply(self, op: Instruction, operands: Sequence[Any]) -> Any:
        name = op.attributes["target"] if op.opcode == "custom-call" else op.opcode
        return self.rules.get(name, Carrier.carry)(self, op, *operands)

    def do(self, opcode: str, shape: Type, /, *operands: Value, **attributes: Any) -> Any:
        """Carry the rows through an instruction that the traced program could have held."""
        return self.apply(self.imagined(opcode, shape, operands, attributes), operands)

    def imagined(
        self, opcode: str, shape: Type, xs: Sequence[Value], attributes: Any
    ) -> Instruction:
        operands = tuple(Instruction("", "parameter", x.shape) for x in xs)
        name = self.where[0].name if self.where else opcode
        return Instruction(name, opcode, shape, operands, attributes, self.draft.metadata)

    def constant(self, value: Any, dtype: Any) -> Value:
        made = self.draft.constant(value, dtype)
        return Value(made, made.shape)

    def carry(self, op: Instruction, *operands: Any) -> Any:
        if not any(leaves(op.shape)):  # it only has an effect, which lowering drops or refuses
            return self.emit(
                op, [self.packed(x) for x in operands if not isinstance(x, Refused)], None
            )
        if not (placed := [x for x in flatten(operands) if x.place]):
            return self.emit(op, [self.packed(x) for x in operands], None)
        usable = [
            lane
            for lane in lanes(op)
            if all(
                axis is not None for x, axis in zip(operands, lane.operands, strict=True) if x.place
            )
        ]
        for lane, x, axis in _pairs(usable, operands):
            if x.place and x.place.axis == axis:
                return self.follow(op, operands, lane, x.place)
        if self.traced > 1:
            raise self.mixing() if op.opcode != "custom-call" or lanes(op) else self.unknown(op)
        for lane in usable:  # another axis of 1 serves, if no element has to move
            if all(_is_next_to(x, axis) for _, x, axis in _pairs([lane], operands) if x.place):
                return self.follow(op, operands, lane, EXTRA)
        lifted = LIFTS[op.opcode](self, op, *operands) if op.opcode in LIFTS else None
        if lifted is None and usable:
            inner = next(x.dims[axis] for _, x, axis in _pairs(usable, operands) if x.place)
            lifted = self.follow(op, operands, usable[0], Place(0, 1, inner))
            lifted = mapped(lambda y: self.at(y, EXTRA), lifted)
        lifted = LIFTS[""](self, op, *operands) if lifted is None else lifted
        lost = next((x.lost for x in placed if x.lost), "")
        lost = self.location() if any(x.place != EXTRA for x in placed) else lost
        return mapped(lambda y: replace(y, lost=lost) if y.place == EXTRA else y, lifted)

    def follow(self, op: Instruction, operands: Sequence[Value], lane: Lane, fold: Place) -> Any:
        """`op` with the rows in one of its lanes, folded in as at `fold`."""
        made = [
            x.made if axis is None else self.at(x, replace(fold, axis=axis)).made
            for x, axis in zip(operands, lane.operands, strict=True)
        ]
        key, axis = _WINDOWS.get(op.opcode), lane.operands[0]
        if key and axis is not None and axis not in op.attributes.get("operand_batching_dims", ()):
            window = dict(enumerate(op.attributes[key])) | {axis: as_limit(dims_of(made[0])[axis])}
            op = replace(op, attributes=op.attributes | {key: tuple(window.values())})
            if op.opcode == "slice":  # one row may have had any stride
                strides = dict(enumerate(op.attributes["strides"])) | {axis: 1}
                op.attributes["strides"] = tuple(strides.values())
        return self.emit(op, made, replace(fold, axis=lane.result))

    def emit(self, op: Instruction, operands: Sequence[Instruction], place: Place | None) -> Any:
        return self.added(replace(op, operands=tuple(operands)), mapped(lambda _: place, op.shape))

    def added(self, op: Instruction, places: Any) -> Any:
        """Add an instruction that has its new operands, with a place for each of its results."""
        made = replace(op, shape=mapped(self.grown, op.shape, places))
        self.draft.instructions.append(made)
        return self.unpacked(made, op.shape, places)

    def grown(self, type_: Any, place: Place | None) -> Type:
        """A traced array's type in the new program."""
        if place is None:
            return type_
        dims = list(dims_of(type_))
        if place == EXTRA:
            return array(type_.dtype, [self.size, *dims])
        dims[place.axis] = place.outer * self.size * place.inner
        return array(type_.dtype, dims)

    def packed(self, tree: Any) -> Instruction:
        return self.draft.pack([*map(self.packed, tree)]) if isinstance(tree, tuple) else tree.made

    def unpacked(self, made: Instruction, type_: Type, places: Any) -> Tree:
        if not isinstance(type_, tuple):
            return Value(made, type_, places)
        return tuple(map(self.unpacked, self.draft.unpack(made), type_, places))

    def at(self, x: Value, place: Place | None) -> Value:
        """`x` with its rows at `place`. A value that they share is repeated for each."""
        if x.place == place or place is None:
            return x
        if x.place and self.traced > 1:
            raise self.mixing()
        b, dims, axis = self.draft, x.dims, max(place.axis, 0)
        if x.place:
            source = max(x.place.axis, 0)
            split = b.reshape(x.made, (*dims[:source], self.size, *dims[source:]))
            made = b.moveaxis(split, source, axis)
        elif place == EXTRA:
            made = b.broadcast(x.made, (self.size, *dims), range(1, len(dims) + 1))
        else:
            if culprit := self.alike.differing(x.made, place):
                raise self.refusal(
                    f"its rows mix with a constant for each row: %{culprit.name} "
                    f"({culprit.opcode}) may hold another value for each of the {self.traced}",
                    "make that value an input and free it too, or trace the program for one row",
                )
            head = (*dims[:axis], *[place.outer] * (place.outer != 1))
            tail = (*[place.inner] * (place.inner != 1), *dims[axis + 1 :])
            row = b.narrow(b.reshape(x.made, (*head, self.traced, *tail)), len(head), 0, 1)
            made = b.broadcast(row, (*head, self.size, *tail), range(len(head + tail) + 1))
        return Value(b.reshape(made, dims_of(self.grown(x.shape, place))), x.shape, place, x.lost)

    @contextlib.contextmanager
    def inside(self, draft: Arrays, active: Value | None) -> Iterator[None]:
        outer = self.draft, self.active, self.where
        self.draft, self.active = draft, active
        try:
            yield
        finally:
            self.draft, self.active, self.where = outer

    def inner(self, name: str) -> Arrays:
        draft = Arrays(name, self.draft.numbers)
        draft.metadata = self.draft.metadata
        return draft

    def location(self) -> str:
        if self.where is None:
            return ""
        op, computation = self.where
        declared = f"%{op.name} = {format_type(op.shape)[:120]}"
        at = f"\n  at    {declared} in computation {computation.name}"
        return f"{at}\n  from  {op.metadata}" if str(op.metadata) else at

    def refusal(self, why: str, fix: str, location: str = "") -> ConversionError:
        return ConversionError(f"{self.subject}: {why}{location or self.location()}", fix)

    def mixing(self) -> ConversionError:
        op = self.where[0] if self.where else None
        name = op.opcode if op else "program"
        return self.refusal(
            f"its rows mix in {'an' if name[0] in 'aeiou' else 'a'} {name}",
            "export the model in inference mode, and without what spans the batch, such as a mean "
            "of the loss; or give that axis a size and not a name, as in --dim INPUT:AXIS=SIZE",
        )

    def unknown(self, op: Instruction) -> ConversionError:
        target = f' "{op.attributes["target"]}"' if op.opcode == "custom-call" else ""
        return self.refusal(
            f"no rule tells what {op.opcode}{target} does with its rows",
            "export the program for one device, with a batch of 1 or a symbolic one",
        )


def _pairs(some: Sequence[Lane], operands: Sequence[Value]) -> Iterator[tuple[Lane, Value, Any]]:
    return ((lane, *pair) for lane in some for pair in zip(operands, lane.operands, strict=True))


def _is_next_to(x: Value, axis: int) -> bool:
    assert x.place
    first, last = sorted((max(x.place.axis, 0), axis))
    return sizes.product(x.dims[first:last]) == 1 == x.dims[axis]
