"""The values of attributes that are no plain Python values."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Elided:
    """Stands for the values of a constant that the file has lost."""

    fix: str  # the call that exports the program whole


@dataclass(frozen=True, slots=True)
class WindowDim:
    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1
    reversal: bool = False
