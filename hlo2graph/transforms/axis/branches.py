"""Conditionals. Where each row takes its own branch, all branches run and each row selects."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hlo2graph.hlo import Computation, Instruction, Shape
from hlo2graph.hlo.dtypes import PRED, S32
from hlo2graph.hlo.shape import types_in
from hlo2graph.transforms.axis.arrays import Arrays
from hlo2graph.transforms.axis.carrier import Carrier, carries
from hlo2graph.transforms.axis.values import Place, Tree, Value, flatten, unflatten

FLAG = Shape(PRED)


def chosen(c: Carrier, flag: Value, yes: Value, no: Value) -> Value:
    if yes is no or not isinstance(yes.shape, Shape):
        return yes
    flags = c.do("broadcast", Shape(PRED, yes.shape.dims), flag, dimensions=())
    return c.do("select", yes.shape, flags, yes, no)


def if_active(c: Carrier, flag: Value) -> Value:
    return c.do("and", FLAG, flag, c.active) if c.active else flag


def as_declared(op: Instruction, values: Sequence[Value]) -> list[Value]:
    """The values with the types of `op`'s results, in which a size may be less exact."""
    return [replace(x, shape=t) for x, t in zip(values, types_in(op.shape), strict=True)]


def results_of(c: Carrier, made: Instruction, models: Sequence[Value]) -> list[Value]:
    """Add a loop or a conditional, whose results have their rows where the models do."""
    made.shape = tuple(c.grown(x.shape, x.place) for x in models)
    c.draft.instructions.append(made)
    return [replace(x, made=part) for x, part in zip(models, c.draft.unpack(made), strict=True)]


@carries("conditional")
def conditional(c: Carrier, op: Instruction, index: Any, *arguments: Tree) -> Tree:
    (index,), branches = flatten(index), op.attributes["branches"]
    if index.place:
        return unflatten(op.shape, iter(_all_branches(c, branches, index, arguments)))
    drafts = [c.inner(branch.name) for branch in branches]
    given = [[*flatten(argument), *filter(None, [c.active])] for argument in arguments]
    results = list(map(functools.partial(_branch, c), drafts, branches, given))
    # Each result has its rows where the first branch that gives it rows has them.
    models = [next((y for y in ys if y.place), ys[0]) for ys in zip(*results, strict=True)]
    finished = []
    for draft, ys in zip(drafts, results, strict=True):
        with c.inside(draft, None):
            placed = tuple(c.at(y, model.place) for y, model in zip(ys, models, strict=True))
            finished.append(draft.finish([c.packed(placed)]))
    operands = index.made, *(c.packed(tuple(xs)) for xs in given)
    made = replace(op, operands=operands, attributes=op.attributes | {"branches": tuple(finished)})
    return unflatten(op.shape, iter(results_of(c, made, as_declared(op, models))))


def _branch(c: Carrier, draft: Arrays, branch: Computation, xs: Sequence[Value]) -> list[Value]:
    def is_alike(x: Value, place: Place) -> bool:
        return c.alike.differing(x.made, place) is None

    parts = draft.unpack(draft.parameter(tuple(x.made.shape for x in xs)))
    pairs = list(zip(xs, parts, strict=True))
    c.alike.sources |= {part: functools.partial(is_alike, x) for x, part in pairs}
    inside = [replace(x, made=part) for x, part in pairs]
    with c.inside(draft, c.active and inside[-1]):
        return flatten(c.run(branch, [unflatten(branch.parameters[0].shape, iter(inside))]))


def _all_branches(
    c: Carrier, branches: Sequence[Computation], index: Value, arguments: Sequence[Tree]
) -> list[Value]:
    """An index that is out of range picks the last branch."""
    is_equal = functools.partial(c.do, "compare", FLAG, index, direction="EQ", total_order=False)
    if index.shape.dtype == PRED:
        flags = [index]
    else:
        flags = [is_equal(c.constant(number, S32)) for number in range(len(branches) - 1)]
    early = functools.reduce(functools.partial(c.do, "or", FLAG), flags, c.constant(False, PRED))
    flags.append(c.do("not", FLAG, early))
    results: list[Value] = []
    for flag, branch, argument in zip(flags, branches, arguments, strict=True):
        with c.inside(c.draft, if_active(c, flag)):
            ys = flatten(c.run(branch, [argument]))
        results = [chosen(c, flag, *pair) for pair in zip(ys, results or ys, strict=True)]
    return results
