"""The table of expansions. Each takes what its op takes, and may return None for some types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hlo2graph.tables import registrar

EXPANSIONS: dict[str, Callable[..., Any]] = {}
expands = registrar(EXPANSIONS)
