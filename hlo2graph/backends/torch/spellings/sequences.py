"""Recurrent layers and experts, through the helpers that call torch's own kernels."""

from __future__ import annotations

from hlo2graph.backends.torch.python.expressions import Bulk, Expression, call
from hlo2graph.backends.torch.spellings.registry import spells
from hlo2graph.backends.torch.writer import Writer
from hlo2graph.graph import Node


@spells("LSTM", "GRU", bulk=Bulk.PINNED)
def _recurrent(w: Writer, node: Node) -> Expression:
    is_reversed = node.attrs["direction"] == "reverse"
    return call("recurrent", *w.tensors(node.inputs), reverse=is_reversed or None)


@spells("RaggedMatMul", bulk=Bulk.LAYER)
def _ragged_product(w: Writer, node: Node) -> Expression:
    return call("ragged_product", *w.tensors(node.inputs))
