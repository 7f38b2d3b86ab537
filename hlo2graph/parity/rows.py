"""Runs a program that was traced for a few rows on any number of them, piece by piece."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.transforms.axis import Place
from hlo2graph.transforms.batch import Freed

Run = Callable[[dict[int, np.ndarray]], list[np.ndarray]]


def in_pieces(
    run: Run, freed: Sequence[Freed], inputs: Mapping[int, np.ndarray]
) -> list[np.ndarray]:
    """The outputs for inputs by leaf. A last piece that is too short is filled with other rows."""
    if not freed:
        return run(dict(inputs))
    *others, axis = freed
    (count,) = {inputs[leaf].shape[at] for leaf, at in axis.inputs.items()}
    if count == 0:
        raise ConversionError("an input has no rows", fix="give at least one")
    pieces = []
    for start in range(0, count, axis.traced):
        rows = np.arange(start, start + axis.traced) % count
        cut = {leaf: inputs[leaf].take(rows, at) for leaf, at in axis.inputs.items()}
        pieces.append(in_pieces(run, others, {**inputs, **cut}))
    # A result past the program's own is a set of flags, which any piece may raise.
    results = list(zip(*pieces, strict=True))
    flags = [np.any(parts, axis=0) for parts in results[len(axis.outputs) :]]
    pairs = zip(results, axis.outputs, strict=False)
    return [
        _joined(parts, at, axis.traced, count) if at else parts[0] for parts, at in pairs
    ] + flags


def _joined(parts: Sequence[np.ndarray], place: Place, each: int, count: int) -> np.ndarray:
    assert isinstance(place.outer, int)
    shape, axis = parts[0].shape, place.axis
    inner = shape[axis] // (place.outer * each)
    split = (*shape[:axis], place.outer, each, inner, *shape[axis + 1 :])
    rows = np.concatenate([part.reshape(split) for part in parts], axis + 1).take(
        range(count), axis + 1
    )
    return rows.reshape(*shape[:axis], place.outer * count * inner, *shape[axis + 1 :])
