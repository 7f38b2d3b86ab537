"""Matrix products without the reshapes and transposes around them, and Gemm."""

from __future__ import annotations

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.needs import Need
from hlo2graph.optimize.driver import (
    Rules,
    is_kept,
    is_private,
    may_fuse,
    may_round,
    named_after,
    tolerates,
)
from hlo2graph.optimize.matching import either, is_swap, may_scale, swapped, vector_along
from hlo2graph.optimize.simplify.constants import known

outer_products = Rules()
rules = Rules()
scaling = Rules()
dense_layers = Rules()


@outer_products.on("MatMul")
def outer_product(node: Node) -> Value | None:
    """A product that sums one term, as an einsum without a contraction gives, is a Mul."""
    a, b = node.inputs
    return a * b if a.shape[-1] == b.shape[-2] == 1 else None


@rules.on("MatMul")
def stacked_rows(node: Node) -> Value | None:
    """Reshape(x) @ w -> Reshape(x @ w), where the Reshape only regroups the rows."""
    match node.inputs:
        case [Value("Reshape", [x]) as rows, w] if w.rank == 2 and x.rank >= 2:
            if x.shape[-1] == rows.shape[-1] and (x.rank > rows.rank or is_private(rows)):
                return g.Reshape(x @ w, shape=node.output.shape)
    return None


@rules.on("MatMul")
def merged_batch(node: Node) -> Value | None:
    """Reshape(a) @ Reshape(b) -> Reshape(Reshape(a) @ b), where b only has its batch regrouped."""
    left, right = node.inputs
    turn = swapped if is_swap(right) and is_private(right) else lambda x: x
    plain = right.inputs[0] if turn is swapped else right
    if left.op != "Reshape" or plain.op != "Reshape" or left.shape[:-2] != right.shape[:-2]:
        return None
    (b,) = plain.inputs
    if b.shape[-2:] != plain.shape[-2:]:
        return None
    a = g.Reshape(left, shape=(*b.shape[:-2], *left.shape[-2:]))
    return g.Reshape(a @ turn(b), shape=node.output.shape)


@rules.on("MatMul")
def transposed_product(node: Node) -> Value | None:
    """Transpose(a) @ b.T -> (b @ Transpose(a).T).T, which is how einsum spells weights @ values."""
    a, b = node.inputs
    if not is_swap(b) or b.inputs[0].const is not None or not is_private(b):
        return None
    if a.op == "Transpose" and is_private(a) and a.attrs["perm"][-2] == a.rank - 1:
        return swapped(b.inputs[0] @ swapped(a))
    return None


@scaling.on("Mul", "Div")
def scaled_layer(node: Node) -> Value | None:
    """(x @ w + b) * s -> x @ (w * s) + b * s, with constants."""
    for layer, other in either(node, "Mul") if node.op == "Mul" else [node.inputs]:
        if layer.rank < 2 or not is_private(layer) or known(other) is None or not may_fuse(layer):
            continue
        readings = [(layer, ()), *((y, (b,)) for y, b in either(layer, "Add"))]
        for product, biases in readings:
            if product.op != "MatMul" or not is_private(product) or product.shape != layer.shape:
                continue
            x, w = product.inputs
            vectors = [vector_along(y, layer.rank - 1, layer) for y in (other, *biases)]
            arrays = [array for y in vectors if y is not None and (array := known(y)) is not None]
            if w.const is None or is_kept(w) or not is_private(w) or len(arrays) < len(vectors):
                continue
            if not may_scale(w.const, node.output):
                continue
            combine = np.multiply if node.op == "Mul" else np.divide
            with np.errstate(all="ignore"):
                scaled = [combine(array, arrays[0]) for array in (w.const, *arrays[1:])]
            if all(np.isfinite(array).all() for array in scaled):
                named_after(product)
                names = [y.name for y in (w, *biases)]
                w, *terms = map(g.constant, scaled, [x.dtype] * len(names), names)
                return sum(terms, x @ w)
    return None


@dense_layers.on("MatMul")
def flattened_image(node: Node) -> Value | None:
    """Flatten(Transpose(x)) @ w -> Flatten(x) @ w', with the rows of the constant reordered."""
    match node.inputs:
        case [Value("Reshape", [Value("Transpose", [x], {"perm": perm}) as image]) as flat, w]:
            if w.const is None or w.rank != 2 or is_kept(w) or perm[0] != 0:
                return None
            features = image.shape[1:]
            if flat.shape[-1] != sizes.product(features) or not sizes.is_static(features):
                return None
            if all(map(is_private, (w, flat, image))):
                rows = w.const.reshape(*sizes.static(features), -1)
                rows = rows.transpose(*(axis - 1 for axis in g.inverse(perm)[1:]), len(features))
                reordered = g.constant(rows.reshape(w.const.shape), name=w.name)
                return g.Reshape(x, shape=flat.shape) @ reordered
    return None


@dense_layers.on("Add")
def gemm(node: Node) -> Value | None:
    """a @ b + bias -> Gemm(a, b, bias), for matrices."""
    for product, other in either(node, "Add"):
        if product.op != "MatMul" or product.rank != 2 or not may_round(product):
            continue
        if is_private(product) and (bias := vector_along(other, 1, product)) is not None:
            if not tolerates(node.output, Need.SAME):
                return None
            a, b = product.inputs
            named_after(product)
            return g.Gemm(a, b.inputs[0] if is_swap(b) else b, bias, transpose_b=is_swap(b))
    return None
