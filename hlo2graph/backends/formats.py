"""What `--to` can name, and all that is known of each before its library is imported."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hlo2graph import process
from hlo2graph.errors import ConversionError, missing_extra


@dataclass(frozen=True)
class Format:
    name: str
    writer: str  # the module with `target(graph, options) -> Target`
    loader: str  # the function `(model) -> Runner`, which may take a `runtime` too
    live: tuple[str, str] | None  # the package and the class of a model that is not written
    suffixes: tuple[str, ...] = ()  # for a file
    head: bytes = b"(?!)"  # a pattern for how that file starts
    # For a folder: patterns for all that it holds. The first is the file that names hlo2graph.
    contents: tuple[str, ...] = ()
    mark: bytes = b""  # a pattern for that file, if the folder is a model and not a source
    options: Collection[str] = ()  # those that no format takes unless it lists them
    tables: str = ""  # a module whose `target` cannot write, and imports no large library
    embedder: str = ""  # the module with `write(module, output)`, for `embed`
    extra: str = ""  # the optional library that running needs
    writes_with_extra: bool = False
    takes_u64: bool = True  # as an input or an output

    def backend(self, embed: bool = False) -> Any:
        module = self.embedder if embed else self.writer
        return self._import(module, self.writes_with_extra, f"--to {self.name}")

    def limits(self) -> Any:
        """What tells whether a graph converts, with or without the format's extra."""
        return self._import(self.tables or self.writer, False, "")

    def running(self) -> Any:
        module, _, function = self.loader.rpartition(".")
        return getattr(self._import(module, True, f"running a {self.name} model"), function)

    def _import(self, module: str, needs_extra: bool, purpose: str) -> Any:
        if needs_extra and self.extra and importlib.util.find_spec(self.extra) is None:
            raise missing_extra(self.extra, purpose)
        with process.own_environment(TF_CPP_MIN_LOG_LEVEL="3"):
            return importlib.import_module(f"{__package__}.{module}")


_ALL = [
    Format(
        "onnx",
        "onnx",
        "onnx.running.load",
        ("onnx", "ModelProto"),
        (".onnx",),
        head=b"\x08",
        options=["opset", "runtime", "external_data"],
    ),
    Format(
        "graphdef",
        "tensorflow.graphdef",
        "tensorflow.running.load_graph_def",
        ("tensorflow", "GraphDef"),
        (".pb", ".pbtxt"),
        # It starts with a node: its name, then an op that needs no input.
        head=rb"\s*node \{|\n[\x80-\xff]*[\x00-\x7f]\n[\x80-\xff]?[\x01-\x7f][\w./>-]+"
        rb"\x12(\x0bPlaceholder|\x05Const|\x04NoOp)",
        tables="tensorflow.kernels",
        extra="tensorflow",
        writes_with_extra=True,
    ),
    Format(
        "saved-model",
        "tensorflow.saved_model",
        "tensorflow.running.load_module",
        ("tensorflow", "Trackable"),
        contents=(
            "saved_model.pb",
            "fingerprint.pb",
            "variables/variables.*",
            "assets.extra/hlo2graph.json",
        ),
        mark=rb"(?s)\A(?!.*XlaCallModule)",
        options=["embed"],
        tables="tensorflow.kernels",
        embedder="tensorflow.embedding",
        extra="tensorflow",
        writes_with_extra=True,
    ),
    Format(
        "tflite",
        "tflite.converter",
        "tflite.running.load",
        None,
        (".tflite",),
        head=b"(?s)....TFL3",
        tables="tflite.kernels",
        options=["quantize"],
        extra="tensorflow",
        writes_with_extra=True,
        takes_u64=False,
    ),
    Format(
        "torch",
        "torch",
        "torch.running.load",
        ("torch", "Module"),
        contents=("model.py", "weights.safetensors", "constants.safetensors", "__pycache__/*.pyc"),
        mark=b"converted from XLA by hlo2graph",
        options=["layers"],
        extra="torch",
    ),
]
FORMATS = {each.name: each for each in _ALL}


def choose(to: str | None, output: Path | None) -> Format:
    """The format that was asked for, or else the one that the output's suffix stands for."""
    if to is None and output is None:
        return _ALL[0]
    suffix = output.suffix.lower() if output else ""
    chosen = to or next((each.name for each in _ALL if suffix in each.suffixes), None)
    if chosen not in FORMATS:
        reason = f"there is no target {to!r}" if to else f"the name {output} tells no target"
        raise ConversionError(reason, fix=f"give --to as one of {', '.join(FORMATS)}")
    return FORMATS[chosen]


def recognise(model: Any) -> Format | None:
    """The format of a path or an object, by its content; None if it is no converted model."""
    if isinstance(model, bytes):  # which is how a format with no class is held in memory
        return next((x for x in _ALL if not x.live and re.match(x.head, model)), None)
    if not isinstance(model, str | os.PathLike):
        classes = {(c.__module__.partition(".")[0], c.__name__) for c in type(model).__mro__}
        return next((x for x in _ALL if x.live in classes), None)
    path = Path(model)
    try:
        if not path.is_file():
            return next((x for x in _ALL if x.contents and (path / x.contents[0]).is_file()), None)
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError as error:
        raise ConversionError(f"cannot read {path}: {error.strerror}") from error
    return next((x for x in _ALL if re.match(x.head, head)), None)
