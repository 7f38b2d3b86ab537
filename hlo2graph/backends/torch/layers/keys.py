"""A model that came from PyTorch gets the keys and shapes of its own `state_dict` back."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np

from hlo2graph.backends.torch.layers.kinds import Reading
from hlo2graph.graph import Graph, Value
from hlo2graph.hlo import dtypes

COUNTER = "num_batches_tracked"
# torchax passes the `state_dict` as one argument.
_ENTRY = re.compile(r"""[\w\[\]]+\['([\w-]+(?:\.[\w-]+)*)'\]""")
_TABLE = re.compile("emb|wte|shared")


class TorchKeys:
    def __init__(self, names: dict[Value, str], state_dict: dict[str, np.ndarray]) -> None:
        self.names, self._state_dict = names, state_dict
        used = set(names.values())
        self.unused = {
            key: array
            for key, array in state_dict.items()
            if key not in used and array.dtype in dtypes.BY_NAME.values()
        }
        self._within: dict[str, set[str]] = defaultdict(set)
        for key in (*used, *self.unused):
            parts = key.split(".")
            for depth in range(len(parts)):
                self._within[".".join(parts[:depth])].add(parts[depth])
        self.tied: dict[Value, list[str]] = {}  # a table's keys: its own, then a dense layer's

    @classmethod
    def of(cls, graph: Graph) -> TorchKeys | None:
        """None, unless the weights' names are PyTorch's."""
        named = [x for x in graph.constants() if x.name]
        if graph.state_dict is not None:
            keys = cls({x: x.name for x in named}, graph.state_dict)
        else:
            names = {x: found[1] for x in named if (found := _ENTRY.fullmatch(x.name))}
            is_torch = any(name.endswith(".weight") for name in names.values())
            if not is_torch or len(set(names.values())) < len(named):
                return None
            keys = cls(names, {})
        keys._find_ties(graph)
        return keys

    def is_persistent(self, x: Value) -> bool:
        """Whether a constant was in the `state_dict`."""
        return x in self.names and (not self._state_dict or self.names[x] in self._state_dict)

    def key(self, reading: Reading, role: str) -> str:
        x = reading.tensors[role].source
        return (
            self.tied[x][1] if role == "weight" and self.is_tied(reading) else self.names.get(x, "")
        )

    def is_tied(self, reading: Reading) -> bool:
        return reading.kind == "linear" and reading.tensors["weight"].source in self.tied

    def fit(self, reading: Reading) -> bool:
        """Whether a layer of torch's would have just the keys and shapes that its source had."""
        if not reading.tensors:
            return False
        module = self.key(reading, "weight").rpartition(".")[0]
        roles, found = set(reading.tensors), self._within[module]
        if "running_mean" in roles and (self._state_dict or COUNTER in found):
            roles.add(COUNTER)
        return found == roles and all(
            view.is_unmoved and self.is_persistent(view.source)
            and self.key(reading, role) == f"{module}.{role}"
            for role, view in reading.tensors.items()
        )  # fmt: skip

    def _find_ties(self, graph: Graph) -> None:
        """The program reads a table that is also a dense layer by one key. The others equal it."""
        tables = {node.inputs[0] for node in graph.walk() if node.op == "Gather"}
        kernels = (node.inputs[1] for node in graph.walk() if node.op in ("MatMul", "Gemm"))
        for x in dict.fromkeys(x.inputs[0] if x.op == "Transpose" else x for x in kernels):
            if x in tables and x in self.names:
                twins = [
                    k for k, y in self.unused.items() if np.array_equal(y, np.asarray(x.const))
                ]
                if twins:
                    keys = sorted([self.names[x], *twins], key=lambda key: not _TABLE.search(key))
                    self.tied[x] = [keys[0], keys[-1], *keys[1:-1]]
                    self.names[x] = keys[0]
                    self.unused = {k: y for k, y in self.unused.items() if k not in twins}
