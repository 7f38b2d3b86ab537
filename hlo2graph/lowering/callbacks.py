"""Callbacks, which no graph can hold: unread ones are dropped, and a branch with one is a trap."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence

from hlo2graph import graph as g
from hlo2graph.errors import ConversionWarning
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction, Module, callbacks
from hlo2graph.lowering.registry import CUSTOM_CALLS, refuses
from hlo2graph.names import listing

refuses(
    *callbacks.TARGETS,
    reason="it is a host callback: it runs Python code, which a graph cannot hold",
    fix="the program always needs its result: write this step with jax.numpy, or do it outside "
    "the exported function and pass the result in",
)
refuses(
    "tf.call_tf_function",
    reason="it is a host callback: it runs a TensorFlow function that is not in the program",
    fix="export it again without call_tf_graph=True",
)


def is_callback(op: Instruction) -> bool:
    """A callback for which the user has given a rule is a custom call like any other."""
    target = op.attributes.get("target") if op.opcode == "custom-call" else None
    return target in callbacks.TARGETS and target not in CUSTOM_CALLS


def unless(
    trapped: Value, function: Callable[..., Sequence[Value]], arguments: Sequence[Value]
) -> list[Value]:
    """`function(*arguments)`, in a model that fails where `trapped` holds.

    Every result depends on the trap, so that no runtime can leave it out. So do the arguments,
    so that it comes before a loop that might not end on them.
    """
    never = g.Trap(trapped)

    def behind(x: Value) -> Value:
        if x.op == "Where" and x.inputs[0] is never:
            return x
        return g.Where(never, g.cast(never, x.dtype), x)

    known = [x.const is not None or x.op == "FromSizes" for x in arguments]
    guarded = [x if is_known else behind(x) for x, is_known in zip(arguments, known, strict=True)]
    return [behind(y) for y in function(*guarded)]


def warn(module: Module, trapped: Collection[Instruction]) -> None:
    """Say what became of the callbacks of a module that has converted."""
    found = [op for op in module.instructions() if is_callback(op)]
    if dropped := [op for op in found if op not in trapped]:
        _warn("nothing reads the results of", dropped, "so the model leaves that code out")
    if kept := [op for op in found if op in trapped]:
        _warn(
            "a branch, such as that of a failed error check, needs",
            kept,
            "so the model fails with an error if that branch is ever taken: its runtime then says "
            "that it cannot reshape an empty array",
        )


def _warn(opening: str, ops: list[Instruction], outcome: str) -> None:
    places = dict.fromkeys(op.metadata.source or op.metadata.op_name or f"%{op.name}" for op in ops)
    count = "a Python callback" if len(ops) == 1 else f"{len(ops)} Python callbacks"
    message = f"{opening} {count} ({listing(places, 3)}), {outcome}"
    warnings.warn(message, ConversionWarning, stacklevel=2)
