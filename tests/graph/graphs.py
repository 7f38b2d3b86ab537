"""Small graphs, traced without a program."""

from hlo2graph import graph as g
from hlo2graph.graph.evaluate import evaluate
from hlo2graph.hlo.dtypes import F32


def argument(*shape, dtype=F32, name="x"):
    return g.Value(dtype, shape, name=name)


def traced(function, *inputs):
    """The graph of a function that gives one value, or a sequence of them."""

    def run(*xs):
        result = function(*xs)
        return [result] if isinstance(result, g.Value) else result

    graph = g.rebuild(g.Graph((), [], ()), inputs, run)
    graph.output_names = tuple(f"y{i}" for i in range(len(graph.outputs)))
    return graph


def traced_on(function, *arrays):
    inputs = [argument(*x.shape, dtype=x.dtype, name=f"x{i}") for i, x in enumerate(arrays)]
    return traced(function, *inputs)


def ops(graph):
    return [node.op for node in graph.walk()]


def folded(graph, *arrays):
    """The outputs of a graph without loops, by the NumPy meanings of its ops."""
    known = dict(zip(graph.inputs, map(g.constant, arrays), strict=True))
    for node in graph.nodes:
        inputs, y = tuple(known.get(x, x) for x in node.inputs), node.output
        on_constants = g.Node(node.op, inputs, node.attrs, [(y.dtype, y.shape)], None)
        known[y] = g.constant(evaluate(on_constants))
    return [known.get(y, y).const for y in graph.outputs]
