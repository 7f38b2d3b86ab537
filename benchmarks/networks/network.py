"""What the comparison knows of a network."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Weights = Mapping[str, Any]
Forward = Callable[..., Any]  # (weights, *inputs) -> an output, or a tuple of them


@dataclass(frozen=True)
class Network:
    """It races PyTorch's export of `in_torch`, or else our own file of the network `plain`."""

    arrays: Callable[[], tuple[Weights, list[np.ndarray]]]  # its weights and its inputs
    in_jax: Forward
    in_torch: Callable[[Weights], Any] | None = None  # gives the module
    plain: str | None = None
    tolerance: float = 1e-4  # of the difference from XLA, as a share of the largest value


def random_weights(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Each is scaled for a sum over all its axes but the last."""
    random = np.random.default_rng(0)
    return {
        name: random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[:-1]) ** 0.5)
        for name, shape in shapes.items()
    }


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def as_module(forward: Forward) -> Callable[[Weights], Any]:
    """A PyTorch module around a function of its parameters."""

    def build(weights: Weights) -> Any:
        import torch

        class Module(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.p = torch.nn.ParameterDict({k: torch.tensor(w) for k, w in weights.items()})

            def forward(self, *inputs: Any) -> Any:
                return forward(self.p, *inputs)

        return Module()

    return build
