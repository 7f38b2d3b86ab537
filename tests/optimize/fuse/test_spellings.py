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


def ramp(s, x):
    """Factors of HardSigmoid(x)."""
    half = s.number(0.5)
    relu6 = s.moved(lambda y: jnp.minimum(jnp.maximum(y, 0), 6), s.sum(x, 6 * half))
    return s.choice(
        [[relu6, 1 / 6], [s.moved(jnp.clip, s.sum(s.product(1 / 6, x), half), 0.0, 1.0)]]
    )


def hard_sigmoid(s, x):
    return s.product(*ramp(s, x))


def hard_swish(s, x):
    return s.product(x, *ramp(s, x))


def choose(s, x, limit, above, below):
    tests = [(x > limit, above, below), (limit <= x, above, below), (x < limit, below, above)]
    return s.moved(jnp.where, *s.choice(tests))


def leaky_relu(s, x):
    edge = s.slip(0.0, 0.1)
    chosen = choose(s, x, edge, x, s.product(0.2, x))
    added = s.sum(jnp.maximum(x, edge), s.product(0.2, jnp.minimum(x, 0)))
    return s.choice([chosen, added, jnp.maximum(s.product(0.2, x - edge), x)])


def elu(s, x):
    def curve(y):
        return s.product(1.5, s.choice([jnp.expm1(y), jnp.exp(y) - 1]))

    y = s.product(s.number(1.0), x)
    chosen = choose(s, x, 0, x, curve(s.choice([y, jnp.where(x > 0, 0, y)])))
    below = s.choice([curve(jnp.minimum(y, 0)), jnp.minimum(0, curve(y))])
    return s.choice([chosen, s.sum(jnp.maximum(x, 0), below)])


def softplus(s, x):
    """As JAX, PyTorch and TensorFlow guard it."""
    plain = jnp.log1p(jnp.exp(x))
    guarded = choose(s, x, 13.94, x, choose(s, x, -13.94, plain, jnp.exp(x)))
    return s.choice([jax.nn.softplus(x), choose(s, x, 20, x, plain), guarded, plain])


def group_norm(s, x):
    """With the channels last, in two groups, whose statistics may be repeated for each channel."""
    groups, axes = x.reshape(4, 6, 2, 3), s.slip((1, 3), (0, 3))
    mean = groups.mean((1, 3), keepdims=True)
    variance = groups.var(axes, keepdims=True)
    if s.random() < 0.5:
        return ((groups - mean) * lax.rsqrt(variance + 1e-3)).reshape(SHAPE) * GAIN + BIAS
    mean, variance = (jnp.repeat(y[..., 0], 3, -1) for y in (mean, variance))
    return (x - mean) * s.over_root(s.sum(variance, 1e-3), GAIN) + BIAS


def instance_norm(s, x):
    centred = x - s.mean(x, axis=1)
    bottom = s.sum(s.mean(centred, centred, axis=1), 1e-3)
    return s.choice([centred / jnp.sqrt(bottom) * GAIN, lax.rsqrt(bottom) * GAIN * centred]) + BIAS


def rotary(s, x):
    angles, sign = x[0, :, :3] if s.random() < 0.5 else x[:, :1, :3], s.slip(1, -1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    (a, b), form = jnp.split(x, 2, -1), s.choice(["halves", "rotated", "strides", "pairs"])
    if form == "rotated":
        both = jnp.concatenate([angles, angles if sign > 0 else -angles], -1)
        return x * jnp.cos(both) + jnp.concatenate([-b, a], -1) * jnp.sin(both)
    if form != "halves":
        pairs = x.reshape(4, 6, 3, 2)
        a, b = (x[..., ::2], x[..., 1::2]) if form == "strides" else (pairs[..., 0], pairs[..., 1])
    turned = [a * cos - sin * b, s.choice([b * cos + sign * a * sin, sin * a * sign + cos * b])]
    return jnp.concatenate(turned, -1) if form == "halves" else jnp.stack(turned, -1).reshape(SHAPE)


FUSIONS = {
    hard_sigmoid: "HardSigmoid",
    hard_swish: "HardSwish",
    leaky_relu: "LeakyRelu",
    elu: "Elu",
    softplus: "Softplus",
    group_norm: "InstanceNormalization",
    instance_norm: "InstanceNormalization",
    rotary: "RotaryEmbedding",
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
    assert counts.keys().isdisjoint({"Exp", "Tanh", "Erf", "Sqrt", "Pow", "ReduceSum", "Where"})


@pytest.mark.parametrize(
    "layer", [layer for layer in FUSIONS if layer not in (batch_norm, softplus)]
)
def test_no_spelling_with_one_wrong_number_or_axis_is_fused(ops, normal, layer):
    counter = Speller(0)
    jax.eval_shape(lambda x: layer(counter, x), normal(*SHAPE))
    spellers = [Speller(seed, wrong=seed % counter.slips) for seed in range(SPELLINGS)]
    counts = ops(side_by_side(layer, spellers), *normal(SPELLINGS, *SHAPE), opset=23)
    assert FUSIONS[layer] not in counts


@pytest.mark.parametrize("limits", [(5, -20), (20, -5)])
def test_a_softplus_that_is_cut_short_keeps_its_choice(ops, limits):
    def function(x):
        return jnp.where(x > limits[0], x, jnp.where(x < limits[1], jnp.exp(x), jax.nn.softplus(x)))

    assert "Where" in ops(function, np.linspace(-30, 30, 61, dtype=np.float32))


@pytest.mark.parametrize("name", ["hard_sigmoid", "hard_swish", "leaky_relu", "elu", "softplus"])
def test_the_edges_of_an_activation(ops, name):
    x = np.float32([np.nan, -np.inf, -100, -3, -1e-6, 0, 1e-6, 3, 100, 1e30, np.inf])
    assert len(ops(getattr(jax.nn, name), x)) == 1


def plain_layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-3)


HALVES = {
    "Softmax": jax.nn.softmax,
    "LogSoftmax": jax.nn.log_softmax,
    "LayerNormalization": plain_layer_norm,
    "RMSNormalization": lambda x: x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-3),
}


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize("precision", ["source", "float32", "native"])
def test_halves_are_fused_unless_each_step_must_round(ops, normal, dtype, precision):
    xs = normal(len(HALVES), 4, 16).astype(dtype)

    def function(*xs):
        return [layer(x) for layer, x in zip(HALVES.values(), xs, strict=True)]

    counts = ops(function, *xs, opset=23, precision=precision)
    assert counts.keys() & HALVES.keys() == (set() if precision == "source" else HALVES.keys())


@pytest.mark.parametrize("shape", ["2, 6, 4, 5", "batch, 6, height, width"])
@pytest.mark.parametrize("groups", [1, 3, 6])
def test_a_group_norm_with_the_channels_first(optimized, ops, shape, groups):
    def function(x):
        rows = plain_layer_norm(x.reshape(x.shape[0], groups, -1))
        return rows.reshape(x.shape) * GAIN[:, None, None] + BIAS[:, None, None]

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
    exported = jax.export.export(jax.jit(function))(spec)
    assert ops(exported, atol=1e-4)["InstanceNormalization"] == 1
    assert {node.op for node in optimized(exported).nodes} <= {"GroupNormalization", "Reshape"}
