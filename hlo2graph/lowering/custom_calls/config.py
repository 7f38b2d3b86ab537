"""Reads the settings of a custom call."""

from __future__ import annotations

from typing import Any

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction


def setting(op: Instruction, name: str, default: Any = None) -> Any:
    """An entry of a custom call's `backend_config`. Without a default, it must be there."""
    config = op.attributes["backend_config"]
    if isinstance(config, bytes) and config.lstrip().startswith(b"{") and name.encode() in config:
        raise ValueError(f"its backend_config gives {name}, but cannot be read")
    value = config.get(name, default) if isinstance(config, dict) else default
    if value is None:
        raise ValueError(f"its backend_config does not give {name}")
    return value


def flag(x: Value) -> int:
    """A setting that an older custom call takes as a scalar operand."""
    if (value := g.scalar(x)) is None:
        raise ConversionError(
            "one of its settings is computed at run time",
            fix="export the program before XLA optimizes it, or with a newer JAX",
        )
    return int(value)
