"""What a written model may need beyond torch. Each model gets a copy of those that it uses.

hlo2graph reads this file as text, and never imports it.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn


class Group(nn.Module):
    """Holds the weights whose names start alike."""

    def __init__(self, /, **members: Tensor | nn.Module) -> None:
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)


def parameter(*shape: int, dtype: torch.dtype = torch.float32) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, dtype=dtype))


def kernel(
    *shape: int, layout: tuple[int, ...], dtype: torch.dtype = torch.float32
) -> nn.Parameter:
    """A parameter whose memory is in the order that a convolution reads, which spares a copy."""
    return nn.Parameter(torch.empty_permuted(shape, layout, dtype=dtype))


def buffer(*shape: int, dtype: torch.dtype = torch.float32) -> nn.Buffer:
    return nn.Buffer(torch.empty(shape, dtype=dtype))


def read_constants() -> dict[str, Tensor]:
    """The tables that the model needs and that a checkpoint may lack."""
    return load_file(Path(__file__).with_name("constants.safetensors"))


def take_older_tables(model: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Lets in a checkpoint of hlo2graph 0.1, whose factorisations had other masks and indices.

    Those shift the numbers of the other constants, so none of these is loaded by its key.
    """
    tables = (torch.bool, torch.int64)

    def constants(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        stem = prefix + "constant"
        return {key: x for key, x in tensors.items() if key.rstrip("_0123456789") == stem}

    def layout(tensors: dict[str, Tensor]) -> dict[str, object]:
        return {key: (x.shape, x.dtype in tables) for key, x in tensors.items()}

    given, wanted = constants(state), constants(model.state_dict(prefix=prefix))
    if layout(given) == layout(wanted):
        return
    own = {prefix + key: x for key, x in read_constants().items()} if wanted else {}
    for key, x in given.items():
        alike = (y for y in own.values() if (y.shape, y.dtype) == (x.shape, x.dtype))
        if x.dtype not in tables and not any(y.allclose(x.cpu(), 0, 0, True) for y in alike):
            raise RuntimeError(
                f"the checkpoint numbers its constants in another way, and its {key} is none of"
                " the model's: leave out all its `constant` keys to keep the model's own"
            )
        del state[key]
    state.update(own)


class MixedLinear(nn.Linear):
    """Computes in the type of its input, and keeps its weights in their own."""

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return F.linear(x, self.weight.to(x.dtype), bias)


class BatchNormWeights(nn.Module):
    def __init__(self, *shape: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape, dtype=dtype))
        self.bias = nn.Parameter(torch.zeros(shape, dtype=dtype))
        self.running_mean = nn.Buffer(torch.zeros(shape, dtype=dtype))
        self.running_var = nn.Buffer(torch.ones(shape, dtype=dtype))


def batch_norm(x: Tensor, norm: nn.Module, eps: float = 1e-5) -> Tensor:
    """With the stored statistics, in training mode too."""
    return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=eps)


def rotate_halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """A rotary embedding of [batch, head, position, feature], by [batch, position, angle]."""
    (a, b), cos, sin = x.chunk(2, dim=-1), cos[:, None], sin[:, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)


def rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """A rotary embedding of neighbouring features, by [batch, position, angle]."""
    a, b, cos, sin = x[..., 0::2], x[..., 1::2], cos[:, None], sin[:, None]
    return torch.stack([a * cos - b * sin, b * cos + a * sin], dim=-1).flatten(-2)


def recurrent(
    xs: Tensor, w: Tensor, r: Tensor, bias: Tensor, *states: Tensor, reverse: bool = False
) -> tuple[Tensor, ...]:
    """An LSTM if there are two states, or else a GRU. The weights are in ONNX's order."""
    order = (0, 2, 3, 1) if len(states) == 2 else (1, 0, 2)
    weights = [
        torch.cat([part.chunk(len(order))[gate] for gate in order])
        for i in range(len(w))
        for part in (w[i], r[i], *bias[i].chunk(2))
    ]
    layer, first = (torch.lstm, states) if len(states) == 2 else (torch.gru, states[0])
    settings = True, 1, 0.0, torch.is_grad_enabled(), len(w) == 2, False
    steps, *last = layer(xs.flip(0) if reverse else xs, first, weights, *settings)
    steps = steps.unflatten(2, (len(w), -1)).transpose(1, 2)
    return steps.flip(0) if reverse else steps, *last


def ragged_product(x: Tensor, experts: Tensor, counts: Tensor) -> Tensor:
    """Each run of rows times its expert. The last count is of the rows that give zeros."""
    *runs, rest = x.split(counts.tolist())
    products = [rows @ experts[i] for i, rows in enumerate(runs)]
    return F.pad(torch.cat(products), (0, 0, 0, len(rest)))


def dynamic_slice(x: Tensor, dim: int, start: Tensor, length: int) -> Tensor:
    """`x.narrow`, but `start` stays on its device."""
    return x.index_select(dim, start + torch.arange(length, device=x.device))


def dynamic_update(x: Tensor, update: Tensor, starts: dict[int, Tensor | int]) -> Tensor:
    """A copy of `x`, with `update` written at the start given for each of some dimensions."""
    (dim, start), *others = starts.items()
    index = start + torch.arange(update.shape[dim], device=x.device)
    if others:
        update = dynamic_update(x.index_select(dim, index), update, dict(others))
    return x.index_copy(dim, index, update)


def set_rows(x: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """`x.index_copy(0, rows, updates)`, but the last update wins where rows repeat."""
    count = x.shape[0]
    sources = torch.arange(count + rows.shape[0], device=x.device)
    return torch.cat([x, updates])[sources[:count].scatter_reduce(0, rows, sources[count:], "amax")]


def reduce_rows(x: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """A copy of `x`, with each `updates[i]` combined into `x[rows[i]]`."""
    index = rows[(..., *[None] * (x.ndim - 1))].expand_as(updates)
    return x.scatter_reduce(0, index, updates, reduction)


def amax(x: Tensor, dim: int | tuple[int, ...], keepdim: bool = False, *, empty: float) -> Tensor:
    """`x.amax`, which is `empty` where there are no elements."""
    return x.amax(dim, keepdim) if x.numel() else x.new_full(x.sum(dim, keepdim).shape, empty)


def amin(x: Tensor, dim: int | tuple[int, ...], keepdim: bool = False, *, empty: float) -> Tensor:
    """`x.amin`, which is `empty` where there are no elements."""
    return x.amin(dim, keepdim) if x.numel() else x.new_full(x.sum(dim, keepdim).shape, empty)


def fmod(x: Tensor, y: Tensor) -> Tensor:
    """`torch.fmod` gives NaN where x / y overflows, so this comes down in steps."""
    step = 2.0**700 if x.dtype == torch.float64 else 2.0**100
    return x.fmod(y * step * step).fmod(y * step).fmod(y)


def sinh(x: Tensor) -> Tensor:
    """`torch.sinh` overflows before its result does."""
    return 2 * torch.sinh(x / 2) * torch.cosh(x / 2)


def cosh(x: Tensor) -> Tensor:
    """`torch.cosh` overflows before its result does."""
    return 2 * torch.sinh(x / 2) ** 2 + 1


def parts(z: Tensor) -> tuple[Tensor, Tensor]:
    return z.real, z.imag
