"""TensorRT needs a GPU and an engine built for it, so its files are run in onnxruntime."""

from __future__ import annotations

import dataclasses
import json
import warnings
from pathlib import Path

import numpy as np
import onnx

from hlo2graph.backends.onnx.model import TYPES
from hlo2graph.backends.onnx.running import onnxruntime, signature
from hlo2graph.backends.runner import Arrays, Runner
from hlo2graph.errors import ConversionWarning
from hlo2graph.hlo import Shape


def load(model: Path | onnx.ModelProto) -> Runner:
    warnings.warn(
        "hlo2graph cannot run TensorRT, so the model runs in onnxruntime",
        ConversionWarning,
        stacklevel=1,
    )
    runner = onnxruntime.load(model)
    types = json.loads(signature.metadata(signature.read(model)).get(TYPES, "{}"))

    def run(arrays: Arrays) -> Arrays:
        """In the program's own integer types, which the file has widened."""
        pairs = zip(arrays, runner.slots, strict=True)
        results = runner.function([x.astype(slot.shape.dtype, copy=False) for x, slot in pairs])
        named = zip(results, runner.output_names, strict=True)
        return [y.astype(types.get(name, y.dtype), copy=False) for y, name in named]

    shapes = [Shape(np.dtype(types.get(x.name, x.shape.dtype)), x.shape.dims) for x in runner.slots]
    return dataclasses.replace(runner, input_shapes=shapes, function=run)
