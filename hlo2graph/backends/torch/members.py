"""A model's tensors, as a tree of modules that gives their names."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hlo2graph.backends.torch.python.expressions import Expression, attribute, call, subscript
from hlo2graph.backends.torch.python.names import is_plain, quoted
from hlo2graph.graph import Value
from hlo2graph.hlo import dtypes

BATCH_NORM = {"weight": True, "bias": True, "running_mean": False, "running_var": False}
_DEEPEST = 24  # parts of a dotted name
_MEMBERS_OF_EVERY_MODULE = re.compile(
    "T_destination|add_module|apply|bfloat16|buffers|call_super_init|children|compile|cpu|cuda"
    "|double|dump_patches|eval|extra_repr|float|forward|half|ipu|load_state_dict|modules|mtia"
    "|parameters|requires_grad_|share_memory|state_dict|to|to_empty|train|training|type|xpu"
    "|zero_grad|get_(buffer|extra_state|parameter|submodule)|set_(extra_state|submodule)"
    "|named_(buffers|children|modules|parameters)|register_(buffer|module|parameter|.*_hook)"
    "|__.*__|_(apply|buffers|get_name|modules|parameters|version|.*(hooks?|call).*"
    "|.*state_dict|named_members|non_persistent_buffers_set|replicate_for_data_parallel"
    "|slow_forward|part_[0-9]+|)"
)


@dataclass(eq=False)
class Member:
    """A tensor, or a group of the tensors whose names start alike."""

    path: tuple[str, ...] = ()
    parent: Member | None = None
    value: np.ndarray | None = None
    is_layer: bool = False  # it is one of torch's own modules, whose members are fixed
    is_trained: bool = False
    layout: tuple[int, ...] = ()  # its axes as they lie in memory, if not in their own order
    members: dict[str, Member] = field(default_factory=dict)

    def groups(self) -> Iterator[Member]:
        """Those that hold this, from the inside out, without the model itself."""
        group = self.parent
        while group is not None and group.parent is not None:
            yield group
            group = group.parent

    def is_within(self, group: Member) -> bool:
        """Whether this is `group`, or lies below it."""
        return self.path[: len(group.path)] == group.path

    def access(self, group: Member, code: Expression) -> Expression:
        """The way down to this from `group`, for which `code` stands."""
        if self is group or self.parent is None:
            return code
        outer, name = self.parent.access(group, code), self.path[-1]
        if self.parent.is_numbered:
            return subscript(outer, name if self.parent.is_list else quoted(name))
        return attribute(outer, name) if is_plain(name) else call("getattr", outer, quoted(name))

    @functools.cached_property
    def is_numbered(self) -> bool:
        """Whether this holds only groups, each under a number."""
        return (
            self.parent is not None
            and bool(self.members)
            and all(
                re.fullmatch("0|[1-9][0-9]{0,8}", name) and member.value is None
                for name, member in self.members.items()
            )
        )

    @functools.cached_property
    def is_list(self) -> bool:
        return self.is_numbered and max(map(int, self.members)) < len(self.members)


class Tree:
    def __init__(self) -> None:
        self.root = Member()
        self.places: dict[Value, Member] = {}
        self._repeats: Counter[tuple[str, ...]] = Counter()

    def arrays(self) -> dict[str, np.ndarray]:
        return {".".join(place.path): np.asarray(place.value) for place in self.places.values()}

    def anchor(self, inputs: Sequence[Expression]) -> Expression:
        """A tensor on the model's device: a weight, or an input, or else one made for this."""
        if inputs and not self.places:
            return inputs[0]
        if not self.places:
            self.store(Value(dtypes.F32, (0,), const=np.zeros(0, dtypes.F32)), "anchor", False)
        nearest = min(self.places.values(), key=lambda place: len(".".join(place.path)))
        return nearest.access(self.root, "self")

    def group(self, path: Sequence[str]) -> Member:
        group = self.root
        for part in map(_legal, path):
            while (old := group.members.get(part)) and (old.value is not None or old.is_layer):
                part += "_"
            group = group.members.setdefault(part, Member((*group.path, part), group))
        return group

    def add(self, name: str, within: Member | None = None) -> Member:
        """A new member, as near to the dotted name as is free."""
        *outer, last = name.encode(errors="replace").decode().split(".", _DEEPEST)
        group = within or self.group(outer)
        wish = last = _legal(last.replace(".", "_"))
        while last in group.members:
            self._repeats[*group.path, wish] += 1
            last = f"{wish}_{self._repeats[*group.path, wish] + 1}"
        group.members[last] = Member((*group.path, last), group)
        return group.members[last]

    def store(self, x: Value, name: str, is_trained: bool, within: Member | None = None) -> Member:
        array = np.asarray(x.const)
        if dtypes.is_complex(x.dtype):  # safetensors cannot hold every complex type
            array = np.stack([array.real, array.imag], -1)
        place = self.places[x] = self.add(name, within)
        place.value, place.is_trained = array, is_trained
        return place


def _legal(part: str) -> str:
    """torch refuses a name that is empty, or that a module uses itself."""
    if part and not _MEMBERS_OF_EVERY_MODULE.fullmatch(part):
        return part
    return f"{part}_" if part[:1].isalpha() else f"my{part}"
