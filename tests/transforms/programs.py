"""Random programs on arrays whose axes are mostly 4 long, so that no size gives the batch away."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

STEPS = []


def step(function):
    """It takes an array, the axes that it may work along, and a generator of random numbers."""
    STEPS.append(function)
    return function


def weights(random, *shape):
    return random.normal(size=shape).astype("f") / 2


def positions(x, size):
    """Indices that depend on the data, and that no rounding changes. Some are out of range."""
    return jnp.where(x > 0.37, size + 1, jnp.where(x > -0.41, size // 2, 0))


@step
def normalised(x, a, random):
    return jax.nn.softmax(x, a) - x.mean(a, keepdims=True) + jnp.ones_like(x)


@step
def product(x, a, random):
    return jnp.moveaxis(jnp.tensordot(x, weights(random, x.shape[a], 4), (a, 0)), -1, a)


@step
def product_from_the_left(x, a, random):
    return jnp.moveaxis(jnp.tensordot(weights(random, 4, x.shape[a]), x, (1, a)), 0, a)


@step
def flat_product(x, a, random):
    y = jnp.moveaxis(x, a, -1)
    rows = y.reshape(-1, y.shape[-1]) @ weights(random, y.shape[-1], y.shape[-1])
    return jnp.moveaxis(rows.reshape(y.shape), -1, a)


@step
def attention(x, a, random):
    y = jnp.moveaxis(x, a, -1)
    q = y.reshape(-1, y.shape[-1], 1)
    scores = jnp.where(jnp.tri(y.shape[-1], dtype=bool), q @ q.swapaxes(1, 2), -9)
    return jnp.moveaxis((jax.nn.softmax(scores) @ q).reshape(y.shape), -1, a)


@step
def convolved(x, a, random):
    y = jnp.moveaxis(x, a, -1)
    image = lax.conv(y.reshape(-1, 1, y.shape[-1]), weights(random, 4, 1, 3), (1,), "SAME")
    return jnp.moveaxis(image.max(1).reshape(y.shape), -1, a)


@step
def pooled(x, a, random):
    window = [2 if axis == a else 1 for axis in range(x.ndim)]
    return lax.reduce_window(x, -np.inf, lax.max, window, [1] * x.ndim, "SAME")


@step
def ordered(x, a, random):
    return jnp.sort(x, a) + jnp.cumsum(jnp.flip(x, a), a) / 4


@step
def shifted(x, a, random):
    edges = [(1, 0) if axis == a else (0, 0) for axis in range(x.ndim)]
    return jnp.roll(x, 1, a) + lax.slice_in_dim(jnp.pad(x, edges), 0, -1, axis=a)


@step
def counted(x, a, random):
    return x + lax.broadcasted_iota("f", x.shape, a) * jnp.expand_dims(
        weights(random, x.shape[a]), [axis for axis in range(x.ndim) if axis != a]
    )


@step
def looked_up(x, a, random):
    return x + jnp.asarray(weights(random, 4, 4))[positions(x, 4)].sum(-1)


@step
def taken(x, a, random):
    own = jnp.take_along_axis(x, positions(x, x.shape[a]), a, mode="clip")
    return own + jnp.take(x, random.integers(x.shape[a], size=x.shape[a]), a)


@step
def by_row_number(x, a, random):
    y = jnp.moveaxis(x, a, -1)
    rows = y.reshape(-1, y.shape[-1])
    own, columns = jnp.arange(len(rows))[:, None], positions(rows, y.shape[-1])
    z = rows[own, columns] + jnp.zeros_like(rows).at[own, columns].add(rows)
    return jnp.moveaxis(z.reshape(y.shape), -1, a)


def along(function, x, a):
    """`function` on each vector along an axis."""
    return jnp.apply_along_axis(function, a, x)


@step
def windowed(x, a, random):
    def one(v):
        start = positions(v[0], len(v))
        return lax.dynamic_update_slice(v, lax.dynamic_slice(v, [start], [1]) * 2, [start - 1])

    return along(one, x, a)


@step
def scanned(x, a, random):
    def cell(h, v):
        return (h := jnp.tanh(h + v)), h

    y = jnp.moveaxis(x, a, 0)
    return jnp.moveaxis(lax.scan(cell, jnp.zeros(y.shape[1:]), y)[1], 0, a)


@step
def until_done(x, a, random):
    def one(v):
        def go_on(state):
            return state[0] < positions(v[0], 2)

        return lax.while_loop(go_on, lambda s: (s[0] + 1, jnp.sin(s[1]) + 0.3), (0, v))[1]

    return along(one, x, a)


@step
def branched(x, a, random):
    flag = jnp.sin(jnp.float32(random.normal())) > 0
    return lax.cond(flag, jnp.cos, jnp.zeros_like, x) + x


@step
def twins(x, a, random):
    axis = int(random.integers(x.ndim))
    left, right = jnp.split(jnp.tanh(jnp.concatenate([x, 2 * x], axis)), 2, axis)
    return left - right / 2


@step
def gradient(x, a, random):
    return jax.grad(lambda y: (jnp.sin(y) * y.sum(a, keepdims=True)).sum())(x) / 4


@step
def solved(x, a, random):
    def one(v):
        return jnp.linalg.solve(jnp.outer(v, v) + jnp.eye(len(v)), v)

    return along(one, jnp.tanh(x), a)


def row_wise(seed, axis, steps=None):
    """A function for any number of rows along `axis`. It moves them about, and puts them back."""

    def function(x):
        random, at = np.random.default_rng(seed), axis
        for each in steps or [STEPS[i] for i in random.integers(len(STEPS), size=4)]:
            order = random.permutation(x.ndim).tolist()
            x, at = x.transpose(order), order.index(at)
            x = each(x, int(random.choice([a for a in range(x.ndim) if a != at])), random)
        return jnp.moveaxis(x, at, axis)

    return function


def reckless(seed):
    """A function that takes no care of the rows, so that they mix more often than not."""

    def function(x):
        random = np.random.default_rng(seed)
        for _ in range(2):
            cuts = sorted(random.integers(0, int(math.log2(x.size)) + 1, size=2) // 2 * 2)
            sizes = 2 ** np.diff([0, *cuts, int(math.log2(x.size))])
            x = x.reshape(sizes if random.integers(2) else x.shape).transpose(random.permutation(3))
            x = STEPS[random.integers(len(STEPS) - 1)](x, int(random.integers(3)), random)
        return x

    return function
