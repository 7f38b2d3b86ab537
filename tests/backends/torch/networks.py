"""Networks with repeated blocks, as their frameworks would write them."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from torch import nn

from tests.backends.torch.programs import normal

DEPTH = 3
TOKENS = np.array([[1, 5, 5, 10, 0, 7], [3, 2, 9, 1, 1, 4]], np.int32)


def _kernel(*shape, seed):
    return {"kernel": normal(*shape, seed=seed) / np.float32(np.prod(shape[:-1]) ** 0.5)}


def _norm(size, seed):
    return {"scale": 1 + normal(size, seed=seed) / 4}


def _llama_layer(i):
    sizes = {"q_proj": 32, "k_proj": 16, "v_proj": 16, "o_proj": 32}
    shapes = {"gate_proj": (32, 24), "up_proj": (32, 24), "down_proj": (24, 32)}
    return {
        "input_norm": _norm(32, 2 * i),
        "self_attn": {k: _kernel(32, n, seed=4 * i + j) for j, (k, n) in enumerate(sizes.items())},
        "post_norm": _norm(32, 2 * i + 1),
        "mlp": {k: _kernel(*s, seed=3 * i + j) for j, (k, s) in enumerate(shapes.items())},
    }


LLAMA = {
    "embed": {"embedding": normal(11, 32)},
    "layers": [_llama_layer(i) for i in range(DEPTH)],
    "norm": _norm(32, 9),
}
STACKED_LLAMA = LLAMA | {"layers": jax.tree.map(lambda *xs: np.stack(xs), *LLAMA["layers"])}


def _rms(norm, x):
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * norm["scale"]


def _rotated(x):
    angles = np.arange(64)[:, None, None] / 100 ** np.linspace(0, 1, 4, endpoint=False)
    cos, sin = (jnp.asarray(f(angles), np.float32)[: x.shape[1]] for f in (np.cos, np.sin))
    a, b = jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def _llama_block(x, layer):
    attention, mlp, h = layer["self_attn"], layer["mlp"], _rms(layer["input_norm"], x)
    q, k, v = ((h @ attention[f"{n}_proj"]["kernel"]).reshape(*x.shape[:2], -1, 8) for n in "qkv")
    h = jax.nn.dot_product_attention(_rotated(q), _rotated(k), v, is_causal=True)
    x = x + h.reshape(x.shape) @ attention["o_proj"]["kernel"]
    h = _rms(layer["post_norm"], x)
    h = jax.nn.silu(h @ mlp["gate_proj"]["kernel"]) * (h @ mlp["up_proj"]["kernel"])
    return x + h @ mlp["down_proj"]["kernel"]


def llama(params, tokens):
    """It scans its layers if they are stacked. Its output layer is its embedding."""
    x = jnp.asarray(params["embed"]["embedding"])[tokens]
    if isinstance(params["layers"], list):
        for layer in params["layers"]:
            x = _llama_block(x, layer)
    else:
        x, _ = lax.scan(lambda x, layer: (_llama_block(x, layer), None), x, params["layers"])
    return _rms(params["norm"], x) @ params["embed"]["embedding"].T


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet(nn.Module):
    """With torchvision's names, a table that is not stored, and a head that is not used."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.conv1, self.bn1 = nn.Conv2d(3, 4, 3, 1, 1, bias=False), nn.BatchNorm2d(4)
        for i, (inputs, outputs) in enumerate([(4, 4), (4, 8), (8, 16)], 1):
            blocks = BasicBlock(inputs, outputs), BasicBlock(outputs, outputs)
            self.add_module(f"layer{i}", nn.Sequential(*blocks))
        self.fc, self.aux = nn.Linear(16, 5), nn.Linear(8, 5)
        for name, x in self.state_dict().items():
            if "bn" in name or "downsample.1" in name:
                x.copy_(torch.rand(x.shape) + 0.5)
        self.eval()

    def forward(self, x):
        x = self.bn1(self.conv1(x - torch.from_numpy(CHANNEL_MEANS))).relu()
        return self.fc(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


CHANNEL_MEANS = np.float32([0.4, 0.5, 0.6]).reshape(3, 1, 1)


def resnet(state, x):
    """What `ResNet` computes, from its `state_dict`."""

    def layer(x, conv, norm, stride=1):
        kernel = state[f"{conv}.weight"]
        x = lax.conv_general_dilated(x, kernel, (stride,) * 2, [(kernel.shape[2] // 2,) * 2] * 2)
        roles = "running_mean", "running_var", "weight", "bias"
        mean, variance, scale, bias = (state[f"{norm}.{role}"][:, None, None] for role in roles)
        return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + bias

    x = jax.nn.relu(layer(x - CHANNEL_MEANS, "conv1", "bn1"))
    for at in (f"layer{i}.{j}" for i in (1, 2, 3) for j in (0, 1)):
        stride = 1 + (f"{at}.downsample.0.weight" in state)
        y = jax.nn.relu(layer(x, f"{at}.conv1", f"{at}.bn1", stride))
        y = layer(y, f"{at}.conv2", f"{at}.bn2")
        if stride > 1:
            x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        x = jax.nn.relu(y + x)
    return x.mean((2, 3)) @ state["fc.weight"].T + state["fc.bias"]


def arrays(model):
    return {key: x.numpy() for key, x in model.state_dict().items()}


def torch_xla_folder(folder, function, state, x):
    """As `save_as_stablehlo` writes it: a file for each entry, whether or not the code reads it."""
    used = {k: v for k, v in sorted(state.items()) if v.dtype.kind == "f" and k[:4] != "aux."}
    locations = [{"type_": "parameter", "name": name} for name in used]
    meta = {"input_locations": [*locations, {"type_": "input_arg", "position": 0}]}
    for part in ("functions", "data"):
        (folder / part).mkdir(parents=True)
    text = jax.jit(function, keep_unused=True).lower(used, x).as_text()
    (folder / "functions/forward.bytecode").write_text(text)
    (folder / "functions/forward.meta").write_text(json.dumps(meta))
    for name, value in state.items():
        with (folder / "data" / name).open("wb") as file:
            np.save(file, value)
    return folder
