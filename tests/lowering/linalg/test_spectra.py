"""Eigenvectors and singular vectors are not unique, so these test what they must satisfy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo2graph
from hlo2graph.parity import arrays, runners
from tests.lowering.matrices import draw
from tests.support import as_module


def run(source, a):
    outputs = runners.load(hlo2graph.convert(as_module(source, a)))([a])
    return [arrays.from_pairs(x) if x.ndim > a.ndim else x for x in outputs]


def hard_cases(height, width, dtype):
    """Full rank, zero, rank 1 and 2, repeated and graded values, huge and tiny."""
    count = min(height, width)
    u, v = (np.linalg.qr(draw((n, count), dtype))[0] for n in (height, width))
    steps = np.arange(count)
    spectra = [1.0 * (steps < 2), 1.0 + steps % 2, np.ones(count), 0.05**steps]
    plain = draw((height, width), dtype)
    shaped = [u * values @ v.T.conj() for values in spectra]
    others = [0 * plain, 1 + 0 * plain, np.eye(height, width), plain * 1e30, plain * 1e-30]
    return np.stack([plain, *shaped, *others]).astype(dtype)


def assert_close(got, want, a, *, relative=True):
    """Within a few roundings a row, of each matrix's norm."""
    wide = a.astype(complex)
    scale = np.linalg.norm(wide, 2, axis=(-2, -1)) if relative else 1
    error = np.abs(got.astype(complex) - want).reshape(len(a), -1).max(-1)
    np.testing.assert_array_compare(
        np.less_equal, error, 4 * max(a.shape[1:]) * np.finfo(a.dtype).eps * scale
    )


def assert_orthonormal(columns, a):
    assert_close(columns.mT.conj() @ columns, np.eye(columns.shape[-1]), a, relative=False)


def check_eigh(a, values, vectors):
    assert_close(values, np.linalg.eigvalsh(a.astype(complex)), a)
    assert_close(vectors * values[:, None] @ vectors.mT.conj(), a, a)
    assert_orthonormal(vectors, a)
    assert (np.diff(values) >= 0).all()


def check_svd(a, u, values, vt):
    count = values.shape[-1]
    assert_close(values, np.linalg.svd(a.astype(complex), compute_uv=False), a)
    assert_close(u[..., :count] * values[:, None] @ vt[:, :count], a, a)
    assert_orthonormal(u, a)
    assert_orthonormal(vt.mT.conj(), a)
    assert (np.diff(values) <= 0).all()


@pytest.mark.parametrize(("size", "dtype"), [(1, "f"), (2, "D"), (7, "F"), (7, "d"), (20, "f")])
def test_eigh(size, dtype):
    a = hard_cases(size, size, dtype)
    a = a + a.mT.conj()
    check_eigh(a, *run(jnp.linalg.eigh, a))


@pytest.mark.parametrize(
    ("height", "width", "full", "dtype"),
    [
        (1, 3, True, "f"),
        (9, 4, True, "D"),
        (5, 8, False, "F"),
        (16, 16, False, "f"),
        (4, 7, True, "d"),
    ],
)
def test_svd(height, width, full, dtype):
    a = hard_cases(height, width, dtype)
    check_svd(a, *run(functools.partial(jnp.linalg.svd, full_matrices=full), a))


def test_a_matrix_that_is_not_finite_spoils_only_its_own_results():
    a = np.stack([np.eye(3, dtype="f")] * 3)
    a[0, 1, 0], a[1, 2, 2] = np.nan, np.inf
    for result in run(lambda a: (jnp.linalg.eigh(a), jnp.linalg.svd(a)), a):
        assert np.isnan(result[:2]).all()
        assert np.isfinite(result[2]).all()


def test_dynamic_sizes():
    def both(a):
        return jnp.linalg.svd(a, full_matrices=False), jnp.linalg.eigh(a @ a.mT)

    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, m, n"), np.float32)
    model = runners.load(hlo2graph.convert(jax.export.export(jax.jit(both))(like)))
    for shape in [(2, 5, 3), (1, 4, 7), (3, 1, 1)]:
        a = draw(shape, "f")
        results = model([a])
        check_svd(a, *results[:3])
        check_eigh(a @ a.mT, *results[3:])
