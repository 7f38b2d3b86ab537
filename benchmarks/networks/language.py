"""Llama and its relatives: a prompt, a decode step, integer weights, a scan, and experts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.networks.network import Network, Weights, as_module, normal, random_weights

_TOKENS, _LAYERS, _DEPTH, _GROUP, _VOCABULARY = 128, 2, 32, 4, 1024
_EXPERTS, _CHOSEN, _BLOCK = 8, 2, 32
_MATRICES = ("q", "k", "v", "out", "gate", "up", "down")


def _arrays(width: int = 256, *, step: bool = False) -> tuple[Weights, list[np.ndarray]]:
    """A step gets one token, and the keys and values of all layers for the tokens before it."""
    sides = [(1, 1), (1, 1 / _GROUP), (1, 1 / _GROUP), (1, 1), (1, 3), (1, 3), (3, 1)]
    layer = {k: (a * width, int(b * width)) for k, (a, b) in zip(_MATRICES, sides, strict=True)}
    layer |= {"norm1": (width,), "norm2": (width,)}
    shapes = {f"{name}_{i}": shape for i in range(_LAYERS) for name, shape in layer.items()}
    shapes |= {"words": (_VOCABULARY, width), "norm": (width,), "head": (width, _VOCABULARY)}
    tokens = np.random.default_rng(1).integers(0, _VOCABULARY, (1, _TOKENS), np.int32)
    past = normal(2, _LAYERS, 1, width // _DEPTH // _GROUP, _TOKENS, _DEPTH)
    return random_weights(shapes), [tokens[:, :1], *past] if step else [tokens]


def _layers(p: Weights) -> list[dict[str, Any]]:
    return [{k: p[f"{k}_{i}"] for k in (*_MATRICES, "norm1", "norm2")} for i in range(_LAYERS)]


def _tables(length: int, before: int, window: int | None) -> list[np.ndarray]:
    """The cosines and sines of each position, and the keys that it sees."""
    at = np.arange(before, before + length)[:, None]
    angles, back = at * 1e4 ** -(np.arange(0, _DEPTH, 2) / _DEPTH), at - np.arange(before + length)
    seen = (back >= 0) & (back < (window or before + length))
    return [np.cos(angles, dtype=np.float32), np.sin(angles, dtype=np.float32), seen]


def _llama(
    p: Weights,
    tokens: Any,
    *past: Any,
    dense: Callable[[Any, Any], Any] = jnp.matmul,
    cap: float | None = None,
    window: int | None = None,
    scan: bool = False,
) -> Any:
    length = tokens.shape[1]
    cos, sin, seen = _tables(length, _TOKENS if past else 0, window)

    def norm(x: Any, gain: Any) -> Any:
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain

    def turned(x: Any) -> Any:
        (a, b), c, s = jnp.split(x, 2, -1), cos[:, None], sin[:, None]
        return jnp.concatenate([a * c - b * s, b * c + a * s], -1)

    def layer(x: Any, given: Any) -> Any:
        w, *cache = given
        h = norm(x, w["norm1"])
        q, k, v = (dense(h, w[name]).reshape(1, length, -1, _DEPTH) for name in "qkv")
        q = (turned(q) * _DEPTH**-0.5).reshape(1, length, -1, _GROUP, _DEPTH)
        k, v = turned(k).swapaxes(1, 2), v.swapaxes(1, 2)
        if cache:
            k, v = (jnp.concatenate(pair, 2) for pair in zip(cache, (k, v), strict=True))
        scores = jnp.einsum("bskgd,bktd->bkgst", q, k)
        scores = cap * jnp.tanh(scores / cap) if cap else scores
        weights = jax.nn.softmax(jnp.where(seen, scores, -1e30))
        x += dense(jnp.einsum("bkgst,bktd->bskgd", weights, v).reshape(x.shape), w["out"])
        h = norm(x, w["norm2"])
        return x + dense(jax.nn.silu(dense(h, w["gate"])) * dense(h, w["up"]), w["down"]), (k, v)

    x = jnp.asarray(p["words"])[tokens]
    if scan:
        x, caches = jax.lax.scan(
            layer, x, (jax.tree.map(lambda *w: np.stack(w), *_layers(p)), *past)
        )
    else:
        new = []
        for given in zip(_layers(p), *past, strict=True):
            x, cache = layer(x, given)
            new.append(cache)
        caches = jax.tree.map(lambda *parts: jnp.stack(parts), *new)
    logits = norm(x, p["norm"]) @ p["head"]
    return (logits, *caches) if past else logits


def _torch_llama(
    p: Weights, tokens: Any, *past: Any, cap: float | None = None, window: int | None = None
) -> Any:
    import torch
    import torch.nn.functional as F

    length = tokens.shape[1]
    cos, sin, seen = map(torch.from_numpy, _tables(length, _TOKENS if past else 0, window))

    def turned(x: Any) -> Any:
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    def attend(q: Any, k: Any, v: Any) -> Any:
        if cap is None:
            return F.scaled_dot_product_attention(q, k, v, is_causal=not past, enable_gqa=True)
        k, v = (y.repeat_interleave(_GROUP, 1) for y in (k, v))
        scores = cap * torch.tanh(q @ k.mT * (_DEPTH**-0.5 / cap))
        return F.softmax(scores + torch.where(seen, 0.0, -1e30), -1) @ v

    x, caches = F.embedding(tokens, p["words"]), []
    for i, w in enumerate(_layers(p)):
        h = F.rms_norm(x, x.shape[-1:], w["norm1"], 1e-6)
        q, k, v = ((h @ w[name]).view(1, length, -1, _DEPTH).transpose(1, 2) for name in "qkv")
        q, k = turned(q), turned(k)
        if past:
            k, v = (torch.cat([old[i], new], 2) for old, new in zip(past, (k, v), strict=True))
        caches.append((k, v))
        x = x + attend(q, k, v).transpose(1, 2).reshape(x.shape) @ w["out"]
        h = F.rms_norm(x, x.shape[-1:], w["norm2"], 1e-6)
        x = x + (F.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"]
    logits = F.rms_norm(x, x.shape[-1:], p["norm"], 1e-6) @ p["head"]
    return (logits, *map(torch.stack, zip(*caches, strict=True))) if past else logits


def _quantized(x: Any, axis: int, largest: int = 127) -> tuple[Any, Any]:
    """It serves NumPy's arrays and JAX's."""
    scale = abs(x).max(axis, keepdims=True) / largest
    return (x / scale).round().astype(np.int8 if largest == 127 else jnp.int4), scale


def _w8a8(x: Any, w: np.ndarray) -> Any:
    (a, a_scale), (b, b_scale) = _quantized(x, -1), _quantized(w, 0)
    return jnp.matmul(a, b, preferred_element_type=jnp.int32) * a_scale * b_scale


def _w8(x: Any, w: np.ndarray) -> Any:
    whole, scale = _quantized(w, 0)
    return x @ (jnp.asarray(whole).astype(x.dtype) * scale)


def _w4(x: Any, w: np.ndarray) -> Any:
    whole, scale = _quantized(w.reshape(-1, _BLOCK, w.shape[1]), 1, 7)
    return x @ (jnp.asarray(whole).astype(x.dtype) * scale).reshape(w.shape)


def _expert_arrays(width: int = 256) -> tuple[Weights, list[np.ndarray]]:
    shapes = {"up": (_EXPERTS, width, 2 * width), "down": (_EXPERTS, 2 * width, width)}
    return random_weights(shapes | {"router": (width, _EXPERTS)}), [normal(_TOKENS, width)]


def _dense_experts(p: Weights, x: Any) -> Any:
    """Every expert computes every token."""
    shares, chosen = jax.lax.top_k(jax.nn.softmax(x @ p["router"]), _CHOSEN)
    gates = (jax.nn.one_hot(chosen, _EXPERTS) * shares[..., None]).sum(1)
    return (jax.nn.silu(x @ p["up"]) @ p["down"] * gates.T[..., None]).sum(0)


def _ragged_experts(p: Weights, x: Any) -> Any:
    shares, chosen = jax.lax.top_k(jax.nn.softmax(x @ p["router"]), _CHOSEN)
    order, counts = jnp.argsort(chosen.ravel()), jnp.bincount(chosen.ravel(), length=_EXPERTS)
    hidden = jax.nn.silu(jax.lax.ragged_dot(x[order // _CHOSEN], p["up"], counts))
    y = jax.lax.ragged_dot(hidden, p["down"], counts)[jnp.argsort(order)]
    return (y.reshape(len(x), _CHOSEN, -1) * shares[..., None]).sum(1)


@as_module
def _torch_experts(p: Weights, x: Any) -> Any:
    shares, chosen = (x @ p["router"]).softmax(-1).topk(_CHOSEN)
    gates = x.new_zeros(len(x), _EXPERTS).scatter(1, chosen, shares)
    hidden = x @ p["up"]
    return ((hidden * hidden.sigmoid()) @ p["down"] * gates.T[..., None]).sum(0)


_A_STEP = 4 / 127  # the last bit of a float can round an activation to the next integer
_GEMMA: dict[str, Any] = {"cap": 50.0, "window": _TOKENS // 2}
_step, _wide_step = partial(_arrays, step=True), partial(_arrays, 768, step=True)
NETWORKS = {
    "llama": Network(_arrays, _llama, as_module(_torch_llama)),
    "gemma2": Network(
        _arrays, partial(_llama, **_GEMMA), as_module(partial(_torch_llama, **_GEMMA))
    ),
    "llama-step": Network(_step, _llama, as_module(_torch_llama)),
    "llama-step-768": Network(_wide_step, _llama, as_module(_torch_llama)),
    "experts": Network(_expert_arrays, _dense_experts, _torch_experts),
    "llama-w8a8": Network(_arrays, partial(_llama, dense=_w8a8), None, "llama", _A_STEP),
    "llama-step-768-w8a8": Network(
        _wide_step, partial(_llama, dense=_w8a8), None, "llama-step-768", _A_STEP
    ),
    "llama-w8": Network(_arrays, partial(_llama, dense=_w8), plain="llama"),
    "llama-w4": Network(_arrays, partial(_llama, dense=_w4), plain="llama"),
    "llama-step-scan": Network(_step, partial(_llama, scan=True), plain="llama-step"),
    "llama-step-768-scan": Network(_wide_step, partial(_llama, scan=True), plain="llama-step-768"),
    "experts-ragged": Network(_expert_arrays, _ragged_experts, plain="experts"),
}
