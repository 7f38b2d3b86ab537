"""Blocks of MobileNetV3 and of a diffusion U-Net. Images are NCHW outside, and NHWC inside JAX."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from benchmarks.networks.network import Network, Weights, as_module, normal, random_weights

_BLOCKS, _SIDE, _CHANNELS, _GROUPS = 3, 32, 64, 8
_WIDE = 4 * _CHANNELS


def _arrays(**kernels: tuple[int, int, int]) -> tuple[Weights, list[np.ndarray]]:
    """Each kernel is given by its side, its inputs for each group, and its outputs."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name, (side, inputs, outputs) in kernels.items():
        for i in range(_BLOCKS):
            shapes[f"{name}{i}"] = (side, side, inputs, outputs)
            shapes |= {f"{name}{i}_{part}": (outputs,) for part in ("bias", "gain", "shift")}
    return random_weights(shapes), [normal(1, _CHANNELS, _SIDE, _SIDE)]


def _conv(p: Weights, name: str, x: Any) -> Any:
    groups, layout = x.shape[-1] // p[name].shape[2], ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, p[name], (1, 1), "SAME", None, None, layout, groups)
    return y + p[f"{name}_bias"]


def _torch_conv(p: Weights, name: str, x: Any) -> Any:
    import torch.nn.functional as F

    kernel = p[name]
    groups = x.shape[1] // kernel.shape[1]
    return F.conv2d(x, kernel, p[f"{name}_bias"], padding=kernel.shape[2] // 2, groups=groups)


def _with_torch_kernels(forward: Any) -> Any:
    def turned(w: np.ndarray) -> np.ndarray:
        return w.transpose(3, 2, 0, 1).copy() if w.ndim == 4 else w

    return lambda weights: as_module(forward)({name: turned(w) for name, w in weights.items()})


def _mobilenet_arrays() -> tuple[Weights, list[np.ndarray]]:
    widen, narrow = (1, _CHANNELS, _WIDE), (1, _WIDE, _CHANNELS)
    return _arrays(widen=widen, depthwise=(3, 1, _WIDE), squeeze=narrow, excite=widen, out=narrow)


def _mobilenet(p: Weights, x: Any) -> Any:
    x = x.transpose(0, 2, 3, 1)
    for i in range(_BLOCKS):
        y = jax.nn.hard_swish(_conv(p, f"widen{i}", x))
        y = jax.nn.hard_swish(_conv(p, f"depthwise{i}", y))
        squeezed = jax.nn.relu(_conv(p, f"squeeze{i}", y.mean((1, 2), keepdims=True)))
        x += _conv(p, f"out{i}", y * jax.nn.hard_sigmoid(_conv(p, f"excite{i}", squeezed)))
    return x.mean((1, 2))


@_with_torch_kernels
def _torch_mobilenet(p: Weights, x: Any) -> Any:
    import torch.nn.functional as F

    for i in range(_BLOCKS):
        y = F.hardswish(_torch_conv(p, f"widen{i}", x))
        y = F.hardswish(_torch_conv(p, f"depthwise{i}", y))
        squeezed = F.relu(_torch_conv(p, f"squeeze{i}", F.adaptive_avg_pool2d(y, 1)))
        gate = F.hardsigmoid(_torch_conv(p, f"excite{i}", squeezed))
        x = x + _torch_conv(p, f"out{i}", y * gate)
    return x.mean((2, 3))


def _unet_arrays() -> tuple[Weights, list[np.ndarray]]:
    return _arrays(first=(3, _CHANNELS, _CHANNELS), second=(3, _CHANNELS, _CHANNELS))


def _unet(p: Weights, x: Any) -> Any:
    def layer(name: str, x: Any) -> Any:
        groups = jax.nn.standardize(x.reshape(*x.shape[:3], _GROUPS, -1), (1, 2, 4))
        y = groups.reshape(x.shape) * p[f"{name}_gain"] + p[f"{name}_shift"]
        return _conv(p, name, jax.nn.silu(y))

    x = x.transpose(0, 2, 3, 1)
    for i in range(_BLOCKS):
        x += layer(f"second{i}", layer(f"first{i}", x))
    return x.transpose(0, 3, 1, 2)


@_with_torch_kernels
def _torch_unet(p: Weights, x: Any) -> Any:
    import torch.nn.functional as F

    def layer(name: str, x: Any) -> Any:
        y = F.group_norm(x, _GROUPS, p[f"{name}_gain"], p[f"{name}_shift"])
        return _torch_conv(p, name, F.silu(y))

    for i in range(_BLOCKS):
        x = x + layer(f"second{i}", layer(f"first{i}", x))
    return x


NETWORKS = {
    "mobilenet-v3": Network(_mobilenet_arrays, _mobilenet, _torch_mobilenet),
    "unet": Network(_unet_arrays, _unet, _torch_unet),
}
