"""Tables of rules, which a decorator on each rule fills."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Registrar(Protocol):
    def __call__(self, *names: str) -> Callable[[Rule], Rule]: ...


def registrar(table: dict[str, Any]) -> Registrar:
    """`@registrar(table)("a", "b")` enters a function in the table under both names."""

    def for_names(*names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            assert table.keys().isdisjoint(names), f"two rules for one of {names}"
            table.update(dict.fromkeys(names, rule))
            return rule

        return register

    return for_names
