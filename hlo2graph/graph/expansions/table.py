"""The table of expansions. Each takes what its op takes, and may return None for some types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hlo2graph.graph.table import Function

EXPANSIONS: dict[str, Callable[..., Any]] = {}


def expands(name: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        assert name not in EXPANSIONS, name
        EXPANSIONS[name] = function
        return function

    return register
