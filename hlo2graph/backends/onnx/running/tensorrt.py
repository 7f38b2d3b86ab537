"""TensorRT needs a GPU and an engine built for it, so its files are run in onnxruntime."""

from __future__ import annotations

import warnings
from pathlib import Path

import onnx

from hlo2graph.backends.onnx.running import onnxruntime
from hlo2graph.backends.runner import Runner
from hlo2graph.errors import ConversionWarning


def load(model: Path | onnx.ModelProto) -> Runner:
    warnings.warn(
        "hlo2graph cannot run TensorRT, so the model runs in onnxruntime",
        ConversionWarning,
        stacklevel=1,
    )
    return onnxruntime.load(model)
