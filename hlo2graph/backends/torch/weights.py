"""The constants that go into weights.safetensors, as a tree of modules that gives their names."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hlo2graph.backends.torch import literals
from hlo2graph.backends.torch.naming.parameters import Roles
from hlo2graph.backends.torch.python.expressions import Expression, attribute, call, subscript
from hlo2graph.backends.torch.python.names import is_plain, quoted
from hlo2graph.graph import Graph, Value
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
    is_trained: bool = False
    layout: tuple[int, ...] = ()  # its axes as they lie in memory, if not in their own order
    members: dict[str, Member] = field(default_factory=dict)

    def groups(self) -> Iterator[Member]:
        """Those that hold this, from the inside out, without the model itself."""
        group = self.parent
        while group is not None and group.parent is not None:
            yield group
            group = group.parent

    def access(self, group: Member, code: Expression) -> Expression:
        """The way down to this from `group`, for which `code` stands."""
        if self is group or self.parent is None:
            return code
        outer, name = self.parent.access(group, code), self.path[-1]
        if self.parent.is_numbered:
            return subscript(outer, name if self.parent.is_list else quoted(name))
        return attribute(outer, name) if is_plain(name) else call("getattr", outer, quoted(name))

    @property
    def is_batch_norm(self) -> bool:
        """Whether this holds what torch's own batch norms do, and nothing else."""
        kinds = {name: member.is_trained for name, member in self.members.items()}
        types = {
            (m.value.dtype, m.value.shape) for m in self.members.values() if m.value is not None
        }
        return kinds == BATCH_NORM and len(types) == 1 and self.parent is not None

    @functools.cached_property
    def is_numbered(self) -> bool:
        """Whether this holds only groups, each under a number."""
        return self.parent is not None and all(
            re.fullmatch("0|[1-9][0-9]{0,8}", name) and member.value is None
            for name, member in self.members.items()
        )

    @functools.cached_property
    def is_list(self) -> bool:
        return self.is_numbered and max(map(int, self.members)) < len(self.members)

    @functools.cached_property
    def is_stack(self) -> bool:
        """Whether this is a list whose inner layers look alike."""
        inner = [self.members[i] for i in "12"] if self.is_list and len(self.members) > 3 else []
        return len(set(map(_declaration, inner))) == 1


class Weights:
    def __init__(self, graph: Graph) -> None:
        self.root = Member()
        self.places: dict[Value, Member] = {}
        self._repeats: Counter[tuple[str, ...]] = Counter()
        stored = [x for x in graph.constants() if x.name or not _is_literal(np.asarray(x.const))]
        roles = Roles(graph, stored)
        for x in sorted(stored, key=lambda x: not x.name):  # given names have the first claim
            self._store(x, roles.name(x), roles.is_trained(x))
        for node in graph.walk():
            if node.op == "Conv" and (kernel := node.inputs[1]).op == "Transpose":
                outputs, inputs, *spatial = kernel.attrs["perm"]
                if place := self.places.get(kernel.inputs[0]):
                    place.layout = (outputs, *spatial, inputs)

    def arrays(self) -> dict[str, np.ndarray]:
        return {".".join(place.path): np.asarray(place.value) for place in self.places.values()}

    def anchor(self, inputs: Sequence[Expression]) -> Expression:
        """A tensor on the model's device: a weight, or an input, or else one made for this."""
        if inputs and not self.places:
            return inputs[0]
        if not self.places:
            self._store(Value(dtypes.F32, (0,), const=np.zeros(0, dtypes.F32)), "anchor", False)
        nearest = min(self.places.values(), key=lambda place: len(".".join(place.path)))
        return nearest.access(self.root, "self")

    def declarations(self) -> Iterator[str]:
        for name, member in self.root.members.items():
            if is_plain(name):
                yield f"self.{name} = {_declaration(member)}"
            else:
                yield f"setattr(self, {quoted(name)}, {_declaration(member)})"

    def _store(self, x: Value, name: str, is_trained: bool) -> None:
        *outer, last = name.encode(errors="replace").decode().split(".", _DEEPEST)
        group = self.root
        for part in map(_legal, outer):
            while part in group.members and group.members[part].value is not None:
                part += "_"
            group = group.members.setdefault(part, Member((*group.path, part), group))
        wish = last = _legal(last.replace(".", "_"))
        while last in group.members:
            self._repeats[*group.path, wish] += 1
            last = f"{wish}_{self._repeats[*group.path, wish] + 1}"
        array = np.asarray(x.const)
        if dtypes.is_complex(x.dtype):  # safetensors cannot hold every complex type
            array = np.stack([array.real, array.imag], -1)
        self.places[x] = group.members[last] = Member((*group.path, last), group, array, is_trained)


def _is_literal(array: np.ndarray) -> bool:
    """Whether a constant reads better in the code than as a tensor of the module."""
    if dtypes.is_complex(array.dtype):
        return False
    most = 2 if dtypes.is_float(array.dtype) else 8
    return array.size <= most or literals.is_uniform(array) or literals.is_range(array)


def _legal(part: str) -> str:
    """torch refuses a name that is empty, or that a module uses itself."""
    if part and not _MEMBERS_OF_EVERY_MODULE.fullmatch(part):
        return part
    return f"{part}_" if part[:1].isalpha() else f"my{part}"


def _declaration(member: Member) -> str:
    if (x := member.value) is not None:
        function = "buffer" if not member.is_trained else "kernel" if member.layout else "parameter"
        layout = member.layout if function == "kernel" else None
        dtype = literals.dtype_unless(x.dtype, dtypes.F32)
        return call(function, *map(str, x.shape), layout=layout, dtype=dtype).text
    inner = {name: _declaration(member) for name, member in member.members.items()}
    if member.is_batch_norm:
        return inner["weight"].replace("parameter", "BatchNormWeights")
    if member.is_list:
        if len(inner) > 1 and len(set(inner.values())) == 1:
            return f"nn.ModuleList({inner['0']} for _ in range({len(inner)}))"
        return f"nn.ModuleList([{', '.join(inner[name] for name in sorted(inner, key=int))}])"
    if member.is_numbered or not all(map(is_plain, inner)):
        table = "{" + ", ".join(f"{quoted(name)}: {text}" for name, text in inner.items()) + "}"
        return f"nn.ModuleDict({table})" if member.is_numbered else f"Group(**{table})"
    return f"Group({', '.join(f'{name}={text}' for name, text in inner.items())})"
