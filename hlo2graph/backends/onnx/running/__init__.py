"""Runs an ONNX model. Each module here is named after a runtime, and has `load(model)`."""

from __future__ import annotations

import importlib
from typing import Any

from hlo2graph.backends.runner import Runner


def load(model: Any, runtime: str = "onnxruntime") -> Runner:
    runner: Runner = importlib.import_module(f"{__name__}.{runtime}").load(model)
    return runner
