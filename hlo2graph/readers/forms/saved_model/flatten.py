"""Follows a signature through a SavedModel's functions. It runs in the child process."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hlo2graph.errors import ConversionError
from hlo2graph.names import listing
from hlo2graph.readers.binding.signature import recursive
from hlo2graph.readers.forms import containers
from hlo2graph.readers.forms.ordering import needs_first
from hlo2graph.readers.forms.saved_model import protos
from hlo2graph.readers.forms.saved_model.signature import Node, Port, Signature
from hlo2graph.readers.input import limits

MAX_NODES = 500_000  # once every call is inlined

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_PASS_ON = {"CheckNumerics", "EnsureShape", "Identity", "IdentityN", "PreventGradient"}
_PASS_ON |= {"Snapshot", "StopGradient", "XlaSharding"}
_HANDLE = ("VarHandleOp", 0)  # its port 1 stands for the value in the checkpoint
_UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}


def meta_graph(folder: Path) -> Any:
    suffix = "pb" if (folder / "saved_model.pb").exists() else "pbtxt"
    return protos.meta_graph(containers.member(folder, f"saved_model.{suffix}"))


def read(folder: Path, entry: str | None) -> Signature:
    meta = meta_graph(folder)
    name = _choose(sorted(n for n in meta.signature_def if not n.startswith("__")), entry)
    try:
        signature = _follow(meta, name)
        load_variables(folder, meta, [n for n in signature.nodes if n.op == "VarHandleOp"])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ConversionError(f"the graph in {folder} is damaged: {error!r:.300}") from None
    return signature


def _choose(names: list[str], asked: str | None) -> str:
    if (wanted := asked or "serving_default") in names:
        return wanted
    if asked is None and len(names) == 1:
        return names[0]
    raise ConversionError(
        f"this SavedModel has no signature named {wanted!r}",
        fix=f"choose one with --entry: {listing(names)}"
        if names
        else "save it with tf.saved_model.save(model, folder, signatures=...)",
    )


def _follow(meta: Any, name: str) -> Signature:
    declared, graph = meta.signature_def[name], _Graph(meta.graph_def)
    fed = {}
    for key, info in declared.inputs.items():
        fed[key] = Node(key, "Placeholder", shapes=[protos.shape(info.dtype, info.tensor_shape)])
    keys = sorted(declared.outputs, key=_naturally)
    given = {declared.inputs[key].name.partition(":")[0]: node for key, node in fed.items()}
    ports = graph.fetch([declared.outputs[key].name for key in keys], given)
    # A signature sorts its inputs by name. The function that it wraps has them in the user's order.
    wrapped = [node.name for node, _ in graph.wrapped_arguments if fed.get(node.name) is node]
    order = dict.fromkeys([*wrapped, *sorted(fed, key=_naturally)])
    nodes = needs_first((node for node, _ in ports), lambda n: (x for x, _ in n.inputs), cycle)
    return Signature(name, nodes, {k: fed[k] for k in order}, dict(zip(keys, ports, strict=True)))


def _naturally(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def cycle(_: object) -> ConversionError:
    return ConversionError("the graph has a cycle, as the loops of TensorFlow 1 do")


class _Graph:
    """Inlines calls, and gives each read of a variable the value that was last assigned."""

    def __init__(self, graph_def: Any) -> None:
        self.definitions = graph_def.node
        self.functions = {f.signature.name: f for f in graph_def.library.function}
        self.assigned: dict[Node, Port] = {}
        self.wrapped_arguments: list[Port] = []
        self.sizes: dict[str, int] = {}
        self.count = 0

    def fetch(self, names: Sequence[str], fed: dict[str, Node]) -> list[Port]:
        return self._run(self.definitions, {k: (n, 0) for k, n in fed.items()}, names, (), ())

    def _run(
        self,
        definitions: Iterable[Any],
        given: dict[str, Port],
        wanted: Sequence[str],
        effects: Iterable[str],
        stack: tuple[str, ...],
    ) -> list[Port]:
        by_name = {definition.name: definition for definition in definitions}
        made: dict[str, list[Port] | Node] = {name: [port] for name, port in given.items()}

        def owner(reference: str) -> str:
            return reference.removeprefix("^").partition(":")[0]

        def port(reference: str) -> Port:
            name, *rest = reference.split(":")
            index = int(rest[-1]) if rest else 0
            if len(rest) == 2:
                index += protos.output_position(by_name[name].op, rest[0])
            found = made[name]
            return (found, index) if isinstance(found, Node) else found[index]

        def needs(name: str) -> Iterable[str]:
            return () if name in given else map(owner, by_name[name].input)

        for name in needs_first([*map(owner, wanted), *effects], needs, cycle):
            if name not in given:
                inputs = [port(x) for x in by_name[name].input if not x.startswith("^")]
                made[name] = self._node(by_name[name], inputs, stack)
        return [port(name) for name in wanted if not name.startswith("^")]

    def _node(
        self, definition: Any, inputs: list[Port], stack: tuple[str, ...]
    ) -> list[Port] | Node:
        op = definition.op
        self.count += 0 if stack else self._size(definition, ())
        if self.count > MAX_NODES:
            raise limits.past_limit("the graph has too many ops once calls are inlined", MAX_NODES)
        if op in _PASS_ON:
            return inputs
        if callee := self._callee(definition):
            return self._call(callee, inputs, stack)
        if op == "ReadVariableOp":
            return [self._value(inputs[0])]
        if op == "AssignVariableOp":
            self.assigned[inputs[0][0]] = inputs[1]
            return []
        node = protos.node(definition, inputs)
        if op in _UPDATES or op == "ResourceGather":
            node.op, node.inputs = _UPDATES.get(op, op), [self._value(inputs[0]), inputs[1]]
        if op != "ResourceGather":  # any other op that is given a variable may change it
            self.assigned.update({x: (node, 0) for x, at in inputs if (x.op, at) == _HANDLE})
        return node

    def _value(self, handle: Port) -> Port:
        return self.assigned.get(handle[0], (handle[0], 1))

    def _callee(self, definition: Any) -> str:
        op: str = definition.op
        return definition.attr["f"].func.name if op in _CALLS else op * (op in self.functions)

    def _size(self, definition: Any, stack: tuple[str, ...]) -> int:
        """The ops that a node stands for, counted without inlining them."""
        if (name := self._callee(definition)) and name not in self.sizes:
            _check_call(name, stack)
            body = self.functions[name].node_def
            self.sizes[name] = sum(self._size(inner, (*stack, name)) for inner in body)
        return 1 + self.sizes.get(name, 0)

    def _call(self, name: str, inputs: list[Port], stack: tuple[str, ...]) -> list[Port]:
        _check_call(name, stack)
        if len(stack) == 1 and not self.wrapped_arguments:
            self.wrapped_arguments = inputs
        function = self.functions[name]
        arguments = [argument.name for argument in function.signature.input_arg]
        results = [function.ret[result.name] for result in function.signature.output_arg]
        given, effects = dict(zip(arguments, inputs, strict=True)), function.control_ret.values()
        return self._run(function.node_def, given, results, sorted(effects), (*stack, name))


def _check_call(name: str, stack: tuple[str, ...]) -> None:
    if name in stack:
        raise recursive(name)
    if len(stack) > limits.CALL_DEPTH:
        raise limits.past_limit("the graph's calls nest too deeply", limits.CALL_DEPTH)


def load_variables(folder: Path, meta: Any, variables: list[Node]) -> None:
    """The graph that would restore the variables tells which is which in the checkpoint."""
    if not variables:
        return
    graph = _Graph(meta.graph_def)
    graph.fetch([f"^{meta.saver_def.restore_op_name}"], {})
    keys = {
        handle.name: source.inputs[1][0].attributes["value"].ravel()[index].decode()
        for handle, (source, index) in graph.assigned.items()
        if source.op == "RestoreV2"
    }
    containers.member(folder, "variables", "variables.index")
    for shard in (folder / "variables").iterdir():
        if shard.name.startswith("variables."):
            containers.member(folder, "variables", shard.name)
    values = protos.checkpoint(
        folder / "variables" / "variables", [keys[v.name] for v in variables]
    )
    for variable, value in zip(variables, values, strict=True):
        name = variable.attributes["shared_name"].decode(errors="replace") or variable.name
        if re.fullmatch(r"Variable(_\d+)?", name):  # the path of attributes says more
            name = keys[variable.name].partition("/.ATTRIBUTES")[0].replace("..", ".")
        variable.name, variable.attributes["value"] = name, value
