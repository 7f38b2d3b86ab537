"""Runs the rules over a module: wires operands, checks results, and collects every refusal."""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Sequence
from typing import Any

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, Value, sizes
from hlo2graph.graph.builder import current
from hlo2graph.hlo import (
    Computation,
    Input,
    Instruction,
    Module,
    Shape,
    Symbol,
    Type,
    leaves,
    opcodes,
)
from hlo2graph.lowering import callbacks
from hlo2graph.lowering.obstacle import Obstacle, UnsupportedError
from hlo2graph.lowering.ops import bounded
from hlo2graph.lowering.registry import (
    CUSTOM_CALLS,
    REFUSED,
    RULES,
    Function,
    Tree,
    flatten,
    unflatten,
)
from hlo2graph.lowering.vectorize import KEEP_A_SCALAR

# What a rule raises on operands or attributes that XLA would reject too.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
_EFFECTS = {"infeed", "outfeed", "send", "recv"}
_REPORT = "check that XLA runs this program; if it does, please report this as a bug"


def lower(module: Module) -> Graph:
    empty = Graph((), [], (), tuple(output.name for output in module.outputs), module.name)
    return g.rebuild(empty, [*map(_input, module.inputs)], functools.partial(inline, module))


def inline(module: Module, *inputs: Value) -> list[Value]:
    """Lower a module into the graph being built."""
    lowerer = _Lowerer(bounded.is_bounded(module))
    by_leaf = {w.leaf: g.constant(w.value, name=w.name) for w in module.weights}
    for spec, x in zip(module.inputs, inputs, strict=True):
        if spec.leaf is not None:
            by_leaf[spec.leaf] = x
    arrays = (by_leaf[leaf] for leaf in sorted(by_leaf))
    arguments = [unflatten(parameter.shape, arrays) for parameter in module.entry.parameters]
    results = flatten(lowerer.lower(module.entry, arguments))
    if lowerer.obstacles:
        raise UnsupportedError(list(lowerer.obstacles.values()))
    callbacks.warn(module, lowerer.needed_callbacks)
    return [results[output.leaf] for output in module.outputs]


def obstacles(module: Module) -> list[Obstacle]:
    try:
        lower(module)
    except UnsupportedError as error:
        return error.obstacles
    return []


def _input(spec: Input) -> Value:
    shape = [
        dim if isinstance(dim, int) else sizes.named(dim.name or f"{spec.name}_dim{axis}")
        for axis, dim in enumerate(spec.shape.dims)
    ]
    return Value(spec.shape.dtype, tuple(shape), name=spec.name)


class _Lowerer:
    def __init__(self, is_bounded: bool) -> None:
        self.is_bounded = is_bounded
        self.obstacles: dict[str, Obstacle] = {}
        self.refused: set[Instruction] = set()
        self.live = functools.cache(self._live)
        self.acts = functools.cache(self._acts)
        self.calls_back = functools.cache(self._calls_back)
        self.needed_callbacks: set[Instruction] = set()

    def lower(
        self, computation: Computation, arguments: Sequence[Tree], on_arrays: bool = False
    ) -> Tree:
        builder = current()
        caller = builder.origin
        values = dict(zip(computation.parameters, arguments, strict=True))
        for op in self.live(computation):
            builder.origin = op
            if _is_idle(op):
                values[op] = unflatten(op.shape, iter(()))
                continue
            operands = [values[operand] for operand in op.operands]
            try:
                values[op] = self._apply(op, operands, on_arrays)
            except ConversionError as error:
                values[op] = self._refuse(op, computation, error.reason, error.fix)
            except _MALFORMED as error:
                values[op] = self._refuse(op, computation, f"it is malformed: {error}", _REPORT)
        builder.origin = caller
        return values[computation.root]

    def _live(self, computation: Computation) -> list[Instruction]:
        """The instructions that the result depends on, or that act on the outside world."""
        live = {computation.root}
        for op in reversed(computation.instructions):
            if op in live or self._has_effect(op):
                live.update(() if _is_idle(op) else op.operands)
                live.add(op)
        return [op for op in computation.instructions if op in live and op.opcode != "parameter"]

    def _has_effect(self, op: Instruction) -> bool:
        if op.opcode in _EFFECTS or op.attributes.get("has_side_effect"):
            return not callbacks.is_callback(op)
        return any(map(self.acts, op.called))

    def _acts(self, computation: Computation) -> bool:
        return any(map(self._has_effect, computation.instructions))

    def _calls_back(self, computation: Computation) -> bool:
        found = False
        for op in self.live(computation):
            if callbacks.is_callback(op) and not _is_idle(op):
                self.needed_callbacks.add(op)
                found = True
            inner = list(map(self.calls_back, op.called))
            found |= all(inner) if op.opcode == "conditional" else any(inner)
        return found

    def _apply(self, op: Instruction, operands: list[Tree], on_arrays: bool) -> Tree:
        if on_arrays and op.opcode in KEEP_A_SCALAR:
            return operands[0]
        if op.opcode == "custom-call":
            rule = _find(CUSTOM_CALLS, op.attributes["target"], _NO_TARGET)
            called = self._callable(op.attributes["computations"], on_arrays)
            attributes = {"computations": called} if called else {}
        else:
            rule = _find(RULES, op.opcode, _NO_OPCODE)
            attributes = {k: self._callable(v, on_arrays) for k, v in op.attributes.items()}
        if unknown := op.attributes.keys() - opcodes.find(op.opcode).attributes:
            raise ConversionError(f"its attribute {min(unknown)} is not supported", _REPORT)
        if self.is_bounded:
            operands = bounded.aligned(op, operands)
        result = rule(op, *operands, **attributes)
        return result if on_arrays else self._checked(result, op.shape)

    def _callable(self, attribute: Any, on_arrays: bool) -> Any:
        if isinstance(attribute, Computation):
            lower = functools.partial(self.lower, on_arrays=on_arrays)
            return Function(attribute, lower, self.calls_back(attribute))
        if isinstance(attribute, tuple) and attribute and isinstance(attribute[0], Computation):
            return tuple(self._callable(computation, on_arrays) for computation in attribute)
        return attribute

    def _checked(self, value: Any, declared: Type) -> Tree:
        if isinstance(declared, tuple):
            values = (value,) if isinstance(value, Value) else value
            return tuple(self._checked(*pair) for pair in zip(values, declared, strict=True))
        if not isinstance(declared, Shape):
            return ()
        if not isinstance(value, Value):
            (value,) = value
        if value.dtype == declared.dtype and value.shape == declared.dims:
            return value
        pairs = list(zip(value.shape, declared.dims, strict=False))
        differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        if value.dtype != declared.dtype or value.rank != declared.rank:
            differ = True
        elif self.is_bounded:
            return value  # XLA too takes a true size from the operands, whatever is declared
        if differ:
            raise ValueError(f"its operands give {value}, which is not the declared {declared}")
        return g.Reshape(value, shape=[b if isinstance(b, int) else a for a, b in pairs])

    def _refuse(self, op: Instruction, inside: Computation, why: str, fix: str | None) -> Tree:
        """Note an obstacle, and give a stand-in so that lowering goes on and finds the others."""
        target = f' "{op.attributes["target"]}"' if op.opcode == "custom-call" else ""
        reason = f"cannot convert {op.opcode}{target}: {why}"
        obstacle = self.obstacles.setdefault(reason, Obstacle(reason, fix, 0, op, inside))
        obstacle.count += op not in self.refused
        self.refused.add(op)
        stand_ins = (
            Value(x.dtype, tuple(sizes.fresh() if isinstance(d, Symbol) else d for d in x.dims))
            for x in leaves(op.shape)
        )
        return unflatten(op.shape, stand_ins)


def _is_idle(op: Instruction) -> bool:
    """It gives only tokens, and reads no operand. So a callback's token does not keep it alive."""
    takes_part = op.opcode == "get-tuple-element" or callbacks.is_callback(op)
    return takes_part and not any(True for _ in leaves(op.shape))


_NO_OPCODE = (
    "it is not a supported op",
    "export the program without it; `hlo2graph ops` lists those that are",
)
_NO_TARGET = (
    "its code is not in the program, and no rule is known for it",
    "export the program for the CPU, or say what the call computes: --custom-call TARGET=identity, "
    "--custom-call TARGET=PROGRAM, or in Python hlo2graph.register_custom_call",
)


def _find(rules: dict[str, Any], name: str, unknown: tuple[str, str]) -> Any:
    if name not in rules:
        known = (why for pattern, why in REFUSED.items() if fnmatch.fnmatchcase(name, pattern))
        raise ConversionError(*next(known, unknown))
    return rules[name]
