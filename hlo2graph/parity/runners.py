"""Loads a converted model of any target, a file or a live object, into its own runtime."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from hlo2graph.backends import formats
from hlo2graph.backends.formats import Format
from hlo2graph.backends.runner import RunFailed, Runner, failing_as
from hlo2graph.errors import ConversionError
from hlo2graph.options import Options

__all__ = ["RunFailed", "Runner", "identify", "load"]


def load(model: Any, runtime: str | None = None) -> Runner:
    """Return a function from a list of input arrays to the list of the model's outputs."""
    found = identify(model)
    if runtime and "runtime" not in found.options:
        raise ConversionError(
            f"--runtime is for ONNX models, and this is a {found.name} model", fix="leave it out"
        )
    Options(runtime=runtime)  # type: ignore[arg-type]  # refuses an unknown name
    model = Path(model) if isinstance(model, str | os.PathLike) else model
    loader, place = found.running(), f" in {runtime}" if runtime else ""
    with failing_as(ConversionError, f"cannot load {_describe(model)} as {found.name}{place}"):
        runner: Runner = loader(model, runtime) if runtime else loader(model)
    return runner


def identify(model: Any) -> Format:
    """The format of a converted model. Anything else is an error."""
    model = Path(model) if isinstance(model, str | os.PathLike) else model
    if found := formats.recognise(model):
        return found
    missing = isinstance(model, Path) and not model.exists()
    raise ConversionError(
        f"{_describe(model)} {'does not exist' if missing else 'is not a converted model'}",
        fix="give the source first, and then the model that `convert` wrote from it",
    )


def _describe(model: Any) -> str:
    return str(model) if isinstance(model, Path) else f"this {type(model).__name__}"
