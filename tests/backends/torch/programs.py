"""Small networks with a weight of each kind, as functions of `(params, x)`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import hlo2graph


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def _dense(inputs, outputs, seed=0):
    kernel = normal(inputs, outputs, seed=seed) / np.float32(inputs**0.5)
    return {"kernel": kernel, "bias": normal(outputs, seed=seed)}


def _apply(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def cnn(params, x):
    layout = ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(x, params["conv"]["kernel"], (2, 2), "SAME", None, None, layout)
    x = jax.nn.relu(x + params["conv"]["bias"])
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return _apply(params["head"], x.reshape(x.shape[0], -1))


def transformer(params, tokens):
    x = params["embedding"][tokens]
    batch, length, _ = x.shape
    for block in params["blocks"]:
        centred = x - x.mean(-1, keepdims=True)
        h = centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * block["scale"]
        parts = jnp.split(_apply(block["qkv"], h), 3, -1)
        q, k, v = (part.reshape(batch, length, 2, -1).swapaxes(1, 2) for part in parts)
        scores = q @ k.swapaxes(2, 3) / 2 + jnp.where(jnp.tri(length, dtype=bool), 0, -1e9)
        mixed = (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape)
        x = x + jax.nn.gelu(_apply(block["out"], mixed))
    return x[:, 1:] @ params["embedding"].T


def rnn(params, xs):
    def step(h, x):
        h = jnp.tanh(_apply(params["cell"], jnp.concatenate([h, x], -1)))
        return h, h * 2

    return lax.scan(step, jnp.zeros((xs.shape[1], 6)), xs)[1]


def cached(params, x):
    """Each step writes to a cache that the next one multiplies by."""

    def step(i, carried):
        h, cache = carried
        cache = lax.dynamic_update_slice(cache, _apply(params["key"], h)[None], (i, 0))
        return jnp.tanh((cache @ h) @ cache), cache

    return lax.fori_loop(0, 4, step, (x, jnp.zeros((4, 6))))[0]


NETWORKS = {
    "cnn": (
        cnn,
        {"conv": {"kernel": normal(3, 3, 3, 4), "bias": normal(4)}, "head": _dense(16, 5)},
        normal(2, 8, 8, 3),
    ),
    "transformer": (
        transformer,
        {
            "embedding": normal(11, 8),
            "blocks": [
                {"scale": normal(8, seed=i), "qkv": _dense(8, 24, i), "out": _dense(8, 8, i)}
                for i in range(4)
            ],
        },
        np.array([[1, 5, 5, 10, 0], [3, 2, 9, 1, 1]], np.int32),
    ),
    "rnn": (rnn, {"cell": _dense(9, 6)}, normal(5, 2, 3)),
    "cached": (cached, {"key": _dense(6, 6)}, normal(6)),
}


def by_name(params):
    """The arrays of `params`, under the names that their inputs have."""
    pairs = jax.tree.leaves_with_path(params)
    return {f"params.{jax.tree_util.keystr(p, simple=True, separator='.')}": x for p, x in pairs}


def bound(name, x=None):
    """A network's module, with its weights bound. `x` replaces the example input."""
    function, params, example = NETWORKS[name]
    module = hlo2graph.from_jax(function, params, example if x is None else x)
    return hlo2graph.load(module, weights=by_name(params))
