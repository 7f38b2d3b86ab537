"""Turns the graph into the statements of `forward`: an assignment a node, and Python's loops."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph.backends.torch import counters
from hlo2graph.backends.torch.members import Member
from hlo2graph.backends.torch.naming.variables import Wishes
from hlo2graph.backends.torch.python.expressions import (
    Bulk,
    Code,
    Expression,
    Variable,
    attribute,
    call,
    code,
    conditional,
    joined,
    listed,
    method,
    subscript,
)
from hlo2graph.backends.torch.python.names import identifier
from hlo2graph.backends.torch.python.printer import BREAK
from hlo2graph.backends.torch.python.statements import Method, Statement, tidy, walk
from hlo2graph.backends.torch.spellings import SPELLINGS
from hlo2graph.backends.torch.spellings.layers import biased_product, linear
from hlo2graph.backends.torch.spellings.shapes import assignment
from hlo2graph.backends.torch.writer import Place, Writer
from hlo2graph.graph import Graph, Node, Value, sizes

Block = list[Statement]

_DEEPEST = 8  # Python compiles at most 20 nested loops, and people read fewer


class Forward:
    """`methods` are `forward`, and the parts of it that are nested too deeply to stay there."""

    def __init__(self, graph: Graph, place: Place) -> None:
        self.graph = graph
        self._writer = w = Writer(place)
        self._wishes = Wishes(graph)
        self._depth = 0
        self._trips: dict[Member, Variable] = {}  # for the first module of a loop, its variable
        self.methods: list[Method] = []
        inputs = [self._define(x, Bulk.PINNED) for x in graph.inputs]
        body = [*self._read_sizes(graph.inputs), *self._nodes(graph)]
        body.append(_returning([self._result(y) for y in graph.outputs]))
        self.sizes = tuple(w.given_sizes)  # these are parameters too, after the tensors
        self.methods.insert(0, Method("forward", [*inputs, *map(w.variable, self.sizes)], body))

    def tidied(self) -> list[Method]:
        """The methods as they are printed. Until then, equal graphs have equal statements."""
        (first, *parts), w = self.methods, self._writer
        body = w.place.introduced(tidy(first.body))
        if any(w.device in statement.value.reads for statement in walk(body)):
            anchor = w.place.anchor(first.parameters[: len(self.graph.inputs)])
            body.insert(0, _assign(w.device, attribute(anchor, "device")))
        return [Method(first.name, first.parameters, body), *parts]

    def _define(self, x: Value, bulk: Bulk, like: Value | None = None) -> Variable:
        self._writer.variables[x] = self._wishes.variable(x, bulk, like)
        return self._writer.variables[x]

    def _define_size(self, var: sizes.Var) -> Variable:
        self._writer.variables[var] = Variable(identifier(var.name, "size"), Bulk.PINNED)
        return self._writer.variables[var]

    def _read_sizes(self, values: Sequence[Value], node: Node | None = None) -> Block:
        """Assign the sizes of the model's inputs, or those that change in a loop or a branch."""
        block, seen = [], set()
        for x, output in zip(values, node.outputs if node else values, strict=True):
            new = {}
            for axis, (size, final) in enumerate(zip(x.shape, output.shape, strict=True)):
                changes = node is None or _var(final) in node.attrs.get("defines", ())
                if changes and (var := _var(size)) and var not in seen:
                    seen.add(var)
                    new[axis] = self._define_size(var)
            shape = attribute(self._writer.variables[x], "shape")
            if len(new) == x.rank > 1:
                block.append(Statement("assign", list(new.values()), shape))
            else:
                block += [_assign(target, subscript(shape, axis)) for axis, target in new.items()]
        return block

    def _result(self, y: Value) -> Expression:
        """An output that the caller may write to: neither a weight's memory, nor a broadcast."""
        source = y
        while source.op != "Expand" and (
            source.traits.view or (source.op == "Gather" and source.inputs[1].rank == 0)
        ):
            source = source.inputs[0]
        is_broadcast = source.op == "Expand" and self._writer.number(source.inputs[0]) is None
        is_weight = self._writer.place.access(source) is not None
        return self._writer.copy(y) if is_broadcast or is_weight else self._writer.tensor(y)

    def _nodes(self, graph: Graph) -> Block:
        return [statement for node in graph.nodes for statement in self._node(node)]

    def _node(self, node: Node) -> Block:
        w = self._writer
        if node.graphs:
            return self._control(node)
        if node.op == "Call":
            results = [self._define(y, Bulk.PLAIN) for y in node.outputs]
            return [Statement("assign", results, self._call(node))]
        if node.op == "Bind":
            (x,), (var,) = node.inputs, node.attrs["defines"]
            number = w.number(x)
            return [_assign(self._define_size(var), number or method(w.tensor(x), "item"))]
        if (found := counters.in_python(w, node)) is not None:
            value, w.bounds[node.output] = found
            if (same := code(value).variable) is not None:
                w.variables[node.output] = same
                return []
            variable = self._define(node.output, Bulk.TRIVIAL)
            variable.dtype += " in Python"
            return [_assign(variable, value)]
        if node.op == "DynamicUpdateSlice":
            copy = self._define(node.output, Bulk.PINNED)
            if (write := assignment(w, node)) is not None:
                return [_assign(copy, w.copy(node.inputs[0])), Statement("do", value=write)]
        if (layer := biased_product(node)) is not None:
            product, bias = layer
            value = linear(w, *product.inputs, bias)
            return [_assign(self._define(node.output, Bulk.LAYER, product), value)]
        spell, bulk = SPELLINGS[node.op]
        value = spell(w, node)
        return [Statement("assign", [self._define(y, bulk) for y in node.outputs], code(value))]

    def _call(self, node: Node) -> Code:
        w, module, name = self._writer, node.attrs["module"], node.attrs["method"]
        callee = self._trips.get(module) or w.place.module(module)
        arguments = [*w.tensors(node.inputs), *map(w.variable, node.attrs["sizes"])]
        return call(callee if name == "forward" else attribute(callee, name), *arguments)

    def _each(self, node: Node) -> Block:
        (step,), modules = node.graphs, node.attrs["modules"]
        group, (carried, start) = modules[0].parent, self._carry(node)
        first, stop = int(modules[0].path[-1]), int(modules[-1].path[-1]) + 1
        sequence = self._writer.place.module(group)
        if len(modules) < len(group.members):
            bounds = joined(first or "", ":", stop if stop < len(group.members) else "")
            sequence = subscript(sequence, bounds)
        layer = self._trips[modules[0]] = Variable("layer")
        body = [*self._nodes(step), *self._update(carried, step.outputs)]
        del self._trips[modules[0]]
        return [*start, Statement("for", [layer], code(sequence), body)]

    def _control(self, node: Node) -> Block:
        outer = self._depth
        self._depth = outer % _DEEPEST + 1
        writers = {"While": self._while, "For": self._for, "If": self._if, "Each": self._each}
        block = writers[node.op](node)
        self._depth = outer
        if outer == _DEEPEST:
            block = self._outlined(block, [self._writer.variables[y] for y in node.outputs])
        return [*block, *self._read_sizes(node.outputs, node)]

    def _outlined(self, block: Block, results: list[Variable]) -> Block:
        assigned = {x for statement in walk(block) for x in statement.targets}
        reads = (x for statement in walk(block) for x in statement.value.reads)
        free = [x for x in dict.fromkeys(reads) if x not in assigned]
        name = self._writer.place.part_name()
        self.methods.append(Method(name, free, tidy([*block, _returning(results)])))
        return [Statement("assign", results, method("self", name, *free))]

    def _carry(self, node: Node) -> tuple[list[Variable], Block]:
        """A variable for each value that a loop carries, and the statements that start them."""
        carried = [self._define(y, Bulk.PINNED) for y in node.outputs[: len(node.inputs)]]
        for graph in node.graphs:
            inputs = graph.inputs[len(graph.inputs) - len(carried) :]
            self._writer.variables.update(zip(inputs, carried, strict=True))
        return carried, list(map(_assign, carried, self._writer.tensors(node.inputs)))

    def _update(self, targets: list[Variable], values: Sequence[Value]) -> Block:
        """All at once: no target is written before every new value has been read."""
        saved, updates = [], []
        for target, value in zip(targets, map(code, self._writer.tensors(values)), strict=True):
            if value.variable is target:
                continue
            if value.variable in targets:
                saved.append(_assign(old := Variable("previous"), value))
                value = code(old)
            updates.append(Statement("update", [target], value))
        return [*saved, *updates]

    def _while(self, node: Node) -> Block:
        (test, step), (carried, start) = node.graphs, self._carry(node)
        body = [*self._read_sizes(test.inputs, node), *self._nodes(test)]
        body += _branch(self._truth(test.outputs[0]), [], [Statement("do", value=BREAK)])
        body += [*self._read_sizes(step.inputs, node), *self._nodes(step)]
        return [*start, Statement("while", body=[*body, *self._update(carried, step.outputs)])]

    def _for(self, node: Node) -> Block:
        w, (step,), trips = self._writer, node.graphs, node.attrs["trips"]
        carried, before = self._carry(node)
        counter = w.variables[step.inputs[0]] = Variable("i")
        w.bounds[step.inputs[0]] = counters.counter_bounds(trips)
        body, after = self._nodes(step), []
        for y, stacked in list(zip(step.outputs, node.outputs, strict=True))[len(carried) :]:
            steps = Variable("steps", Bulk.PINNED, is_large=True)
            before.append(_assign(steps, []))
            body.append(Statement("do", value=method(steps, "append", w.tensor(y))))
            value = call("torch.stack", steps)
            if not sizes.never_negative(trips - 1):
                value = conditional(steps, value, w.shaped("empty", (0, *y.shape), y.dtype))
            after.append(_assign(self._define(stacked, Bulk.PLAIN), value))
        body += self._update(carried, step.outputs[: len(carried)])
        return [
            *before,
            Statement("for", [counter], call("range", w.size(trips)), body),
            *after,
        ]

    def _if(self, node: Node) -> Block:
        results = [self._define(y, Bulk.PINNED) for y in node.outputs]
        yes, no = ([*self._nodes(arm), *self._update(results, arm.outputs)] for arm in node.graphs)
        return _branch(self._truth(node.inputs[0]), yes, no)

    def _truth(self, x: Value) -> Expression:
        x = x.inputs[0] if x.op == "Reshape" else x
        return self._writer.number(x) or self._writer.tensor(x)


def _var(size: sizes.Size) -> sizes.Var | None:
    return size.var if isinstance(size, sizes.Expr) else None


def _assign(target: Variable, value: Expression) -> Statement:
    return Statement("assign", [target], code(value))


def _branch(condition: Expression, if_true: Block, if_false: Block) -> Block:
    return [Statement("if", (), code(condition), if_true), Statement("else", body=if_false)]


def _returning(results: Sequence[Expression]) -> Statement:
    return Statement("do", value=joined("return ", listed(results) if results else ()))
