"""The lowered graph: values, nodes and graphs. None of them changes once it is built."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from hlo2graph.graph.sizes import Expr, Sizes, label, variables
from hlo2graph.graph.table import OPS, Op
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.hlo.dtypes import DType

_NO_TRAITS = Op(lambda x: x)  # of an input, a constant, or an op that is one backend's own

Operand: TypeAlias = "Value | Expr | bool | int | float"


def _operator(name: str, for_pred: str = "", *, swap: bool = False) -> Callable[..., Value]:
    def apply(self: Value, *others: Operand) -> Value:
        op = OPS[for_pred if for_pred and self.dtype == dtypes.PRED else name].trace
        return op(*others, self) if swap else op(self, *others)

    return apply


class Value:
    """An array: an input, a constant, or a node's output. `==` is identity; `Equal` compares.

    It matches as the op that made it: `case Value("ReduceSum", [x], {"axes": [axis]})`.
    """

    __slots__ = ("const", "dtype", "name", "node", "op", "shape")
    __match_args__ = ("op", "inputs", "attrs")
    __array_ufunc__ = None  # a NumPy scalar on the left defers to the operators below

    def __init__(
        self,
        dtype: DType,
        shape: Sizes,
        node: Node | None = None,
        const: np.ndarray | None = None,
        name: str = "",
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.node = node
        self.const = const  # constants belong to no graph's list of nodes
        self.name = name  # of an input of the model, or of a weight
        self.op: str = node.op if node else "Input" if const is None else "Constant"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type_name(self) -> str:
        """Such as `f32[batch,10]`."""
        dims = (label(size) or "?" for size in self.shape)
        return f"{dtypes.name(self.dtype)}[{','.join(dims)}]"

    @property
    def traits(self) -> Op:
        return self.node.traits if self.node else _NO_TRAITS

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.node.inputs if self.node else ()

    @property
    def attrs(self) -> dict[str, Any]:
        return self.node.attrs if self.node else {}

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __lshift__, __rlshift__ = _operator("ShiftLeft"), _operator("ShiftLeft", swap=True)
    __rshift__ = _operator("ShiftRight")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__ = _operator("BitwiseAnd", "And")
    __or__ = _operator("BitwiseOr", "Or")
    __xor__ = _operator("BitwiseXor", "Xor")
    __invert__ = _operator("BitwiseNot", "Not")
    __neg__ = _operator("Neg")
    __matmul__ = _operator("MatMul")

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value; compare it with None, or use Where")

    def __repr__(self) -> str:
        return f"<{self.name or self.op} {dtypes.name(self.dtype)}{list(self.shape)}>"


class Node:
    """One op. Shapes, axes and slice bounds are attributes, and may hold symbolic sizes."""

    __slots__ = ("attrs", "graphs", "inputs", "op", "origin", "outputs", "traits")

    def __init__(
        self,
        op: str,
        inputs: tuple[Value, ...],
        attrs: dict[str, Any],
        types: Sequence[tuple[DType, Sizes]],
        origin: Instruction | None,
    ) -> None:
        self.op = op
        self.traits = OPS.get(op, _NO_TRAITS)
        self.inputs = inputs
        self.attrs = attrs
        self.graphs: tuple[Graph, ...] = attrs.get("graphs", ())
        self.origin = origin  # the instruction that this node was made for
        self.outputs = tuple([Value(dtype, shape, self) for dtype, shape in types])

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def data(self) -> list[Value]:
        """The inputs that are neither indices nor conditions."""
        indices = self.traits.indices
        return [x for i, x in enumerate(self.inputs) if i not in indices]

    @property
    def has_symbolic_attrs(self) -> bool:
        """Whether an attribute holds a size that is known only at run time."""
        return any(variables(tuple(self.attrs.values())))

    def reads(self) -> Iterator[Value]:
        """Its inputs, then all that its graphs read."""
        yield from self.inputs
        for graph in self.graphs:
            yield from graph.reads()

    def __repr__(self) -> str:
        return f"<Node {self.op} {list(self.inputs)} {self.attrs}>"


@dataclass(eq=False, repr=False, slots=True)
class Graph:
    """Nodes in the order that they run. A loop's or branch's graph may use outer values."""

    inputs: tuple[Value, ...]
    nodes: list[Node]
    outputs: tuple[Value, ...]
    output_names: tuple[str, ...] = ()  # of the model's graph only
    name: str = ""
    notes: dict[str, str] = field(default_factory=dict)  # metadata, on the graph that is written
    state_dict: dict[str, np.ndarray] | None = None  # the module's, on that graph too

    def walk(self) -> Iterator[Node]:
        """Every node, those of inner graphs too."""
        for node in self.nodes:
            yield node
            for graph in node.graphs:
                yield from graph.walk()

    def scopes(self) -> list[Graph]:
        """This graph, then each graph inside it."""
        return [self, *(inner for node in self.walk() for inner in node.graphs)]

    def own_values(self) -> set[Value]:
        """Its inputs and its nodes' outputs: in a loop's body, what changes from trip to trip."""
        return {*self.inputs, *(y for node in self.nodes for y in node.outputs)}

    def reads(self) -> Iterator[Value]:
        """A value each time that a node reads it or a graph returns it, in inner graphs too."""
        for node in self.nodes:
            yield from node.inputs
            for graph in node.graphs:
                yield from graph.reads()
        yield from self.outputs

    def constants(self) -> list[Value]:
        return [value for value in dict.fromkeys(self.reads()) if value.const is not None]
