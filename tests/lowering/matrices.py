"""Seeded matrices for the tests of linear algebra."""

import numpy as np


def draw(shape, dtype):
    real, imag = np.random.default_rng(shape).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def definite(shape, dtype):
    a = draw(shape, dtype)
    return a @ a.mT.conj() / shape[-1] + np.eye(shape[-1], dtype=dtype)


def tolerance(like):
    """Two stable algorithms differ by some roundings a row, times the condition number."""
    bound = 40 * max(like.shape[-2:]) * float(np.finfo(like.dtype).eps)
    return {"rtol": bound, "atol": bound}
