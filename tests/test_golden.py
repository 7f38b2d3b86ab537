"""Every golden case, on every target, against its record and against live XLA."""

import functools
from pathlib import Path

import numpy as np
import pytest

import hlo2graph
from hlo2graph.parity import arrays, oracle, runners
from tests.support import assert_same, op_counts

GOLDEN = Path(__file__).parent.parent / "golden"
CASES = {path.parent.name: path for path in sorted(GOLDEN.glob("*/model.*"))}
OUTPUTS = {
    "onnx": "model.onnx",
    "graphdef": "model.pb",
    "saved-model": "saved",
    "tflite": "model.tflite",
    "torch": "module",
}
# The most ONNX nodes that each case may take, those in loops and branches too.
MOST_NODES = {
    "mlp": 4,  # Gemm, Relu, Gemm, Softmax
    "cnn": 1 + 4 + 4,  # to NCHW; two Conv, Relu, MaxPool; the mean, two reshapes, the head
    "tf_cnn": 1 + 3 + 3,  # to NCHW; Conv, Clip, AveragePool; Reshape, MatMul, Softmax
    "tf_int16": 2,  # Add, Mul
    "bfloat16_dense": 3 + 2 * 4,  # three ops; the input and each result are rounded by two casts
    # The lookup; norm and projection; attention; the residual; logits; an argmax that minds NaN.
    "attention": 5 + 4 + 10 + 4 + 1 + 10,
    "rnn_scan": 7 * 4 + 2,  # seven steps, unrolled; stacking their results
    "dynamic_batch": 3 + 2 + 5,  # reshapes and MatMul; LogSoftmax and the sum; dividing by `batch`
    "tf_loop": 4 + 2 + 4 + 3,  # the trip count; Loop and its flag; the test and If; the branches
    # These spell out XLA's edge cases or long integer arithmetic, so they are held at their size.
    "while_and_cond": 24,
    "gather_edges": 29,
    "sort_and_top_k": 29,
    "integer_edges": 33,
    "scatter_edges": 40,
    "tf_boolean_mask": 73,
    "training_step": 100,
    "dropout": 126,  # twenty rounds of threefry, unrolled
}


@functools.cache
def records(case):
    """For each run: its inputs, the recorded outputs, and those of XLA today."""
    module, found = hlo2graph.load(CASES[case]), []
    with oracle.Oracle(module) as xla:
        for path in sorted(CASES[case].parent.glob("run*.npz")):
            with np.load(path) as run:
                inputs = [run[key] for key in run.files if key.startswith("in")]
                outputs = [run[key] for key in run.files if key.startswith("out")]
            live = xla(inputs)
            recorded = [y.astype(now.dtype) for y, now in zip(outputs, live, strict=True)]
            found.append((arrays.conform(module.inputs, inputs), recorded, live))
    assert found
    return found


@pytest.mark.parametrize("case", CASES)
def test_xla_still_gives_the_record(case):
    for _, recorded, live in records(case):
        assert_same(live, recorded)


@pytest.mark.parametrize("target", OUTPUTS)
@pytest.mark.parametrize("case", CASES)
def test_matches_xla(case, target, tmp_path):
    output = tmp_path / OUTPUTS[target]
    hlo2graph.convert(CASES[case], output, to=target)
    run = runners.load(output)
    for inputs, recorded, live in records(case):
        outputs = run(inputs)
        assert_same(outputs, recorded)
        assert_same(outputs, live)


@pytest.mark.parametrize("case", CASES)
def test_the_onnx_graph_stays_small(case):
    # A portable file spells 16-bit and unsigned integers in s32, which takes more nodes.
    runtime = "onnxruntime" if case in ("dropout", "integer_edges", "tf_int16") else None
    counts = op_counts(hlo2graph.convert(CASES[case], runtime=runtime))
    assert counts.total() <= MOST_NODES[case], counts
