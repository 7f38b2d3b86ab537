"""Each fusion on generated spellings: in any order and brackets, and through transposes."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.special import erf, erfc

SHAPE = (4, 6, 6)  # two equal sizes, so that a mistaken axis still gives the right shape
GAIN, BIAS = np.random.default_rng(1).standard_normal((2, 6), np.float32)
SPELLINGS = 10


class Speller(random.Random):
    """Writes arithmetic in a random one of its equal forms. Slip number `wrong` is a mistake."""

    def __init__(self, seed, wrong=None):
        super().__init__(seed)
        self.wrong, self.slips = wrong, 0

    def slip(self, right, mistaken):
        self.slips += 1
        return mistaken if self.slips - 1 == self.wrong else right

    def number(self, value):
        return self.slip(value, value * 1.01)

    def moved(self, function, *xs):
        """An elementwise function, which may be applied with the axes in another order."""
        if self.random() < 0.7 or any(np.ndim(x) not in (0, 3) for x in xs):
            return function(*xs)
        order = self.sample(range(3), 3)
        turned = [x.transpose(order) if np.ndim(x) else x for x in xs]
        return function(*turned).transpose(np.argsort(order))

    def bracketed(self, items, combine):
        items = list(items)
        while len(items) > 1:
            self.shuffle(items)
            items.append(combine(items.pop(), items.pop()))
        return items[0]

    def product(self, *factors, over=None):
        def multiply(a, b):
            if isinstance(b, float) and self.random() < 0.5:
                return a / (1 / b)
            return a * b if np.ndim(a) + np.ndim(b) == 0 else self.moved(jnp.multiply, a, b)

        first, *others = self.sample(factors, len(factors))
        if over is not None:
            first, *others = self.choice([(first / over, *others), (first, 1 / over, *others)])
        return self.bracketed([first, *others], multiply)

    def sum(self, *terms):
        return self.bracketed(terms, lambda a, b: self.choice([a + b, a - -b]))

    def less(self, a, b):
        return self.moved(self.choice([jnp.subtract, lambda a, b: -b + a]), a, b)

    def line(self, slope, curve):
        """slope * (1 + curve), as a list of factors."""
        one = self.number(1.0)
        spread = [self.sum(slope * one, self.product(slope, curve))]
        return self.choice([[slope, self.sum(one, curve)], spread])

    def reduce(self, function, x, axis=None):
        axis, order = axis or self.slip(2, 1), self.choice([[0, 1, 2], self.sample(range(3), 3)])
        y = function(x.transpose(order), order.index(axis), keepdims=True)
        return y.transpose(np.argsort(order))

    def mean(self, *factors, axis=None):
        share = self.number(1 / 6)
        if self.random() < 0.5:
            return self.product(self.reduce(jnp.sum, self.product(*factors), axis), share)
        return self.reduce(jnp.sum, self.product(*factors, share), axis)

    def over_root(self, bottom, *factors):
        if self.random() < 0.5:
            return self.product(*factors, over=self.choice([jnp.sqrt(bottom), bottom**0.5]))
        return self.product(*factors, self.choice([lax.rsqrt(bottom), bottom**-0.5]))


def sigmoid(s, x):
    terms = s.moved(jnp.exp, s.product(s.number(-1.0), x))
    return s.product(1.0, over=s.sum(s.number(1.0), terms))


def sigmoid_by_tanh(s, x):
    return s.product(*s.line(s.number(0.5), s.moved(jnp.tanh, s.product(s.number(0.5), x))))


def silu(s, x):
    return s.product(x, *s.line(0.5, s.moved(jnp.tanh, s.product(s.number(0.5), x))))


def gelu_by_erf(s, x):
    return s.product(x, *s.line(0.5, s.moved(erf, s.product(s.number(0.5**0.5), x))))


def gelu_by_erfc(s, x):
    return s.product(0.5, x, s.moved(erfc, s.product(s.number(-(0.5**0.5)), x)))


def gelu_by_tanh(s, x):
    slope, cubic = s.number(math.sqrt(2 / math.pi)), s.number(0.044715)
    factored = s.product(slope, x, s.sum(1.0, s.product(cubic, x, x)))
    inside = s.choice([factored, s.product(slope, s.sum(x, s.product(cubic, x**3)))])
    return s.product(x, *s.line(0.5, s.moved(jnp.tanh, inside)))


def softmax(s, x):
    terms = s.moved(jnp.exp, s.less(x, s.reduce(jnp.max, x)))
    return s.product(terms, over=s.reduce(jnp.sum, terms))


def log_softmax(s, x):
    peak = s.reduce(jnp.max, x)
    shifted = s.less(x, peak)
    logarithm = jnp.log(s.reduce(jnp.sum, s.moved(jnp.exp, shifted)))
    return s.choice([s.less(shifted, logarithm), s.less(x, s.sum(peak, logarithm))])


def layer_norm(s, x):
    centred = s.less(x, s.mean(x))
    return s.over_root(s.sum(s.mean(centred, centred), 1e-3), centred, GAIN, 1.5) + BIAS


def rms_norm(s, x):
    return s.over_root(s.sum(s.mean(x, x, axis=2), 1e-3), x, GAIN, 1.5)


def batch_norm(s, x):
    gain, bias, mean, variance = (y.reshape(1, 6, 1) for y in (*x[0, :3], x[0, 3] ** 2))
    return s.sum(s.over_root(s.sum(variance, 0.1), x - mean, gain), bias)


def attention(s, x):
    query, key, value = (y.reshape(2, 2, 6, 6) for y in (x, jnp.sin(x), jnp.cos(x)))
    first, second = s.sample([0.5, 0.25], 2)
    query = s.choice([s.product(first, query), s.product(first, query.mT).mT])
    scores = s.product(second, query @ key.mT).reshape(SHAPE)
    return softmax(s, scores).reshape(query.shape) @ value


FUSIONS = {
    sigmoid: "Sigmoid",
    sigmoid_by_tanh: "Sigmoid",
    silu: "Sigmoid",
    gelu_by_erf: "Gelu",
    gelu_by_erfc: "Gelu",
    gelu_by_tanh: "Gelu",
    softmax: "Softmax",
    log_softmax: "LogSoftmax",
    layer_norm: "LayerNormalization",
    rms_norm: "RMSNormalization",
    batch_norm: "BatchNormalization",
    attention: "Attention",
}


def side_by_side(layer, spellers):
    """One program, with an input for each spelling so that they share nothing."""
    return lambda *xs: [layer(s, x) for s, x in zip(spellers, xs, strict=True)]


@pytest.mark.parametrize("layer", FUSIONS)
def test_every_spelling_is_fused(ops, normal, layer):
    function = side_by_side(layer, map(Speller, range(SPELLINGS)))
    counts = ops(function, *normal(SPELLINGS, *SHAPE), opset=23)
    assert counts[FUSIONS[layer]] == SPELLINGS
    assert counts.keys().isdisjoint({"Exp", "Tanh", "Erf", "Sqrt", "Pow", "ReduceSum"})


@pytest.mark.parametrize("layer", [layer for layer in FUSIONS if layer is not batch_norm])
def test_no_spelling_with_one_wrong_number_or_axis_is_fused(ops, normal, layer):
    counter = Speller(0)
    jax.eval_shape(lambda x: layer(counter, x), normal(*SHAPE))
    spellers = [Speller(seed, wrong=seed % counter.slips) for seed in range(SPELLINGS)]
    counts = ops(side_by_side(layer, spellers), *normal(SPELLINGS, *SHAPE), opset=23)
    assert FUSIONS[layer] not in counts
