"""Ops that are right alone, where they meet: on every target, and with onnxruntime's optimizer off.

The programs of a group share no value and are converted as one model, which is far quicker.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import hlo2graph
from tests.fuzz.batches import loaded
from tests.support import assert_same

RANDOM = np.random.default_rng(0)
X, W, GAIN = (RANDOM.normal(size=shape).astype("f") for shape in [(2, 3, 8), (8, 8), (8,)])
TAILS, FAR, ONES = X - 16, X * 3 + 1e6, np.ones((9, 9), "f")
COUNTS = np.tril(ONES)
ZEROS = np.float32([0.0, -0.0])


def mean(x):
    return x.mean(-1, keepdims=True)


def standard(centred, squares):
    return centred / jnp.sqrt(squares + 0.5) * GAIN + GAIN


def box(x):
    return lax.reduce_window(x, 0.0, lax.add, (7, 7), (1, 1), "SAME")


def conv(x, size, edges="VALID", stride=1):
    numbers = ("NWC", "WIO", "NWC")
    kernel = np.ones((size, x.shape[2], 2), x.dtype)
    return lax.conv_general_dilated(x, kernel, [stride], edges, dimension_numbers=numbers)


def pool(x, size):
    return lax.reduce_window(x, -np.inf, lax.max, (1, size, 1), (1, 2, 1), "VALID")


def costs(x):
    """Only the second product has another reader."""
    a, b = x[:1], x[1:]
    return 0.3 * (a @ a.T) == 0.3 * (b @ b.T), b @ b.T


def dense(x):
    return x.reshape(-1, 8) @ W + GAIN


FLOATS = {
    "sigmoids over their sum": (lambda x: nn.sigmoid(x) / nn.sigmoid(x).sum(), TAILS),
    "sigmoids from a loop": (
        lambda x: jnp.log(lax.scan(lambda y, row: (y + nn.sigmoid(row), y), x[0] * 0, x)[0]),
        TAILS,
    ),
    "silu under large weights": (lambda x: nn.silu(x) @ (W * 1e7), X / 9 - 13),
    "tanh in its range": (lambda x: jnp.isnan(jnp.arccos(jnp.tanh(x))), np.linspace(7, 10, 999)),
    "the tail of gelu": (lambda x: jnp.log(-nn.gelu(x, approximate=False)), X / 2 - 8),
    "the tail of elu": (lambda x: jnp.log(-nn.elu(x)), -abs(X) * 1e-9),
    "a box of ones": (lambda x: box(x).astype(np.int32), COUNTS),
    "a scaled box filter": (lambda x: jnp.floor(conv(x, 7) * np.float32(1 / 7)), COUNTS[None]),
    "a mean far from zero": (lambda x: (x - x[0, 0]) / jnp.sqrt(x[1, 1] / 1e5 + 1e-5) * 2 + 1, FAR),
    "a known mean far from zero": (
        lambda x: (x - FAR[0, 0]) / np.sqrt(GAIN**2 + 9) * GAIN + GAIN,
        FAR[None].transpose(0, 2, 1, 3),
    ),
    "a norm after a residual": (
        lambda x: standard((c := (y := x + x[:, ::-1]) - mean(y)), mean(c * c)) / 100,
        np.round(X * 3) + 4096,
    ),
    "squares that add up to infinity": (
        lambda x: standard((c := x - mean(x)), (c * c / 8).sum(-1, keepdims=True)),
        np.float32([[1, -1] * 4]) * 1.5e19,
    ),
    "logsumexp of infinity": (
        lambda x: x - nn.logsumexp(x, 1, keepdims=True),
        [[1, np.inf, -np.inf], [np.nan, np.inf, 1], [-np.inf] * 3, [1, 2, 3]],
    ),
    "equal costs": (costs, np.tile(RANDOM.normal(size=300), (2, 1))),
    "a combiner with a far threshold": (
        lambda x: x.at[np.int32([0, 0, 0])].apply(lambda y: jnp.where(y > 10, y / 2, y)),
        [100, 1],
    ),
    # Near misses of the runtimes' own fusions.
    "a fourth moment": (lambda x: standard((c := x - mean(x)), mean(c**4.0)), X),
    "a fourth power": (lambda x: x / jnp.sqrt(mean(x**4.0) + 0.5) * GAIN, X),
    "the mean less x": (lambda x: standard((c := mean(x) - x), mean(c * c)), X),
    "nearly gelu": (lambda x: (y := dense(x)) * ((lax.erf(y * 0.705) + 1) * 0.5), X),
    "nearly gelu by tanh": (
        lambda x: (y := dense(x)) * (0.5 * (1 + jnp.tanh(0.795 * (y + 0.045 * y * (y * y))))),
        X,
    ),
    "nearly a leaky relu": (lambda x: jnp.maximum(x, 2 * x), X),
    "huge factors of a product": (lambda x: (x * 1e-30) @ (x.mT * 1e-30) * 1e30, X * 1e15),
    "both zeros": (lambda x: (1 / (x * ZEROS[0]), 1 / (x * ZEROS[1])), [1, 2]),
    "a NaN through conv and relu": (lambda x: nn.relu(conv(x, 2)), np.where(X > 2, np.nan, X)),
    "a NaN through dense and relu": (lambda x: nn.relu(dense(x)), np.where(X > 2, np.nan, X)),
}
DOUBLES = {
    "a clipped relu": (lambda x: jnp.clip(nn.relu(x), -1, 0.5), X),
    "gelu": (lambda x: nn.gelu(x) + nn.gelu(x, approximate=False), X),
    "a factor near one": (lambda x: jnp.sin(x * (1 + 2**-27)), X),
    "a tiny shift": (lambda x: jnp.sqrt(x + 1e-60) * 1e30, ZEROS),
    "a small epsilon": (lambda x: (c := x - mean(x)) / jnp.sqrt(mean(c**2.0) + 1e-3) * GAIN, X),
}
DYNAMIC = {
    "any of none": lambda x: ((jnp.diff(x, axis=1) > 0).any(1), (x[:, 1:] > 9).all(1)),
    "the largest of none": lambda x: x[:, 1:].astype(np.int16).max(1, initial=-(2**15)),
    "the least of none": lambda x: x[:, 1:].min(1, initial=np.inf),
    "a short pool": lambda x: (pool(x, 2), pool(x, 7)),
    "a short convolution": lambda x: (conv(x, 2, stride=2), conv(conv(x, 5), 3, "SAME")),
    "a size that wraps": lambda x: lax.rem((jnp.int32(x.shape[1]) + 2000) * 1664525, 1000),
    "a cube that wraps": lambda x: (jnp.int32(x.shape[1]) * 100) ** 3 > 0,
    "a count that wraps": lambda x: lax.rem(
        lax.fori_loop(0, (x[0, 0, 0] * 0).astype(np.int32) + 2000, lambda _, y: y + 1664525, 0), 999
    ),
}
GROUPS = {name: group for group in (FLOATS, DOUBLES, DYNAMIC) for name in group}


@functools.cache
def exported(first):
    """The group's model, and for each of its runs the inputs and XLA's results by name."""
    group = GROUPS[first]
    if group is DYNAMIC:
        functions = group
        runs = [[np.resize(X, (2, length, 8))] * len(group) for length in (1, 40)]
        specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape("2, n, 8"), "f")] * len(group)
    else:
        functions = {name: function for name, (function, _) in group.items()}
        specs = [np.asarray(x, "d" if group is DOUBLES else "f") for _, x in group.values()]
        runs = [specs]
    whole = jax.jit(lambda *xs: [f(x) for f, x in zip(functions.values(), xs, strict=True)])
    with jax.enable_x64(group is DOUBLES):
        return jax.export.export(whole)(*specs), [(xs, whole(*xs)) for xs in runs]


@functools.cache
def results(first, to):
    source, runs = exported(first)
    found = {name: [] for name in GROUPS[first]}
    for run in loaded(hlo2graph.convert(source, to=to), to).values():
        for inputs, wanted in runs:
            outputs = jax.tree.unflatten(jax.tree.structure(wanted), run(inputs))
            for name, *pair in zip(found, outputs, wanted, strict=True):
                found[name].append([[np.asarray(y) for y in jax.tree.leaves(ys)] for ys in pair])
    return found


@pytest.mark.parametrize("to", ["onnx", "graphdef", "torch"])
@pytest.mark.parametrize("name", GROUPS)
def test_matches_xla(name, to):
    for got, want in results(next(iter(GROUPS[name])), to)[name]:
        assert_same(got, want)
