"""Lets users say what their own custom calls compute, with a JAX function or another program."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from hlo2graph import readers, transforms
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Size, Value
from hlo2graph.hlo import Instruction, Module, Shape, Symbol, leaves
from hlo2graph.lowering import driver
from hlo2graph.lowering.custom_calls.builtin import annotation
from hlo2graph.lowering.registry import CUSTOM_CALLS, Tree, flatten, unflatten

_ENCLOSING: ContextVar[tuple[str, ...]] = ContextVar("enclosing", default=())  # being replaced


def register_custom_call(target: str, replacement: Any) -> None:
    """Convert each custom call of that name as `replacement`, from now on in this process.

    Args:
        target: The name of the call, as the error that refuses it gives it. An earlier rule for
            that name is replaced, a built-in one too.
        replacement: A function that JAX can trace. It takes the call's operands by position, and
            the entries of its `backend_config` by keyword; a config that is not a dictionary comes
            as the bytes `backend_config`. It returns the call's results. Or else a program in any
            form that `load` reads, with those operands as its inputs. Or else "identity", for a
            call that only passes its operands on.
    """
    if not isinstance(target, str) or not target:
        raise TypeError(f"the target must be the name of a custom call, not {target!r}")
    if isinstance(replacement, str) and replacement == "identity":
        CUSTOM_CALLS[target] = annotation
        return
    is_program = not callable(replacement) or hasattr(replacement, "as_text")
    program = readers.load(replacement) if is_program else None

    def rule(op: Instruction, *operands: Tree, computations: object = ()) -> Tree:
        if target in _ENCLOSING.get():
            raise ConversionError(
                "its replacement makes the same call", fix="write the replacement with plain ops"
            )
        values = flatten(operands)
        module = program or _traced(replacement, values, op.attributes["backend_config"])
        _check("takes", [x.shape for x in module.inputs], [_shape_of(x) for x in values])
        token = _ENCLOSING.set((*_ENCLOSING.get(), target))
        try:
            results = driver.inline(transforms.apply(module), *values)
        finally:
            _ENCLOSING.reset(token)
        _check("gives", [_shape_of(x) for x in results], list(leaves(op.shape)))
        return unflatten(op.shape, iter(results))

    CUSTOM_CALLS[target] = rule


@contextlib.contextmanager
def for_a_while() -> Iterator[None]:
    """What is registered within this block is forgotten after it."""
    before = dict(CUSTOM_CALLS)
    try:
        yield
    finally:
        CUSTOM_CALLS.clear()
        CUSTOM_CALLS.update(before)


def _traced(function: Callable[..., Any], operands: Sequence[Value], config: Any) -> Module:
    import jax

    settings = config if isinstance(config, dict) else {"backend_config": config} if config else {}
    dynamic = list(dict.fromkeys(n for x in operands for n in x.shape if not isinstance(n, int)))
    names = ",".join(f"size{i}" for i in range(len(dynamic)))
    symbols: dict[Size, Any] = dict(zip(dynamic, jax.export.symbolic_shape(names), strict=True))
    arguments = [
        jax.ShapeDtypeStruct([symbols.get(n, n) for n in x.shape], x.dtype) for x in operands
    ]
    is_wide = any(x.dtype != jax.dtypes.canonicalize_dtype(x.dtype) for x in operands)
    known_calls = [*map(jax.export.DisabledSafetyCheck.custom_call, CUSTOM_CALLS)]
    try:
        with jax.enable_x64(is_wide or jax.config.read("jax_enable_x64")):
            jitted = jax.jit(lambda *xs: function(*xs, **settings))
            export = jax.export.export(jitted, platforms=["cpu"], disabled_checks=known_calls)
            exported = export(*arguments)
    except Exception as error:  # it is the user's code
        raise ConversionError(
            f"its replacement failed: {type(error).__name__}: {error}",
            fix=f"it is called with {len(operands)} arrays and the keywords {sorted(settings)}",
        ) from error
    return readers.load(exported)


def _shape_of(x: Value) -> Shape:
    return Shape(x.dtype, tuple(size if isinstance(size, int) else Symbol() for size in x.shape))


def _check(verb: str, replacement: list[Shape], call: list[Shape]) -> None:
    def fits(a: Shape, b: Shape) -> bool:
        fixed = ((m, n) for m, n in zip(a.dims, b.dims, strict=True) if isinstance(m, int))
        return (a.dtype, a.rank) == (b.dtype, b.rank) and all(
            m == n or (verb == "gives" and isinstance(n, Symbol)) for m, n in fixed
        )

    if len(replacement) != len(call) or not all(map(fits, replacement, call)):
        ours, theirs = (", ".join(map(str, shapes)) for shapes in (replacement, call))
        raise ConversionError(
            f"its replacement {verb} ({ours}), and the call {verb} ({theirs})",
            fix="register a replacement with the same types and shapes as the call",
        )
