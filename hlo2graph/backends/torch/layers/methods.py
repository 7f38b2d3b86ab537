"""Writes each call of a module as a method of it: a graph of its own, then statements."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from hlo2graph.backends.torch.forward import Forward
from hlo2graph.backends.torch.layers import loops
from hlo2graph.backends.torch.layers.model import Model
from hlo2graph.backends.torch.layers.steps import Step, Steps
from hlo2graph.backends.torch.layers.visits import gathered
from hlo2graph.backends.torch.members import Member
from hlo2graph.backends.torch.naming.variables import operand_role
from hlo2graph.backends.torch.python.expressions import Expression
from hlo2graph.backends.torch.python.skeletons import Skeleton
from hlo2graph.backends.torch.python.statements import Statement
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.hlo import dtypes
from hlo2graph.names import Namespace


class Methods:
    """`written` has the methods of each module that has code, `forward` first."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self.model, self.steps = model, Steps(model)
        self.stored = set(model.uses.stored)
        self.written: dict[Member, dict[str, Forward]] = defaultdict(dict)
        self.chains: set[Member] = set()  # the lists that are called, as an nn.Sequential
        self.parts: Counter[Member] = Counter()
        self._names: dict[tuple[Member, object], str] = {}
        steps = gathered(self.steps, graph, self.steps.of(graph), model.root)
        body = _Body(self, model.root)
        body.values.update(zip(graph.inputs, graph.inputs, strict=True))
        copy = body.graph(steps, graph.outputs, graph.inputs)
        copy = replace(graph, nodes=copy.nodes, outputs=copy.outputs)
        self.written[model.root]["forward"] = Forward(copy, body)
        if not graph.inputs:
            model.anchor([])

    def add(self, module: Member, method: Forward) -> str:
        """The name of the module's method that has this code."""
        skeleton = Skeleton(method.methods)
        key = module, (skeleton.form, *skeleton.numbers)
        if key not in self._names:
            names = Namespace(reserved=[*module.members, *self.written[module]], first=2)
            self._names[key] = names.claim("forward")
            self.written[module][self._names[key]] = method
        return self._names[key]


class _Body:
    """Copies steps into a graph. What comes from outside the module becomes an input of it.

    The copy hides how an input was made, so no spelling looks out of its own method.
    """

    def __init__(self, methods: Methods, module: Member) -> None:
        self._methods, self._model, self._module = methods, methods.model, module
        self.operands: dict[Value, Value] = {}
        self.values: ChainMap[Value, Value] = ChainMap()
        self._nodes: list[Node] = []

    def graph(
        self, steps: Sequence[Step], results: Sequence[Value], inputs: Sequence[Value] = ()
    ) -> Graph:
        outer = self._nodes, self.values
        self._nodes, self.values = [], self.values.new_child({x: x for x in inputs})
        for step in steps:
            self._step(step)
        outputs = tuple(map(self._value, results))
        graph = loops.rolled(Graph(tuple(inputs), self._nodes, outputs), self._methods.chains)
        self._nodes, self.values = outer
        return graph

    def _value(self, x: Value) -> Value:
        if x in self.values:
            return self.values[x]
        if x in self._methods.steps.derived and self._is_own(x):
            if x.node is None:
                return x
            self._copy(x.node)
            return self.values[x]
        if x not in self.operands:
            self.operands[x] = Value(x.dtype, x.shape)
        return self.operands[x]

    def _is_own(self, x: Value) -> bool:
        """Whether this method is the one to read a weight, or to do arithmetic on weights."""
        if x.node is None and x.const is None:
            return False
        model, leaves = self._model, self._model.uses.leaves[x]
        homes = (model.homes.get(y) or model.places.get(y, model.root) for y in leaves)
        return not leaves or any(home.is_within(self._module) for home in homes)

    def _step(self, step: Step) -> None:
        if step.node is None:
            self._call(step)
        elif step.is_call:
            x = self._model.uses.calls[step.node][1]
            self._emit("Call", [x], step.node.outputs, module=step.home, method="forward", sizes=())
        elif step.bodies:
            pairs = zip(step.bodies, step.node.graphs, strict=True)
            for x in step.node.inputs:
                self._value(x)
            self._copy(
                step.node, graphs=tuple(self.graph(b, x.outputs, x.inputs) for b, x in pairs)
            )
        else:
            self._copy(step.node)

    def _copy(self, node: Node, **changes: object) -> None:
        copy = self._emit(node.op, node.inputs, node.outputs, **node.attrs | changes)
        if self._module is self._model.root:  # elsewhere, its scope would only repeat the module
            copy.origin = node.origin

    def _emit(self, op: str, xs: Sequence[Value], ys: Sequence[Value], /, **attrs: object) -> Node:
        node = Node(op, tuple(map(self._value, xs)), attrs, [(y.dtype, y.shape) for y in ys], None)
        self._nodes.append(node)
        self.values.update(zip(ys, node.outputs, strict=True))
        return node

    def _call(self, step: Step) -> None:
        assert step.home is not None
        inner = _Body(self._methods, step.home)
        results = [y for y in step.makes if isinstance(y, Value)]
        graph = inner.graph(step.steps, results)
        fixed = self._model.uses.leaves
        operands = sorted(inner.operands, key=lambda x: x in fixed or x.dtype == dtypes.PRED)
        for i, x in enumerate(operands):
            inner.operands[x].name = self._parameter_name(x, i)
        method = Forward(replace(graph, inputs=tuple(inner.operands[x] for x in operands)), inner)
        name = self._methods.add(step.home, method)
        attrs = {"module": step.home, "method": name, "sizes": method.sizes}
        self._emit("Call", operands, results, **attrs, roles=[x.name for x in method.graph.inputs])

    def _parameter_name(self, x: Value, position: int) -> str:
        role = operand_role(x, self._model.uses.readers)
        if x in self._model.uses.unbound:
            return role or ("weight" if x.rank > 1 else "bias")
        if not position:
            return "x" if dtypes.is_float(x.dtype) else "indices"
        return role or ("table" if x in self._model.uses.leaves else "context")

    # As a `Place`.

    def access(self, x: Value) -> Expression | None:
        return self.module(self._model.place(x)) if x in self._methods.stored else None

    def module(self, member: Member) -> Expression:
        return member.access(self._module, "self")

    def anchor(self, inputs: Sequence[Expression]) -> Expression:
        if inputs or self._module is self._model.root:
            return inputs[0] if inputs else self._model.anchor(inputs)
        return self.module(
            next(x for x in self._model.places.values() if x.is_within(self._module))
        )

    def part_name(self) -> str:
        self._methods.parts[self._module] += 1
        return f"_part_{self._methods.parts[self._module]}"

    def batch_norm(self, xs: Sequence[Value]) -> None:
        return None

    def introduced(self, block: list[Statement]) -> list[Statement]:
        return block
