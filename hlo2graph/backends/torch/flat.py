"""The form without `layers`: one `forward`, and modules that only hold tensors."""

from __future__ import annotations

import re

from hlo2graph.backends.torch import literals, source
from hlo2graph.backends.torch.forward import Forward
from hlo2graph.backends.torch.members import BATCH_NORM, Member, Tree
from hlo2graph.backends.torch.naming.layer_aliases import Sections
from hlo2graph.backends.torch.naming.parameters import Roles, is_in_factorisation, is_stored
from hlo2graph.backends.torch.python.expressions import call
from hlo2graph.backends.torch.python.names import is_plain, quoted
from hlo2graph.graph import Graph
from hlo2graph.hlo import dtypes

_NAMELESS = re.compile(r"constant(_\d+)?")


class Weights(Tree):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        stored = list(filter(is_stored, graph.constants()))
        roles = Roles(graph, stored)
        for x in sorted(stored, key=lambda x: not x.name):  # given names have the first claim
            self.store(x, roles.name(x), roles.is_trained(x))
        for node in graph.walk():
            if node.op == "Conv" and (kernel := node.inputs[1]).op == "Transpose":
                outputs, inputs, *spatial = kernel.attrs["perm"]
                if place := self.places.get(kernel.inputs[0]):
                    place.layout = (outputs, *spatial, inputs)


def holding_modules(graph: Graph) -> source.Folder:
    weights = Weights(graph)
    sections = Sections(weights, _is_stack)
    functions = source.functions(Forward(graph, sections), "forward", rolled=sections.rolled)
    members = weights.root.members.items()
    body = [source.assignment(name, _declaration(member)) for name, member in members]
    arrays, constants = weights.arrays(), {}
    if any(map(is_in_factorisation, graph.walk())):  # version 0.1 had other tables for these
        constants = {key: array for key, array in arrays.items() if _NAMELESS.fullmatch(key)}
        body.append("self.register_load_state_dict_pre_hook(take_older_tables)")
    model = source.module_class("Model", [], body, functions)
    return source.Folder(source.whole_file(graph, [model], len(arrays)), arrays, constants)


def _is_stack(group: Member) -> bool:
    """Whether this is a list whose inner layers look alike."""
    inner = [group.members[i] for i in "12"] if group.is_list and len(group.members) > 3 else []
    return len(set(map(_declaration, inner))) == 1


def _is_batch_norm(group: Member) -> bool:
    """Whether this holds what torch's own batch norms do, and nothing else."""
    kinds = {name: member.is_trained for name, member in group.members.items()}
    types = {(m.value.dtype, m.value.shape) for m in group.members.values() if m.value is not None}
    return kinds == BATCH_NORM and len(types) == 1


def _declaration(member: Member) -> str:
    if (x := member.value) is not None:
        function = "buffer" if not member.is_trained else "kernel" if member.layout else "parameter"
        layout = member.layout if function == "kernel" else None
        dtype = literals.dtype_unless(x.dtype, dtypes.F32)
        return call(function, *map(str, x.shape), layout=layout, dtype=dtype).text
    inner = {name: _declaration(member) for name, member in member.members.items()}
    if _is_batch_norm(member):
        return inner["weight"].replace("parameter", "BatchNormWeights")
    if member.is_list:
        if len(inner) > 1 and len(set(inner.values())) == 1:
            return f"nn.ModuleList({inner['0']} for _ in range({len(inner)}))"
        return f"nn.ModuleList([{', '.join(inner[name] for name in sorted(inner, key=int))}])"
    if member.is_numbered or not all(map(is_plain, inner)):
        table = "{" + ", ".join(f"{quoted(name)}: {text}" for name, text in inner.items()) + "}"
        return f"nn.ModuleDict({table})" if member.is_numbered else f"Group(**{table})"
    return f"Group({', '.join(f'{name}={text}' for name, text in inner.items())})"
