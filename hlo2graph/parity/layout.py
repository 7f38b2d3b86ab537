"""Lets a model that was converted with `channels_first` take and give the source's layout."""

from __future__ import annotations

import dataclasses

import numpy as np

from hlo2graph.hlo import Module, Shape
from hlo2graph.parity.arrays import Arrays
from hlo2graph.parity.runners import Runner


def behind_transposes(runner: Runner, module: Module) -> Runner:
    """The runner behind transposes; the same runner if the option changes nothing here."""
    from hlo2graph import pipeline
    from hlo2graph.graph import images

    inputs, outputs = (
        {index for index, moved in enumerate(side) if moved}
        for side in images.nhwc_ports(pipeline.lower(module))
    )
    if not inputs and not outputs:
        return runner

    def run(arrays: Arrays) -> Arrays:
        results = runner.function(_move(arrays, inputs, -1, 1))
        return _move(list(results), outputs, 1, -1)

    shapes = runner.input_shapes and [
        Shape(x.dtype, (*x.dims[:1], *x.dims[2:], *x.dims[1:2])) if i in inputs else x
        for i, x in enumerate(runner.input_shapes)
    ]
    return dataclasses.replace(runner, input_shapes=shapes, function=run)


def _move(arrays: Arrays, chosen: set[int], source: int, target: int) -> Arrays:
    return [
        np.moveaxis(x, source, target).copy() if i in chosen and x.ndim > 1 else x
        for i, x in enumerate(arrays)
    ]
