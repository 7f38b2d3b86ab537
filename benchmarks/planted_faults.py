"""Plants faults in converted models, and counts those that `verify` catches.

Run `python -m benchmarks.planted_faults`. A fault counts if it changes a result, which is decided
without `verify`: by running the model with and without it on many inputs of every scale.
"""

from __future__ import annotations

import copy
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import lax
from onnx import numpy_helper

import hlo2graph
from hlo2graph.hlo import Module, dtypes
from hlo2graph.parity import comparison, runners, verification
from hlo2graph.parity.judge import Judge
from hlo2graph.parity.oracle import Oracle
from hlo2graph.parity.trials import Trials

GOAL = 0.95
_MOST_PARTS = 24  # of one model, so that long ones do not outweigh the rest
_DRAWS = 200
_CHANGED = 1e-3  # of an output's largest value
_TIMEOUT = 2  # seconds: a planted fault may keep a loop from ending
_PAIRS = "Add Sub,Mul Div,Max Min,Less Greater,LessOrEqual GreaterOrEqual,Tanh Sigmoid,Sin Cos,"
_PAIRS += "And Or,ReduceMax ReduceMin,ReduceSum ReduceMean,Softmax LogSoftmax,Exp Relu,Sqrt Abs"
_SWAPS = {a: b for pair in map(str.split, _PAIRS.split(",")) for a, b in (pair, pair[::-1])}


def _programs() -> Iterator[tuple[str, Module]]:
    random = np.random.default_rng(0)
    w, v = (random.standard_normal((16, 16), np.float32) / 4 for _ in range(2))
    x, n = jax.ShapeDtypeStruct((4, 16), np.float32), jax.ShapeDtypeStruct((), np.int32)
    tokens = jax.ShapeDtypeStruct(jax.export.symbolic_shape("length, 16"), np.float32)

    def norm(x: Any) -> Any:
        return jax.nn.standardize(x, epsilon=1e-5) * w[0] + v[0]

    def window(x: Any) -> Any:
        gap = jnp.arange(len_ := x.shape[0])[:, None] - jnp.arange(len_)
        return jax.nn.softmax(jnp.where((gap >= 0) & (gap < 24), x @ w @ x.T, -1e9)) @ x

    def clipped_step(x: Any) -> Any:
        length = jnp.linalg.norm(x)
        return lax.cond(length > 50, lambda: x * (50 / length), lambda: x - 0.1 * jnp.tanh(x))

    def halving(x: Any) -> Any:
        return lax.while_loop(lambda x: jnp.abs(x).max() > 20, lambda x: x / 2 + 0.25, x)

    arms = [jnp.sin, lambda x: x * 3, lambda x: x @ w, jnp.tanh, lambda x: x - 1]
    functions: dict[str, tuple[Callable[..., Any], ...]] = {
        "relu6": (lambda x: jax.nn.relu6(x @ w + v[0]) @ v, x),
        "norm": (lambda x: jax.nn.gelu(norm(x) @ w), x),
        "rms norm": (lambda x: x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) @ w, x),
        "huber": (lambda x: jnp.where(abs(x) < 10, x * x / 2, 10 * (abs(x) - 5)).sum(-1), x),
        "soft cap": (lambda x: jnp.clip(30 * jnp.tanh(x @ w / 30), -25, 25), x),
        "columns": (lambda x: jnp.stack([1e6 * x[:, 0], 1e5 * x[:, 1], x[:, 2] / 9 + 0.5], 1), x),
        "cond": (clipped_step, x),
        "switch": (lambda n, x: lax.switch(n, arms, x), n, x),
        "while": (halving, x),
        "scan": (lambda x: lax.scan(lambda h, x: (h := jnp.tanh(h @ w + x), h), x[0], x)[1], x),
        "window": (window, tokens),
    }
    for name, (function, *arguments) in functions.items():
        yield name, hlo2graph.load(jax.export.export(jax.jit(function))(*arguments))
    for path in sorted(Path(__file__).parents[1].glob("golden/*/model.*")):
        yield path.parent.name, hlo2graph.load(path)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from _graphs(attribute.g)


def _parts(model: onnx.ModelProto) -> list[Any]:
    return [part for graph in _graphs(model.graph) for part in (*graph.node, *graph.initializer)]


def _plant(part: Any) -> str | None:
    """Spoil a node or a constant, and return the kind of the fault."""
    if isinstance(part, onnx.TensorProto):
        value = numpy_helper.to_array(part)
        if value.dtype.kind == "b" or (value.dtype.kind != "f" and value.ndim):
            return None
        new = value * 1.03 if value.dtype.kind == "f" else value + 1
        part.CopyFrom(numpy_helper.from_array(np.asarray(new, value.dtype), part.name))
        return "a constant changed"
    attributes = {attribute.name: attribute for attribute in part.attribute}
    if "epsilon" in attributes:
        attributes["epsilon"].f *= 10
        return "a constant changed"
    if part.op_type in ("Clip", "Max", "Min", "Relu"):
        part.op_type = "Identity" if len(part.input) < 3 else "Max"
        del part.input[max(len(part.input) - 1, 1) :]
        return "a clamp removed"
    if part.op_type == "If":
        attributes["then_branch"].g.CopyFrom(attributes["else_branch"].g)
        return "a branch or a loop removed"
    if part.op_type == "Loop":
        part.input[0] = "no_trips"
        return "a branch or a loop removed"
    part.op_type, old = _SWAPS.get(part.op_type, part.op_type), part.op_type
    return "an op swapped" if part.op_type != old else None


def _draws(module: Module) -> Iterator[list[np.ndarray]]:
    random = np.random.default_rng(1)
    for _ in range(_DRAWS):
        size, inputs = int(2 ** random.uniform(0, 7)), []
        for x in module.inputs:
            dims = [n if isinstance(n, int) else min(size, n.bound or size) for n in x.shape.dims]
            values = random.standard_normal(dims) + random.choice([0, 0, -2, 2])
            is_float = dtypes.is_float(x.shape.dtype)
            values = values * 10 ** random.uniform(*((-4, 3) if is_float else (0, 2)))
            inputs.append(
                np.asarray(values if is_float else values.astype(int)).astype(x.shape.dtype)
            )
        yield inputs


def _differs(run: runners.Runner, records: list[tuple[Any, Any]]) -> bool:
    for inputs, expected in records:
        try:
            outputs = run(inputs, _TIMEOUT)
        except runners.RunFailed:
            return True
        for got, want in zip(outputs, expected, strict=True):
            largest = np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)
            if got.shape != want.shape or not np.allclose(got, want, 0, _CHANGED * largest, True):
                return True
    return False


def _faults(module: Module, model: onnx.ModelProto) -> Iterator[tuple[str, str, runners.Runner]]:
    right = runners.load(model)
    records = [(inputs, right(inputs)) for inputs in _draws(module)]
    for index in np.random.default_rng(2).permutation(len(_parts(model)))[:_MOST_PARTS]:
        part = _parts(spoiled := copy.deepcopy(model))[index]
        if kind := _plant(part):
            spoiled.graph.initializer.append(numpy_helper.from_array(np.int64(0), "no_trips"))
            try:
                run = runners.load(spoiled)
            except hlo2graph.ConversionError:  # which no one could miss
                continue
            if _differs(run, records):
                yield kind, part.name, run


def _verified(trials: Trials, run: runners.Runner) -> str:
    return verification.judged(trials, lambda: run, channels_first=False)[0].verdict


def main() -> int:
    planted: Counter[str] = Counter()
    caught: Counter[str] = Counter()
    for name, module in _programs():
        with Oracle(module, _TIMEOUT) as xla:
            trials = Trials(xla, Judge(module, comparison.tolerances()), None, 0)  # for all faults
            model = hlo2graph.convert(module)
            assert _verified(trials, runners.load(model)) == "agree", name
            for kind, place, run in _faults(module, model):
                planted[kind] += 1
                if _verified(trials, run) == "mismatch":
                    caught[kind] += 1
                else:
                    print(f"missed in {name}: {kind}, at {place}", flush=True)
    print("| fault | planted | caught |\n|---|---|---|")
    for kind in sorted(planted):
        print(f"| {kind} | {planted[kind]} | {caught[kind]} |")
    share = caught.total() / planted.total()
    print(f"| all | {planted.total()} | {caught.total()} ({share:.1%}) |")
    return int(share < GOAL)


if __name__ == "__main__":
    sys.exit(main())
