"""Finds the input that a user means: by its name, by its position, or by the end of its path."""

from __future__ import annotations

import re
from collections import defaultdict

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Input, Module, Shape
from hlo2graph.names import listing
from hlo2graph.readers.binding import trees

_POSITION = re.compile(r"(?:arr_)?([0-9]{1,9})")  # numpy.savez names unnamed arrays so
_WHOLE, _IN_ARGUMENT, _ENDING = range(3)  # how much of a path a key is; the first is best

Endings = dict[tuple[str, ...], list[tuple[int, Input]]]


class Index:
    """It also finds a weight that is bound already, as the input that it was."""

    def __init__(self, module: Module) -> None:
        self.inputs = module.inputs
        bound = [Input(w.name, Shape(w.value.dtype, w.value.shape), w.leaf) for w in module.weights]
        by_leaf = {port.leaf: port for port in (*bound, *module.inputs)}
        self._aliases = {k: by_leaf[leaf] for k, leaf in module.aliases.items() if leaf in by_leaf}
        self._names = {port.name: port for port in (*bound, *module.inputs)}
        self._endings: Endings = defaultdict(list)
        self._variables: Endings = defaultdict(list)  # NNX ends each path in `.value`
        for port in self._names.values():
            parts = trees.parts(port.name)
            for table, path in ((self._endings, parts), (self._variables, _variable(parts))):
                for skipped in range(len(path)):
                    table[path[skipped:]].append((min(skipped, _ENDING), port))

    def find(self, path: trees.Path) -> Input | None:
        key = trees.spelled(path)
        is_place = len(path) == 1 and isinstance(path[0], int)
        if not is_place and key in self._names:
            return self._names[key]
        if position := _POSITION.fullmatch(key):
            if int(position[1]) >= len(self.inputs):
                raise ConversionError(
                    f"an array is asked for at position {position[1]}, and the program has"
                    f" {len(self.inputs)} inputs",
                    fix="count positions from 0",
                )
            return self.inputs[int(position[1])]
        matches = self._matches(trees.parts(key))
        best = min((rank for rank, _ in matches), default=_WHOLE)
        found = [port for rank, port in matches if rank == best]
        if len(found) > 1:
            raise ConversionError(
                f"{key!r} could be for any of {listing(port.name for port in found)}",
                fix="give it the input's whole name",
            )
        return found[0] if found else self._aliases.get(key.removeprefix("%"))

    def knows(self, parts: tuple[str, ...], *, endings: bool = True) -> bool:
        """Whether these steps are an input's path, or with `endings` even just the end of one."""
        return any(endings or rank < _ENDING for rank, _ in self._matches(parts))

    def within(self, name: str) -> list[Input]:
        """The inputs whose paths start with this one, such as all of the argument `batch`."""
        start = trees.parts(name)
        return [x for x in self.inputs if start and trees.parts(x.name)[: len(start)] == start]

    def _matches(self, parts: tuple[str, ...]) -> list[tuple[int, Input]]:
        return self._endings.get(parts) or self._variables.get(_variable(parts), [])


def _variable(parts: tuple[str, ...]) -> tuple[str, ...]:
    return parts[:-1] if parts[1:][-1:] == ("value",) else parts
