"""Runs a TFLite model."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from hlo2graph.backends.runner import Arrays, Runner, declared


def load(model: Path | bytes) -> Runner:
    content = model.read_bytes() if isinstance(model, Path) else model
    with warnings.catch_warnings(action="ignore"):  # it is deprecated in favour of LiteRT
        interpreter = tf.lite.Interpreter(model_content=content)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(arrays: Arrays) -> Arrays:
        for detail, array in zip(inputs, arrays, strict=True):
            interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
        interpreter.allocate_tensors()
        for detail, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return list(map(result, interpreter.get_output_details()))

    def result(detail: dict[str, Any]) -> np.ndarray:
        if 0 in detail["shape"]:  # the interpreter refuses to read an empty tensor
            return np.zeros(detail["shape"], detail["dtype"])
        return np.asarray(interpreter.get_tensor(detail["index"]))

    shapes = [declared(x["dtype"], x["shape_signature"].tolist()) for x in inputs]
    return Runner("TFLite", [x["name"] for x in inputs], shapes, [y["name"] for y in outputs], run)
