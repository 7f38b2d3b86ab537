"""Ops that StableHLO still parses but has left out of its specification, in terms of the rest."""

from __future__ import annotations

import re
from dataclasses import replace

from hlo2graph.hlo import Computation, Instruction, Shape
from hlo2graph.readers.forms.stablehlo.builder import Draft, Rules, Site, array_type

RULES = Rules()
reads = RULES.reads


@reads("broadcast")
def broadcast(s: Site) -> Instruction:
    added = len(s.ints("broadcast_sizes"))
    return s.emit("broadcast", dimensions=tuple(range(added, array_type(s.op.results[0]).rank)))


@reads("dot")
def dot(s: Site) -> Instruction:
    last = array_type(s.operands[0]).rank - 1
    return s.emit("dot", lhs_batch=(), rhs_batch=(), lhs_contracting=(last,), rhs_contracting=(0,))


@reads("cross-replica-sum")
def cross_replica_sum(s: Site) -> Instruction:
    groups = tuple(map(tuple, s.take("replica_groups").tolist()))
    return s.emit("all-reduce", to_apply=_adder(s.draft, s.operands[0]), replica_groups=groups)


@reads("einsum", "unary_einsum")
def einsum(s: Site) -> Instruction:
    """Equations of plain letters. One with `...` or a diagonal stays an unknown op."""
    equation = s.attributes["einsum_config"].replace(" ", "")
    if not (found := re.fullmatch(r"([a-zA-Z,]*)->([a-zA-Z]*)", equation)):
        return s.unknown()
    b, terms, wanted = s.draft, found[1].split(","), found[2]
    ranks = [array_type(value).rank for value in (*s.op.operands, *s.op.results)]
    counts = [len(term) if len(set(term)) == len(term) else -1 for term in (*terms, wanted)]
    if counts != ranks or set(wanted) - set(found[1]):
        return s.unknown()
    pairs = [
        zip(t, array_type(x).dims, strict=True) for t, x in zip(terms, s.operands, strict=True)
    ]
    sized = {pair for term in pairs for pair in term}
    if len(sizes := dict(sized)) != len(sized):
        return s.unknown()

    def shape(letters: list[str]) -> Shape:
        return replace(array_type(s.op.results[0]), dims=tuple(sizes[c] for c in letters))

    x, letters = s.operands[0], list(terms[0])
    if len(terms) == 2:
        left, right = terms
        batch = [c for c in left if c in right and c in wanted]
        summed = [c for c in left if c in right and c not in wanted]
        letters = batch + [c for c in left + right if c not in batch + summed]
        x = b.add(
            "dot",
            shape(letters),
            *s.operands,
            lhs_batch=tuple(map(left.index, batch)),
            rhs_batch=tuple(map(right.index, batch)),
            lhs_contracting=tuple(map(left.index, summed)),
            rhs_contracting=tuple(map(right.index, summed)),
        )
    if axes := tuple(i for i, c in enumerate(letters) if c not in wanted):
        letters, zero = [c for c in letters if c in wanted], b.constant(0, array_type(x).dtype)
        x = b.add("reduce", shape(letters), x, zero, to_apply=_adder(b, x), dimensions=axes)
    return b.add("transpose", s.shape, x, dimensions=tuple(map(letters.index, wanted)))


@reads("torch_index_select")
def index_select(s: Site) -> Instruction:
    x, indices = map(array_type, s.operands)
    axis, batch = s.attributes["dim"], s.attributes["batch_dims"]
    if not (x.is_static and 0 <= batch <= axis < x.rank):
        return s.unknown()
    del s.attributes["dim"], s.attributes["batch_dims"]
    after = axis + indices.rank - batch
    return s.emit(
        "gather",
        offset_dims=(*range(batch, axis), *range(after, after + x.rank - axis - 1)),
        collapsed_slice_dims=(axis,),
        start_index_map=(axis,),
        index_vector_dim=indices.rank,
        operand_batching_dims=tuple(range(batch)),
        start_indices_batching_dims=tuple(range(batch)),
        slice_sizes=tuple(1 if i < batch or i == axis else n for i, n in enumerate(x.dims)),
    )


def _adder(outer: Draft, like: Instruction) -> Computation:
    b, scalar = outer.inner("add"), Shape(array_type(like).dtype)
    return b.finish([b.add("add", scalar, b.parameter(scalar), b.parameter(scalar))])
