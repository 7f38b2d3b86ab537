"""One copy of equal weights, and of tied ones, where one is the transpose of the other."""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Value
from hlo2graph.graph.builder import is_small
from hlo2graph.graph.rewrite import Replayer
from hlo2graph.optimize.driver import is_kept
from hlo2graph.optimize.simplify.constants import all_equal, bits, without_repeats

_SAMPLES = 64  # elements that sort weights into candidates, which are then compared whole


def share(graph: Graph) -> Graph:
    """Also, a constant that only repeats itself along an axis becomes a broadcast."""
    weights = [x for x in graph.constants() if not is_small(x) and not is_kept(x)]
    arrays = {x: x.const for x in weights if x.const is not None and x.dtype.kind != "c"}
    parts = {x: array if x.name else without_repeats(array) for x, array in arrays.items()}
    repeating = {x: part for x, part in parts.items() if part.shape != x.shape}
    upright = {x: _upright(array) for x, array in arrays.items() if x not in repeating}
    originals = _originals({x: array for x, (array, _) in upright.items()})
    if not repeating and not originals:
        return graph

    def run(*inputs: Value) -> Sequence[Value]:
        values = {x: g.Expand(g.constant(part), shape=x.shape) for x, part in repeating.items()}
        for x, original in originals.items():
            turned = upright[x][1] != upright[original][1]
            values[x] = g.Transpose(original, perm=(1, 0)) if turned else original
        return Replayer(None, Counter(), values).run(graph, inputs)

    return g.rebuild(graph, graph.inputs, run)


def _originals(arrays: dict[Value, np.ndarray]) -> dict[Value, Value]:
    """For each repeated array, the first one with its bytes. Most are told apart by a sample."""
    found: dict[Value, Value] = {}
    for alike in _grouped(arrays, lambda x: (x.dtype, arrays[x].shape, _sample(arrays[x]))):
        groups = _grouped(alike, lambda x: _checksum(arrays[x])) if len(alike) > 2 else [alike]
        for first, *others in groups:
            found |= {x: first for x in others if all_equal(bits(arrays[x]), bits(arrays[first]))}
    return found


def _grouped(values: Iterable[Value], key: Callable[[Value], Hashable]) -> list[list[Value]]:
    groups = defaultdict(list)
    for x in values:
        groups[key(x)].append(x)
    return list(groups.values())


def _upright(array: np.ndarray) -> tuple[np.ndarray, bool]:
    """Of a matrix and its transpose always the same one, and whether it is the transpose."""
    turn = array.ndim == 2 and (array.T.shape, _sample(array.T)) > (array.shape, _sample(array))
    return (array.T if turn else array), turn


def _sample(array: np.ndarray) -> bytes:
    spread = np.arange(1, _SAMPLES + 1) * 0.6180339887 % 1
    return array[np.unravel_index((spread * array.size).astype(np.int64), array.shape)].tobytes()


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(bits(array)).data)
