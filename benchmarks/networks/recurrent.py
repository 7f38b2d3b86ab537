"""A GRU and a bidirectional LSTM, as scans and as PyTorch's own layers."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.networks.network import Network, Weights, normal, random_weights

_STEPS, _WIDTH = 128, 256


def _arrays(gates: int, *directions: str) -> tuple[Weights, list[np.ndarray]]:
    """The weights have PyTorch's names, and the transposes of its shapes."""
    kinds = {"weight": (_WIDTH, gates * _WIDTH), "bias": (gates * _WIDTH,)}
    shapes = {
        f"{kind}_{side}_l0{direction}": shape
        for kind, shape in kinds.items()
        for side in ("ih", "hh")
        for direction in directions
    }
    return random_weights(shapes), [normal(_STEPS, 1, _WIDTH)]


def _dense(p: Weights, name: str, x: Any) -> Any:
    return x @ p[f"weight_{name}"] + p[f"bias_{name}"]


def _gru(p: Weights, xs: Any) -> Any:
    def cell(h: Any, x: Any) -> Any:
        given, own = jnp.split(_dense(p, "ih_l0", x), 3, 1), jnp.split(_dense(p, "hh_l0", h), 3, 1)
        reset, keep = (jax.nn.sigmoid(given[i] + own[i]) for i in range(2))
        h = (1 - keep) * jnp.tanh(given[2] + reset * own[2]) + keep * h
        return h, h

    return jax.lax.scan(cell, jnp.zeros_like(xs[0]), xs)[1]


def _bilstm(p: Weights, xs: Any) -> Any:
    def cell(name: str, state: Any, x: Any) -> Any:
        h, c = state
        i, f, new, o = jnp.split(_dense(p, f"ih_{name}", x) + _dense(p, f"hh_{name}", h), 4, 1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(new)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = (jnp.zeros_like(xs[0]),) * 2
    forward = jax.lax.scan(partial(cell, "l0"), zeros, xs)[1]
    backward = jax.lax.scan(partial(cell, "l0_reverse"), zeros, xs, reverse=True)[1]
    return jnp.concatenate([forward, backward], -1)


def _in_torch(name: str, weights: Weights, **options: bool) -> Any:
    import torch

    class Module(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = getattr(torch.nn, name)(_WIDTH, _WIDTH, **options)
            self.layer.load_state_dict({key: torch.tensor(w.T) for key, w in weights.items()})

        def forward(self, xs: Any) -> Any:
            return self.layer(xs)[0]

    return Module()


NETWORKS = {
    "gru": Network(partial(_arrays, 3, ""), _gru, partial(_in_torch, "GRU")),
    "bilstm": Network(
        partial(_arrays, 4, "", "_reverse"), _bilstm, partial(_in_torch, "LSTM", bidirectional=True)
    ),
}
