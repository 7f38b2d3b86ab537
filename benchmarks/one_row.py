"""Times three spellings of a row times a weight in onnxruntime: `python -m benchmarks.one_row`.

`hlo2graph/backends/onnx/runtimes/onnxruntime/one_row.py` chooses among them by the weight's shape.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.report import print_header, print_row
from benchmarks.runtimes import timed

_SHAPES = [(384, 1536), (768, 3072), (1024, 1024), (1536, 384), (4096, 4096)]
_SHAPES += [(384, 4096), (384, 8192), (768, 50257)]
_SPELLINGS = ("x @ w", "w.T @ x.T", "x @ w[None]")
_WEIGHT_BYTES = 150e6  # in all: more than a processor's cache holds


def model(spelling: str, weights: list[np.ndarray]) -> bytes:
    """The sum of the products of one vector and each weight."""
    left = spelling == "w.T @ x.T"
    stored = [w.T if left else w[None] if "None" in spelling else w for w in weights]
    names = [f"w{i}" for i in range(len(weights))]
    nodes = [
        helper.make_node("Constant", [], ["axis"], value_ints=[int(left)]),
        helper.make_node("Unsqueeze", ["vector", "axis"], ["x"]),
        *(helper.make_node("MatMul", [w, "x"] if left else ["x", w], [f"{w}x"]) for w in names),
        helper.make_node("Sum", [f"{w}x" for w in names], ["y"]),
    ]
    x = helper.make_tensor_value_info("vector", TensorProto.FLOAT, weights[0].shape[:1])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    tensors = list(map(numpy_helper.from_array, stored, names))
    graph = helper.make_graph(nodes, "products", [x], [y], tensors)
    opsets = [helper.make_opsetid("", 20)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString())


def main() -> None:
    random = np.random.default_rng(0)
    print_header("inputs x outputs", *(f"time of `{spelling}`" for spelling in _SPELLINGS))
    for inputs, outputs in _SHAPES:
        count = round(_WEIGHT_BYTES / (4 * inputs * outputs))
        weights = list(random.random((count, inputs, outputs), np.float32))
        models = {spelling: model(spelling, weights) for spelling in _SPELLINGS}
        times = timed(models, random.random(inputs, np.float32), seconds=5)
        print_row(f"{inputs} x {outputs}", *(f"{t / times['x @ w']:.2f}" for t in times.values()))


if __name__ == "__main__":
    main()
