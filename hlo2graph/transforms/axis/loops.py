"""While loops. Where each row has its own condition, the loop goes on while any is true, and a
flag that it carries keeps the other rows as they are."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hlo2graph.hlo import Computation, Instruction
from hlo2graph.hlo.dtypes import PRED
from hlo2graph.hlo.printer import format_computations
from hlo2graph.transforms.axis.arrays import Arrays, combiner
from hlo2graph.transforms.axis.branches import FLAG, as_declared, chosen, if_active, results_of
from hlo2graph.transforms.axis.carrier import Carrier, carries
from hlo2graph.transforms.axis.values import (
    EXTRA,
    Place,
    Refused,
    Tree,
    Value,
    dims_of,
    flatten,
    unflatten,
)


def _run(c: Carrier, op: Instruction, role: str, carried: Sequence[Value]) -> Any:
    values = iter(carried)
    return c.run(op.attributes[role], [unflatten(x.shape, values) for x in op.operands])


class _Trip:
    """A loop's condition or body, for carried values that have their rows where the models do."""

    def __init__(self, c: Carrier, name: str, models: Sequence[Value], has_flag: bool) -> None:
        self.draft = c.inner(name)
        parameters = [self.draft.parameter(c.grown(x.shape, x.place)) for x in models]
        self.carried = [replace(x, made=p) for x, p in zip(models, parameters, strict=True)]
        self.flag = (
            Value(self.draft.parameter(c.grown(FLAG, EXTRA)), FLAG, EXTRA) if has_flag else None
        )
        self.asked: list[tuple[int, Place]] = []  # a shared value, and the rows that it meets
        c.alike.sources |= {p: functools.partial(self._ask, i) for i, p in enumerate(parameters)}

    def _ask(self, number: int, place: Place) -> bool:
        self.asked.append((number, place))
        return True


@carries("while")
def while_(c: Carrier, op: Instruction, *operands: Tree) -> Tree:
    """A carried value gets rows if the body gives it some, or if it changes and meets some. So the
    body is tried until no more do. That ends, since none ever loses them."""
    initial, outer = flatten(operands), c.active
    key = op, outer is None, *(x.place for x in initial)
    places, is_own = c.loops.get(key) or ([x.place for x in initial], False)
    while True:
        pairs = zip(as_declared(op, initial), places, strict=True)
        models, has_flag = [replace(x, place=at) for x, at in pairs], bool(is_own or outer)
        test, step = (
            _Trip(c, op.attributes[r].name, models, has_flag) for r in ("condition", "body")
        )
        with c.inside(test.draft, test.flag):
            going = _run(c, op, "condition", test.carried)
        with c.inside(step.draft, step.flag):
            following = flatten(_run(c, op, "body", step.carried))
            if is_own and step.flag:
                following = list(
                    map(functools.partial(chosen, c, step.flag), following, step.carried)
                )
        stays = [y is x for y, x in zip(following, step.carried, strict=True)]
        found = [at or y.place for at, y in zip(places, following, strict=True)]
        for number, place in test.asked + step.asked:
            if c.traced > 1 and not stays[number]:
                found[number] = found[number] or place
        now = found, isinstance(going, Value) and going.place is not None
        if now == (places, is_own):
            break
        places, is_own = c.loops[key] = now
    for number, place in test.asked + step.asked:
        c.at(initial[number], place)  # this refuses one that differs from row to row

    first = list(map(c.at, initial, places))
    with c.inside(step.draft, step.flag):
        following = list(map(c.at, following, places))
        if isinstance(going, Refused):
            _check_frozen(going, _run(c, op, "condition", step.carried), step.carried, following)
        flag = _going_on(c, op, following) if is_own else step.flag
        body = step.draft.finish([c.packed((*following, *filter(None, [flag])))])
    condition = test.draft.finish([_any(test.draft, test.flag if is_own else going)])
    flags = [_going_on(c, op, initial)] if is_own else [c.at(outer, EXTRA)] if outer else []
    callees = op.attributes | {"condition": condition, "body": body}
    made = replace(op, operands=tuple(x.made for x in first + flags), attributes=callees)
    triples = zip(initial, stays, results_of(c, made, models + flags), strict=False)
    return unflatten(op.shape, (x if is_same else y for x, is_same, y in triples))


def _going_on(c: Carrier, op: Instruction, carried: Sequence[Value]) -> Value:
    """For each row, whether it takes another trip."""
    (going,) = flatten(_run(c, op, "condition", carried))
    return c.at(if_active(c, going), EXTRA)


def _any(draft: Arrays, going: Any) -> Instruction:
    flags: Value = going.operands[0] if isinstance(going, Refused) else going
    if flags.place is None:
        return flags.made
    axes, start = tuple(range(len(dims_of(flags.made)))), draft.constant(False, PRED)
    either = combiner("or", PRED)
    return draft.add("reduce", FLAG, flags.made, start, to_apply=either, dimensions=axes)


def _check_frozen(
    going: Refused, again: Tree, carried: Sequence[Value], following: Sequence[Value]
) -> None:
    """`vmap` makes a loop go on while any row does, and keeps each row that is done as it is.

    Only then may a condition look at all rows: further trips change nothing for a row. `again` is
    the condition on what the body takes.
    """
    if not isinstance(again, Refused) or again.op is None or not _is_any(again):
        raise going.error
    flags = _unspread(again.operands[0].made)
    for y, x in zip(following, carried, strict=True):
        made = y.made
        is_kept = made.opcode == "select" and made.operands[2] is x.made
        if y is not x and not (is_kept and _same(_unspread(made.operands[0]), flags)):
            raise going.error


def _is_any(going: Refused) -> bool:
    assert going.op
    if going.op.opcode != "reduce" or len(going.operands) != 2 or going.op.shape != FLAG:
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
    if isinstance(a, Computation):
        return format_computations(a) == format_computations(b) if a is not b else True
    return bool(a == b)
