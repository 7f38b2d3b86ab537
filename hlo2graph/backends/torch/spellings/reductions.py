"""Ops along axes: reductions, scans, sorting and the Fourier transform."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.backends.torch import literals
from hlo2graph.backends.torch.python.expressions import Bulk, Expression, call, method
from hlo2graph.backends.torch.spellings.registry import dim, dims, spells
from hlo2graph.backends.torch.writer import Writer
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.hlo import dtypes


def _same_type(x: Value) -> str | None:
    """torch adds and multiplies integers in int64, unless told otherwise."""
    return None if dtypes.is_float(x.dtype) else literals.dtype_unless(x.dtype, dtypes.S64)


@spells("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
def _reduce(w: Writer, node: Node) -> Expression:
    (x,), axes, keepdim = node.inputs, node.attrs["axes"], node.attrs["keepdims"] or None
    name, along = node.op.removeprefix("Reduce").lower(), dims(axes, x.rank)
    arguments = [] if len(axes) == x.rank and not keepdim else [along]
    if name in ("sum", "mean"):
        return method(w.tensor(x), name, *arguments, keepdim=keepdim, dtype=_same_type(x))
    if x.dtype == dtypes.PRED:
        name = "any" if name == "max" else "all"
        return method(w.tensor(x), name, *arguments, keepdim=keepdim)
    if all(sizes.never_negative(x.shape[axis] - 1) for axis in axes):
        return method(w.tensor(x), f"a{name}", *arguments, keepdim=keepdim)
    empty = literals.number(dtypes.limits(x.dtype)[name == "min"], x.dtype)
    return call(f"a{name}", w.tensor(x), along, keepdim=keepdim, empty=empty)


@spells("ReduceProd")
def _product(w: Writer, node: Node) -> Expression:
    (x,), keepdim = node.inputs, node.attrs["keepdims"] or None
    result = w.tensor(x)
    for axis in reversed(node.attrs["axes"]):
        result = method(result, "prod", axis, keepdim=keepdim, dtype=_same_type(x))
    return result


@spells("ArgMax", "ArgMin")
def _arg_extreme(w: Writer, node: Node) -> Expression:
    (x,) = node.inputs
    return method(w.tensor(x), node.op.lower(), dim(node.attrs["axis"], x.rank))


@spells("CumSum")
def _cumulative_sum(w: Writer, node: Node) -> Expression:
    (x,) = node.inputs
    axis = dim(node.attrs["axis"], x.rank)

    def flipped(y: Expression) -> Expression:
        return method(y, "flip", axis) if node.attrs["reverse"] else y

    return flipped(method(flipped(w.tensor(x)), "cumsum", axis, dtype=_same_type(x)))


@spells("TopK")
def _top_k(w: Writer, node: Node) -> Expression:
    # torch.topk leaves open which of several equal elements comes first.
    (x,), k = node.inputs, node.attrs["k"]
    axis, descending = dim(node.attrs["axis"], x.rank), node.attrs["largest"] or None
    order = method(w.tensor(x), "argsort", dim=axis, descending=descending, stable=True)
    return order if k == x.shape[axis] else method(order, "narrow", axis, 0, w.size(k))


@spells("FFT", bulk=Bulk.PINNED)
def _fft(w: Writer, node: Node) -> Expression:
    real, imag = node.inputs
    if (real.op, imag.op) == ("Real", "Imag") and real.inputs == imag.inputs:
        signal = w.tensor(real.inputs[0])
    elif g.scalar(imag) == 0:
        signal = w.tensor(real)
    else:
        signal = call("torch.complex", *w.tensors(node.inputs))
    function = "torch.fft.ifft" if node.attrs["inverse"] else "torch.fft.fft"
    return call("parts", call(function, signal, dim=dim(node.attrs["axis"], real.rank)))
