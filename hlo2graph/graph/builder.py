"""Records the ops that are called while a graph is traced.

An op that was already recorded with the same inputs is not recorded again, and small ops on
constants and sizes are folded. So one rule serves static and dynamic shapes.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from hlo2graph.graph import sizes
from hlo2graph.graph.core import Graph, Node, Value
from hlo2graph.graph.evaluate import SMALL, evaluate, evaluate_sizes
from hlo2graph.graph.sizes import Ints, Size, Sizes
from hlo2graph.graph.table import op
from hlo2graph.hlo import Instruction
from hlo2graph.hlo.dtypes import S64, DType

Rule: TypeAlias = Callable[[Node], "Value | Sequence[Value] | None"]

# How each op is done on the parts of complex numbers. No node but Real and Imag reads one.
ON_COMPLEX: dict[str, Callable[..., Value]] = {}


@dataclass
class OpenGraph:
    """A graph that is still being traced."""

    nodes: list[Node] = field(default_factory=list)
    seen: dict[Any, Any] = field(default_factory=dict)


@dataclass
class Builder:
    rule: Rule | None = None  # is offered each node before it is recorded
    scopes: list[OpenGraph] = field(default_factory=list)
    origin: Instruction | None = None
    uses: Counter[Value] = field(default_factory=Counter)
    in_shape: bool = False  # the integers that are being traced are a shape, so they do not wrap
    # During a rewrite: the old node that is being traced again, and what each new value replaces.
    replaying: Node | None = None
    replaced: dict[Value, list[Value]] = field(default_factory=lambda: defaultdict(list))

    def recall(self, key: Any) -> Any:
        for scope in reversed(self.scopes):
            if (found := scope.seen.get(key)) is not None:
                return found
        return None

    def record(self, node: Node) -> tuple[Value, ...]:
        key = (node.op, node.inputs, *node.attrs.values()) if node.traits.pure else node
        if (outputs := self.recall(key)) is None:
            replacement = self.rule(node) if self.rule else None
            if replacement is None:
                self.scopes[-1].nodes.append(node)
                outputs = node.outputs
            else:
                outputs = (replacement,) if isinstance(replacement, Value) else tuple(replacement)
            self.scopes[-1].seen[key] = outputs
        return outputs


_BUILDER: ContextVar[Builder] = ContextVar("builder")
current = _BUILDER.get


@contextlib.contextmanager
def building(rule: Rule | None = None) -> Iterator[Builder]:
    token = _BUILDER.set(Builder(rule))
    try:
        yield current()
    finally:
        _BUILDER.reset(token)


def trace(function: Callable[..., Sequence[Value]], inputs: Sequence[Value]) -> Graph:
    """The graph of `function(*inputs)`, as an inner graph of the one being built."""
    scopes = current().scopes
    scopes.append(scope := OpenGraph())
    try:
        return Graph(tuple(inputs), scope.nodes, tuple(function(*inputs)))
    finally:
        scopes.pop()


def emit(name: str, inputs: Sequence[Value], dtype: DType, shape: Sizes, /, **attrs: Any) -> Value:
    """Record a node with one output, unless its value is already known."""
    if 0 in shape and sizes.is_static(shape):
        return constant(np.zeros(sizes.static(shape), dtype))
    foldable = True
    for x in inputs:
        if x.dtype.kind == "c" and name not in ("Real", "Imag"):
            return ON_COMPLEX[name](*inputs, **attrs)
        foldable = foldable and not x.name and (x.const is not None or x.op == "FromSizes")
    builder = current()
    node = Node(name, tuple(inputs), attrs, [(dtype, shape)], builder.origin)
    if foldable and all(map(is_small, (*inputs, node.output))):
        if (array := evaluate(node)) is not None:
            return constant(array)
        if (symbolic := evaluate_sizes(node, builder.in_shape)) is not None:
            return from_sizes(symbolic, dtype)
    return builder.record(node)[0]


def emit_many(
    name: str, inputs: Sequence[Value], types: Sequence[tuple[DType, Sizes]], /, **attrs: Any
) -> tuple[Value, ...]:
    builder = current()
    return builder.record(Node(name, tuple(inputs), attrs, types, builder.origin))


def is_small(x: Value) -> bool:
    return isinstance(count := sizes.product(x.shape), int) and count <= SMALL


def constant(value: Any, dtype: DType | None = None, name: str = "") -> Value:
    """A constant, or with a name a weight. The array is not copied, and may be a view."""
    array = np.asarray(value)
    if dtype is not None and array.dtype != dtype:
        with np.errstate(all="ignore"):
            array = array.astype(dtype)
    if array.size <= SMALL and not name:
        return _interned(array.dtype, array.shape, array.tobytes())
    return Value(array.dtype, array.shape, const=array, name=name)


@functools.lru_cache(maxsize=1 << 16)
def _interned(dtype: DType, shape: tuple[int, ...], data: bytes) -> Value:
    return Value(dtype, shape, const=np.frombuffer(data, dtype).reshape(shape))


@op(structural=True)
def FromSizes(*, values: Sizes, shape: Ints, dtype: DType) -> Value:
    """Sizes as an s32 or s64 array. This op alone is defined here, since folding makes it."""
    if not any(sizes.variables(values)):
        return constant(np.array(values, dtype).reshape(shape))
    return emit("FromSizes", [], dtype, shape, values=values, shape=shape, dtype=dtype)


def from_sizes(values: Size | Sequence[Size] | np.ndarray, dtype: DType = S64) -> Value:
    """A size as a scalar, or sizes as an array."""
    array = np.array(values, dtype=object)
    return FromSizes(values=tuple(array.flat), shape=array.shape, dtype=dtype)


def uses(x: Value) -> int:
    """During a rewrite: how often the graph reads `x`. It is 0 for a value that a rule made."""
    return current().uses[x]
