"""Names the variables. A name is used again once its value is dead, which frees that value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from hlo2graph.backends.torch.python.expressions import Variable
from hlo2graph.backends.torch.python.names import Lender
from hlo2graph.backends.torch.python.statements import Statement, walk

_SOON = 10  # statements: a dead value whose name is bound again so soon needs no `del`


@dataclass
class _Spans:
    """From where to where each variable lives, in positions that count all statements in order."""

    start: dict[Variable, int]
    end: dict[Variable, int] = field(default_factory=dict)
    position: int = 0

    def scan(self, block: Sequence[Statement], loops: list[tuple[int, list[Variable]]]) -> None:
        for statement in block:
            self.position += 1
            for x in statement.value.reads:
                self.end[x] = self.position
                # What comes from outside a loop is needed again on the next trip.
                for start, outlasting in loops:
                    if self.start[x] <= start:
                        outlasting.append(x)
                        break
            for x in statement.targets:
                self.start.setdefault(x, self.position)
                if x in self.end:
                    self.end[x] = self.position
            if statement.kind in ("for", "while"):
                outlasting = []
                self.scan(statement.body, [*loops, (self.position, outlasting)])
                self.position += 1
                self.end.update(dict.fromkeys(outlasting, self.position))
            elif statement.body:
                self.scan(statement.body, loops)


class Naming:
    """`names` has each variable's name, and `deleted` the names to `del` after a statement."""

    def __init__(
        self, parameters: Sequence[Variable], block: list[Statement], reserved: Collection[str]
    ) -> None:
        self._spans = _Spans(dict.fromkeys(parameters, 0))
        self._spans.scan(block, [])
        self._dying: dict[int, list[Variable]] = defaultdict(list)
        for x, position in self._spans.end.items():
            self._dying[position].append(x)
        self._lender = Lender(reserved)
        self._position = 0
        self.names = {x: self._lender.take(x.name) for x in parameters}
        self._name_all(block)
        self.deleted = self._deletions(block)

    def _name_all(self, block: Sequence[Statement]) -> None:
        for statement in block:
            self._position += 1
            dying = sorted(self._dying[self._position], key=self._spans.start.__getitem__)
            new = [x for x in statement.targets if x not in self.names]
            if len(statement.targets) == len(new) == 1 and statement.kind != "for":
                self._inherit(new[0], dying, is_copy=statement.value.variable is not None)
            self._release(dying)
            for x in new:
                if x not in self.names:
                    self.names[x] = self._lender.take(x.name) if x in self._spans.end else "_"
            self._name_all(statement.body)
            if statement.kind in ("for", "while"):
                self._position += 1
                self._release(self._dying[self._position])

    def _inherit(self, x: Variable, dying: list[Variable], *, is_copy: bool) -> None:
        for old in dying:
            if is_copy or old.name == x.name or x.follows(old):
                self.names[x], x.name, x.claim = self.names[old], old.name, old.claim
                dying.remove(old)
                return

    def _release(self, dying: list[Variable]) -> None:
        for x in dying:
            self._lender.give_back(self.names[x])

    def _deletions(self, block: list[Statement]) -> dict[Statement, list[str]]:
        last_read = {x: i for i, s in enumerate(block) for t in walk([s]) for x in t.value.reads}
        next_bound: dict[str, int] = {}
        bound_until: dict[Variable, int] = {}
        for i, statement in reversed(list(enumerate(block))):
            if statement.kind == "assign":
                for x in statement.targets:
                    bound_until[x] = next_bound.get(self.names[x], len(block))
            for inner in walk([statement]):
                next_bound.update({self.names[x]: i for x in inner.targets})
        deleted: dict[Statement, list[str]] = defaultdict(list)
        for x, until in reversed(bound_until.items()):
            if x.is_large and x in last_read and until - last_read[x] > _SOON:
                after = last_read[x] + (block[last_read[x] + 1].kind == "else")
                deleted[block[after]].append(self.names[x])
        return deleted
