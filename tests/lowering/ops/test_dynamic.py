"""Symbolic and bounded dimensions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph
from hlo2graph.parity import runners
from tests.lowering.programs import combiner, hlo, normal, whole
from tests.support import assert_matches_xla, assert_same

PROGRAMS = {
    "reshape": lambda x: x.reshape(-1, 2).T,
    "concatenate": lambda x: jnp.concatenate([x, x[:1], x]),
    "pad": lambda x: lax.pad(x, 1.0, [(x.shape[0] - 1, -1, 2), (0, 0, 0)]),
    "strided": lambda x: x[::2, 1:],
    "mean": lambda x: x.mean(0) + jnp.arange(x.shape[0] * 2).sum(),
    "cumulative": lambda x: (x.cumsum(0), lax.cummax(x, 0, reverse=True), x.cumprod(0)),
    "sort": lambda x: (jnp.sort(x, 0), x.argmax(0), lax.top_k(x.T, x.shape[0])),
    "fold": lambda x: lax.reduce(x, -np.inf, jnp.logaddexp, [0]),
    "take": lambda x: x[jnp.argsort(x[:, 0])].at[jnp.array([0, 0, 4])].add(1),
    "window": lambda x: lax.reduce_window(x, 0.0, lax.add, (x.shape[0], 2), (1, 2), "SAME"),
    "slice": lambda x: lax.dynamic_slice(x, (x[0].argmax() + 1, 1), (x.shape[0], 2)),
    "scan": lambda x: lax.scan(lambda total, row: (total + row, total), x[0], x),
    "product": lambda x: jax.nn.softmax(x @ x.T) @ x,
    "transform": lambda x: jnp.fft.fft(x, axis=1).real,
    "tril": lambda x: jnp.tril(x @ x.T),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("opset", [13, 20])
def test_one_model_serves_every_size(name, opset):
    function = jax.jit(PROGRAMS[name])
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 4"), np.float32)
    model = hlo2graph.convert(jax.export.export(function)(spec), opset=opset)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "rows"
    run = runners.load(model)
    for x in (normal(1, 4), normal(40, 4) / 4):
        assert_same(run([x]), [np.asarray(y) for y in jax.tree.leaves(function(x))])


@pytest.mark.parametrize("size", [0, 3, 6])
def test_a_bounded_dimension_has_its_true_size(size):
    program = hlo(
        """x = s32[6,4] parameter(0)
        n = s32[] parameter(1)
        cut = s32[<=6,4] set-dimension-size(x, n), dimensions={0}
        mixed = s32[<=6,4] multiply(cut, x)
        flat = s32[<=24] reshape(mixed)
        zero = s32[] constant(0)
        total = s32[] reduce(flat, zero), dimensions={0}, to_apply=plus
        square = s32[4,4] dot(cut, mixed), lhs_contracting_dims={0}, rhs_contracting_dims={0}
        count = s32[] get-dimension-size(flat), dimensions={0}
        y = (s32[<=24], s32[], s32[4,4], s32[]) tuple(flat, total, square, count)""",
        plus=combiner("add", "s32"),
    )
    assert_matches_xla(program, whole(6, 4), np.int32(size))
