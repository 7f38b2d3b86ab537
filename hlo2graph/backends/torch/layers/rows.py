"""Brings each dense layer to `x @ weight + bias`, and drops the reshapes that torch does not need.

torch's layers take any leading axes, so the reshapes that flatten them only hide that two blocks
are alike.
"""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.backends.torch.literals import is_range
from hlo2graph.backends.torch.naming.parameters import viewed
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.transposes import merged
from hlo2graph.optimize import Pass
from hlo2graph.optimize.driver import Rules, is_private, sweep
from hlo2graph.optimize.matching import either, stripped, swapped
from hlo2graph.optimize.simplify import constants, reshapes, transposes

moves = Rules()
moves.on("Reshape")(reshapes.reshape_of_reshape)
moves.on("Transpose")(merged)
forms = Rules()
rows = Rules()


def _is_kernel(x: Value) -> bool:
    return x.rank == 2 and viewed(x).const is not None


def _regroups_rows(x: Value) -> bool:
    return x.op == "Reshape" and x.inputs[0].shape[-1:] == x.shape[-1:] and x.inputs[0].rank > 1


@forms.on("Gemm")
def product_and_bias(node: Node) -> Value | None:
    x, kernel, bias = node.inputs
    if not _is_kernel(kernel):
        return None
    return x @ (swapped(kernel) if node.attrs["transpose_b"] else kernel) + bias


@forms.on("MatMul")
def kernel_on_the_right(node: Node) -> Value | None:
    """w @ x -> (x.T @ w.T).T, which is how Equinox writes a dense layer."""
    kernel, x = node.inputs
    if not _is_kernel(kernel) or viewed(x).const is not None:
        return None
    if x.shape[-1] == 1:
        row = g.Reshape(x, shape=(*x.shape[:-2], 1, x.shape[-2]))
        return g.Reshape(row @ swapped(kernel), shape=node.output.shape)
    return swapped(swapped(x) @ swapped(kernel))


@forms.on("Gather")
def plain_lookup(node: Node) -> Value | None:
    """An embedding's rows are cast after it, and positions are a range until it has read them."""
    table, indices = node.inputs
    if indices.const is not None and indices.rank > 1 and is_range(indices.const.ravel()):
        flat = g.Reshape(indices, shape=[indices.const.size])
        return g.Reshape(g.apply(node, table, flat)[0], shape=node.output.shape)
    if table.op == "Cast" and table.inputs[0].const is not None and indices.rank:
        return g.cast(g.apply(node, table.inputs[0], indices)[0], table.dtype)
    return None


@rows.on("MatMul", "LayerNormalization", "RMSNormalization")
def reshape_afterwards(node: Node) -> Value | None:
    """f(Reshape(x)) -> Reshape(f(x)), where f works on each row alone."""
    x, *weights = node.inputs
    if not _regroups_rows(x):
        return None
    (source,) = x.inputs
    if source.rank < x.rank or (x.rank > 2 and x.shape[0] == source.shape[0]):
        return None  # it does not flatten the batch: it makes patches a sequence, say
    if node.op == "MatMul":
        y = source @ weights[0] if _is_kernel(weights[0]) else None
    elif node.attrs["axis"] == x.rank - 1:
        (y,) = g.apply(node, source, *weights, axis=source.rank - 1)
    else:
        y = None
    return None if y is None else g.Reshape(y, shape=node.output.shape)


@rows.on("Reshape")
def reshape_once(node: Node) -> Value | None:
    """Reshape(f(Reshape(x))) -> f(Reshape(x)), where f is a dense layer or an embedding."""
    (y,), leading = node.inputs, node.output.shape[:-1]
    if not _regroups_rows(node.output) or not leading or not is_private(y):
        return None
    if y.op == "Gather" and y.attrs["axis"] == 0 and _is_kernel(y.inputs[0]):
        table, indices = y.inputs
        if indices.op == "Reshape":
            return g.Gather(table, g.Reshape(indices, shape=leading), axis=0)
    readings = [(y, ()), *((a, (b,)) for a, b in either(y, "Add") if b.rank == 1)]
    for product, biases in readings:
        if product.op == "MatMul" and product.shape == y.shape and is_private(product):
            x, kernel = product.inputs
            if x.op == "Reshape" and not _regroups_rows(x) and _is_kernel(kernel):
                x = g.Reshape(x, shape=(*leading, x.shape[-1]))
                return sum(biases, x @ kernel) if x.inputs and not _regroups_rows(x) else None
    return None


@rows.on("Add")
def bias_before_heads(node: Node) -> Value | None:
    """Reshape(x @ w) + b -> Reshape(x @ w + b), where b has an axis for the heads."""
    for y, bias in either(node, "Add"):
        product = y.inputs[0] if y.op == "Reshape" else y
        if product.op != "MatMul" or not _is_kernel(product.inputs[1]) or bias.rank < 2:
            continue
        own, features = stripped(bias.shape), product.shape[-1]
        fits = y.shape[y.rank - len(own) :] == own and sizes.product(own) == features
        if fits and viewed(bias).const is not None and is_private(y):
            return g.Reshape(product + g.Reshape(bias, shape=[features]), shape=node.output.shape)
    return None


@rows.on("Reshape")
def needless_split(node: Node) -> Value | None:
    """Reshape(Transpose(Reshape(x))) -> Reshape(Transpose(x)), if each axis of x moves whole."""
    match node.inputs:
        case [Value("Transpose", [Value("Reshape", [x]) as split], {"perm": perm}) as turned]:
            runs = sizes.reshape_runs(x.shape, split.shape)
            if not runs or any(len(old) > 1 for old, _ in runs) or not is_private(turned):
                return None
            runs = sorted(runs, key=lambda run: perm.index(run[1][0]))
            moved = [axis for _, new in runs for axis in new]
            if moved == [axis for axis in perm if axis in moved]:
                order = [old[0] for old, _ in runs]
                for axis in sorted(set(range(x.rank)) - set(order)):
                    order.insert(axis, axis)
                return g.Reshape(g.Transpose(x, perm=order), shape=node.output.shape)
    return None


@rows.on("Transpose")
def heads_before_rotation(node: Node) -> Value | None:
    """A rotary embedding that takes positions for a batch moves to where the heads come first."""
    match node.inputs, node.attrs["perm"]:
        case [Value("Reshape", [Value("RotaryEmbedding", [x, *tables]) as y]) as z], (0, 2, 1, 3):
            fits = x.shape[1:] == (z.shape[2], 1, z.shape[3]) and tables[0].shape[0] == x.shape[0]
            if fits and is_private(y) and is_private(z):
                heads = g.Transpose(g.Reshape(x, shape=z.shape), perm=(0, 2, 1, 3))
                tables = [g.Reshape(t, shape=(*z.shape[:2], t.shape[2])) for t in tables]
                return g.RotaryEmbedding(heads, *tables, **y.attrs)
    return None


PASSES: list[Pass] = [
    sweep("dense layers", moves, forms, transposes.rules, needs=forms.needed),
    sweep("rows", constants.rules, moves, rows, reshapes.sinking, needs=["MatMul"]),
]
