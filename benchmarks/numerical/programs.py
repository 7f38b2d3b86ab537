"""Small numerical programs, written as their users write them. Each gives itself and its inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Program: TypeAlias = tuple[Callable[..., Any], list[np.ndarray]]
PROGRAMS: dict[str, Callable[[], Program]] = {}

_KEY = np.array([0, 7], np.uint32)


def program(build: Callable[[], Program]) -> Callable[[], Program]:
    PROGRAMS[build.__name__.replace("_", "-")] = build
    return build


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@program
def top_k_sampling() -> Program:
    """32 tokens, each drawn from the 40 likeliest of 8,000, of a model that is one product."""

    def generate(key: Array, words: Array) -> Array:
        def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            key, subkey = jax.random.split(state[0])
            logits, tokens = lax.top_k(words @ words[state[1]], 40)
            token = tokens[jax.random.categorical(subkey, logits / 8)]
            return (key, token), token

        return lax.scan(step, (key, jnp.int32(1)), length=32)[1]

    return generate, [_KEY, _normal(8000, 32)]


@program
def metropolis() -> Program:
    """200 steps of a random walk on a curved density in four dimensions."""

    def energy(x: Array) -> Array:
        return jnp.sum((x[1:] - x[:-1] ** 2) ** 2) + jnp.sum(x * x) / 2

    def step(x: Array, key: Array) -> tuple[Array, Array]:
        moving, accepting = jax.random.split(key)
        proposal = x + jax.random.uniform(moving, x.shape, minval=-0.5, maxval=0.5)
        accepted = jnp.log(jax.random.uniform(accepting)) < energy(x) - energy(proposal)
        return jnp.where(accepted, proposal, x), x

    return lambda key, x: lax.scan(step, x, jax.random.split(key, 200))[1], [_KEY, _normal(4)]


@program
def poisson() -> Program:
    """100 counts, by rejection."""
    return jax.random.poisson, [_KEY, np.linspace(0.5, 40, 100, dtype=np.float32)]


@program
def kalman_filter() -> Program:
    """50 steps with six states, of which three are observed."""
    motion = np.eye(6, dtype=np.float32) + 0.1 * np.eye(6, k=3, dtype=np.float32)

    def step(state: tuple[Array, Array], seen: Array) -> tuple[tuple[Array, Array], Array]:
        mean, spread = motion @ state[0], motion @ state[1] @ motion.T + 0.01 * jnp.eye(6)
        gain = jnp.linalg.solve(spread[:3, :3] + 0.5 * jnp.eye(3), spread[:3]).T
        mean = mean + gain @ (seen - mean[:3])
        return (mean, spread - gain @ spread[:3]), mean

    return lambda seen: lax.scan(step, (jnp.zeros(6), jnp.eye(6)), seen)[1], [_normal(50, 3)]


@program
def conjugate_gradients() -> Program:
    """A system of 100 equations."""
    root = _normal(100, 100) / 10
    matrix = root @ root.T + np.eye(100, dtype=np.float32)
    return lambda a, b: jax.scipy.sparse.linalg.cg(a, b)[0], [matrix, _normal(100)]


@program
def spinning_top() -> Program:
    """100 Runge-Kutta steps of a rigid body's spin, and of the vertical as the body sees it."""
    inertia, arm = np.float32([1, 2, 2.5]), np.float32([0, 0.1, 0.3])

    def rate(state: Array) -> Array:
        spin, up = state
        torque = jnp.cross(inertia * spin, spin) + jnp.cross(up, arm)
        return jnp.stack([torque / inertia, jnp.cross(up, spin)])

    def step(_: Array, state: Array) -> Array:
        a = rate(state)
        b = rate(state + 0.005 * a)
        c = rate(state + 0.005 * b)
        return state + 0.01 / 6 * (a + 2 * b + 2 * c + rate(state + 0.01 * c))

    return lambda state: lax.fori_loop(0, 100, step, state), [_normal(2, 3)]


@program
def diffusion() -> Program:
    """50 steps of a five-point stencil on a 128 x 128 grid with fixed edges."""

    def step(_: Array, u: Array) -> Array:
        return u.at[1:-1, 1:-1].set((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4)

    return lambda u: lax.fori_loop(0, 50, step, u), [_normal(128, 128)]


@program
def low_pass_filter() -> Program:
    """By FFT, of four signals of 6,000 samples."""
    return lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * (jnp.arange(3001) < 500)), [_normal(4, 6000)]


@program
def singular_values() -> Program:
    """Of a 40 x 12 matrix."""
    return lambda a: jnp.linalg.svd(a, compute_uv=False), [_normal(40, 12)]
