"""The LAPACK routines that JAX calls on a CPU, and their counterparts on a GPU.

A call comes in up to three forms. `lapack_*_ffi` and the GPUs' have their settings in
`backend_config`; the retired ones have them, and the sizes, in scalar operands before the arrays.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction, leaves
from hlo2graph.hlo.dtypes import S32, S64
from hlo2graph.lowering.custom_calls.config import flag, setting
from hlo2graph.lowering.linalg import calls, householder, jacobi, triangular
from hlo2graph.lowering.linalg import matrices as m
from hlo2graph.lowering.linalg.lu import lu, order_after
from hlo2graph.lowering.registry import Rule, Tree, lowers_custom_call, refuses, unflatten

_GPUS = ("cu", "hip")


def _names(real: str, complex_: str = "", suffixes: tuple[str, ...] = ("_ffi", "")) -> list[str]:
    routines = [f"s{real}", f"d{real}", f"c{complex_ or real}", f"z{complex_ or real}"]
    return [f"lapack_{routine}{suffix}" for routine in routines for suffix in suffixes]


def _routine(real: str, complex_: str = "") -> Callable[[Rule], Rule]:
    """A routine in all three forms."""
    return lowers_custom_call(
        *_names(real, complex_), *(f"{gpu}solver_{real}_ffi" for gpu in _GPUS)
    )


def _is_lower(op: Instruction, scalars: list[Value], position: int = 0) -> bool:
    if scalars:
        return bool(flag(scalars[position]))
    on_gpu = op.attributes["target"].startswith(_GPUS)
    return bool(setting(op, "lower")) if on_gpu else _letter(op, "uplo", "LU") == "L"


def _letter(op: Instruction, name: str, known: str) -> str:
    if (code := setting(op, name)) not in map(ord, known):
        raise ValueError(f"its setting {name} is {code!r}, not one of the letters {known}")
    return chr(code)


def _results(op: Instruction, *values: Value | None) -> Tree:
    """`values`, then zeros: an `info` that reports success, and space to work in."""
    batch = next(x for x in values if x is not None).shape
    results = []
    for x, declared in itertools.zip_longest(values, leaves(op.shape)):
        if declared is None:
            raise ValueError(f"it must have at least {len(values)} results")
        if x is None:
            dims = zip(declared.dims, itertools.chain(batch, itertools.repeat(0)), strict=False)
            x = g.full(
                [dim if isinstance(dim, int) else size for dim, size in dims], 0, declared.dtype
            )
        results.append(x)
    return unflatten(op.shape, iter(results))


@_routine("potrf")
def potrf(op: Instruction, *operands: Value) -> Tree:
    *scalars, a = operands
    facing = (lambda x: x) if _is_lower(op, scalars) else m.transposed
    factor, pivots = triangular.cholesky(facing(calls.widened(a)))
    kept = g.Where(m.row_numbers(a) >= m.column_numbers(a), factor, facing(a))
    return facing(kept), m.first_failure(pivots <= 0)  # a NaN is no failure, and just spreads


@lowers_custom_call(*_names("trsm", suffixes=("_ffi",)), *(f"blas_{kind}trsm" for kind in "sdcz"))
def trsm(op: Instruction, *operands: Value) -> Tree:
    if op.attributes["target"].startswith("blas"):
        left, lower, transpose, unit = map(flag, operands[:4])
        *alpha, a, b = operands[7:]
    else:
        a, b, *alpha = operands
        left, lower = _letter(op, "side", "LR") == "L", _is_lower(op, [])
        transpose = "NTC".index(_letter(op, "trans_x", "NTC"))
        unit = _letter(op, "diag", "NU") == "U"
    x = calls.triangular_solve(
        op,
        a,
        b * alpha[0] if alpha and g.scalar(alpha[0]) != 1 else b,
        left_side=bool(left),
        lower=bool(lower),
        unit_diagonal=bool(unit),
        transpose_a=("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")[transpose],
    )
    return _results(op, x)


@_routine("getrf")
def getrf(op: Instruction, *operands: Value) -> Tree:
    factors, swaps, _ = lu(calls.widened(operands[-1]))
    info = m.first_failure(g.Equal(m.diagonal(factors), 0))
    return factors, g.cast(m.as_vector(swaps) + 1, S32), info


@lowers_custom_call(*(f"{gpu}_lu_pivots_to_permutation" for gpu in _GPUS))
def pivots_to_permutation(op: Instruction, swaps: Value) -> Tree:
    size = next(leaves(op.shape)).dims[-1]
    if not isinstance(size, int):
        raise ConversionError(
            "nothing gives the length of its result", fix="export the program for the CPU"
        )
    return _results(
        op, g.cast(m.as_vector(order_after(m.as_column(g.cast(swaps, S64)), size)), S32)
    )


@_routine("geqrf")
def geqrf(op: Instruction, *operands: Value) -> Tree:
    return _results(op, *calls.qr(op, operands[-1]))


@lowers_custom_call(*_names("geqp3", suffixes=("_ffi",)), *(f"{gpu}hybrid_geqp3" for gpu in _GPUS))
def geqp3(op: Instruction, a: Value, leading: Value) -> Tree:
    order = householder.pivoted_order(a, m.as_column(~g.Equal(leading, 0)))
    packed, taus = calls.qr(op, m.transposed(m.take_rows(m.transposed(a), order)))
    return packed, g.cast(m.as_vector(order) + 1, leading.dtype), taus


@_routine("orgqr", "ungqr")
def orgqr(op: Instruction, *operands: Value) -> Tree:
    return _results(op, calls.householder_product(op, *operands[-2:]))


@_routine("ormqr", "unmqr")
def ormqr(op: Instruction, packed: Value, taus: Value, c: Value) -> Tree:
    left, adjoint = bool(setting(op, "left")), bool(setting(op, "transpose"))
    facing = (lambda x: x) if left else m.adjoint
    product = householder.multiply(packed, m.as_column(taus), facing(c), adjoint=adjoint == left)
    return _results(op, facing(product))


@lowers_custom_call(*_names("gehrd"))
def gehrd(op: Instruction, *operands: Value) -> Tree:
    *scalars, a = operands
    bounds = map(flag, scalars[1:3]) if scalars else (setting(op, "low"), setting(op, "high"))
    if tuple(bounds) != (1, a.shape[-1]):
        raise ValueError("it must reduce the whole matrix")
    packed, taus = householder.hessenberg(a)
    return _results(op, packed, m.as_vector(taus))


@_routine("sytrd", "hetrd")
def sytrd(op: Instruction, *operands: Value) -> Tree:
    """From the upper triangle, LAPACK does the same starting at the other corner."""
    *scalars, a = operands
    facing = (lambda x: x) if _is_lower(op, scalars, 1) else m.flipped
    packed, taus = householder.hessenberg(m.hermitian(facing(a), lower=True))
    bands = [g.Real(m.diagonal(x)) for x in (packed, m.rows(packed, 1))]
    kept = g.Where(m.row_numbers(a) >= m.column_numbers(a), packed, facing(a))
    return _results(op, facing(kept), *(m.as_vector(facing(x)) for x in (*bands, taus)))


@_routine("syevd", "heevd")
def syevd(op: Instruction, *operands: Value) -> Tree:
    *scalars, a = operands
    vectors, values = jacobi.eigh(m.hermitian(a, lower=_is_lower(op, scalars)))
    return _results(op, vectors, m.as_vector(values))


@_routine("gesdd")
@_routine("gesvd")
@lowers_custom_call(*(f"{gpu}solver_gesvd{method}_ffi" for gpu in _GPUS for method in "jp"))
def gesdd(op: Instruction, *operands: Value) -> Tree:
    *scalars, a = operands
    target = op.attributes["target"]
    if scalars:
        full, vectors = map(flag, scalars[:2])
    elif target.startswith(_GPUS):
        full, vectors = setting(op, "full_matrices"), setting(op, "compute_uv")
    else:
        full, vectors = (mode := _letter(op, "mode", "ASN")) == "A", mode != "N"
    u, values, vt = jacobi.svd(a, full=bool(full))
    if target.endswith(("gesvdj_ffi", "gesvdp_ffi")):
        vt = m.adjoint(vt)
    if setting(op, "transposed", False):
        u, vt = vt, u
    return _results(op, a, m.as_vector(values), *((u, vt) if vectors else ()))


@lowers_custom_call(
    *_names("gtsv", suffixes=("_ffi",)), *(f"{gpu}sparse_gtsv2_ffi" for gpu in _GPUS)
)
def gtsv(op: Instruction, below: Value, middle: Value, above: Value, b: Value) -> Tree:
    x, factor = triangular.solve_tridiagonal(g.stack([below, middle, above], middle.rank), b)
    if op.attributes["target"].startswith(_GPUS):
        return _results(op, x)
    first, second, third = (g.pick(factor, factor.rank - 1, k) for k in range(3))
    return third, first, second, x, m.first_failure(m.as_column(g.Equal(first, 0)))


refuses(
    *_names("geev"),
    *_names("gees"),
    reason="hlo2graph has no eigenvalue solver for matrices that are not Hermitian",
    fix="use eigh if the matrix is symmetric, or move this step out of the exported function",
)
