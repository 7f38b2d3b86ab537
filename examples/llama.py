"""A Llama in plain JAX, with the weights of a model from the Hugging Face hub."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from huggingface_hub import hf_hub_download

import hlo2graph

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Llama:
    """One step takes any number of new tokens, and the keys and values of those before them."""

    def __init__(self, repository: str = SMOLLM2) -> None:
        self.config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
        stored = safetensors.numpy.load_file(hf_hub_download(repository, "model.safetensors"))
        self.weights = {name: array.astype(np.float32) for name, array in stored.items()}
        self.heads = self.config["num_key_value_heads"]
        self.depth = self.config["hidden_size"] // self.config["num_attention_heads"]

    def empty_past(self) -> list[np.ndarray]:
        """The keys and the values of each layer, as [batch, head, position, feature]."""
        empty = np.zeros((1, self.heads, 0, self.depth), np.float32)
        return [empty] * (2 * self.config["num_hidden_layers"])

    def load(self) -> hlo2graph.Module:
        """`step`, with its weights bound, and with a dynamic length and past."""
        length, before = jax.export.symbolic_shape("length, past")
        tokens = jax.ShapeDtypeStruct((1, length), np.int32)
        cache = jax.ShapeDtypeStruct((1, self.heads, before, self.depth), np.float32)
        module = hlo2graph.from_jax(
            self.step, self.weights, tokens, [cache] * len(self.empty_past())
        )
        return hlo2graph.load(module, weights={"weights": self.weights})

    def step(
        self, weights: dict[str, Any], tokens: Any, past: list[Any], last: Any = -1
    ) -> tuple[Any, ...]:
        """The logits of the token after the `last`, and then each array of the longer past."""
        length, before = tokens.shape[1], past[0].shape[2]
        at = before + jnp.arange(length)[:, None]
        angles = at * self.config["rope_theta"] ** -(np.arange(0, self.depth, 2) / self.depth)
        cos, sin, seen = jnp.cos(angles), jnp.sin(angles), jnp.arange(before + length) <= at

        def dense(x: Any, name: str) -> Any:
            return x @ weights[f"model.{name}.weight"].T

        def norm(x: Any, name: str) -> Any:
            power = (x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"]
            return x * jax.lax.rsqrt(power) * weights[f"model.{name}.weight"]

        def split(x: Any) -> Any:
            return x.reshape(1, length, -1, self.depth).swapaxes(1, 2)

        def turned(x: Any) -> Any:
            a, b = jnp.split(x, 2, -1)
            return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

        x, present = weights["model.embed_tokens.weight"][tokens], []
        for i in range(len(past) // 2):
            h = norm(x, f"layers.{i}.input_layernorm")
            q, k, v = (split(dense(h, f"layers.{i}.self_attn.{name}_proj")) for name in "qkv")
            k = jnp.concatenate([past[2 * i], turned(k)], 2)
            v = jnp.concatenate([past[2 * i + 1], v], 2)
            present += [k, v]
            q = turned(q).reshape(1, self.heads, -1, length, self.depth)
            scores = jnp.einsum("bkgsd,bktd->bkgst", q, k) * self.depth**-0.5
            shares = jax.nn.softmax(jnp.where(seen, scores, -jnp.inf))
            attended = jnp.einsum("bkgst,bktd->bskgd", shares, v).reshape(x.shape)
            x += dense(attended, f"layers.{i}.self_attn.o_proj")
            h = norm(x, f"layers.{i}.post_attention_layernorm")
            gate, up = (dense(h, f"layers.{i}.mlp.{name}_proj") for name in ("gate", "up"))
            x += dense(jax.nn.silu(gate) * up, f"layers.{i}.mlp.down_proj")
        return dense(norm(x[:, last], "norm"), "embed_tokens"), *present
