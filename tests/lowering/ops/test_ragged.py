import jax
import ml_dtypes
import numpy as np
import pytest

import hlo2graph
from hlo2graph.parity import runners
from tests.lowering.matrices import draw
from tests.support import as_module, assert_same

ONE, EACH = [2, 0, 3], [[2, 0, 3], [1, 4, 1]]


@pytest.mark.parametrize(
    ("left", "right", "sizes", "contracting", "batch", "ragged", "group"),
    [
        ((6, 4), (3, 4, 5), ONE, ([1], [1]), ([], []), 0, [0]),
        ((6, 2, 4), (4, 3, 2, 5), EACH, ([2], [0]), ([1], [2]), 0, [1]),
        ((2, 6, 4), (3, 4, 5), EACH, ([2], [1]), ([], []), 1, [0]),
        ((4, 6), (6, 5), ONE, ([1], [0]), ([], []), 1, []),
        ((6, 4, 2), (2, 5, 6), EACH, ([0], [2]), ([2], [0]), 0, []),
        ((5, 2, 4), (5, 4, 3), ONE, ([2], [1]), ([0], [0]), 0, []),
    ],
)
def test_ragged_dot(left, right, sizes, contracting, batch, ragged, group):
    numbers = jax.lax.RaggedDotDimensionNumbers((contracting, batch), [ragged], group)
    product = jax.jit(lambda *xs: jax.lax.ragged_dot_general(*xs, numbers))
    inputs = [draw(left, "f"), draw(right, "f"), np.array(sizes, np.int32)]
    text = product.trace(*inputs).lower(lowering_platforms=("tpu",)).as_text()
    assert "chlo.ragged_dot" in text
    got = runners.load(hlo2graph.convert(as_module(text)))(inputs)
    assert_same(got, [np.asarray(product(*inputs))])


def test_scaled_dot():
    module = as_module("""HloModule m
      ENTRY main {
        a = bf16[3,8] parameter(0)
        b = bf16[8,2] parameter(1)
        s = bf16[3,2] parameter(2)
        t = bf16[4,2] parameter(3)
        ROOT y = f32[3,2] scaled-dot(a, b, s, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      }""")
    a, b = (draw(shape, ml_dtypes.bfloat16) for shape in [(3, 8), (8, 2)])
    s, t = (np.exp2(draw(shape, "f").round()).astype(a.dtype) for shape in [(3, 2), (4, 2)])
    expected = jax.lax.scaled_dot(
        a,
        b,
        lhs_scale=s,
        rhs_scale=t,
        dimension_numbers=(((1,), (0,)), ((), ())),
        preferred_element_type=np.float32,
    )
    assert_same(runners.load(hlo2graph.convert(module))([a, b, s, t]), [np.asarray(expected)])
