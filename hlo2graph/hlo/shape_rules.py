"""The dimensions that an instruction's operands and attributes give, to hold against its own.

A rule raises `Malformed` for an attribute out of range. A dynamic size agrees with any other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hlo2graph.hlo import Dim, Instruction, Shape, Symbol, WindowDim, dtypes, format_type, leaves
from hlo2graph.hlo.shape import agree

Attributes = dict[str, Any]
Dims = Sequence[Dim]
Rule = Callable[[Attributes, Shape, list[Shape]], Dims]  # (attributes, first result, operands)

RULES: dict[str, Rule] = {}
_SEVERAL_RESULTS = {"reduce", "reduce-window", "scatter", "sort", "topk"}


class Malformed(Exception):
    """A part of an instruction makes no sense. The module's reader adds where that is."""


def check(op: Instruction, operands: list[Shape]) -> None:
    results = list(leaves(op.shape))
    may_be_tuple = op.opcode in _SEVERAL_RESULTS or op.opcode.startswith("batch-norm")
    require(bool(results) and (may_be_tuple or results[0] is op.shape), "its shape is no array")
    require(bool(operands) or op.opcode == "iota", "it has no operands")
    dims = RULES[op.opcode](op.attributes, results[0], operands)
    if not agree(results[0].dims, dims):
        given = Shape(results[0].dtype, tuple(dims))
        raise Malformed(f"its shape is {format_type(op.shape)}, and its operands give {given}")


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise Malformed(problem)


def same_kind(a: Shape, b: Shape) -> bool:
    """Optimized HLO may mix the precisions of floats."""
    return a.dtype == b.dtype or (dtypes.is_float(a.dtype) and dtypes.is_float(b.dtype))


def _rule(*opcodes: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(opcodes, rule))
        return rule

    return register


def _axes(axes: Sequence[int], rank: int, count: int | None = None) -> Sequence[int]:
    if len({axis for axis in axes if 0 <= axis < rank}) != len(axes):
        raise Malformed(f"the dimensions {list(axes)} repeat, or are out of range at rank {rank}")
    if count is not None and len(axes) != count:
        raise Malformed(f"it names the dimensions {list(axes)}, and should name {count}")
    return axes


def _at(shape: Shape, axes: Sequence[int], count: int | None = None) -> list[Dim]:
    return [shape.dims[axis] for axis in _axes(axes, shape.rank, count)]


def _without(dims: Dims, axes: Sequence[int]) -> list[Dim]:
    _axes(axes, len(dims))
    return [dim for axis, dim in enumerate(dims) if axis not in axes]


def _rows(dims: Dims, *columns: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
    if any(len(column) != len(dims) for column in columns):
        raise Malformed(f"its attributes do not have an entry for each of {len(dims)} dimensions")
    return zip(dims, *columns, strict=True)


def _match(a: Dims, b: Dims, what: str) -> None:
    if not agree(a, b):
        raise Malformed(f"{what} differ: [{','.join(map(str, a))}] and [{','.join(map(str, b))}]")


def _within(sizes: Dims, dims: Dims) -> Dims:
    for dim, size in _rows(dims, sizes):
        fits = Symbol in (type(dim), type(size)) or 0 <= size <= dim
        require(fits, f"a slice of size {size} does not fit a dimension of size {dim}")
    return sizes


def _alike(shapes: list[Shape]) -> Shape:
    for shape in shapes:
        _match(shape.dims, shapes[0].dims, "its operands' dimensions")
    return shapes[0]


def _padded(size: int, low: int, high: int, interior: int) -> int:
    return low + high + size + max(size - 1, 0) * interior


def _windows(dims: Dims, window: Sequence[WindowDim]) -> list[Dim]:
    counts: list[Dim] = []
    for dim, w in _rows(dims, window):
        steps = w.stride, w.base_dilation, w.window_dilation
        require(w.size >= 0 and min(steps) > 0, "its window has a size or a step out of range")
        if isinstance(dim, int):
            room = _padded(dim, w.low, w.high, w.base_dilation - 1)
            dim = max(0, (room - _padded(w.size, 0, 0, w.window_dilation - 1)) // w.stride + 1)
        counts.append(dim)
    return counts


def _check_starts(starts: list[Shape], rank: int) -> None:
    ranks = [start.rank for start in starts]
    fit = ranks == [0] * rank or (ranks == [1] and starts[0].dims == (rank,))
    require(fit and all(dtypes.is_integer(s.dtype) for s in starts), f"it needs {rank} indices")


def _reduced(xs: list[Shape]) -> Shape:
    inputs, initial = xs[: len(xs) // 2], xs[len(xs) // 2 :]
    paired = len(inputs) == len(initial) and not any(shape.rank for shape in initial)
    require(paired, "it needs a scalar initial value for each of its inputs")
    return _alike(inputs)


def _index_batch(a: Attributes, indices: Shape, mapped: Sequence[int]) -> list[Dim]:
    axis = a["index_vector_dim"]
    require(dtypes.is_integer(indices.dtype), f"its indices are {indices}")
    dims = (*indices.dims, 1) if axis == indices.rank else indices.dims
    batch = _without(dims, [axis])
    _match([dims[axis]], [len(mapped)], "the lengths of its index and its index map")
    return batch


@_rule("iota", "get-dimension-size", "set-dimension-size", "sort")
def _along(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    _axes([a["dimension"]], (xs[0] if xs else y).rank)
    return _alike(xs).dims if "to_apply" in a else y.dims


@_rule("broadcast")
def _broadcast(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    grown = _at(y, a["dimensions"], xs[0].rank)
    kept = [new if old == 1 else old for old, new in zip(xs[0].dims, grown, strict=True)]
    _match(kept, grown, "its operand's dimensions and their places")
    return y.dims


@_rule("reshape")
def _reshape(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    old, new = ([d for d in shape.dims if isinstance(d, int)] for shape in (xs[0], y))
    if xs[0].is_static and y.is_static and math.prod(old) != math.prod(new):
        raise Malformed(f"{xs[0]} and {y} do not have the same number of elements")
    return y.dims


@_rule("reverse")
def _reverse(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    _axes(a["dimensions"], y.rank)
    return xs[0].dims


@_rule("concatenate")
def _concatenate(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    axis = a["dimension"]
    for x in xs:
        _match(_without(x.dims, [axis]), _without(y.dims, [axis]), "its other dimensions")
    sizes = [size for x in xs if isinstance(size := x.dims[axis], int)]
    return [*y.dims[:axis], sum(sizes) if len(sizes) == len(xs) else Symbol(), *y.dims[axis + 1 :]]


@_rule("slice")
def _slice(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    dims: list[Dim] = []
    for dim, start, limit, stride in _rows(xs[0].dims, a["starts"], a["limits"], a["strides"]):
        fits = 0 <= start <= limit <= (dim if isinstance(dim, int) else limit) and stride > 0
        require(fits, f"[{start}:{limit}:{stride}] is out of range for a dimension of size {dim}")
        dims.append(-((start - limit) // stride))
    return dims


@_rule("pad")
def _pad(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    require(not xs[1].rank, "its padding value is no scalar")
    require(min(a["interior"], default=0) >= 0, "its interior padding is negative")
    rows = _rows(xs[0].dims, a["low"], a["high"], a["interior"])
    return [_padded(*row) if isinstance(row[0], int) else row[0] for row in rows]


@_rule("dynamic-slice")
def _dynamic_slice(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    _check_starts(xs[1:], xs[0].rank)
    return _within(a["sizes"], xs[0].dims)


@_rule("dynamic-update-slice")
def _dynamic_update_slice(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    require(len(xs) > 1, "it has no update")
    _check_starts(xs[2:], xs[0].rank)
    _within(xs[1].dims, xs[0].dims)
    return xs[0].dims


@_rule("dot")
def _dot(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    require(len(xs) > 1, "it has one operand")
    lhs, rhs = (a[f"{side}_batch"] + a[f"{side}_contracting"] for side in ("lhs", "rhs"))
    require(len(a["lhs_batch"]) == len(a["rhs_batch"]), "its batch dimensions do not pair up")
    if len(xs) == 2:  # a sparse dot has a third, and attributes for which it is refused
        _match(_at(xs[0], lhs), _at(xs[1], rhs), "its batch and contracting dimensions")
    return [*_at(xs[0], a["lhs_batch"]), *_without(xs[0].dims, lhs), *_without(xs[1].dims, rhs)]


@_rule("convolution")
def _convolution(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    require(len(xs) > 1, "it has no kernel")
    batch, features, *image = _at(xs[0], a["input_order"], xs[0].rank)
    outputs, inputs, *kernel = _at(xs[1], a["kernel_order"], xs[1].rank)
    _match(kernel, [w.size for w in a["window"]], "the sizes of its kernel and its window")
    groups, batch_groups = a["feature_group_count"], a["batch_group_count"]
    for size, count in ((outputs, groups), (outputs, batch_groups), (batch, batch_groups)):
        divides = count > 0 and (isinstance(size, Symbol) or size % count == 0)
        require(divides, f"a dimension of size {size} does not split into {count} groups")
    if isinstance(inputs, int):
        _match([features], [inputs * groups], "the features of its input and its kernel")
    batch = batch // batch_groups if isinstance(batch, int) else batch
    dims = [batch, outputs, *_windows(image, a["window"])]
    order = _axes(a["output_order"], len(dims), len(dims))
    return [dims[order.index(axis)] for axis in range(len(dims))]


@_rule("select-and-scatter")
def _select_and_scatter(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    _match(xs[1].dims, _windows(xs[0].dims, a["window"]), "its source and its windows")
    return _reduced([xs[0], xs[2]]).dims


@_rule("gather")
def _gather(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    x, indices = xs
    batching, offsets = a["operand_batching_dims"], a["offset_dims"]
    _axes(a["start_index_map"] + batching, x.rank)
    _match(_at(x, batching), _at(indices, a["start_indices_batching_dims"]), "its batches")
    window = _without(_within(a["slice_sizes"], x.dims), a["collapsed_slice_dims"] + batching)
    dims = _index_batch(a, indices, a["start_index_map"])
    _axes(offsets, len(dims) + len(window), len(window))
    for axis, size in zip(sorted(offsets), window, strict=True):
        dims.insert(axis, size)
    return dims


@_rule("scatter")
def _scatter(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    count = len(xs) // 2
    require(count > 0 and len(xs) % 2 == 1, "it needs indices, and an update for each input")
    x, indices, update = _alike(xs[:count]), xs[count], _alike(xs[count + 1 :])
    batching, mapped = a["input_batching_dims"], a["scatter_dims_to_operand_dims"]
    _axes(mapped + batching, x.rank)
    _match(_at(x, batching), _at(indices, a["scatter_indices_batching_dims"]), "its batches")
    window = a["update_window_dims"]
    _within(_at(update, window), _without(x.dims, a["inserted_window_dims"] + batching))
    _match(_without(update.dims, window), _index_batch(a, indices, mapped), "updates and indices")
    return x.dims


@_rule("topk")
def _topk(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    return _within([*xs[0].dims[:-1], a["k"]], xs[0].dims)


@_rule("batch-norm-inference", "batch-norm-training", "batch-norm-grad")
def _batch_norm(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    for statistic in xs[1:4]:
        _match(statistic.dims, _at(xs[0], [a["feature_index"]]), "its features and statistics")
    return xs[0].dims


@_rule("fft")
def _fft(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    lengths = a["fft_length"]
    require(0 < len(lengths) <= xs[0].rank and min(lengths) >= 0, f"its lengths are {lengths}")
    half = (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)
    before, after = {"RFFT": (lengths, half), "IRFFT": (half, lengths)}.get(a["fft_type"], ((), ()))
    batch = xs[0].rank - len(before)
    if 0 not in lengths:
        _match(xs[0].dims[batch:], before, "its operand's dimensions and its lengths")
    return y.dims if 0 in lengths else (*xs[0].dims[:batch], *after)


@_rule("cholesky", "triangular-solve")
def _square(a: Attributes, y: Shape, xs: list[Shape]) -> Dims:
    require(xs[0].rank == xs[-1].rank > 1, "its operands are not matrices of one rank")
    *batch, rows, columns = xs[0].dims
    side = xs[-1].dims[-2 if a.get("left_side") else -1]
    _match([*batch, rows, columns], [*xs[-1].dims[:-2], side, side], "its matrices' dimensions")
    return xs[-1].dims


RULES["transpose"] = lambda a, y, xs: _at(xs[0], a["dimensions"], xs[0].rank)
RULES["map"] = lambda a, y, xs: _alike(xs).dims
RULES["reduce"] = lambda a, y, xs: _without(_reduced(xs).dims, a["dimensions"])
RULES["reduce-window"] = lambda a, y, xs: _windows(_reduced(xs).dims, a["window"])
