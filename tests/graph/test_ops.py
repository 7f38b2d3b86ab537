"""The tables of ops against each other: records, expansions, kernels and spellings."""

import importlib

import pytest

from hlo2graph import graph as g
from hlo2graph.backends.formats import FORMATS
from hlo2graph.errors import ConversionError
from hlo2graph.graph.checker import check
from hlo2graph.graph.expansions import expand
from hlo2graph.graph.expansions.table import EXPANSIONS
from hlo2graph.options import OPSETS, Options
from hlo2graph.parity import runners
from tests.graph.graphs import folded, ops, traced_on
from tests.graph.samples import X, sample
from tests.support import assert_same, export_graph

STRUCTURAL = g.ops_where(lambda op: op.structural)
WITH_KERNELS = sorted(g.OPS.keys() - STRUCTURAL)
SPELLED_IN = {
    "onnx": "onnx.writer",
    "graphdef": "tensorflow.spellings",
    "saved-model": "tensorflow.spellings",
    "tflite": "tflite.builtin_ops",
    "torch": "torch.spellings.registry",
}


def run(graph, opset=26):
    return runners.load(export_graph(graph, "onnx", opset=opset))([X])


def test_each_op_is_exported_and_no_expansion_is_of_an_unknown_op():
    assert all(getattr(g, name) is op.trace for name, op in g.OPS.items())
    assert set(EXPANSIONS) <= set(g.OPS)


@pytest.mark.parametrize(
    ("to", "options"),
    [*((to, {}) for to in FORMATS), *(("onnx", {"opset": OPSETS[i]}) for i in (0, -1))],
)
def test_each_op_has_a_kernel_or_an_expansion_and_each_kernel_a_spelling(to, options):
    backend = FORMATS[to].backend()
    spellings = importlib.import_module(f"hlo2graph.backends.{SPELLED_IN[to]}").SPELLINGS
    refused = set()
    for name in WITH_KERNELS:
        graph = traced_on(sample(name), X)
        assert name in ops(graph)
        target = backend.target(graph, Options(**options))
        try:
            assert set(ops(target.legal(graph))) <= {*spellings, *STRUCTURAL}
        except ConversionError:
            refused.add(name)
    assert refused == ({"RandomUniform", "RandomNormal"} if to == "tflite" else set())
    spelled = {name.removesuffix(".NHWC") for name in spellings}
    assert set(filter(target.has, target.kernels)) <= spelled & set(g.OPS)


@pytest.mark.parametrize("name", sorted(g.ops_where(lambda op: op.numpy and not op.structural)))
def test_a_numpy_meaning_agrees_with_onnxruntime(name):
    graph = traced_on(sample(name), X)
    assert_same(run(graph), folded(graph, X))


@pytest.mark.parametrize("name", sorted(name for name in EXPANSIONS if g.OPS[name].pure))
def test_an_expansion_computes_its_op(name):
    """onnxruntime's kernel is the judge. Where it has none, tests/lowering compares with XLA."""
    whole = traced_on(sample(name), X)
    expanded = g.rewrite(whole, lambda node: expand(node) if node.op == name else None)
    check(expanded)
    assert ops(expanded) != ops(whole)
    assert_same(run(expanded), run(whole))


@pytest.mark.parametrize("name", sorted(g.ops_where(lambda op: op.pure and not op.structural)))
def test_the_oldest_and_the_newest_opset_agree(name):
    graph = traced_on(sample(name), X)
    assert_same(run(graph, OPSETS[0]), run(graph, OPSETS[-1]))
