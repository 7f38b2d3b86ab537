"""Statements, and the passes that turn one assignment an op into what a person would write."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hlo2graph.backends.torch.python.expressions import Bulk, Claim, Code, Use, Variable, binding

_DEPTH = 3  # brackets within brackets, in such an expression
_WIDTH = 76  # characters of an expression that is made by nesting, at most


@dataclass(eq=False, slots=True)
class Statement:
    """`targets = value`, or `for targets in value`, `if value`, or for "do" just `value`.

    A variable is assigned once, unless it is carried by a loop or is the result of a branch. Those
    get their values by an "update" at the end of a body. "while" is `while True`, and each "if"
    has an "else" after it.
    """

    kind: Literal["assign", "update", "do", "for", "while", "if", "else"]
    targets: Sequence[Variable] = ()
    value: Code = field(default=Code(()))
    body: list[Statement] = field(default_factory=list)


@dataclass
class Method:
    name: str
    parameters: list[Variable]
    body: list[Statement]


def walk(block: Sequence[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if statement.body:
            yield from walk(statement.body)


def tidy(block: list[Statement]) -> list[Statement]:
    """Drop what nothing reads, nest short expressions, and update variables where they can be."""
    block = _without_dead(block, _live(block))
    statements = list(walk(block))
    reads = Counter(x for statement in statements for x in statement.value.reads)
    writes = Counter(x for statement in statements for x in statement.targets)
    return _nested(block, {x for x, count in reads.items() if count == 1 and writes[x] == 1})


def _is_assignment(statement: Statement) -> bool:
    return statement.kind in ("assign", "update")


def _live(block: list[Statement]) -> set[Variable]:
    needs: dict[Variable, list[Variable]] = defaultdict(list)
    pending: list[Variable] = []
    for statement in walk(block):
        if _is_assignment(statement):
            for target in statement.targets:
                needs[target] += statement.value.reads
        else:
            pending += statement.value.reads
    live = set()
    while pending:
        live.add(x := pending.pop())
        pending += needs.pop(x, ())
    return live


def _without_dead(block: list[Statement], live: set[Variable]) -> list[Statement]:
    kept = [s for s in block if not _is_assignment(s) or not live.isdisjoint(s.targets)]
    for statement in kept:
        if statement.body:
            statement.body = _without_dead(statement.body, live)
    return kept


def _nested(block: list[Statement], once: set[Variable]) -> list[Statement]:
    """Move each value that is read once into the statement that reads it, within one block."""
    waiting: dict[Variable, tuple[int, Statement]] = {}
    written: dict[Variable, int] = {}
    moved: set[Statement] = set()

    def candidate(x: Variable) -> Statement | None:
        at, source = waiting.get(x, (0, None))
        if source is None or any(written.get(y, -1) > at for y in source.value.reads):
            return None
        return source

    for position, statement in enumerate(block):
        sources = [source for x in statement.value.reads if (source := candidate(x))]
        moved.update(_absorb(statement, sources))
        if statement.body:
            statement.body = _coalesced(_nested(statement.body, once))
        for inner in walk([statement]):
            written.update(dict.fromkeys(inner.targets, position))
        if statement.kind == "assign" and len(statement.targets) == 1:
            (target,) = statement.targets
            if target in once and target.bulk < Bulk.PINNED:
                waiting[target] = position, statement
    return [statement for statement in block if statement not in moved]


def _absorb(statement: Statement, sources: list[Statement]) -> list[Statement]:
    """Nest those of `sources` in `statement` that leave it easy to read, the shortest first."""
    if not sources:
        return []
    target = statement.targets[0] if _is_assignment(statement) else Variable("")
    is_layer, width = target.bulk == Bulk.LAYER, _width(statement.value)
    is_copy = statement.value.variable is not None or _returns_one(statement)
    chosen: dict[Variable, Statement] = {}
    for source in sorted(sources, key=lambda source: _width(source.value)):
        (x,) = source.targets
        added = _width(source.value) - len(x.name)
        is_needless = is_copy or x.bulk == Bulk.CONSTANT
        fits = _fits(x, target, is_layer, width, added)
        fits = fits and _depth(statement.value, x) + _depth(source.value) <= _DEPTH
        if not is_needless and (not fits or _aliases_clash([statement, source, *chosen.values()])):
            continue
        chosen[x] = source
        width += added
        is_main = x.bulk == Bulk.LAYER and target.claim in (Claim.NONE, Claim.LENT)
        if is_main or (target.follows(x) and x.claim != Claim.NONE):
            target.name, target.claim = x.name, x.claim
        target.bulk = max(target.bulk, x.bulk)
    parts: list[str | Use] = []
    for part in statement.value.parts:
        if isinstance(part, Use) and part.variable in chosen:
            parts += binding(chosen[part.variable].value, part.precedence).parts
        else:
            parts.append(part)
    only = statement.value.variable
    precedence = chosen[only].value.precedence if only in chosen else statement.value.precedence
    statement.value = Code(tuple(parts), precedence)
    return list(chosen.values())


def _fits(x: Variable, target: Variable, is_layer: bool, width: int, added: int) -> bool:
    if x.bulk == Bulk.TRIVIAL and is_layer:
        return width + added <= _WIDTH or added <= _WIDTH // 4
    is_same_role = x.name == target.name != "x" and x.bulk == Bulk.PLAIN
    if (
        x.claim == Claim.FIRM
        and x.bulk > Bulk.TRIVIAL
        and x.shape != target.shape
        and not is_same_role
    ):
        return False  # the output of a residual block, say
    if x.bulk == Bulk.LAYER and target.bulk < Bulk.LAYER:
        return width <= _WIDTH // 2 and width + added <= _WIDTH  # an activation, or a residual
    return not is_layer and x.bulk < Bulk.LAYER and width + added <= _WIDTH


def _aliases_clash(statements: list[Statement]) -> bool:
    aliases = {x for statement in statements for x in statement.value.reads if x.is_alias}
    return len(aliases) > len({x.name for x in aliases})


def _returns_one(statement: Statement) -> bool:
    return statement.value.parts[0] == "return " and len(statement.value.parts) == 2


def _width(value: Code) -> int:
    return sum(len(p if isinstance(p, str) else p.variable.name) for p in value.parts)


def _depth(value: Code, at: Variable | None = None) -> int:
    """How many parentheses are open at most, or where a variable is read."""
    depth = deepest = 0
    for part in value.parts:
        if isinstance(part, str):
            depth += part.count("(") - part.count(")")
            deepest = max(deepest, depth)
        elif part.variable is at:
            return depth
    return deepest


def _coalesced(block: list[Statement]) -> list[Statement]:
    """`new = f(x); ...; x = new` becomes `x = f(x); ...`, where nothing between reads `x`."""
    first_write: dict[Variable, int] = {}
    last_read: dict[Variable, int] = {}
    renamed: dict[Variable, Variable] = {}
    kept = []
    for position, statement in enumerate(block):
        source = statement.value.variable
        if statement.kind == "update" and source in first_write and source not in renamed:
            (target,) = statement.targets
            if last_read.get(target, -1) <= first_write[source]:
                renamed[source] = target
                continue
        kept.append(statement)
        for inner in walk([statement]):
            # What a compound statement reads, it may read after it has written.
            last_read.update(dict.fromkeys(inner.value.reads, position + (inner is not statement)))
            if statement.kind != "update":
                for x in inner.targets:
                    first_write.setdefault(x, position)
    for statement in walk(kept) if renamed else ():
        statement.targets = [renamed.get(x, x) for x in statement.targets]
        parts = tuple(
            part._replace(variable=renamed[part.variable])
            if isinstance(part, Use) and part.variable in renamed
            else part
            for part in statement.value.parts
        )
        statement.value = Code(parts, statement.value.precedence)
    return kept
