"""Shortens the way to the weights of a numbered layer: `layer = self.encoder.layers[3]`."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from hlo2graph.backends.torch.members import BATCH_NORM, Member, Tree
from hlo2graph.backends.torch.python import repeats
from hlo2graph.backends.torch.python.expressions import Code, Expression, Variable, code
from hlo2graph.backends.torch.python.statements import Statement, walk
from hlo2graph.graph import Value

_NAMES = ("layer", "statistics")  # Flax keeps what is not trained in a tree of its own
_LONGEST = 32  # characters of a way that needs no alias
_FEWEST = 4  # weights in a section


class Sections:
    """The `Place` of the form without `layers`, where all code stands in the model itself."""

    def __init__(self, weights: Tree, is_stack: Callable[[Member], bool]) -> None:
        self._weights = weights
        self._is_stack, self._parts = functools.cache(is_stack), itertools.count(1)
        self._aliases: dict[Member, Variable] = {}
        self._counts = Counter(
            group for place in weights.places.values() for group in place.groups()
        )
        trained = (place for place in weights.places.values() if place.is_trained)
        self._trained = {group for place in trained for group in place.groups()}

    def access(self, x: Value) -> Expression | None:
        place = self._weights.places.get(x)
        return None if place is None else self.module(place)

    def batch_norm(self, xs: Sequence[Value]) -> Expression | None:
        places = [self._weights.places.get(x) for x in xs]
        group = places[0].parent if places[0] else None
        if group is None or None in places or places != [*map(group.members.get, BATCH_NORM)]:
            return None
        return self.module(group)

    def anchor(self, inputs: Sequence[Expression]) -> Expression:
        return self._weights.anchor(inputs)

    def part_name(self) -> str:
        return f"_part_{next(self._parts)}"

    def module(self, member: Member) -> Expression:
        if (group := next(self._sections(list(member.groups())), None)) is None:
            return member.access(self._weights.root, "self")
        if group not in self._aliases:
            self._aliases[group] = Variable(_NAMES[group not in self._trained], is_alias=True)
        return member.access(group, self._aliases[group])

    def _sections(self, groups: list[Member]) -> Iterator[Member]:
        """Those of the groups around a weight that deserve an alias, the best first."""
        for group in groups:
            is_block = group.path[-1][-1].isdigit() and self._counts[group] >= _FEWEST
            if is_block and any(member.members for member in group.members.values()):
                yield group
        yield from (group for group in groups if group.parent and self._is_stack(group.parent))
        for group in groups[:1]:
            if self._counts[group] > 1 and len(self._way(group).text) > _LONGEST:
                yield group

    def rolled(self, lines: list[str]) -> list[str]:
        """The lines of a function, with a loop for each run of layers that are alike."""
        lists = {group.parent for group in self._aliases if group.parent and group.parent.is_list}
        lengths = {self._way(group).text: len(group.members) for group in lists}
        return repeats.rolled(lines, _NAMES, lengths)

    def _way(self, group: Member) -> Code:
        return code(group.access(self._weights.root, "self"))

    def introduced(self, block: list[Statement]) -> list[Statement]:
        """`block`, with each alias assigned just before it is first read."""
        groups = {alias: group for group, alias in self._aliases.items()}
        result = []
        for i, statement in enumerate(block):
            whole = block[i : i + 1 + (statement.kind == "if")]
            for x in (x for inner in walk(whole) for x in inner.value.reads if x in groups):
                result.append(Statement("assign", [x], self._way(groups.pop(x))))
            result.append(statement)
        return result
