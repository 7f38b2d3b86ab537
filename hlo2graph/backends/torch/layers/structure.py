"""Paths for the layers of a model that has no names, from how they are wired.

The layers on the two ways into a residual sum are a unit. Units that repeat are blocks.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from hlo2graph.backends.torch.layers.uses import MODULES, Use, Uses
from hlo2graph.graph import Node, Value

Path = list[str]

_REACH = 1000  # values, back from a sum to where its two terms part
_LONGEST_PERIOD = 12  # units


@dataclass(eq=False)
class Unit:
    uses: list[Use]
    nodes: set[Node] = field(default_factory=set)  # none, for a layer that stands alone
    shortcut: list[Use] = field(default_factory=list)

    @property
    def form(self) -> Hashable:
        return tuple(
            (use.kind, use.sources[0].shape if use.sources else ())
            for use in self.uses
            if use.kind in MODULES or len(self.uses) == 1
        )

    def of_kind(self, kind: str) -> list[Use]:
        return [use for use in self.uses if use.kind == kind]


class Structure:
    def __init__(self, uses: Uses) -> None:
        self._uses = uses
        self._use_at = {use.node: use for use in uses.all}
        self._position = {node: i for i, node in enumerate(uses.nodes)}
        self._latest: dict[Value, int] = {}  # the position of the last use that a value needs
        for i, node in enumerate(uses.nodes):
            before = max((self._latest.get(x, -1) for x in node.inputs), default=-1)
            latest = i if node in self._use_at or node.graphs else before
            self._latest.update(dict.fromkeys(node.outputs, latest))
        self.repeated: set[Use] = set()
        self.paths = self._paths(self._units())

    def _units(self) -> list[Unit]:
        """A sum around one unit, or beside it, extends that. One around several is left alone."""
        units: dict[Use, Unit] = {}
        for node in self._uses.nodes:
            if node.op == "Add" and (unit := self._residual(node)):
                met = {units[use] for use in unit.uses if use in units}
                if len(met) <= 1 and any(use not in units for use in unit.uses):
                    for old in met:
                        unit = Unit(self._sorted({*unit.uses, *old.uses}), unit.nodes | old.nodes)
                    units.update(dict.fromkeys(unit.uses, unit))
        return list(dict.fromkeys(units.get(use) or Unit([use]) for use in self._uses.all))

    def _sorted(self, uses: Iterable[Use]) -> list[Use]:
        return sorted(uses, key=lambda use: self._position[use.node])

    def _residual(self, total: Node) -> Unit | None:
        a, b = total.inputs
        if a.shape != b.shape or self._latest.get(a, -1) == self._latest.get(b, -1):
            return None
        sides, heap = {a: 1, b: 2}, sorted(self._entry(x) for x in (a, b))
        passed: dict[Node, int] = {}
        while heap and len(sides) < _REACH:
            *_, x = heapq.heappop(heap)
            if sides[x] == 3:
                return self._unit(total, x, passed)
            if x.node is not None:
                passed[x.node] = sides[x]
                for y in x.node.reads():
                    if y not in self._uses.leaves:
                        if y not in sides:
                            heapq.heappush(heap, self._entry(y))
                        sides[y] = sides.get(y, 0) | sides[x]
        return None

    def _entry(self, x: Value) -> tuple[int, int, Value]:
        return -self._position[x.node] if x.node else 1, id(x), x

    def _unit(self, total: Node, start: Value, passed: dict[Node, int]) -> Unit | None:
        """What follows from `start`, and what only that needs, such as the keys of a memory."""
        inside: set[Node | None] = {total}
        for node in reversed(passed):
            if node.graphs or any(x is start or (x.node and x.node in inside) for x in node.inputs):
                inside.add(node)
        for node in passed:
            if all(reader in inside for y in node.outputs for reader in self._uses.readers[y]):
                inside.add(node)
        nodes = {node for node in passed if node in inside}
        uses = self._sorted(self._use_at[node] for node in nodes if node in self._use_at)
        short, _ = sorted(([u for u in uses if passed[u.node] == s] for s in (1, 2)), key=len)
        return Unit(uses, nodes, short if 2 * len(short) < len(uses) else []) if uses else None

    def _paths(self, units: list[Unit]) -> dict[Use, Path]:
        """Blocks that follow each other make a list."""
        runs: list[tuple[bool, list[list[Unit]]]] = []
        for is_block, part in self._blocks(units):
            if is_block and runs and runs[-1][0]:
                runs[-1][1].append(part)
            else:
                runs.append((is_block, [part]))
        loose = [parts[0][0] for _, parts in runs if len(parts) == 1]
        paths = self._within(loose, is_model=True)
        lists = [parts for _, parts in runs if len(parts) > 1]
        names = _numbered(["layers"] * len(lists))
        if [any(map(self._attends_across, parts[0])) for parts in lists] == [False, True]:
            names = ["encoder_layers", "decoder_layers"]
        for name, parts in zip(names, lists, strict=True):
            for i, part in enumerate(parts):
                inner = self._within(part)
                is_layer = len(inner) == 1 and part[0].uses[0].layer is not None
                paths |= {u: [name, str(i), *([] if is_layer else x)] for u, x in inner.items()}
        return paths

    def _blocks(self, units: list[Unit]) -> Iterator[tuple[bool, list[Unit]]]:
        forms, start = [unit.form for unit in units], 0
        while start < len(units):
            period, count = self._repeats(units, forms, start)
            # A block starts with its residual unit, not with the norm that ends the last one.
            if count > 1 and not units[start].nodes and units[start + 1].nodes:
                count = 1 if self._repeats(units, forms, start + 1) == (period, count) else count
            if count == 1:
                period = 1
            for at in range(start, start + period * count, period):
                part = units[at : at + period]
                self.repeated.update(use for unit in part * (count > 1) for use in unit.uses)
                yield count > 1 or len(part[0].uses) > 1, part
            start += period * count

    def _repeats(self, units: list[Unit], forms: list[Hashable], start: int) -> tuple[int, int]:
        """The period and the count that cover the most. Each repeat must follow from the last."""

        def follows(at: int, period: int) -> bool:
            inputs = (
                x for unit in units[at : at + period] for u in unit.uses for x in u.node.inputs
            )
            last = {self._position[use.node] for use in units[at - 1].uses}
            return any(self._latest.get(x) in last for x in inputs)

        best = 1, 1
        for period in range(1, _LONGEST_PERIOD + 1):
            first, at = forms[start : start + period], start + period
            while forms[at : at + period] == first and follows(at, period):
                at += period
            if at - start > max(period, best[0] * best[1]):
                best = period, (at - start) // period
        return best

    def _within(self, units: Sequence[Unit], is_model: bool = False) -> dict[Use, Path]:
        """Attention and a feed-forward network are modules. Their norms lie beside them."""
        titles = [self._title(unit, is_model or len(units) > 1) for unit in units]
        paths: dict[Use, Path] = {}
        for unit, title in zip(units, _numbered(titles), strict=True):
            roles = self._roles(unit) if title else {}
            for use in unit.uses:
                role = roles.get(use, use.kind)
                if use in unit.shortcut:
                    role = "shortcut" if use is unit.shortcut[0] else f"shortcut_{role}"
                is_beside = roles and use.kind == "norm"
                paths[use] = [f"{title}_norm"] if is_beside else [title, role] if title else [role]
        if is_model and self.repeated and (last := self._uses.all[-1]).kind == "linear":
            paths |= {last: ["head"]} if paths.get(last) == ["linear"] else {}
        return distinct(paths)

    def _title(self, unit: Unit, needs_one: bool) -> str:
        if roles := self._roles(unit):
            kind = "attention" if "o_proj" in roles.values() else "mlp"
            return f"cross_{kind}" if self._attends_across(unit) else kind
        return "block" if needs_one and len(unit.uses) > 1 else ""

    def _attends_across(self, unit: Unit) -> bool:
        """Whether its queries and its keys come from different layers."""
        ends = [use.node for use, role in self._roles(unit).items() if role in ("q_proj", "k_proj")]
        return len({max(self._latest.get(x, -1) for x in node.inputs) for node in ends}) > 1

    def _roles(self, unit: Unit) -> dict[Use, str]:
        dense = unit.of_kind("linear")
        cores = [node for node in unit.nodes if node.op in ("Attention", "Softmax")]
        if unit.of_kind("conv") or len(cores) > 1 or not 2 <= len(dense) <= 3 + len(cores):
            return {}
        *first, last = dense
        if not cores:
            readers = self._uses.readers
            first.sort(key=lambda use: [node.op for node in readers[use.node.output]] == ["Mul"])
            return dict(
                zip([*first, last][::-1], ["down_proj", "up_proj", "gate_proj"], strict=False)
            )
        if len(first) < 3:
            names = ["qkv_proj"] if len(first) == 1 else ["q_proj", "kv_proj"]
            return dict(zip(dense, [*names, "o_proj"], strict=True))
        feeding = [self._ancestors(x, unit) for x in cores[0].inputs[:2]]
        if len(feeding) == 1:  # of a softmax: there may be fewer keys than queries
            first.sort(key=_width, reverse=True)
        first.sort(key=lambda use: [use.node not in nodes for nodes in feeding])
        return dict(zip([*first, last], ["q_proj", "k_proj", "v_proj", "o_proj"], strict=True))

    def _ancestors(self, x: Value, unit: Unit) -> set[Node]:
        found, stack = set(), [x]
        while stack:
            if (node := stack.pop().node) and node in unit.nodes and node not in found:
                found.add(node)
                stack += node.inputs
        return found


def _width(use: Use) -> int:
    return size if isinstance(size := use.node.output.shape[-1], int) else 0


def _numbered(names: Sequence[str]) -> list[str]:
    """A name that occurs twice becomes `conv_1` and `conv_2`."""
    totals, seen, result = Counter(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        result.append(f"{name}_{seen[name]}" if name and totals[name] > 1 else name)
    return result


def distinct(paths: dict[Use, Path]) -> dict[Use, Path]:
    """The same paths, with numbers on those that are equal."""
    names = _numbered([".".join(path) for path in paths.values()])
    return {use: name.split(".") for use, name in zip(paths, names, strict=True)}
