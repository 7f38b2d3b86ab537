"""What each stored constant is: whether it trains, and a name for one that came without."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from hlo2graph.backends.torch import literals
from hlo2graph.backends.torch.python.names import identifier
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.evaluate import SMALL
from hlo2graph.hlo import Instruction, dtypes

_PATH = re.compile(r"""[\w-]+([./][\w-]+|\['[\w./-]+'\]|\[\d+\])*(:0)?""")
_LONGEST_CHAIN = 6  # of views
_REACH = 40  # instructions
# By these names the frameworks and the common models call what they hold and do not train.
_UNTRAINED = re.compile(
    "(running|moving)_(mean|var)|batch_stats|inv_freq|(cos|sin)_cached|freqs_(cis|cos|sin)"
)
# The layer that an op stands for, then what each of its inputs is to that layer.
_LAYERS = {
    "Conv": ("conv", "", "weight", "bias"),
    "ConvTranspose": ("conv_transpose", "", "weight", "bias"),
    "MatMul": ("linear", "weight", "weight"),
    "Gemm": ("linear", "", "weight", "bias"),
    "LayerNormalization": ("layer_norm", "", "weight", "bias"),
    "RMSNormalization": ("rms_norm", "", "weight"),
    "BatchNormalization": ("batch_norm", "", "weight", "bias", "running_mean", "running_var"),
    "Gather": ("embedding", "weight"),
}
_FACTORISATIONS = re.compile(r"cholesky|lapack_\w+|\w+solver_\w+|Qr|Eigh|LuDecomposition")
# What the frameworks put into an op's name, as against the scopes that the user named.
_MACHINERY = re.compile(
    r".*[()>].*|while|body|cond|branch_\d+.*|scan|closed_call|checkpoint|remat\d*|pjit|main"
    r"|custom_.*|(Stateful)?PartitionedCall.*|(aten|xla|prim)__.*|"
)


def scopes(node: Node) -> list[str]:
    """The modules of the user's model that a node lies in, from the outermost."""
    origin = _layer_origin(node)
    return list(_scopes(origin.metadata.op_name)) if origin else []


def _layer_origin(node: Node) -> Instruction | None:
    """A convolution that took in the batch norm after it was made for the end of that norm."""
    nearby = [node.origin] if node.origin else []
    for op in itertools.islice(nearby, _REACH) if node.op in ("Conv", "ConvTranspose") else ():
        if op.opcode == "convolution":
            return op
        nearby += op.operands
    return node.origin


@functools.lru_cache(maxsize=1 << 12)
def _scopes(op_name: str) -> list[str]:
    names = op_name.split("/")[:-1]
    kept = [name.partition(".")[0] for name in names if not _MACHINERY.fullmatch(name)]
    return [name if name.isascii() and name.isdigit() else identifier(name) for name in kept]


def outermost(paths: Sequence[list[str]]) -> int:
    """1 if all of `paths` start with one scope, which is the model itself, and else 0."""
    return int(len({path[0] for path in paths if path}) == 1)


def dotted(name: str) -> str:
    """A path as torch writes it: `a['b'][0]` of JAX and `a/b/0:0` of TensorFlow are `a.b.0`."""
    return (
        ".".join(re.findall(r"[\w-]+", name.removesuffix(":0"))) if _PATH.fullmatch(name) else name
    )


def may_train(name: str) -> bool:
    return not _UNTRAINED.search(name)


def is_stored(x: Value) -> bool:
    """Whether a constant becomes a tensor of the module, and is not written in its code."""
    return bool(x.name) or not literals.is_literal(np.asarray(x.const))


def is_additive_mask(array: np.ndarray) -> bool:
    """One holds an infinity, or a number that stands for one."""
    return float(array.min()) <= -1e4


def is_in_factorisation(node: Node) -> bool:
    op = node.origin
    return bool(op and _FACTORISATIONS.fullmatch(op.attributes.get("target", op.opcode)))


def viewed(x: Value) -> Value:
    """What `x` is only another layout or type of."""
    for _ in range(_LONGEST_CHAIN):
        if x.op not in ("Transpose", "Reshape", "Cast", "Expand", "Flip"):
            break
        x = x.inputs[0]
    return x


class Roles:
    def __init__(self, graph: Graph, stored: Collection[Value]) -> None:
        self._unnamed = {x for x in stored if not x.name}
        self._has_named = any(x.name and dtypes.is_float(x.dtype) for x in stored)
        self._statistics: set[Value] = set()
        self._in_layers: set[Value] = set()
        self._paths: dict[Value, list[str]] = {}
        self._groups: dict[Value, list[str]] = {}  # of the layer that gave each value
        self._counts: Counter[tuple[str, ...]] = Counter()
        for node in graph.walk():
            self._visit(node)
        scoped = [path for path in self._paths.values() if len(path) > 2]
        if outermost(scoped) and not any(path[1].isdigit() for path in scoped):
            for path in scoped:
                del path[0]

    def name(self, x: Value) -> str:
        path = self._paths.get(x, ["weight" if self._is_like_a_weight(x) else "constant"])
        return dotted(x.name) or ".".join(path)

    def is_trained(self, x: Value) -> bool:
        """Who binds weights by name has said what the weights are: the rest are tables."""
        return self._is_like_a_weight(x) and bool(x.name or not self._has_named)

    def _is_like_a_weight(self, x: Value) -> bool:
        if not dtypes.is_float(x.dtype) or x.const is None or x in self._statistics:
            return False
        if x.name:
            return may_train(x.name)
        return x in self._in_layers or (x.const.size > SMALL and not is_additive_mask(x.const))

    def _visit(self, node: Node) -> None:
        inputs = list(map(viewed, node.inputs))
        if node.op == "BatchNormalization":
            self._statistics.update(inputs[3:])
        fresh = [x for x in inputs if x in self._unnamed and dtypes.is_float(x.dtype)]
        if not (fresh := [x for x in fresh if x not in self._paths]):
            return
        if node.op == "Gather" and is_in_factorisation(node):  # its table is no embedding
            return
        if node.op in _LAYERS:
            layer, *parts = _LAYERS[node.op]
            group = self._groups[node.output] = self._group(scopes(node), layer)
            for x, part in zip(inputs, parts, strict=False):
                if part and x in fresh:
                    self._paths[x] = [*group, part]
                    self._in_layers.add(x)
        elif node.op == "Add" and (layers := self._groups.keys() & inputs):
            self._paths[fresh[0]] = [*self._groups[layers.pop()], "bias"]
            self._in_layers.add(fresh[0])
        elif path := scopes(node):
            self._paths[fresh[0]] = [*path, {"Mul": "scale", "Add": "bias"}.get(node.op, "weight")]

    def _group(self, path: list[str], layer: str) -> list[str]:
        """The scope, or where that has a layer already or there is none, `conv_2` or the like."""
        self._counts[*path, ""] += 1
        if path and self._counts[*path, ""] == 1:
            return path
        self._counts[*path, layer] += 1
        return [*path, f"{layer}_{self._counts[*path, layer]}"]
