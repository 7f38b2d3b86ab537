"""The graph that lowering builds, the optimizer rewrites, and every backend reads.

Import it as `g`. While a graph is traced, calling an op, such as `g.Exp(x)` or `x + 1`, records a
node. Capitalised names are the ops, and `g.OPS` holds their records; the others are written with
them. Whatever `arrays.py` or a file of `ops/` defines is here, with no list to keep.
"""

# ruff: noqa: F401, F403
from hlo2graph.graph import sizes
from hlo2graph.graph.arrays import *
from hlo2graph.graph.builder import FromSizes, Rule, building, constant, from_sizes, trace, uses
from hlo2graph.graph.core import Graph, Node, Operand, Value
from hlo2graph.graph.ops.control import *
from hlo2graph.graph.ops.elementwise import *
from hlo2graph.graph.ops.layers import *
from hlo2graph.graph.ops.reductions import *
from hlo2graph.graph.ops.sequences import *
from hlo2graph.graph.ops.shapes import *
from hlo2graph.graph.printer import to_text
from hlo2graph.graph.rewrite import apply, inline, prune, rebuild, rewrite
from hlo2graph.graph.sizes import Ints, Size
from hlo2graph.graph.table import OPS, ops_where

# isort: split
from hlo2graph.graph import complex_numbers  # it reads the table, which is now whole

ELEMENTWISE = ops_where(lambda op: op.elementwise)
MOVES = ops_where(lambda op: op.moves)
REDUCTIONS = ops_where(lambda op: op.reduces)
