"""A value through its reshapes, transposes and broadcasts, along the axes of a pattern's root."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from hlo2graph import graph as g
from hlo2graph.graph import Size, Value, sizes
from hlo2graph.graph.sizes import Sizes
from hlo2graph.hlo.dtypes import BF16, F16, F32
from hlo2graph.optimize.driver import gave_up, is_private, may_round

# An axis is read as digits, the highest first. Each has a size, and a stride through the elements
# of an array in row-major order. An axis of size 1 has none, and a broadcast digit the stride 0.
Digits: TypeAlias = tuple[tuple[Size, Size], ...]
Layout: TypeAlias = tuple[Digits, ...]

_MOST_MOVES = 8  # two einsums that meet leave six, with a broadcast and a cast between them
_cached = functools.lru_cache(maxsize=4096)  # a model has few shapes, and many nodes


@dataclass(unsafe_hash=True)
class View:
    """The elements of `source` that meet each element of the root. Equal views hold equal arrays.

    It matches as a value does, without the moves: `case View("Exp", [View("Sub", [x, peak])])`.
    """

    source: Value
    layout: Layout
    is_private: bool = field(default=True, compare=False)  # `source` dies with what reads the view
    _aligned: Value | None = field(default=None, compare=False)  # a value that needs no move
    _casts: bool = field(default=False, compare=False)

    __match_args__ = ("op", "inputs")

    @staticmethod
    def of(root: Value, *, through_casts: bool = False) -> View:
        """It can also look through casts between f32 and halves, if those need not round."""
        return _through_moves(root, _in_order(root.shape, root.shape), through_casts)

    @property
    def shape(self) -> Sizes:
        """That of the root."""
        return _shape(self.layout)

    @property
    def op(self) -> str:
        return "" if self.source.op in g.ELEMENTWISE and not self.inputs else self.source.op

    @functools.cached_property
    def inputs(self) -> tuple[View, ...]:
        """The operands of an elementwise op, if its broadcasts keep to the root's digits."""
        return self.operands() if self.source.op in g.ELEMENTWISE else ()

    def operands(self) -> tuple[View, ...]:
        """The same for any op whose operands broadcast to its result, such as a softmax."""
        y, views = self.source, []
        for x in y.inputs:
            layout = _restrided(self.layout, y.shape, _strides(x.shape, y.rank))
            if layout is None or not _broadcasts(x.shape, y.shape):
                return ()
            views.append(_through_moves(x, layout, self._casts))
        return tuple(views)

    def factors(self) -> tuple[View, ...]:
        """The two operands of a matrix product. They have one more axis, which it sums."""
        y, views = self.source, []
        for x, summed in zip(y.inputs, (-1, -2), strict=True) if y.op == "MatMul" else ():
            strides = list(_strides(x.shape, y.rank))
            size, step, strides[summed] = x.shape[summed], strides[summed], 0
            layout = _restrided(self.layout, y.shape, tuple(strides))
            if layout is None or not _broadcasts(x.shape[:-2], y.shape[:-2]):
                return ()
            last = () if size == 1 else ((size, step),)
            views.append(_through_moves(x, (*layout, last), self._casts))
        return tuple(views)

    def taken(self, axes: Sequence[int]) -> View:
        """With these axes of the root, in this order. Its value needs the others to be constant."""
        layout = tuple(self.layout[axis] for axis in axes)
        return View(self.source, layout, self.is_private, None, self._casts)

    def reshaped(self, shape: Sequence[Size]) -> View | None:
        """For a root of this shape, unless that cuts a digit unevenly."""
        if (shape := tuple(shape)) == self.shape:
            return self
        strides = tuple(stride for digits in self.layout for _, stride in digits)
        layout = _restrided(_in_order(shape, shape), self.digits, strides)
        if layout is None or sizes.product(shape) != sizes.product(self.shape):
            return None
        return View(self.source, layout, self.is_private, None, self._casts)

    @property
    def digits(self) -> Sizes:
        """The root's shape, with an axis for each digit."""
        return tuple(size for digits in self.layout for size, _ in digits)

    @property
    def constant_axes(self) -> tuple[int, ...]:
        """The axes that it is broadcast along."""
        return tuple(axis for axis, digits in enumerate(self.layout) if _is_broadcast(digits))

    @property
    def is_reordered(self) -> bool:
        """Whether it takes a transpose to get it from `source`, and not just a reshape."""
        shape = tuple(1 if i in self.constant_axes else n for i, n in enumerate(self.shape))
        return not _is_aligned(shape, self.layout)

    def reduced(self, *ops: str) -> View | None:
        """The operand, if this is one of these reductions along exactly its `constant_axes`."""
        if self.source.op not in ops:
            return None
        (x,), axes = self.source.inputs, self.source.attrs["axes"]
        strides = _strides(x.shape, x.rank)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        gone = tuple(x.shape[axis] for axis in axes)
        along = tuple(self.shape[axis] for axis in self.constant_axes)
        if sizes.product(gone) != sizes.product(along):
            return None
        outer = _restrided(self.layout, kept, strides)
        inner = _restrided(_in_order(along, along), gone, tuple(strides[axis] for axis in axes))
        if outer is None or inner is None:
            return None
        filled = dict(zip(self.constant_axes, inner, strict=True))
        layout = tuple(filled.get(i, digits) for i, digits in enumerate(outer))
        return _through_moves(x, layout, self._casts)

    def source_axis(self, axis: int) -> int | None:
        """The axis of `source` that an axis of the root is, unless it is a part or several."""
        own = _in_order(self.source.shape, self.source.shape)
        return own.index(self.layout[axis]) if self.layout[axis] in own else None

    def value(self) -> Value:
        """The value itself, in a shape that broadcasts to the root's."""
        return self.moved(self.source) if self._aligned is None else self._aligned

    def whole(self) -> Value:
        """The value in the root's shape."""
        y = self.value()
        is_whole = sizes.product(y.shape) == sizes.product(self.shape)
        return (g.Reshape if is_whole else g.Expand)(y, shape=self.shape)

    def moved(self, y: Value) -> Value:
        """`y`, which has the shape of `source`, after the moves that this view looks through."""
        layout = [((1, 0),) if _is_broadcast(axis) or not axis else axis for axis in self.layout]
        digits = [digit for axis in layout for digit in axis]
        places = {stride: i for i, (_, stride) in enumerate(digits) if stride != 0}
        order: list[int] = []
        stride: Size = 1
        while stride in places:
            order.insert(0, places.pop(stride))
            stride *= digits[order[0]][0]
        for i in sorted(set(range(len(digits))) - set(order)):
            order.insert(i, i)
        stored = [size if stride != 0 else 1 for size, stride in digits]
        if order != sorted(order):
            y = g.Reshape(y, shape=[stored[i] for i in order])
            y = g.Transpose(y, perm=g.inverse(order))
        if stored != (repeated := [size for size, _ in digits]):
            y = g.Expand(g.Reshape(y, shape=stored), shape=repeated)
        return g.Reshape(y, shape=_shape(tuple(layout)))


def common_digits(*views: View) -> Sizes | None:
    """A shape for the root of these views, in which each axis is one digit of them all."""
    shape = views[0].digits
    for view in views[1:]:
        if (finer := view.reshaped(shape)) is None:
            return None
        shape = finer.digits
    return shape


def as_wide_as(x: Value, root: Value) -> Value:
    """What a view through casts has found, in a type that holds both it and the root."""
    return x if x.dtype == root.dtype else g.cast(x, F32)


def _through_moves(x: Value, layout: Layout, casts: bool) -> View:
    private, aligned = True, None
    for _ in range(_MOST_MOVES):
        private = private and is_private(x)
        if aligned is None and _is_aligned(x.shape, layout):
            aligned = x
        if x.op == "Transpose":
            strides = _strides(x.inputs[0].shape, x.rank)
            inner = _restrided(layout, x.shape, tuple(strides[axis] for axis in x.attrs["perm"]))
        elif x.op == "Expand" and _broadcasts(x.inputs[0].shape, x.shape):
            inner, aligned = _restrided(layout, x.shape, _strides(x.inputs[0].shape, x.rank)), None
        elif casts and x.op == "Cast" and _only_rounds(x, x.inputs[0]):
            inner, aligned = layout, None
        else:
            whole = x.op == "Reshape" and sizes.product(x.shape) == sizes.product(x.inputs[0].shape)
            inner = layout if whole else None
        if inner is None:
            return View(x, layout, private, aligned, casts)
        x, layout = x.inputs[0], inner
    gave_up(x, "moves", _MOST_MOVES)
    return View(x, layout, False, aligned, casts)


def _only_rounds(*ends: Value) -> bool:
    return all(x.dtype in (F16, BF16, F32) and may_round(x) for x in ends)


def _is_broadcast(digits: Digits) -> bool:
    return len(digits) == 1 and digits[0][1] == 0


def _shape(layout: Layout) -> Sizes:
    return tuple(sizes.product([size for size, _ in digits]) for digits in layout)


@_cached
def _strides(shape: Sizes, rank: int) -> Sizes:
    """Those of an array that is broadcast to `rank` axes."""
    own = [0 if size == 1 else sizes.product(shape[i + 1 :]) for i, size in enumerate(shape)]
    return (0,) * (rank - len(shape)) + tuple(own)


@_cached
def _in_order(shape: Sizes, root: Sizes) -> Layout:
    pairs = zip(root, _strides(shape, len(root)), strict=True)
    return tuple(() if size == 1 else ((size, stride),) for size, stride in pairs)


@_cached
def _is_aligned(shape: Sizes, layout: Layout) -> bool:
    root = _shape(layout)
    return _broadcasts(shape, root) and _in_order(shape, root) == layout


@_cached
def _broadcasts(shape: Sizes, to: Sizes) -> bool:
    """Provably, that is: two symbolic sizes may be equal without looking so."""
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(size in (1, full) for size, full in pairs)


@_cached
def _restrided(layout: Layout, shape: Sizes, strides: Sizes) -> Layout | None:
    """A layout over an array of `shape`, once that array's axes have these strides.

    None if a digit straddles two axes unevenly.
    """
    result = []
    for digits in layout:
        new: list[tuple[Size, Size]] = []
        for size, stride in reversed(digits):
            if (parts := _split(size, stride, shape, strides)) is None:
                return None
            for part, step in parts:
                if new and step == new[0][0] * new[0][1]:
                    new[0] = (part * new[0][0], new[0][1])
                else:
                    new.insert(0, (part, step))
        result.append(tuple(new))
    return tuple(result)


def _split(size: Size, stride: Size, shape: Sizes, strides: Sizes) -> Digits | None:
    """One digit as one for each axis that it runs through, the lowest first."""
    if stride == 0:
        return ((size, 0),)
    parts: Digits = ()
    for length, step in zip(shape[::-1], strides[::-1], strict=True):
        if (above := sizes.exact_quotient(stride, length)) is not None:
            stride = above
        elif (room := sizes.exact_quotient(length, stride)) is None:
            return None
        elif sizes.exact_quotient(room, size) is not None:
            return (*parts, (size, stride * step))
        elif (rest := sizes.exact_quotient(size, room)) is None:
            return None
        else:
            parts, size, stride = (*parts, (room, stride * step)), rest, 1
    return None
