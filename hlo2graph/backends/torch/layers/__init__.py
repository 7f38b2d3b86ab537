"""`layers=True`: the graph as a tree of modules, with torch's own layers and a class a block.

scans, rows     bring the graph to a form in which equal blocks look equal
kinds, uses     find the layers, and the weights outside them
paths, model    give each a place: by PyTorch's keys, the names, the scopes or the structure
steps, visits   decide which module computes each node
methods, loops  write each module's part of the graph
classes         write one class for the modules whose code is the same
"""

from __future__ import annotations

import warnings

from hlo2graph.backends.torch import source
from hlo2graph.backends.torch.layers import classes, scans
from hlo2graph.backends.torch.layers.keys import TorchKeys
from hlo2graph.backends.torch.layers.methods import Methods
from hlo2graph.backends.torch.layers.model import Model
from hlo2graph.errors import ConversionWarning
from hlo2graph.graph import Graph
from hlo2graph.names import listing


def tree_of_modules(graph: Graph) -> source.Folder:
    keys = TorchKeys.of(graph)
    graph = scans.unstacked(graph, keeps_shapes=keys is not None)
    model = Model(graph, keys)
    if kernels := [x.name for x in model.uses.unbound if x.rank > 1]:
        warnings.warn(
            f"these inputs are used as weights, and a layer needs their values: {listing(kernels)};"
            " bind them with --weights, by name or by position",
            ConversionWarning,
            stacklevel=2,
        )
    written = classes.written(Methods(model, graph))
    weights = model.arrays()
    constants = {name: weights.pop(name) for name in (".".join(x.path) for x in model.tables)}
    return source.Folder(source.whole_file(graph, written, len(weights)), weights, constants)
