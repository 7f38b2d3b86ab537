"""Loads a converted model of any target, a file or a live object, into its own runtime."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
from pathlib import Path
from typing import Any

from hlo2graph.backends.runner import RunFailed, Runner, failing_as
from hlo2graph.errors import ConversionError, missing_extra
from hlo2graph.targets import TARGETS

__all__ = ["RunFailed", "Runner", "identify", "load", "target_of"]

_LOADERS = {"graphdef": "load_graph_def", "saved-model": "load_module", "tflite": "load_tflite"}
_LIVE_CLASSES = {
    ("onnx", "ModelProto"): "onnx",
    ("tensorflow", "GraphDef"): "graphdef",
    ("tensorflow", "Trackable"): "saved-model",
    ("torch", "Module"): "torch",
}
# A GraphDef starts with a node: its name, then an op that needs no input.
_GRAPH_DEF = re.compile(
    rb"\s*node \{|\n[\x80-\xff]*[\x00-\x7f]\n[\x80-\xff]?[\x01-\x7f][\w./>-]+"
    rb"\x12(\x0bPlaceholder|\x05Const|\x04NoOp)"
)


def load(model: Any) -> Runner:
    """Return a function from a list of input arrays to the list of the model's outputs."""
    target = identify(model)
    model = Path(model) if isinstance(model, str | os.PathLike) else model
    library, function = TARGETS[target].backend, _LOADERS.get(target, "load")
    if importlib.util.find_spec(library) is None:
        raise missing_extra(library, f"running a {target} model")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    loader = getattr(importlib.import_module(f"hlo2graph.backends.{library}.running"), function)
    with failing_as(ConversionError, f"cannot load {_describe(model)} as {target}"):
        runner: Runner = loader(model)
    return runner


def identify(model: Any) -> str:
    """The target of a converted model. Anything else is an error."""
    model = Path(model) if isinstance(model, str | os.PathLike) else model
    if target := target_of(model):
        return target
    missing = isinstance(model, Path) and not model.exists()
    raise ConversionError(
        f"{_describe(model)} {'does not exist' if missing else 'is not a converted model'}",
        fix="give the source first, and then the model that `convert` wrote from it",
    )


def target_of(model: Any) -> str | None:
    """Which target a path or an object is, by its content; None if it is no converted model."""
    if isinstance(model, bytes):
        return "tflite" if model[4:8] == b"TFL3" else None
    if not isinstance(model, Path):
        classes = {(c.__module__.partition(".")[0], c.__name__) for c in type(model).__mro__}
        return next((target for key, target in _LIVE_CLASSES.items() if key in classes), None)
    try:
        if (model / "saved_model.pb").is_file():
            return "saved-model"
        if (model / "model.py").is_file():
            return "torch"
        if not model.is_file():
            return None
        with model.open("rb") as file:
            head = file.read(4096)
    except OSError as error:
        raise ConversionError(f"cannot read {model}: {error.strerror}") from error
    if _GRAPH_DEF.match(head):
        return "graphdef"
    return "onnx" if head.startswith(b"\x08") else target_of(head)


def _describe(model: Any) -> str:
    return str(model) if isinstance(model, Path) else f"this {type(model).__name__}"
