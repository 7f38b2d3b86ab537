"""A topological order without recursion, for instructions and for computations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def needs_first(
    nodes: Iterable[Node],
    needs: Callable[[Node], Iterable[Node]],
    cycle: Callable[[Node], Exception],
) -> list[Node]:
    """The nodes and all that they need, each after its needs. An order that is valid is kept."""
    done: dict[Node, None] = {}
    for start in nodes:
        if start in done:
            continue
        path = {start: iter(needs(start))}
        while path:
            node = next(reversed(path))
            for need in path[node]:
                if need in path:
                    raise cycle(need)
                if need not in done:
                    path[need] = iter(needs(need))
                    break
            else:
                done[path.popitem()[0]] = None
    return list(done)
