"""Carries one more axis through a program: the rows of a batch, or the devices of a mesh.

Importing a file of rules registers them.
"""

# ruff: noqa: F401
from hlo2graph.transforms.axis import branches, control, lifts, loops, own_rows, rewrites
from hlo2graph.transforms.axis.carrier import Carrier
from hlo2graph.transforms.axis.values import EXTRA, Place, Tree, Value

__all__ = ["EXTRA", "Carrier", "Place", "Tree", "Value"]
