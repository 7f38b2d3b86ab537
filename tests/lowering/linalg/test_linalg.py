"""Factorisations that are unique, or made so by LAPACK's conventions, against XLA."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import linalg

import hlo2graph
from hlo2graph.parity import runners
from tests.lowering.matrices import definite, draw, tolerance
from tests.support import as_module, assert_matches_xla, assert_same


def matches(function, *inputs):
    assert_matches_xla(function, *inputs, **tolerance(inputs[0]))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_lapack_calls(dtype):
    def factorise(square, tall, wide):
        return (
            linalg.cholesky(square, symmetrize_input=False),
            [linalg.lu(x) for x in (tall, wide)],
            [linalg.qr(x, full_matrices=x is tall) for x in (tall, wide)],
            jnp.linalg.solve(square, tall),
        )

    matches(factorise, definite((2, 5, 5), dtype), draw((2, 5, 3), dtype), draw((3, 6), dtype))


def test_large_matrices_are_split():
    def factorise(square, wide):
        return linalg.cholesky(square), linalg.lu(wide), linalg.qr(wide, full_matrices=False)

    matches(factorise, definite((51, 51), "D"), draw((2, 51, 60), "D"))


@pytest.mark.parametrize(("batch", "dtype"), [((), "F"), ((2,), "d")], ids=["lapack", "opcode"])
def test_triangular_solve_in_every_direction(batch, dtype):
    def solve(a, b):
        names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
        return [
            linalg.triangular_solve(
                a, b if flags[0] else b.mT, **dict(zip(names, flags, strict=True))
            )
            for flags in itertools.product([False, True], repeat=5)
            if flags[2] or not flags[3]
        ]

    a, b = draw((*batch, 4, 4), dtype) + 4 * np.eye(4, dtype=dtype), draw((*batch, 4, 3), dtype)
    with jax.enable_x64():
        lowered = jax.jit(solve).trace(a, b).lower(lowering_platforms=("tpu" if batch else "cpu",))
    assert ("stablehlo.triangular_solve" in lowered.as_text()) == bool(batch)
    assert_matches_xla(lowered.as_text(), a, b, **tolerance(a))


def test_the_other_triangle_is_never_read():
    a = np.where(np.tri(4, dtype=bool), definite((4, 4), "f"), np.nan)

    def both(a, b):
        x = linalg.triangular_solve(a, b, left_side=True, lower=True)
        return x, linalg.cholesky(a, symmetrize_input=False)

    matches(both, a, draw((4, 2), "f"))


@pytest.mark.parametrize("lower", ["true", "false"])
@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("c128", np.complex128)])
def test_the_cholesky_opcode_gives_nan_unless_positive_definite(name, dtype, lower):
    good = definite((3, 3), dtype)
    a = np.stack([good, -good, np.ones_like(good), np.diag([1, 1, -1]).astype(dtype)])
    text = f"""HloModule m
      ENTRY main {{
        a = {name}[4,3,3] parameter(0)
        ROOT l = {name}[4,3,3] cholesky(a), lower={lower}
      }}"""
    matches(text, a)


def test_singular_and_indefinite_matrices():
    def run(a):
        return linalg.lu(a), jnp.linalg.slogdet(a), linalg.qr(a), jnp.linalg.cholesky(a)

    swaps = np.eye(4)[[2, 0, 3, 1]]
    matches(run, np.stack([np.zeros((4, 4)), np.diag([2, 0, -1, 4]), swaps, 0 - swaps]).astype("f"))


def test_qr_neither_overflows_nor_underflows():
    a = draw((2, 4, 3), "f") * np.array([1e25, 1e-25], "f")[:, None, None]
    assert_matches_xla(linalg.qr, a, rtol=1e-4, atol=0)


def test_the_rarer_routines():
    def run(square, tall, c, diagonals):
        packed, taus = jax._src.lax.linalg.geqrf(tall)
        return (
            linalg.qr(tall.mT, pivoting=True),
            [
                linalg.ormqr(packed, taus, c if left else c.mT, left=left, transpose=transpose)
                for left, transpose in itertools.product([False, True], repeat=2)
            ],
            linalg.hessenberg(square),
            [linalg.tridiagonal(square, lower=lower) for lower in (False, True)],
            linalg.tridiagonal_solve(*diagonals, c),
        )

    shapes = (2, 5, 5), (2, 5, 3), (2, 5, 2), (3, 2, 5)
    matches(run, *(draw(shape, "D") for shape in shapes))


def test_dynamic_batch_and_size():
    def run(a):
        square = a @ a.mT + jnp.eye(a.shape[1])
        return linalg.lu(a), linalg.cholesky(square), linalg.qr(a)

    shape = jax.export.symbolic_shape("b, n + 2, n")
    exported = jax.export.export(jax.jit(run))(jax.ShapeDtypeStruct(shape, np.float32))
    model = runners.load(hlo2graph.convert(exported))
    for a in draw((1, 3, 1), "f"), draw((3, 6, 4), "f"):
        assert_same(model([a]), [*map(np.asarray, jax.tree.leaves(run(a)))], **tolerance(a))


def invariants(a):
    """Results that do not depend on the signs of eigenvectors and singular vectors."""
    square = a @ a.mT.conj() + jnp.eye(a.shape[-2])
    vectors, values = linalg.eigh(square, lower=False, symmetrize_input=False)
    results = [linalg.cholesky(square), linalg.lu(a), linalg.qr(a), values, abs(vectors)]
    for method in None, linalg.SvdAlgorithm.QR:
        u, s, vt = linalg.svd(a, full_matrices=False, algorithm=method)
        results += [s, u @ vt]
    return [*results, linalg.svd(a.mT, compute_uv=False)]


def test_programs_exported_for_a_gpu():
    a = draw((2, 3, 4), "f")
    text = jax.jit(invariants).trace(a).lower(lowering_platforms=("cuda",)).as_text()
    assert "cusolver" in text
    expected = [*map(np.asarray, jax.tree.leaves(invariants(a)))]
    assert_same(runners.load(hlo2graph.convert(as_module(text)))([a]), expected, **tolerance(a))


def test_the_calls_that_xla_expands():
    jacobi = functools.partial(linalg.eigh, implementation=linalg.EighImplementation.JACOBI)

    def run(a, eigh):
        vectors, values = eigh(a + a.mT)
        return linalg.lu(a), linalg.qr(a), values, abs(vectors)

    a = draw((2, 4, 4), "f")
    text = jax.jit(lambda a: run(a, jacobi)).trace(a).lower(lowering_platforms=("tpu",)).as_text()
    assert all(f"@{name}" in text for name in ("LuDecomposition", "Qr", "ProductOf", "Eigh"))
    expected = [*map(np.asarray, jax.tree.leaves(run(a, linalg.eigh)))]
    assert_same(runners.load(hlo2graph.convert(as_module(text)))([a]), expected, **tolerance(a))


def test_retired_calls_take_their_settings_as_operands():
    module = as_module("""HloModule m
      ENTRY main {
        a = f32[3,3] parameter(0)
        no = s32[] constant(0)
        one = s32[] constant(1)
        n = s32[] constant(3)
        two = f32[] constant(2)
        u = (f32[3,3], s32[]) custom-call(no, one, n, a), custom_call_target="lapack_spotrf"
        x = f32[3,3] custom-call(one, no, one, no, n, n, one, two, a, a),
          custom_call_target="blas_strsm"
        e = (f32[3,3], f32[3], s32[], f32[37], s32[18]) custom-call(one, one, n, a),
          custom_call_target="lapack_ssyevd"
        d = (f32[3,3], f32[3], f32[3,3], f32[3,3], s32[], s32[24], f32[201])
          custom-call(no, one, one, n, n, n, a), custom_call_target="lapack_sgesdd"
        ROOT all = tuple(u, x, e, d)
      }""")
    a = definite((3, 3), "f")
    upper, info, x, _, values, _, _, _, _, singular, *_ = runners.load(hlo2graph.convert(module))(
        [a]
    )
    expected = [
        jnp.linalg.cholesky(a).T,
        np.int32(0),
        2 * jnp.linalg.solve(np.triu(a).T, a),
        jnp.linalg.eigvalsh(a),
        jnp.linalg.svdvals(a),
    ]
    got = [np.triu(upper), info, x, values, singular]
    assert_same(got, [*map(np.asarray, expected)], **tolerance(a))
