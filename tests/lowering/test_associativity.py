import pytest

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.hlo.dtypes import C64, F32, PRED, S32
from hlo2graph.lowering.associativity import is_associative


def first_largest(a, i, b, j):
    keeps = (a > b) | (g.Equal(a, b) & (i < j))
    return g.Where(keeps, a, b), g.Where(keeps, i, j)


def log_add_exp(a, b):
    return [g.Where(g.IsNaN(a - b), a + b, g.Max(a, b) + g.Log1p(g.Exp(-g.Abs(a - b))))]


PROVED = {
    "affine maps": ([F32, F32], lambda a, b, c, d: (a * c, b * c + d)),
    "a complex product": ([C64], lambda a, b: [a * b]),
    "bits beside a sum": ([S32, S32], lambda a, b, c, d: (a ^ c, b + d)),
    "segments": ([PRED, F32], lambda p, a, q, b: (p | q, g.Where(q, b, a + b))),
    "the first largest": ([S32, S32], first_largest),
    "logaddexp": ([F32], log_add_exp),
}
NOT_ASSOCIATIVE = {
    "a difference": ([F32], lambda a, b: [a - b]),
    "a capped sum": ([F32], lambda a, b: [g.Min(a + b, 100)]),
    "a far threshold": ([F32], lambda a, b: [g.Where(a > 10, a / 2, a)]),
    "a maximum that minds where NaN is": ([F32], lambda a, b: [g.Where(a > b, a, b)]),
    "compared and added": ([S32], lambda a, b: [g.Where(a > b, a + b, b)]),
    "bits of a sum": ([S32], lambda a, b: [(a + b) | a]),
    "two operands compared": ([S32, S32], lambda a, b, c, d: (g.Max(a, d), g.Min(b, c))),
}


@pytest.mark.parametrize("name", [*PROVED, *NOT_ASSOCIATIVE])
def test_only_a_proof_counts(name):
    types, combine = (PROVED | NOT_ASSOCIATIVE)[name]
    with g.building():
        graph = g.prune(g.trace(combine, [Value(dtype, ()) for dtype in types * 2]))
    assert is_associative(graph) == (name in PROVED)
