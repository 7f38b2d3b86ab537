"""Loops and branches: the three ops, and the functions that trace Python callables into them.

A value whose size changes from trip to trip, or from branch to branch, has a new variable as that
size: in the inputs of a loop's graphs, and in the outputs, where the node `defines` it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from hlo2graph.errors import ConversionError
from hlo2graph.graph import sizes
from hlo2graph.graph.builder import emit, emit_many, trace
from hlo2graph.graph.core import Graph, Value
from hlo2graph.graph.ops.elementwise import Complex, Imag, Real
from hlo2graph.graph.ops.shapes import Expand, Reshape
from hlo2graph.graph.sizes import Size, Sizes, Var
from hlo2graph.graph.table import op
from hlo2graph.hlo import dtypes

Values: TypeAlias = Sequence[Value]


@op(structural=True, pure=False)
def While(
    *initial: Value, graphs: tuple[Graph, ...], shapes: tuple[Sizes, ...], defines: tuple[Var, ...]
) -> tuple[Value, ...]:
    """`graphs` are the condition, `carried -> pred`, and the body, `carried -> carried`."""
    types = [(x.dtype, shape) for x, shape in zip(initial, shapes, strict=True)]
    return emit_many("While", initial, types, graphs=graphs, shapes=shapes, defines=defines)


@op(structural=True, pure=False)
def For(*initial: Value, graphs: tuple[Graph, ...], trips: Size) -> tuple[Value, ...]:
    """Run the one graph, `(i, *carried) -> (*carried, *yielded)`, for the s64 i in range(trips).

    The outputs are the carried values, whose shapes stay, then each yielded one stacked on axis 0.
    """
    yielded = graphs[0].outputs[len(initial) :]
    types = [(x.dtype, x.shape) for x in initial] + [(y.dtype, (trips, *y.shape)) for y in yielded]
    return emit_many("For", initial, types, graphs=graphs, trips=trips)


@op(structural=True, pure=False)
def If(
    condition: Value,
    *,
    graphs: tuple[Graph, ...],
    shapes: tuple[Sizes, ...],
    defines: tuple[Var, ...],
) -> tuple[Value, ...]:
    """`graphs` are the branches for true and for false. They have no inputs."""
    types = [(y.dtype, shape) for y, shape in zip(graphs[0].outputs, shapes, strict=True)]
    return emit_many("If", [condition], types, graphs=graphs, shapes=shapes, defines=defines)


@op(pure=False)
def Trap(taken: Value) -> Value:
    """Fail if the scalar pred holds, and else give it back. It stands for a branch with a callback.

    It must run only where the program has it, so nothing may compute it ahead of a condition.
    """
    if taken.const is None:
        return emit("Trap", [taken], taken.dtype, ())
    if taken.const:
        raise ConversionError(
            "a branch that needs a Python callback is always taken",
            fix="run the program in JAX, where that is most likely an error check that fails",
        )
    return taken


def while_loop(
    condition: Callable[..., Value], body: Callable[..., Values], initial: Values
) -> list[Value]:
    """`while condition(*carried): carried = body(*carried)`."""
    first = _parts(initial)
    shapes: list[list[Size | None]] = [list(x.shape) for x in first]  # None: it changes

    def inputs() -> list[Value]:
        return [Value(x.dtype, _filled(shape)) for x, shape in zip(first, shapes, strict=True)]

    def given(xs: Values) -> list[Value]:
        return _whole((fixed.get(i, x) for i, x in enumerate(xs)), initial)

    fixed: dict[int, Value] = {}  # sizes that the body only hands on, which it may then rely on
    while True:
        step = trace(lambda *xs: _parts(body(*given(xs))), inputs())
        pairs = enumerate(zip(step.inputs, step.outputs, strict=True))
        if found := {i: first[i] for i, (x, y) in pairs if y is x and first[i].op == "FromSizes"}:
            fixed |= found
            continue
        common = [_common(shape, y.shape) for shape, y in zip(shapes, step.outputs, strict=True)]
        if common == shapes:
            break
        shapes = common
    _check_types(first, step.outputs)
    test = trace(lambda *xs: [condition(*given(xs))], inputs())
    final = tuple(map(_filled, shapes))
    results = While(*first, graphs=(test, step), shapes=final, defines=_new(shapes, final))
    return _whole(iter(results), initial)


def for_loop(trips: Size, body: Callable[..., Values], initial: Values) -> list[Value]:
    """`for i in range(trips): *carried, *yielded = body(i, *carried)`, as `For` says."""
    first = _parts(initial)
    returned: list[Value] = []

    def step(i: Value, *xs: Value) -> Values:
        returned.extend(body(i, *_whole(iter(xs), initial)))
        ys = _parts(returned)
        return [*(_fit(y, x.shape) for x, y in zip(xs, ys, strict=False)), *ys[len(xs) :]]

    graph = trace(step, [Value(dtypes.S64, ()), *(Value(x.dtype, x.shape) for x in first)])
    _check_types(first, graph.outputs[: len(first)])
    return _whole(iter(For(*first, graphs=(graph,), trips=trips)), returned)


def branch(
    condition: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]
) -> list[Value]:
    """`if_true() if condition else if_false()`, for a scalar pred."""
    if condition.const is not None:
        return list(if_true() if condition.const else if_false())
    returned: list[Value] = []

    def first() -> Values:
        returned.extend(if_true())
        return _parts(returned)

    yes, no = trace(first, []), trace(lambda: _parts(if_false()), [])
    _check_types(yes.outputs, no.outputs)
    shapes = [_common(a.shape, b.shape) for a, b in zip(yes.outputs, no.outputs, strict=True)]
    final = tuple(map(_filled, shapes))
    results = If(condition, graphs=(yes, no), shapes=final, defines=_new(shapes, final))
    return _whole(iter(results), returned)


def _parts(values: Values) -> list[Value]:
    pairs = [(Real(x), Imag(x)) if dtypes.is_complex(x.dtype) else (x,) for x in values]
    return [part for pair in pairs for part in pair]


def _whole(parts: Iterator[Value], like: Values) -> list[Value]:
    return [
        Complex(next(parts), next(parts)) if dtypes.is_complex(x.dtype) else next(parts)
        for x in like
    ]


def _fit(x: Value, shape: Sizes) -> Value:
    stretches = x.rank < len(shape) or any(
        a == 1 and b != 1 for a, b in zip(x.shape, shape, strict=True)
    )
    return Expand(x, shape=shape) if stretches else Reshape(x, shape=shape)


def _check_types(a: Values, b: Values) -> None:
    if [x.dtype for x in a] != [x.dtype for x in b]:
        raise ValueError(f"values of types {list(a)} meet values of types {list(b)}")


def _common(a: Sequence[Size | None], b: Sizes) -> list[Size | None]:
    return [x if x == y else None for x, y in zip(a, b, strict=True)]


def _filled(shape: Sequence[Size | None]) -> Sizes:
    return tuple(sizes.fresh() if size is None else size for size in shape)


def _new(open_shapes: list[list[Size | None]], shapes: tuple[Sizes, ...]) -> tuple[Var, ...]:
    pairs = zip(itertools.chain(*open_shapes), itertools.chain(*shapes), strict=True)
    return tuple(var for was, size in pairs if was is None for var in sizes.variables(size))
