"""Choosing one module where a dump folder or a log holds several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module
from hlo2graph.names import listing

_LISTED = 12


@dataclass(frozen=True)
class Candidate:
    """A module among others, which is read only when it is needed."""

    id: str  # distinct among them; what `module=` takes
    name: str
    size: int  # in bytes
    read: Callable[[], Module] = field(repr=False)
    path: Path | None = None
    # Where a dump holds the arguments of a call, this gives them to the module.
    with_values: Callable[[Module], Module] | None = field(default=None, repr=False)

    def read_with_values(self) -> Module:
        return self.with_values(self.read()) if self.with_values else self.read()

    @cached_property
    def signature(self) -> str:
        try:
            module = self.read()
        except ConversionError as error:
            return f"unreadable: {error.reason.splitlines()[0]}"
        inputs = listing((str(port.shape) for port in module.inputs), 4) if module.inputs else ""
        return f"({inputs}) -> {listing((str(port.shape) for port in module.outputs), 4)}"


def choose(candidates: Sequence[Candidate], wanted: str | int | None, holder: str) -> Candidate:
    """The only module, or the one with this id, name or file name, or part of its name."""
    found = list(candidates) if wanted is None else _matching(candidates, str(wanted))
    if len(found) == 1:
        return found[0]
    if wanted is None:
        problem = f"{holder} holds {len(found)} modules"
    else:
        problem = f"{holder} holds {len(found) or 'no'} modules that match {wanted!r}"
    shown = sorted(found or candidates, key=lambda candidate: -candidate.size)
    rows = [
        f"  {c.id:>6}  {c.name[:40]:<24} {c.size:>11,} B  {c.signature}" for c in shown[:_LISTED]
    ]
    if len(shown) > _LISTED:
        rows.append(f"  and {len(shown) - _LISTED} smaller ones")
    raise ConversionError(
        "\n".join([f"{problem}:", *rows]),
        fix=f"choose one by its number or name, such as --module {shown[0].id}",
    )


def _matching(candidates: Sequence[Candidate], wanted: str) -> list[Candidate]:
    def by_id(candidate: Candidate) -> bool:
        return candidate.id.lstrip("0") == wanted.removeprefix("module_").lstrip("0")

    def by_name(candidate: Candidate) -> bool:
        return wanted == candidate.name

    def by_part(candidate: Candidate) -> bool:
        return wanted in (candidate.path.name if candidate.path else candidate.name)

    for matches in (by_id,) if wanted.isdigit() else (by_id, by_name, by_part):
        if found := list(filter(matches, candidates)):
            return found
    return []
