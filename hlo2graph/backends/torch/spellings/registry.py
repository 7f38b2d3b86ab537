"""A spelling takes the writer and a node, and gives an expression for the node's outputs.

It may look through the node's inputs: whatever no expression reads is left out of the code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from hlo2graph.backends.torch.python.expressions import Bulk, Expression
from hlo2graph.backends.torch.writer import Writer
from hlo2graph.graph import Node

Spell: TypeAlias = Callable[[Writer, Node], Expression]


class Spelling(NamedTuple):
    spell: Spell
    bulk: Bulk


SPELLINGS: dict[str, Spelling] = {}


def spells(*ops: str, bulk: Bulk = Bulk.PLAIN) -> Callable[[Spell], Spell]:
    def register(spell: Spell) -> Spell:
        SPELLINGS.update(dict.fromkeys(ops, Spelling(spell, bulk)))
        return spell

    return register


def dim(axis: int, rank: int) -> int:
    """The last of several axes is -1."""
    return -1 if axis == rank - 1 > 0 else axis


def dims(axes: Sequence[int], rank: int) -> Expression:
    return dim(axes[0], rank) if len(axes) == 1 else tuple(axes)
