"""Runs `hazards` against XLA, many in one model: `python -m tests.fuzz.batches FIRST COUNT`.

The programs of a batch share no value, so each is converted as it would be alone. Where one differs
from XLA, it is run again in float32 and float64, and on inputs that are a few roundings away. It is
wrong only where it is much further from XLA than those results are from each other.
"""

import argparse
import re

import jax
import numpy as np
import onnxruntime

import hlo2graph
from hlo2graph.parity import runners
from tests.fuzz.hazards import WIDTH, Hazard
from tests.fuzz.program import Dice

SIZE = 25
_TOLERANCES = {np.float32: 1e-4, np.float64: 1e-10}
# How far each nearby input lies. The second set is for what the first does not explain: a value on
# a threshold, or a mean of large numbers, rounds the other way only for some of the nearest inputs.
_SHAKES = [[1e-6 * trial for trial in range(6)], [1e-7] * 100]


class Untraceable(Exception):
    """JAX cannot tell that two symbolic sizes are equal."""


def converted(seeds, to, dtype, lengths, options):
    def run(*pairs):
        return [Hazard(seed)(*pair) for seed, pair in zip(seeds, pairs, strict=True)]

    shape = (2, *(lengths if len(lengths) == 1 else jax.export.symbolic_shape("n")), WIDTH)
    pairs = [(jax.ShapeDtypeStruct(shape, dtype),) * 2] * len(seeds)
    try:
        with jax.enable_x64(dtype == np.float64):
            source = jax.export.export(jax.jit(run, keep_unused=True))(*pairs).mlir_module()
    except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
        raise Untraceable from error
    return hlo2graph.convert(source.encode(), to=to, **options)


def by_xla(seed, x):
    """One op at a time, so that all programs share what XLA has compiled."""
    with jax.enable_x64(x.dtype == np.float64), jax.disable_jit():
        return [np.asarray(y) for y in jax.tree.leaves(Hazard(seed)(*[jax.device_put(x)] * 2))]


def loaded(model, to, runtime=None):
    """In onnxruntime, a model is run with the optimizer on, and off."""
    if to != "onnx" or runtime in ("openvino", "web"):
        return {runtime or to: runners.load(model, runtime)}
    levels, found = onnxruntime.GraphOptimizationLevel, {}
    for name, level in (("optimized", levels.ORT_ENABLE_ALL), ("plain", levels.ORT_DISABLE_ALL)):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads = level, 1
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        names = [x.name for x in session.get_inputs()]
        found[name] = lambda xs, s=session, n=names: s.run(None, dict(zip(n, xs, strict=True)))
    return found


def faults(seeds, to="onnx", dtype=np.float32, lengths=(5,), **options):
    """A line for each program that comes out wrong. With several lengths, it is dynamic."""
    given = {n: [Hazard(seed).input(n, dtype) for seed in seeds] for n in lengths}
    try:
        runs = loaded(converted(seeds, to, dtype, lengths, options), to, options.get("runtime"))
        results = {
            n: {how: iter(run([x for x in xs for _ in "ab"])) for how, run in runs.items()}
            for n, xs in given.items()
        }
    except Exception as error:
        if len(seeds) == 1 and isinstance(error, Untraceable):
            print(f"{story(seeds[0])}: left out, since JAX cannot trace it for any length")
            return []
        if len(seeds) == 1:
            return [f"{story(seeds[0])}: {' '.join(str(error).split())[:300]}"]
        halves = seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]
        return [line for half in halves for line in faults(half, to, dtype, lengths, **options)]
    lines = {}
    for length, xs in given.items():
        for seed, x in zip(seeds, xs, strict=True):
            want = by_xla(seed, x)
            for how, outputs in results[length].items():
                got = [np.asarray(next(outputs)) for _ in want]
                found = _difference(got, want, dtype)
                for shakes in _SHAKES:
                    found = found and _difference(got, want, dtype, _noise(seed, x, shakes))
                if found:
                    lines[seed] = f"{story(seed)}: {how}, at length {length}: {found}"
    return list(lines.values())


def _difference(got, want, dtype, noise=None):
    for a, b, spread in zip(got, want, noise or [0] * len(want), strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"{a.dtype}{a.shape} for {b.dtype}{b.shape}"
        rounding = _TOLERANCES[dtype] * (1 + np.abs(b)) if b.dtype.kind == "f" else 0
        gaps = _gaps(a, b)
        wrong = (gaps > 0) & ~(gaps <= np.nan_to_num(rounding, posinf=0) + 16 * spread)
        if wrong.any():
            return f"{a[wrong][0]} for {b[wrong][0]}, in {wrong.sum()} of {wrong.size}"
    return None


def _gaps(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gaps)


def _noise(seed, x, shakes):
    """For each element of a program's results: how far rounding alone moves it."""
    is_exact = "whole" in (words := story(seed)) and not re.search("gate|ramp|softmax|norm", words)
    random, samples = np.random.default_rng(0), []
    for shake in [0] if is_exact or "counted" in words else shakes:
        near = (x * random.normal(1, shake, x.shape)).astype(np.float32)
        pairs = zip(by_xla(seed, near), by_xla(seed, near.astype(np.float64)), strict=True)
        samples.append([_rounding(narrow, wide, x.dtype) for narrow, wide in pairs])
    return [np.max(gaps, 0) for gaps in zip(*samples, strict=True)]


def _rounding(narrow, wide, dtype):
    """That of float64 is in proportion, unless float32 has nothing left to measure it by."""
    gaps = _gaps(narrow, wide)
    if dtype == np.float32:
        return gaps
    return np.where(gaps > 0.01 * np.abs(np.nan_to_num(wide * 1.0)), np.inf, gaps * 2.0**-26)


def story(seed):
    hazard, x = Hazard(seed), jax.ShapeDtypeStruct((2, 5, WIDTH), np.float32)
    jax.eval_shape(hazard, x, x)
    return f"{seed} ({hazard.values}: {' '.join(hazard.story)})"


def batch(number, to):
    """The programs of one batch, and how they are converted."""
    dice = Dice(number)
    settings = {"dtype": np.float64} if dice.chance(0.2) else {}
    settings |= {"lengths": (1, dice.pick([2, 3, 40]))} if dice.chance(0.2) else {}
    settings |= dice.pick([{}] * 8 + [{"optimize": False}, {"strict": True}])
    settings |= {"opset": dice.pick([13, 17, 23])} if to == "onnx" and dice.chance(0.3) else {}
    return list(range(number * SIZE, (number + 1) * SIZE)), settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the number of the first batch")
    parser.add_argument("count", type=int, help=f"batches, of {SIZE} programs each")
    parser.add_argument("--to", default="onnx")
    parser.add_argument("--runtime")
    given, wrong = parser.parse_args(), 0
    jax.config.update("jax_disable_most_optimizations", True)
    for number in range(given.first, given.first + given.count):
        seeds, settings = batch(number, given.to)
        if given.runtime == "openvino" or given.to == "tflite":  # which refuse float64
            settings = {key: x for key, x in settings.items() if key not in ("dtype", "opset")}
        settings |= {"runtime": given.runtime} if given.runtime else {}
        for line in faults(seeds, given.to, **settings):
            wrong += 1
            print(line, settings, flush=True)
        print(f"{wrong} of {(number + 1 - given.first) * SIZE} came out wrong", flush=True)
    return bool(wrong)


if __name__ == "__main__":
    raise SystemExit(main())
