"""Writes generated programs, in a process of its own: `python -m benchmarks.generated`."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from jaxlib import _hlo

# Twenty instructions: a dense layer, a softmax, an RMS norm and a residual. Block N reads xP.
_BLOCK = """
  dN = f32[4,32] dot(xP, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  bN = f32[4,32] broadcast(bias), dimensions={1}
  aN = f32[4,32] add(dN, bN)
  mN = f32[4] reduce(aN, lowest), dimensions={1}, to_apply=larger
  pN = f32[4,32] broadcast(mN), dimensions={0}
  sN = f32[4,32] subtract(aN, pN)
  eN = f32[4,32] exponential(sN)
  tN = f32[4] reduce(eN, zero), dimensions={1}, to_apply=sum
  uN = f32[4,32] broadcast(tN), dimensions={0}
  vN = f32[4,32] divide(eN, uN)
  qN = f32[4,32] multiply(vN, vN)
  rN = f32[4] reduce(qN, zero), dimensions={1}, to_apply=sum
  cN = f32[4] broadcast(count), dimensions={}
  nN = f32[4] divide(rN, cN)
  iN = f32[4] rsqrt(nN)
  jN = f32[4,32] broadcast(iN), dimensions={0}
  kN = f32[4,32] multiply(vN, jN)
  hN = f32[4,32] tanh(kN)
  gN = f32[4,32] subtract(xP, hN)
  xN = f32[4,32] sine(gN)"""
_CHAIN = """HloModule chain
larger { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] maximum(a, b) }
sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
ENTRY main {
  x_0 = f32[4,32] parameter(0)
  w = f32[32,32] parameter(1)
  bias = f32[32] parameter(2)
  zero = f32[] constant(0)
  lowest = f32[] constant(-inf)
  count = f32[] constant(32)"""
_WIDTH = 4096


def chain(instructions: int, folder: Path) -> None:
    count = instructions // _BLOCK.count("\n")
    blocks = (_BLOCK.replace("N", f"_{i + 1}").replace("P", f"_{i}") for i in range(count))
    module = _hlo.hlo_module_from_text("".join([_CHAIN, *blocks, "\n}"]))
    (folder / "model.pb").write_bytes(module.as_serialized_hlo_module_proto())


def carried(count: int, folder: Path) -> None:
    """A loop that adds its neighbour to each of the values that it carries."""
    types = ", ".join(["tensor<i32>", *["tensor<4xf32>"] * count])
    each = range(count)
    lines = [
        f"func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> ({types}) {{",
        "%one = stablehlo.constant dense<1> : tensor<i32>",
        f"%r:{count + 1} = stablehlo.while(%i = %one{''.join(f', %c{i} = %x' for i in each)})",
        f": {types} cond {{",
        "%p = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>",
        "stablehlo.return %p : tensor<i1> } do { %j = stablehlo.add %i, %one : tensor<i32>",
        *(f"%d{i} = stablehlo.add %c{i}, %c{(i + 1) % count} : tensor<4xf32>" for i in each),
        f"stablehlo.return %j{''.join(f', %d{i}' for i in each)} : {types} }}",
        f"return %r#0{''.join(f', %r#{i + 1}' for i in each)} : {types} }}",
    ]
    (folder / "model.mlir").write_text("\n".join(lines))


def joined(count: int, folder: Path) -> None:
    """A concatenation of inputs that each have a dynamic length of their own."""
    rows, names = "tensor<?x4xf32>", [f"%x{i}" for i in range(count)]
    lines = [
        f"func.func @main({', '.join(f'{name}: {rows}' for name in names)}) -> {rows} {{",
        f"%y = stablehlo.concatenate {', '.join(names)}, dim = 0",
        f": ({', '.join([rows] * count)}) -> {rows}",
        f"return %y : {rows} }}",
    ]
    (folder / "model.mlir").write_text("\n".join(lines))


def heavy(megabytes: int, folder: Path) -> None:
    """A stack of dense layers, whose weights are arguments and lie in a safetensors file."""
    import jax
    from safetensors.numpy import save_file

    def network(x: jax.Array, layers: dict[str, jax.Array]) -> jax.Array:
        for w in layers.values():
            x = jax.numpy.tanh(x @ w)
        return x

    random, count = np.random.default_rng(0), -(-megabytes * 10**6 // (4 * _WIDTH**2))
    layers = {
        f"w{i:03}": (random.random((_WIDTH, _WIDTH), np.float32) - 0.5) * (12 / _WIDTH) ** 0.5
        for i in range(count)
    }
    lowered = jax.jit(network).lower(np.zeros((2, _WIDTH), np.float32), layers)
    (folder / "model.pb").write_bytes(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
    by_position = {str(position): w for position, w in enumerate(layers.values(), 1)}
    save_file(by_position, folder / "weights.safetensors")


if __name__ == "__main__":
    _, kind, size, place = sys.argv
    writers = {write.__name__: write for write in (chain, carried, joined, heavy)}
    writers[kind](int(size), Path(place))
