"""What `__init__` assigns, as text with holes for the settings in which equal blocks may differ."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from hlo2graph.backends.torch import literals
from hlo2graph.backends.torch.members import Member
from hlo2graph.backends.torch.python.names import is_plain, quoted
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import DType


@dataclass(frozen=True)
class Setting:
    """An argument of a constructor. Two are equal whatever their values."""

    name: str
    value: str = field(compare=False)
    default: str | None = None  # with this value it is left out
    is_keyword: bool = True
    comma: str = ""

    def __str__(self) -> str:
        keyword = f"{self.name}=" * self.is_keyword
        return "" if self.value == self.default else f"{self.comma}{keyword}{self.value}"


Declaration: TypeAlias = tuple[str | Setting, ...]


def text(declaration: Declaration) -> str:
    pieces = [piece for piece in map(str, declaration) if piece]
    pairs = itertools.pairwise(["", *pieces])
    return "".join(piece.removeprefix(", ") if last[-1:] == "(" else piece for last, piece in pairs)


def called(function: str, settings: Sequence[Setting]) -> Declaration:
    return f"{function}(", *(replace(each, comma=", ") for each in settings), ")"


def dtype_setting(dtype: DType) -> Setting:
    return Setting("dtype", literals.dtype_name(dtype), literals.dtype_name(dtypes.F32))


def of_tensor(member: Member) -> Declaration:
    assert member.value is not None
    sizes = [Setting("size", str(size), is_keyword=False) for size in member.value.shape]
    function = "parameter" if member.is_trained else "buffer"
    return called(function, [*sizes, dtype_setting(member.value.dtype)])


def of_container(
    group: Member, inner: dict[str, Declaration], is_chain: bool, loops: Container[int] = ()
) -> Declaration:
    """A module with no code of its own. `is_chain` says that it is called, as a Sequential.

    Each run of equal items is written as a loop, if it has several or `loops` has its position.
    """
    if group.is_list:
        items = [inner[name] for name in sorted(inner, key=int)]
        if is_chain:
            return "nn.Sequential(", *_listed(items), ")"
        found = runs(inner)
        if len(found) == 1 and (len(items) > 1 or 0 in loops):
            return "nn.ModuleList(", *_repeated(items), ")"
        items = [
            ("*(", *_repeated(run), ")") if len(run) > 1 or i in loops else run[0]
            for i, run in enumerate(found)
        ]
        return "nn.ModuleList([", *_listed(items), "])"
    if not group.is_numbered and all(map(is_plain, inner)):
        return "Group(", *_listed([(f"{name}=", *each) for name, each in inner.items()]), ")"
    table = _listed([(f"{quoted(name)}: ", *each) for name, each in inner.items()])
    return "nn.ModuleDict({" if group.is_numbered else "Group(**{", *table, "})"


def runs(items: dict[str, Declaration]) -> list[list[Declaration]]:
    ordered = (items[name] for name in sorted(items, key=int))
    return [list(run) for _, run in itertools.groupby(ordered, text)]


def _repeated(run: Sequence[Declaration]) -> Declaration:
    return *run[0], " for _ in range(", Setting("depth", str(len(run)), is_keyword=False), ")"


def _listed(items: Sequence[Declaration]) -> Declaration:
    return tuple(part for item in items for part in (", ", *item))[1:]
