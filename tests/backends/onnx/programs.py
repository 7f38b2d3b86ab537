"""Small programs on which some runtime departs from the standard."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from tests.lowering.programs import INF, NAN, f32, normal, pairs, s32, whole
from tests.support import as_module

MOST = 2**31 - 1
WIDE = [0, 1, -1, 7, -7, MOST, MOST - 1, -MOST, -MOST - 1, MOST // 3, 2**24 + 1]
FLOATS = [NAN, -INF, -2.5, 0, 1e-3, 3, 88.5, 1e20, INF]
UNSIGNED = pairs([0, 1, 7, 31, 2**31 - 1, 2**31, 2**31 + 5, 2**32 - 1], np.uint32)
TIES = np.tile(f32(1, 0, INF, 1, NAN, 0, 1, -2, INF), (2, 5))
KEY = np.uint32([2**32 - 5, 7])


def pooled(x):
    padded = jnp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return lax.reduce_window(padded, -INF, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


def branch_on_an_output(x):
    y = jnp.sin(x)
    return y, lax.cond(x[0] > 0, lambda: jnp.cumsum(y * 2), lambda: jnp.cumsum(y - 1))


def without_a_trip(x, n):
    """The loops carry a value that their bodies only write."""
    counted = lax.fori_loop(0, n, lambda _, s: (s[0] * 2, s[0] + 5), (x, x + 7))
    return counted, lax.while_loop(
        lambda s: s[0].sum() < n, lambda s: (s[0] * 2, s[0] > 1), (x, x > 2)
    )


def unsigned(a, b):
    return a + b, a >> b, a < b, a // b, a % b, jnp.maximum(a, b), a ^ np.uint32(2**32 - 2), a * 1.0


def narrow(a, b):
    return (a + b) // 3, a * b > b, -a, abs(a), a.astype(np.float32), a.sum(dtype=a.dtype)


def decode(key, w):
    def step(state, _):
        key, token = state
        key, own = jax.random.split(key)
        values, places = lax.top_k(jax.nn.log_softmax(w[token]), 3)
        token = places[jax.random.categorical(own, values)]
        return (key, token), token

    return lax.scan(step, (key, jnp.int32(0)), length=40)[1]


# The default file is right for these in every runtime.
EVERYWHERE = {
    "sort": (jnp.sort, f32(3, NAN, -INF, 1, INF, 0, -2)),
    "argmax": (lambda x: (x.argmax(1), x.max(1), abs(x[:, :4]).max(1)), TIES[:, :9]),
    "zeros before a pool": (pooled, -abs(normal(1, 2, 4, 4))),
    "fft of a middle axis": (lambda x: jnp.fft.fft(x, axis=1), normal(2, 8, 4)),
    "branch on an output": (branch_on_an_output, f32(1, 2, 3)),
    "random bits": (lambda key: jax.random.uniform(key, (40, 5)), KEY),
    "masks": (lambda a, b: (jnp.where(a > 1, a < b, b > 3).any(), a % 3), whole(6), whole(6) + 1),
    "empty": (lambda x: (x[:, :0] + 1, x), normal(2, 3)),
    "a computed fill": (lambda x: lax.pad(x, x.sum(), [(1, 2, 0)] * 2), normal(20, 3)),
    "no trips": (without_a_trip, f32(1, 2, 3), s32(0).squeeze()),
    "decode": (decode, KEY, normal(9, 9)),
}

# For these, OpenVINO needs a file of its own.
NOT_IN_OPENVINO = {
    "division": (lambda a, b: (lax.div(a, b), lax.rem(a, b)), *pairs(WIDE, np.int32)),
    "sum": (lambda x: x.sum(1), s32(*WIDE[:10]).reshape(2, 5)),
    "maximum": (lambda x: (x.max(1), x.min(0)), s32(*WIDE[1:]).reshape(2, 5) - 2),
    "product": (lambda x: x @ x.T, s32(*WIDE[:10]).reshape(2, 5)),
    "8-bit product": (
        lambda x: jnp.matmul(x, x.T, preferred_element_type=np.int32),
        (127 - whole(2, 2501, below=3)).astype(np.int8),
    ),
    "pad": (lambda x: jnp.pad(x, 1, constant_values=MOST - 1), s32(1, 2)),
    "u32": (unsigned, *UNSIGNED),
    "u32 constant": (lambda x: (x + 1, np.uint32([5, 2**32 - 2]), np.uint32(3)), f32(1)),
    "s8": (narrow, *pairs([-128, -100, -1, 0, 3, 100, 127], np.int8)),
    "u16": (narrow, *pairs([0, 3, 300, 40000, 65535], np.uint16)),
    "NaN in a maximum": (lambda a, b: (jnp.maximum(a, b), jax.nn.relu(a)), *pairs(FLOATS, "f4")),
    "exp": (jnp.exp, f32(*FLOATS)),
    "erf": (lambda x: jnp.log(lax.erf(x)), f32(1e-20, 1e-5, 0.3, 2)),
    "zero from a GELU": (lambda x: 1 / (x * (1 + lax.erf(x / 2**0.5)) * 0.5), f32(-20, -30, 1)),
    "infinite maximum": (lambda x: (x.max(), (-x).min()), f32(-INF, -INF)),
    "remainder": (lax.rem, *pairs(FLOATS, np.float32)),
    "ties": (lambda x: (jnp.argsort(x), *lax.top_k(x, 20)), TIES),
    "bf16": (
        lambda x, large: (x + large) - large,
        *np.array([[0.5, 1], [4096, 4096]], ml_dtypes.bfloat16),
    ),
}

OTHERS = {
    "shifts": (lambda a, b: (a >> b, a << b, a & b, a | b, ~a ^ b), *pairs([*WIDE, 31], np.int32)),
    "to u32": (lambda x: (x.astype(np.uint32), x.astype(np.int8)), f32(-1, 3e9, 5e9, 200.5, NAN)),
    "scatter": (
        lambda x, i: (x.at[i].add(1.0), x.at[i[:1]].max(2.0), jnp.cumsum(i), i.clip(1, 2)),
        normal(4),
        s32(1, 1, 3),
    ),
    "pool of one axis": (
        lambda x: lax.reduce_window(x, -INF, lax.max, (1, 1, 2), (1, 1, 2), "VALID"),
        normal(2, 3, 8),
    ),
    "picture": (lambda x: (x / 255, x[::-1] + 1), np.uint8([0, 200, 255])),
    "logic": (lambda x: (jnp.sign(x), (x > 0) & (x < 5) | jnp.isnan(x), x), f32(*FLOATS)),
}
ALL = EVERYWHERE | NOT_IN_OPENVINO | OTHERS


@functools.cache
def case(name):
    """The module of a program here, its inputs, and XLA's outputs."""
    function, *inputs = ALL[name]
    options = {"xla_allow_excess_precision": False}
    expected = jax.tree.leaves(jax.jit(function, compiler_options=options)(*inputs))
    inputs = list(map(np.asarray, inputs))
    return as_module(function, *inputs), inputs, list(map(np.asarray, expected))
