"""Functions without their numbers and their variables' names, to tell which are alike."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from hlo2graph.backends.torch.python.expressions import Code, Expression, Use, Variable, code
from hlo2graph.backends.torch.python.statements import Method, walk

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e-?[0-9]+)?")


class Skeleton:
    def __init__(self, methods: Sequence[Method]) -> None:
        self._methods = methods
        self.numbers: list[str] = []
        self.form = tuple(self._parts())

    def _parts(self) -> Iterator[object]:
        order: dict[Variable, int] = {}
        for method in self._methods:
            yield tuple(order.setdefault(x, len(order)) for x in method.parameters)
            for statement in walk(method.body):
                yield statement.kind, len(statement.body)
                yield tuple(order.setdefault(x, len(order)) for x in statement.targets)
                for part in statement.value.parts:
                    if isinstance(part, Use):
                        yield order.setdefault(part.variable, len(order))
                    elif _NUMBER.fullmatch(part):
                        self.numbers.append(part)
                        yield None
                    else:
                        yield part

    def fill(self, numbers: Sequence[Expression]) -> None:
        """Write other expressions, which need no parentheses, in the places of the numbers."""
        remaining = iter(numbers)
        for statement in (x for method in self._methods for x in walk(method.body)):
            parts: list[str | Use] = []
            for part in statement.value.parts:
                is_number = isinstance(part, str) and _NUMBER.fullmatch(part)
                parts += code(next(remaining)).parts if is_number else [part]
            statement.value = Code(tuple(parts), statement.value.precedence)
