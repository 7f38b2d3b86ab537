"""jit_lambda, converted from XLA by hlo2graph."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_1 = Group(weight=parameter(4, 3, 3, 3), bias=parameter(4))
        self.linear_1 = Group(weight=parameter(16, 5), bias=parameter(5))

    def forward(self, x: Tensor) -> Tensor:
        """(x: float32[2, 8, 8, 3]) -> result: float32[2, 5]"""
        x = F.pad(x.permute(0, 3, 1, 2), (0, 1, 0, 1))
        conv = F.relu(F.conv2d(x, self.conv_1.weight, self.conv_1.bias, stride=2))
        pooled = F.max_pool2d(conv, kernel_size=2).flatten(1)
        return F.linear(pooled, self.linear_1.weight.T, self.linear_1.bias)


class Group(nn.Module):
    """Holds the weights whose names start alike."""

    def __init__(self, /, **members: Tensor | nn.Module) -> None:
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)


def parameter(*shape: int, dtype: torch.dtype = torch.float32) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, dtype=dtype))


def load(device: torch.device | str = "cpu") -> Model:
    """The model, with the weights that lie beside this file."""
    model = Model()
    weights = load_file(Path(__file__).with_name("weights.safetensors"))
    model.load_state_dict(weights)
    return model.to(device).eval()
