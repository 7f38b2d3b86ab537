"""The tree of modules, with each layer, weight and table in its place."""

from __future__ import annotations

import numpy as np

from hlo2graph.backends.torch.layers import paths
from hlo2graph.backends.torch.layers.declarations import Declaration
from hlo2graph.backends.torch.layers.keys import COUNTER, TorchKeys
from hlo2graph.backends.torch.layers.kinds import Reading
from hlo2graph.backends.torch.layers.uses import Use, Uses
from hlo2graph.backends.torch.members import Member, Tree
from hlo2graph.backends.torch.naming.parameters import dotted, may_train
from hlo2graph.backends.torch.naming.variables import operand_role
from hlo2graph.graph import Graph, Value
from hlo2graph.hlo import dtypes


class Model(Tree):
    def __init__(self, graph: Graph, keys: TorchKeys | None) -> None:
        super().__init__()
        self.uses, self._keys = Uses(graph, keys), keys
        self.modules: dict[Use, Member] = {}
        self.layers: dict[Member, Declaration] = {}
        self.homes: dict[Value, Member] = {}  # for each weight outside a layer, its module
        self.ties: dict[Member, Member] = {}  # from a second name of a weight to the first
        self.tables: list[Member] = []  # those that are no part of the `state_dict`
        self._paths = paths.find(self.uses, keys)
        for use in self.uses.all:
            if use.layer:
                self._add_layer(use, use.layer)
            for x in use.weights:
                self._add_weight(x)
        placed = {x for use in self.uses.all for x in use.sources}
        for x in self.uses.stored:
            if x.name and x not in placed:
                self._add_weight(x)
        if keys:
            self._add_unused(keys)

    def place(self, x: Value) -> Member:
        """Where a stored constant lies. A table goes into the model itself, once it is read."""
        if x not in self.places:
            member = self.store(x, operand_role(x, self.uses.readers) or "table", False)
            self.tables += [member] * bool(self._keys)
        return self.places[x]

    def _add_layer(self, use: Use, layer: Reading) -> None:
        module = self.modules[use] = self.add(".".join(self._paths[use]))
        module.is_layer, self.layers[module] = True, layer.declaration
        for role, view in layer.tensors.items():
            is_own = view.is_unmoved and not view.is_filler and view.source not in self.places
            self._add_array(view.array, role, module, view.source if is_own else None)
        if "running_mean" in layer.tensors:
            unused = self._keys.unused if self._keys else {}
            count = unused.pop(".".join([*module.path, COUNTER]), np.zeros((), np.int64))
            self._add_array(count, COUNTER, module)

    def _add_array(
        self, array: np.ndarray, name: str, within: Member | None = None, x: Value | None = None
    ) -> None:
        x = Value(array.dtype, array.shape, const=array) if x is None else x
        self.store(x, name, dtypes.is_float(array.dtype) and may_train(name), within)

    def _add_weight(self, x: Value) -> None:
        path = self._paths.get(x) or dotted(x.name).split(".")
        if x.const is None:
            self.homes[x] = self.group(path[:-1])
            return
        is_kept = self._keys is None or self._keys.is_persistent(x)
        is_trained = is_kept and dtypes.is_float(x.dtype) and may_train(x.name)
        member = self.store(x, ".".join(path), is_trained and not self._is_statistic(x))
        self.homes[x] = member.parent or self.root
        self.tables += [member] * (not is_kept)

    def _is_statistic(self, x: Value) -> bool:
        readers = self.uses.readers[x]
        return any(node.op == "BatchNormalization" and x in node.inputs[3:] for node in readers)

    def _add_unused(self, keys: TorchKeys) -> None:
        for key, array in keys.unused.items():
            self._add_array(array, key)
        members = {".".join(member.path): member for member in self.places.values()}
        for x, names in keys.tied.items():
            for name in names:
                if name not in members:
                    self._add_array(np.asarray(x.const), name)
        members = {".".join(member.path): member for member in self.places.values()}
        for first, *others in keys.tied.values():
            self.ties |= {members[name]: members[first] for name in others}
