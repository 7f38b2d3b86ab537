"""Random programs in which a flaw that each op's own test allows would show.

Most are a few layers, in one of their spellings or a near miss, on tails, large offsets or whole
numbers. The result passes through a reduction, a loop or a branch, and ends in a logarithm, a
division, a root or a comparison. Arrays are [2, length, 6], and the length may be dynamic.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from tests.fuzz.program import Dice

WIDTH = 6
_ROOT_HALF, _SLOPE = math.sqrt(0.5), math.sqrt(2 / math.pi)


class Hazard(Dice):
    """One program. Each trace makes a new one from the seed, so all traces draw alike."""

    def __init__(self, seed):
        super().__init__(seed)
        self.seed, self.story, self.taps = seed, [], []
        self.values = self.pick(["plain", "tails", "tails", "wide", "offset", "whole", "whole"])
        self.offset = self.pick([1e3, 1e4, 1e6]) if self.values == "offset" else 0

    def input(self, length, dtype):
        random, shape = np.random.default_rng([self.seed, length]), (2, length, WIDTH)
        draws = {
            "plain": lambda: random.normal(0, 1.5, shape),
            "tails": lambda: random.uniform(-1, 1, shape) - random.choice([5, 9, 16, 30]),
            "wide": lambda: random.uniform(-10, 10, shape),
            "offset": lambda: random.normal(self.offset, 3, shape),
            "whole": lambda: random.integers(0, random.choice([2, 9]), shape),
        }
        return draws[self.values]().astype(np.float32).astype(dtype)

    def __call__(self, x, same):
        """`same` has the values of `x`, which no compiler can know."""
        self.dtype, self.same = x.dtype, same
        return [self.step([*[chain] * 12, twins, twins, combined, counted], x), *self.taps]

    def step(self, functions, *arguments):
        function = self.pick(functions)
        self.story.append(function.__name__)
        return function(self, *arguments)

    def spelling(self, x, **spellings):
        self.story.append(name := self.pick(list(spellings)))
        return spellings[name](x)

    def usually(self, usual, *others):
        return usual if self.chance(0.8) else self.pick(others)

    def weight(self, *shape, kind=None):
        draws = {
            "signed": lambda: self.random.normal(0, 0.5, shape),
            "positive": lambda: self.random.uniform(0.5, 1.5, shape),
            "whole": lambda: self.random.integers(0, 3, shape),
        }
        return draws[kind or self.pick(list(draws))]().astype(np.float32).astype(self.dtype)


def mean(x):
    return x.mean(-1, keepdims=True)


def total(x):
    return x.sum(-1, keepdims=True)


def gate(h, x):
    half, one = h.usually(0.5, 0.503), h.usually(1.0, 1.004)
    root, cubic = h.usually(_ROOT_HALF, 0.705), h.usually(0.044715, 0.045)
    return h.spelling(
        x,
        logistic=lax.logistic,
        by_exp=lambda x: 1 / (one + jnp.exp(-x)),
        by_tanh=lambda x: half + half * jnp.tanh(0.5 * x),
        tanh=jnp.tanh,
        erf=lax.erf,
        silu=nn.silu,
        quick_gelu=lambda x: x * lax.logistic(1.702 * x),
        gelu_erfc=lambda x: half * x * lax.erfc(-x * root),
        gelu_erf=lambda x: x * (lax.erf(x * root) + one) * half,
        gelu_divided=lambda x: (half * x) * (one + lax.erf(x / (2 * root))),
        gelu_tanh=lambda x: x * (half * (one + jnp.tanh(_SLOPE * (x + cubic * x**3)))),
    )


def ramp(h, x):
    slope = h.pick([0.1, 0.1, 2.0, -0.5])
    return h.spelling(
        x,
        softplus=nn.softplus,
        mish=nn.mish,
        elu=nn.elu,
        hard_swish=nn.hard_swish,
        hard_sigmoid=nn.hard_sigmoid,
        clipped_relu=lambda x: jnp.clip(nn.relu(x), h.pick([-1, 0.5]), 6),
        leaky=lambda x: jnp.maximum(x, x * slope),
        chosen=lambda x: jnp.where(x > 0, x, x * slope),
        nearly_one=lambda x: x * (1 + 2**-27) + h.pick([0, 1e-60]),
        inverse=lambda x: 1 / (x + 41) * (h.same[:, :1] + 41),
    )


def softmax(h, x):
    return h.spelling(
        x,
        softmax=nn.softmax,
        log_softmax=nn.log_softmax,
        logsumexp=lambda x: x - nn.logsumexp(x, -1, keepdims=True),
        along=lambda x: nn.softmax(x, 1),
        attention=lambda x: nn.softmax(jnp.cos(x) @ jnp.sin(x).mT * 0.4) @ x,
    )


def norm(h, x):
    x = x + h.same[:, :1] if h.chance(0.3) else x  # as after a residual connection
    scale, bias = h.weight(WIDTH, kind="positive"), h.weight(WIDTH)
    centred = h.usually(lambda: x - mean(x), lambda: mean(x) - x)()
    power, epsilon = h.usually(2.0, 4.0), h.usually(1e-5, 0.3)
    given = h.weight(WIDTH) + h.offset if h.chance() else h.same[0, 0]
    y = h.spelling(
        x,
        moment=lambda x: centred / jnp.sqrt(mean(centred**power) + epsilon),
        squares=lambda x: centred * lax.rsqrt(mean(centred * centred) + epsilon),
        shares=lambda x: centred / jnp.sqrt(total(centred * centred / WIDTH) + epsilon),
        rms=lambda x: x / jnp.sqrt(mean(x**power) + epsilon),
        batch=lambda x: (x - given) / jnp.sqrt(9 * scale + epsilon),
        channels=lambda x: (x - h.same[:1, :1, :1]) * lax.rsqrt(h.same[1, 0, 0] ** 2 + 9),
    )
    return y * scale + bias if h.chance(0.7) else y


def dense(h, x):
    w, number = h.weight(WIDTH, WIDTH), h.pick([0.5, 0.1, 3.0, 7.0])
    return h.spelling(
        x,
        plain=lambda x: x @ w,
        biased=lambda x: x @ w + h.weight(WIDTH),
        rows=lambda x: (x.reshape(-1, WIDTH) @ w + h.weight(WIDTH)).reshape(x.shape),
        scaled_before=lambda x: (x * number) @ w,
        scaled_after=lambda x: (x @ w) * number,
        divided=lambda x: (x @ w) / (4 * number) * 4,
        own=lambda x: number * (x @ (x.mT @ x)),
    )


def window(h, x):
    size, stride, edges = h.pick([2, 3, 5, 7]), h.pick([1, 1, 2, 3]), h.pick(["VALID", "SAME"])
    layout = (1, size, h.pick([1, size]) if edges == "SAME" else 1), (1, stride, 1), edges
    kernel, numbers = h.weight(size, WIDTH, WIDTH), ("NWC", "WIO", "NWC")

    def conv(x):
        return lax.conv_general_dilated(x, kernel, [stride], edges, dimension_numbers=numbers)

    def highest(x):
        return lax.reduce_window(x, -np.inf, lax.max, *layout)

    return h.spelling(
        x,
        sum=lambda x: lax.reduce_window(x, 0.0, lax.add, *layout),
        mean=lambda x: lax.reduce_window(x, 0.0, lax.add, *layout) / math.prod(layout[0]),
        max=highest,
        padded_max=lambda x: highest(jnp.pad(x, [(0, 0), (1, 1), (0, 0)])),
        conv=conv,
        scaled_conv=lambda x: conv(x) * h.pick([0.1, 3.0, h.weight(WIDTH)]),
        running=lambda x: jnp.cumsum(x, 1),
        shorter=lambda x: x[:, 1:],
        steps=lambda x: jnp.diff(x, axis=1),
    )


LAYERS = [gate, gate, gate, ramp, softmax, norm, norm, dense, window, window]


def carrier(h, x):
    def scanned(x):
        rows = x.swapaxes(0, 1)
        first = jnp.zeros(rows.shape[1:], x.dtype)
        rows = jnp.concatenate([first[None], rows])  # JAX cannot scan what may be empty
        last, all_ = lax.scan(lambda a, b: (a + b,) * 2, first, rows)
        return last[:, None] if h.chance() else all_.swapaxes(0, 1)

    def looped(x):  # the value reaches the result only on the second trip
        trips = 2 + (h.same[0, 0, 0] > 1e9)
        return lax.fori_loop(0, trips, lambda _, ab: (ab[1], ab[0] + x), (x * 0, x * 0))[0]

    return h.spelling(
        x,
        **dict.fromkeys(["as", "it", "is"], lambda x: x),
        summed=lambda x: x.sum(1, keepdims=True),
        largest=lambda x: x.max(1, keepdims=True, initial=-np.inf),
        least=lambda x: jnp.minimum(x, x.min(-1, keepdims=True)),
        mixed=lambda x: x @ h.weight(WIDTH, WIDTH, kind="positive"),
        scanned=scanned,
        looped=looped,
        branch=lambda x: lax.cond(h.same[0, 0, 0] < 1e9, lambda: x, lambda: x + 1),
        masked=lambda x: jnp.where(h.same[:, :1] < 1e9, x, 1),
    )


def consumer(h, x):
    return h.spelling(
        x,
        nothing=lambda x: x,
        log=lambda x: jnp.log(abs(x) + h.pick([0, 0, 1e-12])),
        share=lambda x: x / total(abs(x)),
        reciprocal=lambda x: 1 / x,
        magnified=lambda x: x * h.pick([1e7, jnp.exp(jnp.minimum(-h.same[:, :1], 40))]),
        root=lambda x: jnp.sqrt(abs(x)) * 100,
        arc=jnp.arccos,
        circle=lambda x: jnp.sqrt(1 - x * x),
        positive=lambda x: x > h.pick([0, 1e-9]),
        bounded=lambda x: x <= 1,
        truncated=lambda x: jnp.clip(x, -999, 999).astype(np.int32),
        any=lambda x: (x > 0.3).any(1),
        all=lambda x: (x > 0.3).all(1),
        highest=lambda x: (x > 0.3).astype(np.int8).max(1, initial=-128),
    )


def chain(h, x):
    for _ in range(h.pick([1, 1, 2])):
        x = h.step(LAYERS, x)
    return consumer(h, carrier(h, x))


def twins(h, x):
    """A solver compares a cost with the same cost, of which it also keeps a part."""
    seed, number = h.number(0, 2**31), h.pick([0.5, 0.3])

    def cost(x, taps):
        h.random = np.random.default_rng(seed)
        y = h.step([dense, dense, softmax, gate], x).reshape(-1)
        taps += [y, square := y @ y]
        return number * square

    return cost(x, []) <= cost(h.same, h.taps), cost(x, []) >= cost(h.same, [])


def combined(h, x):
    """Combiners that are associative on small numbers only, or nowhere, or really."""
    limit = h.pick([5, 10, 100])
    combine = h.pick(
        [
            lambda a, b: jnp.minimum(a + b, limit),
            lambda a, b: jnp.where(a > limit, a / 2, a + b),
            lambda a, b: jnp.where(abs(b) > limit, a, jnp.maximum(a, b)),
            lambda a, b: jnp.where(a > b, a, b),
            lambda a, b: a + b + a * b,
        ]
    )
    places = (abs(h.same[0, 0]) % 2).astype(np.int32)
    return h.spelling(
        jnp.round(jnp.sin(x) * 20),
        reduce=lambda x: lax.reduce(x, np.zeros((), x.dtype), combine, [2]),
        apply=lambda x: (x[0, 0] * 9).at[places].apply(lambda a: combine(a, a * 0)),
    )


def counted(h, x):
    """Integers that are made of a size or a count of trips, and wrap."""
    size, factor = jnp.int32(x.shape[1]), h.pick([3, 46341, 1664525, 69069])
    trips = (abs(x[0, 0, 0]) % 1 * 1000).astype(np.int32) + 2000
    y = h.spelling(
        size,
        scaled=lambda n: (n + 2000) * factor,
        cubed=lambda n: (n * 100) * (n * 100) * n * 200,
        added=lambda n: lax.fori_loop(0, trips, lambda _, y: y + factor, n),
    )
    return h.spelling(
        y,
        remainder=lambda y: lax.rem(y, np.int32(1000)),
        sign=lambda y: y < 0,
        quotient=lambda y: lax.div(y, np.int32(7)),
        clamp=lambda y: jnp.maximum(y, 0),
    )
