"""Tuples, calls, branches and loops. Calls are inlined, so that each gets its own places."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hlo2graph.hlo import Instruction, Shape, markers
from hlo2graph.hlo.dtypes import PRED, S32
from hlo2graph.hlo.printer import format_computations
from hlo2graph.transforms.axis.arrays import Arrays, combiner
from hlo2graph.transforms.axis.carrier import Carrier, carries
from hlo2graph.transforms.axis.values import (
    EXTRA,
    Place,
    Refused,
    Tree,
    Value,
    flatten,
    mapped,
    unflatten,
)

_FLAG = Shape(PRED)


@carries("tuple")
def tuple_(c: Carrier, op: Instruction, *elements: Tree) -> Tree:
    return elements


@carries("get-tuple-element")
def element(c: Carrier, op: Instruction, whole: Any) -> Tree:
    return Refused(whole.error) if isinstance(whole, Refused) else whole[op.attributes["index"]]


@carries("copy", "domain", "add-dependency", "async-update", "all-reduce-done")
def first(c: Carrier, op: Instruction, x: Tree, *tokens: Tree) -> Tree:
    return x


@carries("opt-barrier", *markers.ANNOTATIONS, *markers.TARGETS)
def annotation(c: Carrier, op: Instruction, *xs: Tree) -> Tree:
    types = tuple(operand.shape for operand in op.operands)
    if op.shape == types:
        return xs
    return xs[0] if (op.shape,) == types else c.carry(op, *xs)


@carries("call", "fusion")
def call(c: Carrier, op: Instruction, *arguments: Tree) -> Tree:
    return c.run(op.attributes["to_apply"], arguments)


def started(c: Carrier, op: Instruction, given: Tree, result: Tree) -> Tree:
    """The result of a `-start`, with the contexts that only the runtime reads."""
    assert isinstance(op.shape, tuple)
    return given, result, *mapped(lambda t: c.constant(0, t.dtype), op.shape[2:])


@carries("async-start")
def async_start(c: Carrier, op: Instruction, *arguments: Tree) -> Tree:
    return started(c, op, arguments, call(c, op, *arguments))


@carries("compute-on-start")
def compute_on(c: Carrier, op: Instruction, *arguments: Tree) -> Tree:
    return c.run(op.attributes["computations"][0], arguments)


@carries("copy-start")
def copy_start(c: Carrier, op: Instruction, x: Tree) -> Tree:
    return started(c, op, x, x)


@carries("async-done", "copy-done", "all-gather-done", "collective-permute-done")
def done(c: Carrier, op: Instruction, pending: Any) -> Tree:
    return pending if isinstance(pending, Refused) else pending[1]


def _chosen(c: Carrier, flag: Value, yes: Value, no: Value) -> Value:
    if yes is no or not isinstance(yes.shape, Shape):
        return yes
    flags = c.do("broadcast", Shape(PRED, yes.shape.dims), flag, dimensions=())
    return c.do("select", yes.shape, flags, yes, no)


def _while_active(c: Carrier, flag: Value) -> Value:
    return c.do("and", _FLAG, flag, c.active) if c.active else flag


def _asks_outside(c: Carrier, x: Value, place: Place) -> bool:
    return c.alike.differing(x.made, place) is None


@carries("conditional")
def conditional(c: Carrier, op: Instruction, index: Any, *arguments: Tree) -> Tree:
    (index,), branches = flatten(index), op.attributes["branches"]
    if index.place:
        return unflatten(op.shape, iter(_all_branches(c, op, index, arguments)))
    drafts, operands, results = [c.inner(branch.name) for branch in branches], [], []
    for draft, branch, argument in zip(drafts, branches, arguments, strict=True):
        xs = flatten(argument) + [c.active] * bool(c.active)  # type: ignore[list-item]
        operands.append(c.packed(tuple(xs)))
        parts = draft.unpack(draft.parameter(operands[-1].shape))
        given = [replace(x, made=part) for x, part in zip(xs, parts, strict=True)]
        c.alike.sources |= {
            part: functools.partial(_asks_outside, c, x) for x, part in zip(xs, parts, strict=True)
        }
        with c.inside(draft, c.active and given[-1]):
            results.append(
                flatten(c.run(branch, [unflatten(branch.parameters[0].shape, iter(given))]))
            )
    # Each result has its rows where the first branch that gives it rows has them.
    models = [next((y for y in ys if y.place), ys[0]) for ys in zip(*results, strict=True)]
    made = []
    for draft, ys in zip(drafts, results, strict=True):
        with c.inside(draft, None):
            root = c.packed(
                tuple(c.at(y, model.place) for y, model in zip(ys, models, strict=True))
            )
        made.append(draft.finish([root]))
    types = tuple(c.grown(model.shape, model.place) for model in _declared(op, models))
    return _results(
        c, op, types, [index.made, *operands], _declared(op, models), branches=tuple(made)
    )


def _declared(op: Instruction, values: Sequence[Value]) -> list[Value]:
    """The values with the types of `op`'s results, in which a size may be less exact."""
    types: list[Any] = []
    mapped(types.append, op.shape)
    return [replace(x, shape=t) for x, t in zip(values, types, strict=False)] + list(
        values[len(types) :]
    )


def _results(
    c: Carrier,
    op: Instruction,
    types: Any,
    operands: Sequence[Instruction],
    models: Sequence[Value],
    **attributes: Any,
) -> Tree:
    made = replace(op, shape=types, operands=tuple(operands), attributes=op.attributes | attributes)
    c.draft.instructions.append(made)
    pairs = zip(models, c.draft.unpack(made), strict=True)
    return unflatten(op.shape, (replace(model, made=part) for model, part in pairs))


def _all_branches(
    c: Carrier, op: Instruction, index: Value, arguments: Sequence[Tree]
) -> list[Value]:
    """Where each row takes its own branch, all branches run. An index out of range is the last."""
    branches, results = op.attributes["branches"], []
    if index.shape.dtype == PRED:
        flags = [index]
    else:
        numbers = (c.constant(number, S32) for number in range(len(branches) - 1))
        flags = [
            c.do("compare", _FLAG, index, n, direction="EQ", total_order=False) for n in numbers
        ]
    early = functools.reduce(functools.partial(c.do, "or", _FLAG), flags, c.constant(False, PRED))
    for flag, branch, argument in zip(
        [*flags, c.do("not", _FLAG, early)], branches, arguments, strict=True
    ):
        with c.inside(c.draft, _while_active(c, flag)):
            ys = flatten(c.run(branch, [argument]))
        results.append(ys)
    chosen = results[-1]
    for flag, ys in zip(flags, results, strict=False):
        chosen = [_chosen(c, flag, y, other) for y, other in zip(ys, chosen, strict=True)]
    return chosen


class _Trip:
    """A loop's condition or body, run on carried values that have their rows at given places."""

    def __init__(self, c: Carrier, op: Instruction, role: str, models: Sequence[Value]) -> None:
        self.c, self.op, self.draft = c, op, c.inner(op.attributes[role].name)
        self.carried = [
            replace(x, made=self.draft.parameter(c.grown(x.shape, x.place))) for x in models
        ]
        self.asked: list[tuple[int, Place]] = []  # a shared value, and the rows that it meets
        for number, x in enumerate(self.carried):
            c.alike.sources[x.made] = functools.partial(self._ask, number)

    def _ask(self, number: int, place: Place) -> bool:
        self.asked.append((number, place))
        return True

    def run(self, role: str) -> Any:
        types = tuple(operand.shape for operand in self.op.operands)
        return self.c.run(self.op.attributes[role], unflatten(types, iter(self.carried)))  # type: ignore[arg-type]


@carries("while")
def while_(c: Carrier, op: Instruction, *operands: Tree) -> Tree:
    """Where each row has its own condition, the loop goes on while any is true, and a flag that
    it carries keeps the others as they are. Places only ever get added, so the search ends."""
    initial, outer = flatten(operands), c.active
    key = op, outer is None, *(x.place for x in initial)
    places, is_own = c.loops.get(key) or ([x.place for x in initial], False)
    while True:
        models = [
            replace(x, place=at) for x, at in zip(_declared(op, initial), places, strict=True)
        ]
        models += [Value(op, _FLAG, EXTRA)] * bool(is_own or outer)
        test, step = _Trip(c, op, "condition", models), _Trip(c, op, "body", models)
        with c.inside(test.draft, test.carried[-1] if outer else None):
            going = test.run("condition")
        with c.inside(step.draft, step.carried[-1] if is_own or outer else None):
            following = flatten(step.run("body"))
            if is_own:
                pairs = zip(following, step.carried, strict=False)
                following = [_chosen(c, step.carried[-1], y, x) for y, x in pairs]
        found = [x.place or y.place for x, y in zip(models, following, strict=False)]
        asked = test.asked + step.asked
        for number, place in asked if c.traced > 1 else ():
            if following[number] is not step.carried[number]:
                found[number] = found[number] or place
        now = found, isinstance(going, Value) and going.place is not None
        if now == (places, is_own):
            break
        places, is_own = c.loops[key] = now
    for number, place in asked:
        c.at(initial[number], place)  # it is refused if it differs from row to row

    with c.inside(step.draft, step.carried[-1] if is_own or outer else None):
        following = [c.at(y, x.place) for y, x in zip(following, models, strict=False)]
        if is_own:
            following.append(_flag(c, op, following))
        elif isinstance(going, Refused):
            _check_frozen(going, step, following)
        body = step.draft.finish([c.packed((*following, *step.carried[len(following) :]))])
    with c.inside(test.draft, None):
        condition = test.draft.finish([_any(test.draft, test.carried[-1] if is_own else going)])
    first = [c.at(x, model.place) for x, model in zip(initial, models, strict=False)]
    if is_own or outer:
        first.append(_flag(c, op, initial) if is_own else c.at(outer, EXTRA))  # type: ignore[arg-type]
    types = tuple(c.grown(x.shape, x.place) for x in models)
    result = _results(c, op, types, [x.made for x in first], models, condition=condition, body=body)
    triples = zip(flatten(result), following, step.carried, strict=False)
    return unflatten(
        op.shape, (x if y is same else z for x, (z, y, same) in zip(initial, triples, strict=True))
    )


def _flag(c: Carrier, op: Instruction, carried: Sequence[Value]) -> Value:
    """For each row, whether it takes another trip."""
    arguments: Any = unflatten(tuple(operand.shape for operand in op.operands), iter(carried))
    (going,) = flatten(c.run(op.attributes["condition"], arguments))
    return c.at(_while_active(c, going), EXTRA)


def _any(draft: Arrays, going: Value | Refused) -> Instruction:
    flags = going.operands[0] if isinstance(going, Refused) else going
    if flags.place is None:
        return flags.made
    axes = tuple(range(len(flags.made.shape.dims)))
    start = draft.constant(False, PRED)
    return draft.add(
        "reduce", _FLAG, flags.made, start, to_apply=combiner("or", PRED), dimensions=axes
    )


def _check_frozen(going: Refused, step: _Trip, following: Sequence[Value]) -> None:
    """`vmap` makes a loop go on while any row does, and keeps each row that is done as it is.

    Only then may a condition look at all rows: further trips change nothing for a row.
    """
    again = step.run("condition")
    if not isinstance(again, Refused) or again.op is None or not _is_any(again):
        raise going.error
    flags = _unspread(again.operands[0].made)
    for y, x in zip(following, step.carried, strict=True):
        made = y.made
        is_kept = made.opcode == "select" and made.operands[2] is x.made
        if y is not x and not (is_kept and _same(_unspread(made.operands[0]), flags)):
            raise going.error


def _is_any(going: Refused) -> bool:
    assert going.op
    if going.op.opcode != "reduce" or len(going.operands) != 2 or going.op.shape != _FLAG:
        return False
    join, start = going.op.attributes["to_apply"], going.operands[1].made.attributes.get("value")
    is_or = join.root.opcode in ("or", "maximum") and set(join.root.operands) == set(
        join.parameters
    )
    return is_or and isinstance(start, np.ndarray) and not start


def _unspread(x: Instruction) -> Instruction:
    while x.opcode in ("broadcast", "reshape"):
        (x,) = x.operands
    return x


def _same(a: Instruction, b: Instruction) -> bool:
    """Whether two instructions compute the same from the same parameters."""
    pending, seen = [(a, b)], set()
    while pending:
        x, y = pair = pending.pop()
        if x is y or pair in seen:
            continue
        seen.add(pair)
        if (x.opcode, x.shape, len(x.operands)) != (y.opcode, y.shape, len(y.operands)):
            return False
        if x.opcode == "parameter" or not all(
            map(_equal, x.attributes.values(), y.attributes.values())
        ):
            return False
        pending += zip(x.operands, y.operands, strict=True)
    return True


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.tobytes() == b.tobytes()
    if hasattr(a, "instructions"):
        return format_computations(a) == format_computations(b) if a is not b else True
    return bool(a == b)
